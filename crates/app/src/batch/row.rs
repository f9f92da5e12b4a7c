//! A rollout as a line of a batch file.
//!
//! Every row of a run has the same keys with the same types, and no null, because Arrow takes its schema from
//! the first rows that it sees. Whatever differs with the tools is text inside `conversations`.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use clotho_agent::{Ending, Next};
use clotho_core::{Exchange, Message, Redactor, Role, Tools};
use clotho_datasets::examples::is_redacted;
use clotho_datasets::sharegpt;
use clotho_envs::{Episode, Rollout};
use clotho_train::failing_if_cut_off;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::folder::Terms;

const BYTES_PER_TOKEN: u64 = 4;

#[derive(Serialize)]
pub(super) struct Row<'a> {
    #[serde(flatten)]
    pub facts: Facts,
    partial: bool,
    toolsets_used: &'a [&'a str],
    tool_error_counts: BTreeMap<String, u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    rewards: Vec<Part>,
    metadata: Metadata<'a>,
    conversations: Vec<Value>,
}

/// What resuming, the filters and the statistics read back.
#[derive(Serialize, Deserialize)]
pub(super) struct Facts {
    pub prompt_index: usize,
    pub sample_index: usize,
    pub completed: bool,
    /// A reply has a placeholder where a secret was, which no model should learn to write.
    pub redacted: bool,
    pub api_calls: u64,
    pub reasoning_turns: u64,
    /// Those that named no tool on offer, or could not be read.
    pub invalid_calls: usize,
    pub usage: Tokens,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reward: Option<f32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub success: Option<bool>,
    pub tool_stats: BTreeMap<String, Calls>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Tokens {
    pub prompt_tokens: u64,
    pub completion_tokens: u64,
    /// For some reply the endpoint gave no count.
    pub estimated: bool,
}

/// A call that was cut off, and so never made, is neither a success nor a failure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Calls {
    pub count: u64,
    pub success: u64,
    pub failure: u64,
}

#[derive(Serialize)]
struct Part {
    name: String,
    score: f32,
}

#[derive(Serialize)]
struct Metadata<'a> {
    batch_num: usize,
    timestamp: String,
    model: &'a str,
}

pub(super) struct Scribe<'a> {
    pub terms: &'a Terms,
    pub redactor: &'a Redactor,
    /// A key from the command line, which the redactor has not heard of.
    pub key: Option<String>,
}

impl<'a> Scribe<'a> {
    pub fn row(
        &self,
        [prompt_index, sample_index]: [usize; 2],
        rollout: &Rollout,
        toolsets: &'a [&'a str],
    ) -> Row<'a> {
        let (episode, terms) = (&rollout.episode, self.terms);
        let replies = || episode.work().iter().filter(|message| message.role == Role::Assistant);
        let mut tool_stats =
            BTreeMap::from_iter(terms.tools.iter().map(|name| (name.clone(), Calls::default())));
        count_calls(episode.work(), &mut tool_stats);
        let grade = rollout.grade.as_ref().ok().filter(|_| terms.rewards.is_some());
        let parts = grade.iter().flat_map(|grade| &grade.parts);
        let (messages, tools) = self.redacted(episode);
        Row {
            partial: rollout.is_truncated(),
            toolsets_used: toolsets,
            tool_error_counts: tool_stats.iter().map(|(name, calls)| (name.clone(), calls.failure)).collect(),
            rewards: parts.map(|(name, score)| Part { name: name.clone(), score: *score }).collect(),
            metadata: Metadata {
                batch_num: prompt_index / terms.batch_size,
                timestamp: now(),
                model: &terms.model,
            },
            conversations: sharegpt::write(&messages, tools.as_ref()),
            facts: Facts {
                prompt_index,
                sample_index,
                completed: episode.next == Next::Ended(Ending::Answered)
                    && replies().next_back().is_some_and(|last| !last.is_empty()),
                redacted: messages.iter().any(|it| it.role == Role::Assistant && is_redacted(it)),
                api_calls: episode.replies.len() as u64,
                reasoning_turns: replies().filter(|reply| has_reasoning(reply)).count() as u64,
                invalid_calls: invalid_calls(episode),
                usage: Tokens::of(episode),
                reward: grade.and(failing_if_cut_off(rollout)),
                success: grade.map(|_| rollout.is_success()),
                tool_stats,
            },
        }
    }

    pub fn redacted(&self, episode: &Episode) -> (Vec<Message>, Option<Tools>) {
        let (messages, tools) = (episode.messages.clone(), episode.tools.clone());
        let credentials = Vec::from_iter(self.key.clone());
        let mut exchange = Exchange { messages, tools, credentials, ..Exchange::default() };
        self.redactor.exchange(&mut exchange);
        (exchange.messages, exchange.tools)
    }
}

