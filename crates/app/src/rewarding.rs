//! Reward models.

use std::sync::Arc;

use clotho_envs::RewardModel;

use crate::settings::Settings;
use crate::{App, AppError, Result};

impl App {
    pub(crate) fn reward_model(&self, name: &str, _: &Settings) -> Result<Arc<dyn RewardModel>> {
        Err(AppError::Input(format!("there is no reward model `{name}`")))
    }
}
