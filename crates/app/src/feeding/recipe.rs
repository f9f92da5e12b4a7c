//! The settings of a fed run: from its flags, a file of Atropos or tinker-atropos, and the environment's class.

use std::path::{Path, PathBuf};

use clotho_envs::Field;
use clotho_remote::atropos::client::local_port;
use serde_json::{Map, Value, json};

use super::{API_URL, DEFAULT_API, Feed, LOOPBACK, Provider, Script, Supply, launcher};
use crate::processing::section;
use crate::settings::Settings;
use crate::{App, AppError, Overrides, Result, config};

type Changes = Map<String, Value>;

const DEFAULT_PORT: u16 = 8001;
const IDLE_SECONDS: f64 = 600.0;
/// Nothing replaces a dropped group, so a step without a lesson says less than it does with refills.
const PATIENCE: usize = 20;
/// What a prompt may take beside the longest reply, unless the trainer's length is given.
const PROMPT_ROOM: usize = 2048;
/// Each with the setting that it stands for.
const ENV_KEYS: [(&str, &str); 6] = [
    ("group_size", "group_size"),
    ("batch_size", "batch_size"),
    ("total_steps", "steps"),
    ("max_token_length", "max_tokens"),
    ("tokenizer_name", "model"),
    ("use_wandb", "wandb"),
];
const TINKER_KEYS: [(&str, &str); 7] = [
    ("lora_rank", "rank"),
    ("learning_rate", "lr"),
    ("max_token_trainer_length", "max_length"),
    ("save_checkpoint_interval", "checkpoint_every"),
    ("wandb_project", "wandb_project"),
    ("wandb_group", "wandb_group"),
    ("wandb_run_name", "wandb_name"),
];

impl App {
    /// `path` is that of an atroposlib file. Without one, the API is the user's.
    pub(crate) fn recipe(
        &self,
        path: Option<PathBuf>,
        supply: &Supply,
        overrides: &Overrides,
    ) -> Result<(Feed, Settings)> {
        let mut file = overrides.config.as_deref().map(config::read).transpose()?.unwrap_or_default();
        let is_tinkers = file.contains_key("tinker");
        let tinker = section(file.remove("tinker"), "tinker")?;
        // Every server in the list stands for the policy.
        let first = file.remove("openai").map(|servers| servers.get(0).cloned().unwrap_or(servers));
        let mut openai = section(first, "openai")?;
        openai.extend(supply.openai.clone());
        let named_port = openai.remove("base_url").and_then(|url| local_port(url.as_str()?));
        openai.remove("api_key");

        let mut settings = self.fed_settings(Changes::new(), overrides)?;
        let (from, port) = match path {
            Some(path) => {
                let absolute = |path: &Path| std::path::absolute(path).map_err(AppError::io(path));
                let script = Script { path: absolute(&path)?, folder: absolute(Path::new("."))?, openai };
                let python = settings.python.clone().unwrap_or("python3".into());
                let python: PathBuf =
                    if python.components().count() > 1 { absolute(&python)? } else { python };
                let flagged =
                    overrides.flags.get("env").and_then(Value::as_object).cloned().unwrap_or_default();
                let (own, _) = launcher::describe(
                    &python,
                    &script,
                    &settings.env,
                    [&flagged, &supply.openai],
                    &self.interrupt,
                )?;
                let own = if settings.no_env_defaults { Changes::new() } else { own };
                settings = Settings { python: Some(python), ..self.fed_settings(own, overrides)? }
                    .in_whole_groups()?;
                (Provider::File(script), 0)
            }
            None => {
                let named = settings.env.get("rollout_server_url").and_then(Value::as_str).map(str::to_owned);
                let url = supply.api.clone().or_else(|| self.key(API_URL)).or(named);
                let url = url.or(is_tinkers.then(|| DEFAULT_API.into())).ok_or_else(|| {
                    AppError::Input(format!(
                        "name an environment, such as `tickets` or a data file, before the flags; or a trajectory API with --api URL or {API_URL}"
                    ))
                })?;
                let origin = self.api_client(&url, Default::default())?.origin();
                // They are for the environments, and a run's record must not keep their secrets.
                settings.env.clear();
                (Provider::Api { origin, url: Some(url) }, named_port.unwrap_or(DEFAULT_PORT))
            }
        };
        // Environments log to the same project and group.
        let now = || jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S").to_string();
        settings.wandb_project = Some(self.wandb_project(&settings));
        settings.wandb_group = Some(self.wandb_group(&settings).unwrap_or_else(now));
        settings.max_length.get_or_insert(settings.max_tokens + PROMPT_ROOM);
        let feed = Feed {
            from,
            host: supply.host.clone().unwrap_or(LOOPBACK.into()),
            port: supply.port.unwrap_or(port),
            idle_timeout: supply.idle_timeout.unwrap_or(IDLE_SECONDS),
            ignore_top_p: supply.ignore_top_p,
            checkpoint_dir: tinker.get("checkpoint_dir").and_then(Value::as_str).map(str::to_owned),
        };
        if feed.idle_timeout <= 0.0 {
            return Err(AppError::Input(format!(
                "--idle-timeout is {}; it must be above 0",
                feed.idle_timeout
            )));
        } else if settings.data.is_some() || settings.reward.is_some() != settings.eval_data.is_some() {
            return Err(AppError::Input(
                "the environments have their own items and rewards. --data has no use here, and --eval-data and \
                 --reward go together, for the scores before and after"
                    .into(),
            ));
        }
        Ok((feed, settings))
    }

