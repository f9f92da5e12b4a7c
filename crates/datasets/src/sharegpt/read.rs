//! Any ShareGPT to messages.

use clotho_chat::hermes::{CLOSE, parse_calls};
use clotho_core::{Message, Role, Tools, openai, split_thinking};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Deserializer, Value};

use super::escape::{unescape, unescape_json};
use super::{HERMES_PREAMBLE, PREAMBLE, RESULT};
use crate::{Flaw, tools};

#[derive(Deserialize)]
struct Response<'a> {
    tool_call_id: Option<String>,
    name: Option<String>,
    #[serde(borrow)]
    content: &'a RawValue,
}

/// Reads the `conversations` of a row. Unless `call_ids` has one for each call, calls take the ids
/// of their results.
pub fn read(turns: &[Value], call_ids: &[&str]) -> Result<(Vec<Message>, Option<Tools>), Flaw> {
    let (mut messages, mut tools) = (Vec::new(), None);
    for (at, turn) in turns.iter().enumerate() {
        let broken = |cause: &str| {
            let cure = r#"write it as {"from": "human", "value": "..."}, from system, human, gpt or tool"#;
            Flaw::new(format!("turn {} {cause}", at + 1), cure)
        };
        let from = turn["from"].as_str().ok_or_else(|| broken("has no `from`"))?.trim().to_lowercase();
        let value = ["value", "content", "text"].iter().find_map(|key| turn.get(key));
        let value = openai::read_content(value.ok_or_else(|| broken("has no `value`"))?);
        match (openai::read_role(&from), from.as_str()) {
            (Some(Role::System), _) if at == 0 => {
                let prompt;
                (prompt, tools) = system(&value);
                messages.extend(prompt.map(|prompt| Message::new(Role::System, unescape(prompt))));
            }
            (Some(Role::Assistant), _) | (_, "chatgpt" | "bing" | "bard") => messages.push(reply(&value)),
            (_, "function_call") => messages.push(calls(&value).ok_or_else(|| broken("is not a JSON call"))?),
            (Some(Role::Tool), _) | (_, "function_response") => push_results(&value, &mut messages),
            (Some(role), _) => messages.push(Message::new(role, unescape(&value))),
            (None, _) => return Err(broken(&format!("is from `{from:.40}`"))),
        }
    }
    let calls = Vec::from_iter(messages.iter_mut().flat_map(|message| &mut message.tool_calls));
    let are_listed = calls.len() == call_ids.len();
    for (at, call) in calls.into_iter().enumerate() {
        if are_listed {
            call.id = call_ids[at].to_owned();
        } else if call.id.is_empty() {
            call.id = format!("call_{}", at + 1);
        }
    }
    Ok((messages, tools))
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

fn reply(value: &str) -> Message {
    let (thinking, answer) = split_thinking(value);
    let (text, tool_calls) = parse_calls(answer);
    Message {
        reasoning: thinking.map(unescape),
        tool_calls,
        ..Message::new(Role::Assistant, unescape(&text))
    }
}

/// LLaMA-Factory's turn of one call, or of a list of them.
fn calls(value: &str) -> Option<Message> {
    let json: Value = serde_json::from_str(value).ok()?;
    let calls = json.as_array().map_or(std::slice::from_ref(&json), Vec::as_slice);
    let tool_calls = calls.iter().map(openai::read_call).collect();
    Some(Message { tool_calls, ..Message::new(Role::Assistant, "") })
}

/// Adds each result in a turn, and gives its id to the first call of its name that has none.
fn push_results(value: &str, messages: &mut Vec<Message>) {
    let mut rest = value;
    loop {
        let (result, name, after) = next_result(rest);
        let reply = messages.iter_mut().rfind(|message| message.role == Role::Assistant);
        let mut calls = reply.into_iter().flat_map(|reply| &mut reply.tool_calls);
        let call = calls.find(|call| call.id.is_empty() && name.as_ref().is_none_or(|it| *it == call.name));
        if let (Some(call), Some(id)) = (call, &result.tool_call_id) {
            call.id.clone_from(id);
        }
        messages.push(result);
        rest = after.trim_start();
        if rest.is_empty() {
            return;
        }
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
