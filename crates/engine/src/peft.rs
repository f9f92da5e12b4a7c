//! Adapters on disk, as folders that PEFT reads and writes.

use std::collections::BTreeSet;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::adapter::{factor_names, head_names};
use crate::config::PROJECTIONS;
use crate::error::read_json;
use crate::export::misread;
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
        if let Some(what) = refusal(&json) {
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
        if let Some(what) = misfit(&tensors, model, config.rank) {
            return Err(EngineError::unusable(dir, what));
        }
        let mut adapter = Self::new(model, config.rank, config.alpha, seed);
        if head_names().iter().any(|name| tensors.has(name)) {
            adapter = adapter.with_head(model, seed);
        }
        let scale = adapter.scale();
        for ([a, b], lora) in adapter.names().into_iter().zip(&mut adapter.loras) {
            let [inputs, outputs] = lora.factors.each_ref().map(|m| m.cols());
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

    pub fn is_finite(&self) -> bool {
        self.values().all(f32::is_finite)
    }

    /// Saves, and makes sure that the same adapter loads from `dir`.
    pub fn save_checked(&self, dir: &Path, base: &BaseModel, model: &Config) -> Result<(), EngineError> {
        self.save(dir, base)?;
        let found = Self::load(dir, model, 0)?;
        let is_same = found.alpha == self.alpha && found.values().eq(self.values());
        if is_same { Ok(()) } else { Err(misread(dir, "the adapter")) }
    }

    pub fn save(&self, dir: &Path, base: &BaseModel) -> Result<(), EngineError> {
        // Some servers insist on an integer.
        let alpha = if self.alpha.fract() == 0.0 { json!(self.alpha as i64) } else { json!(self.alpha) };
        let modules = PROJECTIONS.into_iter().chain(self.has_head().then_some("lm_head"));
        let config = json!({
            "peft_type": "LORA",
            "task_type": "CAUSAL_LM",
            "base_model_name_or_path": base.name,
            "revision": base.revision,
            "r": self.rank,
            "lora_alpha": alpha,
            "lora_dropout": 0.0,
            "bias": "none",
            "target_modules": Vec::from_iter(modules.map(|name| name.rsplit('.').next())),
        });
        let path = dir.join(AdapterConfig::FILE);
        std::fs::write(&path, format!("{config:#}\n"))
            .map_err(|source| EngineError::Write { path, source })?;
        let factors = self.names().into_iter().zip(&self.loras).flat_map(|(names, lora)| {
            names.into_iter().zip([Saved::new(&lora.factors[0]), Saved::transposed(&lora.factors[1])])
        });
        tensors::save(&dir.join(WEIGHTS), factors)
    }

    fn values(&self) -> impl Iterator<Item = f32> {
        self.loras.iter().flat_map(|lora| &lora.factors).flat_map(|factor| factor.values())
    }
}

/// Why a config describes something other than a plain LoRA on a model that we can find.
fn refusal(json: &Value) -> Option<String> {
    const MERGE: &str = "Use a plain LoRA adapter, or merge this one into its base with peft's \
        merge_and_unload() and name the saved folder as --model";
    const VARIANTS: [&str; 13] = [
        "use_dora",
        "use_qalora",
        "use_bdlora",
        "rank_pattern",
        "alpha_pattern",
        "modules_to_save",
        "trainable_token_indices",
        "target_parameters",
        "layer_replication",
        "lora_bias",
        "alora_invocation_tokens",
        "arrow_config",
        "kasa_config",
    ];
    let other_than =
        |(key, only)| json[key].as_str().filter(|&it| it != only).map(|it| format!("{key}: {it}"));
    let setting = [("peft_type", "LORA"), ("task_type", "CAUSAL_LM"), ("bias", "none")]
        .into_iter()
        .find_map(other_than)
        .or_else(|| VARIANTS.into_iter().find(|&key| is_set(&json[key])).map(String::from));
    if let Some(setting) = setting {
        return Some(format!("`{setting}` is not supported. {MERGE}"));
    }
    if json["base_model_name_or_path"].is_null() {
        return Some("it names no base model. Set `base_model_name_or_path` to a hub id or a folder".into());
    }
    // These change the base weights as they start, so the adapter alone is not the model.
    let start = json["init_lora_weights"].as_str().unwrap_or_default();
    let alters =
        ["pissa", "olora", "corda", "loftq", "lora_ga", "astra"].iter().any(|it| start.starts_with(it));
    alters.then(|| {
        format!("a `{start}` adapter needs an altered base model. Convert it to plain LoRA with peft")
    })
}

fn is_set(value: &Value) -> bool {
    ![Value::Null, json!(false), json!({}), json!([])].contains(value)
}

/// Why these are not the factors of an adapter for `model`.
fn misfit(tensors: &Tensors, model: &Config, rank: usize) -> Option<String> {
    let mut strays = BTreeSet::from_iter(tensors.names());
    let total = strays.len();
    if total == 0 {
        return Some(
            "it has no tensors, as happens when sharded training saves without gathering them. \
                     Save it again from a checkpoint"
                .into(),
        );
    }
    let replaces_head = |name: &str| name.contains(".lm_head.") && !name.contains(".lora_");
    if let Some(name) = strays.iter().find(|name| replaces_head(name) || name.contains(".embed_tokens.")) {
        return Some(format!(
            "`{name}` changes the embedding or replaces the head, and only linear layers can be adapted. \
             Train with target_modules=\"all-linear\", or merge it with peft and name the result as --model"
        ));
    }
    let mut faults = Vec::new();
    let blocks = (0..).map(factor_names).zip(std::iter::repeat_n(model.shapes(), model.layers).flatten());
    for (names, (inputs, outputs)) in blocks.chain([(head_names(), (model.hidden, model.vocab))]) {
        for (name, needed) in names.iter().zip([[rank, inputs], [outputs, rank]]) {
            strays.remove(name.as_str());
            if let Some(shape) = tensors.shape(name).filter(|&shape| shape != needed) {
                faults.push(format!("`{name}` has the shape {shape:?}, but the model needs {needed:?}"));
            }
        }
    }
    faults.extend(strays.iter().map(|name| format!("`{name}` is not a linear layer in this model's blocks")));
    Some(format!(
        "{} of its {total} tensors do not fit: {}. Check that the adapter's base model is the same model that \
         it was trained on",
        faults.len(),
        faults.first()?
    ))
}
