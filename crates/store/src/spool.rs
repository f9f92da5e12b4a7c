//! Groups that wait to be trained on: a file for each, and an index that says which files count.
//!
//! A file is on the disk before its slip is committed, and is deleted after its slip. So a kill leaves at
//! worst a file without a slip, which the next opening sweeps away. Groups are large and short-lived: in
//! the database each would be written four times, and would linger in its log.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rusqlite::Connection;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::sql::{Json, Sql};
use crate::{Result, StoreError, format};

const FORMAT: usize = 1;
const SCHEMA: &str = "
    CREATE TABLE ledger (only INTEGER PRIMARY KEY CHECK (only = 0), json TEXT NOT NULL);
    CREATE TABLE slips (id INTEGER PRIMARY KEY, json TEXT NOT NULL);
    CREATE TABLE receipts (nth INTEGER PRIMARY KEY, digest TEXT NOT NULL, is_named INTEGER NOT NULL);
    CREATE INDEX receipts_by_digest ON receipts (digest);";
/// A sender tries again within seconds, so far fewer groups than this can come between two tries.
const RECEIPTS: i64 = 10_000;
/// The most groups whose senders may still have been waiting for an answer when the process died.
const IN_DOUBT: i64 = 64;

/// One process at a time has it open.
pub struct Spool {
    index: Mutex<Connection>,
    folder: PathBuf,
    next_id: AtomicI64,
    /// Receipts by content from just before a kill.
    in_doubt: Mutex<HashSet<String>>,
    _lock: File,
}

/// What is known of a group without reading it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slip {
    pub id: i64,
    /// Lower is served sooner.
    pub turn: i64,
    pub env: Option<usize>,
    pub sequences: usize,
    pub bytes: u64,
    /// The steps that the policy had taken when it sampled the group.
    pub version: Option<usize>,
    pub place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Place {
    /// Part of a group, waiting for the rest.
    Buffered,
    Queued,
    /// In the batch of this step, which no checkpoint covers yet.
    Lent(usize),
}

/// Tells a group that is sent again from a new one.
#[derive(Clone, Debug)]
pub struct Receipt {
    digest: String,
    is_named: bool,
}

/// All of it happens, or none.
pub struct Change<L> {
    pub ledger: Option<L>,
    /// New, or in place of those with their ids.
    pub slips: Vec<Slip>,
    pub removed: Vec<i64>,
    pub receipts: Vec<Receipt>,
}

pub struct Contents<L> {
    pub ledger: L,
    pub slips: Vec<Slip>,
    /// Groups whose files had been deleted or cut short.
    pub damaged: usize,
}

impl Spool {
    /// Creates the folder if need be, for its owner alone.
    pub fn open<L: Default + Serialize + DeserializeOwned>(dir: &Path) -> Result<(Self, Contents<L>)> {
        let folder = dir.join("groups");
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let lock = File::create(dir.join("lock"))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StoreError::Busy,
            TryLockError::Error(error) => error.into(),
        })?;
        let index = Connection::open(dir.join("index.db"))?;
        let is_new = format(&index, FORMAT)? == 0;
        index.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")?;
        if is_new {
            let marks =
                format!("PRAGMA application_id = {}; PRAGMA user_version = {FORMAT}", crate::APPLICATION);
            index.execute_batch(&format!("BEGIN; {SCHEMA} {marks}; COMMIT"))?;
        }
        let ledger = index.value("SELECT json FROM ledger", [])?.map_or_else(L::default, |Json(it)| it);
        let slips = Vec::from_iter(
            index.column("SELECT json FROM slips", [])?.into_iter().map(|Json::<Slip>(it)| it),
        );
        let latest =
            "SELECT digest FROM (SELECT * FROM receipts ORDER BY nth DESC LIMIT ?) WHERE NOT is_named";
        let spool = Self {
            in_doubt: Mutex::new(index.column(latest, [IN_DOUBT])?.into_iter().collect()),
            next_id: AtomicI64::new(slips.iter().map(|slip| slip.id + 1).max().unwrap_or(0)),
            index: Mutex::new(index),
            folder,
            _lock: lock,
        };
        let is_whole =
            |slip: &Slip| spool.path(slip.id).metadata().is_ok_and(|file| file.len() == slip.bytes);
        let (slips, damaged): (Vec<_>, Vec<_>) = slips.into_iter().partition(is_whole);
        spool.commit(&Change::<L> {
            removed: damaged.iter().map(|slip| slip.id).collect(),
            ..Change::default()
        })?;
        let known = HashSet::<PathBuf>::from_iter(slips.iter().map(|slip| spool.path(slip.id)));
        for entry in fs::read_dir(&spool.folder)? {
            Some(entry?.path()).filter(|path| !known.contains(path)).map(fs::remove_file).transpose()?;
        }
        Ok((spool, Contents { ledger, slips, damaged: damaged.len() }))
    }

    /// Writes a group, and returns its id. It counts once a slip for it is committed.
    pub fn stage(&self, group: &[u8]) -> Result<i64> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let write = || {
            let mut file = File::options().write(true).create_new(true).mode(0o600).open(self.path(id))?;
            file.write_all(group)?;
            file.sync_data()?;
            File::open(&self.folder)?.sync_all()
        };
        write().inspect_err(|_| self.discard(id))?;
        Ok(id)
    }

    /// For a group that has no slip. A file that cannot be deleted now is swept away later.
    pub fn discard(&self, id: i64) {
        _ = fs::remove_file(self.path(id));
    }

    /// It can be read even after the group has been removed.
    pub fn group(&self, id: i64) -> Result<File> {
        Ok(File::open(self.path(id))?)
    }

    pub fn commit<L: Serialize>(&self, change: &Change<L>) -> Result<()> {
        let mut index = lock(&self.index);
        let db = index.transaction()?;
        if let Some(ledger) = &change.ledger {
            db.run("REPLACE INTO ledger VALUES (0, ?)", [Json(ledger)])?;
        }
        for slip in &change.slips {
            db.run("REPLACE INTO slips VALUES (?, ?)", (slip.id, Json(slip)))?;
        }
        for id in &change.removed {
            db.run("DELETE FROM slips WHERE id = ?", [id])?;
        }
        for Receipt { digest, is_named } in &change.receipts {
            db.run("INSERT INTO receipts VALUES (NULL, ?, ?)", (digest, is_named))?;
            db.run("DELETE FROM receipts WHERE nth <= ?", [db.last_insert_rowid() - RECEIPTS])?;
        }
        db.commit()?;
        change.removed.iter().for_each(|&id| self.discard(id));
        Ok(())
    }

    /// Whether this is a second try. Two groups may well be equal, so content alone is evidence only for
    /// those that came just before a kill, and once for each.
    pub fn is_repeat(&self, receipt: &Receipt) -> Result<bool> {
        if !receipt.is_named {
            return Ok(lock(&self.in_doubt).remove(&receipt.digest));
        }
        let query = "SELECT nth FROM receipts WHERE digest = ? AND is_named";
        Ok(lock(&self.index).value::<i64>(query, [&receipt.digest])?.is_some())
    }

    /// For an orderly stop, at which every sender has had its answer.
    pub fn settle(&self) -> Result<()> {
        lock(&self.index).run("DELETE FROM receipts WHERE NOT is_named", []).map(drop)
    }

    fn path(&self, id: i64) -> PathBuf {
        self.folder.join(format!("{id}.json"))
    }
}

