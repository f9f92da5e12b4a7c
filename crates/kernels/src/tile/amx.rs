//! Intel's matrix unit: one `tdpbf16ps` does 8,192 multiply-adds, on operands that are laid out as ours are.
//!
//! Registers 0 to 3 hold the four quarters of a 32 x 32 square of sums, 4 and 5 the upper and lower rows of the
//! left-hand side, and 6 and 7 the two halves of a block of the panel. The compiler never uses them.

use std::arch::asm;
use std::arch::x86_64::{__cpuid_count, _MM_HINT_T1, _mm_prefetch};
use std::cell::Cell;
use std::sync::LazyLock;

use super::Raw;
use crate::Bf16;
use crate::matrix::WIDTH;
use crate::packed::{BLOCK, PAIR};

/// The most rows in a tile.
pub(super) const ROWS: usize = 32;
const HALF: usize = ROWS / 2;

/// Linux lends the registers only to a process that asks.
pub(crate) static IS_USABLE: LazyLock<bool> = LazyLock::new(|| {
    const BF16_AND_TILES: u32 = 1 << 22 | 1 << 24;
    const ARCH_PRCTL: i64 = 158;
    const REQUEST_PERMISSION: u64 = 0x1023;
    const TILE_DATA: u64 = 18;
    let mut status = ARCH_PRCTL;
    if cfg!(target_os = "linux") && __cpuid_count(7, 0).edx & BF16_AND_TILES == BF16_AND_TILES {
        // SAFETY: this call takes no pointer, and changes only what state the kernel saves for us.
        unsafe {
            asm!("syscall", inout("rax") status, in("rdi") REQUEST_PERMISSION, in("rsi") TILE_DATA,
                out("rcx") _, out("r11") _, options(nostack));
        }
    }
    status == 0
});

#[repr(C, align(64))]
struct Shapes {
    palette: [u8; 16],
    bytes: [u16; 16],
    rows: [u8; 16],
}

macro_rules! load {
    ($how:literal, $register:literal, $from:expr, $bytes:expr) => {
        asm!(concat!($how, " tmm", $register, ", [{} + {}]"), in(reg) $from, in(reg) $bytes,
            options(nostack, readonly, preserves_flags))
    };
}

macro_rules! store {
    ($register:literal, $to:expr, $bytes:expr) => {
        asm!(concat!("tilestored [{} + {}], tmm", $register), in(reg) $to, in(reg) $bytes,
            options(nostack, preserves_flags))
    };
}

macro_rules! within_registers {
    ($($instruction:literal),*) => {
        asm!($($instruction),*, options(nostack, nomem, preserves_flags))
    };
}

pub(super) unsafe fn tile(rows: usize, tile: Raw) {
    let blocks = (0..tile.pairs * PAIR / BLOCK).map(|block| {
        let (share, line) = (tile.fetch_step * BLOCK / PAIR, 64 / size_of::<Bf16>());
        for at in (block * share..(block + 1) * share).step_by(line) {
            // SAFETY: a prefetch may point anywhere.
            unsafe { _mm_prefetch::<_MM_HINT_T1>(tile.fetch.wrapping_add(at).cast()) };
        }
        tile.panel.wrapping_add(block * BLOCK)
    });
    // SAFETY: the caller has checked the tile and the processor.
    unsafe { over(rows, tile, blocks) }
}

/// The panel is these blocks, in order. The sums stay in their registers from one to the next.
#[inline(always)]
pub(super) unsafe fn over(rows: usize, tile: Raw, blocks: impl Iterator<Item = *const Bf16>) {
    let (lhs_bytes, panel_bytes) = (tile.lhs_stride * size_of::<Bf16>(), PAIR * size_of::<Bf16>());
    let (out_bytes, has_lower) = (tile.out_stride * size_of::<f32>(), rows > HALF);
    let (upper, lower) = (tile.out, tile.out.wrapping_add(HALF * tile.out_stride));
    // SAFETY: the registers are shaped to `rows`, so every access is within the tile.
    unsafe {
        shape(rows);
        within_registers!("tilezero tmm0", "tilezero tmm1", "tilezero tmm2", "tilezero tmm3");
        if tile.add {
            load!("tileloadd", 0, upper, out_bytes);
            load!("tileloadd", 1, upper.add(HALF), out_bytes);
            if has_lower {
                load!("tileloadd", 2, lower, out_bytes);
                load!("tileloadd", 3, lower.add(HALF), out_bytes);
            }
        }
        for (nth, block) in blocks.enumerate() {
            let lhs = tile.lhs.add(nth * WIDTH);
            // The panel passes by, and the left-hand side is read again for the next one.
            load!("tileloadd", 4, lhs, lhs_bytes);
            load!("tileloaddt1", 6, block, panel_bytes);
            within_registers!("tdpbf16ps tmm0, tmm4, tmm6");
            load!("tileloaddt1", 7, block.add(PAIR / 2), panel_bytes);
            within_registers!("tdpbf16ps tmm1, tmm4, tmm7");
            if has_lower {
                load!("tileloadd", 5, lhs.add(HALF * tile.lhs_stride), lhs_bytes);
                within_registers!("tdpbf16ps tmm2, tmm5, tmm6", "tdpbf16ps tmm3, tmm5, tmm7");
            }
        }
        store!(0, upper, out_bytes);
        store!(1, upper.add(HALF), out_bytes);
        if has_lower {
            store!(2, lower, out_bytes);
            store!(3, lower.add(HALF), out_bytes);
        }
    }
}

/// Shaping takes as long as several products, so each thread remembers its last.
#[inline(always)]
unsafe fn shape(rows: usize) {
    thread_local! {
        static SHAPED: Cell<usize> = const { Cell::new(0) };
    }
    if SHAPED.replace(rows) != rows {
        let (upper, lower) = (rows.min(HALF) as u8, rows.saturating_sub(HALF).max(1) as u8);
        let mut shapes = Shapes { palette: [0; 16], bytes: [0; 16], rows: [0; 16] };
        shapes.palette[0] = 1;
        shapes.bytes[..8].fill(64);
        shapes.rows[..8].copy_from_slice(&[upper, upper, lower, lower, upper, lower, 16, 16]);
        // SAFETY: these are valid shapes, and the caller has checked the processor.
        unsafe { asm!("ldtilecfg [{}]", in(reg) &shapes, options(nostack, readonly, preserves_flags)) };
    }
}

/// Products with nothing to load, for [`crate::Cpu::spin`].
pub(super) unsafe fn spin(rounds: usize, block: &[Bf16]) {
    // SAFETY: the caller has checked the processor, and that `block` is one.
    unsafe {
        shape(ROWS);
        load!("tileloadd", 4, block.as_ptr(), 64usize);
        load!("tileloadd", 5, block.as_ptr(), 64usize);
        load!("tileloadd", 6, block.as_ptr(), 64usize);
        load!("tileloadd", 7, block.as_ptr(), 64usize);
        for _ in 0..rounds {
            within_registers!(
                "tdpbf16ps tmm0, tmm4, tmm6",
                "tdpbf16ps tmm1, tmm4, tmm7",
                "tdpbf16ps tmm2, tmm5, tmm6",
                "tdpbf16ps tmm3, tmm5, tmm7"
            );
        }
    }
}
