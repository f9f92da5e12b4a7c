//! What is asked of a model.

use clotho_chat::{Chat, Conversation, Prompt};
use clotho_core::{Message, TokenId};
use clotho_engine::Nucleus;
use serde_json::{Map, Value};

use crate::{AppError, Result};

pub struct Order {
    pub input: Input,
    /// Replies to each prompt.
    pub n: usize,
    /// At least 1. What the context has left is the limit in any case.
    pub max_tokens: Option<usize>,
    pub temperature: f32,
    pub nucleus: Nucleus,
    pub seed: Option<u64>,
    /// None of them empty.
    pub stop: Vec<String>,
    /// These end a reply, as the model's own do.
    pub stop_tokens: Vec<TokenId>,
    /// Whether to give the ids that were drawn.
    pub returns_ids: bool,
    /// Whether to give log-probs, and for how many of the likeliest tokens besides.
    pub logprobs: Option<usize>,
}

pub enum Input {
    Dialogue(Dialogue),
    /// Prompts to continue, with no template.
    Raw(Vec<Raw>),
}

pub enum Raw {
    Text(String),
    Tokens(Vec<TokenId>),
}

pub struct Dialogue {
    pub messages: Vec<Message>,
    /// As in OpenAI's `tools`.
    pub tools: Vec<Value>,
    pub tool_choice: ToolChoice,
    pub parallel_calls: bool,
    /// For templates that have the switch, such as Qwen3's.
    pub thinking: Option<bool>,
}

pub enum ToolChoice {
    None,
    Auto,
    Required,
    Named(String),
}

impl Input {
    pub(super) fn prompts(&self, chat: &Chat) -> Result<Vec<Prompt>> {
        let prompt = |raw: &Raw| {
            let tokens = match raw {
                Raw::Text(text) => chat.encode_raw(text)?,
                Raw::Tokens(tokens) => tokens.clone(),
            };
            Ok(Prompt { tokens, opening: String::new() })
        };
        match self {
            Self::Dialogue(dialogue) => Ok(vec![dialogue.prompt(chat)?]),
            Self::Raw(prompts) => prompts.iter().map(prompt).collect(),
        }
    }
}

impl Dialogue {
    /// The most calls that a reply may make.
    pub(super) fn most_calls(&self) -> usize {
        match (self.offered(), &self.tool_choice, self.parallel_calls) {
            ([], ..) => 0,
            (_, ToolChoice::Named(_), _) | (.., false) => 1,
            _ => usize::MAX,
        }
    }

    fn offered(&self) -> &[Value] {
        if let ToolChoice::None = self.tool_choice { &[] } else { &self.tools }
    }

    /// A call is required by writing its start for the model.
    fn prompt(&self, chat: &Chat) -> Result<Prompt> {
        let names = Vec::from_iter(self.tools.iter().filter_map(|tool| tool["function"]["name"].as_str()));
        let variables = Map::from_iter(self.thinking.map(|on| ("enable_thinking".into(), on.into())));
        let conversation =
            Conversation { tools: self.offered(), variables, ..Conversation::prompt(&self.messages) };
        Ok(match (&self.tool_choice, &names[..]) {
            (ToolChoice::None | ToolChoice::Auto, _) => chat.prepare(&conversation, ""),
            (ToolChoice::Required, [only]) => chat.prepare_call(&conversation, Some(only)),
            (ToolChoice::Required, [_, ..]) => chat.prepare_call(&conversation, None),
            (ToolChoice::Named(name), _) if names.contains(&name.as_str()) => {
                chat.prepare_call(&conversation, Some(name))
            }
            _ => return Err(AppError::Input("`tool_choice` asks for a tool that is not in `tools`".into())),
        }?)
    }
}
