//! Two replies to one context, waiting for a choice or holding one.

use clotho_core::{Preference, Rater, TrajectoryId, TurnId};
use jiff::Timestamp;
use rusqlite::Connection;
use serde::Serialize;

use crate::sql::{Sql, Time};
use crate::turns::Node;
use crate::{Result, Store, StoreError, likeness, ratings, texts, trials};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Pair {
    pub id: i64,
    pub trajectory: TrajectoryId,
    /// In an order that does not tell which came first.
    pub turns: [TurnId; 2],
}

impl Store {
    /// The newest pair that nobody has decided, after `skip` of them. The gate's come first.
    pub fn open_pair(&self, skip: usize) -> Result<Option<Pair>> {
        let Some(skip) = skip.checked_sub(trials::waiting(&self.0)?) else {
            return trials::open_pair(&self.0, skip as i64);
        };
        let pair = self.0.row(
            "SELECT id, trajectory, earlier, later FROM pairs WHERE rater IS NULL ORDER BY id DESC LIMIT 1 OFFSET ?",
            [i64::try_from(skip).unwrap_or(i64::MAX)],
        )?;
        Ok(pair.map(|(id, trajectory, earlier, later)| {
            let turns = if likeness::chain(earlier, later) < 0 { [later, earlier] } else { [earlier, later] };
            Pair { id, trajectory: TrajectoryId(trajectory), turns: turns.map(TurnId) }
        }))
    }

    /// Choosing neither is a tie.
    pub fn choose(&mut self, pair: i64, chosen: Option<TurnId>, rater: &Rater) -> Result<()> {
        if pair < 0 {
            return expect_one(trials::choose(&self.0, pair, chosen)?, pair);
        }
        let changed = self.0.run(
            "UPDATE pairs SET chosen = ?1, by_person = ?2, rater = ?3, at = ?4
             WHERE id = ?5 AND (?1 IS NULL OR ?1 IN (earlier, later))",
            (chosen.map(|turn| turn.0), rater.is_person(), rater.name(), Time(Timestamp::now()), pair),
        )?;
        expect_one(changed, pair)
    }

    pub fn unchoose(&mut self, pair: i64) -> Result<()> {
        if pair < 0 {
            return expect_one(trials::unchoose(&self.0, pair)?, pair);
        }
        let reopen = "UPDATE pairs SET chosen = NULL, by_person = NULL, rater = NULL, at = NULL WHERE id = ?";
        expect_one(self.0.run(reopen, [pair])?, pair)
    }
}

fn expect_one(changed: usize, pair: i64) -> Result<()> {
    let missing = || StoreError::Missing(format!("there is no pair {pair} with that reply; reload the page"));
    (changed == 1).then_some(()).ok_or_else(missing)
}

/// Sets a whole reply, before it is stored, against the latest other answer to the same request.
pub(crate) fn offer(db: &Connection, new: &Node) -> Result<()> {
    let mut rivals = Node::select(
        db,
        "trajectory = ? AND parent IS ? AND +context = ? AND +served = ? AND system IS ?",
        (new.trajectory.0, new.parent.map(|parent| parent.0), new.context, new.served, new.setting.system),
    )?;
    rivals.retain(|rival| !rival.outcome.failed());
    if rivals.iter().any(|rival| rival.likeness == new.likeness) {
        return Ok(());
    }
    for rival in rivals.iter().rev() {
        if !texts::message(db, rival.reply)?.is_empty() {
            let pair = (new.trajectory.0, rival.id.min(new.id).0, rival.id.max(new.id).0);
            return db.run("INSERT INTO pairs (trajectory, earlier, later) VALUES (?, ?, ?)", pair).map(drop);
        }
    }
    Ok(())
}

/// Decides between two turns, unless somebody has. Returns whether it did.
pub(crate) fn prefer(
    db: &Connection,
    id: TrajectoryId,
    chosen: TurnId,
    rejected: TurnId,
    rater: &Rater,
) -> Result<bool> {
    let changed = db.run(
        "INSERT INTO pairs VALUES (NULL, ?1, min(?2, ?3), max(?2, ?3), ?2, ?4, ?5, ?6)
         ON CONFLICT DO UPDATE SET chosen = ?2, by_person = ?4, rater = ?5, at = ?6 WHERE rater IS NULL",
        (id.0, chosen.0, rejected.0, rater.is_person(), rater.name(), Time(Timestamp::now())),
    )?;
    Ok(changed > 0)
}

pub(crate) fn preferences(db: &Connection, trajectory: TrajectoryId) -> Result<Vec<Preference>> {
    let rows = db.rows(
        "SELECT chosen, iif(chosen = earlier, later, earlier), by_person, rater, at
         FROM pairs WHERE trajectory = ? AND chosen NOT NULL ORDER BY at",
        [trajectory.0],
    )?;
    let preference = |(chosen, rejected, by_person, name, Time(at))| Preference {
        chosen: TurnId(chosen),
        rejected: TurnId(rejected),
        rater: ratings::rater(by_person, name),
        at,
    };
    Ok(rows.into_iter().map(preference).collect())
}
