//! The header of a safetensors file. The library's own writer wants each tensor whole in memory.

use std::path::Path;

use safetensors::Dtype as Stored;
use serde_json::json;

use super::{Dtype, Entry, Index, Tensor};
use crate::{EngineError, tensors};

const DTYPES: [(Dtype, Stored); 3] =
    [(Dtype::F32, Stored::F32), (Dtype::F16, Stored::F16), (Dtype::Bf16, Stored::BF16)];

pub fn header(tensors: &[Tensor]) -> Result<Vec<u8>, EngineError> {
    let (mut json, mut end) = (json!({ "__metadata__": { "format": "pt" } }), 0);
    for tensor in tensors {
        let (_, dtype) = DTYPES.iter().find(|(ours, _)| *ours == tensor.dtype).ok_or_else(|| {
            EngineError::Request(format!("only GGUF has {}; choose f16, bf16 or f32", tensor.dtype))
        })?;
        let offsets = [end, end + tensor.bytes()];
        json[&tensor.name] = json!({ "dtype": dtype, "shape": tensor.shape, "data_offsets": offsets });
        end = offsets[1];
    }
    let mut json = json.to_string().into_bytes();
    json.resize(json.len().next_multiple_of(8), b' ');
    Ok([&(json.len() as u64).to_le_bytes()[..], &json].concat())
}

pub fn read_index(file: &Path) -> Result<Index, EngineError> {
    let (start, header) = tensors::read_header(file)?;
    let entries = header.tensors().into_iter().filter_map(|(name, info)| {
        let (dtype, _) = *DTYPES.iter().find(|(_, stored)| *stored == info.dtype)?;
        Some((name, Entry { shape: info.shape.clone(), dtype, offset: start + info.data_offsets.0 as u64 }))
    });
    Ok(entries.collect())
}
