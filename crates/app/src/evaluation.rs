//! `eval`, and the scores on either side of a training run.

use std::path::Path;

use clotho_chat::{Chat, ChatPolicy};
use clotho_core::Backend;
use clotho_envs::{Environment, Limits, Purpose, Rule};
use clotho_train::Score;
use serde::Serialize;

use crate::adapters::Origin;
use crate::corpus::Corpus;
use crate::models::{Located, Work};
use crate::settings::Settings;
use crate::{App, AppError, Event, Overrides, Result};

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
    pub fn evaluate(&self, env: &str, overrides: &Overrides) -> Result<Evaluation> {
        let settings = self.settings(env, overrides)?;
        let items = self.load_items(env, &settings, Purpose::Evaluate)?;
        let model = self.locate(&settings.model)?;
        refuse_seen_items(env, &settings, &model)?;
        let task = self.fit_items(items, &model, &settings, Purpose::Evaluate)?;
        let work = Work { longest: task.longest, sequences: task.held_out().len(), trains: false };
        let mut backend = self.open_backend(&model, &settings, work)?;
        let (score, examples) = self.score(&mut backend, &model.chat, &task, &settings)?;
        self.warn_if_cut_off(&score, &settings);
        Ok(Evaluation { score, skipped: task.skipped, examples })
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
        env: &dyn Environment,
        settings: &Settings,
    ) -> Result<(Score, Vec<Example>)> {
        let limits =
            Limits { max_tokens: settings.max_tokens, temperature: settings.eval_temperature as f32 };
        let progress = |done| self.tell(Event::Scoring { done, total: env.held_out().len() });
        let (score, rollouts) = clotho_train::evaluate(
            &mut ChatPolicy::new(chat, backend),
            env,
            limits,
            settings.seed,
            progress,
        )?;
        self.tell(Event::Scored(&score));
        let examples = env.held_out().iter().zip(rollouts).take(EXAMPLES).map(|(item, rollout)| Example {
            prompt: item.prompt.last().map(|message| message.content.clone()).unwrap_or_default(),
            answer: item.answer.clone(),
            success: rollout.is_success(),
            reply: rollout.reply.text,
        });
        Ok((score, examples.collect()))
    }

    pub(crate) fn examine(
        &self,
        backend: &mut dyn Backend,
        chat: &Chat,
        Corpus { held_out, .. }: &Corpus,
        settings: &Settings,
    ) -> Result<(Score, Vec<Example>)> {
        let (rule, sampling) =
            (settings.reward.unwrap_or(Rule::Exact), (settings.eval_temperature as f32, settings.seed));
        let progress = |done| self.tell(Event::Scoring { done, total: held_out.len() });
        let (score, rollouts) = clotho_train::examine((backend, chat), held_out, rule, sampling, progress)?;
        self.tell(Event::Scored(&score));
        let examples = held_out.iter().zip(rollouts).take(EXAMPLES).map(|(question, rollout)| Example {
            prompt: question.asked.clone(),
            answer: question.answer.clone(),
            success: rollout.is_success(),
            reply: rollout.reply.text,
        });
        Ok((score, examples.collect()))
    }
}

/// An adapter that had held-out items from elsewhere was trained on all of its data, the usual
/// held-out share included.
fn refuse_seen_items(env: &str, settings: &Settings, model: &Located) -> Result<()> {
    let Some(origin) = model.adapter.as_ref().map(|(dir, _)| Origin::read(dir)).transpose()?.flatten() else {
        return Ok(());
    };
    let file = |name: &str| Path::new(name).canonicalize().ok();
    let is_same_file = settings.reward.is_some() && file(env).is_some() && file(env) == file(&origin.env);
    match origin.config.eval_data {
        Some(held_out) if is_same_file && settings.eval_data.is_none() => Err(AppError::Input(format!(
            "`{}` was trained on all of {env}; score it on its held-out items with --eval-data {}",
            settings.model,
            held_out.display()
        ))),
        _ => Ok(()),
    }
}
