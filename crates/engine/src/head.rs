//! From the last layer to tokens and log-probs, only at the rows asked for, and a chunk at a time:
//! one row of logits is as large as a hundred rows of anything else.

use clotho_core::BackendError;
use clotho_kernels::{Bf16, Matrix, Out, Parameter, Pick, Picked, Product, Rhs};

use crate::forward::Network;
use crate::{Adapter, Config};

pub(crate) const CHUNK: usize = 192;

pub(crate) struct Head {
    gathered: Matrix<f32>,
    normed: Matrix<Bf16>,
    /// `x·Aᵀ`, if the head has a LoRA.
    narrowed: Matrix<Bf16>,
    logits: Matrix<f32>,
    by_logits: Matrix<Bf16>,
    by_narrowed: Matrix<Bf16>,
    by_normed: Matrix<f32>,
}

impl Head {
    pub fn new(config: &Config) -> Self {
        Self {
            gathered: Matrix::zeros(0, config.hidden),
            normed: Matrix::zeros(0, config.hidden),
            narrowed: Matrix::zeros(0, 0),
            logits: Matrix::zeros(0, config.vocab),
            by_logits: Matrix::zeros(0, config.vocab),
            by_narrowed: Matrix::zeros(0, 0),
            by_normed: Matrix::zeros(0, config.hidden),
        }
    }

    /// Picks a token after each of these rows of `stream`.
    ///
    /// `slopes` gets each log-prob's gradient by the final norm's output. The loss only scales it,
    /// so it can be taken now, before the loss is known, and the logits are never needed again.
    pub fn pick(
        &mut self,
        network: Network<'_>,
        stream: &Matrix<f32>,
        picks: &[(usize, Pick)],
        mut slopes: Option<&mut Matrix<f32>>,
    ) -> Result<Vec<Picked>, BackendError> {
        let mut picked = Vec::with_capacity(picks.len());
        if let Some(slopes) = &mut slopes {
            slopes.set_rows(picks.len());
        }
        for chunk in picks.chunks(picks.len().div_ceil(picks.len().div_ceil(CHUNK).max(1)).max(1)) {
            let first = picked.len();
            picked.extend(self.pick_chunk(network, stream, chunk, slopes.is_some()));
            let Some(slopes) = &mut slopes else { continue };
            let lora = network.adapter.and_then(Adapter::head);
            let lora = lora.map(|lora| (&self.by_narrowed, Rhs::Transposed(&lora.narrow)));
            let terms = [(&self.by_logits, Rhs::Transposed(network.model.head()))].into_iter().chain(lora);
            network.cpu.matmul([Product::new(Out::Set(&mut self.by_normed), terms)]);
            (0..chunk.len())
                .for_each(|nth| slopes.row_mut(first + nth).copy_from_slice(self.by_normed.row(nth)));
        }
        if picked.iter().all(|picked| picked.logprob.is_finite()) {
            Ok(picked)
        } else {
            Err(BackendError::NotFinite("the model's output"))
        }
    }

    /// Adds the gradients by the factors of the head's own LoRA, if it has one. They do need the logits
    /// again, now that the loss is known, so those are recomputed wherever it has a gradient.
    pub fn backward(
        &mut self,
        network: Network<'_>,
        stream: &Matrix<f32>,
        (picks, by_logprobs): (&[(usize, Pick)], &[f32]),
        parameters: &mut [[Parameter; 2]],
    ) {
        let adapter = network.adapter.filter(|adapter| adapter.has_head());
        let Some((adapter, [a, b])) = adapter.zip(parameters.last_mut()) else { return };
        let weighed = picks.iter().copied().zip(by_logprobs.iter().copied()).filter(|&(_, by)| by != 0.0);
        let (picks, by_logprobs): (Vec<_>, Vec<_>) = weighed.unzip();
        for (chunk, by_logprobs) in picks.chunks(CHUNK).zip(by_logprobs.chunks(CHUNK)) {
            self.pick_chunk(network, stream, chunk, true);
            let [by_narrowed, narrowed] = [&self.by_narrowed, &self.narrowed].map(|matrix| {
                let cell =
                    |col: usize, row: usize| Bf16::from(by_logprobs[row] * f32::from(matrix.row(row)[col]));
                Matrix::from_fn(adapter.rank, chunk.len(), cell)
            });
            let by_b = Product::new(Out::Add(&mut b.gradient), [(&narrowed, Rhs::Rows(&self.by_logits))]);
            network.cpu.matmul([
                Product::new(Out::Add(&mut a.gradient), [(&by_narrowed, Rhs::Rows(&self.normed))]),
                Product { scale: adapter.scale(), ..by_b },
            ]);
        }
    }

    /// With `differentiate`, it leaves each log-prob's gradient in `by_logits` and `by_narrowed`.
    fn pick_chunk(
        &mut self,
        Network { cpu, model, adapter }: Network<'_>,
        stream: &Matrix<f32>,
        chunk: &[(usize, Pick)],
        differentiate: bool,
    ) -> Vec<Picked> {
        let Self { gathered, normed, narrowed, logits, by_logits, by_narrowed, .. } = self;
        gathered.set_rows(chunk.len());
        for (nth, &(row, _)) in chunk.iter().enumerate() {
            gathered.row_mut(nth).copy_from_slice(stream.row(row));
        }
        cpu.norm(normed, gathered, &model.final_norm);
        let lora = adapter.and_then(Adapter::head);
        if let Some(lora) = lora {
            let rank = lora.narrow.cols();
            if narrowed.cols() != rank {
                (*narrowed, *by_narrowed) = (Matrix::zeros(0, rank), Matrix::zeros(0, rank));
            }
            cpu.matmul([Product::new(Out::Round(narrowed), [(&*normed, Rhs::Packed(&lora.narrow))])]);
        }
        let change = lora.map(|lora| (&*narrowed, Rhs::Packed(&lora.widen)));
        let terms = [(&*normed, Rhs::Packed(model.head()))].into_iter().chain(change);
        cpu.matmul([Product::new(Out::Set(logits), terms)]);
        let choices = Vec::from_iter(chunk.iter().map(|&(_, pick)| pick));
        let picked = cpu.pick(logits, &choices, differentiate.then_some(&mut *by_logits));
        if let Some(lora) = lora.filter(|_| differentiate) {
            cpu.matmul([Product::new(
                Out::Round(by_narrowed),
                [(&*by_logits, Rhs::Transposed(&lora.widen))],
            )]);
        }
        picked
    }
}
