//! A client's model: an adapter in training, on the weights that the worker holds.

use std::path::Path;
use std::sync::Arc;

use clotho_core::{Adam, Backend, BackendError, Scored, TokenId, TurnId};
use clotho_engine::{Adapter, Budget, Cpu, Job, Labelled, Local};
use clotho_remote::tinker::wire::{ALPHA, Kind, Lora, Outputs, Pass, Passed, Row};
use serde_json::json;

use super::futures::Outcome;
use super::losses::Builtin;
use super::shelf::Run;
use crate::machine::GB;
use crate::models::allowance;
use crate::serving::Options;
use crate::serving::worker::{Resident, Worker};
use crate::{AppError, Result};

const HIGHEST_RANK: usize = 256;

/// What learners are made from.
pub(super) struct Workshop {
    pub worker: Arc<Worker>,
    resident: Resident,
    options: Options,
}

pub(super) struct Learner {
    pub id: String,
    pub run: Run,
    local: Local,
    worker: Arc<Worker>,
    /// In bytes, as it was before this model took any.
    memory: u64,
}

impl Workshop {
    pub fn new(worker: Arc<Worker>, options: &Options) -> Option<Self> {
        Some(Self { resident: worker.resident.clone()?, worker, options: options.clone() })
    }

    /// A client's words reach no folder and no hub.
    pub fn check_name(&self, name: &str) -> Result<()> {
        let base = &self.worker.base.name;
        if name == base || Path::new(base).ends_with(name) && self.options.model.as_deref() == Some(name) {
            return Ok(());
        }
        Err(AppError::Input(format!(
            "this server has only the base model {base}. Ask for that, or start it with `--model {name}`"
        )))
    }

    /// `saved` is a checkpoint's folder, and whether to take the optimiser's state too.
    pub fn learner(&self, id: &str, lora: Lora, saved: Option<(&Path, bool)>) -> Result<Learner> {
        let Lora { rank, seed, train_attn, train_mlp, train_unembed } = lora;
        if !(1..=HIGHEST_RANK).contains(&rank) || !(train_attn || train_mlp || train_unembed) {
            return Err(AppError::Input(format!(
                "a LoRA needs a rank from 1 to {HIGHEST_RANK}, and one of train_attn, train_mlp and train_unembed"
            )));
        }
        let (config, seed) = (&self.worker.config, seed.unwrap_or_else(|| TurnId::fresh().0.cast_unsigned()));
        let adapter = match saved {
            Some((dir, _)) => Adapter::load(dir, config, seed)?,
            None if train_unembed => Adapter::new(config, rank, ALPHA, seed).with_head(config, seed),
            None => Adapter::new(config, rank, ALPHA, seed),
        };
        let mut learner = self.with(id, lora, Some(adapter.training(train_attn, train_mlp)));
        if let Some((dir, true)) = saved {
            learner.local.load_optimizer(dir)?;
        }
        Ok(learner)
    }

    /// It has no adapter of its own.
    pub fn scorer(&self) -> Learner {
        self.with("", Lora::default(), None)
    }

    fn with(&self, id: &str, lora: Lora, adapter: Option<Adapter>) -> Learner {
        let (Resident { weights, kernels, threads }, base) = (self.resident.clone(), &self.worker.base);
        Learner {
            id: id.into(),
            run: Run { base_model: base.name.clone(), lora, user_metadata: None },
            local: Local::new(Cpu::new(kernels, threads), weights, base.clone(), adapter),
            worker: Arc::clone(&self.worker),
            memory: allowance(self.options.max_memory).0,
        }
    }
}

