//! The output of `hermes sessions export`: a session to a row, newest first.

use std::collections::VecDeque;

use clotho_core::Transcript;
use serde_json::{Map, Value};

use super::{Session, Stored, lineage, transcript};
use crate::Flaw;
use crate::row::unfold;

/// A session that may be part of a longer conversation is held until the file ends.
#[derive(Default)]
pub(crate) struct Exports {
    held: Vec<Session>,
    joined: VecDeque<Vec<Session>>,
}

impl Exports {
    pub fn recognises(row: &Map<String, Value>) -> bool {
        ["id", "started_at", "message_count", "messages"].iter().all(|column| row.contains_key(*column))
    }

    /// `None` if the session is empty, or is held.
    pub fn read(&mut self, mut row: Map<String, Value>) -> Result<Option<Transcript>, Flaw> {
        // Asked for a whole lineage, Hermes puts its sessions in one row.
        if let Some(Value::Array(segments)) = row.remove("segments").map(unfold) {
            return segments.into_iter().map(session).collect::<Result<_, _>>().map(transcript);
        }
        let session = session(row.into())?;
        let header = &session.header;
        if header.was_compressed || header.parent.is_some() && !header.is_offshoot() {
            self.held.push(session);
            return Ok(None);
        }
        Ok(transcript(vec![session]))
    }

    pub fn next_held(&mut self) -> Option<Transcript> {
        let headers = Vec::from_iter(self.held.iter().map(|session| &session.header));
        let chains = lineage::chains(&headers);
        let mut held = Vec::from_iter(self.held.drain(..).map(Some));
        let sessions = |chain: Vec<usize>| chain.into_iter().filter_map(|at| held[at].take()).collect();
        self.joined.extend(chains.into_iter().map(sessions));
        std::iter::from_fn(|| self.joined.pop_front()).find_map(transcript)
    }
}

fn session(mut row: Value) -> Result<Session, Flaw> {
    let broken = |cause| Flaw::new(cause, "export the session again");
    let Some(Value::Array(messages)) = row.get_mut("messages").map(Value::take).map(unfold) else {
        return Err(broken("the session's messages are not a JSON list".into()));
    };
    let messages = messages.into_iter().filter_map(|row| Stored::read(row).transpose());
    if let Some(prompt) = row.get_mut("system_prompt").map(Value::take) {
        row["system"] = prompt;
    }
    Ok(Session::new(&row, messages.collect::<Result<_, _>>().map_err(broken)?))
}
