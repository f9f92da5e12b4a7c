//! Row-major storage, aligned to cache lines.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Range};

/// The width of a tile, and the multiple that rows are padded to, so no kernel has a ragged edge.
pub(crate) const WIDTH: usize = 32;

/// A matrix whose columns are fixed, and whose rows can change in number without reallocating.
/// The padding after each row is zero.
#[derive(Clone, Debug)]
pub struct Matrix<T: Element> {
    rows: usize,
    cols: usize,
    stride: usize,
    data: Buffer<T>,
}

pub trait Element: Copy + Default + Send + Sync + From<f32> + Into<f32> {}
impl Element for f32 {}
impl Element for crate::Bf16 {}

impl<T: Element> Matrix<T> {
    pub fn zeros(rows: usize, cols: usize) -> Self {
        let padded = cols.next_multiple_of(WIDTH);
        // Rows a large power of two apart would compete for the same few cache sets.
        let stride = if padded.is_multiple_of(512) { padded + WIDTH } else { padded };
        Self { rows, cols, stride, data: Buffer::zeros(rows * stride) }
    }

    pub fn from_fn(rows: usize, cols: usize, mut value: impl FnMut(usize, usize) -> T) -> Self {
        let mut matrix = Self::zeros(rows, cols);
        for row in 0..rows {
            matrix.row_mut(row).iter_mut().enumerate().for_each(|(col, cell)| *cell = value(row, col));
        }
        matrix
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn cols(&self) -> usize {
        self.cols
    }

    /// Changes the number of rows. What they then hold is unspecified.
    pub fn set_rows(&mut self, rows: usize) {
        if rows * self.stride > self.data.len() {
            // Freed first, so that the old and the new are never held together.
            self.data = Buffer::default();
            self.data = Buffer::zeros(rows.next_multiple_of(WIDTH) * self.stride);
        }
        self.rows = rows;
    }

    /// Changes the number of rows, and fills them with zeros.
    pub fn reset(&mut self, rows: usize) {
        self.set_rows(rows);
        self.padded_mut().fill(T::default());
    }

    pub fn row(&self, row: usize) -> &[T] {
        &self.padded()[row * self.stride..][..self.cols]
    }

    pub fn row_mut(&mut self, row: usize) -> &mut [T] {
        let (stride, cols) = (self.stride, self.cols);
        &mut self.padded_mut()[row * stride..][..cols]
    }

    /// Every value, row after row.
    pub fn values(&self) -> impl Iterator<Item = T> {
        (0..self.rows).flat_map(|row| self.row(row).iter().copied())
    }

    pub fn transposed(&self) -> Self {
        let mut transposed = Self::zeros(self.cols, self.rows);
        for (block, rows) in self.padded().chunks(WIDTH * self.stride).enumerate() {
            for col in 0..self.cols {
                let cells = transposed.row_mut(col)[block * WIDTH..].iter_mut();
                cells.zip(rows.chunks_exact(self.stride)).for_each(|(cell, row)| *cell = row[col]);
            }
        }
        transposed
    }

    pub(crate) fn stride(&self) -> usize {
        self.stride
    }

    pub(crate) fn padded(&self) -> &[T] {
        &self.data[..self.rows * self.stride]
    }

    pub(crate) fn padded_mut(&mut self) -> &mut [T] {
        &mut self.data[..self.rows * self.stride]
    }

    /// Sets the number of rows, and lends them out to be written.
    pub(crate) fn output(&mut self, rows: usize) -> impl ExactSizeIterator<Item = &mut [T]> + Send {
        self.set_rows(rows);
        let (stride, cols) = (self.stride, self.cols);
        self.padded_mut().chunks_exact_mut(stride).map(move |row| &mut row[..cols])
    }
}

/// A growable slice that starts on a cache line.
#[derive(Clone, Debug, Default)]
pub(crate) struct Buffer<T: Element>(Vec<Line<T>>);

#[derive(Clone, Copy, Debug, Default)]
#[repr(C, align(64))]
struct Line<T>([T; WIDTH]);

impl<T: Element> Buffer<T> {
    pub fn zeros(len: usize) -> Self {
        Self(vec![Line::default(); len.div_ceil(WIDTH)])
    }

    /// The first `len` values, growing with zeros if there are fewer.
    pub fn first(&mut self, len: usize) -> &mut [T] {
        if len > self.len() {
            self.0.resize(len.div_ceil(WIDTH), Line::default());
        }
        &mut self[..len]
    }
}

impl<T: Element> Deref for Buffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        const { assert!(size_of::<Line<T>>() == WIDTH * size_of::<T>()) };
        // SAFETY: a line is exactly `WIDTH` values, as just asserted.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() * WIDTH) }
    }
}

impl<T: Element> DerefMut for Buffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.0.as_mut_ptr().cast(), self.0.len() * WIDTH) }
    }
}

/// A matrix that threads write at once, each in its own rectangle.
pub(crate) struct Shared<'a, T> {
    start: *mut T,
    rows: usize,
    stride: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: the only access is through `cells`, whose callers keep their rectangles apart.
unsafe impl<T: Send> Sync for Shared<'_, T> {}

impl<'a, T: Element> Shared<'a, T> {
    pub fn new(matrix: &'a mut Matrix<T>, rows: usize) -> Self {
        matrix.set_rows(rows);
        Self { start: matrix.data.as_mut_ptr(), rows, stride: matrix.stride, borrow: PhantomData }
    }

    /// # Safety
    /// Nobody else may use these cells while the result lives.
    #[expect(clippy::mut_from_ref)]
    #[inline(always)]
    pub unsafe fn cells(&self, row: usize, cols: Range<usize>) -> &mut [T] {
        assert!(row < self.rows && cols.start <= cols.end && cols.end <= self.stride);
        // SAFETY: in bounds by the assertion, and exclusive by the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(row * self.stride + cols.start), cols.len()) }
    }

    /// The 32 cells from `col` on.
    ///
    /// # Safety
    /// As for [`Shared::cells`].
    #[expect(clippy::mut_from_ref)]
    #[inline(always)]
    pub unsafe fn block(&self, row: usize, col: usize) -> &mut [T; WIDTH] {
        // SAFETY: the caller's promise.
        &mut unsafe { self.cells(row, col..col + WIDTH) }.as_chunks_mut().0[0]
    }

    /// Asks for the 32 cells from `col` on, to write to them. Another core may have read them last.
    #[inline(always)]
    pub fn prefetch(&self, row: usize, col: usize) {
        for _line in lines(self.start.wrapping_add(row * self.stride + col)) {
            // SAFETY: a prefetch never faults, and processors that lack this one ignore it.
            #[cfg(target_arch = "x86_64")]
            unsafe {
                std::arch::asm!("prefetchw [{}]", in(reg) _line, options(nostack, readonly, preserves_flags));
            }
        }
    }
}

/// Asks for the 32 values at `start`, to read them. Any address will do.
#[inline(always)]
pub(crate) fn prefetch<T>(start: *const T) {
    for _line in lines(start) {
        // SAFETY: a prefetch never faults, and every x86-64 processor has it.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_line);
        }
    }
}

#[inline(always)]
fn lines<T>(start: *const T) -> impl Iterator<Item = *const i8> {
    (0..WIDTH * size_of::<T>() / 64).map(move |line| start.cast::<i8>().wrapping_add(64 * line))
}
