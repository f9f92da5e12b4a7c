//! Anthropic's Messages.

use std::collections::BTreeMap;

use clotho_core::{Message, Outcome, Role, Tools, Usage, openai};
use serde_json::{Map, Value};

use super::stream::{Fold, Stage};
use super::{Choice, Fields, add_reasoning, json, role_of, system_prompt, tool_result};

pub fn read_request(fields: &Fields) -> Result<(Vec<Message>, Option<Tools>), String> {
    let mut messages = Vec::from_iter(system_prompt(&fields.system));
    for message in fields.messages()? {
        match (role_of(message), &message["content"]) {
            (Role::Assistant, Value::Array(blocks)) => messages.push(read_assistant(blocks)),
            (role, Value::Array(blocks)) => {
                let (results, rest): (Vec<_>, Vec<_>) =
                    blocks.iter().partition(|block| block["type"] == "tool_result");
                messages.extend(
                    results.iter().map(|result| tool_result(&result["tool_use_id"], &result["content"])),
                );
                let said = Vec::from_iter(rest.into_iter().map(openai::read_content));
                messages.extend((!said.is_empty()).then(|| Message::new(role, said.join("\n"))));
            }
            (role, content) => messages.push(Message::new(role, openai::read_content(content))),
        }
    }
    Ok((messages, fields.nested_tools("input_schema")))
}

pub fn read_reply(reply: &Value) -> Option<Choice> {
    let outcome =
        Outcome { usage: read_usage(&reply["usage"]), ..Outcome::ended(reply["stop_reason"].as_str()) };
    Some(Choice { message: read_assistant(reply["content"].as_array()?), outcome })
}

/// Tools that the provider ran by itself are left out, as is thinking that it has encrypted.
fn read_assistant(blocks: &[Value]) -> Message {
    let mut message = Message::new(Role::Assistant, "");
    let mut after_text = false;
    for block in blocks {
        let text = block["text"].as_str().unwrap_or_default();
        // Citations cut one paragraph into several blocks.
        if !(after_text || text.is_empty() || message.content.is_empty()) {
            message.content.push('\n');
        }
        message.content += text;
        after_text = !text.is_empty();
        add_reasoning(&mut message, block["thinking"].as_str().unwrap_or_default());
        message.tool_calls.extend((block["type"] == "tool_use").then(|| openai::read_call(block)));
    }
    message
}

fn read_usage(usage: &Value) -> Option<Usage> {
    let cached_tokens = usage["cache_read_input_tokens"].as_u64();
    // Anthropic's `input_tokens` leave out what went into the cache or came from it.
    let uncounted = [cached_tokens, usage["cache_creation_input_tokens"].as_u64()].into_iter().flatten();
    Some(Usage {
        prompt_tokens: uncounted.fold(usage["input_tokens"].as_u64()?, u64::saturating_add),
        completion_tokens: usage["output_tokens"].as_u64().unwrap_or_default(),
        cached_tokens,
        reasoning_tokens: None,
    })
}

#[derive(Default)]
pub struct Events {
    message: Value,
    usage: Value,
    blocks: BTreeMap<u64, Value>,
}

impl Fold for Events {
    fn take(&mut self, event: &Value) -> Stage {
        let (index, delta) = (event["index"].as_u64().unwrap_or_default(), &event["delta"]);
        match event["type"].as_str().unwrap_or_default() {
            "message_start" => {
                json::update(&mut self.message, &event["message"]);
                json::update(&mut self.usage, &event["message"]["usage"]);
            }
            "content_block_start" => _ = self.blocks.insert(index, event["content_block"].clone()),
            "content_block_delta" => {
                let block = self.blocks.entry(index).or_insert_with(|| Map::new().into());
                json::append(block, "text", &delta["text"]);
                json::append(block, "thinking", &delta["thinking"]);
                // The text of the input takes the place of the empty object that opened the block.
                json::append(block, "input", &delta["partial_json"]);
            }
            "message_delta" => {
                json::update(&mut self.message, delta);
                json::update(&mut self.usage, &event["usage"]);
            }
            "message_stop" => return Stage::Ended,
            _ => {}
        }
        if self.message["stop_reason"].is_string() { Stage::Finished(1) } else { Stage::Open }
    }

    fn reply(&self) -> Value {
        let mut reply = self.message.clone();
        if reply.is_object() || !self.blocks.is_empty() {
            reply["content"] = self.blocks.values().cloned().collect();
            reply["usage"] = self.usage.clone();
        }
        reply
    }
}
