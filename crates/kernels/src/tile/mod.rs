//! The one kernel that is written for each processor: a few rows times one packed panel.
//!
//! Each output is a single chain of additions in order of depth, however many rows the tile has.

#[cfg(target_arch = "x86_64")]
pub(crate) mod amx;
#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "x86_64")]
mod avx512_bf16;
#[cfg(target_arch = "aarch64")]
mod neon;
#[cfg(target_arch = "x86_64")]
mod widened;

use std::hint::black_box;

use crate::matrix::WIDTH;
use crate::packed::{BLOCK, PAIR};
use crate::path::Isa;
use crate::{Bf16, Cpu, Matrix, Path};

/// The most rows in a tile of a vector kernel: their sums fill half of the AVX-512 registers.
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
    pub fn run(mut self, path: Path) {
        for (rows, raw) in self.parts(path, self.panel.len() / PAIR) {
            // SAFETY: `parts` has checked every access, and a `Path` exists only for
            // instructions that this processor has.
            unsafe {
                match path.isa() {
                    #[cfg(target_arch = "x86_64")]
                    Isa::Amx => amx::tile(rows, raw),
                    #[cfg(target_arch = "x86_64")]
                    Isa::Avx512Bf16 => avx512_bf16::tile(rows, raw),
                    #[cfg(target_arch = "x86_64")]
                    Isa::Avx512 => avx512::tile(rows, raw),
                    #[cfg(target_arch = "x86_64")]
                    Isa::Avx2 => avx2::tile(rows, raw),
                    #[cfg(target_arch = "aarch64")]
                    Isa::Neon => neon::tile(rows, raw),
                    Isa::Plain => plain(rows, raw),
                }
            }
        }
    }

    /// The same, with a panel that lies in separate blocks, in place of its own.
    #[inline]
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_mut))]
    pub fn run_over<'b>(
        mut self,
        path: Path,
        blocks: impl ExactSizeIterator<Item = &'b [Bf16; BLOCK]> + Clone,
    ) {
        #[cfg(target_arch = "x86_64")]
        if path.isa() == Isa::Amx {
            let count = blocks.len();
            for (rows, raw) in self.parts(path, count * WIDTH / 2) {
                // SAFETY: as in `run`.
                unsafe { amx::over(rows, raw, blocks.clone().take(count).map(|block| block.as_ptr())) };
            }
            return;
        }
        for (nth, panel) in blocks.enumerate() {
            let (lhs, add) = (&self.lhs[nth * WIDTH..], self.add || nth > 0);
            Tile { lhs, panel, out: &mut *self.out, add, ..self }.run(path);
        }
    }

    /// The tiles that one kernel can take, each with its rows.
    #[inline(always)]
    fn parts(&mut self, path: Path, pairs: usize) -> impl Iterator<Item = (usize, Raw)> {
        let Self { rows, lhs, lhs_stride, panel, out_stride, add, upcoming, .. } = *self;
        assert!(
            rows > 0 && pairs.is_multiple_of(WIDTH / 2) && lhs.len() >= (rows - 1) * lhs_stride + 2 * pairs
        );
        assert!(self.out.len() >= (rows - 1) * out_stride + WIDTH);
        let (most, out) = (most_rows(path), self.out.as_mut_ptr());
        let fetch_step = if upcoming.is_empty() { 0 } else { upcoming.len() / (rows.div_ceil(most) * pairs) };
        (0..rows).step_by(most).enumerate().map(move |(nth, first)| {
            let raw = Raw {
                pairs,
                lhs: lhs.as_ptr().wrapping_add(first * lhs_stride),
                lhs_stride,
                panel: panel.as_ptr(),
                out: out.wrapping_add(first * out_stride),
                out_stride,
                add,
                fetch: if fetch_step == 0 { panel } else { &upcoming[nth * pairs * fetch_step..] }.as_ptr(),
                fetch_step,
            };
            (most.min(rows - first), raw)
        })
    }
}

#[inline(always)]
fn most_rows(path: Path) -> usize {
    match path.isa() {
        #[cfg(target_arch = "x86_64")]
        Isa::Amx => amx::ROWS,
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 | Isa::Avx2 => widened::ROWS,
        _ => ROWS,
    }
}

impl Cpu {
    /// Keeps every thread multiplying what is in its registers or its nearest cache, and returns how many
    /// operations that was. No real product can be faster.
    pub fn spin(&self) -> usize {
        const ROUNDS: usize = 1024;
        const DEPTH: usize = 256;
        // A processor takes more power over varied bits than over zeros, and so may run slower.
        let operand = Matrix::from_fn(1, DEPTH * WIDTH, |_, col| Bf16::from((col as f32).sin()));
        self.for_each(0..8 * self.threads(), |_| match self.path.isa() {
            // SAFETY: a `Path` exists only for instructions that this processor has.
            #[cfg(target_arch = "x86_64")]
            Isa::Amx => unsafe { amx::spin(ROUNDS * DEPTH / WIDTH, operand.row(0)) },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => unsafe { avx512::spin(ROUNDS * 2 * WIDTH * DEPTH * WIDTH / 384) },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => unsafe { avx2::spin(ROUNDS * 2 * WIDTH * DEPTH * WIDTH / 192) },
            _ => {
                let (mut sums, operand) = (Matrix::zeros(WIDTH, WIDTH), operand.row(0));
                for _ in 0..ROUNDS {
                    Tile::new(WIDTH, (operand, DEPTH), operand, (black_box(sums.padded_mut()), WIDTH))
                        .run(self.path);
                }
            }
        });
        8 * self.threads() * ROUNDS * 2 * WIDTH * DEPTH * WIDTH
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

/// The twin of the vector kernels, and the fallback for any other processor.
unsafe fn plain(rows: usize, tile: Raw) {
    // SAFETY: these are the bounds that `Tile::parts` checked.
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
