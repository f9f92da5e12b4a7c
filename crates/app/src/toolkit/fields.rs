//! The selected environment, and the fields of its config that an agent may and may not change.

use clotho_core::Redactor;
use clotho_envs::Field;
use clotho_envs::catalogue::Listed;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::tools::{Named, Nothing};
use super::{Bench, Refusal, Reply};
use crate::feeding::Supply;
use crate::lock;
use crate::preset::Preset;
use crate::settings::{BackendKind, Settings};
use crate::training::Assignment;
use crate::{Overrides, Result};

/// Settings of training: each name, type and description.
const CONFIGURABLE: [[&str; 3]; 12] = [
    ["group_size", "int", "Rollouts of each item, which are compared with each other"],
    ["batch_size", "int", "Sequences in a step; a multiple of group_size"],
    ["temperature", "float", "Of the rollouts that are trained on"],
    ["seed", "int", "One seed gives one result"],
    ["loss", "clipped|importance-sampling|cispo", "The policy loss"],
    ["kl", "float", "The weight of the KL divergence from the starting model"],
    ["truncated", "fail|mask|score|penalty", "What a reply that is cut off earns"],
    ["refill_rounds", "int", "Times that a step may sample again to replace groups with equal rewards"],
    ["keep_equal_groups", "bool", "Train on such groups too"],
    ["patience", "int", "Steps in a row with nothing to learn before the run ends"],
    ["name", "str", "Of the adapter; by default, the run's id"],
    ["wandb_name", "str", "Of the run on Weights & Biases"],
];
/// Each name, type, and name in Hermes.
const LOCKED: [[&str; 3]; 11] = [
    ["model", "str", "tokenizer_name"],
    ["backend", "str", "rollout_server_url"],
    ["rank", "int", "lora_rank"],
    ["lr", "float", "learning_rate"],
    ["steps", "int", "total_steps"],
    ["max_tokens", "int", "max_token_length"],
    ["max_length", "int", "max_token_trainer_length"],
    ["checkpoint_every", "int", "save_checkpoint_interval"],
    ["eval_every", "int", "steps_per_eval"],
    ["concurrency", "int", "max_num_workers"],
    ["wandb", "bool", "use_wandb"],
];
/// An environment's own field is locked if a word of its name ends in one of these, or in its plural. With one
/// of the first, its value is hidden too.
const SECRET_WORDS: &str = "key secret password token";
const LOCKED_WORDS: &str =
    "url uri base host server endpoint port model path dir file command cmd script len length step";

#[derive(Clone)]
pub(super) struct Selection {
    pub env: Listed,
    /// The environment's own.
    own: Vec<Field>,
    defaults: Settings,
    pub current: Settings,
    pub edits: Map<String, Value>,
}

#[derive(Deserialize)]
pub(super) struct Edit {
    field: String,
    #[serde(default)]
    value: Value,
}

impl Bench {
    pub fn select(&self, Named { name }: Named) -> Reply {
        let (mut slot, env) = (lock(&self.selection), self.runnable(&name)?);
        let overrides = self.overrides(Some(&env), &[], &Map::new())?;
        let defaults = self.resolve(&env.name, &overrides)?;
        let mut own = self.app.environment_fields(&env.name, &defaults)?;
        own.retain(|field| CONFIGURABLE.iter().chain(&LOCKED).all(|[name, ..]| *name != field.name));
        let message = format!("Selected {}. rl_get_current_config shows what can be changed.", env.name);
        let reply = json!({ "message": message, "environment": env.name, "file_path": env.path });
        *slot = Some(Selection { env, own, current: defaults.clone(), defaults, edits: Map::new() });
        Ok(reply)
    }

    pub fn config(&self, _: Nothing) -> Reply {
        let selection = self.selected()?;
        let (locked, configurable): (Vec<_>, Vec<_>) =
            selection.fields().into_iter().partition(|field| field.get("locked_value").is_some());
        Ok(json!({
            "environment": selection.env.name, "configurable_fields": configurable, "locked_fields": locked,
            "tip": "Change a field with rl_edit_config. Only the owner can change a locked one, with `clotho config set`.",
        }))
    }

    pub fn edit(&self, Edit { field, value }: Edit) -> Reply {
        let mut slot = lock(&self.selection);
        let mut selection = self.still_runnable(slot.clone())?;
        let field = match field.replace('-', "_") {
            alias if alias == "agent_temperature" => "temperature".into(),
            alias => LOCKED.iter().find(|it| it[2] == alias).map_or(alias, |it| it[0].into()),
        };
        let fields = selection.fields();
        let open =
            fields.iter().filter(|it| it.get("locked_value").is_none()).filter_map(|it| it["name"].as_str());
        let kind = match fields.iter().find(|it| it["name"] == field) {
            None => return Err(Refusal::among(format!("`{field}` is no field that you can change"), open)),
            Some(it) if it.get("locked_value").is_some() => {
                return Err(Refusal::among(
                    format!("`{field}` is locked; only the owner can change it"),
                    open,
                ));
            }
            Some(it) => it["type"].as_str().unwrap_or_default(),
        };
        if self.app.redacted_json(&value) != value {
            return Err(Refusal::new("that value holds a secret, and a run's config is saved; leave it out"));
        }
        let value = typed(value, kind).map_err(|(given, choices)| {
            Refusal::among(format!("`{field}` cannot be {:.80}; it takes {kind}", given.to_string()), choices)
        })?;
        selection.edits.insert(field.clone(), value.clone());
        selection.edits.retain(|_, value| !value.is_null());
        selection.current = self.resolve(&selection.env.name, &self.overrides_of(&selection)?)?;
        // Its own class has the last word on a field of its own.
        self.app.environment_fields(&selection.env.name, &selection.current)?;
        let message = format!("`{field}` is set.");
        let reply =
            json!({ "message": message, "field": field, "value": value, "config": selection.values() });
        *slot = Some(selection);
        Ok(reply)
    }

