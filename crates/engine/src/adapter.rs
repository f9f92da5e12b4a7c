//! LoRA (Hu et al., 2021) on every linear layer of every block: `y = x·Wᵀ + scale · x·Aᵀ·Bᵀ`.

use clotho_core::Rng;
use clotho_kernels::{Matrix, Packed};

use crate::Config;
use crate::config::PROJECTIONS;

#[derive(Clone)]
pub struct Adapter {
    pub(crate) rank: usize,
    pub(crate) alpha: f32,
    /// Layer after layer, each in the order of [`PROJECTIONS`].
    pub(crate) loras: Vec<Lora>,
}

#[derive(Clone)]
pub(crate) struct Lora {
    /// The weights that are trained: `A (rank, inputs)` and `Bᵀ (rank, outputs)`.
    pub factors: [Matrix<f32>; 2],
    /// `Aᵀ`, rounded for the kernels.
    pub narrow: Packed,
    /// `scale · Bᵀ`, rounded for the kernels.
    pub widen: Packed,
}

impl Adapter {
    /// An adapter that changes nothing yet: B is zero, and A is drawn as PEFT draws it.
    pub fn new(config: &Config, rank: usize, alpha: f32, seed: u64) -> Self {
        let mut rng = Rng::new(seed);
        let shapes = std::iter::repeat_n(config.shapes(), config.layers).flatten();
        let loras = shapes.map(|(inputs, outputs)| {
            let bound = (inputs as f32).sqrt().recip();
            let mut lora = Lora {
                factors: [
                    Matrix::from_fn(rank, inputs, |_, _| rng.within(bound)),
                    Matrix::zeros(rank, outputs),
                ],
                narrow: Packed::zeros(inputs, rank),
                widen: Packed::zeros(rank, outputs),
            };
            lora.repack(alpha / rank as f32);
            lora
        });
        Self { rank, alpha, loras: loras.collect() }
    }

    pub(crate) fn scale(&self) -> f32 {
        self.alpha / self.rank as f32
    }

    pub(crate) fn layer(&self, layer: usize) -> &[Lora] {
        &self.loras[layer * PROJECTIONS.len()..][..PROJECTIONS.len()]
    }
}

impl Lora {
    /// Must follow every change to `factors`.
    pub fn repack(&mut self, scale: f32) {
        let [a, b] = &self.factors;
        (0..a.rows()).for_each(|row| self.narrow.set_column(row, a.row(row)));
        self.widen.set_rows(b, scale);
    }
}

/// The PEFT names of the two factors of the LoRA at `index`.
pub(crate) fn factor_names(index: usize) -> [String; 2] {
    let (layer, part) = (index / PROJECTIONS.len(), PROJECTIONS[index % PROJECTIONS.len()]);
    ["A", "B"].map(|factor| format!("base_model.model.model.layers.{layer}.{part}.lora_{factor}.weight"))
}
