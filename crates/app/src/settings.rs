//! The settings of training and evaluation. An environment's own come between the defaults and the
//! user's.

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clotho_core::{Adam, Interrupt};
use clotho_envs::{Limits, RewardName, Source};
use clotho_train::{GrpoSettings, LossKind, OfflineSettings, PolicyLoss, PpoSettings, Schedule, Truncated};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::config::Layer;
use crate::corpus::Corpus;
use crate::home::is_plain_name;
use crate::preset::Preset;
use crate::services::Host;
use crate::{App, AppError, Overrides, Result, config};

pub(crate) const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
/// For SFT, DPO and KTO. A few hundred ratings make a short run, which needs a high rate and small batches.
const OFFLINE_LR: f64 = 3e-4;
const OFFLINE_BATCH: usize = 8;
const PPO_LR: f64 = 3e-4;

/// `docs/training.md` describes each of these.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub model: String,
    pub preset: Option<Preset>,
    pub name: Option<String>,
    pub reward: Option<RewardName>,
    pub data: Option<PathBuf>,
    pub eval_data: Option<PathBuf>,
    pub python: Option<PathBuf>,
    /// Changes to the config of a YAML or Python environment.
    pub env: Map<String, Value>,
    /// Leaves out the settings of training that the environment brings.
    pub no_env_defaults: bool,
    pub concurrency: Option<NonZero<usize>>,
    pub max_unscored: f64,
    pub no_eval: bool,
    pub eval_every: Option<NonZero<usize>>,
    pub wandb: bool,
    pub wandb_project: Option<String>,
    pub wandb_name: Option<String>,
    pub wandb_group: Option<String>,
    pub strict: bool,
    pub trim: bool,
    pub steps: usize,
    /// On fixed data, it decides `steps`.
    pub epochs: Option<usize>,
    pub group_size: usize,
    pub batch_size: Option<usize>,
    pub max_tokens: usize,
    pub max_length: Option<usize>,
    pub temperature: f64,
    pub eval_temperature: f64,
    pub lr: f64,
    pub weight_decay: f64,
    pub max_grad_norm: f64,
    pub rank: usize,
    pub alpha: f64,
    pub train_unembed: bool,
    pub seed: u64,
    pub loss: LossKind,
    pub clip_low: f64,
    pub clip_high: f64,
    pub cispo_cap: f64,
    pub kl: f64,
    pub beta: f64,
    pub sft_weight: f64,
    pub decoy_weight: f64,
    pub ppo_epochs: usize,
    pub minibatches: usize,
    pub gamma: f64,
    pub gae_lambda: f64,
    pub value_weight: f64,
    pub truncated: Truncated,
    pub refill_rounds: usize,
    pub keep_equal_groups: bool,
    pub no_shuffle: bool,
    pub patience: usize,
    pub checkpoint_every: usize,
    pub checkpoint_minutes: f64,
    pub backend: BackendKind,
    /// The most updates between the sampling of a rollout and the training on it.
    pub max_staleness: usize,
    pub kernels: String,
    pub threads: Option<NonZero<usize>>,
    pub max_memory: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BackendKind {
    #[default]
    Local,
    Tinker,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            model: DEFAULT_MODEL.into(),
            preset: None,
            name: None,
            reward: None,
            data: None,
            eval_data: None,
            python: None,
            env: Map::new(),
            no_env_defaults: false,
            concurrency: None,
            max_unscored: 0.5,
            no_eval: false,
            eval_every: None,
            wandb: false,
            wandb_project: None,
            wandb_name: None,
            wandb_group: None,
            strict: false,
            trim: false,
            steps: 100,
            epochs: None,
            group_size: 8,
            batch_size: None,
            max_tokens: 256,
            max_length: None,
            temperature: 1.0,
            eval_temperature: 0.0,
            lr: 4e-5,
            weight_decay: 0.0,
            max_grad_norm: 1.0,
            rank: 32,
            alpha: 32.0,
            train_unembed: false,
            seed: 0,
            loss: LossKind::Clipped,
            clip_low: 0.2,
            clip_high: 0.28,
            cispo_cap: 5.0,
            kl: 0.0,
            beta: 0.1,
            sft_weight: 1.0,
            decoy_weight: 1.0,
            ppo_epochs: 1,
            minibatches: 4,
            gamma: 1.0,
            gae_lambda: 0.95,
            value_weight: 0.1,
            truncated: Truncated::Fail,
            refill_rounds: 10,
            keep_equal_groups: false,
            no_shuffle: false,
            patience: 3,
            checkpoint_every: 25,
            checkpoint_minutes: 5.0,
            backend: BackendKind::Local,
            max_staleness: 0,
            kernels: "auto".into(),
            threads: None,
            max_memory: None,
        }
    }
}

