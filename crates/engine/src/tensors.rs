//! Safetensors files. They are read a row at a time, so loading never holds a second copy of a
//! model, and checked when opened, so a truncated download is named before any work starts.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use clotho_kernels::{Bf16, Matrix};
use safetensors::tensor::{Metadata, TensorInfo};
use safetensors::{Dtype, View};

use crate::EngineError;
use crate::error::read_json;

const SINGLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";

/// The names of a model's weight files: the shards that its index lists, or else the single file.
pub fn weight_files(model_dir: &Path) -> Result<Vec<String>, EngineError> {
    #[derive(serde::Deserialize)]
    struct Index {
        weight_map: HashMap<String, String>,
    }
    if model_dir.join(SINGLE).exists() || !model_dir.join(INDEX).exists() {
        return Ok(vec![SINGLE.into()]);
    }
    let index: Index = read_json(&model_dir.join(INDEX))?;
    Ok(BTreeSet::from_iter(index.weight_map.into_values()).into_iter().collect())
}

/// The tensors of one or more files.
pub(crate) struct Tensors {
    dir: PathBuf,
    entries: HashMap<String, Entry>,
}

struct Entry {
    path: PathBuf,
    /// Where the file's data begins.
    base: u64,
    info: TensorInfo,
}

impl Tensors {
    pub fn open(dir: &Path, files: &[impl AsRef<Path>]) -> Result<Self, EngineError> {
        let mut entries = HashMap::new();
        for path in files.iter().map(|file| dir.join(file)) {
            let (base, header) = read_header(&path)?;
            for (name, info) in header.tensors() {
                entries.insert(name, Entry { path: path.clone(), base, info: info.clone() });
            }
        }
        Ok(Self { dir: dir.to_owned(), entries })
    }

    pub fn has(&self, name: &str) -> bool {
        self.entries.contains_key(name)
    }

    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        self.entries.get(name).map(|entry| entry.info.shape.as_slice())
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    pub fn vector(&self, name: &str, len: usize) -> Result<Vec<f32>, EngineError> {
        let mut vector = Vec::new();
        self.rows(name, &[len], |_, row| vector = row.to_vec())?;
        Ok(vector)
    }

    pub fn matrix(&self, name: &str, rows: usize, cols: usize) -> Result<Matrix<f32>, EngineError> {
        let mut matrix = Matrix::zeros(rows, cols);
        self.rows(name, &[rows, cols], |index, row| matrix.row_mut(index).copy_from_slice(row))?;
        Ok(matrix)
    }

    /// Passes each row of a tensor, which must have this shape, to `take`.
    pub fn rows(
        &self,
        name: &str,
        shape: &[usize],
        mut take: impl FnMut(usize, &[f32]),
    ) -> Result<(), EngineError> {
        let mismatch = |what| {
            EngineError::unusable(
                &self.dir,
                format!("{what}. Check that these files all belong to the same model"),
            )
        };
        let Entry { path, base, info } =
            self.entries.get(name).ok_or_else(|| mismatch(format!("no tensor `{name}`")))?;
        if info.shape != shape {
            return Err(mismatch(format!(
                "`{name}` has the shape {:?}, but the model needs {shape:?}",
                info.shape
            )));
        }
        let decode: fn(&[u8], &mut [f32]) = match info.dtype {
            Dtype::BF16 => |bytes, row| widen(bytes, row, |b| Bf16(u16::from_le_bytes(b)).into()),
            Dtype::F16 => |bytes, row| widen(bytes, row, |b| half::f16::from_le_bytes(b).to_f32()),
            Dtype::F32 => |bytes, row| widen(bytes, row, f32::from_le_bytes),
            other => {
                return Err(EngineError::Unsupported { path: path.clone(), what: format!("{other} data") });
            }
        };
        let (rows, cols) = (shape[..shape.len() - 1].iter().product(), shape[shape.len() - 1]);
        let mut read = || -> io::Result<()> {
            let mut file = BufReader::with_capacity(1 << 16, File::open(path)?);
            file.seek(SeekFrom::Start(base + info.data_offsets.0 as u64))?;
            let (mut bytes, mut row) = (vec![0; cols * info.dtype.bitsize() / 8], vec![0.0; cols]);
            for index in 0..rows {
                file.read_exact(&mut bytes)?;
                decode(&bytes, &mut row);
                take(index, &row);
            }
            Ok(())
        };
        read().map_err(|error| EngineError::unreadable(path, &error))
    }
}

