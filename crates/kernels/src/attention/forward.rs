//! One routine serves prompts, decoding and training: a few queries against their cached pages.

use std::cell::RefCell;
use std::ops::Range;

use super::{Attended, KvCache, PAGE, Page};
use crate::lanes::{exp, max, sum};
use crate::matrix::{Buffer, Shared, WIDTH, prefetch};
use crate::packed::BLOCK;
use crate::path::vectorised;
use crate::tile::{ROWS, Tile};
use crate::{Bf16, Cpu, Matrix, Path};

/// Rows in a task. With each query head of their group, they share every page that is read.
const TASK_ROWS: usize = 16;

/// Consecutive rows that hold consecutive positions of one sequence.
#[derive(Clone, Debug)]
pub struct Run {
    pub rows: Range<usize>,
    /// Of the first row.
    pub position: usize,
    /// The sequence's pages, from position 0 to this run's end.
    pub pages: Vec<Page>,
}

impl Cpu {
    /// Fills `rows.mixed`. The cache must already hold these rows' own keys and values.
    pub fn attend(&self, rows: &mut Attended, cache: &KvCache, layer: usize, runs: &[Run]) {
        assert!(runs.windows(2).all(|pair| pair[0].rows.end <= pair[1].rows.start), "runs overlap");
        let Attended { queries, mixed, log_sums, .. } = rows;
        let (mixed, log_sums) = (Shared::new(mixed, queries.rows()), Shared::new(log_sums, queries.rows()));
        let job = Job { path: self.path, queries, mixed, log_sums, cache, layer };
        // Head by head, so that neighbouring tasks find their shared pages in the cache.
        let tasks = (0..cache.heads.key_value).flat_map(|head| {
            runs.iter()
                .flat_map(move |run| run.rows.clone().step_by(TASK_ROWS).map(move |row| (head, run, row)))
        });
        self.for_each(tasks, |(head, run, row)| {
            SCRATCH.with_borrow_mut(|scratch| job.run(head, run, row, scratch))
        });
    }
}

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

#[derive(Default)]
struct Scratch {
    queries: Buffer<Bf16>,
    scores: Buffer<f32>,
    weights: Buffer<Bf16>,
    mixed: Buffer<f32>,
    totals: Vec<f32>,
}

struct Job<'a> {
    path: Path,
    queries: &'a Matrix<Bf16>,
    mixed: Shared<'a, Bf16>,
    log_sums: Shared<'a, f32>,
    cache: &'a KvCache,
    layer: usize,
}

impl Job<'_> {
    fn run(&self, kv_head: usize, run: &Run, first_row: usize, scratch: &mut Scratch) {
        let heads = self.cache.heads;
        let (dim, group) = (heads.padded_dim(), heads.group());
        let end_row = run.rows.end.min(first_row + TASK_ROWS);
        // A line is one query head of one row.
        let lines =
            (first_row..end_row).flat_map(|row| (0..group).map(move |nth| (row, kv_head * group + nth)));
        let count = (end_row - first_row) * group;
        let visible = |row: usize| run.position + row - run.rows.start + 1;
        let pages = &run.pages[..visible(end_row - 1).div_ceil(PAGE)];
        let pages = || pages.iter().map(|page| self.cache.read(self.layer, kv_head, page)).enumerate();
        let width = visible(end_row - 1).next_multiple_of(PAGE);
        // An odd number of blocks keeps long lines out of each other's cache sets.
        let stride = width | PAGE;

        let queries = scratch.queries.first(count * dim);
        for (line, (row, head)) in queries.chunks_exact_mut(dim).zip(lines.clone()) {
            line[..heads.dim].copy_from_slice(&self.queries.row(row)[heads.columns(head)]);
            line[heads.dim..].fill(Bf16(0));
        }

        let scores = scratch.scores.first(count * stride);
        // Decoding finds its pages in main memory, in runs too short for the processor to guess.
        let mut later_keys = pages().skip(1).map(|(_, (keys, _))| keys);
        for (index, (keys, values)) in pages() {
            if count <= ROWS {
                let wanted = values.chunks(WIDTH).chain(later_keys.next().unwrap_or_default().chunks(WIDTH));
                wanted.for_each(|line| prefetch(line.as_ptr()));
            }
            let out = &mut scores[index * PAGE..];
            Tile::new(count, (queries, dim), keys, (out, stride)).run(self.path);
        }

        let weights = scratch.weights.first(count * stride);
        scratch.totals.clear();
        for (line, (row, head)) in lines.clone().enumerate() {
            let span = line * stride..line * stride + width;
            let (top, total) =
                soften(self.path, &mut weights[span.clone()], &mut scores[span], visible(row), heads.scale());
            scratch.totals.push(total);
            // SAFETY: runs do not overlap, so this task alone has this row and head.
            unsafe { self.log_sums.cells(row, head..head + 1)[0] = top + total.ln() };
        }

        let mixed = scratch.mixed.first(count * dim);
        for block in 0..dim / WIDTH {
            let values = pages().map(|(_, (_, values))| &values.as_chunks::<BLOCK>().0[block]);
            Tile::new(count, (weights, stride), &[], (&mut mixed[block * WIDTH..], dim))
                .run_over(self.path, values);
        }
        for ((line, total), (row, head)) in mixed.chunks_exact(dim).zip(&scratch.totals).zip(lines) {
            // SAFETY: as above.
            round_scaled(
                self.path,
                unsafe { self.mixed.cells(row, heads.columns(head)) },
                line,
                total.recip(),
            );
        }
    }
}

vectorised! {
    /// Weighs the first `visible` scores, and gives the rest exactly zero. Returns the largest
    /// scaled score, which the weights are relative to, and their total.
    fn soften(weights: &mut [Bf16], scores: &mut [f32], visible: usize, scale: f32) -> (f32, f32) {
        let own_pages = visible.next_multiple_of(PAGE);
        let scores = &mut scores[..own_pages];
        scores[visible..].fill(f32::NEG_INFINITY);
        let top = max(scores);
        let pages = weights.as_chunks_mut::<PAGE>().0.iter_mut().zip(scores.as_chunks_mut::<PAGE>().0);
        for (weights, scores) in pages {
            for (weight, score) in weights.iter_mut().zip(scores) {
                *score = exp((*score - top) * scale);
                *weight = (*score).into();
            }
        }
        weights[own_pages..].fill(Bf16(0));
        (top * scale, sum(scores))
    }
}

vectorised! {
    fn round_scaled(out: &mut [Bf16], values: &[f32], factor: f32) {
        out.iter_mut().zip(values).for_each(|(out, value)| *out = (value * factor).into());
    }
}
