//! f32 fused multiply-adds over the same bf16 operands, widened in registers.

use std::arch::x86_64::*;

use super::{Quarters, Raw};
use crate::packed::PAIR;

pub(super) const QUARTERS: Quarters = [run::<1>, run::<2>, run::<3>, run::<4>];

#[target_feature(enable = "avx2,fma")]
unsafe fn run<const R: usize>(tile: Raw) {
    let even = |pairs| _mm256_castsi256_ps(_mm256_slli_epi32::<16>(pairs));
    let odd = |pairs| _mm256_castsi256_ps(_mm256_and_si256(pairs, _mm256_set1_epi32(-1 << 16)));
    // SAFETY: every access is within the tile; a prefetch may point anywhere.
    unsafe {
        let out = |row: usize| tile.out.add(row * tile.out_stride).cast::<[__m256; 2]>();
        let mut sums = [[_mm256_setzero_ps(); 2]; R];
        if tile.add {
            for (row, sums) in sums.iter_mut().enumerate() {
                *sums = out(row).read_unaligned();
            }
        }
        for pair in 0..tile.pairs {
            _mm_prefetch::<_MM_HINT_T1>(tile.fetch.wrapping_add(pair * tile.fetch_step).cast());
            let columns = tile.panel.add(pair * PAIR).cast::<[__m256i; 2]>().read_unaligned();
            for (row, sums) in sums.iter_mut().enumerate() {
                let lhs = _mm256_set1_epi32(tile.lhs_pair(row, pair) as i32);
                for (sum, columns) in sums.iter_mut().zip(columns) {
                    *sum = _mm256_fmadd_ps(odd(lhs), odd(columns), *sum);
                    *sum = _mm256_fmadd_ps(even(lhs), even(columns), *sum);
                }
            }
        }
        for (row, sums) in sums.into_iter().enumerate() {
            out(row).write_unaligned(sums);
        }
    }
}
