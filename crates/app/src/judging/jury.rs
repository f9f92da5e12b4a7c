//! The judge of the `judge:` section as a scorer: 1 for a reply that it calls good, and 0 for a bad one.

use std::sync::Mutex;

use clotho_core::Policy;
use clotho_envs::judge::{Reviewer, Rubric};
use clotho_envs::{Episode, JudgeChoice, RewardError, RewardModel};

use super::Settings;
use crate::{App, AppError, Overrides, Result, lock};

pub(crate) struct Jury {
    policy: Mutex<Box<dyn Policy + Send>>,
    rubric: Rubric,
    settings: Settings,
}

impl App {
    pub(crate) fn jury_settings(&self) -> Result<Settings> {
        let settings: Settings = self.section("judge", &Overrides::default())?;
        settings.rubric()?;
        if settings.model.is_some() { Ok(settings) } else { Err(no_judge()) }
    }

    pub(crate) fn jury(&self, machine: &crate::settings::Settings) -> Result<Jury> {
        let settings = self.jury_settings()?;
        let policy = self.judge_policy(&JudgeChoice::default(), machine)?.ok_or_else(no_judge)?;
        Ok(Jury { policy: Mutex::new(policy), rubric: settings.rubric()?, settings })
    }
}

impl RewardModel for Jury {
    fn rate(&self, episodes: &[&Episode]) -> Vec<Result<f32, RewardError>> {
        let mut policy = lock(&self.policy);
        let (max_tokens, max_bytes) = (self.settings.max_tokens.get(), self.settings.max_bytes.get());
        Reviewer { policy: policy.as_mut(), rubric: &self.rubric, max_tokens, max_bytes, fits: &|_| true }
            .score(episodes)
    }
}

fn no_judge() -> AppError {
    AppError::Input("no judge is configured; name a `model` under `judge:` in config.yaml".into())
}
