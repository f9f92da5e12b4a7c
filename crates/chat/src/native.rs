//! A template's own way of writing tool calls, found by having it write one.

use std::collections::HashMap;

use clotho_core::{CallFormat, Message, Role, ToolCall};
use serde_json::{Value, json};

use crate::codec::Codec;
use crate::{ChatError, Conversation, Template, calls, hermes};

/// Llama's has no markers, so it comes last. GLM's two are read alike.
const FORMATS: [CallFormat; 9] = [
    CallFormat::Hermes,
    CallFormat::Qwen3Coder,
    CallFormat::Glm47,
    CallFormat::Longcat,
    CallFormat::Mistral,
    CallFormat::DeepseekV3,
    CallFormat::DeepseekV31,
    CallFormat::KimiK2,
    CallFormat::Llama3Json,
];
const TOOL: &str = "THE_TOOL";
const REQUEST: &str = "THE_REQUEST";
const NAME: &str = "the_name";
const KEY: &str = "the_key";
const RESULT: &str = "THE_RESULT";

pub(crate) struct Native {
    pub format: CallFormat,
    /// From a call's first marker to its name.
    pub before_name: String,
    /// From there to its arguments.
    pub after_name: String,
    /// From there to its result.
    pub before_result: String,
}

impl Native {
    pub fn of(template: &Template) -> Option<Self> {
        FORMATS.into_iter().find_map(|format| Self::writing(format, template))
    }

    fn writing(format: CallFormat, template: &Template) -> Option<Self> {
        let tools = [trial_tool()];
        let render = |messages: &[Message]| {
            template.render(&Conversation { tools: &tools, ..Conversation::prompt(messages) }).ok()
        };
        let call = ToolCall { id: "123456789".into(), name: NAME.into(), arguments: json!({ KEY: 1 }) };
        let result = Message { tool_call_id: Some(call.id.clone()), ..Message::new(Role::Tool, RESULT) };
        let [request, calling] = exchange(std::slice::from_ref(&call));
        let messages = adapt(format, &[request, calling, result]);
        let whole = render(&messages).filter(|whole| whole.contains(TOOL))?;
        let (turn, _) = whole.rsplit_once(REQUEST)?.1.split_once(RESULT)?;
        let written = from_first_call(format, turn);
        let parsed = Some(calls::parse(format, written, None)).filter(|it| it.malformed.is_empty());
        let read = parsed?.calls.pop()?;
        // Any format that wraps such an object would pass for Llama's, where it is the whole reply.
        let is_wrapped = || {
            let opened = render(&messages[..1]).and_then(|it| Some(it.rsplit_once(REQUEST)?.1.to_owned()));
            opened.is_none_or(|opened| opened.trim() != turn[..turn.len() - written.len()].trim())
        };
        if (read.name, read.arguments) != (call.name, call.arguments)
            || (format == CallFormat::Llama3Json && is_wrapped())
        {
            return None;
        }
        let (before_name, rest) = written.split_once(NAME)?;
        // A template may sort the keys, and then a call cannot be started with its name.
        let at = rest.find(KEY).and_then(|key| rest[..key].rfind(['{', '<']))?;
        let (after_name, before_result) = rest.split_at(at);
        Some(Self {
            format: if format == CallFormat::Glm47 && !after_name.is_empty() {
                CallFormat::Glm45
            } else {
                format
            },
            before_name: before_name.into(),
            after_name: after_name.trim_end_matches(' ').into(),
            before_result: before_result.into(),
        })
    }

    /// `None` if the template can take the messages as they are.
    pub fn adapt(&self, messages: &[Message]) -> Option<Vec<Message>> {
        let has_calls = messages.iter().any(|message| !message.tool_calls.is_empty());
        (has_calls && self.format != CallFormat::Hermes).then(|| adapt(self.format, messages))
    }

    /// The template's text from the first of these calls to the end of their turn, quoted for `codec`.
    pub fn write(&self, template: &Template, codec: &Codec, calls: &[ToolCall]) -> Result<String, ChatError> {
        let (messages, tools) = (adapt(self.format, &exchange(calls)), [trial_tool()]);
        let conversation = Conversation { messages: &messages, tools: &tools, ..Conversation::default() };
        let whole = template.render_inputs(&codec.quote(&conversation.inputs()), &conversation)?;
        let turn = whole.split_once(REQUEST).map_or(&*whole, |(_, turn)| turn);
        Ok(from_first_call(self.format, turn).to_owned())
    }
}

fn trial_tool() -> Value {
    let properties = json!({ KEY: { "type": "integer", "description": "A number." } });
    json!({ "type": "function", "function": {
        "name": NAME, "description": TOOL,
        "parameters": { "type": "object", "properties": properties, "required": [KEY] },
    }})
}

fn exchange(calls: &[ToolCall]) -> [Message; 2] {
    let calling = Message { tool_calls: calls.to_vec(), ..Message::new(Role::Assistant, "") };
    [Message::new(Role::User, REQUEST), calling]
}

fn from_first_call(format: CallFormat, turn: &str) -> &str {
    &turn[calls::before_calls(format, turn).len()..]
}

/// A history may come from any model, and templates refuse or garble what their own would not write.
fn adapt(format: CallFormat, messages: &[Message]) -> Vec<Message> {
    let (mut messages, mut ids, mut earlier) = (messages.to_vec(), HashMap::new(), 0);
    for message in &mut messages {
        for call in &mut message.tool_calls {
            let id = id_in(format, call, earlier);
            ids.insert(std::mem::replace(&mut call.id, id.clone()), id);
            earlier += 1;
            let is_tagged = matches!(format, CallFormat::Qwen3Coder | CallFormat::Glm45 | CallFormat::Glm47);
            if is_tagged && !call.arguments.is_object() {
                call.arguments = json!({ "arguments": call.arguments });
            }
        }
        if let Some(id) = &mut message.tool_call_id {
            *id = ids.get(id).unwrap_or(id).clone();
        }
        // Llama's template takes one call to a turn.
        if format == CallFormat::Llama3Json && message.tool_calls.len() > 1 {
            let write = |call: ToolCall| {
                hermes::write_json(&json!({ "name": call.name, "parameters": call.arguments }))
            };
            let calls = Vec::from_iter(message.tool_calls.drain(..).map(write)).join("; ");
            message.content = format!("{}\n{calls}", message.content).trim_start().to_owned();
        }
    }
    messages
}

fn id_in(format: CallFormat, ToolCall { id, name, .. }: &ToolCall, earlier: usize) -> String {
    match format {
        CallFormat::Mistral if id.len() != 9 || !id.bytes().all(|byte| byte.is_ascii_alphanumeric()) => {
            format!("call{:05}", earlier + 1)
        }
        // Its template writes the id and not the name.
        CallFormat::KimiK2 if !id.starts_with(&format!("functions.{name}:")) => {
            format!("functions.{name}:{earlier}")
        }
        _ => id.clone(),
    }
}
