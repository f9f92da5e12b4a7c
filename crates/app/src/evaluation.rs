//! `eval`, and the scores on either side of a training run.

use std::path::Path;

use clotho_chat::hermes::write_call;
use clotho_chat::{Chat, ChatPolicy};
use clotho_core::{Backend, Policy};
use clotho_envs::{Environment, Item, Limits, Purpose, RewardName, Rollout, Rule};
use clotho_train::Score;
use serde::Serialize;

use crate::corpus::Corpus;
use crate::models::Located;
use crate::player::{Player, Seat};
use crate::settings::Settings;
use crate::task::{Task, count};
use crate::{App, AppError, Event, Overrides, Remote, Result};

/// Replies that are kept to be shown.
const EXAMPLES: usize = 3;

#[derive(Clone, Debug, Serialize)]
pub struct Evaluation {
    #[serde(flatten)]
    pub score: Score,
    pub skipped: usize,
    pub examples: Vec<Example>,
}

/// The reply to one of the first held-out items. These are never stored: they may hold secrets.
#[derive(Clone, Debug, Serialize)]
pub struct Example {
    pub prompt: String,
    pub answer: String,
    pub reply: String,
    pub success: bool,
}

impl App {
    /// With `remote`, of a model at that endpoint.
    pub fn evaluate(&self, env: &str, remote: Option<&Remote>, overrides: &Overrides) -> Result<Evaluation> {
        let settings = self.settings(env, overrides)?;
        let mut player = self.seat_to_evaluate(env, remote, &settings)?;
        let (mut policy, task, limits) = player.parts();
        let (score, rollouts) = self.try_held_out(policy.as_mut(), task, limits, &settings)?;
        self.warn_if_cut_off(&score, &settings);
        Ok(Evaluation { score, skipped: task.skipped, examples: examples(task.held_out(), &rollouts) })
    }

    pub(crate) fn seat_to_evaluate(
        &self,
        env: &str,
        remote: Option<&Remote>,
        settings: &Settings,
    ) -> Result<Player> {
        let (purpose, temperature) = (Purpose::Evaluate, settings.eval_temperature);
        let items = self.load_items(env, settings, purpose)?;
        if remote.is_none() {
            refuse_seen_items(env, settings, &self.locate(&settings.model)?)?;
        }
        self.seat(items, settings, Seat { remote, tag: "eval", purpose, temperature })
    }

    pub(crate) fn warn_if_cut_off(&self, Score { truncated, n, .. }: &Score, settings: &Settings) {
        if 10 * truncated >= *n {
            let limit = settings.max_tokens;
            self.warn(format!(
                "{truncated} of {n} replies were cut off at {limit} tokens and count as failures; a higher \
                 --max-tokens may raise the score"
            ));
        }
    }

    pub(crate) fn score(
        &self,
        backend: &mut dyn Backend,
        chat: &Chat,
        task: &Task,
        settings: &Settings,
    ) -> Result<(Score, Vec<Example>)> {
        let limits = settings.limits(settings.eval_temperature, task.longest);
        let (score, rollouts) =
            self.try_held_out(&mut ChatPolicy::new(chat, backend), task, limits, settings)?;
        Ok((score, examples(task.held_out(), &rollouts)))
    }

    pub(crate) fn try_held_out(
        &self,
        policy: &mut dyn Policy,
        env: &dyn Environment,
        limits: Limits,
        settings: &Settings,
    ) -> Result<(Score, Vec<Rollout>)> {
        self.roll_held_out(policy, env, limits, settings)
            .inspect(|(score, _)| self.tell(Event::Scored(score)))
    }

    /// A rollout for each held-out item, and their score.
    pub(crate) fn roll_held_out(
        &self,
        policy: &mut dyn Policy,
        env: &dyn Environment,
        limits: Limits,
        settings: &Settings,
    ) -> Result<(Score, Vec<Rollout>)> {
        let progress = |done| self.tell(Event::Scoring { done, total: env.held_out().len() });
        let (score, rollouts) =
            clotho_train::evaluate(policy, env, limits, (settings.seed, settings.max_unscored), progress)?;
        if let Some(failure) = rollouts.iter().find_map(|rollout| rollout.grade.as_ref().err()) {
            self.warn(format!(
                "{} could not be scored. The first failure: {failure}",
                count(score.unscored, "item")
            ));
        }
        Ok((score, rollouts))
    }

    pub(crate) fn examine(
        &self,
        backend: &mut dyn Backend,
        chat: &Chat,
        Corpus { held_out, .. }: &Corpus,
        settings: &Settings,
    ) -> Result<(Score, Vec<Example>)> {
        let (rule, sampling) = (
            settings.reward.as_ref().and_then(RewardName::rule).unwrap_or(Rule::Exact),
            (settings.eval_temperature as f32, settings.seed),
        );
        let progress = |done| self.tell(Event::Scoring { done, total: held_out.len() });
        let (score, rollouts) = clotho_train::examine((backend, chat), held_out, rule, sampling, progress)?;
        self.tell(Event::Scored(&score));
        let examples = held_out.iter().zip(rollouts).take(EXAMPLES).map(|(question, rollout)| Example {
            prompt: question.asked.clone(),
            answer: question.answer.clone(),
            success: rollout.is_success(),
            reply: rollout.episode.text().into(),
        });
        Ok((score, examples.collect()))
    }
}

fn examples(items: &[Item], rollouts: &[Rollout]) -> Vec<Example> {
    let example = |(item, rollout): (&Item, &Rollout)| {
        let replies = Vec::from_iter(rollout.episode.replies.iter().map(|reply| {
            let calls = reply.calls.iter().map(write_call);
            Vec::from_iter([reply.text.clone()].into_iter().chain(calls)).join("\n")
        }));
        Example {
            prompt: item.prompt.last().map(|message| message.content.clone()).unwrap_or_default(),
            answer: item.answer.clone(),
            success: rollout.is_success(),
            reply: replies.join("\n"),
        }
    };
    items.iter().zip(rollouts).take(EXAMPLES).map(example).collect()
}

/// An adapter that had held-out items from elsewhere was trained on all of its data, the usual
/// held-out share included.
fn refuse_seen_items(env: &str, settings: &Settings, model: &Located) -> Result<()> {
    let Some(origin) = model.origin()? else { return Ok(()) };
    let file = |name: &str| Path::new(name).canonicalize().ok();
    let is_same_file = file(env).is_some() && file(env) == file(&origin.env);
    match origin.config.eval_data {
        Some(held_out) if is_same_file && settings.eval_data.is_none() => Err(AppError::Input(format!(
            "`{}` was trained on all of {env}; score it on its held-out items with --eval-data {}",
            settings.model,
            held_out.display()
        ))),
        _ => Ok(()),
    }
}
