//! Appending to a folder's files, and reading them back after any kill.
//!
//! A prompt is done when all its rows are whole. A kill can cut short only the last write to a file, so what
//! is unfinished at the end is dropped. Anything wrong before that is somebody's edit, and is refused untouched.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{ERRORS, Folder};
use crate::batch::row::{Facts, Row, Tokens};
use crate::batch::settings::Shard;
use crate::{AppError, Result, lock};

/// A row of a batch file.
pub struct Saved {
    pub facts: Facts,
    /// Its bytes there, with the line break.
    pub span: Range<u64>,
}

/// A try at a prompt that gave no rows.
#[derive(Serialize, Deserialize)]
pub struct Failure {
    pub prompt_index: usize,
    pub error: String,
    pub usage: Tokens,
    pub timestamp: String,
}

impl Folder {
    pub fn batch_file(&self, batch: usize) -> PathBuf {
        self.path.join(format!("batch_{batch}.jsonl"))
    }

    /// All the rows of one prompt.
    pub(in crate::batch) fn commit(&self, prompt: usize, rows: &[Row<'_>]) -> Result<()> {
        self.append(&self.batch_file(prompt / self.manifest.terms.batch_size), rows)
    }

    pub fn note(&self, failure: &Failure) -> Result<()> {
        self.append(&self.path.join(ERRORS), std::slice::from_ref(failure))
    }

    /// Visits each finished prompt with its rows, in the order in which they finished.
    pub fn read_batch(&self, batch: usize, mut visit: impl FnMut(&[Saved])) -> Result<()> {
        let (terms, shard) = (&self.manifest.terms, self.manifest.shard.unwrap_or(Shard::WHOLE));
        let (mut rows, mut seen) = (Vec::<Saved>::new(), HashSet::new());
        self.read(&self.batch_file(batch), |facts: Facts, span| {
            let index = facts.prompt_index;
            let is_own =
                index / terms.batch_size == batch && shard.has(index) && index < self.manifest.total_prompts;
            match rows.first().map(|first| first.facts.prompt_index) {
                _ if !is_own => return Err(format!("prompt {index} does not belong in this file")),
                Some(open) if open != index => {
                    return Err(format!("prompt {open} lacks some of its samples"));
                }
                None if !seen.insert(index) => return Err(format!("prompt {index} is there twice")),
                _ if facts.sample_index != rows.len() => {
                    return Err(format!("prompt {index} lacks some of its samples"));
                }
                _ => rows.push(Saved { facts, span }),
            }
            if rows.len() == terms.group_size.get() {
                visit(&std::mem::take(&mut rows));
            }
            Ok(rows.is_empty())
        })
    }

    pub fn read_failures(&self, mut visit: impl FnMut(Failure)) -> Result<()> {
        self.read(&self.path.join(ERRORS), |failure, _| {
            visit(failure);
            Ok(true)
        })
    }

    fn append(&self, path: &Path, records: &[impl Serialize]) -> Result<()> {
        let append = || -> io::Result<()> {
            let mut lines = Vec::new();
            for record in records {
                serde_json::to_writer(&mut lines, record)?;
                lines.push(b'\n');
            }
            let turn = lock(&self.appending);
            let mut file = File::options().append(true).create(true).mode(0o600).open(path)?;
            let length = file.metadata()?.len();
            // A full disk must not leave half a line for the next write to bury.
            file.write_all(&lines).inspect_err(|_| _ = file.set_len(length))?;
            drop(turn);
            file.sync_data()
        };
        append().map_err(AppError::io(path))
    }

    /// `take` says whether the file may end after that line. The folder's writer cuts off what follows the last such.
    fn read<T: DeserializeOwned>(
        &self,
        path: &Path,
        mut take: impl FnMut(T, Range<u64>) -> Result<bool, String>,
    ) -> Result<()> {
        let mut file = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            file => BufReader::new(file.map_err(AppError::io(path))?),
        };
        let (mut line, mut length, mut whole) = (Vec::new(), 0, 0);
        for number in 1_u64.. {
            line.clear();
            let start = length;
            length += file.read_until(b'\n', &mut line).map_err(AppError::io(path))? as u64;
            if !line.ends_with(b"\n") {
                break;
            } else if line.trim_ascii().is_empty() {
                continue;
            }
            let record = serde_json::from_slice(&line)
                .map_err(|_| "this is not a row that `clotho batch` wrote".into());
            let may_end = record.and_then(|record| take(record, start..length)).map_err(|why| {
                let cure = "delete all the lines of that prompt, and --resume asks for it again";
                AppError::Input(format!("{}:{number}: {why}; {cure}", path.display()))
            })?;
            whole = if may_end { length } else { whole };
        }
        let mended = match whole {
            _ if self.lock.is_none() => Ok(()),
            0 => fs::remove_file(path),
            _ if whole < length => {
                File::options().write(true).open(path).and_then(|file| file.set_len(whole))
            }
            _ => Ok(()),
        };
        mended.map_err(AppError::io(path))
    }
}
