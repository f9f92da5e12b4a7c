//! Any ShareGPT to messages.

use std::collections::{HashMap, VecDeque};

use clotho_chat::hermes::{CLOSE, parse_calls};
use clotho_core::{Entry, Message, Role, ToolCall, Tools, openai, split_thinking};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Deserializer, Value, json};

use super::escape::{unescape, unescape_json};
use super::{HERMES_PREAMBLE, PREAMBLE, RESULT, TURN_CURE};
use crate::{Flaw, entry, tools};

#[derive(Deserialize)]
struct Response<'a> {
    tool_call_id: Option<String>,
    name: Option<String>,
    #[serde(borrow)]
    content: &'a RawValue,
}

/// The latest reply's calls, in line for ids: under the name of their tool, and all together under `None`.
#[derive(Default)]
struct Waiting {
    reply: usize,
    lines: HashMap<Option<String>, VecDeque<usize>>,
}

/// Reads the `conversations` of a row. Unless `call_ids` has one for each call, calls take the ids
/// of their results.
pub fn read(turns: &[Value], call_ids: &[&str]) -> Result<(Vec<Entry>, Option<Tools>), Flaw> {
    let (mut entries, mut tools, mut waiting) = (Vec::new(), None, Waiting::default());
    for (at, turn) in turns.iter().enumerate() {
        let broken = |cause: &str| Flaw::new(format!("turn {}{cause}", at + 1), TURN_CURE);
        let from = turn["from"].as_str().ok_or_else(|| broken(" has no `from`"))?.trim().to_lowercase();
        let role = role(&from).ok_or_else(|| broken(&format!(" is from `{from:.40}`")))?;
        let mut turn = turn.clone();
        turn["role"] = json!(role);
        let mut entry = entry::read(turn).map_err(|cause| broken(&format!(": {cause}")))?;
        let (value, message) = (std::mem::take(&mut entry.message.content), &mut entry.message);
        match role {
            Role::System if at == 0 => {
                let prompt;
                (prompt, tools) = system(&value);
                let Some(prompt) = prompt else { continue };
                message.content = unescape(prompt);
            }
            Role::Assistant if from == "function_call" => {
                message.tool_calls = calls(&value).ok_or_else(|| broken(" is not a JSON call"))?;
            }
            Role::Assistant => read_reply(&value, message),
            Role::Tool => {
                push_results(&value, message.tool_call_id.take(), &mut entries, &mut waiting);
                continue;
            }
            Role::System | Role::User => message.content = unescape(&value),
        }
        if role == Role::Assistant {
            waiting = Waiting::of(entries.len(), &entry.message.tool_calls);
        }
        entries.push(entry);
    }
    let calls = Vec::from_iter(entries.iter_mut().flat_map(|entry| &mut entry.message.tool_calls));
    let are_listed = calls.len() == call_ids.len();
    for (at, call) in calls.into_iter().enumerate() {
        if are_listed {
            call.id = call_ids[at].to_owned();
        } else if call.id.is_empty() {
            call.id = format!("call_{}", at + 1);
        }
    }
    Ok((entries, tools))
}

/// `from` is in lower case.
pub(crate) fn role(from: &str) -> Option<Role> {
    match from {
        "chatgpt" | "bing" | "bard" | "function_call" => Some(Role::Assistant),
        "function_response" => Some(Role::Tool),
        _ => openai::read_role(from),
    }
}

/// What is left of a system turn without the generated prompt, and the tools that it lists.
fn system(value: &str) -> (Option<&str>, Option<Tools>) {
    // The prose before the list names the tags too.
    let listed = value.match_indices("<tools>").find_map(|(at, tag)| {
        let mut values = Deserializer::from_str(&value[at + tag.len()..]).into_iter::<Vec<Value>>();
        tools::schemas(values.next()?.ok()?.into()).ok()
    });
    let is_generated = listed.is_some() && [PREAMBLE, HERMES_PREAMBLE].iter().any(|it| value.starts_with(it));
    let prompt = match value.rsplit_once(CLOSE) {
        Some((_, "" | "\n")) if is_generated => None,
        Some((_, real)) if is_generated => Some(real.strip_prefix("\n\n").unwrap_or(real)),
        _ => Some(value),
    };
    (prompt, listed.as_deref().and_then(Tools::new))
}

/// What is tagged in the text outranks a field beside it, which may only repeat it.
fn read_reply(value: &str, reply: &mut Message) {
    let (thinking, answer) = split_thinking(value);
    let (text, calls) = parse_calls(answer);
    reply.content = unescape(&text);
    reply.reasoning = thinking.map(unescape).or(reply.reasoning.take());
    if !calls.is_empty() {
        reply.tool_calls = calls;
    }
}

/// LLaMA-Factory's turn of one call, or of a list of them.
fn calls(value: &str) -> Option<Vec<ToolCall>> {
    let json: Value = serde_json::from_str(value).ok()?;
    let calls = json.as_array().map_or(std::slice::from_ref(&json), Vec::as_slice);
    Some(calls.iter().map(openai::read_call).collect())
}

/// Adds each result in a turn, and gives its id to the first call of its name that has none. `id` is
/// the turn's own, for a result that has none.
fn push_results(value: &str, mut id: Option<String>, entries: &mut Vec<Entry>, waiting: &mut Waiting) {
    let mut rest = value;
    loop {
        let (mut result, name, after) = next_result(rest);
        result.tool_call_id = result.tool_call_id.or(id.take());
        if let Some(id) = &result.tool_call_id
            && let Some(call) = waiting.take(name, entries)
        {
            call.id.clone_from(id);
        }
        entries.push(result.into());
        rest = after.trim_start();
        if rest.is_empty() {
            return;
        }
    }
}

impl Waiting {
    fn of(reply: usize, calls: &[ToolCall]) -> Self {
        let mut lines = HashMap::<_, VecDeque<_>>::new();
        for (at, call) in calls.iter().enumerate() {
            for name in [None, Some(call.name.clone())] {
                lines.entry(name).or_default().push_back(at);
            }
        }
        Self { reply, lines }
    }

    fn take<'a>(&mut self, name: Option<String>, entries: &'a mut [Entry]) -> Option<&'a mut ToolCall> {
        let (line, calls) =
            (self.lines.get_mut(&name)?, &mut entries.get_mut(self.reply)?.message.tool_calls);
        let at = std::iter::from_fn(|| line.pop_front()).find(|&at| calls[at].id.is_empty())?;
        Some(&mut calls[at])
    }
}

/// A result, the name of its tool, and the text after it.
fn next_result(text: &str) -> (Message, Option<String>, &str) {
    let Some(block) = text.trim_start().strip_prefix(RESULT[0]) else {
        return (Message::new(Role::Tool, text), None, "");
    };
    // The JSON says where it ends, so a closing tag inside it is only text.
    let mut responses = Deserializer::from_str(block).into_iter::<Response<'_>>();
    if let Some(Ok(Response { tool_call_id, name, content })) = responses.next()
        && (tool_call_id.is_some() || name.is_some())
        && let Some(after) = block[responses.byte_offset()..].trim_start().strip_prefix(RESULT[1])
    {
        let content = serde_json::from_str(content.get()).unwrap_or_else(|_| unescape_json(content.get()));
        let tool_call_id = tool_call_id.filter(|id| !id.is_empty());
        return (Message { tool_call_id, ..Message::new(Role::Tool, content) }, name, after);
    }
    let (content, after) = block.split_once(RESULT[1]).unwrap_or((block, ""));
    (Message::new(Role::Tool, content.trim()), None, after)
}
