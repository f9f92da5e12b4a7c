//! From an id to a whole trajectory.

use std::collections::BTreeMap;

use clotho_core::{Setup, Summary, Trajectory, TrajectoryId, Turn, TurnId};
use rusqlite::Connection;

use crate::sql::{Json, Sql, Time};
use crate::texts::{self, Setting};
use crate::turns::Node;
use crate::{Result, Store, StoreError, pairs, ratings};

pub(crate) struct Target {
    pub trajectory: TrajectoryId,
    /// If the id named one.
    pub turn: Option<TurnId>,
}

impl Store {
    /// By its own id, a turn's, or the provider's for a reply.
    pub fn trajectory(&self, id: &str) -> Result<Trajectory> {
        self.read(|db| trajectory(db, resolve(db, id)?.trajectory))
    }
}

pub(crate) fn resolve(db: &Connection, id: &str) -> Result<Target> {
    let id = id.trim();
    let own = id.parse().ok().map(|TrajectoryId(id)| id);
    if let Some(trajectory) = db.value("SELECT id FROM trajectories WHERE id = ?", [own])? {
        return Ok(Target { trajectory: TrajectoryId(trajectory), turn: None });
    }
    let turn = id.parse().ok().map(|TurnId(id)| id);
    match db.rows("SELECT trajectory, id FROM turns WHERE id = ? OR completion = ? LIMIT 2", (turn, id))?[..]
    {
        [(trajectory, turn)] => Ok(Target { trajectory: TrajectoryId(trajectory), turn: Some(TurnId(turn)) }),
        [] => Err(StoreError::Missing(format!(
            "no trajectory or turn has the id `{id}`; take one from `clotho list`, or from a reply's x-clotho-turn header"
        ))),
        _ => Err(StoreError::Refused(format!(
            "several replies have the completion id `{id}`; use the reply's x-clotho-turn header instead"
        ))),
    }
}

pub(crate) fn trajectory(db: &Connection, id: TrajectoryId) -> Result<Trajectory> {
    let (head, Json(tail), system, tools): (Option<i64>, Json<Vec<_>>, _, _) =
        db.the("SELECT head, tail, system, tools FROM trajectories WHERE id = ?", [id.0])?;
    let latest = Setting { system, tools };
    let (mut branches, mut others) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
    for Node { id, parent, input, reply, at, outcome, setting, served, .. } in
        Node::select(db, "trajectory = ?", [id.0])?
    {
        let (input, reply) = (texts::messages(db, &input)?, texts::message(db, reply)?);
        branches.insert(id, Turn { id, parent, input, reply, at, outcome });
        if served && setting != latest {
            others.entry(setting).or_default().push(id);
        }
    }
    let setup = |(setting, turns): (Setting, _)| {
        setting.get(db).map(|(system, tools)| Setup { turns, system, tools })
    };
    let last = head.and_then(|head| branches.remove(&TurnId(head)));
    let mut turns = Vec::from_iter(std::iter::successors(last, |turn| branches.remove(&turn.parent?)));
    turns.reverse();
    let (system, tools) = latest.get(db)?;
    Ok(Trajectory {
        summary: summary(db, id)?,
        system,
        tools,
        other_setups: others.into_iter().map(setup).collect::<Result<_>>()?,
        turns,
        tail: texts::messages(db, &tail)?,
        branches: branches.into_values().collect(),
        ratings: ratings::of(db, id)?,
        preferences: pairs::preferences(db, id)?,
    })
}

pub(crate) fn summary(db: &Connection, id: TrajectoryId) -> Result<Summary> {
    let (
        title,
        source,
        origin,
        model,
        Time(started),
        Time(updated),
        messages,
        calls,
        Json(faults),
        good,
        judged,
    ) = db.the(
        "SELECT title, source, origin, model, started, updated, message_count, call_count, faults, good,
                 judged_good
             FROM trajectories WHERE id = ?",
        [id.0],
    )?;
    let [rating, judge] = [good, judged].map(|good: Option<bool>| good.map(ratings::verdict));
    let [message_count, tool_call_count] = [messages, calls].map(|count: u32| count as usize);
    let tags = db.column("SELECT tag FROM tags WHERE trajectory = ?", [id.0])?;
    Ok(Summary {
        id,
        title,
        source,
        origin,
        model,
        tags,
        started,
        updated,
        message_count,
        tool_call_count,
        rating,
        judge,
        faults,
    })
}
