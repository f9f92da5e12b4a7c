//! The gradient of attention over a tree of rows, in blocks of 32 queries by 32 keys whose weights
//! are recomputed, as in FlashAttention (Dao et al., 2022).
//!
//! Rows are in depth-first order, so the queries that see key `j` are exactly `j..ends[j]`. A shared
//! prefix is stored once, and collects the gradient of every branch below it.

use super::{Attended, Heads};
use crate::lanes::{exp, sum2};
use crate::matrix::{Buffer, Element, Shared, WIDTH};
use crate::packed::{BLOCK, interleave, put_column, put_row};
use crate::path::vectorised;
use crate::tile::Tile;
use crate::{Bf16, Cpu, Matrix, Path};

/// Gradients by the inputs of attention. Queries and keys still have a rotation to go through,
/// so they are not yet rounded.
pub struct AttentionGradients {
    heads: Heads,
    pub queries: Matrix<f32>,
    pub keys: Matrix<f32>,
    pub values: Matrix<Bf16>,
    /// Each query head's share of the gradients by keys and by values: a `(dim, 32)` square for
    /// each block. They are added afterwards, in a fixed order.
    shares: Vec<[Buffer<f32>; 2]>,
}

impl AttentionGradients {
    pub fn new(heads: Heads) -> Self {
        Self {
            heads,
            queries: Matrix::zeros(0, heads.query * heads.dim),
            keys: Matrix::zeros(0, heads.key_value * heads.dim),
            values: Matrix::zeros(0, heads.key_value * heads.dim),
            shares: vec![Default::default(); heads.query],
        }
    }
}

impl Cpu {
    /// `ends[j]` is the row after the last one that attends to row `j`.
    pub fn attend_backward(
        &self,
        out: &mut AttentionGradients,
        by_mixed: &Matrix<Bf16>,
        rows: &Attended,
        ends: &[u32],
    ) {
        let AttentionGradients { heads, queries, keys, values, shares } = out;
        let (heads, count, path) = (*heads, ends.len(), self.path);
        assert_eq!((by_mixed.rows(), rows.mixed.rows()), (count, count));
        let square = heads.padded_dim() * WIDTH;

        let packed =
            self.map(&Vec::from_iter(0..heads.key_value), |&head| PackedHead::new(path, rows, heads, head));
        let job = Job { path, heads, rows, by_mixed, ends, by_queries: Shared::new(queries, count) };
        self.for_each(shares.iter_mut().enumerate(), |(head, shares)| {
            let [by_keys, by_values] =
                shares.each_mut().map(|share| share.first(count.div_ceil(WIDTH) * square));
            job.run(head, &packed[head / heads.group()], by_keys, by_values);
        });

        self.add_shares(keys, count, heads, |head| &shares[head][0]);
        self.add_shares(values, count, heads, |head| &shares[head][1]);
    }

    /// Sums the shares of each group of query heads, and turns their squares back into rows.
    fn add_shares<'a, T: Element>(
        &self,
        out: &mut Matrix<T>,
        rows: usize,
        heads: Heads,
        share: impl Fn(usize) -> &'a [f32] + Sync,
    ) {
        let (out, square) = (Shared::new(out, rows), heads.padded_dim() * WIDTH);
        self.for_each(0..rows.div_ceil(WIDTH), |block| {
            let mut total = vec![0.0; square];
            for kv_head in 0..heads.key_value {
                total.fill(0.0);
                for head in kv_head * heads.group()..(kv_head + 1) * heads.group() {
                    let part = &share(head)[block * square..];
                    total.iter_mut().zip(part).for_each(|(total, part)| *total += part);
                }
                for row in block * WIDTH..rows.min((block + 1) * WIDTH) {
                    // SAFETY: this task alone has these rows.
                    let cells = unsafe { out.cells(row, heads.columns(kv_head)) };
                    for (cell, line) in cells.iter_mut().zip(total.as_chunks::<WIDTH>().0) {
                        *cell = line[row % WIDTH].into();
                    }
                }
            }
        });
    }
}

/// One key-value head as right-hand sides, a square of each for every block of rows.
struct PackedHead {
    keys_across: Buffer<Bf16>,
    values_across: Buffer<Bf16>,
    keys_down: Buffer<Bf16>,
}

impl PackedHead {
    fn new(path: Path, rows: &Attended, heads: Heads, head: usize) -> Self {
        let zeros = || Buffer::zeros(rows.keys.rows().next_multiple_of(WIDTH) * heads.padded_dim());
        let mut packed = Self { keys_across: zeros(), values_across: zeros(), keys_down: zeros() };
        pack_head(path, &mut packed, rows, heads, head);
        packed
    }
}

vectorised! {
    fn pack_head(out: &mut PackedHead, rows: &Attended, heads: Heads, head: usize) {
        for row in 0..rows.keys.rows() {
            let (start, slot) = (row / WIDTH * WIDTH * heads.padded_dim(), row % WIDTH);
            let key = &rows.keys.row(row)[heads.columns(head)];
            put_column(&mut out.keys_across[start..], slot, key);
            put_column(&mut out.values_across[start..], slot, &rows.values.row(row)[heads.columns(head)]);
            put_row(&mut out.keys_down[start..], slot, key);
        }
    }
}

struct Job<'a> {
    path: Path,
    heads: Heads,
    rows: &'a Attended,
    by_mixed: &'a Matrix<Bf16>,
    ends: &'a [u32],
    by_queries: Shared<'a, f32>,
}

