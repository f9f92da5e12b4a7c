//! f32 multiply-adds, sixteen at a time, where AVX-512 has no bf16 instructions.

use std::arch::x86_64::*;

use super::Raw;
use super::widened::{SPAN, for_each_part};
use crate::packed::PAIR;

/// Three groups make a whole tile, and their sums leave ten registers for the operands.
const GROUP: usize = 11;

#[target_feature(enable = "avx512f")]
pub(super) unsafe fn tile(rows: usize, tile: Raw) {
    #[rustfmt::skip]
    const KERNELS: [unsafe fn(*const f32, Raw); GROUP] =
        [run::<1>, run::<2>, run::<3>, run::<4>, run::<5>, run::<6>, run::<7>, run::<8>, run::<9>, run::<10>, run::<11>];
    // SAFETY: the caller has checked the tile, and `run` reads only what was widened.
    unsafe { for_each_part::<GROUP>(rows, tile, |count, lhs, part| KERNELS[count - 1](lhs, part)) }
}

#[target_feature(enable = "avx512f")]
unsafe fn run<const R: usize>(lhs: *const f32, tile: Raw) {
    // SAFETY: every access is within the tile or `lhs`; a prefetch may point anywhere.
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
            let [left, right] = tile.panel.add(pair * PAIR).cast::<[__m512i; 2]>().read_unaligned();
            let odd = |bits| _mm512_castsi512_ps(_mm512_and_si512(bits, _mm512_set1_epi32(-1 << 16)));
            let even = |bits| _mm512_castsi512_ps(_mm512_slli_epi32::<16>(bits));
            for (step, [left, right]) in
                [[odd(left), odd(right)], [even(left), even(right)]].into_iter().enumerate()
            {
                for (row, sums) in sums.iter_mut().enumerate() {
                    let value = _mm512_set1_ps(*lhs.add((2 * row + step) * SPAN + pair));
                    *sums = [_mm512_fmadd_ps(value, left, sums[0]), _mm512_fmadd_ps(value, right, sums[1])];
                }
            }
        }
        for (row, sums) in sums.iter().enumerate() {
            _mm512_storeu_ps(out(row, 0), sums[0]);
            _mm512_storeu_ps(out(row, 1), sums[1]);
        }
    }
}

/// Multiply-adds within registers, 384 operations to a round.
#[target_feature(enable = "avx512f")]
pub(super) fn spin(rounds: usize) {
    let [a, b] = std::hint::black_box([0.731, -0.377].map(|value| _mm512_set1_ps(value)));
    let mut sums = std::hint::black_box([a; 12]);
    for _ in 0..rounds {
        for sum in &mut sums {
            *sum = _mm512_fmadd_ps(*sum, a, b);
        }
    }
    std::hint::black_box(sums);
}
