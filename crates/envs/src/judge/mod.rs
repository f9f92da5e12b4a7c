//! Judges of recorded conversations. They read the line that the user saw, up to its last reply.

mod exhibit;
mod reviewer;
mod rules;
#[cfg(test)]
mod tests;

use clotho_core::{Message, PolicyError, Trajectory, TurnId, Verdict};

pub use self::reviewer::{Reviewer, Rubric};
pub use self::rules::Rules;

/// A conversation as a judge sees it, in about `room` bytes.
pub(crate) fn show(messages: &[Message], room: usize) -> String {
    exhibit::exhibit(&exhibit::sampled(messages), room)
}

pub trait Judge {
    /// One ruling for each trajectory, in order.
    fn judge(&mut self, trajectories: &[Trajectory]) -> Vec<Ruling>;
}

/// Only the first two of these are ratings.
#[derive(Debug)]
pub enum Ruling {
    /// Of the whole line.
    Rated {
        verdict: Verdict,
        note: String,
    },
    /// These turns are bad, each for its reason. Nothing is said of the others.
    Blamed(Vec<(TurnId, String)>),
    /// The agent is in the middle of its tool calls, or has not replied yet.
    Unfinished,
    /// It is not for this judge to say.
    Abstained,
    /// What the model did in place of giving a verdict.
    Unreadable(String),
    Failed(PolicyError),
}

fn is_unfinished(trajectory: &Trajectory) -> bool {
    trajectory.turns.last().is_none_or(|turn| !turn.reply.tool_calls.is_empty())
}
