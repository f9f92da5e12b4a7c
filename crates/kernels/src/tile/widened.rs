//! What the x86 kernels without bf16 instructions share: f32 multiply-adds over the same bf16 operands.
//!
//! Widening competes with them for the vector units. So the left-hand side is widened once, into the
//! nearest cache, and only the panel is widened in registers.

use std::mem::MaybeUninit;

use super::Raw;
use crate::packed::PAIR;

pub(super) const ROWS: usize = 32;
/// The pairs of one stretch of depth. That much of a panel stays in the nearest cache for every group.
pub(super) const SPAN: usize = 128;

/// For each row, the odd and then the even value of each pair.
#[repr(C, align(64))]
struct Widened<const GROUP: usize>([[[f32; SPAN]; 2]; GROUP]);

/// Cuts a tile into stretches of depth, and even groups of at most `GROUP` rows. `run` gets each part with
/// the number of its rows, and their [`Widened`] values.
#[inline(always)]
pub(super) unsafe fn for_each_part<const GROUP: usize>(
    rows: usize,
    tile: Raw,
    run: impl Fn(usize, *const f32, Raw),
) {
    let (mut widened, groups) = (MaybeUninit::<Widened<GROUP>>::uninit(), rows.div_ceil(GROUP));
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

/// Inlined, so that it takes the kernel's vector width.
#[inline(always)]
unsafe fn widen(to: *mut f32, from: *const crate::Bf16, stride: usize, rows: usize, pairs: usize) {
    for row in 0..rows {
        for pair in (0..pairs).step_by(16) {
            // SAFETY: `pairs` is a multiple of 16, and the caller stays within the tile and its buffer.
            unsafe {
                let bits = from.add(row * stride + 2 * pair).cast::<[u32; 16]>().read_unaligned();
                let [odd, even] = [0, 1].map(|nth| to.add((2 * row + nth) * SPAN + pair).cast::<u32>());
                for (nth, bits) in bits.into_iter().enumerate() {
                    odd.add(nth).write(bits & 0xffff_0000);
                    even.add(nth).write(bits << 16);
                }
            }
        }
    }
}
