//! Rows as Parquet, under a fixed schema. Tools and arguments differ from row to row, so they are
//! JSON text: as structs, each would gain every other's fields as nulls.

use std::io::Write;
use std::sync::Arc;

use parquet::basic::{Compression, Repetition};
use parquet::column::writer::ColumnWriter;
use parquet::data_type::ByteArray;
use parquet::errors::Result;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::{Type, TypePtr};
use serde_json::Value;

use super::Format;
use crate::sharegpt::CALL_IDS;

/// A group of rows is held in memory until it weighs this much.
const GROUP_BYTES: usize = 16 << 20;

pub(super) struct Parquet<W: Write + Send> {
    file: SerializedFileWriter<W>,
    schema: TypePtr,
    leaves: Vec<Leaf>,
    held_bytes: usize,
}

/// One column of the group, in Dremel's encoding: levels say where each value or null belongs.
#[derive(Default)]
struct Leaf {
    texts: Vec<ByteArray>,
    numbers: Vec<i32>,
    flags: Vec<bool>,
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
}

#[derive(Clone, Copy, Default)]
struct Levels {
    /// How many optional or repeated fields above are present.
    definition: i16,
    /// The depth of the list that this value adds an item to.
    repetition: i16,
    /// How many lists it is inside.
    depth: i16,
}

impl<W: Write + Send> Parquet<W> {
    pub fn new(output: W, format: Format) -> Result<Self> {
        let schema = Arc::new(parse_message_type(&schema(format))?);
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_statistics_enabled(EnabledStatistics::None);
        let file = SerializedFileWriter::new(output, Arc::clone(&schema), Arc::new(properties.build()))?;
        let leaves = file.schema_descr().columns().iter().map(|_| Leaf::default()).collect();
        Ok(Self { file, schema, leaves, held_bytes: 0 })
    }

    pub fn write(&mut self, row: &Value) -> Result<()> {
        self.shred_fields(&Arc::clone(&self.schema), row, Levels::default(), 0);
        if self.held_bytes >= GROUP_BYTES { self.write_group() } else { Ok(()) }
    }

    pub fn finish(mut self) -> Result<()> {
        if self.held_bytes > 0 {
            self.write_group()?;
        }
        self.file.close().map(drop)
    }

    /// Like the two below, takes the position of the first leaf, and returns that after the last.
    fn shred_fields(&mut self, group: &Type, value: &Value, levels: Levels, leaf: usize) -> usize {
        group.get_fields().iter().fold(leaf, |leaf, field| match field.get_basic_info().repetition() {
            Repetition::REPEATED => self.shred_items(&field.get_fields()[0], value, levels, leaf),
            _ => self.shred(field, &value[field.name()], levels, leaf),
        })
    }

    fn shred_items(&mut self, element: &Type, list: &Value, mut levels: Levels, leaf: usize) -> usize {
        let Some((first, rest)) = list.as_array().and_then(|items| items.split_first()) else {
            return self.shred(element, &Value::Null, levels, leaf);
        };
        (levels.definition, levels.depth) = (levels.definition + 1, levels.depth + 1);
        let end = self.shred(element, first, levels, leaf);
        for item in rest {
            self.shred(element, item, Levels { repetition: levels.depth, ..levels }, leaf);
        }
        end
    }

    /// Every field that is not a list's repetition is optional.
    fn shred(&mut self, field: &Type, value: &Value, mut levels: Levels, leaf: usize) -> usize {
        levels.definition += i16::from(!value.is_null());
        if field.is_group() {
            return self.shred_fields(field, value, levels, leaf);
        }
        let column = &mut self.leaves[leaf];
        column.definitions.push(levels.definition);
        column.repetitions.push(levels.repetition);
        self.held_bytes += size_of::<ByteArray>();
        match value {
            Value::Null => {}
            Value::Bool(flag) => column.flags.push(*flag),
            Value::Number(number) => column.numbers.push(number.as_i64().unwrap_or_default() as i32),
            other => {
                let text = other.as_str().map_or_else(|| other.to_string(), str::to_owned);
                self.held_bytes += text.capacity();
                column.texts.push(text.into_bytes().into());
            }
        }
        leaf + 1
    }

    fn write_group(&mut self) -> Result<()> {
        let mut group = self.file.next_row_group()?;
        for leaf in self.leaves.iter_mut().map(std::mem::take) {
            let Some(mut column) = group.next_column()? else { break };
            let (definitions, repetitions) = (Some(&leaf.definitions[..]), Some(&leaf.repetitions[..]));
            match column.untyped() {
                ColumnWriter::BoolColumnWriter(to) => to.write_batch(&leaf.flags, definitions, repetitions),
                ColumnWriter::Int32ColumnWriter(to) => {
                    to.write_batch(&leaf.numbers, definitions, repetitions)
                }
                ColumnWriter::ByteArrayColumnWriter(to) => {
                    to.write_batch(&leaf.texts, definitions, repetitions)
                }
                _ => unreachable!("the schema has no other type"),
            }?;
            column.close()?;
        }
        self.held_bytes = 0;
        group.close().map(drop)
    }
}

fn schema(format: Format) -> String {
    let texts =
        |names: &[&str]| String::from_iter(names.iter().map(|it| format!("optional binary {it} (STRING);")));
    let flag = |name: &str| format!("optional boolean {name};");
    let group = |name: &str, fields: String| format!("optional group {name} {{ {fields} }}");
    let list = |name: &str, item: String| {
        format!("optional group {name} (LIST) {{ repeated group list {{ {item} }} }}")
    };
    let messages = |name, more: &str| {
        let call = texts(&["id", "type"]) + &group("function", texts(&["name", "arguments"]));
        let said = texts(&["role", "content", "reasoning_content", "tool_call_id"]);
        list(name, group("element", said + &list("tool_calls", group("element", call)) + more))
    };
    let about = texts(&["id", "timestamp", "model", "source", "tags", "rated", "faults"])
        + &flag("completed")
        + &flag("redacted");
    let columns = match format {
        Format::ShareGpt => {
            vec![
                list("conversations", group("element", texts(&["from", "value"]))),
                texts(&[CALL_IDS]),
                about,
            ]
        }
        Format::OpenAi => vec![messages("messages", "optional int32 weight;"), texts(&["tools"]), about],
        Format::Dpo => {
            vec![
                messages("prompt", ""),
                messages("chosen", ""),
                messages("rejected", ""),
                texts(&["tools", "id"]),
            ]
        }
        Format::Kto => {
            vec![messages("prompt", ""), messages("completion", ""), flag("label"), texts(&["tools", "id"])]
        }
    };
    format!("message row {{ {} }}", columns.concat())
}
