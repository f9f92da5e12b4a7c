use std::io;

use crate::Flaw;
use crate::cursor::MAX_ROW_BYTES;
use crate::packing::MAX_INFLATION;

/// The file cannot be read any further.
#[derive(Debug, thiserror::Error)]
#[error("{file}: {problem}")]
pub struct ReadError {
    pub file: String,
    pub problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("no such file; check the path")]
    NotFound,
    #[error("this is a folder; name a file in it")]
    Folder,
    #[error("cannot be read ({0}); check that the file is whole and that you may read it")]
    Io(io::Error),
    #[error("this is {0}; give JSONL, JSON, CSV or TSV in UTF-8, or Parquet, plain or gzipped")]
    Unsupported(&'static str),
    #[error("this is {0}; save it as plain text in UTF-8")]
    NotText(&'static str),
    /// A flaw that is no one row's.
    #[error("{0}")]
    Whole(Flaw),
    #[error("it is over {max} MiB; check the path, or move its data to a file of rows", max = MAX_ROW_BYTES >> 20)]
    TooLarge,
    #[error(
        "it unpacks to over {MAX_INFLATION} times its size; if that is right, unpack it with gunzip first"
    )]
    Inflated,
    #[error("the row at line {0} is over {max} MiB; shorten it, or close its quote or bracket", max = MAX_ROW_BYTES >> 20)]
    TooLong(u64),
    /// So broken that there is no telling where the next row starts.
    #[error("cannot read past line {line}: {flaw}")]
    Damaged { line: u64, flaw: Flaw },
    #[error("not readable as Parquet ({0}); download it again, or export it with snappy, gzip, zstd or lz4")]
    Parquet(String),
    #[error("not readable as Hermes's state.db ({0}); check that it is that file, and whole")]
    Database(#[from] rusqlite::Error),
    #[error("line {line}: {flaw}")]
    Tool { line: u64, flaw: Flaw },
    #[error(
        r#"it holds no tools; give a JSON array of {{"name": ..., "description": ..., "parameters": ...}}"#
    )]
    NoTools,
}

impl From<io::Error> for Problem {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self::NotFound,
            io::ErrorKind::IsADirectory => Self::Folder,
            _ => error.downcast().unwrap_or_else(Self::Io),
        }
    }
}