    /// The owner may have changed their settings since it was selected, so they are read again.
    pub fn selected(&self) -> Reply<Selection> {
        let selection = self.still_runnable(lock(&self.selection).clone())?;
        Ok(Selection {
            current: self.resolve(&selection.env.name, &self.overrides_of(&selection)?)?,
            ..selection
        })
    }

    fn still_runnable(&self, selection: Option<Selection>) -> Reply<Selection> {
        let names = || self.app.environments().into_iter().map(|env| env.name);
        let none = || Refusal::among("no environment is selected; call rl_select_environment first", names());
        let selection = selection.ok_or_else(none)?;
        self.runnable(&selection.env.name).map(|_| selection)
    }

    pub fn overrides_of(&self, selection: &Selection) -> Reply<Overrides> {
        Ok(self.overrides(Some(&selection.env), &selection.own, &selection.edits)?)
    }

    /// On Tinker, the standard recipe fills in whatever the owner has not set. A file that an agent may have
    /// written brings no settings of training.
    pub fn overrides(
        &self,
        env: Option<&Listed>,
        own: &[Field],
        edits: &Map<String, Value>,
    ) -> Result<Overrides> {
        let is_agents = env.is_some_and(|env| !self.is_owners(env));
        let layers = self.app.training_layers(&Overrides::default())?;
        let owners = Map::from_iter(layers.into_iter().flat_map(|(changes, _)| changes));
        let is_tinker =
            owners.get("backend") == Some(&json!(BackendKind::Tinker)) && !owners.contains_key("preset");
        let mut flags = if is_tinker { Preset::Standard.changes() } else { Map::new() };
        flags.retain(|key, _| !owners.contains_key(key));
        let mut env = owners.get("env").and_then(Value::as_object).cloned().unwrap_or_default();
        for (name, value) in edits.clone() {
            if own.iter().any(|field| field.name == name) { &mut env } else { &mut flags }
                .insert(name, value);
        }
        flags.insert("env".into(), env.into());
        flags.extend(is_agents.then(|| ("no_env_defaults".into(), true.into())));
        Ok(Overrides { config: None, flags })
    }

    /// As `train grpo` would.
    fn resolve(&self, env: &str, overrides: &Overrides) -> Result<Settings> {
        let assignment = Assignment::Grpo { env: Some(env), supply: &Supply::default() };
        self.app.with_plan(assignment, overrides, |_, settings| Ok(settings))
    }
}

impl Selection {
    /// Of every field, by name.
    pub fn values(&self) -> Map<String, Value> {
        let entry = |mut field: Value| {
            (field["name"].as_str().unwrap_or_default().into(), field["current_value"].take())
        };
        self.fields().into_iter().map(entry).collect()
    }

    fn fields(&self) -> Vec<Value> {
        let [defaults, current] = [&self.defaults, &self.current].map(|settings| {
            let batch_size = Some(settings.grpo(0).groups * settings.group_size);
            json!(Settings { batch_size, ..settings.clone() })
        });
        let write = |[name, kind, description]: [&str; 3],
                     default: &Value,
                     current: &Value,
                     is_locked: bool| {
            let mut field = json!({
                "name": name, "type": kind, "default": default, "description": description, "current_value": current,
            });
            if is_locked {
                field["locked_value"] = current.clone();
            }
            field
        };
        let open = CONFIGURABLE.map(|field| write(field, &defaults[field[0]], &current[field[0]], false));
        let locked = LOCKED.map(|[name, kind, _]| {
            write(
                [name, kind, &format!("The owner sets it with `clotho config set {name} VALUE`")],
                &defaults[name],
                &current[name],
                true,
            )
        });
        let own = self.own.iter().map(|Field { name, kind, description, value }| {
            let has = |words: &str| {
                name.split('_')
                    .any(|word| words.split(' ').any(|it| word.trim_end_matches('s').ends_with(it)))
            };
            let is_locked = has(SECRET_WORDS) || has(LOCKED_WORDS) || value.to_string().contains("://");
            let hidden = json!(Redactor::PLACEHOLDER);
            let value = if has(SECRET_WORDS) && value.is_string() { &hidden } else { value };
            write([name, kind, description], value, self.edits.get(name).unwrap_or(value), is_locked)
        });
        open.into_iter().chain(own).chain(locked).collect()
    }
}

/// Models often quote a number. A type that is not known here is left for the environment to check.
/// The error has the value, and what would do.
fn typed(value: Value, kind: &str) -> Result<Value, (Value, Vec<&str>)> {
    let kind = kind.trim_end_matches(" | None");
    let unquoted = value.as_str().and_then(|text| text.parse().ok()).unwrap_or(value.clone());
    let (fits, choices) = match kind {
        _ if value.is_null() => return Ok(value),
        "str" if value.is_string() => return Ok(value),
        "str" => (false, vec!["text"]),
        "int" => (unquoted.is_i64(), vec!["a whole number"]),
        "float" => (unquoted.is_number(), vec!["a number"]),
        "bool" => (unquoted.is_boolean(), vec!["true", "false"]),
        _ if kind.contains('|') && !kind.contains(' ') => {
            (kind.split('|').any(|it| value == it), kind.split('|').collect())
        }
        _ => (true, Vec::new()),
    };
    if fits { Ok(unquoted) } else { Err((value, choices)) }
}
