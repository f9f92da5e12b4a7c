//! The arithmetic of a transformer on a CPU. It knows tensors, not models.
//!
//! Every forward kernel computes a row from that row's inputs alone, in one fixed order, and
//! threads only ever divide outputs. So a result does not depend on the batch or the thread count,
//! which is why the sampler and the trainer agree and a seed reproduces a run.
//!
//! Only `tile` is written once for each processor. The rest is plain Rust that the compiler
//! vectorises for the chosen [`Path`].

#![allow(unsafe_code, reason = "intrinsics, aligned buffers and the thread pool")]

mod adam;
mod attention;
mod bf16;
mod lanes;
mod matmul;
mod matrix;
mod norm;
mod nucleus;
mod packed;
mod path;
mod pool;
mod rotary;
mod softmax;
mod swiglu;
mod tile;

use std::num::NonZero;

pub use adam::{AdamStep, Parameter};
pub use attention::{Attended, AttentionGradients, Heads, KvCache, PAGE, Page, Run, Slot};
pub use bf16::Bf16;
pub use matmul::{Out, Product, Rhs};
pub use matrix::Matrix;
pub use norm::Norm;
pub use nucleus::Nucleus;
pub use packed::Packed;
pub use path::{Path, PathError};
pub use softmax::{Choice, Pick, Picked};

/// A kernel path and the threads that run it. Every kernel is a method of this.
pub struct Cpu {
    path: Path,
    pool: pool::Pool,
}

impl Cpu {
    pub fn new(path: Path, threads: NonZero<usize>) -> Self {
        Self { path, pool: pool::Pool::new(threads) }
    }

    pub fn path(&self) -> Path {
        self.path
    }

    pub fn threads(&self) -> usize {
        self.pool.threads()
    }

    /// Runs `work` on every task, on all threads, in no fixed order.
    pub fn for_each<I>(&self, tasks: I, work: impl Fn(I::Item) + Sync)
    where
        I: IntoIterator<IntoIter: Send>,
    {
        self.pool.for_each(tasks.into_iter(), work);
    }

    /// Like [`Cpu::for_each`], keeping the results in the order of the tasks.
    pub fn map<T: Sync, R: Send>(&self, tasks: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
        let mut results: Vec<Option<R>> = tasks.iter().map(|_| None).collect();
        self.for_each(tasks.iter().zip(&mut results), |(task, result)| *result = Some(work(task)));
        results.into_iter().flatten().collect()
    }

    /// Runs `work` on each of `rows` with its index. Rows are small, so they go out a few at a time.
    fn for_rows<I: ExactSizeIterator + Send>(&self, rows: I, work: impl Fn(usize, I::Item) + Sync) {
        let each = rows.len().div_ceil(self.threads()).min(32);
        let mut rows = rows.enumerate();
        let chunks = std::iter::from_fn(|| Some(Vec::from_iter(rows.by_ref().take(each))));
        self.for_each(chunks.take_while(|chunk| !chunk.is_empty()), |chunk| {
            chunk.into_iter().for_each(|(index, row)| work(index, row));
        });
    }
}