    pub(crate) fn atropos_fields(&self, path: PathBuf, settings: &Settings) -> Result<Vec<Field>> {
        let (script, none) = (Script { path, folder: ".".into(), openai: Map::new() }, Map::new());
        let python = settings.python.as_deref().unwrap_or(Path::new("python3"));
        Ok(launcher::describe(python, &script, &settings.env, [&none; 2], &self.interrupt)?.1)
    }

    /// `own` is the config of the environment's class, which every source of the user's outranks.
    fn fed_settings(&self, mut own: Changes, overrides: &Overrides) -> Result<Settings> {
        // A class names a tokenizer for want of a blank, and it is often that of a model too large to mean.
        own.remove("tokenizer_name");
        // That is on in every class that does not turn it off.
        own.remove("use_wandb");
        let defaults = Settings { patience: PATIENCE, ..Settings::default() };
        let mut settings = defaults.with(renamed(&own, &ENV_KEYS), Some(Path::new("config_init")))?;
        for (mut changes, file) in self.training_layers(overrides)? {
            let mut env = section(changes.remove("env"), "env")?;
            let mut translated = Changes::new();
            if let Some(tinker) = changes.remove("tinker") {
                let theirs = json!({
                    "group_size": 16, "batch_size": 128, "steps": 50, "max_tokens": 256, "max_length": 2048,
                    "loss": "importance-sampling", "wandb": true, "wandb_project": "atropos-tinker",
                });
                translated.extend(section(Some(theirs), "tinker")?);
                translated.extend(renamed(&section(Some(tinker), "tinker")?, &TINKER_KEYS));
            }
            translated.extend(renamed(&env, &ENV_KEYS));
            changes.retain(|key, _| !["openai", "slurm", "testing"].contains(&key.as_str()));
            let mut merged = std::mem::take(&mut settings.env);
            merged.append(&mut env);
            settings = settings.with(translated, file.as_deref())?.with(changes, file.as_deref())?;
            settings.env = merged;
        }
        Ok(settings)
    }
}

/// In Atropos's files, 0 and -1 leave a matter to others.
fn renamed(section: &Changes, keys: &[(&str, &str)]) -> Changes {
    let setting = |(theirs, ours): &(&str, &str)| {
        let value = section.get(*theirs).filter(|value| value.as_f64().is_none_or(|number| number > 0.0))?;
        // Python's YAML takes `4e-5` for text, so people quote such numbers or let them be quoted.
        let is_text = *ours == "model" || ours.starts_with("wandb_");
        let number = value.as_str().filter(|_| !is_text).and_then(|text| text.parse().ok());
        Some((ours.to_string(), number.unwrap_or(value.clone())))
    };
    keys.iter().filter_map(setting).collect()
}
