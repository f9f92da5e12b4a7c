//! f32 fused multiply-adds over the same bf16 operands.
//!
//! Widening competes with them for the vector units. So the left-hand side is widened once, into the
//! nearest cache, and only the panel is widened in registers.

use std::arch::x86_64::*;
use std::mem::MaybeUninit;

use super::Raw;
use crate::packed::PAIR;

pub(super) const ROWS: usize = 32;
/// Rows whose sums, for half of a panel, fill twelve of the sixteen registers.
const GROUP: usize = 6;
/// The pairs of one stretch of depth. That much of a panel stays in the nearest cache for every group.
const SPAN: usize = 128;

/// For each row, the odd and then the even value of each pair.
type Widened = [[[f32; SPAN]; 2]; GROUP];

#[target_feature(enable = "avx2,fma")]
pub(super) unsafe fn tile(rows: usize, tile: Raw) {
    let (mut widened, groups) = (MaybeUninit::<Widened>::uninit(), rows.div_ceil(GROUP));
    let lhs = widened.as_mut_ptr().cast::<f32>();
    let sweeps = if rows <= GROUP / 2 { 1 } else { 2 * groups };
    let (mut fetch, fetch_step) = (tile.fetch, tile.fetch_step.div_ceil(sweeps));
    for start in (0..tile.pairs).step_by(SPAN) {
        let (pairs, mut first) = (SPAN.min(tile.pairs - start), 0);
        for left in (1..=groups).rev() {
            let count = (rows - first).div_ceil(left);
            // SAFETY: the group and the stretch lie within the tile, and `run` reads only what `widen` wrote.
            unsafe {
                widen(lhs, tile.lhs.add(first * tile.lhs_stride + 2 * start), tile.lhs_stride, count, pairs);
                for col in [0, 16].into_iter().take(if count <= GROUP / 2 { 1 } else { 2 }) {
                    let part = Raw {
                        pairs,
                        panel: tile.panel.add(start * PAIR + 2 * col),
                        out: tile.out.add(first * tile.out_stride + col),
                        add: tile.add || start > 0,
                        fetch,
                        fetch_step,
                        ..tile
                    };
                    match count {
                        1 => run::<1, 4>(lhs, part),
                        2 => run::<2, 4>(lhs, part),
                        3 => run::<3, 4>(lhs, part),
                        4 => run::<4, 2>(lhs, part),
                        5 => run::<5, 2>(lhs, part),
                        _ => run::<6, 2>(lhs, part),
                    }
                    fetch = fetch.wrapping_add(pairs * fetch_step);
                }
            }
            first += count;
        }
    }
}

#[inline]
#[target_feature(enable = "avx2")]
fn half(pairs: __m256i, is_odd: bool) -> __m256 {
    let odd = _mm256_and_si256(pairs, _mm256_set1_epi32(-1 << 16));
    _mm256_castsi256_ps(if is_odd { odd } else { _mm256_slli_epi32::<16>(pairs) })
}

#[inline]
#[target_feature(enable = "avx2")]
unsafe fn widen(to: *mut f32, from: *const crate::Bf16, stride: usize, rows: usize, pairs: usize) {
    for row in 0..rows {
        for pair in (0..pairs).step_by(8) {
            // SAFETY: `pairs` is a multiple of 16, and the caller stays within the tile and a `Widened`.
            unsafe {
                let bits = _mm256_loadu_si256(from.add(row * stride + 2 * pair).cast());
                _mm256_storeu_ps(to.add(2 * row * SPAN + pair), half(bits, true));
                _mm256_storeu_ps(to.add((2 * row + 1) * SPAN + pair), half(bits, false));
            }
        }
    }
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
