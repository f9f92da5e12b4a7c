//! Whatever turns messages into a reply.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{BackendError, Message, SampledToken, StopReason, TokenId, ToolCall, Tools, Usage};

pub trait Policy {
    /// One reply for each request, in order.
    fn reply(&mut self, requests: &[ReplyRequest<'_>]) -> Result<Vec<Reply>, PolicyError>;

    /// Like [`Policy::reply`], but a request that fails does not take the others with it.
    fn reply_each(&mut self, requests: &[ReplyRequest<'_>]) -> Vec<Result<Reply, PolicyError>> {
        match self.reply(requests) {
            Ok(replies) => replies.into_iter().map(Ok).collect(),
            Err(error) if requests.len() == 1 => vec![Err(error)],
            Err(_) => requests.chunks(1).flat_map(|alone| self.reply_each(alone)).collect(),
        }
    }

    /// Another handle to the same model, if its requests gain nothing from being sent together.
    fn fork(&self) -> Option<Box<dyn Policy + Send>> {
        None
    }
}

#[derive(Debug, thiserror::Error)]
pub enum PolicyError {
    /// The messages of the request at `index` cannot be put to this model.
    #[error("{reason}")]
    Prompt { index: usize, reason: String },
    #[error(transparent)]
    Backend(#[from] BackendError),
}

#[derive(Clone, Copy, Debug)]
pub struct ReplyRequest<'a> {
    pub messages: &'a [Message],
    pub tools: Option<&'a Tools>,
    /// How the last reply among the messages was drawn, so that the prompt can keep its tokens.
    pub after: Option<&'a Trace>,
    pub max_tokens: usize,
    /// The most tokens in the prompt and the reply together, for a policy that can count them.
    pub max_length: usize,
    /// Zero is greedy.
    pub temperature: f32,
    pub seed: u64,
    /// More fields for the request's body, if the policy is an endpoint.
    pub extra: Option<&'a Map<String, Value>>,
}

impl<'a> ReplyRequest<'a> {
    /// Greedy, and without tools.
    pub fn new(messages: &'a [Message], max_tokens: usize) -> Self {
        let max_length = usize::MAX;
        Self {
            messages,
            tools: None,
            after: None,
            max_tokens,
            max_length,
            temperature: 0.0,
            seed: 0,
            extra: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Reply {
    /// The whole turn, with any think tag that the template opened, and without the stop token.
    pub text: String,
    /// The calls that a server has already taken out of the text.
    pub calls: Vec<ToolCall>,
    /// How any that are still in it are written.
    pub format: CallFormat,
    pub stop: StopReason,
    /// Absent when the policy does not reveal its tokens.
    pub trace: Option<Trace>,
    /// Absent when it does not count them.
    pub usage: Option<Usage>,
}

impl Reply {
    pub fn new(text: impl Into<String>, stop: StopReason) -> Self {
        Self {
            text: text.into(),
            calls: Vec::new(),
            format: CallFormat::Hermes,
            stop,
            trace: None,
            usage: None,
        }
    }
}

/// The ways in which models write tool calls as text, by Hermes's names for their parsers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallFormat {
    #[serde(alias = "qwen")]
    Hermes,
    Longcat,
    Qwen3Coder,
    Mistral,
    #[serde(alias = "llama4_json")]
    Llama3Json,
    DeepseekV3,
    #[serde(rename = "deepseek_v3_1", alias = "deepseek_v31")]
    DeepseekV31,
    Glm45,
    Glm47,
    KimiK2,
}

/// Exactly what the model saw and drew. Training uses these ids, because decoding and encoding
/// again can change them.
#[derive(Clone, Debug, PartialEq)]
pub struct Trace {
    pub prompt: Vec<TokenId>,
    pub sampled: Vec<SampledToken>,
}

impl Trace {
    /// The prompt, and then what was drawn.
    pub fn tokens(&self) -> impl Iterator<Item = TokenId> {
        self.prompt.iter().copied().chain(self.sampled.iter().map(|token| token.id))
    }
}
