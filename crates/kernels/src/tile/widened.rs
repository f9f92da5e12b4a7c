//! What the x86 kernels without bf16 instructions share: f32 multiply-adds over the same bf16 operands.
//!
//! Widening competes with them for the vector units. So the left-hand side is widened once, into the
//! nearest cache, and only the panel is widened in registers.

use std::arch::x86_64::*;
use std::mem::MaybeUninit;

use super::Raw;
use crate::packed::PAIR;

pub(super) const ROWS: usize = 32;
/// The pairs of one stretch of depth. That much of a panel stays in the nearest cache for every group.
pub(super) const SPAN: usize = 128;

/// Cuts a tile into even groups of at most `GROUP` rows, and stretches of depth. `run` gets each part's rows,
/// and for each row a `SPAN` of the odd and then a `SPAN` of the even values of its pairs.
#[inline]
#[target_feature(enable = "avx2,fma")]
pub(super) unsafe fn for_each_part<const GROUP: usize>(
    rows: usize,
    tile: Raw,
    run: impl Fn(usize, *const f32, Raw),
) {
    let (mut widened, groups) = (MaybeUninit::<[[[f32; SPAN]; 2]; GROUP]>::uninit(), rows.div_ceil(GROUP));
    let lhs = widened.as_mut_ptr().cast::<f32>();
    let (mut fetch, fetch_step) = (tile.fetch, tile.fetch_step.div_ceil(groups));
    for start in (0..tile.pairs).step_by(SPAN) {
        let (pairs, mut first) = (SPAN.min(tile.pairs - start), 0);
        for left in (1..=groups).rev() {
            let count = (rows - first).div_ceil(left);
            // SAFETY: the group and the stretch lie within the tile.
            let (panel, out) = unsafe {
                widen(lhs, tile.lhs.add(first * tile.lhs_stride + 2 * start), tile.lhs_stride, count, pairs);
                (tile.panel.add(start * PAIR), tile.out.add(first * tile.out_stride))
            };
            run(count, lhs, Raw { pairs, panel, out, add: tile.add || start > 0, fetch, fetch_step, ..tile });
            (fetch, first) = (fetch.wrapping_add(pairs * fetch_step), first + count);
        }
    }
}

#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn half(pairs: __m256i, is_odd: bool) -> __m256 {
    let odd = _mm256_and_si256(pairs, _mm256_set1_epi32(-1 << 16));
    _mm256_castsi256_ps(if is_odd { odd } else { _mm256_slli_epi32::<16>(pairs) })
}

#[inline]
#[target_feature(enable = "avx2")]
unsafe fn widen(to: *mut f32, from: *const crate::Bf16, stride: usize, rows: usize, pairs: usize) {
    for row in 0..rows {
        for pair in (0..pairs).step_by(8) {
            // SAFETY: `pairs` is a multiple of 16, and the caller stays within the tile and its buffer.
            unsafe {
                let bits = _mm256_loadu_si256(from.add(row * stride + 2 * pair).cast());
                _mm256_storeu_ps(to.add(2 * row * SPAN + pair), half(bits, true));
                _mm256_storeu_ps(to.add((2 * row + 1) * SPAN + pair), half(bits, false));
            }
        }
    }
}
