//! Which sessions are one conversation. Compression may end a session and carry on in a child, but
//! subagents and branches are children too.

use std::collections::HashMap;

use serde_json::Value;

use super::text;
use crate::row::{number, unfold};

pub(super) struct Header {
    pub id: String,
    pub parent: Option<String>,
    /// `cli`, `telegram` and so on.
    pub source: Option<String>,
    pub was_compressed: bool,
    started: f64,
    ended: Option<f64>,
    /// The session that delegated to it, or that it branched from. A continuation may inherit this.
    forked_from: Option<String>,
    /// Whether its release of Hermes fills in `forked_from`.
    marks_forks: bool,
}

impl Header {
    pub fn read(row: &Value) -> Self {
        let config = unfold(row["model_config"].clone());
        Self {
            id: text(&row["id"]).unwrap_or_else(|| row["id"].to_string()),
            parent: text(&row["parent_session_id"]),
            source: text(&row["source"]),
            was_compressed: row["end_reason"] == "compression",
            started: number(&row["started_at"]).unwrap_or_default(),
            ended: number(&row["ended_at"]),
            forked_from: text(&config["_branched_from"]).or_else(|| text(&config["_delegate_from"])),
            marks_forks: row.get("rewind_count").is_some(),
        }
    }

    pub fn is_offshoot(&self) -> bool {
        self.forked_from.is_some() && self.forked_from == self.parent
    }

    fn may_continue(&self, parent: &Self) -> bool {
        let is_subagent = matches!(self.source.as_deref(), Some("subagent" | "tool"));
        let is_fork = self.forked_from.is_some() && self.forked_from != parent.forked_from
            || is_subagent && self.source != parent.source;
        parent.was_compressed && !is_fork && (self.marks_forks || !self.overlaps(parent))
    }

    /// In older releases, only this tells a subagent from a continuation.
    fn overlaps(&self, parent: &Self) -> bool {
        parent.ended.is_some_and(|ended| self.started < ended)
    }
}

/// Divides sessions, by their positions, into chains that each begin at a root. The oldest is first,
/// and every session is in exactly one.
pub(super) fn chains(headers: &[&Header]) -> Vec<Vec<usize>> {
    let positions: HashMap<_, _> = headers.iter().enumerate().map(|(at, it)| (&it.id, at)).collect();
    let mut by_age = Vec::from_iter(0..headers.len());
    by_age.sort_by(|&a, &b| headers[a].started.total_cmp(&headers[b].started));

    let mut next = vec![None; headers.len()];
    for &child in &by_age {
        let Some(&parent) = headers[child].parent.as_ref().and_then(|id| positions.get(id)) else { continue };
        let overlaps = |at: usize| headers[at].overlaps(headers[parent]);
        let is_likelier = next[parent].is_none_or(|rival| overlaps(rival) && !overlaps(child));
        if headers[child].may_continue(headers[parent]) && is_likelier {
            next[parent] = Some(child);
        }
    }

    // Continuations come last, and start a chain only if their parents form a circle.
    let mut continues = vec![false; headers.len()];
    next.iter().flatten().for_each(|&child| continues[child] = true);
    by_age.sort_by_key(|&at| continues[at]);
    let mut taken = vec![false; headers.len()];
    let chain = |root| {
        let onward = std::iter::successors(Some(root), |&at| next[at]);
        Vec::from_iter(onward.take_while(|&at| !std::mem::replace(&mut taken[at], true)))
    };
    by_age.into_iter().map(chain).filter(|chain| !chain.is_empty()).collect()
}
