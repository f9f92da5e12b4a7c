//! Tools for templates that do not write them in the Hermes format: those that know no tools, such
//! as SmolLM2's, and those with a format of their own, whose calls we could not read.

use clotho_core::{Message, Role, ToolCall};
use serde_json::{Value, json};

use crate::hermes::{self, CLOSE, OPEN};
use crate::{Conversation, Template};

/// How a model comes to see tools, calls and results.
#[derive(Clone, Copy)]
pub(crate) enum ToolStyle {
    Template,
    /// As text in ordinary messages, with the instructions in one of this role.
    Spelt(Role),
}

impl ToolStyle {
    /// Goes by what the template does, since its source can mention tools and still drop them.
    pub fn of(template: &Template) -> Self {
        let render = |messages: &[Message], tools: &[Value]| {
            template.render(&Conversation { tools, ..Conversation::prompt(messages) }).unwrap_or_default()
        };
        let call = ToolCall { id: "123456789".into(), name: "probe".into(), arguments: json!({ "x": 1 }) };
        let properties = json!({ "x": { "type": "integer", "description": "A number." } });
        let tool = json!({ "type": "function", "function": {
            "name": call.name, "description": "THE_TOOL",
            "parameters": { "type": "object", "properties": properties, "required": ["x"] },
        }});
        let user = Message::new(Role::User, "Go.");
        let calling = Message { tool_calls: vec![call.clone()], ..Message::new(Role::Assistant, "") };
        let result = Message { tool_call_id: Some(call.id), ..Message::new(Role::Tool, "THE_RESULT") };
        let text = render(&[user.clone(), calling, result], &[tool]);
        let calls = hermes::parse_calls(&text).1;
        if calls.iter().any(|written| written.name == call.name && written.arguments == call.arguments)
            && text.contains("THE_TOOL")
            && text.contains("THE_RESULT")
        {
            Self::Template
        } else if render(&[Message::new(Role::System, "THE_RULES"), user], &[]).contains("THE_RULES") {
            Self::Spelt(Role::System)
        } else {
            Self::Spelt(Role::User)
        }
    }

    /// The conversation in plain messages, or `None` if the template can take it as it is.
    pub fn spell_out(self, Conversation { messages, tools, .. }: &Conversation) -> Option<Vec<Message>> {
        let uses_tools = |message: &Message| message.role == Role::Tool || !message.tool_calls.is_empty();
        let Self::Spelt(instructor) = self else { return None };
        if messages.is_empty() || (tools.is_empty() && !messages.iter().any(uses_tools)) {
            return None;
        }
        let mut plain = Vec::<Message>::new();
        for message in messages.iter().map(spell) {
            match plain.last_mut() {
                // Many templates insist that the user and the assistant take turns.
                Some(last) if (last.role, message.role) == (Role::User, Role::User) => {
                    last.content = format!("{}\n{}", last.content, message.content);
                }
                _ => plain.push(message),
            }
        }
        if !tools.is_empty() {
            let (first, instructions) = (&mut plain[0], instructions(tools));
            match (instructor, first.role) {
                (_, Role::System) => first.content = format!("{}\n\n{instructions}", first.content),
                (Role::User, Role::User) => first.content = format!("{instructions}\n\n{}", first.content),
                _ => plain.insert(0, Message::new(instructor, instructions)),
            }
        }
        Some(plain)
    }
}

/// The start of a call, to this tool or to any. It stops short of a space, which belongs to the next token.
pub fn call_opening(tool: Option<&str>) -> String {
    let name = tool.map(|name| format!(r#" {}, "arguments":"#, json!(name)));
    format!("{OPEN}\n{{\"name\":{}", name.unwrap_or_default())
}

fn instructions(tools: &[Value]) -> String {
    let schemas = Vec::from_iter(tools.iter().map(|tool| tool.get("function").unwrap_or(tool).to_string()));
    format!(
        "You can call these tools:\n<tools>\n{}\n</tools>\nTo call one, write:\n\
         {OPEN}\n{{\"name\": <tool name>, \"arguments\": <JSON object>}}\n{CLOSE}",
        schemas.join("\n")
    )
}

pub(crate) fn spell(message: &Message) -> Message {
    if message.role == Role::Tool {
        return Message::new(Role::User, format!("<tool_response>\n{}\n</tool_response>", message.content));
    }
    let text = Some(message.content.clone()).filter(|text| !text.is_empty());
    let parts = Vec::from_iter(text.into_iter().chain(message.tool_calls.iter().map(hermes::write_call)));
    Message { reasoning: message.reasoning.clone(), ..Message::new(message.role, parts.join("\n")) }
}
