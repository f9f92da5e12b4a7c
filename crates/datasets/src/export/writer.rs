use std::io::{self, BufWriter, Write};

use serde_json::Value;

use super::Format;
use super::parquet::Parquet;

/// Writes the rows of a [`Format`] as they come.
pub struct Writer<W: Write + Send>(Sink<W>);

enum Sink<W: Write + Send> {
    Lines(BufWriter<W>),
    Parquet(Box<Parquet<W>>),
}

impl<W: Write + Send> Writer<W> {
    pub fn jsonl(output: W) -> Self {
        Self(Sink::Lines(BufWriter::with_capacity(1 << 16, output)))
    }

    pub fn parquet(output: W, format: Format) -> io::Result<Self> {
        Ok(Self(Sink::Parquet(Box::new(Parquet::new(output, format)?))))
    }

    pub fn write(&mut self, row: &Value) -> io::Result<()> {
        match &mut self.0 {
            Sink::Lines(output) => {
                serde_json::to_writer(&mut *output, row)?;
                output.write_all(b"\n")
            }
            Sink::Parquet(parquet) => Ok(parquet.write(row)?),
        }
    }

    pub fn finish(self) -> io::Result<()> {
        match self.0 {
            Sink::Lines(mut output) => output.flush(),
            Sink::Parquet(parquet) => Ok(parquet.finish()?),
        }
    }
}
