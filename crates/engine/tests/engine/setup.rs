use std::collections::BTreeMap;
use std::num::NonZero;
use std::path::Path;

use clotho_core::{Backend, Datum, LossOutput, Rng, TokenId};
use clotho_engine::{Adapter, BaseModel, Config, Cpu, EngineError, KernelPath, Local, Model};
use clotho_fixtures::{Family, Tensor, Tiny, TinyAdapter};
use tempfile::TempDir;

pub const VOCAB: usize = 300;

pub fn tiny(family: Family) -> Tiny {
    Tiny { family, vocab: VOCAB, seed: 0, ..Tiny::default() }
}

/// A model and a trained adapter, whose alpha is not its rank, in one folder.
pub struct Folder {
    pub tiny: Tiny,
    pub adapter: TinyAdapter,
    dir: TempDir,
}

impl Folder {
    pub fn new(tiny: Tiny) -> Self {
        let folder = Self { tiny, adapter: tiny.adapter(5, 12.5), dir: tempfile::tempdir().unwrap() };
        tiny.write(folder.path()).unwrap();
        folder.adapter.write(folder.path(), "tiny").unwrap();
        folder
    }

    /// With a LoRA on the output head too.
    pub fn with_head(mut self) -> Self {
        let (rank, mut rng) = (self.adapter.rank, Rng::new(7));
        for (factor, shape) in [("A", [rank, Tiny::HIDDEN]), ("B", [VOCAB, rank])] {
            let tensor = Tensor::random(&shape, 0.0, 0.125, &mut rng);
            self.adapter.weights.insert(format!("base_model.model.lm_head.lora_{factor}.weight"), tensor);
        }
        self.adapter.write(self.path(), "tiny").unwrap();
        self
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    pub fn config(&self) -> Config {
        Config::load(self.path()).unwrap()
    }

    /// With the folder's adapter.
    pub fn load(&self, path: KernelPath, threads: usize) -> Result<Local, EngineError> {
        let (cpu, config) = (Cpu::new(path, NonZero::new(threads).unwrap()), Config::load(self.path())?);
        let model = Model::load(self.path(), config, &cpu)?;
        let adapter = Adapter::load(self.path(), model.config(), 0)?;
        Ok(Local::new(cpu, model, BaseModel::default(), Some(adapter)))
    }

    pub fn open(&self) -> Local {
        self.load(KernelPath::best(), 1).unwrap()
    }

    pub fn open_with(&self, adapter: Option<Adapter>) -> Local {
        let cpu = Cpu::new(KernelPath::best(), NonZero::<usize>::MIN);
        let model = Model::load(self.path(), self.config(), &cpu).unwrap();
        Local::new(cpu, model, BaseModel::default(), adapter)
    }
}

impl Default for Folder {
    fn default() -> Self {
        Self::new(tiny(Family::Llama3))
    }
}

pub fn tokens(seed: u64, len: usize) -> Vec<TokenId> {
    let mut rng = Rng::new(seed);
    (0..len).map(|_| (rng.next_u64() % VOCAB as u64) as TokenId).collect()
}

/// Replies to one prompt, each a token longer than the last.
pub fn group(seed: u64, prompt: usize, replies: usize, shortest: usize) -> Vec<Datum> {
    let reply = |nth: usize| tokens(1000 * (seed + 1) + nth as u64, shortest + nth);
    (0..replies).map(|nth| Datum::new(&tokens(seed, prompt), reply(nth), 0.8)).collect()
}

/// Weighs the targets of a datum unequally, and with both signs.
pub fn weight(target: usize) -> f32 {
    [-1.0, 0.3, -0.7][target % 3]
}

pub fn loss(_: usize, logprobs: &[f32]) -> LossOutput {
    let gradient = Vec::from_iter((0..logprobs.len()).map(weight));
    LossOutput { value: gradient.iter().zip(logprobs).map(|(a, b)| a * b).sum(), gradient }
}

pub type Gradient = BTreeMap<String, Vec<f64>>;

/// The gradient gathered so far, laid out as PEFT lays out the weights.
pub fn gathered(local: &Local) -> Gradient {
    let entries = local.gradient().map(|(name, matrix)| {
        let matrix = if name.contains("lora_B") { matrix.transposed() } else { matrix.clone() };
        (name, matrix.values().map(f64::from).collect())
    });
    entries.collect()
}

pub fn gradient(mut local: Local, data: &[Datum]) -> Gradient {
    local.forward_backward(data, &loss).unwrap();
    gathered(&local)
}

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

pub fn length(values: &[f64]) -> f64 {
    dot(values, values).sqrt()
}
