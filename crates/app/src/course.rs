//! What a run trains on. This is all that the workflow of training knows about methods.

use clotho_chat::Chat;
use clotho_core::{Backend, TurnId};
use clotho_envs::{Environment, PromptKey, Purpose, RewardName, fingerprint};
use clotho_train::{Fed, Grpo, Method, Objective, Offline, Overlapped, Ppo, RewardFit, Score};
use jiff::Timestamp;

use crate::corpus::{Corpus, Lineage, Ranking, task_key};
use crate::feeding::{Feed, Feeder};
use crate::models::{Located, Work};
use crate::settings::Settings;
use crate::task::{Items, Task};
use crate::tinker::check_run;
use crate::{App, AppError, Event, Example, Result};

/// A course before its data has been read.
#[derive(Clone, Copy)]
pub(crate) enum Plan<'a> {
    Grpo {
        env: &'a str,
    },
    /// GRPO on the groups of a trajectory API.
    Fed(&'a Feed),
    /// Without `env`, the prompts are the store's, and `until` leaves later ones out.
    Ppo {
        env: Option<&'a str>,
        until: Option<TurnId>,
    },
    /// `as_of` leaves later ratings out.
    Offline {
        objective: Objective,
        as_of: Option<Timestamp>,
    },
}

pub(crate) enum Course {
    Online(Practice),
    Fed(Box<Feeder>),
    Offline(Corpus),
}

/// Items to sample replies to.
pub(crate) struct Practice {
    pub task: Task,
    pub is_ppo: bool,
    pub lineage: Lineage,
    /// The last turn to arrive, if the items are the store's.
    pub until: Option<TurnId>,
}

impl App {
    /// The data is read first, so that a fault in it is found before a model is downloaded.
    pub(crate) fn course(
        &self,
        plan: Plan<'_>,
        settings: &Settings,
        locate: impl FnOnce() -> Result<Located>,
    ) -> Result<(Course, Located)> {
        let locate = || locate().and_then(|model| check_run(plan, settings, &model).map(|()| model));
        let (mut evaluate, teacher) =
            (!settings.no_eval, settings.reward.as_ref().and_then(RewardName::model));
        let (items, mut lineage, until) = match plan {
            Plan::Fed(feed) => {
                let (feeder, model) = self.feeder(feed, settings, locate)?;
                return Ok((Course::Fed(feeder.into()), model));
            }
            Plan::Offline { .. } if teacher.is_some() => {
                return Err(AppError::Input(
                    "a reward model is for `train ppo`, `train grpo` and `eval`; drop --reward".into(),
                ));
            }
            Plan::Offline { objective, as_of } => {
                let (cases, model) = (self.choose_cases(objective, settings, as_of)?, locate()?);
                return Ok((Course::Offline(self.fit_cases(cases, &model, settings)?), model));
            }
            Plan::Grpo { env } | Plan::Ppo { env: Some(env), .. } => {
                (self.load_items(env, settings, Purpose::Train { evaluate })?, Lineage::default(), None)
            }
            Plan::Ppo { env: None, until } => {
                let Some(teacher) = teacher.filter(|_| settings.eval_data.is_none()) else {
                    return Err(AppError::Input(
                        "on the store's prompts, PPO needs --reward model:NAME from `clotho train reward`, and \
                         takes no --eval-data. Otherwise name --data or an environment"
                            .into(),
                    ));
                };
                let prompts = self.stored_prompts(until)?;
                if evaluate && prompts.held_out().is_empty() {
                    self.warn("no prompt is held out (about one in ten is), so there will be no scores");
                    evaluate = false;
                }
                let (lineage, until) = (prompts.lineage.clone(), prompts.until);
                let loaded = prompts.rated_by(self.reward_model(teacher, settings)?);
                (Items { loaded, reward_models: vec![teacher.into()] }, lineage, until)
            }
        };
        let model = locate()?;
        let task = self.fit_items(items, &model, settings, Purpose::Train { evaluate })?;
        task.reward_models.iter().try_for_each(|name| self.add_teacher(&mut lineage, name))?;
        Ok((
            Course::Online(Practice { task, is_ppo: matches!(plan, Plan::Ppo { .. }), lineage, until }),
            model,
        ))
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
            Course::Online(practice) if practice.task.held_out().is_empty() => Ok(None),
            Course::Online(practice) => self.score(backend, chat, &practice.task, settings).map(Some),
            Course::Fed(it) => {
                it.held_out.as_ref().map(|task| self.score(backend, chat, task, settings)).transpose()
            }
            Course::Offline(corpus) if corpus.census.held_out == 0 => Ok(None),
            Course::Offline(Corpus { ranking: Some(Ranking { verdicts, held_out }), longest, .. }) => {
                let progress = |done| self.tell(Event::Scoring { done, total: held_out.len() });
                let score =
                    clotho_train::rank(backend, *verdicts, held_out, (*longest, settings.seed), progress)?;
                self.tell(Event::Scored(&score));
                Ok(Some((score, Vec::new())))
            }
            Course::Offline(corpus) => self.examine(backend, chat, corpus, settings).map(Some),
        }
    }
}

