//! A trajectory's own row: where its line ends, and the summary that follows from that.

use clotho_core::{Fault, Message, TrajectoryId, TurnId};
use jiff::Timestamp;
use rusqlite::{Connection, params};

use crate::sql::{Json, Sql, Time};
use crate::texts::{self, Setting};
use crate::turns::Node;
use crate::{Result, ratings, search};

/// What decides whether a conversation may join a trajectory.
pub(crate) struct State {
    pub head: Option<TurnId>,
    pub tail_length: usize,
    pub setting: Setting,
    pub has_origin: bool,
    pub updated: Timestamp,
}

pub(crate) fn state(db: &Connection, id: TrajectoryId) -> Result<State> {
    let (head, tail, system, tools, has_origin, Time(updated)): (Option<_>, u32, _, _, _, _) = db.the(
        "SELECT head, json_array_length(tail), system, tools, origin NOT NULL, updated
         FROM trajectories WHERE id = ?",
        [id.0],
    )?;
    let setting = Setting { system, tools };
    Ok(State { head: head.map(TurnId), tail_length: tail as usize, setting, has_origin, updated })
}

/// The turns that its user saw, from the first.
pub(crate) fn line(db: &Connection, id: TrajectoryId) -> Result<Vec<Node>> {
    Node::get(db, state(db, id)?.head)?.map_or(Ok(Vec::new()), |head| head.path(db))
}

pub(crate) fn create(db: &Connection, source: &str, title: &str, started: Timestamp) -> Result<TrajectoryId> {
    db.run(
        "INSERT INTO trajectories (source, title, started, updated) VALUES (?1, ?2, ?3, ?3)",
        (source, title, Time(started)),
    )?;
    Ok(TrajectoryId(db.last_insert_rowid()))
}

/// Makes the line that its user saw end with `head` and then `tail`.
pub(crate) fn end_at(
    db: &Connection,
    id: TrajectoryId,
    (head, tail): (Option<&Node>, &[Message]),
    setting: Setting,
    at: Timestamp,
) -> Result<()> {
    let mut totals = Node::totals_with(db, head, tail)?;
    let tail = texts::put_messages(db, tail)?;
    if !tail.is_empty() {
        totals.faults.insert(Fault::Unanswered);
        search::defer(db, id, &tail, None)?;
    }
    db.run(
        "UPDATE trajectories SET head = ?1, tail = ?2, system = ?3, tools = ?4, updated = max(updated, ?5),
             model = coalesce(?6, model), message_count = ?7, call_count = ?8, faults = ?9, inbox = ?1 NOT NULL
         WHERE id = ?10",
        params![
            head.map(|head| head.id.0),
            Json(tail),
            setting.system,
            setting.tools,
            Time(at),
            head.and_then(|head| head.outcome.model.as_deref()),
            totals.messages,
            totals.calls,
            Json(totals.faults),
            id.0,
        ],
    )?;
    match db.value::<bool>("SELECT 1 FROM ratings WHERE trajectory = ? LIMIT 1", [id.0])? {
        Some(_) => ratings::summarise(db, id),
        None => Ok(()),
    }
}

pub(crate) fn tag(db: &Connection, id: TrajectoryId, tags: &[String]) -> Result<()> {
    tags.iter().try_for_each(|tag| db.run("INSERT OR IGNORE INTO tags VALUES (?, ?)", (id.0, tag)).map(drop))
}

pub(crate) fn has_tags(db: &Connection, id: TrajectoryId, tags: &[String]) -> Result<bool> {
    let held = db.column::<String>("SELECT tag FROM tags WHERE trajectory = ?", [id.0])?;
    Ok(tags.iter().all(|tag| held.contains(tag)))
}
