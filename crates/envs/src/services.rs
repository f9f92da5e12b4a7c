//! What an environment may need from the rest of the program.

use std::path::Path;
use std::sync::Arc;

use clotho_agent::Episode;
use clotho_core::{Interrupt, Policy};
use clotho_remote::Hub;
use serde::{Deserialize, Serialize};

use crate::{EnvError, RewardError};

pub trait Services {
    fn hub(&self) -> &Hub;

    /// `CLOTHO_HOME`, which may not exist yet.
    fn home(&self) -> &Path;

    /// From the environment, or else from a `.env` file.
    fn key(&self, name: &str) -> Option<String>;

    fn warn(&self, text: &str);

    fn reward_model(&self, name: &str) -> Result<Arc<dyn RewardModel>, EnvError>;

    /// `None` if neither `choice` nor the `judge:` settings name a model.
    fn judge(&self, choice: &JudgeChoice) -> Result<Option<Box<dyn Policy + Send>>, EnvError>;

    /// What a Python class has as `self.server`.
    fn server(&self) -> Result<Option<Box<dyn Policy + Send>>, EnvError> {
        self.judge(&JudgeChoice::default())
    }

    fn interrupt(&self) -> Interrupt {
        Interrupt::default()
    }
}

pub trait RewardModel: Send + Sync {
    /// For each episode, the chance that its last reply is a good one, from 0 to 1.
    fn rate(&self, episodes: &[&Episode]) -> Vec<Result<f32, RewardError>>;
}

/// With no `model`, the `judge:` settings choose.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct JudgeChoice {
    pub model: Option<String>,
    pub base_url: Option<String>,
    pub key_env: Option<String>,
}
