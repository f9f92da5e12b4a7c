//! Users' files, in and out.
//!
//! [`Rows`] is the one reader: JSONL, JSON arrays, CSV, TSV and Parquet, plain or gzipped, as a
//! stream of JSON objects with the [`Column`]s that the caller names. A file gives the same rows
//! however it was saved. A row that cannot be read is a [`BadRow`], and reading goes on; none is
//! dropped without a word. [`read_text`] decodes settings and prose in the same way.
//!
//! [`Transcripts`] reads those rows, or Hermes's database, as conversations. [`examples`] says what
//! a rated trajectory teaches, and [`export`] writes that down. [`compress`] shortens rows of ShareGPT.

mod column;
pub mod compress;
mod cursor;
mod encoding;
mod entry;
mod error;
pub mod examples;
pub mod export;
mod hermes;
mod json;
mod packing;
mod parquet;
mod prose;
mod quoting;
mod reader;
mod row;
pub mod sharegpt;
mod table;
mod tools;
mod transcripts;

pub use column::Column;
pub use error::{Problem, ReadError};
pub use prose::{read_text, read_text_from};
pub use reader::{Rows, is_data_file};
pub use row::{BadRow, Flaw, Place, Row};
pub use tools::{read_tools, schemas};
pub use transcripts::Transcripts;
