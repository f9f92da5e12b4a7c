//! Clotho's vocabulary as plain types, and the two seams that every method is written against:
//! [`Backend`] deals in token ids, [`Policy`] in messages. Nothing here does any I/O.

mod arrival;
mod backend;
mod crowding;
mod fault;
mod id;
mod interrupt;
mod message;
pub mod openai;
mod outcome;
mod policy;
mod rating;
mod redact;
mod rng;
mod trajectory;

pub use arrival::{Answer, Entry, Exchange, Transcript};
pub use backend::{
    Adam, Backend, BackendError, Critic, Datum, Linear, Loss, LossForm, LossOutput, Sample, SampleRequest,
    SampledToken, Scored, StopReason, TokenId, Weights,
};
pub use crowding::{MOST_VALUES, is_crowded};
pub use fault::Fault;
pub use id::{TrajectoryId, TurnId};
pub use interrupt::Interrupt;
pub use message::{Message, Role, ToolCall, Tools, split_thinking};
pub use outcome::{Finish, Outcome, Usage};
pub use policy::{CallFormat, Policy, PolicyError, Reply, ReplyRequest, Trace};
pub use rating::{Preference, Rater, Rating, Scope, Verdict};
pub use redact::Redactor;
pub use rng::Rng;
pub use trajectory::{Setup, Summary, Trajectory, Turn};
