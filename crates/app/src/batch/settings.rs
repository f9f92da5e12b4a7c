//! The flags of `batch`, which may also stand under `batch:` in a config file. `docs/batch.md` describes them.

use std::fmt;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use clotho_agent::Distribution;
use clotho_envs::{JudgeChoice, RewardName, Source};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::merge::Filters;
use crate::home::is_plain_name;
use crate::{AppError, Result};

const REMOTE_WORKERS: NonZero<usize> = NonZero::new(4).expect("4 is not zero");
/// A local model samples many sequences much faster together than in turn.
const LOCAL_WORKERS: NonZero<usize> = NonZero::new(32).expect("32 is not zero");
const MOST_WORKERS: usize = 1024;
const MOST_SAMPLES: usize = 1024;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    pub data: Option<PathBuf>,
    pub name: String,
    pub output_dir: PathBuf,
    pub batch_size: NonZero<usize>,
    pub items: Option<NonZero<usize>>,
    pub shard: Option<Shard>,
    pub resume: bool,
    pub strict: bool,
    pub record: bool,
    pub verbose: bool,
    pub log_prefix_chars: usize,

    pub model: Option<String>,
    pub base_url: Option<String>,
    pub key_env: Option<String>,
    concurrency: Option<NonZero<usize>>,
    pub max_retries: u32,
    pub max_tokens: Option<NonZero<usize>>,
    pub temperature: Option<f32>,
    pub seed: u64,
    pub token_budget: Option<NonZero<u64>>,
    pub ephemeral_system_prompt: Option<String>,
    pub prefill_messages_file: Option<PathBuf>,
    pub reasoning_effort: Option<Effort>,
    pub reasoning_disabled: bool,
    pub providers_allowed: Option<String>,
    pub providers_ignored: Option<String>,
    pub providers_order: Option<String>,
    pub provider_sort: Option<Sort>,
    pub extra_body: Map<String, Value>,

    distribution: Option<Distribution>,
    max_turns: Option<NonZero<usize>>,
    env: Option<String>,
    /// Changes to the environment's config.
    pub env_config: Map<String, Value>,
    python: Option<PathBuf>,
    reward: Option<RewardName>,
    pub rubric: Option<String>,
    judge_model: Option<String>,
    judge_base_url: Option<String>,
    judge_key_env: Option<String>,

    pub group_size: NonZero<usize>,
    keep_best: Option<NonZero<usize>>,
    min_reward: Option<f32>,
    require_reasoning: bool,
    completed_only: bool,
    keep_invalid_calls: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Effort {
    None,
    Minimal,
    Low,
    Medium,
    High,
    Xhigh,
    Max,
    Ultra,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Sort {
    Price,
    Throughput,
    Latency,
}

/// Every `count`th prompt, from the one at `index`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Shard {
    pub index: usize,
    pub count: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            data: None,
            name: String::new(),
            output_dir: "data".into(),
            batch_size: NonZero::new(100).expect("100 is not zero"),
            items: None,
            shard: None,
            resume: false,
            strict: false,
            record: false,
            verbose: false,
            log_prefix_chars: 100,
            model: None,
            base_url: None,
            key_env: None,
            concurrency: None,
            max_retries: 8,
            max_tokens: None,
            temperature: None,
            seed: 0,
            token_budget: None,
            ephemeral_system_prompt: None,
            prefill_messages_file: None,
            reasoning_effort: None,
            reasoning_disabled: false,
            providers_allowed: None,
            providers_ignored: None,
            providers_order: None,
            provider_sort: None,
            extra_body: Map::new(),
            distribution: None,
            max_turns: None,
            env: None,
            env_config: Map::new(),
            python: None,
            reward: None,
            rubric: None,
            judge_model: None,
            judge_base_url: None,
            judge_key_env: None,
            group_size: NonZero::<usize>::MIN,
            keep_best: None,
            min_reward: None,
            require_reasoning: false,
            completed_only: false,
            keep_invalid_calls: false,
        }
    }
}

impl Settings {
    /// The run's folder.
    pub fn root(&self) -> Result<PathBuf> {
        if is_plain_name(&self.name) {
            return Ok(self.output_dir.join(&self.name));
        }
        let cure = "name the run with letters, digits, `.`, `_` or `-`, and give any folder as --output-dir";
        Err(AppError::Input(match self.name.as_str() {
            "" => format!("there is no --name; {cure}"),
            name => format!("--name is `{name:.80}`; {cure}"),
        }))
    }

