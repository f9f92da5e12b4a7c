//! OpenAI's Chat Completions, and the legacy Completions, whose choices hold `text` for a message.

use std::collections::BTreeMap;

use clotho_core::{Finish, Message, Outcome, Role, Tools, Usage, openai};
use serde_json::{Value, json};

use super::json::{self, items};
use super::stream::{Fold, Stage};
use super::{Choice, Fields, add_reasoning, error_in, role_of};

pub fn read_request(fields: &Fields) -> Result<(Vec<Message>, Option<Tools>), String> {
    let messages = fields.messages()?.iter().map(|message| match role_of(message) {
        Role::Assistant => read_assistant(message),
        role => Message {
            tool_call_id: json::text(&message["tool_call_id"]),
            ..Message::new(role, openai::read_content(&message["content"]))
        },
    });
    let functions =
        || Tools::new(&Vec::from_iter(items(&fields.functions).iter().cloned().map(function_tool)));
    Ok((messages.collect(), fields.tools.and_then(Tools::from_json).or_else(functions)))
}

pub fn function_tool(function: Value) -> Value {
    Value::from_iter([("type", "function".into()), ("function", function)])
}

pub fn read_prompt(prompt: &Value) -> Result<Message, String> {
    match (prompt, items(prompt)) {
        (Value::String(text), _) | (_, [Value::String(text)]) => Ok(Message::new(Role::User, text)),
        _ => Err("its `prompt` is not one text".into()),
    }
}

pub fn read_reply(reply: &Value) -> Vec<Choice> {
    let read = |(position, choice): (usize, &Value)| {
        let error = error_in(choice);
        let message = match &choice["text"] {
            _ if choice["message"].is_object() => read_assistant(&choice["message"]),
            Value::String(text) => Message::new(Role::Assistant, text),
            _ if error.is_some() || choice["finish_reason"].is_string() => Message::new(Role::Assistant, ""),
            _ => return None,
        };
        let ended = match error {
            Some(_) => Outcome { finish_reason: Some(Finish::Error), error, ..Outcome::default() },
            None => Outcome::ended(choice["finish_reason"].as_str()),
        };
        // Usage is counted for the whole request, so only the first choice carries it.
        let usage = read_usage(&reply["usage"]).filter(|_| position == 0);
        Some(Choice { message, outcome: Outcome { usage, ..ended } })
    };
    items(&reply["choices"]).iter().enumerate().filter_map(read).collect()
}

fn read_assistant(json: &Value) -> Message {
    let mut message = Message::new(Role::Assistant, said(json));
    add_reasoning(&mut message, &thought(json));
    message.tool_calls = calls(json).map(openai::read_call).collect();
    message
}

/// The text of a message, or of a piece of one.
fn said(message: &Value) -> String {
    let text = match &message["content"] {
        Value::Array(parts) => {
            let spoken = parts.iter().filter(|part| part["type"] != "thinking");
            Vec::from_iter(spoken.map(openai::read_content)).join("\n")
        }
        content => openai::read_content(content),
    };
    if text.is_empty() { json::text(&message["refusal"]).unwrap_or_default() } else { text }
}

/// Its reasoning. Some servers send that under two keys at once.
fn thought(message: &Value) -> String {
    let keyed =
        ["reasoning_content", "reasoning", "thinking"].iter().find_map(|key| json::text(&message[key]));
    keyed.unwrap_or_else(|| {
        let parts = items(&message["reasoning_details"])
            .iter()
            .map(|part| part.get("text").unwrap_or(&part["summary"]));
        parts
            .chain(items(&message["content"]).iter().map(|part| &part["thinking"]))
            .map(openai::read_content)
            .collect()
    })
}

fn calls(message: &Value) -> impl Iterator<Item = &Value> {
    items(&message["tool_calls"]).iter().chain(message.get("function_call").filter(|call| call.is_object()))
}

fn read_usage(usage: &Value) -> Option<Usage> {
    Some(Usage {
        prompt_tokens: usage["prompt_tokens"].as_u64()?,
        completion_tokens: usage["completion_tokens"].as_u64().unwrap_or_default(),
        cached_tokens: usage["prompt_tokens_details"]["cached_tokens"].as_u64(),
        reasoning_tokens: usage["completion_tokens_details"]["reasoning_tokens"].as_u64(),
    })
}

