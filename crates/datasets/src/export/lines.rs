//! Rows as JSONL, in an order that the `datasets` package can load.
//!
//! It takes a file's types from the first 10 MB, and fails at a later row that has a new key or fills a
//! list that was always empty. Few rows show anything new, so those can be moved to the top.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::mem::{Discriminant, discriminant};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use serde_json::Value;

/// A row that starts before this offset is one that the types are taken from.
pub const SNIFFED_BYTES: u64 = 8 << 20;
const BUFFER_BYTES: usize = 1 << 16;

pub(super) struct Lines<W: Write> {
    output: BufWriter<W>,
    written: u64,
    shape: BTreeMap<String, Shape>,
    novel: Novel,
}

/// Where the rows lie that were the first to show a key or a type.
#[derive(Default)]
pub struct Novel(Vec<Range<u64>>);

#[derive(Default)]
enum Shape {
    #[default]
    Unknown,
    Scalar(Discriminant<Value>, bool),
    List(Box<Self>),
    Object(BTreeMap<String, Self>),
    /// The loader keeps such values as JSON, so nothing more can surprise it.
    Mixed,
}

impl<W: Write> Lines<W> {
    pub fn new(output: W) -> Self {
        let output = BufWriter::with_capacity(BUFFER_BYTES, output);
        Self { output, written: 0, shape: BTreeMap::new(), novel: Novel::default() }
    }

    pub fn write(&mut self, row: &Value) -> io::Result<()> {
        let mut line = serde_json::to_vec(row)?;
        line.push(b'\n');
        let place = self.written..self.written + line.len() as u64;
        self.written = place.end;
        if learn_fields(&mut self.shape, row) {
            self.novel.0.push(place);
        }
        self.output.write_all(&line)
    }

    pub fn written(&self) -> u64 {
        self.written
    }

    pub fn finish(mut self) -> io::Result<Novel> {
        self.output.flush().map(|()| self.novel)
    }
}

impl Novel {
    /// Moves them to the top of `file`, if any came too late. The other rows keep their order.
    pub fn hoist(&self, file: &File) -> io::Result<()> {
        if self.0.last().is_none_or(|row| row.start < SNIFFED_BYTES) {
            return Ok(());
        }
        let (mut top, mut buffer, mut shift) = (Vec::new(), vec![0; BUFFER_BYTES], 0);
        for (at, row) in self.0.iter().enumerate().rev() {
            let mut line = vec![0; (row.end - row.start) as usize];
            file.read_exact_at(&mut line, row.start)?;
            shift += line.len() as u64;
            top.push(line);
            let (floor, mut end) = (self.0[..at].last().map_or(0, |earlier| earlier.end), row.start);
            while end > floor {
                let block = &mut buffer[..BUFFER_BYTES.min((end - floor) as usize)];
                end -= block.len() as u64;
                file.read_exact_at(block, end)?;
                file.write_all_at(block, end + shift)?;
            }
        }
        top.reverse();
        file.write_all_at(&top.concat(), 0)
    }
}

impl Shape {
    /// Whether `value` showed anything new.
    fn learn(&mut self, value: &Value) -> bool {
        match (&mut *self, value) {
            (Self::Mixed, _) | (_, Value::Null) => return false,
            (Self::Scalar(kind, has_fraction), _) if *kind == discriminant(value) => {
                return value.is_f64() && !std::mem::replace(has_fraction, true);
            }
            (Self::List(item), Value::Array(items)) => {
                return items.iter().fold(false, |is_new, value| item.learn(value) | is_new);
            }
            (Self::Object(fields), Value::Object(object))
                if fields.len() == object.len() && object.keys().all(|key| fields.contains_key(key)) =>
            {
                return learn_fields(fields, value);
            }
            (Self::Unknown, Value::Array(_)) => *self = Self::List(Box::default()),
            (Self::Unknown, Value::Object(object)) if !object.is_empty() => {
                *self = Self::Object(object.keys().map(|key| (key.clone(), Self::Unknown)).collect());
            }
            (Self::Unknown, _) if !value.is_object() => *self = Self::Scalar(discriminant(value), false),
            _ => *self = Self::Mixed,
        }
        self.learn(value);
        true
    }
}

fn learn_fields(fields: &mut BTreeMap<String, Shape>, object: &Value) -> bool {
    let each = object.as_object().into_iter().flatten();
    each.fold(false, |is_new, (key, value)| fields.entry(key.clone()).or_default().learn(value) | is_new)
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Seek};

    use serde_json::json;

    use super::*;

    #[test]
    fn rows_that_show_something_new_move_to_the_top_only_of_a_long_file() {
        for (length, order) in [(10, [0, 1, 2, 3, 4, 5]), (3 << 20, [0, 3, 5, 1, 2, 4])] {
            let mut file = tempfile::tempfile().unwrap();
            let mut lines = Lines::new(&file);
            let tools = [
                json!([]),
                json!([]),
                json!([]),
                json!([{ "a": 1 }]),
                json!([{ "a": 2 }]),
                json!([{ "b": 1 }]),
            ];
            for (id, tools) in tools.iter().enumerate() {
                lines.write(&json!({ "id": id, "text": "x".repeat(length + id), "tools": tools })).unwrap();
            }
            lines.finish().unwrap().hoist(&file).unwrap();
            file.rewind().unwrap();
            let rows = BufReader::new(file).lines().map(|line| line.unwrap().parse::<Value>().unwrap());
            let found = rows.map(|row| (row["id"].clone(), row["text"].as_str().unwrap().len() - length));
            assert_eq!(Vec::from_iter(found), order.map(|id| (json!(id), id)));
        }
    }
}
