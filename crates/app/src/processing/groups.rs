//! Scored rollouts as a group of Atropos, for its file or its API.

use std::sync::Arc;

use clotho_chat::{Chat, Conversation};
use clotho_core::{Datum, Message, Redactor, Role, SampledToken, StopReason, TokenId, Tools, Trace, openai};
use clotho_envs::{Episode, Rollout};
use clotho_remote::atropos::Group;
use clotho_train::sequences;
use serde_json::{Value, json};

use super::job::Job;
use crate::{App, AppError, Result};

pub(super) struct Scribe {
    chat: Chat,
    tokenizer: String,
    redactor: Arc<Redactor>,
    include_messages: bool,
}

pub(super) struct Line {
    pub json: Value,
    /// Each rollout's score and messages, redacted.
    pub shown: Vec<(f32, Vec<Message>)>,
    pub is_retokenized: bool,
}

/// Each rollout's sequences.
struct Sheet {
    rows: Vec<Vec<Row>>,
    shown: Vec<(f32, Vec<Message>)>,
    is_retokenized: bool,
    tools: Option<Tools>,
}

#[derive(Clone)]
struct Row {
    /// Those that the model wrote have a log-prob.
    tokens: Vec<(TokenId, Option<f32>)>,
    score: f32,
    rollout: usize,
    is_muted: bool,
}

impl Scribe {
    pub fn open(app: &App, job: &Job) -> Result<Self> {
        let (tokenizer, chat) = match (&job.remote, &job.tokenizer) {
            (None, _) => app.locate(&job.settings.model).map(|model| (model.base.name, model.chat))?,
            (_, Some(name)) => (name.clone(), app.tokenizer(name)?),
            (Some(remote), None) => {
                let chat = app.tokenizer(&remote.model).map_err(|_| {
                    let cure = "name that of the model to be trained, by its hub id or folder, as --env.tokenizer_name";
                    AppError::Input(format!("the groups hold token ids, and `{}` leads to no tokenizer; {cure}", remote.model))
                })?;
                (remote.model.clone(), chat)
            }
        };
        Ok(Self { chat, tokenizer, redactor: app.redactor()?, include_messages: job.config.include_messages })
    }

    /// A rollout whose history the template rewrites has a row for each sequence, all with its score.
    pub fn group(&self, scored: &[(&Rollout, f32)]) -> Result<Line> {
        let sheet = self.sheet(scored)?;
        let json = self.write(&sheet, &Vec::from_iter(sheet.rows.iter().flatten().cloned()));
        Ok(Line { json, shown: sheet.shown, is_retokenized: sheet.is_retokenized })
    }

    /// For an API, which wants exactly `size` rows in a group, each shorter than `limit`. The nth part has the
    /// nth sequence of each rollout. Where there is none, or it is too long, a row that is not trained on
    /// stands in with that rollout's score, and for an unscored one with the mean. So no advantage changes.
    pub fn parts(&self, scored: &[(&Rollout, f32)], size: usize, limit: usize) -> Result<Vec<Value>> {
        let sheet = self.sheet(scored)?;
        let mean = scored.iter().map(|(_, score)| score).sum::<f32>() / scored.len() as f32;
        let part = |nth: usize| {
            let model = sheet.rows.iter().find_map(|rows| rows.get(nth))?;
            let row = |rollout: usize| {
                let own = sheet.rows.get(rollout).and_then(|rows| rows.get(nth));
                let mut row = own.unwrap_or(model).clone();
                row.score = scored.get(rollout).map_or(mean, |(_, score)| *score);
                row.is_muted = own.is_none() || row.tokens.len() >= limit;
                row.tokens.truncate(limit - 1);
                row
            };
            Some(self.write(&sheet, &Vec::from_iter((0..size).map(row))))
        };
        Ok((0..).map_while(part).collect())
    }

