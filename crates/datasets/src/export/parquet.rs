//! Rows as Parquet, a group at a time.

use std::io::Write;
use std::sync::Arc;

use parquet::basic::{Compression, Repetition, Type as Physical};
use parquet::column::writer::ColumnWriter;
use parquet::data_type::ByteArray;
use parquet::errors::Result;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::{Type, TypePtr};
use serde_json::Value;

use super::schema::{self, Field, Kind};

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
    longs: Vec<i64>,
    reals: Vec<f64>,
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
    pub fn new(output: W, columns: &[Field]) -> Result<Self> {
        let declared = format!("message row {{ {} }}", String::from_iter(columns.iter().map(declare)));
        let schema = Arc::new(parse_message_type(&declared)?);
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
        match field.get_physical_type() {
            Physical::BOOLEAN => column.flags.extend(value.as_bool()),
            Physical::INT32 => column.numbers.extend(value.as_i64().map(|number| number as i32)),
            Physical::INT64 => column.longs.extend(value.as_i64()),
            Physical::DOUBLE => column.reals.extend(value.as_f64()),
            _ => {
                let text = schema::text(value);
                self.held_bytes += text.as_ref().map_or(0, String::capacity);
                column.texts.extend(text.map(|text| text.into_bytes().into()));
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
                ColumnWriter::Int64ColumnWriter(to) => to.write_batch(&leaf.longs, definitions, repetitions),
                ColumnWriter::DoubleColumnWriter(to) => to.write_batch(&leaf.reals, definitions, repetitions),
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

fn declare((name, kind): &Field) -> String {
    match kind {
        Kind::Text => format!("optional binary {name} (STRING);"),
        Kind::Flag => format!("optional boolean {name};"),
        Kind::Int32 => format!("optional int32 {name};"),
        Kind::Int64 => format!("optional int64 {name};"),
        Kind::Real => format!("optional double {name};"),
        Kind::List(item) => {
            let item = declare(&("element", Kind::clone(item)));
            format!("optional group {name} (LIST) {{ repeated group list {{ {item} }} }}")
        }
        Kind::Struct(fields) => {
            format!("optional group {name} {{ {} }}", String::from_iter(fields.iter().map(declare)))
        }
    }
}
