//! The frozen weights, held once, in bf16, packed for the kernels.

use std::path::Path;

use clotho_kernels::{Cpu, Norm, Packed};

use crate::config::PROJECTIONS;
use crate::tensors::{Tensors, weight_files};
use crate::{Config, EngineError};

pub struct Model {
    pub(crate) config: Config,
    /// `(hidden, vocab)`, so that a tied head multiplies by it as it is.
    pub(crate) embedding: Packed,
    pub(crate) layers: Vec<Layer>,
    pub(crate) final_norm: Norm,
    untied_head: Option<Packed>,
}

pub(crate) struct Layer {
    pub attention_norm: Norm,
    pub mlp_norm: Norm,
    /// For queries and for keys.
    pub head_norms: [Option<Norm>; 2],
    /// In the order of [`PROJECTIONS`].
    pub linears: Vec<Linear>,
}

pub(crate) struct Linear {
    /// `(inputs, outputs)`
    pub weights: Packed,
    pub bias: Option<Vec<f32>>,
}

impl Model {
    pub fn load(dir: &Path, config: Config, cpu: &Cpu) -> Result<Self, EngineError> {
        let tensors = Tensors::open(dir, &weight_files(dir)?)?;
        let reader = Reader { tensors, config: &config };
        let words = |name| reader.packed(name, (config.hidden, config.vocab));
        Ok(Self {
            final_norm: reader.norm("model.norm", config.hidden)?,
            embedding: words("model.embed_tokens")?,
            untied_head: (!config.tied).then(|| words("lm_head")).transpose()?,
            layers: Result::from_iter(
                cpu.map(&Vec::from_iter(0..config.layers), |&index| reader.layer(index)),
            )?,
            config,
        })
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub(crate) fn head(&self) -> &Packed {
        self.untied_head.as_ref().unwrap_or(&self.embedding)
    }
}

struct Reader<'a> {
    tensors: Tensors,
    config: &'a Config,
}

impl Reader<'_> {
    fn layer(&self, index: usize) -> Result<Layer, EngineError> {
        let config = self.config;
        let name = |part: &str| format!("model.layers.{index}.{part}");
        let head_norm =
            |part| config.head_norms.then(|| self.norm(&name(part), config.heads.dim)).transpose();
        let linears =
            PROJECTIONS.iter().zip(config.shapes()).map(|(part, shape)| self.linear(&name(part), shape));
        Ok(Layer {
            attention_norm: self.norm(&name("input_layernorm"), config.hidden)?,
            mlp_norm: self.norm(&name("post_attention_layernorm"), config.hidden)?,
            head_norms: [head_norm("self_attn.q_norm")?, head_norm("self_attn.k_norm")?],
            linears: linears.collect::<Result<_, _>>()?,
        })
    }

    fn linear(&self, name: &str, shape: (usize, usize)) -> Result<Linear, EngineError> {
        let bias = format!("{name}.bias");
        let bias = self.tensors.has(&bias).then(|| self.tensors.vector(&bias, shape.1)).transpose()?;
        Ok(Linear { weights: self.packed(name, shape)?, bias })
    }

    fn packed(&self, name: &str, (inputs, outputs): (usize, usize)) -> Result<Packed, EngineError> {
        let mut packed = Packed::zeros(inputs, outputs);
        self.tensors.rows(&format!("{name}.weight"), &[outputs, inputs], |index, row| {
            packed.set_column(index, row)
        })?;
        Ok(packed)
    }

    fn norm(&self, name: &str, len: usize) -> Result<Norm, EngineError> {
        Ok(Norm {
            weights: self.tensors.vector(&format!("{name}.weight"), len)?,
            epsilon: self.config.epsilon,
        })
    }
}
