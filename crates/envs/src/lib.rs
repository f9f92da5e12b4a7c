//! Environments, their rewards, the runner that rolls a policy out on them, and judges of recorded work.
//!
//! An [`Environment`] only describes a task. [`load`] builds one from what the user named, and
//! sees to it that no held-out prompt is among the training items.

mod bundled;
pub mod catalogue;
mod described;
mod environment;
mod error;
mod hub;
mod items;
pub mod judge;
mod load;
mod number;
mod profile;
pub mod python;
mod rated;
mod reward;
mod rollout;
mod rows;
mod services;
mod source;
mod split;

pub use clotho_agent::{Episode, Workspace};
pub use described::streamed::{Streamed, stream_items};
pub use environment::{Environment, Grade, Item, RewardError, fingerprint};
pub use error::EnvError;
pub use load::{Loaded, Purpose, defaults, load, profile};
pub use profile::{Field, Profile};
pub use rated::Rated;
pub use reward::{RewardName, Rule, closeness};
pub use rollout::{Attempt, Group, Limits, Rollout, roll_out, stream};
pub use services::{JudgeChoice, RewardModel, Services};
pub use source::{Source, slug};
pub use split::PromptKey;
