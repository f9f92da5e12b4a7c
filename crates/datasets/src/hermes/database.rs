//! `state.db`, which Hermes may be writing to. It is opened read-only, and no snapshot is held for
//! longer than one conversation takes to read. Rows are read by name, so any schema will do.

use std::collections::{HashMap, VecDeque};
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use clotho_core::Transcript;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags, OptionalExtension};
use serde_json::{Map, Value};

use super::lineage::{self, Header};
use super::{Session, Stored, transcript};
use crate::{BadRow, Flaw, Place, Problem, ReadError};

const MAGIC: &[u8; 16] = b"SQLite format 3\0";

pub(crate) struct Database {
    path: PathBuf,
    connection: Connection,
    inode: u64,
    /// SQLite's count of other connections' commits, when we last looked.
    version: Option<i64>,
    /// By root session: how the conversation stood when it was last read.
    stamps: HashMap<String, u64>,
    unread: VecDeque<Chain>,
}

struct Chain {
    sessions: Vec<String>,
    stamp: u64,
}

impl Database {
    /// The database that `path` is, or is the home of.
    pub fn locate(path: &Path) -> Option<PathBuf> {
        let file = if path.is_dir() { path.join("state.db") } else { path.to_owned() };
        let mut head = [0; MAGIC.len()];
        // Looking into a pipe would use up its first bytes.
        file.is_file().then(|| File::open(&file).and_then(|mut file| file.read_exact(&mut head)))?.ok()?;
        (head == *MAGIC).then_some(file)
    }

    pub fn open(path: PathBuf) -> Result<Self, ReadError> {
        let (connection, inode) = connect(&path).map_err(|problem| refusal(&path, problem))?;
        let mut database =
            Self { path, connection, inode, version: None, stamps: HashMap::new(), unread: VecDeque::new() };
        database.refresh()?;
        Ok(database)
    }

    /// Queues the conversations that have changed. When none has, this reads no table.
    pub fn refresh(&mut self) -> Result<(), ReadError> {
        self.survey().map_err(|problem| refusal(&self.path, problem))
    }

    fn survey(&mut self) -> Result<(), Problem> {
        // Restoring a backup puts another file in its place.
        if fs::metadata(&self.path)?.ino() != self.inode {
            (self.connection, self.inode) = connect(&self.path)?;
            self.version = None;
        }
        let version = Some(self.connection.query_row("PRAGMA data_version", [], |row| row.get(0))?);
        if version == self.version {
            return Ok(());
        }
        let sessions = self.sessions()?;
        let chains = lineage::chains(&Vec::from_iter(sessions.iter().map(|(header, _)| header)));
        let chains = chains.into_iter().map(|chain| Chain {
            stamp: digest(Vec::from_iter(chain.iter().map(|&at| sessions[at].1))),
            sessions: chain.iter().map(|&at| sessions[at].0.id.clone()).collect(),
        });
        self.unread = chains.filter(|it| self.stamps.get(&it.sessions[0]) != Some(&it.stamp)).collect();
        self.version = version;
        Ok(())
    }

    /// Each with a stamp that changes when it does. An index has all that is asked about messages.
    fn sessions(&self) -> rusqlite::Result<Vec<(Header, u64)>> {
        let active =
            if self.connection.column_exists(None::<&str>, "messages", "active")? { "active" } else { "1" };
        let mut select = self.connection.prepare(&format!(
            "SELECT *, (SELECT count(*) || ' ' || max(id) || ' ' || total({active})
                        FROM messages WHERE session_id = sessions.id) AS stamp
             FROM sessions"
        ))?;
        let stamped =
            |row: Value| (Header::read(&row), digest([row["stamp"].as_str(), row["title"].as_str()]));
        select.query_map([], |row| object(row).map(stamped))?.collect()
    }

    fn read(&self, chain: &Chain) -> rusqlite::Result<Result<Vec<Session>, BadRow>> {
        let snapshot = self.connection.unchecked_transaction()?;
        let mut session =
            snapshot.prepare_cached("SELECT *, system_prompt AS system FROM sessions WHERE id = ?")?;
        let mut messages =
            snapshot.prepare_cached("SELECT * FROM messages WHERE session_id = ? ORDER BY id")?;
        let mut sessions = Vec::new();
        for id in &chain.sessions {
            let Some(session) = session.query_row([id], object).optional()? else { continue };
            let mut stored = Vec::new();
            for row in messages.query_map([id], object)? {
                let row = row?;
                let line = row["id"].as_u64().unwrap_or_default();
                match Stored::read(row) {
                    Ok(message) => stored.extend(message),
                    Err(cause) => {
                        let place = Place { file: self.path.to_string_lossy().into(), line };
                        let cure = "correct the message with this id in a copy of the database";
                        return Ok(Err(BadRow {
                            place,
                            flaw: Flaw::new(format!("session {id}: {cause}"), cure),
                        }));
                    }
                }
            }
            sessions.push(Session::new(&session, stored));
        }
        Ok(Ok(sessions))
    }
}

impl Iterator for Database {
    type Item = Result<Result<Transcript, BadRow>, ReadError>;

    fn next(&mut self) -> Option<Self::Item> {
        while let Some(mut chain) = self.unread.pop_front() {
            let sessions = match self.read(&chain) {
                Ok(sessions) => sessions,
                Err(error) => {
                    // The next refresh finds again what was left unread.
                    (self.version, self.unread) = (None, VecDeque::new());
                    return Some(Err(refusal(&self.path, error.into())));
                }
            };
            self.stamps.insert(chain.sessions.swap_remove(0), chain.stamp);
            if let Some(read) = sessions.map(transcript).transpose() {
                return Some(Ok(read));
            }
        }
        None
    }
}

fn connect(path: &Path) -> Result<(Connection, u64), Problem> {
    let path = fs::canonicalize(path)?;
    let open = |name: &Path| {
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
        let connection = Connection::open_with_flags(name, flags)?;
        connection.query_row("PRAGMA schema_version", [], |_| Ok(())).map(|()| connection)
    };
    let connection = open(&path).or_else(|error| {
        // Even a reader of a WAL database makes files beside it, which a read-only folder forbids.
        // If there is no log then nobody is writing, and SQLite can be told so.
        let name = path.to_string_lossy();
        let is_forbidden = matches!(
            error.sqlite_error_code(),
            Some(rusqlite::ErrorCode::ReadOnly | rusqlite::ErrorCode::CannotOpen)
        );
        if !is_forbidden || Path::new(&format!("{name}-wal")).exists() {
            return Err(error);
        }
        let name = name.replace('%', "%25").replace('?', "%3f").replace('#', "%23");
        open(Path::new(&format!("file:{name}?immutable=1")))
    })?;
    Ok((connection, fs::metadata(&path)?.ino()))
}

fn object(row: &rusqlite::Row<'_>) -> rusqlite::Result<Value> {
    let mut fields = Map::new();
    for (at, name) in row.as_ref().column_names().enumerate() {
        let value = match row.get_ref(at)? {
            ValueRef::Null => continue,
            ValueRef::Integer(number) => number.into(),
            ValueRef::Real(number) => number.into(),
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => String::from_utf8_lossy(bytes).into(),
        };
        fields.insert(name.to_owned(), value);
    }
    Ok(fields.into())
}

fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn refusal(path: &Path, problem: Problem) -> ReadError {
    ReadError { file: path.display().to_string(), problem }
}
