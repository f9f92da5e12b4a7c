//! The Hermes way of writing tool calls as text: `<tool_call>{"name": …, "arguments": …}</tool_call>`.

use clotho_core::{CallFormat, ToolCall};
use serde_json::{Value, json};

use crate::calls::{self, Parsed};

pub const OPEN: &str = "<tool_call>";
pub const CLOSE: &str = "</tool_call>";

/// A reply's text and its calls, as [`calls::parse`] divides them.
pub fn parse_calls(reply: &str) -> (String, Vec<ToolCall>) {
    let Parsed { text, calls, .. } = calls::parse(CallFormat::Hermes, reply, None);
    (text, calls)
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
