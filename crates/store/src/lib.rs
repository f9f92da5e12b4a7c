//! Trajectories and ratings in one SQLite file, which many processes may use at once. Groups that wait
//! to be trained on are kept apart, in a [`Spool`].
//!
//! Every change is one transaction, so a kill leaves whole records. The store writes what it is
//! given: redaction comes before it.

mod anchor;
mod error;
mod filter;
mod forget;
mod graft;
mod likeness;
mod merge;
mod pairs;
mod ratings;
mod read;
mod search;
mod split;
mod spool;
mod sql;
mod texts;
mod thread;
mod trajectories;
mod trials;
mod turns;

use std::fs::OpenOptions;
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

pub use error::StoreError;
pub use filter::{Facets, Filter, Listing, Rated};
pub use merge::{Added, Forgotten};
pub use pairs::Pair;
pub use ratings::{Agreement, Feedback};
use rusqlite::{Connection, TransactionBehavior};
pub use spool::{Change, Contents, Place, Receipt, Slip, Spool};
pub use trials::BlindPair;

type Result<T, E = StoreError> = std::result::Result<T, E>;

/// Each takes a database from the format of its index to the next. Released ones never change.
const MIGRATIONS: [&str; 2] = [include_str!("schema.sql"), include_str!("trials.sql")];
/// "Clot", in the file's header.
const APPLICATION: i32 = 0x436c_6f74;

pub struct Store(Connection);

impl Store {
    /// Creates the file if need be, for its owner alone. A change is on the disk when it returns.
    pub fn open(path: &Path) -> Result<Self> {
        match OpenOptions::new().write(true).create_new(true).mode(0o600).open(path) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error.into()),
            _ => {}
        }
        let mut store = Self(Connection::open(path)?);
        store.0.set_prepared_statement_cache_capacity(64);
        store.0.busy_handler(Some(wait::<60_000>))?;
        let format = format(&store.0, MIGRATIONS.len())?;
        // Each exchange rewrites a page of several indexes, at random. This holds for a new file only.
        store.0.pragma_update(None, "page_size", 2048)?;
        // SQLite does not wait for the lock that this change needs.
        let mut attempts = 0;
        while let Err(error) = store.0.pragma_update(None, "journal_mode", "WAL") {
            match error.into() {
                StoreError::Busy if wait::<60_000>(attempts) => attempts += 1,
                error => return Err(error),
            }
        }
        store.0.execute_batch(
            "PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON;
             PRAGMA cache_size = -32000; PRAGMA wal_autocheckpoint = 16000;
             PRAGMA journal_size_limit = 150000000",
        )?;
        if format < MIGRATIONS.len() {
            store.write(migrate)?;
        }
        Ok(store)
    }

    /// For a writer that a client is waiting on. Its changes survive a kill, though the last few may
    /// not survive a power cut, and it gives up on a locked file within seconds.
    pub fn hurried(mut self) -> Result<Self> {
        self.0.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 64000")?;
        self.0.busy_handler(Some(wait::<2_000>))?;
        Ok(self)
    }

    /// Moves the log into the file and onto the disk, as a commit would otherwise have to now and then.
    pub fn settle(&self) -> Result<()> {
        Ok(self.0.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(()))?)
    }

    fn write<T>(&mut self, change: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let transaction = self.0.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let result = change(&transaction)?;
        transaction.commit()?;
        Ok(result)
    }

    /// Sees the store as it was at one moment.
    fn read<T>(&self, look: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let snapshot = self.0.unchecked_transaction()?;
        look(&snapshot)
    }
}

/// SQLite's own waiting backs off to 100 ms, and would miss the gaps between another writer's batches.
fn wait<const MILLISECONDS: i32>(attempt: i32) -> bool {
    std::thread::sleep(Duration::from_millis(1));
    attempt < MILLISECONDS
}

fn format(db: &Connection, known: usize) -> Result<usize> {
    let (application, format, tables): (i32, u32, u32) = db.query_row(
        "SELECT *, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version",
        [],
        |row| row.try_into(),
    )?;
    match format as usize {
        _ if application != APPLICATION && tables > 0 => Err(StoreError::Foreign),
        found if found > known => Err(StoreError::Newer { found, known }),
        format => Ok(format),
    }
}

fn migrate(db: &Connection) -> Result<()> {
    // Another process may have done it while we waited for the lock.
    MIGRATIONS[format(db, MIGRATIONS.len())?..]
        .iter()
        .try_for_each(|migration| db.execute_batch(migration))?;
    db.pragma_update(None, "application_id", APPLICATION)?;
    Ok(db.pragma_update(None, "user_version", MIGRATIONS.len() as u32)?)
}
