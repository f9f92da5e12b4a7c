//! Tensors that are yet to be written, and whose rows are made as they are asked for.

use std::path::Path;

use super::Dtype;
use crate::adapter::Lora;
use crate::config::PROJECTIONS;
use crate::tensors::{Tensors, weight_files};
use crate::{Adapter, Config, EngineError};

pub(super) struct Tensor<'a> {
    pub name: String,
    /// Outermost first. A vector counts as rows of one value.
    pub shape: Vec<usize>,
    pub dtype: Dtype,
    /// Within each run of this many rows, the two halves are dealt out in turn: 0, n/2, 1, n/2 + 1…
    pub interleave: Option<usize>,
    source: Source<'a>,
}

enum Source<'a> {
    Values(Vec<f32>),
    /// A matrix in the base model's files, and the LoRA to add to it, with its scale.
    Base {
        files: &'a Tensors,
        name: String,
        lora: Option<(&'a Lora, f32)>,
    },
}

impl Tensor<'_> {
    pub fn new(name: String, shape: &[usize], values: Vec<f32>) -> Self {
        Self {
            name,
            shape: shape.into(),
            dtype: Dtype::F32,
            interleave: None,
            source: Source::Values(values),
        }
    }

    pub fn cols(&self) -> usize {
        self.shape[1..].iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.shape[0] * self.dtype.bytes(self.cols())
    }

    /// Passes on each row in the file's order, with the part of it that is the adapter's, if any is.
    pub fn rows(
        &self,
        mut take: impl FnMut(&[f32], &[f32]) -> Result<(), EngineError>,
    ) -> Result<(), EngineError> {
        let (cols, run) = (self.cols(), self.interleave.unwrap_or(1));
        let (mut held, mut change, mut outcome) = (vec![0.0; run * cols], Vec::new(), Ok(()));
        let mut arrive = |index: usize, row: &[f32]| {
            held[index % run * cols..][..cols].copy_from_slice(row);
            if !(index + 1).is_multiple_of(run) || outcome.is_err() {
                return;
            }
            outcome = (0..run).map(|place| place / 2 + place % 2 * (run / 2)).try_for_each(|at| {
                let row = &mut held[at * cols..][..cols];
                if let Source::Base { lora: Some((lora, scale)), .. } = self.source {
                    change_in_row(lora, scale, index + 1 - run + at, &mut change);
                    row.iter_mut().zip(&change).for_each(|(value, change)| *value += change);
                }
                take(row, &change)
            });
        };
        match &self.source {
            Source::Values(values) => values.chunks(cols).enumerate().for_each(|(at, row)| arrive(at, row)),
            Source::Base { files, name, .. } => files.rows(name, &self.shape, arrive)?,
        }
        outcome
    }
}

/// One row of `scale · B·A`, in f32.
fn change_in_row(lora: &Lora, scale: f32, row: usize, change: &mut Vec<f32>) {
    let [a, b] = &lora.factors;
    change.clear();
    change.resize(a.cols(), 0.0);
    for rank in 0..a.rows() {
        let weight = scale * b.row(rank)[row];
        change.iter_mut().zip(a.row(rank)).for_each(|(sum, value)| *sum += weight * value);
    }
}

/// A base model's weight files.
pub(super) struct Base<'a> {
    files: Tensors,
    config: &'a Config,
}

impl<'a> Base<'a> {
    pub fn open(dir: &Path, config: &'a Config) -> Result<Self, EngineError> {
        Ok(Self { files: Tensors::open(dir, &weight_files(dir)?)?, config })
    }

    /// Every weight that [`crate::Model`] computes with, by transformers' names.
    pub fn merged_with(&'a self, adapter: &'a Adapter, dtype: Dtype) -> Result<Vec<Tensor<'a>>, EngineError> {
        let Self { files, config } = self;
        let vector = |name: String, len| {
            files.vector(&name, len).map(|values| Tensor { dtype, ..Tensor::new(name, &[len], values) })
        };
        let matrix = |name: String, shape: [usize; 2], lora| {
            let source = Source::Base { files, name: name.clone(), lora };
            Tensor { name, shape: shape.into(), dtype, interleave: None, source }
        };
        let words = |name: &str| matrix(name.into(), [config.vocab, config.hidden], None);
        let mut tensors = vec![words("model.embed_tokens.weight")];
        for layer in 0..config.layers {
            let name = |part: &str, kind: &str| format!("model.layers.{layer}.{part}.{kind}");
            for norm in ["input_layernorm", "post_attention_layernorm"] {
                tensors.push(vector(name(norm, "weight"), config.hidden)?);
            }
            for norm in ["self_attn.q_norm", "self_attn.k_norm"].iter().filter(|_| config.head_norms) {
                tensors.push(vector(name(norm, "weight"), config.heads.dim)?);
            }
            let linears = PROJECTIONS.iter().zip(config.shapes()).zip(adapter.layer(layer));
            for ((part, (inputs, outputs)), lora) in linears {
                tensors.push(matrix(name(part, "weight"), [outputs, inputs], Some((lora, adapter.scale()))));
                if files.has(&name(part, "bias")) {
                    tensors.push(vector(name(part, "bias"), outputs)?);
                }
            }
        }
        tensors.push(vector("model.norm.weight".into(), config.hidden)?);
        tensors.extend((!config.tied).then(|| words("lm_head.weight")));
        Ok(tensors)
    }
}
