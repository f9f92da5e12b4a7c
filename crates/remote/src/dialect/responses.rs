//! OpenAI's Responses. A reply is a run of items, which make one message.

use clotho_core::{Finish, Message, Outcome, Role, ToolCall, Tools, Usage, openai};
use serde_json::Value;

use super::json::{self, items};
use super::stream::{Fold, Stage};
use super::{Choice, Fields, add_reasoning, role_of, system_prompt, tool_result};

pub fn read_request(fields: &Fields) -> Result<(Vec<Message>, Option<Tools>), String> {
    let mut messages = Vec::from_iter(system_prompt(&fields.instructions));
    match &fields.input {
        Value::String(text) => messages.push(Message::new(Role::User, text)),
        Value::Array(input) => {
            for run in input.chunk_by(|a, b| is_assistants(a) && is_assistants(b)) {
                messages.extend(run.iter().filter_map(note_of_reference));
                messages.extend(match run {
                    [item] if is_result(item) => Some(tool_result(&item["call_id"], &item["output"])),
                    [item] if !is_assistants(item) => {
                        Some(Message::new(role_of(item), openai::read_content(&item["content"])))
                    }
                    run => Some(read_assistant(run)).filter(|message| !message.is_empty()),
                });
            }
        }
        _ => return Err("it has no `input`".into()),
    }
    Ok((messages, fields.nested_tools("parameters")))
}

pub fn read_reply(reply: &Value) -> Option<Choice> {
    let message = read_assistant(reply["output"].as_array()?);
    let (finish, error) = match reply["status"].as_str().unwrap_or("completed") {
        "completed" if !message.tool_calls.is_empty() => (Finish::ToolCalls, None),
        "incomplete" => {
            (reply["incomplete_details"]["reason"].as_str().map_or(Finish::Length, Finish::named), None)
        }
        status @ ("queued" | "in_progress") => {
            (Finish::Error, Some(format!("the reply was still `{status}`")))
        }
        status => (Finish::named(status), None),
    };
    let usage = read_usage(&reply["usage"]);
    Some(Choice {
        message,
        outcome: Outcome { finish_reason: Some(finish), error, usage, ..Outcome::default() },
    })
}

/// Marks the place of an item that only the provider holds. As the assistant's message it would be
/// rated and learnt from. Reasoning gets no note, since a history is known again without it.
fn note_of_reference(item: &Value) -> Option<Message> {
    let is_reference = item["type"] == "item_reference" || item["type"].is_null() && item["role"].is_null();
    let id = item["id"].as_str().filter(|id| is_reference && !id.starts_with("rs_"))?;
    Some(Message::new(Role::User, format!("[item_reference: {id}]")))
}

fn is_result(item: &Value) -> bool {
    item["type"].as_str().is_some_and(|kind| kind.ends_with("_output"))
}

fn is_assistants(item: &Value) -> bool {
    if item["role"].is_string() { role_of(item) == Role::Assistant } else { !is_result(item) }
}

/// Tools that the provider ran by itself have no `call_id`, and are left out.
fn read_assistant(run: &[Value]) -> Message {
    let (mut message, mut said) = (Message::new(Role::Assistant, ""), Vec::new());
    for item in run {
        let content = openai::read_content(&item["content"]);
        match item["type"].as_str().unwrap_or("message") {
            "message" => said.extend(Some(content).filter(|text| !text.is_empty())),
            "reasoning" if content.is_empty() => {
                add_reasoning(&mut message, &openai::read_content(&item["summary"]))
            }
            "reasoning" => add_reasoning(&mut message, &content),
            kind => {
                message.tool_calls.extend(json::text(&item["call_id"]).map(|id| read_call(id, kind, item)))
            }
        }
    }
    Message { content: said.join("\n"), ..message }
}

fn read_call(id: String, kind: &str, item: &Value) -> ToolCall {
    let name = item["name"].as_str().unwrap_or(kind.trim_end_matches("_call")).to_owned();
    let arguments = match kind {
        "function_call" => openai::read_call(item).arguments,
        // A custom tool takes free text, and the built-in ones name their argument as they please.
        _ => {
            let given = ["input", "action", "operation"].into_iter();
            given.filter_map(|key| Some((key, item.get(key)?.clone()))).collect()
        }
    };
    ToolCall { id, name, arguments }
}

fn read_usage(usage: &Value) -> Option<Usage> {
    Some(Usage {
        prompt_tokens: usage["input_tokens"].as_u64()?,
        completion_tokens: usage["output_tokens"].as_u64().unwrap_or_default(),
        cached_tokens: usage["input_tokens_details"]["cached_tokens"].as_u64(),
        reasoning_tokens: usage["output_tokens_details"]["reasoning_tokens"].as_u64(),
    })
}

/// The terminal event repeats the whole reply. The items are for a stream that never gets there, and
/// for servers that leave them out of it.
#[derive(Default)]
pub struct Events {
    response: Value,
    items: Vec<Value>,
}

impl Fold for Events {
    fn take(&mut self, event: &Value) -> Stage {
        let kind = event["type"].as_str().and_then(|kind| kind.strip_prefix("response.")).unwrap_or_default();
        json::update(&mut self.response, &event["response"]);
        match (kind, self.item(event)) {
            ("completed" | "incomplete" | "failed", _) => {
                self.response["status"] =
                    event["response"].get("status").cloned().unwrap_or_else(|| kind.into());
                return Stage::Ended;
            }
            ("output_item.added", _) | ("output_item.done", None) => self.items.push(event["item"].clone()),
            ("output_item.done", Some(item)) => *item = event["item"].clone(),
            ("output_text.delta" | "refusal.delta" | "reasoning_text.delta", Some(item)) => {
                json::append(item, "content", &event["delta"]);
            }
            ("reasoning_summary_text.delta", Some(item)) => json::append(item, "summary", &event["delta"]),
            ("function_call_arguments.delta", Some(item)) => json::append(item, "arguments", &event["delta"]),
            ("custom_tool_call_input.delta", Some(item)) => json::append(item, "input", &event["delta"]),
            _ => {}
        }
        Stage::Open
    }

    fn reply(&self) -> Value {
        let mut reply = self.response.clone();
        if items(&reply["output"]).is_empty() && !self.items.is_empty() {
            reply["output"] = self.items.clone().into();
        }
        reply
    }
}

impl Events {
    /// llama.cpp gives no index, only the item's id.
    fn item(&mut self, event: &Value) -> Option<&mut Value> {
        let id = event.get("item_id").unwrap_or(&event["item"]["id"]);
        match event["output_index"].as_u64() {
            Some(index) => self.items.get_mut(index as usize),
            None => self.items.iter_mut().rfind(|item| item["id"] == *id),
        }
    }
}
