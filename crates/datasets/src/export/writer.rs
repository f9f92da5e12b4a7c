use std::fmt;
use std::io::{self, Write};
use std::path::Path;
use std::str::FromStr;

use arrow_schema::ArrowError;
use serde_json::Value;

use super::Format;
use super::arrow::Arrow;
use super::lines::{Lines, Novel};
use super::parquet::Parquet;
use super::schema::{Field, conform};

/// Writes the rows of a [`Format`] as they come.
pub struct Writer<W: Write + Send> {
    sink: Sink<W>,
    columns: Vec<Field>,
}

enum Sink<W: Write + Send> {
    Lines(Lines<W>),
    Parquet(Box<Parquet<W>>),
    Arrow(Box<Arrow<W>>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FileFormat {
    #[default]
    Jsonl,
    Parquet,
    Arrow,
}

impl<W: Write + Send> Writer<W> {
    pub fn new(output: W, file_format: FileFormat, format: Format) -> io::Result<Self> {
        let columns = format.columns();
        let sink = match file_format {
            FileFormat::Jsonl => Sink::Lines(Lines::new(output)),
            FileFormat::Parquet => Sink::Parquet(Box::new(Parquet::new(output, &columns)?)),
            FileFormat::Arrow => Sink::Arrow(Box::new(Arrow::new(output, &columns).map_err(as_io)?)),
        };
        Ok(Self { sink, columns })
    }

    /// `row` is an object.
    pub fn write(&mut self, mut row: Value) -> io::Result<()> {
        if !matches!(self.sink, Sink::Lines(_)) {
            conform(&mut row, &self.columns);
        }
        match &mut self.sink {
            Sink::Lines(lines) => lines.write(&row),
            Sink::Parquet(parquet) => Ok(parquet.write(&row)?),
            Sink::Arrow(arrow) => arrow.write(row).map_err(as_io),
        }
    }

    /// Where the next row will start, if the file is JSONL.
    pub fn offset(&self) -> Option<u64> {
        if let Sink::Lines(lines) = &self.sink { Some(lines.written()) } else { None }
    }

    pub fn finish(self) -> io::Result<Novel> {
        match self.sink {
            Sink::Lines(lines) => return lines.finish(),
            Sink::Parquet(parquet) => parquet.finish()?,
            Sink::Arrow(arrow) => arrow.finish().map_err(as_io)?,
        }
        Ok(Novel::default())
    }
}

fn as_io(error: ArrowError) -> io::Error {
    match error {
        ArrowError::IoError(_, error) => error,
        other => io::Error::other(other),
    }
}

impl FileFormat {
    /// The one that a file's name ends with.
    pub fn of(path: &Path) -> Option<Self> {
        path.extension()?.to_str()?.parse().ok()
    }
}

impl FromStr for FileFormat {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let mut all = [Self::Jsonl, Self::Parquet, Self::Arrow].into_iter();
        all.find(|it| it.to_string().eq_ignore_ascii_case(name)).ok_or("expected jsonl, parquet or arrow")
    }
}

/// As a file's extension.
impl fmt::Display for FileFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Jsonl => "jsonl",
            Self::Parquet => "parquet",
            Self::Arrow => "arrow",
        })
    }
}
