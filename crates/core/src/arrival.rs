//! The two forms in which a conversation reaches the store: a request at a time, or whole.

use jiff::Timestamp;

use crate::{Message, Outcome, Tools, TurnId, Verdict};

/// One request that `serve` saw, with what came back.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Exchange {
    /// The whole history, as the client sent it, system prompt first.
    pub messages: Vec<Message>,
    pub tools: Option<Tools>,
    /// The completion id of the reply that `messages` come after, when the provider keeps the history.
    pub follows: Option<String>,
    /// One for each choice. A request that failed has one, with whatever had arrived.
    pub answers: Vec<Answer>,
    /// `proxy`, `local` or `page`.
    pub source: String,
    pub tags: Vec<String>,
    /// The keys in the request's headers, to be redacted wherever they turn up. They are never stored.
    pub credentials: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Answer {
    pub id: TurnId,
    pub message: Message,
    pub outcome: Outcome,
}

/// A conversation from a file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Transcript {
    /// Its name where it came from, such as `hermes:20260505_165320_a00001`, by which it is known
    /// again after it has grown. Without one, it is known by its content.
    pub origin: Option<String>,
    /// `hermes`, `sharegpt`, `openai` and so on.
    pub source: String,
    pub title: Option<String>,
    pub tags: Vec<String>,
    pub tools: Option<Tools>,
    /// What its user saw, system prompt first.
    pub entries: Vec<Entry>,
    /// Lines that were rewound or retried, each from the first entry on. They become branches.
    pub abandoned: Vec<Vec<Entry>>,
    /// The row's label for the last reply.
    pub verdict: Option<Verdict>,
    /// A line that `entries` was preferred to, from the first entry on. The preference is between
    /// the first two replies at which they part.
    pub rejected: Option<Vec<Entry>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub message: Message,
    pub at: Option<Timestamp>,
    /// Read only for an assistant's message.
    pub outcome: Outcome,
}

impl From<Message> for Entry {
    fn from(message: Message) -> Self {
        Self { message, at: None, outcome: Outcome::default() }
    }
}
