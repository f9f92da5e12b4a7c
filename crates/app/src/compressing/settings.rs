//! The YAML of Hermes's compressor, less its default providers.

use std::num::NonZero;
use std::path::Path;

use clotho_datasets::compress::{Budget, Protected};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::Request;
use crate::services::{OPENROUTER_KEY, is_openrouter};
use crate::{AppError, Result, config};

/// Hermes reads this file if no other is named.
const USUAL_FILE: &str = "configs/trajectory_compression.yaml";
const NOTICE: &str = "\n\nSome earlier turns of this conversation may be replaced by a summary.";

pub(super) struct Settings {
    pub tokenizer: Tokenizer,
    pub compression: Compression,
    pub protected_turns: Protected,
    pub summarization: Summarization,
    pub output: Output,
    pub processing: Processing,
    pub metrics: Metrics,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Tokenizer {
    pub name: Option<String>,
    /// Only read: no tokenizer's code is ever run.
    trust_remote_code: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Compression {
    pub target_max_tokens: NonZero<usize>,
    pub summary_target_tokens: NonZero<usize>,
    min_result_bytes: usize,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Summarization {
    pub model: Option<String>,
    pub base_url: Option<String>,
    pub api_key_env: Option<String>,
    pub temperature: f32,
    /// With the first try, as Hermes counts them.
    pub max_retries: u32,
    pub retry_delay: f32,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Output {
    add_summary_notice: bool,
    summary_notice_text: String,
    pub output_suffix: String,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Processing {
    pub max_concurrent_requests: NonZero<usize>,
    /// For each try at a summary, in seconds.
    pub per_trajectory_timeout: f32,
    /// These three are only read, as in Hermes.
    num_workers: usize,
    skip_under_target: bool,
    save_over_limit: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Metrics {
    pub enabled: bool,
    pub per_trajectory: bool,
    pub output_file: String,
}

impl Settings {
    /// The defaults, then the file, then the flags.
    pub fn of(request: &Request) -> Result<Self> {
        let file = request.config.as_deref().or(Some(Path::new(USUAL_FILE)).filter(|file| file.is_file()));
        let mut yaml = Yaml { top: file.map(config::read).transpose()?.unwrap_or_default(), file };
        let positive = |number| NonZero::new(number).unwrap_or(NonZero::<usize>::MIN);
        let compression = Compression {
            target_max_tokens: positive(15_250),
            summary_target_tokens: positive(750),
            min_result_bytes: 200,
        };
        let summarization =
            Summarization { temperature: 0.3, max_retries: 3, retry_delay: 2.0, ..Summarization::default() };
        let output = Output {
            add_summary_notice: true,
            summary_notice_text: NOTICE.into(),
            output_suffix: "_compressed".into(),
        };
        let processing = Processing {
            max_concurrent_requests: positive(50),
            per_trajectory_timeout: 300.0,
            num_workers: 4,
            skip_under_target: true,
            save_over_limit: true,
        };
        let metrics =
            Metrics { enabled: true, per_trajectory: true, output_file: "compression_metrics.json".into() };
        let settings = Self {
            tokenizer: yaml.section("tokenizer", Tokenizer::default())?,
            compression: yaml.section("compression", compression)?,
            protected_turns: yaml.section("protected_turns", Protected::default())?,
            summarization: yaml.section("summarization", summarization)?,
            output: yaml.section("output", output)?,
            processing: yaml.section("processing", processing)?,
            metrics: yaml.section("metrics", metrics)?,
        };
        match yaml.top.keys().next() {
            Some(key) => Err(yaml.refusal(format!(
                "`{key}` is not a section; use tokenizer, compression, protected_turns, summarization, output, \
                 processing or metrics"
            ))),
            None => settings.with_flags(request),
        }
    }

    pub fn budget(&self) -> Budget {
        let Compression { target_max_tokens, summary_target_tokens, min_result_bytes } = self.compression;
        let notice = if self.output.add_summary_notice { &self.output.summary_notice_text } else { "" };
        Budget {
            tokens: target_max_tokens.get(),
            summary_tokens: summary_target_tokens.get(),
            result_bytes: min_result_bytes,
            protected: self.protected_turns.clone(),
            notice: notice.into(),
        }
    }

    fn with_flags(mut self, request: &Request) -> Result<Self> {
        let Self { tokenizer, compression, summarization: asked, processing, .. } = &mut self;
        tokenizer.name = request.tokenizer.clone().or(tokenizer.name.take());
        compression.target_max_tokens = request.target_max_tokens.unwrap_or(compression.target_max_tokens);
        processing.max_concurrent_requests =
            request.concurrency.unwrap_or(processing.max_concurrent_requests);
        // The file's key is for the file's endpoint, which in Hermes is OpenRouter unless one is named.
        let is_elsewhere = |url: &String| match &asked.base_url {
            Some(own) => own != url,
            None => asked.api_key_env.as_deref() == Some(OPENROUTER_KEY) && !is_openrouter(url),
        };
        if request.base_url.as_ref().is_some_and(is_elsewhere) {
            asked.api_key_env = None;
        }
        asked.base_url = request.base_url.clone().or(asked.base_url.take().filter(|url| !url.is_empty()));
        asked.api_key_env = request.key_env.clone().or(asked.api_key_env.take());
        asked.model = request.model.clone().or(asked.model.take()).filter(|_| !request.no_summary);
        if asked.base_url.is_some() && asked.model.is_none() && !request.no_summary {
            return Err(AppError::Input(
                "there is a base URL and no model; name the summariser with --model".into(),
            ));
        }
        Ok(self)
    }
}

/// The sections that have not been taken yet.
struct Yaml<'a> {
    top: Map<String, Value>,
    file: Option<&'a Path>,
}

impl Yaml<'_> {
    fn section<T: Serialize + DeserializeOwned>(&mut self, name: &str, defaults: T) -> Result<T> {
        match self.top.remove(name).unwrap_or_default() {
            Value::Null => Ok(defaults),
            Value::Object(changes) => {
                config::apply(defaults, changes, self.file, |it, key| check(key, &json!(it)[key]))
            }
            _ => Err(self.refusal(format!("`{name}:` needs its settings indented below it"))),
        }
    }

    fn refusal(&self, why: String) -> AppError {
        AppError::Input(format!("{}: {why}", self.file.unwrap_or(Path::new(USUAL_FILE)).display()))
    }
}

fn check(key: &str, value: &Value) -> Result<(), String> {
    let within = |low, high| value.as_f64().is_some_and(|number| (low..=high).contains(&number));
    let text = value.as_str().unwrap_or_default();
    let (holds, why) = match key {
        "temperature" | "retry_delay" => (within(0.0, 1e6), "it must be from 0 to 1000000"),
        "per_trajectory_timeout" => (within(1e-3, 1e6), "it must be from 0.001 to 1000000 seconds"),
        "summary_target_tokens" => (within(1.0, 1e6), "it must be from 1 to 1000000"),
        "max_concurrent_requests" => (within(1.0, 1024.0), "it must be from 1 to 1024"),
        "output_suffix" => (!text.is_empty() && !text.contains('/'), "it must be part of a file's name"),
        "output_file" => {
            (text.ends_with(".json") && !text.contains('/'), "it must be a name that ends with .json")
        }
        _ => (true, ""),
    };
    if holds { Ok(()) } else { Err(why.into()) }
}
