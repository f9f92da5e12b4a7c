//! From `--env.x`, `--openai.x`, a YAML file of both and the environment's own config, to one job.

use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use clotho_envs::{Profile, Purpose};
use clotho_remote::ServerType;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::services::Host;
use crate::settings::Settings;
use crate::task::Items;
use crate::{App, AppError, Overrides, Remote, Result, config};

const SERVER_KEYS: &str = "base_url model_name api_key timeout tokenizer_name num_max_requests_at_once \
    num_requests_for_eval server_type rolling_buffer_length n_kwarg_is_ignored health_check weight";

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub env: String,
    /// Has `env:` and `openai:`.
    pub config: Option<PathBuf>,
    /// Settings of ours. `env` among them has the `--env.x` flags.
    pub flags: Map<String, Value>,
    pub openai: Map<String, Value>,
}

pub(super) struct Job {
    pub env: String,
    pub settings: Settings,
    pub config: Config,
    pub remote: Option<Remote>,
    pub profile: Profile,
    /// Without its key.
    pub openai: Map<String, Value>,
    pub tokenizer: Option<String>,
}

/// What a command takes of an endpoint, unless the user says otherwise.
pub(super) struct Usual {
    /// The room for a turn. Without it, a local model and an endpoint both have that of training.
    pub least_tokens: Option<usize>,
    pub server_type: Option<ServerType>,
}

#[derive(Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Config {
    pub group_size: NonZero<usize>,
    pub total_steps: NonZero<usize>,
    pub data_path_to_save_groups: Option<PathBuf>,
    pub data_dir_to_save_evals: Option<PathBuf>,
    pub include_messages: bool,
    pub ensure_scores_are_not_same: bool,
    max_token_length: Option<NonZero<usize>>,
    agent_temperature: Option<f64>,
    max_num_workers: i64,
    max_eval_workers: i64,
    tokenizer_name: Option<String>,
    extra_body: Map<String, Value>,
    reasoning_effort: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Server {
    base_url: String,
    model_name: Option<String>,
    timeout: Option<f64>,
    server_type: Option<String>,
    tokenizer_name: Option<String>,
    num_max_requests_at_once: Option<NonZero<usize>>,
    num_requests_for_eval: Option<NonZero<usize>>,
}

impl Default for Config {
    fn default() -> Self {
        let count = |n| NonZero::new(n).expect("no default is zero");
        Self {
            group_size: count(4),
            total_steps: count(1000),
            data_path_to_save_groups: None,
            data_dir_to_save_evals: None,
            include_messages: true,
            ensure_scores_are_not_same: false,
            max_token_length: None,
            agent_temperature: None,
            max_num_workers: -1,
            max_eval_workers: -1,
            tokenizer_name: None,
            extra_body: Map::new(),
            reasoning_effort: None,
        }
    }
}

impl App {
    pub(super) fn job(&self, request: &Request, purpose: Purpose) -> Result<Job> {
        self.job_with(request, purpose, Usual { least_tokens: Some(2048), server_type: None })
    }

