//! `judge`: ratings from rules or from a model. What could not be judged is counted, and never rated.

mod jury;
mod policy;
pub(crate) mod settings;
mod sitting;

use clotho_chat::ChatPolicy;
use clotho_core::{Message, Policy};
use clotho_envs::judge::{Reviewer, Rules};
use serde::Serialize;

pub(crate) use self::settings::{Settings, read_rubric};
use self::sitting::Sitting;
use crate::models::Work;
use crate::{Agreement, App, Filter, Overrides, Remote, Result};

/// A judge's own requests have this tag, in case they are recorded, and are never judged.
const OWN_TAG: &str = "judge";
/// Bounds the memory that a local judge plans for, whatever its context.
pub(crate) const LONGEST_LOCAL: usize = 16_384;

/// What to judge.
#[derive(Clone, Default)]
pub struct Docket {
    pub filter: Filter,
    /// By the rules, even if the settings name a model.
    pub rules: bool,
    /// Also what this judge has rated before.
    pub again: bool,
    /// Then new conversations, until the interrupt.
    pub watch: bool,
}

/// The counts are of trajectories, each by what last came of it.
#[derive(Clone, Debug, Serialize)]
pub struct Judged {
    pub judge: String,
    pub good: usize,
    pub bad: usize,
    pub unfinished: usize,
    pub skipped: usize,
    pub unreadable: usize,
    pub failed: usize,
    /// Of every judge so far.
    pub agreement: Vec<Agreement>,
}

impl App {
    pub fn judge(&self, docket: &Docket, overrides: &Overrides) -> Result<Judged> {
        let settings: Settings = self.section("judge", overrides)?;
        let Some(model) = settings.model.as_deref().filter(|_| !docket.rules) else {
            if !docket.rules {
                settings.refuse_without_model()?;
            }
            return Sitting::open(self, Rules::NAME.into(), docket, &settings)?.hold(&mut Rules);
        };
        let rubric = &settings.rubric()?;
        let sitting = Sitting::open(self, rubric.name_for(model), docket, &settings)?;
        let (max_tokens, max_bytes) = (settings.max_tokens.get(), settings.max_bytes.get());
        let review = |policy: &mut dyn Policy, fits: &dyn Fn(&[Message]) -> bool| {
            sitting.hold(&mut Reviewer { policy, rubric, max_tokens, max_bytes, fits })
        };
        if let Some(base_url) = &settings.base_url {
            let remote = Remote {
                base_url: base_url.clone(),
                model: model.into(),
                key_env: settings.key_env.clone(),
                ..Remote::default()
            };
            return review(&mut self.endpoint(&remote, OWN_TAG, settings.concurrency)?, &|_| true);
        }
        let model = self.locate(model)?;
        let longest = model.config.context.min(LONGEST_LOCAL);
        let work = Work { longest, shared: 0, sequences: settings.concurrency.get(), trained: 0 };
        // The machine's settings, such as `threads`, stand at the top of config.yaml.
        let mut backend = self.open_backend(&model, &self.settings("", &Overrides::default())?, work)?;
        // A prompt that the template refuses is passed on, to fail with its own cause.
        let fits = |prompt: &[Message]| {
            model
                .chat
                .prompt(prompt)
                .map_or(true, |tokens| tokens.len().saturating_add(max_tokens) <= longest)
        };
        review(&mut ChatPolicy::new(&model.chat, backend.as_mut()), &fits)
    }
}
