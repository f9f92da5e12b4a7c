//! Hermes Agent's sessions, from its `state.db` or from `hermes sessions export`. Both give the same
//! rows, and so the same transcript under the same origin.

mod database;
mod exports;
mod line;
mod lineage;
mod stored;

use clotho_core::{Entry, Message, Role, Transcript};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

pub(crate) use database::Database;
pub(crate) use exports::Exports;
use line::Untangled;
use lineage::Header;
use stored::Stored;

struct Session {
    header: Header,
    title: Option<String>,
    system: Option<String>,
    messages: Vec<Stored>,
}

impl Session {
    /// `row` is from the table of sessions, with its system prompt under `system`.
    fn new(row: &Value, mut messages: Vec<Stored>) -> Self {
        let replies = messages.iter_mut().filter(|stored| stored.entry.message.role == Role::Assistant);
        replies.for_each(|reply| reply.entry.outcome.model = text(&row["model"]));
        Self { header: Header::read(row), title: text(&row["title"]), system: text(&row["system"]), messages }
    }
}

/// Joins a session and those that carried it on. `None` if nothing was ever said in them.
fn transcript(sessions: Vec<Session>) -> Option<Transcript> {
    let root = sessions.first()?;
    let origin = Some(format!("hermes:{}", root.header.id));
    let (title, platform) = (root.title.clone(), root.header.source.clone());
    let system = sessions.iter().rev().find_map(|session| session.system.as_ref());
    let system = system.map(|prompt| Entry::from(Message::new(Role::System, prompt)));

    let keeps_retries = platform.as_deref() == Some("cli");
    let Untangled { seen, abandoned, has_guessed } =
        line::untangle(sessions.into_iter().map(|session| session.messages), keeps_retries);
    let prompted = |line| system.iter().cloned().chain(line).collect();
    (!seen.is_empty() || !abandoned.is_empty()).then(|| Transcript {
        origin,
        source: "hermes".into(),
        title,
        tags: platform.into_iter().chain(has_guessed.then(|| "inferred-retry".into())).collect(),
        entries: prompted(seen),
        abandoned: abandoned.into_iter().map(prompted).collect(),
        ..Transcript::default()
    })
}

pub(crate) fn unix_time(seconds: f64) -> Option<Timestamp> {
    Timestamp::from_duration(SignedDuration::try_from_secs_f64(seconds).ok()?).ok()
}

fn text(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.trim().is_empty()).map(str::to_owned)
}
