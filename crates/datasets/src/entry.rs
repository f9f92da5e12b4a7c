//! One message of a file, with the fields that OpenAI's form and ShareGPT may both give it.

use clotho_core::{Entry, Outcome, openai};
use serde_json::Value;

use crate::row::{number, unfold};

/// `turn` is an object. The error leaves saying which one to the caller.
pub(crate) fn read(mut turn: Value) -> Result<Entry, String> {
    if let Some(calls) = turn.get_mut("tool_calls").filter(|calls| !calls.is_null()) {
        *calls = unfold(calls.take());
        if !calls.is_array() && *calls != "" {
            return Err("its `tool_calls` are not a JSON list".into());
        }
    }
    let content = ["content", "value", "text"].iter().find_map(|key| turn.get_mut(key).map(Value::take));
    let is_silent = content.is_none();
    turn["content"] = content.unwrap_or_default();
    let mut parts = turn["content"].as_array().into_iter().flatten();
    if parts.any(|part| part["type"] == "tool_use" || part["type"] == "tool_result") {
        return Err("it has tool blocks in Anthropic's form, and only OpenAI's `tool_calls` are read".into());
    }
    let mut entry = Entry::from(openai::read_message(&turn)?);
    if is_silent && entry.message.is_empty() {
        return Err("it has no `content` or `value`".into());
    }
    entry.outcome = Outcome::ended(turn["finish_reason"].as_str());
    entry.outcome.masked = number(&turn["weight"]) == Some(0.0);
    Ok(entry)
}
