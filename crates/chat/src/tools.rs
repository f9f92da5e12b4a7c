//! How a model comes to see tools, calls and results.

use clotho_core::{CallFormat, Message, Role};
use serde_json::json;

use crate::hermes::OPEN;
use crate::native::Native;
use crate::{Conversation, Template, spelt};

pub(crate) enum ToolStyle {
    /// As its template writes them.
    Native(Native),
    /// As text in ordinary messages, with the instructions in one of this role.
    Spelt(Role),
}

impl ToolStyle {
    /// Goes by what the template does, since its source can mention tools and still drop them.
    pub fn of(template: &Template) -> Self {
        Native::of(template).map(Self::Native).unwrap_or_else(|| {
            let messages = [Message::new(Role::System, "THE_RULES"), Message::new(Role::User, "Go.")];
            let text = template.render(&Conversation::prompt(&messages)).unwrap_or_default();
            Self::Spelt(if text.contains("THE_RULES") { Role::System } else { Role::User })
        })
    }

    pub fn native(&self) -> Option<&Native> {
        if let Self::Native(native) = self { Some(native) } else { None }
    }

    /// Calls `render` with the conversation in a form that the template can take.
    pub fn with_adapted<T>(&self, conversation: &Conversation, render: impl FnOnce(&Conversation) -> T) -> T {
        let (messages, tools) = match self {
            Self::Native(native) => (native.adapt(conversation.messages), conversation.tools),
            Self::Spelt(instructor) => (spelt::spell_out(*instructor, conversation), &[][..]),
        };
        match messages {
            Some(messages) => render(&Conversation { messages: &messages, tools, ..conversation.clone() }),
            None => render(conversation),
        }
    }

    /// The start of a call, to this tool or to any. It stops short of what may share a token with the
    /// model's next word.
    pub fn call_opening(&self, tool: Option<&str>) -> String {
        let hermes = format!("{OPEN}\n{{\"name\": \"");
        let (before, after) = match self {
            Self::Native(native) => (&*native.before_name, &*native.after_name),
            Self::Spelt(_) => (&*hermes, "\", \"arguments\":"),
        };
        match (tool, before.strip_suffix('"').zip(after.strip_prefix('"'))) {
            (None, _) => before.trim_end_matches([' ', '"', '=', '.']).to_owned(),
            (Some(name), None) => format!("{before}{name}{after}"),
            (Some(name), Some((before, after))) => format!("{before}{}{after}", json!(name)),
        }
    }
}

impl Template {
    /// The format in which it writes calls, if that is a known one and it shows tools and results too.
    pub fn call_format(&self) -> Option<CallFormat> {
        Native::of(self).map(|native| native.format)
    }
}
