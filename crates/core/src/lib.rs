//! Clotho's vocabulary as plain types, and the two seams that every method is written against:
//! [`Backend`] deals in token ids, [`Policy`] in messages. Nothing here does any I/O.

mod backend;
mod interrupt;
mod message;
mod policy;
mod rng;

pub use backend::{
    Adam, Backend, BackendError, Datum, Loss, LossOutput, Sample, SampleRequest, SampledToken, Scored,
    StopReason, TokenId, Weights,
};
pub use interrupt::Interrupt;
pub use message::{Message, Role, ToolCall};
pub use policy::{Policy, PolicyError, Reply, ReplyRequest, Trace};
pub use rng::Rng;