/// One block of queries against one block of keys.
#[derive(Default)]
#[repr(C, align(64))]
struct Block {
    scores: [[f32; WIDTH]; WIDTH],
    by_weights: [[f32; WIDTH]; WIDTH],
    weights: [[Bf16; WIDTH]; WIDTH],
    by_scores: [[Bf16; WIDTH]; WIDTH],
    log_sums: [f32; WIDTH],
    /// For each query, the mean of `by_weights` under its weights.
    means: [f32; WIDTH],
    ends: [u32; WIDTH],
}

impl Job<'_> {
    fn run(&self, head: usize, packed: &PackedHead, by_keys: &mut [f32], by_values: &mut [f32]) {
        let (path, heads, count) = (self.path, self.heads, self.ends.len());
        let (dim, columns) = (heads.padded_dim(), heads.columns(head));
        let square = dim * WIDTH;
        by_keys.fill(0.0);
        by_values.fill(0.0);
        let reach: Vec<u32> =
            self.ends.chunks(WIDTH).map(|ends| ends.iter().fold(0, |a, &b| a.max(b))).collect();
        let [mut queries, mut by_mixed] = [(); 2].map(|()| Matrix::<Bf16>::zeros(WIDTH, dim));
        let (mut by_queries, mut panel) = (Buffer::<f32>::zeros(square), Buffer::<Bf16>::zeros(BLOCK));
        let mut block = Block::default();

        // In the last block, stale queries remain below the real ones. They see no key.
        for first in (0..count).step_by(WIDTH) {
            let rows = first..count.min(first + WIDTH);
            for (line, row) in rows.clone().enumerate() {
                let gradient = &self.by_mixed.row(row)[columns.clone()];
                queries.row_mut(line)[..heads.dim]
                    .copy_from_slice(&self.rows.queries.row(row)[columns.clone()]);
                by_mixed.row_mut(line)[..heads.dim].copy_from_slice(gradient);
                block.log_sums[line] = self.rows.log_sums.row(row)[head];
                block.means[line] = dot(path, gradient, &self.rows.mixed.row(row)[columns.clone()]);
            }
            let (queries_turned, by_mixed_turned) = (queries.transposed(), by_mixed.transposed());
            by_queries.fill(0.0);

            for keys in (0..=first / WIDTH).filter(|&keys| reach[keys] as usize > first) {
                let at = keys * square..(keys + 1) * square;
                let across = |lhs: &Matrix<Bf16>, panel: &[Bf16], out: &mut [f32]| {
                    Tile::new(WIDTH, (lhs.padded(), lhs.stride()), panel, (out, WIDTH)).run(path);
                };
                across(&queries, &packed.keys_across[at.clone()], block.scores.as_flattened_mut());
                across(&by_mixed, &packed.values_across[at.clone()], block.by_weights.as_flattened_mut());
                block.ends =
                    std::array::from_fn(|key| self.ends.get(keys * WIDTH + key).copied().unwrap_or(0));
                through_softmax(path, &mut block, first as u32, (keys * WIDTH) as u32, heads.scale());

                for (index, panel) in packed.keys_down[at.clone()].chunks_exact(BLOCK).enumerate() {
                    let (lhs, out) = (block.by_scores.as_flattened(), &mut by_queries[index * WIDTH..]);
                    Tile { add: true, ..Tile::new(WIDTH, (lhs, WIDTH), panel, (out, dim)) }.run(path);
                }
                for (lhs, rhs, out) in [
                    (&queries_turned, &block.by_scores, &mut by_keys[at.clone()]),
                    (&by_mixed_turned, &block.weights, &mut by_values[at]),
                ] {
                    pack_block(path, &mut panel, rhs);
                    Tile { add: true, ..Tile::new(dim, (lhs.padded(), WIDTH), &panel, (out, WIDTH)) }
                        .run(path);
                }
            }
            for (row, line) in rows.zip(by_queries.chunks_exact(dim)) {
                // SAFETY: this task alone has this head's columns.
                unsafe { self.by_queries.cells(row, columns.clone()) }.copy_from_slice(&line[..heads.dim]);
            }
        }
    }
}

vectorised! {
    fn through_softmax(block: &mut Block, first_query: u32, first_key: u32, scale: f32) {
        for line in 0..WIDTH {
            let (query, log_sum, mean) = (first_query + line as u32, block.log_sums[line], block.means[line]);
            for key in 0..WIDTH {
                let sees = (first_key + key as u32 <= query) & (query < block.ends[key]);
                let weight = exp(block.scores[line][key] * scale - log_sum);
                let weight = if sees { weight } else { 0.0 };
                block.weights[line][key] = weight.into();
                block.by_scores[line][key] = (weight * (block.by_weights[line][key] - mean) * scale).into();
            }
        }
    }
}

vectorised! {
    fn pack_block(panel: &mut [Bf16], rows: &[[Bf16; WIDTH]; WIDTH]) {
        for (out, [even, odd]) in panel.as_chunks_mut().0.iter_mut().zip(rows.as_chunks().0) {
            *out = interleave(even, odd);
        }
    }
}

vectorised! {
    fn dot(a: &[Bf16], b: &[Bf16]) -> f32 {
        sum2(a, b, |a, b| f32::from(a) * f32::from(b))
    }
}