    pub(super) fn job_with(&self, request: &Request, purpose: Purpose, usual: Usual) -> Result<Job> {
        let mut file = request.config.as_deref().map(config::read).transpose()?.unwrap_or_default();
        let (mut flags, mut changes) = (request.flags.clone(), section(file.remove("env"), "env")?);
        changes.extend(section(flags.remove("env"), "env")?);
        flags.insert("env".into(), changes.into());
        let is_given = |flag: &str| request.flags.get(flag).is_some_and(|value| !value.is_null());
        let mut settings = self.settings(&request.env, &Overrides { config: None, flags })?;
        let mut profile = clotho_envs::profile(&settings.source(&request.env), &Host::new(self, &settings))?;
        profile.config.retain(|key, value| key != "total_steps" || *value != -1);
        let config: Config = profile.read()?;

        // --model asks for a local one, whatever server the environment names.
        let mut openai = profile.servers.first().filter(|_| !is_given("model")).cloned().unwrap_or_default();
        let given = [section(file.remove("openai"), "openai")?, request.openai.clone()];
        if let Some(unknown) =
            request.openai.keys().find(|key| !SERVER_KEYS.split_whitespace().any(|it| it == *key))
        {
            return Err(AppError::Input(format!("there is no --openai.{unknown}; there are: {SERVER_KEYS}")));
        }
        // A key is for the server that it was written beside.
        for layer in given {
            if layer.get("base_url").is_some_and(|url| Some(url) != openai.get("base_url"))
                && openai.get("base_url").is_some_and(Value::is_string)
            {
                openai.remove("api_key");
            }
            openai.extend(layer);
        }
        let key = openai
            .remove("api_key")
            .filter(|key| !key.is_null())
            .map(|key| key.as_str().map_or(key.to_string(), str::to_owned));
        let server: Server =
            Profile { file: "openai".into(), config: openai.clone(), ..Profile::default() }.read()?;
        let mut extra = config.extra_body.clone();
        extra.extend(config.reasoning_effort.iter().map(|effort| ("reasoning_effort".into(), json!(effort))));
        let tokenizer = server.tokenizer_name.filter(|name| name != "none").or(config.tokenizer_name.clone());
        let server_type = match server.server_type.as_deref() {
            None => usual.server_type,
            Some("vllm") => Some(ServerType::Vllm),
            Some("sglang") => Some(ServerType::Sglang),
            Some("openai" | "trl") => None,
            Some(other) => {
                return Err(AppError::Input(format!(
                    "the server_type is `{other}`; use openai, vllm or sglang"
                )));
            }
        };
        let model = server
            .model_name
            .or(is_given("model").then(|| settings.model.clone()))
            .unwrap_or("default".into());
        let remote = match (server.base_url.is_empty(), is_given("model")) {
            (true, false) => {
                return Err(AppError::Input(
                    "no model is named. Give --openai.base_url and --openai.model_name, or --model for a local one".into(),
                ));
            }
            (true, true) => None,
            (false, _) => Some(Remote {
                tokens: server_type
                    .filter(|_| purpose.trains())
                    .map(|server| (server, tokenizer.clone().unwrap_or(model.clone()))),
                model,
                base_url: server.base_url,
                key: key.filter(|key| !key.is_empty()),
                key_env: None,
                timeout: server.timeout.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()),
                retry: None,
                extra,
            }),
        };

        let (workers, requests) = match purpose {
            Purpose::Evaluate => (config.max_eval_workers, server.num_requests_for_eval),
            Purpose::Train { .. } => (config.max_num_workers, server.num_max_requests_at_once),
        };
        let workers = usize::try_from(workers).ok().and_then(NonZero::new);
        settings.concurrency = settings.concurrency.or(workers.into_iter().chain(requests).min());
        if !is_given("max_tokens") && (remote.is_some() || usual.least_tokens.is_none()) {
            let least = usual.least_tokens.unwrap_or(0);
            settings.max_tokens =
                config.max_token_length.map_or(settings.max_tokens.max(least), NonZero::get);
            // Here that key is the length of a turn, and not of the whole.
            settings.max_length.take_if(|length| !is_given("max_length") && *length == settings.max_tokens);
        }
        if let Some(temperature) = config.agent_temperature {
            (settings.temperature, settings.eval_temperature) = (temperature, temperature);
        }
        Ok(Job { env: request.env.clone(), settings, config, remote, profile, openai, tokenizer })
    }

    pub(super) fn job_items(&self, job: &Job, purpose: Purpose) -> Result<Items> {
        Host::new(self, &job.settings).serving(job.remote.as_ref()).load(&job.env, purpose)
    }
}

/// A list of one stands for that one.
pub(crate) fn section(value: Option<Value>, name: &str) -> Result<Map<String, Value>> {
    match value.unwrap_or_default() {
        Value::Null => Ok(Map::new()),
        Value::Object(keys) => Ok(keys),
        Value::Array(mut list) if list.len() == 1 => section(list.pop(), name),
        _ => Err(AppError::Input(format!(
            "`{name}:` needs one set of settings indented below it; put a load balancer before several servers"
        ))),
    }
}
