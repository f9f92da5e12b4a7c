//! The one kernel that is written for each processor: up to 8 rows times one packed panel.
//!
//! Each output is a single chain of additions in order of depth, however many rows the tile has.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
mod neon;

use crate::matrix::WIDTH;
use crate::packed::PAIR;
use crate::path::Isa;
use crate::{Bf16, Path};

/// The most rows in a tile: their sums fill half of the AVX-512 registers.
pub(crate) const ROWS: usize = 8;

/// `out (rows, 32) = lhs (rows, K) · panel (K, 32)`, or `+=` if `add`.
pub(crate) struct Tile<'a> {
    pub rows: usize,
    pub lhs: &'a [Bf16],
    pub lhs_stride: usize,
    pub panel: &'a [Bf16],
    pub out: &'a mut [f32],
    pub out_stride: usize,
    pub add: bool,
    /// Memory that is wanted next, to be fetched while this tile computes.
    pub upcoming: &'a [Bf16],
}

impl<'a> Tile<'a> {
    /// Each matrix comes with its stride.
    pub fn new(
        rows: usize,
        (lhs, lhs_stride): (&'a [Bf16], usize),
        panel: &'a [Bf16],
        (out, out_stride): (&'a mut [f32], usize),
    ) -> Self {
        Self { rows, lhs, lhs_stride, panel, out, out_stride, add: false, upcoming: &[] }
    }

    /// Multiplies, in as many tiles as the rows need.
    #[inline]
    pub fn run(self, path: Path) {
        let Self { rows, lhs, lhs_stride, panel, out, out_stride, add, upcoming } = self;
        let pairs = panel.len() / PAIR;
        assert!(rows > 0 && lhs.len() >= (rows - 1) * lhs_stride + 2 * pairs);
        assert!(out.len() >= (rows - 1) * out_stride + WIDTH);
        let fetch_step = if upcoming.is_empty() { 0 } else { upcoming.len() / (rows.div_ceil(ROWS) * pairs) };
        for first in (0..rows).step_by(ROWS) {
            let raw = Raw {
                pairs,
                lhs: lhs[first * lhs_stride..].as_ptr(),
                lhs_stride,
                panel: panel.as_ptr(),
                out: out[first * out_stride..].as_mut_ptr(),
                out_stride,
                add,
                fetch: if fetch_step == 0 { panel } else { &upcoming[first / ROWS * pairs * fetch_step..] }
                    .as_ptr(),
                fetch_step,
            };
            let rows = ROWS.min(rows - first);
            // SAFETY: the assertions cover every access, and a `Path` exists only for
            // instructions that this processor has.
            unsafe {
                match path.isa() {
                    #[cfg(target_arch = "x86_64")]
                    Isa::Avx512 => avx512::tile(rows, raw),
                    #[cfg(target_arch = "x86_64")]
                    Isa::Avx2 => in_quarters(rows, raw, avx2::QUARTERS),
                    #[cfg(target_arch = "aarch64")]
                    Isa::Neon => in_quarters(rows, raw, neon::QUARTERS),
                    Isa::Plain => plain(rows, raw),
                }
            }
        }
    }
}

/// A tile whose bounds have been checked. Every function that takes one relies on that.
#[derive(Clone, Copy)]
struct Raw {
    pairs: usize,
    lhs: *const Bf16,
    lhs_stride: usize,
    panel: *const Bf16,
    out: *mut f32,
    out_stride: usize,
    add: bool,
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "no stable prefetch there"))]
    fetch: *const Bf16,
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "no stable prefetch there"))]
    fetch_step: usize,
}

impl Raw {
    /// Two neighbouring values of the left-hand side, the first in the low half.
    #[inline(always)]
    unsafe fn lhs_pair(&self, row: usize, pair: usize) -> u32 {
        // SAFETY: the caller stays within the tile.
        unsafe { self.lhs.add(row * self.lhs_stride + 2 * pair).cast::<u32>().read_unaligned() }
    }
}

/// Kernels for 1 to 4 rows by 16 columns, which is what fits in narrower registers.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
type Quarters = [unsafe fn(Raw); 4];

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
unsafe fn in_quarters(rows: usize, tile: Raw, kernels: Quarters) {
    for row in (0..rows).step_by(4) {
        for col in [0, WIDTH / 2] {
            // SAFETY: each quarter lies within the tile.
            unsafe {
                kernels[(rows - row).min(4) - 1](Raw {
                    lhs: tile.lhs.add(row * tile.lhs_stride),
                    panel: tile.panel.add(2 * col),
                    out: tile.out.add(row * tile.out_stride + col),
                    ..tile
                });
            }
        }
    }
}

/// The twin of the vector kernels, and the fallback for any other processor.
unsafe fn plain(rows: usize, tile: Raw) {
    // SAFETY: these are the bounds that `Tile::run` checked.
    let panel = unsafe { std::slice::from_raw_parts(tile.panel.cast::<[[Bf16; 2]; WIDTH]>(), tile.pairs) };
    for row in 0..rows {
        // SAFETY: as above.
        let out = unsafe { &mut *tile.out.add(row * tile.out_stride).cast::<[f32; WIDTH]>() };
        let mut sums = if tile.add { *out } else { [0.0; WIDTH] };
        for (pair, columns) in panel.iter().enumerate() {
            // SAFETY: as above.
            let bits = unsafe { tile.lhs_pair(row, pair) };
            let (even, odd) = (f32::from_bits(bits << 16), f32::from_bits(bits & 0xffff_0000));
            for (sum, column) in sums.iter_mut().zip(columns) {
                *sum = *sum + odd * f32::from(column[1]) + even * f32::from(column[0]);
            }
        }
        *out = sums;
    }
}