impl Learner {
    /// Whatever is wrong with a pass is found before any of it is added to the gradient.
    pub fn pass(&mut self, pass: &Pass) -> Result<Outcome> {
        let loss = Builtin::new(pass).map_err(AppError::Input)?;
        for Row { tokens, targets, .. } in &pass.rows {
            self.worker.config.check(tokens, 0)?;
            self.worker.config.check(&[targets.iter().copied().max().unwrap_or(0)], 0)?;
        }
        self.plan(pass)?;
        let data = Vec::from_iter(pass.rows.iter().map(|row| {
            let positions = (0..).flat_map(|position| std::iter::repeat_n(position, row.width.unwrap_or(1)));
            Labelled {
                input: &row.tokens,
                labels: positions.zip(row.targets.iter().copied()).collect(),
                temperature: 1.0,
            }
        }));
        let scored = match pass.forward_only {
            true => self.local.score_labels(&data, self.local.adapter()),
            false => self.local.learn_labels(&data, &loss),
        };
        let (mut passed, mut sum) = (Passed::default(), 0.0);
        for (index, Scored { logprobs, .. }) in scored.map_err(diverged)?.into_iter().enumerate() {
            let losses = Vec::from_iter(loss.by_token(index, &logprobs).map(|(value, _)| value));
            sum += losses.iter().copied().map(f64::from).sum::<f64>();
            let values = [("logprobs".into(), logprobs), ("elementwise_loss".into(), losses)].into();
            passed.rows.push(Outputs { values, width: pass.rows[index].width });
        }
        passed.metrics.insert("loss:sum".into(), sum);
        Ok(Outcome::Protobuf(passed.encode()))
    }

    pub fn step(&mut self, adam: &Adam) -> Result<Outcome> {
        let sizes = [adam.learning_rate, adam.weight_decay, adam.max_grad_norm];
        if !(sizes.iter().all(|size| (0.0..f32::INFINITY).contains(size))
            && [adam.beta1, adam.beta2].iter().all(|beta| (0.0..1.0).contains(beta))
            && adam.epsilon > 0.0)
        {
            return Err(AppError::Input(
                "Adam needs betas below 1, an eps above 0, and nothing negative".into(),
            ));
        }
        let norm = self.local.step(adam).map_err(diverged)?;
        Ok(Outcome::Json(json!({ "metrics": { "grad_norm:mean": norm } })))
    }

    /// One for each token of `prompt`, of which the first is NaN.
    pub fn prompt_logprobs(&mut self, prompt: &[TokenId], adapter: Option<Arc<Adapter>>) -> Result<Vec<f32>> {
        let labels = prompt.iter().copied().skip(1).enumerate().collect();
        let data = [Labelled { input: &prompt[..prompt.len() - 1], labels, temperature: 1.0 }];
        let scored = self.local.score_labels(&data, adapter).map_err(diverged)?;
        Ok([f32::NAN].into_iter().chain(scored.into_iter().flat_map(|it| it.logprobs)).collect())
    }

    pub fn adapter(&self) -> Option<Arc<Adapter>> {
        self.local.adapter()
    }

    pub fn save(&self, kind: Kind, dir: &Path) -> Result<()> {
        Ok(if kind == Kind::Training { self.local.save_state(dir) } else { self.local.save_adapter(dir) }?)
    }

    fn plan(&mut self, pass: &Pass) -> Result<()> {
        let longest = pass.rows.iter().map(|row| row.tokens.len()).max().unwrap_or(0);
        let job = Job {
            shared: 0,
            longest,
            sequences: pass.rows.len(),
            rank: self.run.lora.rank,
            trained: if pass.forward_only { 0 } else { longest * pass.rows.len() },
        };
        let needs = |recompute| Budget { places: 0, recompute }.bytes(&self.worker.config, job);
        if needs(true) > self.memory {
            return Err(AppError::Input(format!(
                "a datum of {longest} tokens needs {:.1} GB of memory, and there is {:.1} GB; send shorter ones",
                needs(true) as f64 / GB,
                self.memory as f64 / GB
            )));
        }
        self.local.set_budget(Budget { places: 0, recompute: needs(false) > self.memory });
        Ok(())
    }
}

/// The client's to cure, so that it does not take it for a fault of ours and try again.
fn diverged(error: BackendError) -> AppError {
    match error {
        BackendError::NotFinite(_) => {
            AppError::Input(format!("{error}; a lower learning rate usually cures this"))
        }
        other => other.into(),
    }
}
