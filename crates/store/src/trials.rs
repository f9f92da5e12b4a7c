//! The replies that the gate sampled. They are not turns, so nothing trains on them or exports them,
//! and they are erased with the turn whose prompt they answer.

use clotho_core::{Message, Outcome, Trajectory, TrajectoryId, Turn, TurnId};
use rusqlite::Connection;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::sql::{Json, Sql};
use crate::{Pair, Result, Store, StoreError, read};

/// Stand-ins for ids, by the side that a reply is shown on. No real turn has them.
const SIDES: [TurnId; 2] = [TurnId(1), TurnId(2)];

/// Two replies to what `turn` replied to, for a person to choose between.
#[derive(Clone, Debug, PartialEq)]
pub struct BlindPair {
    pub turn: TurnId,
    /// The live model's, then the candidate's.
    pub replies: [Message; 2],
    /// 1 for the candidate, -1 for the live model and 0 for a tie.
    pub choice: Option<i8>,
}

impl Store {
    /// Those that other trials left open are withdrawn. A pair whose turn has been forgotten is left out.
    pub fn offer_blind(&mut self, trial: &str, pairs: &[BlindPair]) -> Result<()> {
        self.write(|db| {
            db.run("DELETE FROM blind_pairs WHERE choice IS NULL AND trial != ?", [trial])?;
            let insert = "INSERT OR IGNORE INTO blind_pairs
                          SELECT NULL, ?, id, ?, random() & 1, ? FROM turns WHERE id = ?";
            pairs
                .iter()
                .try_for_each(|it| db.run(insert, (trial, Json(&it.replies), it.choice, it.turn.0)).map(drop))
        })
    }

    pub fn blind_pairs_due(&self) -> Result<usize> {
        waiting(&self.0)
    }

    pub fn withdraw_blind(&mut self) -> Result<()> {
        self.0.run("DELETE FROM blind_pairs WHERE choice IS NULL", []).map(drop)
    }

    pub fn blind_pairs(&self, trial: &str) -> Result<Vec<BlindPair>> {
        let rows = self
            .0
            .rows("SELECT turn, replies, choice FROM blind_pairs WHERE trial = ? ORDER BY id", [trial])?;
        let pair = |(turn, Json(replies), choice)| BlindPair { turn: TurnId(turn), replies, choice };
        Ok(rows.into_iter().map(pair).collect())
    }

    /// A trajectory that has both of the pair's turns. Those of a blind pair exist only in this copy.
    pub fn with_pair(&self, pair: &Pair) -> Result<Trajectory> {
        self.read(|db| {
            let trajectory = read::resolve(db, &pair.trajectory.to_string())?.trajectory;
            let mut trajectory = read::trajectory(db, trajectory)?;
            if pair.id > 0 {
                return Ok(trajectory);
            }
            let gone = || StoreError::Missing("that pair has been withdrawn; reload the page".into());
            let (turn, Json(mut replies), swapped): (_, Json<[Message; 2]>, bool) = db
                .row("SELECT turn, replies, swapped FROM blind_pairs WHERE id = -?", [pair.id])?
                .ok_or_else(gone)?;
            replies.rotate_left(swapped.into());
            let asked = trajectory.turn(TurnId(turn)).ok_or_else(gone)?.clone();
            let side = |(id, reply)| Turn { id, reply, outcome: Outcome::default(), ..asked.clone() };
            trajectory.branches.extend(SIDES.into_iter().zip(replies).map(side));
            Ok(trajectory)
        })
    }

    /// Replaces those of this decision. One whose turn has been forgotten is left out.
    pub fn keep_exhibits(
        &mut self,
        decision: u32,
        exhibits: &[(Option<TurnId>, impl Serialize)],
    ) -> Result<()> {
        self.write(|db| {
            db.run("DELETE FROM exhibits WHERE decision = ?", [decision])?;
            let insert = "INSERT INTO exhibits
                          SELECT NULL, ?1, ?2, ?3 WHERE ?2 IS NULL OR ?2 IN (SELECT id FROM turns)";
            exhibits.iter().try_for_each(|(turn, body)| {
                db.run(insert, (decision, turn.map(|turn| turn.0), Json(body))).map(drop)
            })
        })
    }

    pub fn exhibits<T: DeserializeOwned>(&self, decision: u32) -> Result<Vec<T>> {
        let bodies = self.0.column("SELECT body FROM exhibits WHERE decision = ? ORDER BY id", [decision])?;
        Ok(bodies.into_iter().map(|Json(body)| body).collect())
    }
}

pub(crate) fn waiting(db: &Connection) -> Result<usize> {
    let (count,): (u32,) = db.the("SELECT count(*) FROM blind_pairs WHERE choice IS NULL", [])?;
    Ok(count as usize)
}

/// Its id is negative, which tells it from a pair of turns.
pub(crate) fn open_pair(db: &Connection, skip: i64) -> Result<Option<Pair>> {
    let pair = db.row(
        "SELECT -blind_pairs.id, trajectory FROM blind_pairs JOIN turns ON turns.id = turn
         WHERE choice IS NULL ORDER BY blind_pairs.id LIMIT 1 OFFSET ?",
        [skip],
    )?;
    Ok(pair.map(|(id, trajectory)| Pair { id, trajectory: TrajectoryId(trajectory), turns: SIDES }))
}

/// Returns how many pairs changed.
pub(crate) fn choose(db: &Connection, pair: i64, chosen: Option<TurnId>) -> Result<usize> {
    let rightward = match chosen {
        None => 0,
        Some(side) if side == SIDES[0] => -1,
        Some(side) if side == SIDES[1] => 1,
        Some(_) => return Ok(0),
    };
    db.run("UPDATE blind_pairs SET choice = iif(swapped, -?1, ?1) WHERE id = -?2", (rightward, pair))
}

pub(crate) fn unchoose(db: &Connection, pair: i64) -> Result<usize> {
    db.run("UPDATE blind_pairs SET choice = NULL WHERE id = -?", [pair])
}
