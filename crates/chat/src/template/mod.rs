//! Chat templates, rendered to the same text as transformers gives.

mod conversation;
mod dialect;
mod json;
mod python;

use std::error::Error;

use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind};
use serde_json::{Map, Value};

pub use self::conversation::Conversation;
use self::dialect::Refusal;
use crate::ChatError;

const DEFAULT: &str = "chat_template";
const FOR_TOOLS: &str = "tool_use";

/// A unit of fuel pays for one instruction, or for 64 bytes that are made or written.
const BASE_FUEL: u64 = 1_000_000;
/// Enough for a template that looks through thousands of messages for each one.
const FUEL_PER_VALUE: u64 = 10_000;

pub struct Template {
    environment: Environment<'static>,
    has_tool_variant: bool,
    named_tokens: Map<String, Value>,
}

impl Template {
    /// A template on its own. Pass `bos_token` and the like in [`Conversation::variables`].
    pub fn new(source: &str) -> Result<Self, ChatError> {
        Self::of_model(source, None, Map::new())
    }

    pub(crate) fn of_model(
        source: &str,
        for_tools: Option<&str>,
        named_tokens: Map<String, Value>,
    ) -> Result<Self, ChatError> {
        let sources = [(DEFAULT, source)].into_iter().chain(for_tools.map(|source| (FOR_TOOLS, source)));
        let environment = dialect::compile(sources).map_err(|error| ChatError::Syntax(error.to_string()))?;
        Ok(Self { environment, has_tool_variant: for_tools.is_some(), named_tokens })
    }

    pub fn render(&self, conversation: &Conversation) -> Result<String, ChatError> {
        self.render_inputs(&conversation.inputs(), conversation)
    }

    /// Renders with `inputs` in place of [`Conversation::inputs`].
    pub(crate) fn render_inputs(
        &self,
        inputs: &Value,
        conversation: &Conversation,
    ) -> Result<String, ChatError> {
        if conversation.messages.is_empty() {
            return Err(ChatError::Empty);
        }
        let mut context = self.named_tokens.clone();
        context.extend(conversation.variables.clone());
        context.extend(inputs.as_object().cloned().unwrap_or_default());
        context.insert("add_generation_prompt".into(), conversation.add_generation_prompt.into());

        let name = if self.has_tool_variant && !conversation.tools.is_empty() { FOR_TOOLS } else { DEFAULT };
        let mut environment = self.environment.clone();
        environment.set_fuel(Some(BASE_FUEL + fuel_for(inputs)));
        let rendered = environment.get_template(name).and_then(|template| template.render(Serde(&context)));
        rendered.map_err(|error| match refusal(&error) {
            Some(Refusal(reason)) => ChatError::Refused(reason.clone()),
            None if error.kind() == ErrorKind::OutOfFuel => ChatError::Runaway,
            None => ChatError::Render(error.to_string()),
        })
    }
}

fn fuel_for(input: &Value) -> u64 {
    FUEL_PER_VALUE
        + match input {
            Value::String(text) => text.len() as u64,
            Value::Array(items) => items.iter().map(fuel_for).sum(),
            Value::Object(fields) => fields.values().map(fuel_for).sum(),
            _ => 0,
        }
}

fn refusal<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a Refusal> {
    error.downcast_ref().or_else(|| refusal(error.source()?))
}