    fn sheet(&self, scored: &[(&Rollout, f32)]) -> Result<Sheet> {
        let shown = Vec::from_iter(
            scored.iter().map(|(it, score)| (*score, self.redactor.messages(&it.episode.messages))),
        );
        // Sampled ids would spell out a secret, so a group that has one is encoded anew without it.
        let is_exact = |(Rollout { episode, .. }, _): &(&Rollout, f32), clean: &[Message]| {
            episode.traces().count() == episode.replies.len() && episode.messages == clean
        };
        let is_retokenized = !scored.iter().zip(&shown).all(|(rollout, (_, clean))| is_exact(rollout, clean));
        let mut rows = Vec::new();
        for (rollout, ((Rollout { episode, .. }, _), (score, clean))) in scored.iter().zip(&shown).enumerate()
        {
            let traces = if is_retokenized {
                self.retokenize(episode, clean)?
            } else {
                episode.traces().cloned().collect()
            };
            let row = |(datum, sampled): (Datum, Vec<f32>)| {
                let mut tokens = Vec::from_iter(datum.tokens.into_iter().map(|id| (id, None)));
                datum.targets.into_iter().zip(sampled).for_each(|(at, logprob)| tokens[at].1 = Some(logprob));
                Row { tokens, score: *score, rollout, is_muted: false }
            };
            rows.push(sequences(traces.iter(), 1.0).into_iter().map(row).collect());
        }
        Ok(Sheet { rows, shown, is_retokenized, tools: scored[0].0.episode.tools.clone() })
    }

    fn write(&self, sheet: &Sheet, rows: &[Row]) -> Value {
        let each = |part: &dyn Fn(&Row) -> Value| Value::from_iter(rows.iter().map(part));
        let by_token = |part: fn(TokenId, Option<f32>) -> Value| {
            each(&|row| row.tokens.iter().map(|&(id, logprob)| part(id, logprob)).collect())
        };
        let logprobs = || by_token(|_, logprob| logprob.unwrap_or(Group::UNTRAINED.1).into());
        let messages = || each(&|row| sheet.shown[row.rollout].1.iter().map(openai::write_message).collect());
        let overrides = || each(&|row| json!({ "set_advantage_to_zero": row.is_muted }));
        json!({
            "tokens": by_token(|id, _| id.into()),
            "masks": by_token(|id, logprob| logprob.map_or(Group::UNTRAINED.0, |_| id.into()).into()),
            "scores": each(&|row| row.score.into()),
            "inference_logprobs": (!sheet.is_retokenized).then(logprobs),
            "messages": self.include_messages.then(messages),
            "tools": sheet.tools,
            "advantages": null,
            "ref_logprobs": null,
            "overrides": rows.iter().any(|row| row.is_muted).then(overrides),
            "group_overrides": null,
            "distill_token_ids": null,
            "distill_logprobs": null,
            "retokenized": sheet.is_retokenized,
            "tokenizer": self.tokenizer,
        })
    }

    /// Each reply in the context that the template gives it. One with a placeholder is only context.
    fn retokenize(&self, episode: &Episode, clean: &[Message]) -> Result<Vec<Trace>> {
        let tools = episode.tools.as_ref().map(Tools::schemas).unwrap_or_default();
        let places = (episode.prompt().len()..clean.len()).filter(|&at| clean[at].role == Role::Assistant);
        let turns = places.zip(episode.replies.iter().map(|reply| reply.stop));
        let trace = |(at, stop): (usize, StopReason)| {
            let asked = Conversation { tools: &tools, ..Conversation::prompt(&clean[..at]) };
            let prompt = self.chat.prepare(&asked, "")?;
            let said = self.chat.write((&asked, &prompt), &clean[at], stop)?;
            Ok(Trace {
                prompt: prompt.tokens,
                sampled: said.into_iter().map(|id| SampledToken { id, logprob: 0.0 }).collect(),
            })
        };
        turns.filter(|(at, _)| clean[*at] == episode.messages[*at]).map(trace).collect()
    }
}
