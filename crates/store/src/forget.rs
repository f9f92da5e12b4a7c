//! Erasing, so that no byte of the text is left in the database or its log.

use clotho_core::TrajectoryId;
use rusqlite::Connection;

use crate::sql::Sql;
use crate::{Result, Store, StoreError, read, search};

impl Store {
    /// Erases the trajectories that these ids belong to, or none if an id is unknown. A message
    /// that another trajectory also has stays there.
    pub fn forget(&mut self, ids: &[String]) -> Result<Vec<TrajectoryId>> {
        let gone = self.write(|db| {
            let mut gone = ids.iter().map(|id| resolve(db, id)).collect::<Result<Vec<_>>>()?;
            gone.sort();
            gone.dedup();
            gone.iter().try_for_each(|id| delete(db, *id))?;
            sweep(db)?;
            Ok(gone)
        })?;
        let first = gone.first().map_or(0, |id| id.0);
        self.scrub().map_err(|cause| StoreError::Unscrubbed(first, cause.into()))?;
        Ok(gone)
    }

    /// Pages keep scraps of rows that were moved out of them, and the log keeps old pages.
    fn scrub(&self) -> Result<()> {
        self.0.execute_batch("VACUUM")?;
        let (blocked,): (bool,) = self.0.the("PRAGMA wal_checkpoint(TRUNCATE)", [])?;
        if blocked {
            return Err(StoreError::Busy);
        }
        self.0.run("UPDATE forgotten SET scrubbed = 1 WHERE NOT scrubbed", []).map(drop)
    }
}

/// An erasure that was cut short can be asked for again.
fn resolve(db: &Connection, id: &str) -> Result<TrajectoryId> {
    let unfinished = "SELECT trajectory FROM forgotten WHERE trajectory = ? AND NOT scrubbed";
    match db.value(unfinished, [id.parse::<i64>().ok()])? {
        Some(id) => Ok(TrajectoryId(id)),
        None => Ok(read::resolve(db, id)?.trajectory),
    }
}

fn delete(db: &Connection, id: TrajectoryId) -> Result<()> {
    db.run(
        "INSERT INTO forgotten SELECT id, iif(origin IS NULL, NULL, name), 0 FROM trajectories WHERE id = ?",
        [id.0],
    )?;
    db.run("DELETE FROM trajectories WHERE id = ?", [id.0])?;
    search::remove(db, id)
}

/// Drops every text that nothing uses, and the words that the index has only marked as deleted.
fn sweep(db: &Connection) -> Result<()> {
    Ok(db.execute_batch(
        "DELETE FROM texts WHERE id NOT IN (
             SELECT value FROM turns, json_each(input)
             UNION ALL SELECT reply FROM turns
             UNION ALL SELECT system FROM turns WHERE system NOT NULL
             UNION ALL SELECT tools FROM turns WHERE tools NOT NULL
             UNION ALL SELECT value FROM trajectories, json_each(tail)
             UNION ALL SELECT system FROM trajectories WHERE system NOT NULL
             UNION ALL SELECT tools FROM trajectories WHERE tools NOT NULL
             UNION ALL SELECT value FROM unindexed, json_each(texts));
         INSERT INTO search (search) VALUES ('optimize')",
    )?)
}
