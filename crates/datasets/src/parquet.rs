//! Parquet, a page at a time.

use std::fs::File;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use clotho_core::MOST_VALUES;
use parquet::errors::ParquetError;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use parquet::record::reader::RowIter;
use serde_json::Value;

use crate::column::check_header;
use crate::cursor::MAX_ROW_BYTES;
use crate::row::{Cell, Record};
use crate::{Column, Flaw, Problem};

/// Each row that is decoded ahead keeps its pages in memory, and a conversation can be long.
const BATCH_ROWS: usize = 32;

pub(crate) struct Parquet {
    rows: RowIter<'static>,
    count: u64,
}

impl Parquet {
    pub fn new(file: File, columns: &[Column]) -> Result<Self, Problem> {
        let reader = guarded(|| SerializedFileReader::new(file))?;
        let fields = reader.metadata().file_metadata().schema().get_fields();
        let names: Vec<_> = fields.iter().map(|field| field.name()).collect();
        check_header(columns, &names).map_err(Problem::Whole)?;
        reader.metadata().row_groups().iter().try_for_each(check_size).map_err(Problem::Whole)?;
        Ok(Self { rows: RowIter::from_file_into(Box::new(reader)).with_batch_size(BATCH_ROWS), count: 0 })
    }

    pub fn next_record(&mut self) -> Result<Option<Record>, Problem> {
        self.count += 1;
        guarded(|| {
            let row = self.rows.next().transpose()?;
            Ok(row.map(|row| Record {
                line: self.count,
                cells: Ok(row.into_columns().into_iter().map(cell).collect()),
            }))
        })
    }
}

/// Goes by what the file says of itself, since a page is unpacked whole before its rows can be seen.
fn check_size(group: &RowGroupMetaData) -> Result<(), Flaw> {
    let rows = group.num_rows().max(1);
    let is_over = group.columns().iter().any(|column| {
        column.uncompressed_size() / rows > MAX_ROW_BYTES as i64
            || column.num_values() / rows > MOST_VALUES as i64
    });
    if is_over {
        let cause = format!("it has rows of over {} MiB or {MOST_VALUES} values", MAX_ROW_BYTES >> 20);
        return Err(Flaw::new(cause, "shorten them, or leave that column out"));
    }
    Ok(())
}

fn cell((name, field): (String, Field)) -> Cell {
    let value = match &field {
        // Some writers store text without marking it as such.
        Field::Bytes(bytes) => bytes.as_utf8().map_or_else(|_| field.to_json_value(), Value::from),
        _ => field.to_json_value(),
    };
    let spelling = match field {
        // Widened first, 0.1 would read 0.10000000149011612.
        Field::Float(number) => Some(format!("{number:?}")),
        _ => (value.is_number() || value.is_boolean()).then(|| value.to_string()),
    };
    Cell { name, value, spelling }
}

/// The library panics on some damaged files and unusual schemas. That is an error like any other, so it is not printed.
fn guarded<T>(read: impl FnOnce() -> Result<T, ParquetError>) -> Result<T, Problem> {
    thread_local!(static IS_GUARDED: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });
    static HUSH: Once = Once::new();
    HUSH.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_GUARDED.get() {
                usual(panic);
            }
        }));
    });
    IS_GUARDED.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(read));
    IS_GUARDED.set(false);
    match outcome {
        Ok(result) => result.map_err(|error| Problem::Parquet(error.to_string())),
        Err(_) => Err(Problem::Parquet("it is damaged, or has a column of an unusual type".into())),
    }
}
