//! The right-hand side of a product, laid out as the tile kernel reads it.
//!
//! A `(K, N)` matrix is cut into panels of 32 columns. Within a panel, rows go in pairs, with the
//! two values of each column side by side: `(K / 2, 32, 2)`. That is the order of `vdpbf16ps`, and
//! the other paths split a pair with a shift and a mask.

use crate::matrix::{Buffer, Element, WIDTH};
use crate::{Bf16, Matrix};

/// The values in two rows of a panel.
pub(crate) const PAIR: usize = 2 * WIDTH;
/// The values in a square of a panel.
pub(crate) const BLOCK: usize = WIDTH * WIDTH;

/// A `(depth, cols)` matrix, packed once and multiplied by many times.
#[derive(Clone, Debug)]
pub struct Packed {
    depth: usize,
    cols: usize,
    data: Buffer<Bf16>,
}

impl Packed {
    pub fn zeros(depth: usize, cols: usize) -> Self {
        Self {
            depth,
            cols,
            data: Buffer::zeros(depth.next_multiple_of(WIDTH) * cols.next_multiple_of(WIDTH)),
        }
    }

    pub fn depth(&self) -> usize {
        self.depth
    }

    pub fn cols(&self) -> usize {
        self.cols
    }

    pub fn set_column<T: Copy + Into<Bf16>>(&mut self, col: usize, values: &[T]) {
        assert!(col < self.cols && values.len() == self.depth);
        let len = self.panel_len();
        put_column(&mut self.data[col / WIDTH * len..][..len], col % WIDTH, values);
    }

    /// Becomes `scale` times `matrix`.
    pub fn set_rows(&mut self, matrix: &Matrix<f32>, scale: f32) {
        assert_eq!((matrix.rows(), matrix.cols()), (self.depth, self.cols));
        let len = self.panel_len();
        for (index, panel) in self.data.chunks_exact_mut(len).enumerate() {
            let row = |row| block_row(matrix, row, index).map(|value| Bf16::from(value * scale));
            for (pair, out) in panel.as_chunks_mut().0.iter_mut().enumerate() {
                *out = interleave(&row(2 * pair), &row(2 * pair + 1));
            }
        }
    }

    pub fn column(&self, col: usize) -> impl Iterator<Item = Bf16> {
        assert!(col < self.cols);
        let pairs = self.panel(col / WIDTH).as_chunks::<2>().0;
        pairs[col % WIDTH..].iter().step_by(WIDTH).flatten().copied().take(self.depth)
    }

    pub(crate) fn panel(&self, index: usize) -> &[Bf16] {
        &self.data[index * self.panel_len()..][..self.panel_len()]
    }

    fn panel_len(&self) -> usize {
        self.depth.next_multiple_of(WIDTH) * WIDTH
    }
}

/// Writes `values` down one column of a panel.
#[inline(always)]
pub(crate) fn put_column<T: Copy + Into<Bf16>>(panel: &mut [Bf16], col: usize, values: &[T]) {
    let (pairs, odd) = values.as_chunks::<2>();
    for (row, pair) in panel.as_chunks_mut::<PAIR>().0.iter_mut().zip(pairs) {
        row.as_chunks_mut().0[col] = [pair[0].into(), pair[1].into()];
    }
    if let [last] = *odd {
        panel[pairs.len() * PAIR + 2 * col] = last.into();
    }
}

/// Writes `values` along one row of consecutive blocks, 32 values in each.
#[inline(always)]
pub(crate) fn put_row(blocks: &mut [Bf16], row: usize, values: &[Bf16]) {
    for (block, values) in blocks.chunks_exact_mut(BLOCK).zip(values.chunks(WIDTH)) {
        for (pair, &value) in block[row / 2 * PAIR..].as_chunks_mut::<2>().0.iter_mut().zip(values) {
            pair[row % 2] = value;
        }
    }
}

/// The 32 values of `row` that belong in a panel, or zeros below the last row.
#[inline(always)]
pub(crate) fn block_row<T: Element>(matrix: &Matrix<T>, row: usize, panel: usize) -> [T; WIDTH] {
    let values = matrix.padded().get(row * matrix.stride() + panel * WIDTH..);
    values.and_then(<[T]>::first_chunk).copied().unwrap_or_default()
}

#[inline(always)]
pub(crate) fn interleave(even: &[Bf16; WIDTH], odd: &[Bf16; WIDTH]) -> [Bf16; PAIR] {
    let mut pair = [Bf16(0); PAIR];
    for col in 0..WIDTH {
        pair[2 * col] = even[col];
        pair[2 * col + 1] = odd[col];
    }
    pair
}

/// Transposes a packed block, by moving and turning its 2 x 2 squares.
#[inline(always)]
pub(crate) fn transpose_block(from: &[Bf16; BLOCK], to: &mut [Bf16; BLOCK]) {
    const SIDE: usize = WIDTH / 2;
    let mut turned = [[Bf16(0); 4]; SIDE * SIDE];
    for (square, &[a, b, c, d]) in turned.iter_mut().zip(from.as_chunks().0) {
        *square = [a, c, b, d];
    }
    let to = to.as_chunks_mut().0;
    for row in 0..SIDE {
        for col in 0..SIDE {
            to[row * SIDE + col] = turned[col * SIDE + row];
        }
    }
}
