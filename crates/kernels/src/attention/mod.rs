//! Causal grouped-query attention over packed rows, in memory that is linear in their number.

mod backward;
mod cache;
mod forward;

pub use backward::AttentionGradients;
pub use cache::{KvCache, PAGE, Page, Slot};
pub use forward::Run;

use crate::matrix::WIDTH;
use crate::{Bf16, Matrix};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heads {
    pub query: usize,
    /// Divides `query`.
    pub key_value: usize,
    pub dim: usize,
}

impl Heads {
    fn group(self) -> usize {
        self.query / self.key_value
    }

    fn padded_dim(self) -> usize {
        self.dim.next_multiple_of(WIDTH)
    }

    fn columns(self, head: usize) -> std::ops::Range<usize> {
        head * self.dim..(head + 1) * self.dim
    }

    fn scale(self) -> f32 {
        (self.dim as f32).sqrt().recip()
    }
}

/// The inputs and outputs of attention, which are all that its backward pass needs.
pub struct Attended {
    /// `(rows, query heads · dim)`
    pub queries: Matrix<Bf16>,
    /// `(rows, key-value heads · dim)`
    pub keys: Matrix<Bf16>,
    pub values: Matrix<Bf16>,
    /// Shaped like `queries`.
    pub mixed: Matrix<Bf16>,
    /// `(rows, query heads)`: the log of each softmax's denominator.
    log_sums: Matrix<f32>,
}

impl Attended {
    pub fn new(heads: Heads) -> Self {
        let sized = |count| Matrix::zeros(0, count * heads.dim);
        Self {
            queries: sized(heads.query),
            keys: sized(heads.key_value),
            values: sized(heads.key_value),
            mixed: sized(heads.query),
            log_sums: Matrix::zeros(0, heads.query),
        }
    }
}
