//! Scored rollouts as a line of Atropos's group file.

use std::sync::Arc;

use clotho_chat::{Chat, Conversation};
use clotho_core::{Message, Redactor, Role, SampledToken, StopReason, Tools, Trace, openai};
use clotho_envs::{Episode, Rollout};
use clotho_train::sequences;
use serde_json::{Value, json};

use super::job::Job;
use crate::{App, AppError, Result};

/// The mask and the log-prob of a position that is not trained on.
const UNTRAINED: (i64, f32) = (-100, 1.0);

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
        let shown = Vec::from_iter(
            scored.iter().map(|(it, score)| (*score, self.redactor.messages(&it.episode.messages))),
        );
        // Sampled ids would spell out a secret, so a group that has one is encoded anew without it.
        let is_exact = |(Rollout { episode, .. }, _): &(&Rollout, f32), clean: &[Message]| {
            episode.traces().count() == episode.replies.len() && episode.messages == clean
        };
        let is_retokenized = !scored.iter().zip(&shown).all(|(rollout, (_, clean))| is_exact(rollout, clean));
        let (mut tokens, mut masks, mut logprobs, mut scores, mut messages) =
            (vec![], vec![], vec![], vec![], vec![]);
        for ((Rollout { episode, .. }, score), (_, clean)) in scored.iter().zip(&shown) {
            let traces = if is_retokenized {
                self.retokenize(episode, clean)?
            } else {
                episode.traces().cloned().collect()
            };
            for (datum, sampled) in sequences(traces.iter(), 1.0) {
                let (mut mask, mut logprob): (Vec<_>, Vec<_>) =
                    datum.tokens.iter().map(|_| UNTRAINED).unzip();
                for (&at, sampled) in datum.targets.iter().zip(sampled) {
                    (mask[at], logprob[at]) = (datum.tokens[at].into(), sampled);
                }
                tokens.push(datum.tokens);
                masks.push(mask);
                logprobs.push(logprob);
                scores.push(*score);
                messages.push(Vec::from_iter(clean.iter().map(openai::write_message)));
            }
        }
        let json = json!({
            "tokens": tokens,
            "masks": masks,
            "scores": scores,
            "inference_logprobs": (!is_retokenized).then_some(logprobs),
            "messages": self.include_messages.then_some(messages),
            "tools": scored[0].0.episode.tools,
            "advantages": null,
            "ref_logprobs": null,
            "overrides": null,
            "group_overrides": null,
            "distill_token_ids": null,
            "distill_logprobs": null,
            "retokenized": is_retokenized,
            "tokenizer": self.tokenizer,
        });
        Ok(Line { json, shown, is_retokenized })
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
