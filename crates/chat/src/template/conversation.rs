use clotho_core::{Message, ToolCall};
use serde_json::{Map, Value, json};

/// What a template is given.
#[derive(Clone, Debug, Default)]
pub struct Conversation<'a> {
    pub messages: &'a [Message],
    /// JSON schemas, as in OpenAI's `tools`.
    pub tools: &'a [Value],
    /// Whether to end with the start of an assistant's turn.
    pub add_generation_prompt: bool,
    /// Switches such as `enable_thinking`. They override the model's named tokens.
    pub variables: Map<String, Value>,
}

impl<'a> Conversation<'a> {
    /// Messages that await a reply.
    pub fn prompt(messages: &'a [Message]) -> Self {
        Self { messages, add_generation_prompt: true, ..Self::default() }
    }

    /// The variables that carry other people's text, in the shape that templates expect.
    pub(crate) fn inputs(&self) -> Value {
        json!({
            "messages": self.messages.iter().map(message).collect::<Value>(),
            // Templates test `tools is none`, which an empty list would fail.
            "tools": (!self.tools.is_empty()).then_some(self.tools),
            "documents": null,
        })
    }
}

/// Unused keys are left out, as templates ask whether a key is there.
fn message(message: &Message) -> Value {
    let mut dict = json!({ "role": message.role, "content": message.content });
    if let Some(reasoning) = &message.reasoning {
        dict["reasoning_content"] = json!(reasoning);
        // The name that gpt-oss reads; transformers fills in both.
        dict["thinking"] = json!(reasoning);
    }
    if !message.tool_calls.is_empty() {
        dict["tool_calls"] = message.tool_calls.iter().map(tool_call).collect();
    }
    if let Some(id) = &message.tool_call_id {
        dict["tool_call_id"] = json!(id);
    }
    dict
}

fn tool_call(ToolCall { id, name, arguments }: &ToolCall) -> Value {
    json!({ "id": id, "type": "function", "function": { "name": name, "arguments": arguments } })
}
