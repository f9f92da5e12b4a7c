//! The gradient of attention over a tree of rows, in bands of queries by blocks of 32 keys, whose weights
//! are recomputed, as in FlashAttention (Dao et al., 2022).
//!
//! Rows are in depth-first order, so the queries that see key `j` are exactly `j..ends[j]`. A shared
//! prefix is stored once, and collects the gradient of every branch below it.

use std::ops::Range;

use super::{Attended, Heads};
use crate::lanes::{exp, sum2};
use crate::matrix::{Buffer, Element, Shared, WIDTH};
use crate::packed::{BLOCK, PAIR, interleave, put_column, put_row};
use crate::path::vectorised;
use crate::tile::Tile;
use crate::{Bf16, Cpu, Matrix, Path};

/// Queries that meet a block of keys together, and blocks whose gradient by the queries is taken together.
/// Both keep sums in registers for longer.
const BAND: usize = 4 * WIDTH;
const STRETCH: usize = 5;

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

/// Some queries of one head. Those past the last row are stale, and see no key.
struct Band {
    first: usize,
    queries: Matrix<Bf16>,
    by_mixed: Matrix<Bf16>,
    log_sums: [f32; BAND],
    /// For each query, the mean of `by_weights` under its weights.
    means: [f32; BAND],
}

/// A band against one block of keys, a line for each query.
#[repr(C, align(64))]
struct Meeting {
    scores: [[f32; WIDTH]; BAND],
    by_weights: [[f32; WIDTH]; BAND],
    /// These two are packed as panels.
    weights: [[Bf16; PAIR]; BAND / 2],
    by_scores: [[Bf16; PAIR]; BAND / 2],
    /// The same again as rows, beside those of the other blocks in a stretch.
    strip: [[[Bf16; WIDTH]; STRETCH]; BAND],
    ends: [u32; WIDTH],
}

impl Job<'_> {
    fn run(&self, head: usize, packed: &PackedHead, by_keys: &mut [f32], by_values: &mut [f32]) {
        let (path, heads, count) = (self.path, self.heads, self.ends.len());
        let (dim, columns) = (heads.padded_dim(), heads.columns(head));
        let square = dim * WIDTH;
        by_keys.fill(0.0);
        by_values.fill(0.0);
        let reach = Vec::from_iter(
            self.ends.chunks(WIDTH).map(|ends| ends.iter().fold(0, |a, &b| a.max(b as usize))),
        );
        let [queries, by_mixed] = [(); 2].map(|()| Matrix::zeros(BAND, dim));
        let mut band = Band { first: 0, queries, by_mixed, log_sums: [0.0; BAND], means: [0.0; BAND] };
        let (mut by_queries, mut meeting) = (Buffer::<f32>::zeros(BAND * dim), Box::new(Meeting::EMPTY));

        for first in (0..count).step_by(BAND) {
            let rows = first..count.min(first + BAND);
            self.fill(&mut band, head, rows.clone());
            let (queries_turned, by_mixed_turned) = (band.queries.transposed(), band.by_mixed.transposed());
            by_queries.fill(0.0);

            // The lines that can see a block of keys, in whole blocks.
            let lines = |keys: usize| {
                (keys * WIDTH).saturating_sub(first)
                    ..(reach[keys].min(rows.end) - first).next_multiple_of(WIDTH)
            };
            let seen = Vec::from_iter((0..rows.end.div_ceil(WIDTH)).filter(|&keys| reach[keys] > first));
            let alike = seen.chunk_by(|&a, &b| lines(a) == lines(b));
            for stretch in alike.flat_map(|alike| alike.chunks(STRETCH)) {
                let lines = lines(stretch[0]);
                for (nth, &keys) in stretch.iter().enumerate() {
                    let at = keys * square..(keys + 1) * square;
                    for (lhs, panel, out) in [
                        (&band.queries, &packed.keys_across, &mut meeting.scores),
                        (&band.by_mixed, &packed.values_across, &mut meeting.by_weights),
                    ] {
                        let (lhs, out) = (
                            (&lhs.padded()[lines.start * lhs.stride()..], lhs.stride()),
                            out[lines.clone()].as_flattened_mut(),
                        );
                        Tile::new(lines.len(), lhs, &panel[at.clone()], (out, WIDTH)).run(path);
                    }
                    meeting.ends =
                        std::array::from_fn(|key| self.ends.get(keys * WIDTH + key).copied().unwrap_or(0));
                    through_softmax(path, &mut meeting, &band, &lines, [keys * WIDTH, nth], heads.scale());
                    for (lhs, panel, out) in [
                        (&queries_turned, &meeting.by_scores, &mut by_keys[at.clone()]),
                        (&by_mixed_turned, &meeting.weights, &mut by_values[at]),
                    ] {
                        let (lhs, panel) = (
                            (&lhs.padded()[lines.start..], lhs.stride()),
                            &panel[lines.start / 2..lines.end / 2],
                        );
                        Tile { add: true, ..Tile::new(dim, lhs, panel.as_flattened(), (out, WIDTH)) }
                            .run(path);
                    }
                }
                let strip = (meeting.strip[lines.clone()].as_flattened().as_flattened(), STRETCH * WIDTH);
                for part in 0..dim / WIDTH {
                    let blocks = stretch
                        .iter()
                        .map(|&keys| &packed.keys_down[keys * square..].as_chunks::<BLOCK>().0[part]);
                    let out = (&mut by_queries[lines.start * dim + part * WIDTH..], dim);
                    Tile { add: true, ..Tile::new(lines.len(), strip, &[], out) }.run_over(path, blocks);
                }
            }
            for (row, line) in rows.zip(by_queries.chunks_exact(dim)) {
                // SAFETY: this task alone has this head's columns.
                unsafe { self.by_queries.cells(row, columns.clone()) }.copy_from_slice(&line[..heads.dim]);
            }
        }
    }

    fn fill(&self, band: &mut Band, head: usize, rows: Range<usize>) {
        let (dim, columns) = (self.heads.dim, self.heads.columns(head));
        band.first = rows.start;
        for (line, row) in rows.enumerate() {
            let gradient = &self.by_mixed.row(row)[columns.clone()];
            band.queries.row_mut(line)[..dim].copy_from_slice(&self.rows.queries.row(row)[columns.clone()]);
            band.by_mixed.row_mut(line)[..dim].copy_from_slice(gradient);
            band.log_sums[line] = self.rows.log_sums.row(row)[head];
            band.means[line] = dot(self.path, gradient, &self.rows.mixed.row(row)[columns.clone()]);
        }
    }
}