impl Receipt {
    /// For a group that its sender gave an id.
    pub fn named(id: &str) -> Self {
        Self { is_named: true, ..Self::of_content(id.as_bytes()) }
    }

    pub fn of_content(group: &[u8]) -> Self {
        Self { digest: blake3::hash(group).to_string(), is_named: false }
    }
}

impl<L> Default for Change<L> {
    fn default() -> Self {
        Self { ledger: None, slips: Vec::new(), removed: Vec::new(), receipts: Vec::new() }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(dir: &Path) -> (Spool, Contents<u32>) {
        Spool::open(dir).unwrap()
    }

    fn put(spool: &Spool, group: &str, receipt: Receipt) -> Slip {
        let (id, bytes) = (spool.stage(group.as_bytes()).unwrap(), group.len() as u64);
        let slip = Slip { id, turn: id, env: None, sequences: 1, bytes, version: None, place: Place::Queued };
        spool
            .commit(&Change { ledger: Some(7), slips: vec![slip], receipts: vec![receipt], removed: vec![] })
            .unwrap();
        slip
    }

    #[test]
    fn only_whole_groups_with_a_slip_outlast_a_kill() {
        let dir = tempfile::tempdir().unwrap();
        let (spool, _) = open(dir.path());
        let [kept, torn] = ["kept", "torn"].map(|group| put(&spool, group, Receipt::named(group)));
        spool.stage(b"never committed").unwrap();
        fs::write(spool.path(torn.id), "to").unwrap();
        assert!(matches!(Spool::open::<u32>(dir.path()), Err(StoreError::Busy)));
        drop(spool);

        let (spool, Contents { ledger, slips, damaged }) = open(dir.path());
        assert_eq!((ledger, slips, damaged), (7, vec![kept], 1));
        assert_eq!(std::io::read_to_string(spool.group(kept.id).unwrap()).unwrap(), "kept");
        assert_eq!(fs::read_dir(&spool.folder).unwrap().count(), 1);
    }

    #[test]
    fn a_name_always_marks_a_repeat_and_content_only_once_after_a_kill() {
        let dir = tempfile::tempdir().unwrap();
        let (named, unnamed) = (Receipt::named("a"), Receipt::of_content(b"b"));
        let repeats = |spool: &Spool| [&named, &unnamed, &unnamed].map(|it| spool.is_repeat(it).unwrap());
        let (spool, _) = open(dir.path());
        assert_eq!(repeats(&spool), [false; 3]);
        put(&spool, "a", named.clone());
        put(&spool, "b", unnamed.clone());
        assert_eq!(repeats(&spool), [true, false, false]);
        drop(spool);

        let (spool, _) = open(dir.path());
        assert_eq!(repeats(&spool), [true, true, false]);
        spool.settle().unwrap();
        drop(spool);
        assert_eq!(repeats(&open(dir.path()).0), [true, false, false]);
    }

    #[test]
    fn a_newer_format_is_refused_and_its_groups_are_left() {
        let dir = tempfile::tempdir().unwrap();
        let (spool, _) = open(dir.path());
        let file = spool.path(spool.stage(b"group").unwrap());
        lock(&spool.index).pragma_update(None, "user_version", 2).unwrap();
        drop(spool);
        assert!(matches!(Spool::open::<u32>(dir.path()), Err(StoreError::Newer { found: 2, known: 1 })));
        assert!(file.exists());
    }
}
