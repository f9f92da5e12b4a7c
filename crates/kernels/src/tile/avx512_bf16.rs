//! bf16 products with f32 sums: one `vdpbf16ps` does 32 multiply-adds.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::{ROWS, Raw};
use crate::packed::PAIR;

pub(super) unsafe fn tile(rows: usize, tile: Raw) {
    const KERNELS: [unsafe fn(Raw); ROWS] =
        [run::<1>, run::<2>, run::<3>, run::<4>, run::<5>, run::<6>, run::<7>, run::<8>];
    // SAFETY: the caller has checked the tile and the processor.
    unsafe { KERNELS[rows - 1](tile) }
}

#[target_feature(enable = "avx512bf16")]
unsafe fn run<const R: usize>(tile: Raw) {
    // SAFETY: every access is within the tile; a prefetch may point anywhere.
    unsafe {
        let out = |row: usize, half: usize| tile.out.add(row * tile.out_stride + 16 * half);
        let mut sums = [[_mm512_setzero_ps(); 2]; R];
        if tile.add {
            for (row, sums) in sums.iter_mut().enumerate() {
                *sums = [_mm512_loadu_ps(out(row, 0)), _mm512_loadu_ps(out(row, 1))];
            }
        }
        for pair in 0..tile.pairs {
            _mm_prefetch::<_MM_HINT_T1>(tile.fetch.wrapping_add(pair * tile.fetch_step).cast());
            let [left, right] = tile.panel.add(pair * PAIR).cast::<[__m512bh; 2]>().read_unaligned();
            for (row, sums) in sums.iter_mut().enumerate() {
                let lhs = transmute::<__m512i, __m512bh>(_mm512_set1_epi32(tile.lhs_pair(row, pair) as i32));
                *sums = [_mm512_dpbf16_ps(sums[0], lhs, left), _mm512_dpbf16_ps(sums[1], lhs, right)];
            }
        }
        for (row, sums) in sums.iter().enumerate() {
            _mm512_storeu_ps(out(row, 0), sums[0]);
            _mm512_storeu_ps(out(row, 1), sums[1]);
        }
    }
}
