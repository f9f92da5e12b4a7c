//! f32 fused multiply-adds over the same bf16 operands, widened in registers.

use std::arch::aarch64::*;

use super::Raw;
use crate::matrix::WIDTH;
use crate::packed::PAIR;

/// In quarters of up to 4 rows by 16 columns, which is what fits in the registers.
pub(super) unsafe fn tile(rows: usize, tile: Raw) {
    let kernels: [unsafe fn(Raw); 4] = [run::<1>, run::<2>, run::<3>, run::<4>];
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

#[target_feature(enable = "neon")]
unsafe fn run<const R: usize>(tile: Raw) {
    let even = |pairs| vreinterpretq_f32_u32(vshlq_n_u32::<16>(pairs));
    let odd = |pairs| vreinterpretq_f32_u32(vandq_u32(pairs, vdupq_n_u32(0xffff_0000)));
    // SAFETY: every access is within the tile.
    unsafe {
        let out = |row: usize| tile.out.add(row * tile.out_stride).cast::<[float32x4_t; 4]>();
        let mut sums = [[vdupq_n_f32(0.0); 4]; R];
        if tile.add {
            for (row, sums) in sums.iter_mut().enumerate() {
                *sums = out(row).read_unaligned();
            }
        }
        for pair in 0..tile.pairs {
            let columns = tile.panel.add(pair * PAIR).cast::<[uint32x4_t; 4]>().read_unaligned();
            for (row, sums) in sums.iter_mut().enumerate() {
                let lhs = vdupq_n_u32(tile.lhs_pair(row, pair));
                for (sum, columns) in sums.iter_mut().zip(columns) {
                    *sum = vfmaq_f32(vfmaq_f32(*sum, odd(lhs), odd(columns)), even(lhs), even(columns));
                }
            }
        }
        for (row, sums) in sums.into_iter().enumerate() {
            out(row).write_unaligned(sums);
        }
    }
}
