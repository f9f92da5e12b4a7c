//! Files for other programs: a base model with an adapter merged in, or an adapter for llama.cpp.
//!
//! Weights pass through a row at a time. Each file is then read again, by its own header, and every
//! value is compared with what it should be.

mod dtype;
mod gguf;
mod llama_cpp;
mod safetensors;
mod tensor;

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::Path;

use clotho_core::Interrupt;

pub use dtype::Dtype;
pub use gguf::{Metadata, Value as GgufValue};
use tensor::{Base, Tensor};

use crate::{Adapter, Config, EngineError};

pub struct Exporter<'a> {
    pub config: &'a Config,
    pub adapter: &'a Adapter,
    pub interrupt: &'a Interrupt,
    /// Told what is being done, to how many tensors so far, and of how many.
    pub progress: &'a dyn Fn(&str, usize, usize),
}

/// The share of an adapter's change that is left after rounding: the change in the file, projected
/// on the true one. A base weight lies exactly on bf16's grid, so a small change can vanish whole.
/// It is absent when nothing was merged.
pub type Kept = Option<f64>;

/// What a file's header says of each tensor.
type Index = HashMap<String, Entry>;

struct Entry {
    shape: Vec<usize>,
    dtype: Dtype,
    /// From the start of the file.
    offset: u64,
}

impl Exporter<'_> {
    /// The merged weights of the model in `base`, as transformers names them.
    pub fn safetensors(&self, base: &Path, file: &Path, dtype: Dtype) -> Result<Kept, EngineError> {
        let base = Base::open(base, self.config)?;
        let tensors = base.merged_with(self.adapter, dtype)?;
        self.write(file, &safetensors::header(&tensors)?, &tensors, 1)?;
        self.check(file, &safetensors::read_index(file)?, &tensors)
    }

    /// The merged model for llama.cpp. `about` must hold its vocabulary.
    pub fn gguf(&self, base: &Path, file: &Path, dtype: Dtype, about: Metadata) -> Result<Kept, EngineError> {
        let base = Base::open(base, self.config)?;
        let (metadata, tensors) =
            llama_cpp::model(self.config, base.merged_with(self.adapter, dtype)?, dtype);
        self.write_gguf(file, &[metadata, about].concat(), &tensors)
    }

    /// The adapter alone, for llama.cpp's `--lora`.
    pub fn gguf_lora(&self, file: &Path, about: Metadata) -> Result<(), EngineError> {
        let (metadata, tensors) = llama_cpp::adapter(self.config, self.adapter);
        self.write_gguf(file, &[metadata, about].concat(), &tensors).map(drop)
    }

    fn write_gguf(&self, file: &Path, metadata: &Metadata, tensors: &[Tensor]) -> Result<Kept, EngineError> {
        self.write(file, &gguf::header(metadata, tensors), tensors, gguf::ALIGNMENT)?;
        let (found, index) = gguf::read_header(file).map_err(unwritten(file))?;
        if found != *metadata {
            return Err(misread(file, "the metadata"));
        }
        self.check(file, &index, tensors)
    }

    /// Pads each tensor to a multiple of `align` bytes.
    fn write(&self, file: &Path, header: &[u8], tensors: &[Tensor], align: usize) -> Result<(), EngineError> {
        let mut out = BufWriter::with_capacity(1 << 20, File::create(file).map_err(unwritten(file))?);
        let mut put = |bytes: &[u8]| out.write_all(bytes).map_err(unwritten(file));
        put(header)?;
        let mut bytes = Vec::new();
        for (done, tensor) in tensors.iter().enumerate() {
            self.advance(file, "Writing", done, tensors.len())?;
            tensor.rows(|row, _| {
                tensor.dtype.encode(row, &mut bytes);
                put(&bytes)
            })?;
            put(&vec![0; tensor.bytes().next_multiple_of(align) - tensor.bytes()])?;
        }
        out.flush().map_err(unwritten(file))
    }

    fn check(&self, file: &Path, index: &Index, tensors: &[Tensor]) -> Result<Kept, EngineError> {
        let mut reader = BufReader::with_capacity(1 << 16, File::open(file).map_err(unwritten(file))?);
        let (mut lost, mut whole) = (0.0, 0.0);
        for (done, tensor) in tensors.iter().enumerate() {
            self.advance(file, "Checking", done, tensors.len())?;
            let Tensor { name, shape, .. } = tensor;
            let entry = index.get(name).filter(|entry| entry.shape == *shape);
            let Entry { dtype, offset, .. } = *entry.ok_or_else(|| misread(file, name))?;
            reader.seek(SeekFrom::Start(offset)).map_err(unwritten(file))?;
            let (mut bytes, mut found) = (vec![0; dtype.bytes(tensor.cols())], Vec::new());
            tensor.rows(|row, change| {
                reader.read_exact(&mut bytes).map_err(unwritten(file))?;
                dtype.decode(&bytes, &mut found);
                if !found.iter().chain(row).all(|value| value.is_finite()) {
                    return Err(EngineError::Request(format!(
                        "`{name}` holds NaN, or a value too large for {dtype}. Try --dtype bf16; if that \
                         fails too, the adapter or its base model is damaged"
                    )));
                } else if !dtype.rounds(row, &found) {
                    return Err(misread(file, name));
                }
                for ((wanted, found), change) in row.iter().zip(&found).zip(change) {
                    lost += f64::from((wanted - found) * change);
                    whole += f64::from(change * change);
                }
                Ok(())
            })?;
        }
        Ok((whole > 0.0).then(|| 1.0 - lost / whole))
    }

    fn advance(&self, file: &Path, label: &str, done: usize, total: usize) -> Result<(), EngineError> {
        (self.progress)(label, done, total);
        if self.interrupt.is_raised() {
            Err(unwritten(file)(io::ErrorKind::Interrupted.into()))
        } else {
            Ok(())
        }
    }
}

fn unwritten(file: &Path) -> impl FnOnce(io::Error) -> EngineError {
    move |source| EngineError::Write { path: file.to_owned(), source }
}

pub(crate) fn misread(file: &Path, part: &str) -> EngineError {
    unwritten(file)(io::Error::other(format!("{part} does not read back as it was written. Check the disk")))
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::os::unix::fs::FileExt;

    use clotho_fixtures::Tiny;

    use super::*;

    #[test]
    fn a_file_that_changed_on_its_way_to_the_disk_is_not_passed() {
        let dir = tempfile::tempdir().expect("a folder");
        let (base, file) = (dir.path(), dir.path().join("out"));
        Tiny::default().write(base).expect("a model");
        let config = Config::load(base).expect("its config");
        let damage = Cell::new(false);
        let exporter = Exporter {
            config: &config,
            adapter: &Adapter::new(&config, 2, 2.0, 0),
            interrupt: &Interrupt::default(),
            progress: &|label, done, _| {
                if damage.get() && (label, done) == ("Checking", 0) {
                    let file = File::options().write(true).open(&file).expect("the export");
                    let middle = file.metadata().expect("its size").len() / 2;
                    file.write_all_at(&[0x55; 4], middle).expect("a write");
                }
            },
        };
        for damaged in [false, true] {
            damage.set(damaged);
            for outcome in [
                exporter.safetensors(base, &file, Dtype::Bf16),
                exporter.gguf(base, &file, Dtype::F16, vec![]),
            ] {
                let refused = outcome.err().map(|error| error.to_string().contains("does not read back"));
                assert_eq!(refused, damaged.then_some(true));
            }
        }
    }
}