impl Course {
    pub fn feeder(&self) -> Option<&Feeder> {
        if let Self::Fed(feeder) = self { Some(feeder) } else { None }
    }

    /// For the run's id.
    pub fn name(&self) -> String {
        match self {
            Self::Online(practice) => practice.task.name().into(),
            Self::Fed(feeder) => feeder.name(),
            Self::Offline(corpus) => corpus.objective.to_string(),
        }
    }

    pub fn fingerprint(&self) -> String {
        match self {
            Self::Online(practice) => fingerprint(&practice.task),
            Self::Fed(feeder) => feeder.held_out.as_ref().map(|task| fingerprint(task)).unwrap_or_default(),
            Self::Offline(corpus) => corpus.fingerprint(),
        }
    }

    /// The tasks that it trains on.
    pub fn prompts(&self) -> Vec<PromptKey> {
        match self {
            Self::Online(it) => {
                it.task.training().iter().map(|item| task_key(&item.prompt).with_files(&item.files)).collect()
            }
            Self::Fed(_) => Vec::new(),
            Self::Offline(corpus) => corpus.prompts.clone(),
        }
    }

    pub fn lineage(&self) -> &Lineage {
        match self {
            Self::Online(practice) => &practice.lineage,
            Self::Fed(feeder) => &feeder.lineage,
            Self::Offline(corpus) => &corpus.lineage,
        }
    }

    pub fn work(&self, settings: &Settings) -> Work {
        let scored = |items: usize| if settings.no_eval { 0 } else { items };
        let (longest, shared, sequences, trained) = match self {
            Self::Online(Practice { task, .. }) => {
                let (groups, size) = (settings.grpo(task.longest).groups, settings.group_size);
                let has_tools =
                    task.training().iter().any(|item| task.agent(item).toolbox.schemas().is_some());
                let own = if has_tools { task.longest } else { settings.max_tokens };
                let group = task.longest.saturating_add((size - 1).saturating_mul(own));
                let trained = groups.saturating_mul(group - task.shared).saturating_add(task.shared);
                (task.longest, task.shared, scored(task.held_out().len()).max(groups * size), trained)
            }
            Self::Fed(feeder) => (feeder.longest, 0, feeder.round(), usize::MAX),
            Self::Offline(corpus) => {
                // All but SFT score a second reply beside each.
                let replies = if corpus.objective == Objective::Sft { 1 } else { 2 };
                let rows = replies * settings.offline(corpus).batch_size;
                (corpus.longest, 0, scored(corpus.held_out.len()), rows.saturating_mul(corpus.longest))
            }
        };
        Work { longest, shared, sequences, trained }
    }

    pub fn steps(&self, settings: &Settings) -> usize {
        match (self, settings.epochs) {
            (Self::Offline(corpus), Some(epochs)) => {
                epochs * corpus.examples.len().div_ceil(settings.offline(corpus).batch_size)
            }
            (Self::Online(Practice { task, is_ppo: true, .. }), Some(epochs)) => {
                (epochs * task.training().len()).div_ceil(settings.grpo(task.longest).groups)
            }
            _ => settings.steps,
        }
    }

    pub fn method<'a>(&'a self, chat: &'a Chat, settings: &Settings) -> Box<dyn Method + 'a> {
        match self {
            Self::Online(Practice { task, is_ppo: false, .. }) => {
                let grpo = Grpo { env: task, chat, settings: settings.grpo(task.longest) };
                match settings.max_staleness {
                    0 => Box::new(grpo),
                    _ => Box::new(Overlapped::new(grpo, settings.steps)),
                }
            }
            Self::Online(Practice { task, .. }) => {
                let (sampling, settings) = settings.ppo(task.longest);
                Box::new(Ppo { sampler: Grpo { env: task, chat, settings: sampling }, settings })
            }
            Self::Fed(feeder) => {
                let loss = settings.grpo(feeder.longest).loss;
                Box::new(Fed::new(feeder.as_ref(), chat, loss, settings.keep_equal_groups))
            }
            Self::Offline(corpus) => {
                let offline = Offline { examples: &corpus.examples, settings: settings.offline(corpus) };
                match corpus.ranking {
                    Some(Ranking { verdicts, .. }) => {
                        Box::new(RewardFit { offline, verdicts, decoy_weight: settings.decoy_weight as f32 })
                    }
                    None => Box::new(offline),
                }
            }
        }
    }
}
