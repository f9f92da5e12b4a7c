//! Whatever turns messages into a reply.

use crate::{BackendError, Message, SampledToken, StopReason, TokenId};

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
    pub max_tokens: usize,
    /// Zero is greedy.
    pub temperature: f32,
    pub seed: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Reply {
    /// The whole turn, with any think tag that the template opened, and without the stop token.
    pub text: String,
    pub stop: StopReason,
    /// Absent when the policy does not reveal its tokens.
    pub trace: Option<Trace>,
}

/// Exactly what the model saw and drew. Training uses these ids, because decoding and encoding
/// again can change them.
#[derive(Clone, Debug, PartialEq)]
pub struct Trace {
    pub prompt: Vec<TokenId>,
    pub sampled: Vec<SampledToken>,
}
