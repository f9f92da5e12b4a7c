//! The header of a GGUF file, version 3: counts, metadata, and where each tensor lies.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::path::Path;

use super::{Dtype, Entry, Index, Tensor};

pub type Metadata = Vec<(String, Value)>;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    U32(u32),
    I32(i32),
    F32(f32),
    Bool(bool),
    Text(String),
    /// Of one kind.
    List(Vec<Value>),
}

pub(super) const ALIGNMENT: usize = 32;
const MAGIC: [u8; 8] = *b"GGUF\x03\0\0\0";

const U32: u32 = 4;
const I32: u32 = 5;
const F32: u32 = 6;
const BOOL: u32 = 7;
const TEXT: u32 = 8;
const LIST: u32 = 9;

pub(super) fn header(metadata: &Metadata, tensors: &[Tensor]) -> Vec<u8> {
    let mut out = Writer(MAGIC.into());
    out.size(tensors.len());
    out.size(metadata.len());
    for (key, value) in metadata {
        out.text(key);
        out.u32(value.kind());
        out.value(value);
    }
    let mut offset = 0;
    for tensor in tensors {
        out.text(&tensor.name);
        out.u32(tensor.shape.len() as u32);
        tensor.shape.iter().rev().for_each(|&len| out.size(len));
        out.u32(ggml_type(tensor.dtype));
        out.size(offset);
        offset += tensor.bytes().next_multiple_of(ALIGNMENT);
    }
    out.0.resize(out.0.len().next_multiple_of(ALIGNMENT), 0);
    out.0
}

pub(super) fn read_header(file: &Path) -> io::Result<(Metadata, Index)> {
    let mut from = Reader(BufReader::new(File::open(file)?));
    if from.bytes()? != MAGIC {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let (tensors, keys) = (from.size()?, from.size()?);
    let metadata =
        from.many(keys, |from| Ok((from.text()?, from.u32().and_then(|kind| from.value(kind))?)))?;
    let mut entries = from.many(tensors, |from| Ok((from.text()?, from.entry()?)))?;
    let start = from.0.stream_position()?.next_multiple_of(ALIGNMENT as u64);
    entries.iter_mut().for_each(|(_, entry)| entry.offset += start);
    Ok((metadata, Index::from_iter(entries)))
}

fn ggml_type(dtype: Dtype) -> u32 {
    match dtype {
        Dtype::F32 => 0,
        Dtype::F16 => 1,
        Dtype::Q8_0 => 8,
        Dtype::Bf16 => 30,
    }
}

impl Value {
    fn kind(&self) -> u32 {
        match self {
            Self::U32(_) => U32,
            Self::I32(_) => I32,
            Self::F32(_) => F32,
            Self::Bool(_) => BOOL,
            Self::Text(_) => TEXT,
            Self::List(_) => LIST,
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

struct Writer(Vec<u8>);

impl Writer {
    fn u32(&mut self, number: u32) {
        self.0.extend(number.to_le_bytes());
    }

    fn size(&mut self, size: usize) {
        self.0.extend((size as u64).to_le_bytes());
    }

    fn text(&mut self, text: &str) {
        self.size(text.len());
        self.0.extend(text.bytes());
    }

    fn value(&mut self, value: &Value) {
        match value {
            Value::U32(number) => self.u32(*number),
            Value::I32(number) => self.u32(number.cast_unsigned()),
            Value::F32(number) => self.u32(number.to_bits()),
            Value::Bool(truth) => self.0.push(u8::from(*truth)),
            Value::Text(text) => self.text(text),
            Value::List(items) => {
                self.u32(items.first().map_or(TEXT, Value::kind));
                self.size(items.len());
                items.iter().for_each(|item| self.value(item));
            }
        }
    }
}

struct Reader(BufReader<File>);

impl Reader {
    fn bytes<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.0.read_exact(&mut bytes).map(|()| bytes)
    }

    fn u32(&mut self) -> io::Result<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn size(&mut self) -> io::Result<u64> {
        self.bytes().map(u64::from_le_bytes)
    }

    fn text(&mut self) -> io::Result<String> {
        let len = self.size()?;
        io::read_to_string(self.0.by_ref().take(len))
    }

    fn many<T>(&mut self, count: u64, read: impl Fn(&mut Self) -> io::Result<T>) -> io::Result<Vec<T>> {
        (0..count).map(|_| read(self)).collect()
    }

    fn value(&mut self, kind: u32) -> io::Result<Value> {
        Ok(match kind {
            U32 => Value::U32(self.u32()?),
            I32 => Value::I32(self.u32()?.cast_signed()),
            F32 => Value::F32(f32::from_bits(self.u32()?)),
            BOOL => Value::Bool(self.bytes()? != [0]),
            TEXT => Value::Text(self.text()?),
            LIST => {
                let (kind, count) = (self.u32()?, self.size()?);
                Value::List(self.many(count, |from| from.value(kind))?)
            }
            _ => return Err(io::ErrorKind::InvalidData.into()),
        })
    }

    fn entry(&mut self) -> io::Result<Entry> {
        let rank = self.u32()?;
        let shape = self.many(rank.into(), Self::size)?.iter().rev().map(|&len| len as usize).collect();
        let code = self.u32()?;
        let dtype = Dtype::ALL.into_iter().find(|&dtype| ggml_type(dtype) == code);
        Ok(Entry { shape, dtype: dtype.ok_or(io::ErrorKind::InvalidData)?, offset: self.size()? })
    }
}
