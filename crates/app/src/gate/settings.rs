//! The `gate:` section, which `docs/gate.md` describes.

use std::num::NonZero;
use std::path::PathBuf;

use clotho_envs::RewardName;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::targets::Target;
use crate::settings::Settings;
use crate::{App, AppError, Overrides, Result};

/// The settings of training that the gate has too. Unless it is given its own, it takes those.
pub(crate) const SHARED: [&str; 9] =
    ["max_tokens", "max_length", "seed", "trim", "python", "backend", "threads", "kernels", "max_memory"];

#[derive(Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Rules {
    pub env: Option<String>,
    pub reward: Option<RewardName>,
    pub eval_data: Option<PathBuf>,
    pub judge: bool,
    pub blind: bool,
    pub guards: Vec<String>,
    /// How far a guard's mean score may fall.
    pub tolerance: f64,
    /// The most prompts in one comparison.
    pub items: NonZero<usize>,
    pub targets: Vec<Target>,
    #[serde(flatten)]
    shared: Map<String, Value>,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            env: None,
            reward: None,
            eval_data: None,
            judge: false,
            blind: false,
            guards: Vec::new(),
            tolerance: 0.02,
            items: NonZero::new(200).expect("200 is not zero"),
            targets: Vec::new(),
            shared: Map::new(),
        }
    }
}

impl Rules {
    pub fn read(app: &App, overrides: &Overrides) -> Result<Self> {
        let mut rules: Self = app.section("gate", overrides)?;
        // A scorer on the command line replaces the one in a file.
        let is_given = |flag: &str| overrides.flags.get(flag).is_some_and(|value| !value.is_null());
        if ["env", "judge", "blind"].into_iter().any(is_given) {
            rules.env.take_if(|_| !is_given("env"));
            rules.reward.take_if(|_| !is_given("reward"));
            rules.eval_data.take_if(|_| !is_given("eval_data"));
            (rules.judge, rules.blind) = (is_given("judge"), is_given("blind"));
        } else if is_given("reward") {
            (rules.judge, rules.blind) = (false, false);
        }
        let scorers = [rules.env.is_some() || rules.reward.is_some(), rules.judge, rules.blind];
        let fault = if let Some(unknown) = rules.shared.keys().find(|key| !SHARED.contains(&key.as_str())) {
            let all = json!(Self::default());
            let own = all.as_object().into_iter().flat_map(Map::keys).map(String::as_str);
            format!(
                "has no setting `{unknown}`; choose from {}",
                Vec::from_iter(own.chain(SHARED)).join(", ")
            )
        } else if scorers.into_iter().filter(|chosen| *chosen).count() > 1 {
            "has one scorer; choose among `env` or `reward`, `judge` and `blind`".into()
        } else if rules.eval_data.is_some() && rules.env.is_none() {
            "takes `eval_data` only with `env`; name the file as --env, with a --reward".into()
        } else if !(0.0..=1.0).contains(&rules.tolerance) {
            format!("has a tolerance of {}; it must be from 0 to 1", rules.tolerance)
        } else {
            return Ok(rules);
        };
        Err(AppError::Input(format!("the gate {fault}")))
    }

    /// Those for sampling greedily on `env`, or with none on the store. What config.yaml says of
    /// rewards and data at its top is for training.
    pub fn settings(&self, app: &App, env: Option<&str>) -> Result<Settings> {
        let overrides = Overrides { config: None, flags: self.shared.clone() };
        let settings = app.settings(env.unwrap_or_default(), &overrides)?;
        let is_scorer = env == self.env.as_deref();
        let takes_rule =
            |reward: &RewardName| reward.rule().and(env).is_some_and(clotho_datasets::is_data_file);
        Ok(Settings {
            reward: self.reward.clone().filter(|reward| is_scorer || takes_rule(reward)),
            eval_data: self.eval_data.clone().filter(|_| is_scorer),
            data: None,
            eval_temperature: 0.0,
            ..settings
        })
    }

    /// All that a score depends on, besides the models and the prompts.
    pub fn terms(scorer: &str, settings: &Settings) -> Value {
        json!([scorer, settings.max_tokens, settings.max_length, settings.seed, settings.trim])
    }
}
