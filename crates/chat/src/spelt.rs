//! Tools as text in ordinary messages, in the Hermes format. This is for templates that know no tools,
//! such as SmolLM2's, and for those whose calls we could not read.

use clotho_core::{Message, Role};
use serde_json::Value;

use crate::Conversation;
use crate::hermes::{self, CLOSE, OPEN};

/// The conversation in plain messages, with the instructions in one of the role `instructor`. `None` if
/// it has nothing to do with tools.
pub(crate) fn spell_out(
    instructor: Role,
    Conversation { messages, tools, .. }: &Conversation,
) -> Option<Vec<Message>> {
    let uses_tools = |message: &Message| message.role == Role::Tool || !message.tool_calls.is_empty();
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
