use std::fmt;
use std::sync::Arc;

use clotho_core::{MOST_VALUES, is_crowded};
use serde_json::{Map, Value};

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub place: Place,
    /// A wanted column is under the caller's name for it, and is absent rather than null. Numbers
    /// and booleans in it are text, spelt as in the file, so that all formats give the same row.
    /// Other columns are as the file has them.
    pub fields: Map<String, Value>,
}

/// A row that was skipped. Reads as `file:line: cause; cure`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {flaw}")]
pub struct BadRow {
    pub place: Place,
    pub flaw: Flaw,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub file: Arc<str>,
    /// Where the row starts, from 1. In Parquet and in pandas' JSON of columns, the row's number;
    /// in Hermes's database, the message's id.
    pub line: u64,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// What is wrong, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}; {cure}")]
pub struct Flaw {
    pub cause: String,
    pub cure: String,
}

impl Flaw {
    pub fn new(cause: impl Into<String>, cure: impl Into<String>) -> Self {
        Self { cause: cause.into(), cure: cure.into() }
    }

    pub(crate) fn empty(what: &str) -> Self {
        Self::new(format!("the {what} is empty"), "fill it in, or remove the row")
    }
}

/// Whether the text of a row can be parsed in bounded memory.
pub(crate) fn check_crowding(text: &[u8]) -> Result<(), Flaw> {
    if is_crowded(text) {
        let cause = format!("the row has over {MOST_VALUES} commas and brackets");
        return Err(Flaw::new(cause, "shorten it, or write a table as one row to a line"));
    }
    Ok(())
}

/// A cell of a table can hold a list or an object only as JSON text. Other values are left alone.
pub(crate) fn unfold(value: Value) -> Value {
    let text = value.as_str().filter(|text| text.trim_start().starts_with(['[', '{']));
    text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or(value)
}

/// A file that has been through a table has its numbers as text.
pub(crate) fn number(value: &Value) -> Option<f64> {
    value.as_f64().or(value.as_bool().map(f64::from)).or_else(|| value.as_str()?.trim().parse().ok())
}

/// About how many bytes of memory it takes.
pub(crate) fn weight(value: &Value) -> usize {
    size_of::<Value>()
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(weight).sum(),
            Value::Object(fields) => {
                fields.iter().map(|(key, it)| size_of::<Value>() + key.len() + weight(it)).sum()
            }
            _ => 0,
        }
}

/// A row as its format's parser found it, before the wanted columns are picked out.
pub(crate) struct Record {
    pub line: u64,
    pub cells: Result<Vec<Cell>, Flaw>,
}

pub(crate) struct Cell {
    pub name: String,
    pub value: Value,
    /// How a number or boolean was written, which `value` forgets: `1.50`, or thirty digits.
    pub spelling: Option<String>,
}
