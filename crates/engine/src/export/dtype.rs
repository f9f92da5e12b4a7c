//! How a file spells weights.

use std::fmt;
use std::str::FromStr;

use half::{bf16, f16};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Dtype {
    F32,
    F16,
    Bf16,
    /// llama.cpp's blocks: an f16 scale, and 32 signed bytes.
    Q8_0,
}

pub(super) const BLOCK: usize = 32;
const BLOCK_BYTES: usize = 2 + BLOCK;

impl Dtype {
    pub(super) const ALL: [Self; 4] = [Self::F32, Self::F16, Self::Bf16, Self::Q8_0];

    pub(super) fn bytes(self, values: usize) -> usize {
        match self {
            Self::F32 => 4 * values,
            Self::F16 | Self::Bf16 => 2 * values,
            Self::Q8_0 => values / BLOCK * BLOCK_BYTES,
        }
    }

    pub(super) fn encode(self, row: &[f32], bytes: &mut Vec<u8>) {
        bytes.clear();
        match self {
            Self::F32 => bytes.extend(row.iter().flat_map(|value| value.to_le_bytes())),
            Self::F16 => bytes.extend(row.iter().flat_map(|&value| f16::from_f32(value).to_le_bytes())),
            Self::Bf16 => bytes.extend(row.iter().flat_map(|&value| bf16::from_f32(value).to_le_bytes())),
            Self::Q8_0 => {
                for block in row.chunks(BLOCK) {
                    let scale = largest(block) / 127.0;
                    bytes.extend(f16::from_f32(scale).to_le_bytes());
                    // In a block of zeros this is NaN, which casts to 0.
                    bytes.extend(block.iter().map(|value| ((value / scale).round() as i8).cast_unsigned()));
                }
            }
        }
    }

    pub(super) fn decode(self, bytes: &[u8], row: &mut Vec<f32>) {
        row.clear();
        match self {
            Self::F32 => row.extend(bytes.as_chunks().0.iter().map(|&it| f32::from_le_bytes(it))),
            Self::F16 => row.extend(bytes.as_chunks().0.iter().map(|&it| f16::from_le_bytes(it).to_f32())),
            Self::Bf16 => row.extend(bytes.as_chunks().0.iter().map(|&it| bf16::from_le_bytes(it).to_f32())),
            Self::Q8_0 => {
                for [low, high, steps @ ..] in bytes.as_chunks::<BLOCK_BYTES>().0 {
                    let scale = f16::from_le_bytes([*low, *high]).to_f32();
                    row.extend(steps.iter().map(|step| scale * f32::from(step.cast_signed())));
                }
            }
        }
    }

    /// Whether rounding alone explains the difference.
    pub(super) fn rounds(self, exact: &[f32], found: &[f32]) -> bool {
        // The second term is for f16's subnormals, as values or as scales.
        let (relative, absolute) = match self {
            Self::F32 => (0.0, 0.0),
            Self::F16 => (5e-4, 1e-7),
            Self::Bf16 => (4e-3, 1e-7),
            Self::Q8_0 => (5e-3, 1e-5),
        };
        let slack = largest(exact) * relative + absolute;
        exact.iter().zip(found).all(|(exact, found)| (exact - found).abs() <= slack)
    }
}

fn largest(values: &[f32]) -> f32 {
    values.iter().fold(0.0, |most, value| value.abs().max(most))
}

impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for Dtype {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let named = Self::ALL.into_iter().find(|dtype| dtype.to_string().eq_ignore_ascii_case(name));
        named.ok_or("choose f16, bf16, f32 or q8_0")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_q8_0_block_is_its_scale_and_then_its_steps() {
        let (mut row, mut bytes) = ([0.0; 2 * BLOCK], Vec::new());
        row[..3].copy_from_slice(&[-63.5, 1.3, 0.2]);
        Dtype::Q8_0.encode(&row, &mut bytes);
        assert_eq!(bytes[..5], [0x00, 0x38, 0x81, 3, 0]);
        assert_eq!(bytes[5..], [0; 2 * BLOCK_BYTES - 5]);
    }

    proptest! {
        #[test]
        fn a_row_of_any_scale_comes_back_rounded(
            row in prop::collection::vec(-1f32..1.0, 2 * BLOCK),
            exponent in -30..15,
        ) {
            let row = Vec::from_iter(row.iter().map(|value| value * 2f32.powi(exponent)));
            let (mut bytes, mut found) = (Vec::new(), Vec::new());
            for dtype in Dtype::ALL {
                dtype.encode(&row, &mut bytes);
                dtype.decode(&bytes, &mut found);
                prop_assert_eq!((bytes.len(), found.len()), (dtype.bytes(row.len()), row.len()));
                prop_assert!(dtype.rounds(&row, &found), "{dtype}");
            }
        }
    }
}
