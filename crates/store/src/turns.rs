//! The tree of turns, as much of it as can be known without reading messages.

use std::collections::BTreeSet;

use clotho_core::{Fault, Message, Outcome, Role, TrajectoryId, TurnId};
use jiff::Timestamp;
use rusqlite::{Connection, Params, Row, params};
use serde::{Deserialize, Serialize};

use crate::likeness::{self, Likeness, Step};
use crate::sql::{Json, Sql, Time};
use crate::texts::{self, Setting, TextId};
use crate::{Result, pairs, search};

/// How the requests begin that Hermes makes in its user's name, and in the background.
const ASIDES: [&str; 3] = [
    "Review the conversation above and consider saving to memory",
    "Review the conversation above and update the skill library",
    "Review the conversation above and update two things:",
];

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub id: TurnId,
    pub trajectory: TrajectoryId,
    pub parent: Option<TurnId>,
    pub input: Vec<TextId>,
    pub reply: TextId,
    pub setting: Setting,
    pub at: Timestamp,
    pub outcome: Outcome,
    pub served: bool,
    pub context: Likeness,
    pub likeness: Likeness,
    pub totals: Totals,
}

/// From the first turn on, so that a new turn costs the same however long its line is.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Totals {
    pub messages: u32,
    pub calls: u32,
    pub faults: BTreeSet<Fault>,
    /// The line has passed one of the [`ASIDES`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_aside: bool,
}

/// A turn that is about to be stored.
pub(crate) struct Draft<'a> {
    /// The id that the client was told, if we saw the reply being made.
    pub served: Option<TurnId>,
    pub step: Step<'a>,
    pub setting: Setting,
    pub at: Timestamp,
    pub outcome: &'a Outcome,
}

impl Node {
    /// `rest` is what follows WHERE.
    pub fn select(db: &Connection, rest: &str, params: impl Params) -> Result<Vec<Self>> {
        const COLUMNS: &str = "id, trajectory, parent, input, reply, system, tools, at, outcome, served, context, likeness, totals";
        db.rows(&format!("SELECT {COLUMNS} FROM turns WHERE {rest}"), params)
    }

    /// The latest replies to this context that have this likeness, or else that were served. A much
    /// used opening is searched only so far back.
    pub fn replying(
        db: &Connection,
        context: Likeness,
        likeness: Option<Likeness>,
        most: usize,
    ) -> Result<Vec<Self>> {
        let mut latest = db.prepare_cached(
            "SELECT id, coalesce(likeness = ?, served) FROM turns WHERE context = ? ORDER BY id DESC LIMIT 1000",
        )?;
        let (mut rows, mut found) = (latest.query((likeness, context))?, Vec::new());
        while found.len() < most
            && let Some(row) = rows.next()?
        {
            if row.get(1)? {
                found.extend(Self::get(db, Some(TurnId(row.get(0)?)))?);
            }
        }
        Ok(found)
    }

    pub fn get(db: &Connection, id: Option<TurnId>) -> Result<Option<Self>> {
        id.map_or(Ok(None), |id| Ok(Self::select(db, "id = ?", [id.0])?.pop()))
    }

    pub fn add(
        db: &Connection,
        trajectory: TrajectoryId,
        parent: Option<&Self>,
        draft: Draft,
    ) -> Result<Self> {
        let Draft { served, step, setting, at, outcome } = draft;
        let mut totals = Self::totals_with(db, parent, step.input)?;
        totals.messages += 1;
        totals.calls += step.reply.tool_calls.len() as u32;
        totals.faults.extend(Fault::of_reply(step.reply, outcome));
        let node = Self {
            id: served.unwrap_or_else(TurnId::unseen),
            trajectory,
            parent: parent.map(|parent| parent.id),
            input: texts::put_messages(db, step.input)?,
            reply: texts::put_message(db, step.reply)?,
            setting,
            at,
            outcome: outcome.clone(),
            served: served.is_some(),
            context: step.context,
            likeness: step.likeness,
            totals,
        };
        if !(step.reply.is_empty() || outcome.failed()) {
            pairs::offer(db, &node)?;
        }
        node.insert(db, outcome.completion_id.as_deref())?;
        Ok(node)
    }

    /// The totals of a line that ends with `parent` and then `input`.
    pub fn totals_with(db: &Connection, parent: Option<&Self>, input: &[Message]) -> Result<Totals> {
        let mut totals = parent.map(|parent| parent.totals.clone()).unwrap_or_default();
        let previous = parent.map(|parent| texts::message(db, parent.reply)).transpose()?;
        totals.messages += input.len() as u32;
        let mut asked = input.iter().filter(|message| message.role == Role::User);
        totals.is_aside |= asked.any(|message| ASIDES.iter().any(|start| message.content.starts_with(start)));
        totals.faults.extend(Fault::of_results(previous.as_ref(), input));
        Ok(totals)
    }

    /// The turns from the first to this one.
    pub fn path(self, db: &Connection) -> Result<Vec<Self>> {
        let (mut path, mut next) = (Vec::new(), Some(self));
        while let Some(node) = next {
            next = Self::get(db, node.parent)?;
            path.push(node);
        }
        path.reverse();
        Ok(path)
    }

    /// Repeats this turn in another trajectory. The two share their texts.
    pub fn copy(self, db: &Connection, trajectory: TrajectoryId, parent: Option<TurnId>) -> Result<Self> {
        let copy = Self { id: TurnId::unseen(), trajectory, parent, ..self };
        copy.insert(db, None)?;
        Ok(copy)
    }

    /// The context of whatever comes next.
    pub fn trail(&self) -> Likeness {
        likeness::chain(self.context, self.likeness)
    }

    fn insert(&self, db: &Connection, completion: Option<&str>) -> Result<()> {
        db.run(
            "INSERT INTO turns VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![
                self.id.0,
                self.trajectory.0,
                self.parent.map(|parent| parent.0),
                Json(&self.input),
                self.reply,
                self.setting.system,
                self.setting.tools,
                Time(self.at),
                Json(&self.outcome),
                completion,
                self.served,
                self.context,
                self.likeness,
                Json(&self.totals),
            ],
        )?;
        search::defer(db, self.trajectory, &[&self.input[..], &[self.reply]].concat(), None)
    }
}

/// How many turns follow `parent`, or open the trajectory.
pub(crate) fn children(db: &Connection, trajectory: TrajectoryId, parent: Option<TurnId>) -> Result<u32> {
    let count = "SELECT count(*) FROM turns WHERE trajectory = ? AND parent IS ?";
    db.the(count, (trajectory.0, parent.map(|parent| parent.0))).map(|(count,)| count)
}

impl TryFrom<&Row<'_>> for Node {
    type Error = rusqlite::Error;

    fn try_from(row: &Row) -> rusqlite::Result<Self> {
        let (Json(input), Time(at), Json(outcome), Json(totals)) =
            (row.get(3)?, row.get(7)?, row.get(8)?, row.get(12)?);
        Ok(Self {
            id: TurnId(row.get(0)?),
            trajectory: TrajectoryId(row.get(1)?),
            parent: row.get::<_, Option<_>>(2)?.map(TurnId),
            input,
            reply: row.get(4)?,
            setting: Setting { system: row.get(5)?, tools: row.get(6)? },
            at,
            outcome,
            served: row.get(9)?,
            context: row.get(10)?,
            likeness: row.get(11)?,
            totals,
        })
    }
}
