//! From the last layer to tokens and log-probs, only at the rows asked for, and a chunk at a time:
//! one row of logits is as large as a hundred rows of anything else.

use clotho_core::BackendError;
use clotho_kernels::{Bf16, Matrix, Out, Pick, Picked, Product, Rhs};

use crate::Config;
use crate::forward::Network;

pub(crate) const CHUNK: usize = 192;

pub(crate) struct Head {
    gathered: Matrix<f32>,
    normed: Matrix<Bf16>,
    logits: Matrix<f32>,
    by_logits: Matrix<Bf16>,
    by_normed: Matrix<f32>,
}

impl Head {
    pub fn new(config: &Config) -> Self {
        Self {
            gathered: Matrix::zeros(0, config.hidden),
            normed: Matrix::zeros(0, config.hidden),
            logits: Matrix::zeros(0, config.vocab),
            by_logits: Matrix::zeros(0, config.vocab),
            by_normed: Matrix::zeros(0, config.hidden),
        }
    }

    /// Picks a token after each of these rows of `stream`.
    ///
    /// `slopes` gets each log-prob's gradient by the final norm's output. The loss only scales it,
    /// so it can be taken now, before the loss is known, and the logits are never needed again.
    pub fn pick(
        &mut self,
        Network { cpu, model, .. }: Network<'_>,
        stream: &Matrix<f32>,
        picks: &[(usize, Pick)],
        mut slopes: Option<&mut Matrix<f32>>,
    ) -> Result<Vec<Picked>, BackendError> {
        let Self { gathered, normed, logits, by_logits, by_normed } = self;
        let mut picked = Vec::with_capacity(picks.len());
        if let Some(slopes) = &mut slopes {
            slopes.set_rows(picks.len());
        }
        for chunk in picks.chunks(picks.len().div_ceil(picks.len().div_ceil(CHUNK).max(1)).max(1)) {
            gathered.set_rows(chunk.len());
            for (nth, &(row, _)) in chunk.iter().enumerate() {
                gathered.row_mut(nth).copy_from_slice(stream.row(row));
            }
            cpu.norm(normed, gathered, &model.final_norm);
            cpu.matmul([Product::new(Out::Set(logits), [(&*normed, Rhs::Packed(model.head()))])]);
            let (first, choices) = (picked.len(), Vec::from_iter(chunk.iter().map(|&(_, pick)| pick)));
            picked.extend(cpu.pick(logits, &choices, slopes.is_some().then_some(by_logits)));
            if let Some(slopes) = &mut slopes {
                cpu.matmul([Product::new(
                    Out::Set(by_normed),
                    [(&*by_logits, Rhs::Transposed(model.head()))],
                )]);
                (0..chunk.len())
                    .for_each(|nth| slopes.row_mut(first + nth).copy_from_slice(by_normed.row(nth)));
            }
        }
        if picked.iter().all(|picked| picked.logprob.is_finite()) {
            Ok(picked)
        } else {
            Err(BackendError::NotFinite("the model's output"))
        }
    }
}
