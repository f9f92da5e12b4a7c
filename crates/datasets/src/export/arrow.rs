//! Rows as an Arrow IPC file, a batch at a time.

use std::io::Write;
use std::sync::Arc;

use arrow_array::{
    ArrayRef, BooleanArray, Float64Array, Int32Array, Int64Array, ListArray, RecordBatch, StringArray,
    StructArray,
};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_ipc::writer::FileWriter;
use arrow_schema::{ArrowError, DataType, Field, Fields, Schema};
use serde_json::Value;

use super::schema::{self, Kind};

/// A batch of rows is held in memory until it weighs this much.
const BATCH_BYTES: usize = 8 << 20;

pub(super) struct Arrow<W: Write> {
    file: FileWriter<W>,
    held: Vec<Value>,
    held_bytes: usize,
}

impl<W: Write> Arrow<W> {
    pub fn new(output: W, columns: &[schema::Field]) -> Result<Self, ArrowError> {
        Ok(Self {
            file: FileWriter::try_new(output, &Schema::new(fields(columns)))?,
            held: Vec::new(),
            held_bytes: 0,
        })
    }

    pub fn write(&mut self, row: Value) -> Result<(), ArrowError> {
        self.held_bytes += crate::row::weight(&row);
        self.held.push(row);
        if self.held_bytes >= BATCH_BYTES { self.write_batch() } else { Ok(()) }
    }

    pub fn finish(mut self) -> Result<(), ArrowError> {
        if !self.held.is_empty() {
            self.write_batch()?;
        }
        self.file.finish()
    }

    fn write_batch(&mut self) -> Result<(), ArrowError> {
        let (schema, rows) = (Arc::clone(self.file.schema()), std::mem::take(&mut self.held));
        self.held_bytes = 0;
        let columns = children(schema.fields(), &Vec::from_iter(&rows))?;
        self.file.write(&RecordBatch::try_new(schema, columns)?)
    }
}

fn fields(fields: &[schema::Field]) -> Fields {
    fields.iter().map(|(name, kind)| Field::new(*name, data_type(kind), true)).collect()
}

fn data_type(kind: &Kind) -> DataType {
    match kind {
        Kind::Text => DataType::Utf8,
        Kind::Flag => DataType::Boolean,
        Kind::Int32 => DataType::Int32,
        Kind::Int64 => DataType::Int64,
        Kind::Real => DataType::Float64,
        Kind::List(item) => DataType::new_list(data_type(item), true),
        Kind::Struct(members) => DataType::Struct(fields(members)),
    }
}

fn children(fields: &Fields, objects: &[&Value]) -> Result<Vec<ArrayRef>, ArrowError> {
    let values = |field: &Field| Vec::from_iter(objects.iter().map(|object| &object[field.name()]));
    fields.iter().map(|field| array(field.data_type(), &values(field))).collect()
}

fn array(data_type: &DataType, values: &[&Value]) -> Result<ArrayRef, ArrowError> {
    let each = || values.iter().copied();
    let present = || Some(NullBuffer::from_iter(each().map(|value| !value.is_null())));
    Ok(match data_type {
        DataType::Boolean => Arc::new(BooleanArray::from_iter(each().map(Value::as_bool))),
        DataType::Int32 => Arc::new(Int32Array::from_iter(each().map(|it| it.as_i64().map(|it| it as i32)))),
        DataType::Int64 => Arc::new(Int64Array::from_iter(each().map(Value::as_i64))),
        DataType::Float64 => Arc::new(Float64Array::from_iter(each().map(Value::as_f64))),
        DataType::List(item) => {
            let offsets = OffsetBuffer::from_lengths(each().map(|list| list.as_array().map_or(0, Vec::len)));
            let items =
                array(item.data_type(), &Vec::from_iter(each().filter_map(Value::as_array).flatten()))?;
            Arc::new(ListArray::try_new(Arc::clone(item), offsets, items, present())?)
        }
        DataType::Struct(fields) => {
            Arc::new(StructArray::try_new(fields.clone(), children(fields, values)?, present())?)
        }
        _ => Arc::new(StringArray::from_iter(each().map(schema::text))),
    })
}