/// Why a setting's value will not do, given its name.
type Check = fn(&Settings, &str) -> Result<(), String>;

impl App {
    pub(crate) fn settings(&self, env: &str, overrides: &Overrides) -> Result<Settings> {
        self.sampling_settings(Settings::default(), Some(env), overrides, Settings::check_for_groups)
    }

    pub(crate) fn ppo_settings(&self, env: Option<&str>, overrides: &Overrides) -> Result<Settings> {
        let defaults = Settings { lr: PPO_LR, kl: 0.05, clip_high: 0.2, ..Settings::default() };
        self.sampling_settings(defaults, env, overrides, Settings::check)
    }

    pub(crate) fn offline_settings(&self, overrides: &Overrides) -> Result<Settings> {
        let defaults = Settings { epochs: Some(1), lr: OFFLINE_LR, ..Settings::default() };
        self.layered(defaults, overrides, Settings::check)
    }

    fn sampling_settings(
        &self,
        defaults: Settings,
        env: Option<&str>,
        overrides: &Overrides,
        check: Check,
    ) -> Result<Settings> {
        let mut settings = self.layered(defaults.clone(), overrides, check)?;
        if let Some(env) = env.filter(|_| !settings.no_env_defaults) {
            // The user's settings say how to ask the environment for its own.
            let own = clotho_envs::defaults(&settings.source(env), &Host::new(self, &settings))?;
            settings =
                self.layered(config::apply(defaults, own, Some(Path::new(env)), check)?, overrides, check)?;
        }
        Ok(settings)
    }

    /// `steps` and `epochs` both say how long to train, so the stronger source of either wins.
    fn layered(&self, mut settings: Settings, overrides: &Overrides, check: Check) -> Result<Settings> {
        for (changes, file) in self.training_layers(overrides)? {
            if changes.contains_key("steps") {
                settings.epochs = None;
            }
            settings = config::apply(settings, changes, file.as_deref(), check)?;
        }
        Ok(settings)
    }

    /// A preset is a layer of its own, which yields to what is said beside it.
    pub(crate) fn training_layers(&self, overrides: &Overrides) -> Result<Vec<Layer>> {
        let mut layers = Vec::new();
        for (own, file) in self.layers(None, overrides)? {
            let preset = own.get("preset").and_then(|name| Preset::deserialize(name).ok());
            layers.extend(preset.map(|preset| (preset.changes(), file.clone())));
            let given = own.into_iter().filter(|(_, value)| !value.is_null());
            let given = given.map(|(key, value)| (config::usual_name(&key), value));
            layers.push((given.collect(), file));
        }
        Ok(layers)
    }
}

impl Settings {
    /// For training on groups.
    pub(crate) fn in_whole_groups(self) -> Result<Self> {
        match (self.batch_size, self.group_size) {
            (Some(batch), group) if !batch.is_multiple_of(group) => Err(AppError::Input(format!(
                "a batch of {batch} sequences does not divide into groups of {group}; try --batch-size {}",
                batch.next_multiple_of(group)
            ))),
            _ => Ok(self),
        }
    }

    pub(crate) fn with(self, changes: Map<String, Value>, file: Option<&Path>) -> Result<Self> {
        config::apply(self, changes, file, Self::check_for_groups)
    }

    fn check_for_groups(&self, key: &str) -> Result<(), String> {
        match key {
            "group_size" if self.group_size < 2 => {
                Err("advantages compare at least 2 rollouts of an item, so try 8".into())
            }
            _ => self.check(key),
        }
    }

