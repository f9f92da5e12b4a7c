//! LoRA (Hu et al., 2021) on every linear layer of every block, and perhaps on the output head:
//! `y = x·Wᵀ + scale · x·Aᵀ·Bᵀ`.

use clotho_core::Rng;
use clotho_kernels::{Matrix, Packed};

use crate::Config;
use crate::config::{GATE_UP, PROJECTIONS};

#[derive(Clone)]
pub struct Adapter {
    pub(crate) rank: usize,
    pub(crate) alpha: f32,
    /// Layer after layer, each in the order of [`PROJECTIONS`]. The head's is last, if it has one.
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
    /// The optimiser leaves it as it is.
    pub is_frozen: bool,
}

impl Adapter {
    /// An adapter that changes nothing yet: B is zero, and A is drawn as PEFT draws it.
    pub fn new(config: &Config, rank: usize, alpha: f32, seed: u64) -> Self {
        let mut rng = Rng::new(seed);
        let shapes = std::iter::repeat_n(config.shapes(), config.layers).flatten();
        let loras = shapes.map(|shape| Lora::new(shape, rank, alpha / rank as f32, &mut rng));
        Self { rank, alpha, loras: loras.collect() }
    }

    /// With a LoRA on the output head too. A head that is tied to the embedding changes without it.
    pub fn with_head(mut self, config: &Config, seed: u64) -> Self {
        if !self.has_head() {
            let shape = (config.hidden, config.vocab);
            self.loras.push(Lora::new(shape, self.rank, self.scale(), &mut Rng::at(&[seed, 1])));
        }
        self
    }

    /// Says which halves of each block are trained. This is not saved with the adapter.
    pub fn training(mut self, attention: bool, mlp: bool) -> Self {
        for block in self.loras.chunks_exact_mut(PROJECTIONS.len()) {
            for (index, lora) in block.iter_mut().enumerate() {
                lora.is_frozen = !if index < GATE_UP { attention } else { mlp };
            }
        }
        self
    }

    pub fn has_head(&self) -> bool {
        self.head().is_some()
    }

    pub(crate) fn scale(&self) -> f32 {
        self.alpha / self.rank as f32
    }

    pub(crate) fn layer(&self, layer: usize) -> &[Lora] {
        &self.loras[layer * PROJECTIONS.len()..][..PROJECTIONS.len()]
    }

    pub(crate) fn head(&self) -> Option<&Lora> {
        self.loras.chunks_exact(PROJECTIONS.len()).remainder().first()
    }

    /// The PEFT names of each LoRA's two factors.
    pub(crate) fn names(&self) -> Vec<[String; 2]> {
        let blocks = (0..self.loras.len() - usize::from(self.has_head())).map(factor_names);
        blocks.chain(self.has_head().then(head_names)).collect()
    }
}

impl Lora {
    fn new((inputs, outputs): (usize, usize), rank: usize, scale: f32, rng: &mut Rng) -> Self {
        let bound = (inputs as f32).sqrt().recip();
        let mut lora = Self {
            factors: [Matrix::from_fn(rank, inputs, |_, _| rng.within(bound)), Matrix::zeros(rank, outputs)],
            narrow: Packed::zeros(inputs, rank),
            widen: Packed::zeros(rank, outputs),
            is_frozen: false,
        };
        lora.repack(scale);
        lora
    }

    /// Must follow every change to `factors`.
    pub fn repack(&mut self, scale: f32) {
        let [a, b] = &self.factors;
        (0..a.rows()).for_each(|row| self.narrow.set_column(row, a.row(row)));
        self.widen.set_rows(b, scale);
    }
}

/// The PEFT names of the two factors of the blocks' LoRA at `index`.
pub(crate) fn factor_names(index: usize) -> [String; 2] {
    let (layer, part) = (index / PROJECTIONS.len(), PROJECTIONS[index % PROJECTIONS.len()]);
    ["A", "B"].map(|factor| format!("base_model.model.model.layers.{layer}.{part}.lora_{factor}.weight"))
}

pub(crate) fn head_names() -> [String; 2] {
    ["A", "B"].map(|factor| format!("base_model.model.lm_head.lora_{factor}.weight"))
}
