//! The parts of a conversation.

use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub role: Role,
    pub content: String,
    /// An assistant's thinking, apart from its answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reasoning: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    /// The call that a tool message answers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool_call_id: Option<String>,
}

impl Message {
    pub fn new(role: Role, content: impl Into<String>) -> Self {
        Self { role, content: content.into(), reasoning: None, tool_calls: Vec::new(), tool_call_id: None }
    }

    /// Whether it neither says nor does anything. Thinking alone is no answer.
    pub fn is_empty(&self) -> bool {
        self.tool_calls.is_empty() && split_thinking(&self.content).1.trim().is_empty()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    System,
    User,
    Assistant,
    Tool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// An object, or the very text that the model wrote if that was not a JSON object.
    pub arguments: Value,
}

/// The tools on offer, as the JSON text of OpenAI's `tools` array. An agent sends the same 50 KB of
/// them with every request, so they stay text until somebody needs to look inside.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tools(pub(crate) Arc<str>);

impl Tools {
    /// `None` if there are none.
    pub fn new(schemas: &[Value]) -> Option<Self> {
        (!schemas.is_empty()).then(|| Self(Value::from(schemas).to_string().into()))
    }

    /// `None` unless it is an array with something in it.
    pub fn from_json(json: &RawValue) -> Option<Self> {
        let inside = json.get().strip_prefix('[')?.trim_start();
        (!inside.starts_with(']')).then(|| Self(json.get().into()))
    }

    pub fn json(&self) -> &str {
        &self.0
    }

    pub fn schemas(&self) -> Vec<Value> {
        serde_json::from_str(&self.0).unwrap_or_default()
    }
}

impl Serialize for Tools {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.schemas().serialize(serializer)
    }
}

/// Divides a reply into the thinking that opens it, if there is any, and the answer. A think block
/// that was never closed leaves no answer.
pub fn split_thinking(text: &str) -> (Option<&str>, &str) {
    let Some(opened) = text.trim_start().strip_prefix("<think>") else { return (None, text) };
    let (thinking, answer) = opened.split_once("</think>").unwrap_or((opened, ""));
    (Some(thinking.trim()).filter(|thinking| !thinking.is_empty()), answer.trim_start())
}
