//! Tells a file's format from its content, since names often mislead, and streams its rows.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use crate::cursor::Cursor;
use crate::json::{self, Json};
use crate::packing::{Input, peek, unpack};
use crate::parquet::Parquet;
use crate::row::Record;
use crate::table::Table;
use crate::{BadRow, Column, Place, Problem, ReadError, Row, column, encoding};

const JSON_EXTENSIONS: [&str; 3] = ["jsonl", "ndjson", "json"];
const OTHER_EXTENSIONS: [&str; 3] = ["csv", "tsv", "parquet"];
const PARQUET_MAGIC: &[u8] = b"PAR1";
const MAX_SPOOLED_BYTES: u64 = 4 << 30;

/// The rows of one file. The outer error ends the stream; the inner one skips a row.
pub struct Rows {
    file: Arc<str>,
    columns: Vec<Column>,
    parser: Option<Parser>,
}

enum Parser {
    Json(Json),
    Table(Table),
    Parquet(Box<Parquet>),
}

impl Rows {
    pub fn open(path: &Path, columns: &[Column]) -> Result<Self, ReadError> {
        Self::open_as(&path.to_string_lossy(), path, columns)
    }

    /// Calls the file `name` in places and errors, for when its path would mean nothing to the user.
    pub fn open_as(name: &str, path: &Path, columns: &[Column]) -> Result<Self, ReadError> {
        Self::new(name, columns, Parser::of_file(name, path, columns))
    }

    pub fn from_reader(
        name: &str,
        input: impl Read + Send + 'static,
        columns: &[Column],
    ) -> Result<Self, ReadError> {
        Self::new(name, columns, Parser::of_stream(name, Box::new(input), columns))
    }

    fn new(name: &str, columns: &[Column], parser: Result<Parser, Problem>) -> Result<Self, ReadError> {
        let parser = parser.map_err(|problem| ReadError { file: name.into(), problem })?;
        Ok(Self { file: name.into(), columns: columns.to_vec(), parser: Some(parser) })
    }

    fn row(&self, record: Record) -> Result<Row, BadRow> {
        let place = Place { file: self.file.clone(), line: record.line };
        match record.cells.and_then(|cells| column::pick(&self.columns, cells)) {
            Ok(fields) => Ok(Row { place, fields }),
            Err(flaw) => Err(BadRow { place, flaw }),
        }
    }
}

impl Iterator for Rows {
    type Item = Result<Result<Row, BadRow>, ReadError>;

    fn next(&mut self) -> Option<Self::Item> {
        let record = match self.parser.as_mut()? {
            Parser::Json(json) => json.next_record(),
            Parser::Table(table) => table.next_record(),
            Parser::Parquet(parquet) => parquet.next_record(),
        };
        match record {
            Ok(record) => record.map(|record| Ok(self.row(record))),
            Err(problem) => {
                self.parser = None;
                Some(Err(ReadError { file: self.file.to_string(), problem }))
            }
        }
    }
}

impl Parser {
    fn of_file(name: &str, path: &Path, columns: &[Column]) -> Result<Self, Problem> {
        let (head, input) = peek(Box::new(File::open(path)?))?;
        if head.starts_with(PARQUET_MAGIC) && path.is_file() {
            return Self::of_parquet(File::open(path)?, columns);
        }
        Self::of_stream(name, input, columns)
    }

    fn of_stream(name: &str, input: Input, columns: &[Column]) -> Result<Self, Problem> {
        let (head, input) = unpack(input)?;
        if head.starts_with(PARQUET_MAGIC) {
            return Self::of_parquet(spool(input)?, columns);
        }
        let cursor = Cursor::new(encoding::narrow(&head, input)?)?;
        if json::recognises(cursor.window(), JSON_EXTENSIONS.contains(&extension(name).as_str())) {
            Ok(Self::Json(Json::new(cursor)))
        } else {
            Table::new(cursor, columns).map(Self::Table)
        }
    }

    fn of_parquet(file: File, columns: &[Column]) -> Result<Self, Problem> {
        Ok(Self::Parquet(Box::new(Parquet::new(file, columns)?)))
    }
}

/// Whether `name` ends as the files that [`Rows`] reads usually do.
pub fn is_data_file(name: &str) -> bool {
    let extension = extension(name);
    JSON_EXTENSIONS.iter().chain(&OTHER_EXTENSIONS).any(|known| *known == extension)
}

fn extension(name: &str) -> String {
    let name = name.to_lowercase();
    name.trim_end_matches(".gz").rsplit_once('.').map_or("", |(_, extension)| extension).to_owned()
}

/// Parquet is read from its end, so a stream must first become a file.
fn spool(input: impl Read) -> Result<File, Problem> {
    let mut file = tempfile::tempfile().map_err(Problem::Io)?;
    if io::copy(&mut input.take(MAX_SPOOLED_BYTES), &mut file)? == MAX_SPOOLED_BYTES {
        return Err(Problem::Unsupported("over 4 GiB of Parquet, which must be unpacked first"));
    }
    Ok(file)
}