    fn check(&self, key: &str) -> Result<(), String> {
        const HUGE: f64 = 1e9;
        let number = json!(self)[key].as_f64().unwrap_or_default();
        let within = |low, high| (low..=high).contains(&number);
        let (holds, why) = match key {
            "temperature" => (
                within(1e-3, HUGE),
                "the rollouts of a group must differ, so it must be at least 0.001; try 1",
            ),
            "group_size" | "batch_size" | "rank" | "epochs" | "ppo_epochs" | "minibatches" => {
                (within(1.0, 1e6), "it must be from 1 to 1000000")
            }
            "steps" | "max_tokens" | "max_length" | "patience" | "checkpoint_every" => {
                (within(1.0, HUGE), "it must be from 1 to 1000000000")
            }
            "lr" | "alpha" | "beta" | "cispo_cap" | "checkpoint_minutes" | "max_memory" => {
                (number > 0.0, "it must be above 0")
            }
            "clip_low" | "max_unscored" | "gamma" | "gae_lambda" => {
                (within(0.0, 1.0), "it must be from 0 to 1")
            }
            "threads" | "concurrency" => (within(1.0, 1024.0), "it must be from 1 to 1024"),
            "name" => (
                self.name.as_deref().is_some_and(|name| is_plain_name(name) && name != "live"),
                "a name has letters, digits, `.`, `_` and `-`, starts with a letter or a \
                 digit, and is not `live`",
            ),
            "wandb_project" => (
                self.wandb_project.as_ref().is_some_and(|name| {
                    (1..=128).contains(&name.chars().count()) && !name.contains(|c| "/\\#?%:".contains(c))
                }),
                "W&B takes up to 128 characters, and none of / \\ # ? % :",
            ),
            "kernels" => {
                return self
                    .kernels
                    .parse::<clotho_engine::KernelPath>()
                    .map(drop)
                    .map_err(|e| e.to_string());
            }
            _ => (number >= 0.0, "it cannot be negative"),
        };
        if holds { Ok(()) } else { Err(why.into()) }
    }

    pub(crate) fn source(&self, env: &str) -> Source {
        Source {
            env: env.to_owned(),
            reward: self.reward.clone(),
            data: self.data.clone(),
            eval_data: self.eval_data.clone(),
            python: self.python.clone(),
            changes: self.env.clone(),
        }
    }

    /// `longest` is the most tokens that the backend has room for.
    pub(crate) fn limits(&self, temperature: f64, longest: usize) -> Limits {
        let limits = Limits { max_length: longest, ..Limits::new(self.max_tokens, temperature as f32) };
        Limits { concurrency: self.concurrency.map_or(limits.concurrency, NonZero::get), ..limits }
    }

    pub(crate) fn grpo(&self, longest: usize) -> GrpoSettings {
        GrpoSettings {
            seed: self.seed,
            groups: self.batch_size.map_or(4, |sequences| sequences / self.group_size),
            group_size: self.group_size,
            limits: self.limits(self.temperature, longest),
            loss: PolicyLoss {
                kind: self.loss,
                clip_low: self.clip_low as f32,
                clip_high: self.clip_high as f32,
                cispo_cap: self.cispo_cap as f32,
                kl: self.kl as f32,
            },
            truncated: self.truncated,
            refill_rounds: self.refill_rounds,
            keep_equal_groups: self.keep_equal_groups,
            max_unscored: self.max_unscored,
            shuffle: !self.no_shuffle,
        }
    }

    /// PPO samples as GRPO does, but keeps every group, and takes the KL penalty from the reward.
    pub(crate) fn ppo(&self, longest: usize) -> (GrpoSettings, PpoSettings) {
        let grpo = self.grpo(longest);
        let loss = PolicyLoss { kind: LossKind::Clipped, kl: 0.0, ..grpo.loss };
        let ppo = PpoSettings {
            epochs: self.ppo_epochs,
            minibatches: self.minibatches,
            kl: self.kl as f32,
            gamma: self.gamma as f32,
            lambda: self.gae_lambda as f32,
            value_weight: self.value_weight as f32,
            adam: self.adam(),
        };
        (GrpoSettings { loss, keep_equal_groups: true, ..grpo }, ppo)
    }

    fn adam(&self) -> Adam {
        let (weight_decay, max_grad_norm) = (self.weight_decay as f32, self.max_grad_norm as f32);
        Adam { weight_decay, max_grad_norm, ..Adam::new(self.lr as f32) }
    }

    pub(crate) fn offline(&self, corpus: &Corpus) -> OfflineSettings {
        OfflineSettings {
            objective: corpus.objective,
            seed: self.seed,
            shuffle: !self.no_shuffle,
            batch_size: self.batch_size.unwrap_or(OFFLINE_BATCH),
            beta: self.beta as f32,
            sft_weight: self.sft_weight as f32,
            longest: corpus.longest,
        }
    }

    pub(crate) fn schedule(&self, interrupt: Interrupt) -> Schedule {
        Schedule {
            steps: self.steps,
            adam: self.adam(),
            patience: self.patience,
            checkpoint_steps: self.checkpoint_every,
            checkpoint_time: Duration::try_from_secs_f64(self.checkpoint_minutes * 60.0)
                .unwrap_or(Duration::MAX),
            interrupt,
        }
    }
}
