//! Replies from the local engine, as they are sampled, or from a Tinker server.
//!
//! [`Models`] turns a name into a [`Model`], which makes a prompt of an [`Order`] on the caller's
//! thread and hands it to the worker that owns the weights. [`Update`]s come back through a callback.

mod learner;
mod model;
mod models;
mod order;
mod relay;
mod reply;
mod text;
pub mod tinker;
mod worker;

use std::num::NonZero;

pub use clotho_engine::Nucleus;
pub use learner::{Answer, Learner, Question, Written};
pub(crate) use learner::{Office, Terms};
pub use model::{Model, Ticket};
pub use models::Models;
pub use order::{Dialogue, Input, Order, Raw, ToolChoice};
pub use reply::{Piece, Token, TokenOdds, Update};

use crate::AppError;
pub use crate::settings::BackendKind;

/// The settings of `serve` that concern the local engine.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub model: Option<String>,
    pub backend: BackendKind,
    pub threads: Option<NonZero<usize>>,
    pub kernels: Option<String>,
    /// In GB.
    pub max_memory: Option<f64>,
    /// The most tokens in a prompt and its reply.
    pub max_length: Option<usize>,
}

/// Why an order was not taken.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("there is no local model `{0}`; GET /v1/models lists those that exist")]
    NoModel(String),
    /// In OpenAI's words, from which agents learn the limit and shorten their history.
    #[error(
        "This model's maximum context length is {context} tokens. However, your messages resulted in \
         {prompt} tokens, which leaves none for a reply. Please reduce the length of the messages"
    )]
    TooLong { prompt: usize, context: usize },
    #[error("the model already has {0} replies to write; try again when some have ended")]
    Busy(usize),
    #[error(transparent)]
    App(#[from] AppError),
}
