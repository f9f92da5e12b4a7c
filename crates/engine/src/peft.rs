//! Adapters on disk, as folders that PEFT reads and writes.

use std::collections::HashSet;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::adapter::factor_names;
use crate::config::PROJECTIONS;
use crate::error::read_json;
use crate::tensors::{self, Saved, Tensors};
use crate::{Adapter, Config, EngineError};

const WEIGHTS: &str = "adapter_model.safetensors";

/// The model that an adapter belongs on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct BaseModel {
    /// A hub id or a folder.
    #[serde(rename = "base_model_name_or_path")]
    pub name: String,
    pub revision: Option<String>,
}

/// What we use of `adapter_config.json`.
#[derive(Clone, Debug, Deserialize)]
pub struct AdapterConfig {
    #[serde(flatten)]
    pub base: BaseModel,
    #[serde(rename = "r")]
    pub rank: usize,
    #[serde(rename = "lora_alpha")]
    pub alpha: f32,
}

impl AdapterConfig {
    pub const FILE: &str = "adapter_config.json";
    /// Every file of an adapter that we read.
    pub const FILES: [&str; 2] = [Self::FILE, WEIGHTS];

    pub fn load(dir: &Path) -> Result<Self, EngineError> {
        let path = dir.join(Self::FILE);
        let json: Value = read_json(&path)?;
        let is_set = |value: &Value| ![Value::Null, json!(false), json!({}), json!([])].contains(value);
        let variants =
            ["use_dora", "rank_pattern", "alpha_pattern", "modules_to_save", "alora_invocation_tokens"];
        if let Some(key) = variants.iter().find(|&&key| is_set(&json[key])) {
            return Err(EngineError::unusable(
                &path,
                format!("`{key}` is not supported. Use a plain LoRA adapter"),
            ));
        }
        if json["base_model_name_or_path"].is_null() {
            let what = "it names no base model. Set `base_model_name_or_path` to a hub id or a folder";
            return Err(EngineError::unusable(&path, what));
        }
        // These change the base weights as they start, so the adapter alone is not the model.
        let start = json["init_lora_weights"].as_str().unwrap_or_default();
        if ["pissa", "olora", "corda", "loftq"].iter().any(|name| start.starts_with(name)) {
            let what = format!(
                "a `{start}` adapter needs an altered base model. Convert it to plain LoRA with peft"
            );
            return Err(EngineError::unusable(&path, what));
        }
        let mut config = Self::deserialize(&json).map_err(|error| EngineError::damaged(&path, error))?;
        if config.rank == 0 {
            return Err(EngineError::damaged(&path, "its rank is 0"));
        }
        if is_set(&json["use_rslora"]) {
            config.alpha *= (config.rank as f32).sqrt();
        }
        Ok(config)
    }
}

impl Adapter {
    /// Layers that the saved adapter leaves alone start as in [`Adapter::new`].
    pub fn load(dir: &Path, model: &Config, seed: u64) -> Result<Self, EngineError> {
        let config = AdapterConfig::load(dir)?;
        let tensors = Tensors::open(dir, &[WEIGHTS])?;
        let mut adapter = Self::new(model, config.rank, config.alpha, seed);
        let known: HashSet<_> = (0..adapter.loras.len()).flat_map(factor_names).collect();
        if let Some(stray) = tensors.names().filter(|&name| !known.contains(name)).min() {
            let what = format!(
                "`{stray}` is not a linear layer in this model's blocks. Check the adapter's base model"
            );
            return Err(EngineError::unusable(dir, what));
        }
        let scale = adapter.scale();
        for (index, lora) in adapter.loras.iter_mut().enumerate() {
            let ([a, b], [inputs, outputs]) =
                (factor_names(index), lora.factors.each_ref().map(|m| m.cols()));
            if tensors.has(&a) || tensors.has(&b) {
                lora.factors = [
                    tensors.matrix(&a, config.rank, inputs)?,
                    tensors.matrix(&b, outputs, config.rank)?.transposed(),
                ];
                lora.repack(scale);
            }
        }
        Ok(adapter)
    }

    pub fn save(&self, dir: &Path, base: &BaseModel) -> Result<(), EngineError> {
        // Some servers insist on an integer.
        let alpha = if self.alpha.fract() == 0.0 { json!(self.alpha as i64) } else { json!(self.alpha) };
        let config = json!({
            "peft_type": "LORA",
            "task_type": "CAUSAL_LM",
            "base_model_name_or_path": base.name,
            "revision": base.revision,
            "r": self.rank,
            "lora_alpha": alpha,
            "lora_dropout": 0.0,
            "bias": "none",
            "target_modules": PROJECTIONS.map(|name| name.rsplit('.').next()),
        });
        let path = dir.join(AdapterConfig::FILE);
        std::fs::write(&path, format!("{config:#}\n"))
            .map_err(|source| EngineError::Write { path, source })?;
        let factors = self.loras.iter().enumerate().flat_map(|(index, lora)| {
            factor_names(index)
                .into_iter()
                .zip([Saved::new(&lora.factors[0]), Saved::transposed(&lora.factors[1])])
        });
        tensors::save(&dir.join(WEIGHTS), factors)
    }
}
