//! f32 multiply-adds, eight at a time.

use std::arch::x86_64::*;

use super::Raw;
use super::widened::{SPAN, for_each_part};
use crate::packed::PAIR;

/// Rows whose sums, for half of a panel, fill twelve of the sixteen registers.
const GROUP: usize = 6;

#[target_feature(enable = "avx2,fma")]
pub(super) unsafe fn tile(rows: usize, tile: Raw) {
    // SAFETY: the caller has checked the tile, and `run` reads only what was widened.
    unsafe {
        for_each_part::<GROUP>(rows, tile, |count, lhs, part| match count {
            1 => run::<1, 4>(lhs, part),
            2 => run::<2, 4>(lhs, part),
            3 => run::<3, 4>(lhs, part),
            4 => in_halves::<4>(lhs, part),
            5 => in_halves::<5>(lhs, part),
            _ => in_halves::<6>(lhs, part),
        });
    }
}

#[inline]
#[target_feature(enable = "avx2,fma")]
unsafe fn in_halves<const R: usize>(lhs: *const f32, tile: Raw) {
    let fetch_step = tile.fetch_step.div_ceil(2);
    for nth in 0..2 {
        let fetch = tile.fetch.wrapping_add(nth * tile.pairs * fetch_step);
        // SAFETY: a panel has two halves of 16 columns.
        unsafe {
            let (panel, out) = (tile.panel.add(32 * nth), tile.out.add(16 * nth));
            run::<R, 2>(lhs, Raw { panel, out, fetch, fetch_step, ..tile });
        }
    }
}

#[inline]
#[target_feature(enable = "avx2")]
fn half(pairs: __m256i, is_odd: bool) -> __m256 {
    let odd = _mm256_and_si256(pairs, _mm256_set1_epi32(-1 << 16));
    _mm256_castsi256_ps(if is_odd { odd } else { _mm256_slli_epi32::<16>(pairs) })
}

/// `R` rows by `V` vectors of eight columns.
#[inline]
#[target_feature(enable = "avx2,fma")]
unsafe fn run<const R: usize, const V: usize>(lhs: *const f32, tile: Raw) {
    // SAFETY: every access is within the tile or `lhs`; a prefetch may point anywhere.
    unsafe {
        let out = |row: usize, vector: usize| tile.out.add(row * tile.out_stride + 8 * vector);
        let mut sums = [[_mm256_setzero_ps(); V]; R];
        if tile.add {
            sums = std::array::from_fn(|row| std::array::from_fn(|nth| _mm256_loadu_ps(out(row, nth))));
        }
        // Each half of a pair is read apart. A compiler that knew would keep it, and spill a sum for the room.
        let panels = [tile.panel, std::hint::black_box(tile.panel)];
        for pair in 0..tile.pairs {
            _mm_prefetch::<_MM_HINT_T1>(tile.fetch.wrapping_add(pair * tile.fetch_step).cast());
            for (step, panel) in panels.into_iter().enumerate() {
                let bits = |nth: usize| _mm256_loadu_si256(panel.add(pair * PAIR + 16 * nth).cast());
                let columns: [_; V] = std::array::from_fn(|nth| half(bits(nth), step == 0));
                for (row, sums) in sums.iter_mut().enumerate() {
                    let value = _mm256_set1_ps(*lhs.add((2 * row + step) * SPAN + pair));
                    for (sum, columns) in sums.iter_mut().zip(columns) {
                        *sum = _mm256_fmadd_ps(value, columns, *sum);
                    }
                }
            }
        }
        for (row, sums) in sums.into_iter().enumerate() {
            for (nth, sum) in sums.into_iter().enumerate() {
                _mm256_storeu_ps(out(row, nth), sum);
            }
        }
    }
}

/// Multiply-adds within registers, 192 operations to a round.
#[target_feature(enable = "avx2,fma")]
pub(super) fn spin(rounds: usize) {
    let [a, b] = std::hint::black_box([0.731, -0.377].map(|value| _mm256_set1_ps(value)));
    let mut sums = std::hint::black_box([a; 12]);
    for _ in 0..rounds {
        for sum in &mut sums {
            *sum = _mm256_fmadd_ps(*sum, a, b);
        }
    }
    std::hint::black_box(sums);
}
