//! An environment's config, by the names that Hermes and Atropos use, before any item is loaded.

use clotho_agent::{Agent, AgentSettings};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::{EnvError, Services, Source};

/// What training, `env process` and `env evaluate` read.
const JOB: &str = "group_size batch_size total_steps max_token_length agent_temperature max_num_workers \
    max_eval_workers worker_timeout tokenizer_name extra_body reasoning_effort data_path_to_save_groups \
    data_dir_to_save_evals include_messages ensure_scores_are_not_same steps_per_eval use_wandb wandb_name";
/// These are accepted, so that existing commands run, and change nothing.
const INERT: &str = "custom_thinking_prompt eval_handling eval_limit_ratio inference_weight max_batches_offpolicy \
    max_num_workers_per_node max_reasoning_tokens min_batch_allocation min_items_sent_before_logging \
    num_rollouts_per_group_for_logging num_rollouts_to_keep rollout_server_url thinking_mode \
    tool_pool_size";
/// With the setting of training that each stands for.
const TRAINING: [(&str, &str); 8] = [
    ("group_size", "group_size"),
    ("batch_size", "batch_size"),
    ("total_steps", "steps"),
    ("max_token_length", "max_length"),
    ("agent_temperature", "temperature"),
    ("steps_per_eval", "eval_every"),
    ("use_wandb", "wandb"),
    ("wandb_name", "wandb_name"),
];

#[derive(Clone, Debug, Default)]
pub struct Profile {
    /// What its errors call it.
    pub file: String,
    pub name: String,
    /// Only what the file or the user set.
    pub config: Map<String, Value>,
    /// Settings of training, by their own names.
    pub train: Map<String, Value>,
    /// The endpoints that it names, as `--openai.x` would.
    pub servers: Vec<Map<String, Value>>,
    /// Those keys of the config that shape its task, and name nothing that it runs or reaches.
    pub fields: Vec<Field>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Field {
    pub name: String,
    /// As Python would write it.
    pub kind: String,
    pub description: String,
    pub value: Value,
}

impl Profile {
    /// `own` are those that a class declares. One that has the name of a setting of ours is that setting.
    pub(crate) fn with_fields(mut self, has_tools: bool, own: Vec<Field>) -> Self {
        let usual = [
            ("system_prompt", "str", "Stands before each item's prompt"),
            ("max_agent_turns", "int", "The most turns in a rollout"),
            ("terminal_timeout", "float", "Seconds that a command may take"),
        ];
        let defaults = json!(AgentSettings::default());
        let usual = usual.into_iter().take(if has_tools { 3 } else { 1 }).map(|(name, kind, description)| {
            let value = self.config.get(name).unwrap_or(&defaults[name]).clone();
            Field { name: name.into(), kind: kind.into(), description: description.into(), value }
        });
        let own =
            own.into_iter().filter(|field| self.check_keys([&field.name].into_iter(), "", true).is_err());
        self.fields = usual.chain(own).collect();
        self
    }

    /// The settings of training that it brings. The user's `changes` outrank its own `train`.
    pub fn defaults(mut self, changes: &Map<String, Value>) -> Map<String, Value> {
        let is_changed =
            |setting: &str| TRAINING.iter().any(|(key, twin)| *twin == setting && changes.contains_key(*key));
        self.train.retain(|setting, _| !is_changed(&setting.replace('-', "_")));
        let is_set = |key: &str, value: &Value| match value.as_f64() {
            Some(number) => number > if key == "group_size" { 1.0 } else { 0.0 },
            None => key.contains("wandb") && !value.is_null(),
        };
        let mapped = TRAINING.iter().filter_map(|(key, setting)| {
            Some((setting.to_string(), self.config.get(*key).filter(|value| is_set(key, value))?.clone()))
        });
        Map::from_iter(Vec::from_iter(mapped).into_iter().chain(self.train))
    }

    /// Takes from the config what `T` has a field for. Keys are tried alone first, to name the one at fault.
    pub fn read<T: DeserializeOwned>(&self) -> Result<T, EnvError> {
        let set = || self.config.clone().into_iter().filter(|(_, value)| !value.is_null());
        for (key, value) in set() {
            if let Err(error) = serde_json::from_value::<T>(json!({ &key: value })) {
                return Err(self.fault(format!("`{key}` is {:.80}; {error}", value.to_string())));
            }
        }
        serde_json::from_value(set().collect()).map_err(|error| self.fault(error))
    }

    pub(crate) fn fault(&self, what: impl std::fmt::Display) -> EnvError {
        EnvError::Invalid(format!("{}: {what}", self.file))
    }

    /// `own` are those that this kind of environment has besides. With `has_agent`, it has tools too.
    pub(crate) fn check_keys<'a>(
        &self,
        mut keys: impl Iterator<Item = &'a String>,
        own: &str,
        has_agent: bool,
    ) -> Result<(), EnvError> {
        let known = known_keys(own, has_agent);
        let Some(key) = keys.find(|key| !known.contains(key)) else { return Ok(()) };
        let near = known.iter().find(|known| strsim::damerau_levenshtein(known, key) <= 2);
        let cure =
            near.map_or("docs/authoring.md lists them".into(), |near| format!("did you mean `{near}`?"));
        Err(self.fault(format!("there is no setting `{key}`; {cure}")))
    }

    /// `toolsets` are those of an environment that names none.
    pub(crate) fn agent(
        &self,
        toolsets: &[&str],
        source: &Source,
        services: &dyn Services,
    ) -> Result<Agent, EnvError> {
        let mut settings: AgentSettings = self.read()?;
        let is_set = |key: &str| self.config.get(key).is_some_and(|value| !value.is_null());
        if !is_set("enabled_toolsets") {
            settings.tools.enabled_toolsets = toolsets.iter().map(ToString::to_string).collect();
        }
        if let Some(python) = source.python.as_ref().filter(|_| !is_set("sandbox_python")) {
            settings.confinement.sandbox_python = python.clone();
        }
        if settings.confinement.terminal_backend == clotho_agent::sandbox::Backend::Host {
            services.warn("`terminal_backend: host` runs the model's commands with no sandbox");
        }
        let agent = Agent::open(settings, &|name| services.key(name)).map_err(|error| self.fault(error))?;
        agent.shortfall.iter().for_each(|why| services.warn(&format!("{why}. They are left out")));
        Ok(agent)
    }
}

pub(crate) fn known_keys(own: &str, has_agent: bool) -> Vec<String> {
    let agent = json!(AgentSettings::default());
    let agent = agent.as_object().into_iter().flat_map(Map::keys).filter(|_| has_agent).map(String::as_str);
    [own, JOB, INERT].into_iter().flat_map(str::split_whitespace).chain(agent).map(String::from).collect()
}
