//! The one reader of users' files: JSONL, JSON arrays, CSV, TSV and Parquet, plain or gzipped, as
//! a stream of JSON objects. The caller names the [`Column`]s that it wants; nothing here knows
//! what they mean.
//!
//! A file gives the same rows however it was saved. A row that cannot be read is a [`BadRow`], and
//! reading goes on; none is dropped without a word.

mod column;
mod cursor;
mod encoding;
mod error;
mod json;
mod parquet;
mod quoting;
mod reader;
mod row;
mod table;

pub use column::Column;
pub use error::{Problem, ReadError};
pub use reader::{Rows, is_data_file};
pub use row::{BadRow, Flaw, Place, Row};
