//! What environments ask of the program: keys, the hub, reward models, judges and endpoints.

use std::cell::RefCell;
use std::num::NonZero;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use clotho_core::{Interrupt, Policy};
use clotho_envs::{EnvError, JudgeChoice, Purpose, RewardModel, Services};
use clotho_remote::endpoint::{self, Endpoint};
use clotho_remote::{Hub, Retry, ServerType};
use serde_json::{Map, Value};

use crate::settings::Settings;
use crate::task::Items;
use crate::{App, AppError, Result};

pub(crate) const DEFAULT_KEY: &str = "OPENAI_API_KEY";
pub(crate) const OPENROUTER_KEY: &str = "OPENROUTER_API_KEY";

/// `settings` say how the machine may be used.
pub(crate) struct Host<'a> {
    app: &'a App,
    settings: &'a Settings,
    /// Those that were asked for. The gate must not be judged by one that was trained against.
    reward_models: RefCell<Vec<String>>,
    /// Under `env process` and `env evaluate`: the endpoint, or with none the local model.
    server: Option<Option<&'a Remote>>,
}

/// A model behind an OpenAI-style API.
#[derive(Clone, Default)]
pub struct Remote {
    pub base_url: String,
    pub model: String,
    /// The variable that holds the key, if it is not the usual one.
    pub key_env: Option<String>,
    /// The key itself, where Atropos's settings give it.
    pub key: Option<String>,
    pub timeout: Option<Duration>,
    pub retry: Option<Retry>,
    /// More fields for each request.
    pub extra: Map<String, Value>,
    /// For rollouts in token ids: the kind of server, and the name of the model's tokenizer.
    pub tokens: Option<(ServerType, String)>,
}

impl<'a> Host<'a> {
    pub fn new(app: &'a App, settings: &'a Settings) -> Self {
        Self { app, settings, reward_models: RefCell::default(), server: None }
    }

    pub fn serving(self, remote: Option<&'a Remote>) -> Self {
        Self { server: Some(remote), ..self }
    }

    pub fn load(self, env: &str, purpose: Purpose) -> Result<Items> {
        let loaded = clotho_envs::load(&self.settings.source(env), purpose, &self)?;
        Ok(Items { loaded, reward_models: self.reward_models.into_inner() })
    }
}

impl Services for Host<'_> {
    fn hub(&self) -> &Hub {
        &self.app.hub
    }

    fn home(&self) -> &Path {
        self.app.home.root()
    }

    fn key(&self, name: &str) -> Option<String> {
        self.app.key(name)
    }

    fn warn(&self, text: &str) {
        self.app.warn(text);
    }

    fn reward_model(&self, name: &str) -> Result<Arc<dyn RewardModel>, EnvError> {
        self.reward_models.borrow_mut().push(name.into());
        self.app.reward_model(name, self.settings).map_err(passed_on)
    }

    fn judge(&self, choice: &JudgeChoice) -> Result<Option<Box<dyn Policy + Send>>, EnvError> {
        self.app.judge_policy(choice, self.settings).map_err(passed_on)
    }

    fn server(&self) -> Result<Option<Box<dyn Policy + Send>>, EnvError> {
        let policy = match self.server {
            None => return self.judge(&JudgeChoice::default()),
            Some(None) => self.app.resident(&self.settings.model, self.settings, NonZero::<usize>::MIN),
            Some(Some(remote)) => {
                self.app.endpoint(remote, "environment", NonZero::<usize>::MIN).map(|it| Box::new(it) as _)
            }
        };
        policy.map(Some).map_err(passed_on)
    }

    fn interrupt(&self) -> Interrupt {
        self.app.interrupt.clone()
    }
}

impl App {
    /// `tag` marks its requests, should they pass through `serve`.
    pub(crate) fn endpoint(
        &self,
        remote: &Remote,
        tag: &'static str,
        concurrency: NonZero<usize>,
    ) -> Result<Endpoint> {
        let has_own_key = is_openrouter(&remote.base_url) && self.key(OPENROUTER_KEY).is_some();
        let key_name =
            remote.key_env.as_deref().unwrap_or(if has_own_key { OPENROUTER_KEY } else { DEFAULT_KEY });
        let key = remote.key.clone().or_else(|| self.key(key_name)).map(|key| key.trim().to_owned());
        if key.is_none() && remote.key_env.is_some() {
            // What was given is not repeated, since it may be the key itself.
            return Err(AppError::Input(
                "--key-env names no variable that is set. Put the key in the environment or in \
                 $CLOTHO_HOME/.env, and give its name, such as OPENROUTER_API_KEY"
                    .into(),
            ));
        }
        Endpoint::new(endpoint::Settings {
            base_url: remote.base_url.clone(),
            model: remote.model.clone(),
            key,
            key_name: key_name.to_owned(),
            tag,
            concurrency,
            extra: remote.extra.clone(),
            timeout: remote.timeout,
            retry: remote.retry.unwrap_or_default(),
            interrupt: self.interrupt.clone(),
        })
        .map_err(AppError::Input)
    }
}

pub(crate) fn is_openrouter(base_url: &str) -> bool {
    clotho_remote::origin(base_url).is_some_and(|origin| origin == "https://openrouter.ai")
}

fn passed_on(error: AppError) -> EnvError {
    if error.is_input() { EnvError::Invalid(error.to_string()) } else { EnvError::Failed(error.to_string()) }
}
