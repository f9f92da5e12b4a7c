//! Messages in OpenAI's chat form, which requests, replies, Hermes's rows and data files all share.

use serde_json::{Value, json};

use crate::{Message, Role, ToolCall};

/// The error says what is wrong with the message, and leaves saying where to the caller.
pub fn read_message(json: &Value) -> Result<Message, String> {
    let name = json["role"].as_str().ok_or("a message has no `role`")?;
    let role = read_role(name)
        .ok_or_else(|| format!("`{name}` is not a role; use system, user, assistant or tool"))?;
    let parts = json["content"].as_array().map_or(std::slice::from_ref(&json["content"]), Vec::as_slice);
    let (thought, said): (Vec<_>, Vec<_>) = parts.iter().partition(|part| is_thought(part));
    let mut message = Message::new(role, Vec::from_iter(said.into_iter().map(read_content)).join("\n"));
    if let (true, Some(refusal)) = (message.content.is_empty(), json["refusal"].as_str()) {
        message.content = refusal.to_owned();
    }
    let keyed = ["reasoning_content", "reasoning", "thinking"].iter().filter_map(|key| json[key].as_str());
    let thought = thought.into_iter().filter_map(|part| part.get("thinking").or(part.get("text")));
    let thought = Vec::from_iter(thought.map(read_content)).join("\n\n");
    message.reasoning = keyed.chain([&*thought]).find(|text| !text.trim().is_empty()).map(str::to_owned);
    let calls = json["tool_calls"].as_array().into_iter().flatten();
    let calls = calls.chain(json.get("function_call").filter(|call| call.is_object()));
    message.tool_calls = calls.map(read_call).collect();
    message.tool_call_id = json["tool_call_id"].as_str().filter(|id| !id.is_empty()).map(str::to_owned);
    Ok(message)
}

fn is_thought(part: &Value) -> bool {
    matches!(part["type"].as_str(), Some("thinking" | "redacted_thinking" | "reasoning"))
}

/// In any case, and by its usual other names.
pub fn read_role(name: &str) -> Option<Role> {
    Some(match name.trim().to_ascii_lowercase().as_str() {
        "system" | "developer" => Role::System,
        "user" | "human" => Role::User,
        "assistant" | "gpt" | "model" | "ai" | "bot" => Role::Assistant,
        "tool" | "function" | "observation" | "ipython" => Role::Tool,
        _ => return None,
    })
}

/// Text, or a list of parts in OpenAI's or Anthropic's form, one to a line. A part that is not text
/// becomes a note such as `[image: 1a2b3c4d]`, which differs as the part does.
pub fn read_content(json: &Value) -> String {
    match json {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(parts) => Vec::from_iter(parts.iter().map(read_content)).join("\n"),
        part => match (part["text"].as_str().or(part["refusal"].as_str()), part["type"].as_str()) {
            (Some(text), _) => text.to_owned(),
            (None, Some(kind)) => attachment(kind, part),
            (None, None) => part.to_string(),
        },
    }
}

fn attachment(kind: &str, part: &Value) -> String {
    // Clients move their cache marks from one request to the next.
    let fields = part.as_object().into_iter().flatten().filter(|(key, _)| *key != "cache_control");
    let mut digest = blake3::Hasher::new();
    fields.for_each(|(_, value)| _ = digest.update(value.to_string().as_bytes()));
    let kind = kind.trim_start_matches("input_").trim_end_matches("_url");
    format!("[{kind}: {}]", &digest.finalize().to_hex()[..8])
}

/// `{id, function: {name, arguments}}`, or flat.
pub fn read_call(json: &Value) -> ToolCall {
    let function = ["function", "custom"].iter().map(|key| &json[key]).find(|it| it.is_object());
    let function = function.unwrap_or(json);
    let arguments = ["arguments", "parameters", "input"].iter().find_map(|key| function.get(key));
    ToolCall {
        id: json["id"].as_str().or(json["call_id"].as_str()).unwrap_or_default().to_owned(),
        name: function["name"].as_str().unwrap_or_default().to_owned(),
        arguments: match arguments {
            None | Some(Value::Null) => json!({}),
            Some(Value::String(text)) => read_arguments(text),
            Some(other) => other.clone(),
        },
    }
}

/// Text that is not a JSON object is kept as it is, since it shows what the model got wrong.
pub fn read_arguments(text: &str) -> Value {
    match serde_json::from_str(text) {
        Ok(Value::Object(arguments)) => arguments.into(),
        _ if text.trim().is_empty() => json!({}),
        _ => text.into(),
    }
}

pub fn write_message(message: &Message) -> Value {
    let mut json = json!({ "role": message.role, "content": message.content });
    if let Some(reasoning) = &message.reasoning {
        json["reasoning_content"] = json!(reasoning);
    }
    if !message.tool_calls.is_empty() {
        json["tool_calls"] = message.tool_calls.iter().map(write_call).collect();
    }
    if let Some(id) = &message.tool_call_id {
        json["tool_call_id"] = json!(id);
    }
    json
}

pub fn write_call(ToolCall { id, name, arguments }: &ToolCall) -> Value {
    let arguments = arguments.as_str().map_or_else(|| arguments.to_string(), str::to_owned);
    json!({ "id": id, "type": "function", "function": { "name": name, "arguments": arguments } })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_survives_being_read_and_written() {
        let call = |arguments| json!({ "id": "c", "type": "function", "function": { "name": "f", "arguments": arguments } });
        let json = json!({
            "role": "assistant", "content": "é", "reasoning_content": "why",
            "tool_calls": [call(r#"{"b":1,"a":2}"#), call(r#"{"cut": "of"#)],
        });
        assert_eq!(write_message(&read_message(&json).unwrap()), json);
    }

    #[test]
    fn pictures_are_told_apart_and_not_kept() {
        let read = |url| {
            read_content(
                &json!([{ "type": "text", "text": "see" }, { "type": "image_url", "image_url": { "url": url } }]),
            )
        };
        assert!(read("data:one").starts_with("see\n[image: "));
        assert_ne!(read("data:one"), read("data:two"));
    }

    #[test]
    fn a_part_that_is_thinking_is_no_part_of_the_answer() {
        let text = |text| json!({ "type": "text", "text": text });
        for thought in [
            json!({ "type": "thinking", "thinking": "hm" }),
            json!({ "type": "thinking", "thinking": [text("hm")] }),
            json!({ "type": "reasoning", "text": "hm" }),
        ] {
            let content = json!([thought, { "type": "redacted_thinking", "data": "x" }, text("4")]);
            let message = read_message(&json!({ "role": "assistant", "content": content })).unwrap();
            assert_eq!((message.reasoning.as_deref(), message.content.as_str()), (Some("hm"), "4"));
        }
    }

    #[test]
    fn an_unknown_role_is_named() {
        assert!(read_message(&json!({ "role": "narrator" })).unwrap_err().contains("`narrator`"));
    }
}
