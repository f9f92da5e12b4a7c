//! Messages to Hermes's dialect.

use std::collections::VecDeque;

use clotho_chat::hermes::{CLOSE, OPEN, write_json};
use clotho_core::{Message, Role, ToolCall, Tools, split_thinking};
use serde::de::IgnoredAny;
use serde_json::{Deserializer, Value, json};

use super::escape::{escape, escape_json};
use super::{PREAMBLE, RESULT};

const HOW_TO_CALL: &str = r#"A call is a JSON object with this schema:
{"type": "object", "properties": {"name": {"type": "string"}, "arguments": {"type": "object"}}, "required": ["name", "arguments"]}
Put each call between tags of its own, like this:
<tool_call>
{"name": "function_name", "arguments": {"argument": "value"}}
</tool_call>"#;

/// The `conversations` of a row. The real system prompt follows the generated one, in the same turn.
pub fn write(messages: &[Message], tools: Option<&Tools>) -> Vec<Value> {
    let turn = |from, value: String| json!({ "from": from, "value": value });
    let (system, messages) = match messages {
        [first, rest @ ..] if first.role == Role::System => (format!("\n\n{}", escape(&first.content)), rest),
        _ => (String::new(), messages),
    };
    let tools = signatures(tools);
    let mut turns =
        vec![turn("system", format!("{PREAMBLE}\n<tools>\n{tools}\n</tools>\n{HOW_TO_CALL}{system}"))];
    let mut waiting = VecDeque::new();
    for run in messages.chunk_by(|a, b| a.role == Role::Tool && b.role == Role::Tool) {
        let message = &run[0];
        turns.push(match message.role {
            Role::System => turn("system", escape(&message.content)),
            Role::User => turn("human", escape(&message.content)),
            Role::Assistant => {
                waiting = message.tool_calls.iter().collect();
                turn("gpt", reply(message))
            }
            Role::Tool => {
                turn("tool", Vec::from_iter(run.iter().map(|it| result(it, &mut waiting))).join("\n"))
            }
        });
    }
    turns
}

fn signatures(tools: Option<&Tools>) -> String {
    let signature = |tool: Value| {
        let function = ["function", "custom"].iter().find_map(|key| tool.get(key)).unwrap_or(&tool);
        json!({
            "name": function.get("name").unwrap_or(&tool["type"]),
            "description": function["description"].as_str().unwrap_or_default(),
            "parameters": function.get("parameters").unwrap_or(&json!({})),
            "required": null,
        })
    };
    embed(&tools.map(Tools::schemas).into_iter().flatten().map(signature).collect())
}

fn reply(message: &Message) -> String {
    let scratchpad = || {
        let opened = message.content.trim_start().strip_prefix("<REASONING_SCRATCHPAD>")?;
        opened.split_once("</REASONING_SCRATCHPAD>").map(|(thinking, text)| (Some(thinking), text))
    };
    let (thinking, text) = match &message.reasoning {
        Some(reasoning) => (Some(reasoning.as_str()), message.content.as_str()),
        None => scratchpad().unwrap_or_else(|| split_thinking(&message.content)),
    };
    let mut lines = vec!["<think>".to_owned(), escape(thinking.unwrap_or_default().trim())];
    lines.extend(["</think>".to_owned(), escape(text.trim())]);
    for ToolCall { name, arguments, .. } in &message.tool_calls {
        lines.extend([OPEN.into(), embed(&json!({ "name": name, "arguments": arguments })), CLOSE.into()]);
    }
    lines.retain(|line| !line.is_empty());
    lines.join("\n")
}

/// A result with no id answers the first call that is still waiting.
fn result(message: &Message, waiting: &mut VecDeque<&ToolCall>) -> String {
    let id = message.tool_call_id.as_deref();
    let call =
        waiting.iter().position(|call| id.is_none_or(|id| id == call.id)).and_then(|at| waiting.remove(at));
    let (id, name) = (json!(id.unwrap_or_default()), json!(call.map_or("unknown", |call| &call.name)));
    let content = respaced(&message.content).unwrap_or_else(|| json!(message.content).to_string());
    let json = format!(r#"{{"tool_call_id": {id}, "name": {name}, "content": {content}}}"#);
    format!("{}\n{}\n{}", RESULT[0], escape_json(&json), RESULT[1])
}

/// A JSON list or object in the dialect's spacing. Parsing it into values would round long numbers.
fn respaced(text: &str) -> Option<String> {
    let mut rest = Some(text.trim_ascii()).filter(|text| text.starts_with(['{', '[']))?;
    serde_json::from_str::<IgnoredAny>(rest).ok()?;
    let mut json = String::with_capacity(rest.len());
    while let Some(first) = rest.chars().next() {
        let mut length = first.len_utf8();
        match first {
            '"' => {
                let mut strings = Deserializer::from_str(rest).into_iter::<String>();
                json += &Value::from(strings.next()?.ok()?).to_string();
                length = strings.byte_offset();
            }
            ',' | ':' => json.extend([first, ' ']),
            _ => json.push(first),
        }
        rest = rest[length..].trim_ascii_start();
    }
    Some(json)
}

fn embed(json: &Value) -> String {
    escape_json(&write_json(json))
}