#[derive(Default)]
pub struct Chunks {
    id: Option<String>,
    model: Option<String>,
    usage: Value,
    drafts: BTreeMap<u64, Draft>,
}

#[derive(Default)]
struct Draft {
    content: String,
    reasoning: String,
    calls: Vec<Call>,
    finish_reason: Option<String>,
    error: Option<String>,
}

/// A tool call, or a piece of one.
struct Call {
    index: Option<u64>,
    id: String,
    name: String,
    arguments: String,
}

impl Fold for Chunks {
    fn take(&mut self, chunk: &Value) -> Stage {
        self.id = self.id.take().or_else(|| json::text(&chunk["id"]));
        self.model = self.model.take().or_else(|| json::text(&chunk["model"]));
        json::update(&mut self.usage, &chunk["usage"]);
        for choice in items(&chunk["choices"]) {
            self.drafts.entry(choice["index"].as_u64().unwrap_or_default()).or_default().extend(choice);
        }
        let finished = self.drafts.values().filter(|draft| draft.finish_reason.is_some()).count();
        if finished > 0 && finished == self.drafts.len() { Stage::Finished(finished) } else { Stage::Open }
    }

    fn reply(&self) -> Value {
        let choices = self.drafts.values().map(|Draft { content, reasoning, calls, finish_reason, error }| {
            let calls = calls.iter().map(|call| json!({ "id": call.id, "name": call.name, "arguments": call.arguments }));
            let message = json!({ "content": content, "reasoning": reasoning, "tool_calls": Value::from_iter(calls) });
            json!({ "message": message, "finish_reason": finish_reason, "error": error })
        });
        json!({ "id": self.id, "model": self.model, "usage": self.usage, "choices": Value::from_iter(choices) })
    }
}

impl Draft {
    fn extend(&mut self, choice: &Value) {
        let delta = &choice["delta"];
        match choice["text"].as_str().filter(|_| delta.is_null()) {
            Some(text) => self.content += text,
            None => self.content += &said(delta),
        }
        self.reasoning += &thought(delta);
        for piece in calls(delta).map(Call::read) {
            let mut earlier = self.calls.iter_mut().rev();
            let call = match piece.index {
                None if !piece.id.is_empty() => earlier.find(|call| call.id == piece.id),
                index => earlier.find(|call| index.is_none() || call.index == index),
            };
            match call.filter(|call| !piece.comes_after(call)) {
                Some(call) => call.extend(piece),
                None => self.calls.push(piece),
            }
        }
        self.finish_reason = self.finish_reason.take().or_else(|| json::text(&choice["finish_reason"]));
        self.error = self.error.take().or_else(|| error_in(choice));
    }
}

impl Call {
    fn read(json: &Value) -> Self {
        let function = ["function", "custom"].iter().find_map(|key| json.get(key)).unwrap_or(json);
        Self {
            index: json["index"].as_u64(),
            id: json::text(&json["id"]).unwrap_or_default(),
            name: json::text(&function["name"]).unwrap_or_default(),
            arguments: match function.get("arguments").unwrap_or(&function["input"]) {
                Value::Null => String::new(),
                Value::String(text) => text.clone(),
                object => object.to_string(),
            },
        }
    }

    /// Whether this piece starts another call, though its index does not say so: some servers give
    /// every call the index 0, or none.
    fn comes_after(&self, call: &Self) -> bool {
        match (self.id.as_str(), call.id.as_str()) {
            _ if self.name.is_empty() => false,
            ("", _) | (_, "") => {
                (self.arguments.starts_with('{') || self.name != call.name)
                    && json::value(call.arguments.as_bytes()).is_some()
            }
            (id, earlier) => id != earlier,
        }
    }

    fn extend(&mut self, piece: Self) {
        if self.id.is_empty() {
            self.id = piece.id;
        }
        // Some servers repeat the name so far in every piece.
        self.name += piece.name.strip_prefix(&self.name).unwrap_or(&piece.name);
        self.arguments += &piece.arguments;
    }
}