impl Meeting {
    const EMPTY: Self = Self {
        scores: [[0.0; WIDTH]; BAND],
        by_weights: [[0.0; WIDTH]; BAND],
        weights: [[Bf16(0); PAIR]; BAND / 2],
        by_scores: [[Bf16(0); PAIR]; BAND / 2],
        strip: [[[Bf16(0); WIDTH]; STRETCH]; BAND],
        ends: [0; WIDTH],
    };
}

vectorised! {
    /// `place` is the first key's row, and the block's place in its stretch.
    fn through_softmax(meeting: &mut Meeting, band: &Band, lines: &Range<usize>, place: [usize; 2], scale: f32) {
        let (first_key, nth) = (place[0] as u32, place[1]);
        for pair in lines.start / 2..lines.end / 2 {
            let [mut weights, mut by_scores] = [[[Bf16(0); WIDTH]; 2]; 2];
            for (side, line) in [2 * pair, 2 * pair + 1].into_iter().enumerate() {
                let (query, log_sum, mean) = ((band.first + line) as u32, band.log_sums[line], band.means[line]);
                for key in 0..WIDTH {
                    let sees = (first_key + key as u32 <= query) & (query < meeting.ends[key]);
                    let weight = exp(meeting.scores[line][key].mul_add(scale, -log_sum));
                    let weight = if sees { weight } else { 0.0 };
                    weights[side][key] = weight.into();
                    by_scores[side][key] = (weight * (meeting.by_weights[line][key] - mean) * scale).into();
                }
                meeting.strip[line][nth] = by_scores[side];
            }
            meeting.weights[pair] = interleave(&weights[0], &weights[1]);
            meeting.by_scores[pair] = interleave(&by_scores[0], &by_scores[1]);
        }
    }
}

vectorised! {
    fn dot(a: &[Bf16], b: &[Bf16]) -> f32 {
        sum2(a, b, |a, b| f32::from(a) * f32::from(b))
    }
}
