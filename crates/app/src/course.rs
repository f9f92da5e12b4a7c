//! What a run trains on. This is all that the workflow of training knows about methods.

use clotho_chat::Chat;
use clotho_core::Backend;
use clotho_envs::{Environment, Purpose, fingerprint};
use clotho_train::{Grpo, Method, Objective, Offline, Score};
use jiff::Timestamp;

use crate::corpus::Corpus;
use crate::models::{Located, Work};
use crate::settings::Settings;
use crate::task::Task;
use crate::{App, Example, Result};

/// A course before its data has been read.
#[derive(Clone, Copy)]
pub(crate) enum Plan<'a> {
    Grpo {
        env: &'a str,
    },
    /// `as_of` leaves later ratings out.
    Offline {
        objective: Objective,
        as_of: Option<Timestamp>,
    },
}

pub(crate) enum Course {
    Grpo(Task),
    Offline(Corpus),
}

impl App {
    /// The data is read first, so that a fault in it is found before a model is downloaded.
    pub(crate) fn course(
        &self,
        plan: Plan<'_>,
        settings: &Settings,
        locate: impl FnOnce() -> Result<Located>,
    ) -> Result<(Course, Located)> {
        Ok(match plan {
            Plan::Grpo { env } => {
                let purpose = Purpose::Train { evaluate: !settings.no_eval };
                let (items, model) = (self.load_items(env, settings, purpose)?, locate()?);
                (Course::Grpo(self.fit_items(items, &model, settings, purpose)?), model)
            }
            Plan::Offline { objective, as_of } => {
                let (cases, model) = (self.choose_cases(objective, settings, as_of)?, locate()?);
                (Course::Offline(self.fit_cases(cases, &model, settings)?), model)
            }
        })
    }

    /// Nothing, if there is nothing to score on.
    pub(crate) fn score_course(
        &self,
        backend: &mut dyn Backend,
        chat: &Chat,
        course: &Course,
        settings: &Settings,
    ) -> Result<Option<(Score, Vec<Example>)>> {
        match course {
            _ if settings.no_eval => Ok(None),
            Course::Grpo(task) => self.score(backend, chat, task, settings).map(Some),
            Course::Offline(corpus) if corpus.held_out.is_empty() => Ok(None),
            Course::Offline(corpus) => self.examine(backend, chat, corpus, settings).map(Some),
        }
    }
}

impl Course {
    /// For the run's id.
    pub fn name(&self) -> String {
        match self {
            Self::Grpo(task) => task.name().into(),
            Self::Offline(corpus) => corpus.objective.to_string(),
        }
    }

    pub fn fingerprint(&self) -> String {
        match self {
            Self::Grpo(task) => fingerprint(task),
            Self::Offline(corpus) => corpus.fingerprint(),
        }
    }

    pub fn work(&self, settings: &Settings) -> Work {
        let (longest, sequences) = match self {
            Self::Grpo(task) => (
                task.longest,
                task.held_out().len().max(settings.grpo(task.longest).groups * settings.group_size),
            ),
            Self::Offline(corpus) => {
                (corpus.longest, corpus.held_out.len().max(2 * settings.offline(corpus).batch_size))
            }
        };
        Work { longest, sequences, trains: true }
    }

    pub fn steps(&self, settings: &Settings) -> usize {
        match (self, settings.epochs) {
            (Self::Offline(corpus), Some(epochs)) => {
                epochs * corpus.examples.len().div_ceil(settings.offline(corpus).batch_size)
            }
            _ => settings.steps,
        }
    }

    pub fn method<'a>(&'a self, chat: &'a Chat, settings: &Settings) -> Box<dyn Method + 'a> {
        match self {
            Self::Grpo(task) => Box::new(Grpo { env: task, chat, settings: settings.grpo(task.longest) }),
            Self::Offline(corpus) => {
                Box::new(Offline { examples: &corpus.examples, settings: settings.offline(corpus) })
            }
        }
    }
}
