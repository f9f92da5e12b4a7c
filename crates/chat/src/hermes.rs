//! The Hermes way of writing tool calls as text: `<tool_call>{"name": …, "arguments": …}</tool_call>`.

use clotho_core::{ToolCall, openai};
use serde_json::{Value, json};

pub const OPEN: &str = "<tool_call>";
pub const CLOSE: &str = "</tool_call>";

/// Divides a reply into its text and its calls, which have no ids yet. The last call may be left
/// unclosed. A block that is not a call stays in the text, and does not spoil the others.
pub fn parse_calls(reply: &str) -> (String, Vec<ToolCall>) {
    let (mut text, mut calls, mut rest) = (String::new(), Vec::new(), reply);
    while let Some((before, block)) = rest.split_once(OPEN) {
        text += before;
        rest = match call(block) {
            Some((call, after)) => {
                calls.push(call);
                text.truncate(text.trim_end().len());
                after
            }
            None => {
                text += OPEN;
                block
            }
        };
    }
    text += if calls.is_empty() { rest } else { rest.trim_end() };
    (text, calls)
}

/// The JSON says where it ends, so a closing tag inside an argument is only text.
fn call(block: &str) -> Option<(ToolCall, &str)> {
    let mut values = serde_json::Deserializer::from_str(block).into_iter::<Value>();
    let json = values.next()?.ok().filter(|json| json["name"].is_string())?;
    let after = block[values.byte_offset()..].trim_start();
    let after = after.strip_prefix(CLOSE).or(after.is_empty().then_some(after))?;
    Some((openai::read_call(&json), after))
}

pub fn write_call(ToolCall { name, arguments, .. }: &ToolCall) -> String {
    format!("{OPEN}\n{}\n{CLOSE}", write_json(&json!({ "name": name, "arguments": arguments })))
}

/// On one line, with the spaces that Python puts after commas and colons.
pub fn write_json(json: &Value) -> String {
    match json {
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(write_json)).join(", ")),
        Value::Object(fields) => {
            let fields = fields.iter().map(|(key, value)| format!("{}: {}", json!(key), write_json(value)));
            format!("{{{}}}", Vec::from_iter(fields).join(", "))
        }
        plain => plain.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(a: Value) -> ToolCall {
        ToolCall { id: String::new(), name: "add".into(), arguments: json!({ "a": a, "b": [1, 2] }) }
    }

    #[test]
    fn written_calls_read_back_even_with_tags_in_their_arguments() {
        let calls = vec![add(json!(1)), add(json!("</tool_call> <tool_call>"))];
        let reply = format!("Adding.\n{}\n{}\n", write_call(&calls[0]), write_call(&calls[1]));
        assert!(reply.contains(r#"{"name": "add", "arguments": {"a": 1, "b": [1, 2]}}"#));
        assert_eq!(parse_calls(&reply), ("Adding.".into(), calls));
    }

    #[test]
    fn a_broken_call_stays_text_and_the_last_may_be_unclosed() {
        let broken = "<tool_call>{oops}</tool_call>";
        let reply = format!("{broken}\n{}", write_call(&add(json!(1))).trim_end_matches(CLOSE));
        assert_eq!(parse_calls(&reply), (broken.into(), vec![add(json!(1))]));
    }
}
