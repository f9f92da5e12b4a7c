//! The tool loop, the tools, and the sandbox that they run in. Nothing here knows about rewards.
//!
//! An [`Agent`] is what all the rollouts of a task share. Each has an [`Episode`], which is its
//! conversation, and a [`Workspace`], where its tools act.

mod agent;
mod budget;
mod distribution;
mod episode;
pub mod sandbox;
pub mod tools;
mod workspace;

pub use agent::{Agent, AgentError, AgentSettings};
pub use budget::Budgets;
pub use distribution::Distribution;
pub use episode::{Ending, Episode, Next, ToolError};
pub use workspace::Workspace;
