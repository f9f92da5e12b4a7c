//! Environments, their rewards, the runner that rolls a policy out on them, and judges of recorded work.
//!
//! An [`Environment`] only describes a task. [`load`] builds one from what the user named, and
//! sees to it that no held-out prompt is among the training items.

mod bundled;
mod environment;
mod error;
mod hub;
mod items;
pub mod judge;
mod load;
mod number;
mod reward;
mod rollout;
mod source;
mod split;

pub use bundled::defaults;
pub use environment::{Environment, Item, RewardError, fingerprint};
pub use error::EnvError;
pub use load::{Loaded, Purpose, load};
pub use reward::Rule;
pub use rollout::{Attempt, Limits, Rollout, roll_out};
pub use source::Source;
pub use split::PromptKey;