/// ISO 8601, and always with a fraction: without one, Arrow would take it for another type.
pub(super) fn now() -> String {
    jiff::Zoned::now().strftime("%Y-%m-%dT%H:%M:%S%.6f%:z").to_string()
}

fn has_reasoning(reply: &Message) -> bool {
    reply.reasoning.is_some() || reply.content.contains("<REASONING_SCRATCHPAD>")
}

/// A reply's results follow it in the order of its calls. A tool that does not exist gets no column.
fn count_calls(work: &[Message], stats: &mut BTreeMap<String, Calls>) {
    for (at, reply) in work.iter().enumerate() {
        let mut results = work[at + 1..].iter().take_while(|message| message.role == Role::Tool);
        for call in &reply.tool_calls {
            let failed = results.next().map(|result| is_failure(&result.content));
            if let Some(calls) = stats.get_mut(&call.name) {
                *calls += Calls {
                    count: 1,
                    success: (failed == Some(false)).into(),
                    failure: (failed == Some(true)).into(),
                };
            }
        }
    }
}

/// By Hermes's rule, under which a command that exits with an error has still been run.
fn is_failure(result: &str) -> bool {
    match serde_json::from_str::<Value>(result) {
        Ok(json) => {
            !json["error"].is_null() || !json["content"]["error"].is_null() || json["success"] == false
        }
        Err(_) => {
            result.is_empty()
                || result.trim_start().get(..6).is_some_and(|it| it.eq_ignore_ascii_case("error:"))
        }
    }
}

fn invalid_calls(episode: &Episode) -> usize {
    let offered = episode.calls().next().and(episode.tools.as_ref()).map(Tools::schemas).unwrap_or_default();
    let is_offered = |name: &str| offered.iter().any(|schema| schema["function"]["name"] == name);
    let unreadable = episode.errors.iter().filter(|error| error.tool_name.is_empty()).count();
    unreadable + episode.calls().filter(|call| !is_offered(&call.name) || !call.arguments.is_object()).count()
}

impl Tokens {
    pub(super) fn of(episode: &Episode) -> Self {
        let size = |message: &Message| {
            let calls =
                message.tool_calls.iter().map(|call| call.name.len() + call.arguments.to_string().len());
            message.content.len() + message.reasoning.as_ref().map_or(0, String::len) + calls.sum::<usize>()
        };
        let estimate = |bytes: usize| (bytes as u64).div_ceil(BYTES_PER_TOKEN);
        let (messages, tools) =
            (&episode.messages, episode.tools.as_ref().map_or(0, |tools| tools.json().len()));
        let places =
            (episode.prompt().len()..messages.len()).filter(|&at| messages[at].role == Role::Assistant);
        let mut total = Self::default();
        for (at, reply) in places.zip(&episode.replies) {
            total += match reply.usage {
                Some(it) => Self {
                    prompt_tokens: it.prompt_tokens,
                    completion_tokens: it.completion_tokens,
                    estimated: false,
                },
                None => Self {
                    prompt_tokens: estimate(tools + messages[..at].iter().map(size).sum::<usize>()),
                    completion_tokens: estimate(size(&messages[at])),
                    estimated: true,
                },
            };
        }
        total
    }

    pub fn total(self) -> u64 {
        self.prompt_tokens.saturating_add(self.completion_tokens)
    }
}

impl AddAssign for Tokens {
    fn add_assign(&mut self, more: Self) {
        self.prompt_tokens = self.prompt_tokens.saturating_add(more.prompt_tokens);
        self.completion_tokens = self.completion_tokens.saturating_add(more.completion_tokens);
        self.estimated = self.estimated || more.estimated;
    }
}

impl AddAssign for Calls {
    fn add_assign(&mut self, more: Self) {
        self.count += more.count;
        self.success += more.success;
        self.failure += more.failure;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_fails_by_its_error_and_not_by_its_exit_code() {
        let failures =
            [r#"{"error": "x"}"#, r#"{"content": {"error": 1}}"#, r#"{"success": false}"#, "", " ERROR: x"];
        let successes =
            [r#"{"exit_code": 1, "error": null}"#, r#"{"content": "error"}"#, "[]", "no error: é", "ééé"];
        assert_eq!((failures.map(is_failure), successes.map(is_failure)), ([true; 5], [false; 5]));
    }
}
