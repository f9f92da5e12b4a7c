//! What is plainly wrong with a conversation, as far as its shape shows.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Finish, Message, Outcome, Role};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    Error,
    Cancelled,
    Truncated,
    Filtered,
    Empty,
    /// A call's arguments are not a JSON object.
    BadArguments,
    MissingResult,
    OrphanResult,
    /// It ends with a message that got no reply.
    Unanswered,
}

impl Fault {
    pub fn of_reply(reply: &Message, outcome: &Outcome) -> impl Iterator<Item = Self> {
        let ending = match outcome.finish_reason {
            Some(Finish::Error) => Some(Self::Error),
            Some(Finish::Cancelled) => Some(Self::Cancelled),
            Some(Finish::Length) => Some(Self::Truncated),
            Some(Finish::ContentFilter) => Some(Self::Filtered),
            _ => reply.is_empty().then_some(Self::Empty),
        };
        let garbled = reply.tool_calls.iter().any(|call| !call.arguments.is_object());
        ending.into_iter().chain(garbled.then_some(Self::BadArguments))
    }

    /// Pairs the calls of one reply with the messages that follow it.
    pub fn of_results(reply: Option<&Message>, after: &[Message]) -> impl Iterator<Item = Self> {
        let mut waiting = Vec::from_iter(reply.iter().flat_map(|reply| &reply.tool_calls));
        let mut orphan = false;
        for result in after.iter().filter(|message| message.role == Role::Tool) {
            // A result with no id answers the first call that is still waiting.
            match waiting.iter().position(|call| result.tool_call_id.as_ref().is_none_or(|id| *id == call.id))
            {
                Some(answered) => _ = waiting.remove(answered),
                None => orphan = true,
            }
        }
        let missing = (!waiting.is_empty()).then_some(Self::MissingResult);
        missing.into_iter().chain(orphan.then_some(Self::OrphanResult))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