fn widen<const N: usize>(bytes: &[u8], row: &mut [f32], decode: impl Fn([u8; N]) -> f32) {
    row.iter_mut().zip(bytes.as_chunks().0).for_each(|(value, &bytes)| *value = decode(bytes));
}

/// Also returns where the data begins.
pub(crate) fn read_header(path: &Path) -> Result<(u64, Metadata), EngineError> {
    const LONGEST_HEADER: u64 = 100 << 20;
    let mut file = File::open(path).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => EngineError::unusable(
            path,
            "no such file. Weights must be in safetensors form (not .bin or GGUF), with every shard present",
        ),
        _ => EngineError::unreadable(path, &error),
    })?;
    let size = file.metadata().map_err(|error| EngineError::unreadable(path, &error))?.len();
    let truncated = |needed| {
        EngineError::damaged(path, format!("the file is truncated: it has {size} bytes and needs {needed}"))
    };
    let mut prefix = [0; 8];
    file.read_exact(&mut prefix).map_err(|_| truncated(8))?;
    let len = u64::from_le_bytes(prefix);
    if &prefix == b"version " {
        return Err(EngineError::unusable(
            path,
            "this is a Git LFS pointer, not the weights. Run `git lfs pull`",
        ));
    } else if len > LONGEST_HEADER {
        return Err(EngineError::damaged(path, "this is not a safetensors file"));
    }
    let mut json = vec![0; len as usize];
    file.read_exact(&mut json).map_err(|_| truncated(8 + len))?;
    let header: Metadata =
        serde_json::from_slice(&json).map_err(|error| EngineError::damaged(path, error))?;
    let needed = 8 + len + header.data_len() as u64;
    if size < needed { Err(truncated(needed)) } else { Ok((8 + len, header)) }
}

/// A matrix to be saved as f32, perhaps transposed.
pub(crate) struct Saved<'a> {
    matrix: &'a Matrix<f32>,
    transpose: bool,
    shape: [usize; 2],
}

impl<'a> Saved<'a> {
    pub fn new(matrix: &'a Matrix<f32>) -> Self {
        Self { matrix, transpose: false, shape: [matrix.rows(), matrix.cols()] }
    }

    pub fn transposed(matrix: &'a Matrix<f32>) -> Self {
        Self { matrix, transpose: true, shape: [matrix.cols(), matrix.rows()] }
    }
}

impl View for Saved<'_> {
    fn dtype(&self) -> Dtype {
        Dtype::F32
    }

    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn data(&self) -> std::borrow::Cow<'_, [u8]> {
        let turned = self.transpose.then(|| self.matrix.transposed());
        let mut bytes = Vec::with_capacity(self.data_len());
        turned.as_ref().unwrap_or(self.matrix).values().for_each(|value| bytes.extend(value.to_le_bytes()));
        bytes.into()
    }

    fn data_len(&self) -> usize {
        self.shape[0] * self.shape[1] * size_of::<f32>()
    }
}

pub(crate) fn save<'a>(
    path: &Path,
    tensors: impl IntoIterator<Item = (String, Saved<'a>)>,
) -> Result<(), EngineError> {
    let for_pytorch = HashMap::from([("format".to_owned(), "pt".to_owned())]);
    safetensors::serialize_to_file(tensors, Some(for_pytorch), path)
        .map_err(|error| EngineError::Write { path: path.to_owned(), source: io::Error::other(error) })
}