    /// The dataset and the model, if the settings fit together.
    pub fn needs(&self) -> Result<(&Path, &str)> {
        let exceeds = |value: Option<NonZero<usize>>, most| value.is_some_and(|value| value.get() > most);
        let refusal = match (&self.data, &self.model) {
            (None, _) => "there is no --data; give a file whose rows have a `prompt`".into(),
            (_, None) => "no model is named; give --model, and --base-url if it is at an endpoint".into(),
            _ if exceeds(self.concurrency, MOST_WORKERS) => {
                format!("--concurrency is at most {MOST_WORKERS}; use --shard for more")
            }
            _ if exceeds(Some(self.group_size), MOST_SAMPLES) => {
                format!("--group-size is at most {MOST_SAMPLES}; lower it")
            }
            _ if self.temperature.is_some_and(|it| it < 0.0) => {
                "--temperature cannot be negative; try 1".into()
            }
            _ if self.temperature == Some(0.0) && self.group_size.get() > 1 => {
                "at --temperature 0 the samples of a prompt would all be the same; try 1".into()
            }
            _ if self.reward.is_some() && self.rubric.is_some() => {
                "--reward and --rubric each score a row; to combine them, list both in a YAML file for --env"
                    .into()
            }
            _ if self.judge_model.is_none()
                && (self.judge_base_url.is_some() || self.judge_key_env.is_some()) =>
            {
                "the judge has no name; add --judge-model".into()
            }
            (Some(dataset), Some(model)) => return Ok((dataset, model)),
        };
        Err(AppError::Input(refusal))
    }

    /// Hermes's defaults hold unless an environment brings its own.
    pub fn source(&self) -> Source {
        let mut changes = Map::new();
        if self.env.is_none() {
            changes.insert("max_agent_turns".into(), json!(10));
            if !self.env_config.contains_key("enabled_toolsets") {
                changes.insert("distribution".into(), json!("default"));
            }
        }
        changes.extend(self.env_config.clone());
        let judge = self.judge_model.clone().map(|model| JudgeChoice {
            model: Some(model),
            base_url: self.judge_base_url.clone(),
            key_env: self.judge_key_env.clone(),
        });
        let flags = [
            ("distribution", json!(self.distribution)),
            ("max_agent_turns", json!(self.max_turns)),
            ("rewards", json!(self.rubric.as_ref().map(|rubric| [json!({ "judge": rubric })]))),
            ("judge", json!(judge)),
        ];
        changes.extend(flags.into_iter().filter(|(_, it)| !it.is_null()).map(|(key, it)| (key.into(), it)));
        let (env, reward) = (self.env.clone().unwrap_or_default(), self.reward.clone());
        Source { env, reward, python: self.python.clone(), changes, ..Source::default() }
    }

    pub fn workers(&self) -> NonZero<usize> {
        self.concurrency.unwrap_or(if self.base_url.is_some() { REMOTE_WORKERS } else { LOCAL_WORKERS })
    }

    pub(super) fn filters(&self) -> Filters {
        let Self { keep_best, min_reward, require_reasoning, completed_only, keep_invalid_calls, .. } = *self;
        Filters { keep_best, min_reward, require_reasoning, completed_only, keep_invalid_calls }
    }
}

impl Shard {
    pub(super) const WHOLE: Self = Self { index: 0, count: 1 };

    pub(super) fn has(self, prompt: usize) -> bool {
        prompt % self.count == self.index
    }

    pub(super) fn folder(self) -> String {
        format!("shard-{}-of-{}", self.index, self.count)
    }

    pub(super) fn of_folder(name: &str) -> Option<Self> {
        name.strip_prefix("shard-")?.replace("-of-", "/").parse().ok()
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (index, count) = text.split_once('/')?;
            Some(Self { index: index.trim().parse().ok()?, count: count.trim().parse().ok()? })
        };
        parse()
            .filter(|it| it.index < it.count)
            .ok_or("expected I/N with I counted from 0, such as 0/8 to 7/8")
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

impl TryFrom<String> for Shard {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Shard> for String {
    fn from(shard: Shard) -> Self {
        shard.to_string()
    }
}
