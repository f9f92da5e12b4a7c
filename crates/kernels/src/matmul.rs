//! Sums of matrix products, in bf16 with f32 accumulation.
//!
//! A task keeps a few panels in the L2 cache and streams rows past them. All terms of a product
//! meet in one tile, so LoRA's low-rank term costs no extra pass over the output.

use std::cell::RefCell;
use std::ops::Range;

use crate::matrix::{Buffer, Shared, WIDTH, prefetch};
use crate::packed::{BLOCK, PAIR, block_row, interleave, transpose_block};
use crate::path::vectorised;
use crate::tile::Tile;
use crate::{Bf16, Cpu, Matrix, Packed, Path};

/// Bytes of panels that one task works on: well within any recent L2 cache.
const CACHE_BUDGET: usize = 384 << 10;
/// Deeper products go in several passes, so that their panels still fit that budget.
const PASS_DEPTH: usize = 2048;
/// Rows that visit one panel before moving to the next.
const BAND: usize = 32;

/// `out (M, N) = scale · Σ lhs (M, K) · rhs (K, N) + bias`. Each term has its own `K`.
pub struct Product<'a> {
    pub out: Out<'a>,
    pub terms: Vec<(&'a Matrix<Bf16>, Rhs<'a>)>,
    pub scale: f32,
    pub bias: Option<&'a [f32]>,
}

#[derive(Clone, Copy)]
pub enum Rhs<'a> {
    Packed(&'a Packed),
    /// Turned a panel at a time, so that the backward pass needs no second copy of the weights.
    Transposed(&'a Packed),
    /// Packed a panel at a time.
    Rows(&'a Matrix<Bf16>),
}

pub enum Out<'a> {
    Set(&'a mut Matrix<f32>),
    Add(&'a mut Matrix<f32>),
    /// Sets the first matrix to the second plus the product.
    Onto(&'a mut Matrix<f32>, &'a Matrix<f32>),
    Round(&'a mut Matrix<Bf16>),
}

impl<'a> Product<'a> {
    pub fn new(out: Out<'a>, terms: impl IntoIterator<Item = (&'a Matrix<Bf16>, Rhs<'a>)>) -> Self {
        Self { out, terms: terms.into_iter().collect(), scale: 1.0, bias: None }
    }
}

impl Cpu {
    /// Computes independent products together. Each output gets as many rows as its terms have.
    pub fn matmul<'a>(&self, products: impl IntoIterator<Item = Product<'a>>) {
        let plans: Vec<_> = products.into_iter().map(Plan::new).collect();
        let tasks: Vec<_> = plans.iter().flat_map(|plan| plan.tasks(self.threads())).collect();
        self.for_each(tasks, |task| SCRATCH.with_borrow_mut(|scratch| task.run(self.path, scratch)));
    }
}

thread_local! {
    static SCRATCH: RefCell<Buffer<Bf16>> = RefCell::default();
}

struct Plan<'a> {
    rows: usize,
    panels: usize,
    passes: Vec<Vec<Piece<'a>>>,
    out: Target<'a>,
    scale: f32,
    bias: Option<&'a [f32]>,
}

/// A range of one term's depth.
struct Piece<'a> {
    lhs: &'a Matrix<Bf16>,
    rhs: Rhs<'a>,
    depth: Range<usize>,
}

enum Target<'a> {
    F32 { out: Shared<'a, f32>, keep: bool, onto: Option<&'a Matrix<f32>> },
    Bf16(Shared<'a, Bf16>),
}

struct Task<'a> {
    plan: &'a Plan<'a>,
    rows: Range<usize>,
    panels: Range<usize>,
}

impl<'a> Plan<'a> {
    fn new(Product { out, terms, scale, bias }: Product<'a>) -> Self {
        let rows = terms[0].0.rows();
        let float = |out: &'a mut Matrix<f32>, keep: bool, onto| {
            assert!(!keep || out.rows() == rows);
            (out.cols(), Target::F32 { out: Shared::new(out, rows), keep, onto }, PASS_DEPTH)
        };
        let (cols, out, limit) = match out {
            Out::Set(out) => float(out, false, None),
            Out::Add(out) => float(out, true, None),
            Out::Onto(out, base) => float(out, false, Some(base)),
            // A rounded output cannot hold a partial sum.
            Out::Round(out) => (out.cols(), Target::Bf16(Shared::new(out, rows)), usize::MAX),
        };
        let mut passes = vec![Vec::new()];
        for (lhs, rhs) in terms {
            assert_eq!((lhs.rows(), (lhs.cols(), cols)), (rows, rhs.shape()), "shapes of a product");
            let depth = lhs.cols().next_multiple_of(WIDTH);
            for start in (0..depth).step_by(limit) {
                let piece = Piece { lhs, rhs, depth: start..depth.min(start.saturating_add(limit)) };
                match passes.last_mut() {
                    Some(pass) if depth_of(pass) < limit => pass.push(piece),
                    _ => passes.push(vec![piece]),
                }
            }
        }
        Self { rows, panels: cols.div_ceil(WIDTH), passes, out, scale, bias }
    }

    fn tasks(&self, threads: usize) -> impl Iterator<Item = Task<'_>> {
        let packs = self.passes[0].iter().any(|piece| !matches!(piece.rhs, Rhs::Packed(_)));
        let groups = if self.rows <= BAND && !packs {
            // Decoding reads each weight once, and the longest streams prefetch best.
            threads
        } else {
            let bytes = self.panels * depth_of(&self.passes[0]) * WIDTH * size_of::<Bf16>();
            bytes.div_ceil(CACHE_BUDGET).max(4 * threads).next_multiple_of(threads)
        };
        let columns = groups.min(self.panels);
        let halves = self.rows.div_ceil(BAND / 2);
        let bands = (groups / columns).min(2 * threads).min(halves);
        divide(self.panels, columns).flat_map(move |panels| {
            divide(halves, bands).map(move |band| Task {
                plan: self,
                rows: band.start * BAND / 2..self.rows.min(band.end * BAND / 2),
                panels: panels.clone(),
            })
        })
    }
}

impl Task<'_> {
    fn run(&self, path: Path, scratch: &mut Buffer<Bf16>) {
        let mut sums = Sums([[0.0; WIDTH]; BAND]);
        for (index, pass) in self.plan.passes.iter().enumerate() {
            let mut free = scratch.first(self.panels.len() * self.repacked_depth(pass) * WIDTH);
            let sources: Vec<_> = pass.iter().map(|piece| self.source(path, piece, &mut free)).collect();
            for row in self.rows.clone().step_by(BAND) {
                let rows = BAND.min(self.rows.end - row);
                for panel in self.panels.clone() {
                    self.plan.out.prefetch(row..row + rows, panel * WIDTH);

                    for (nth, (piece, source)) in pass.iter().zip(&sources).enumerate() {
                        Tile {
                            rows,
                            lhs: &piece.lhs.padded()[row * piece.lhs.stride() + piece.depth.start..],
                            lhs_stride: piece.lhs.stride(),
                            panel: self.panel(piece, source, panel),
                            out: sums.0.as_flattened_mut(),
                            out_stride: WIDTH,
                            add: nth > 0,
                            upcoming: self.upcoming(piece, source, row, panel),
                        }
                        .run(path);
                    }
                    write(path, self.plan, &mut sums.0[..rows], row, panel * WIDTH, index == 0);
                }
            }
        }
    }

    /// What to fetch while this band meets this panel. The first band fetches the next panel, and
    /// after that each panel fetches its part of the next band.
    fn upcoming<'s>(&self, piece: &Piece<'s>, source: &'s [Bf16], row: usize, panel: usize) -> &'s [Bf16] {
        let stride = piece.lhs.stride();
        if row == self.rows.start && panel + 1 < self.panels.end {
            self.panel(piece, source, panel + 1)
        } else if row + BAND < self.rows.end && piece.depth.len() >= piece.lhs.cols() {
            let band = &piece.lhs.padded()[(row + BAND) * stride..self.rows.end.min(row + 2 * BAND) * stride];
            let part = band.len() / self.panels.len();
            &band[(panel - self.panels.start) * part..][..part]
        } else {
            &[]
        }
    }

    fn repacked_depth(&self, pass: &[Piece<'_>]) -> usize {
        pass.iter().filter(|piece| !matches!(piece.rhs, Rhs::Packed(_))).map(|piece| piece.depth.len()).sum()
    }

    /// Packs this task's panels of a piece at the front of `free`, unless they come packed.
    fn source<'s>(&self, path: Path, piece: &Piece<'_>, free: &mut &'s mut [Bf16]) -> &'s [Bf16] {
        let len = self.panels.len() * self.repacked_depth(std::slice::from_ref(piece)) * WIDTH;
        let (panels, rest) = std::mem::take(free).split_at_mut(len);
        *free = rest;
        match piece.rhs {
            Rhs::Packed(_) => {}
            Rhs::Transposed(packed) => pack_transposed(path, panels, packed, &piece.depth, &self.panels),
            Rhs::Rows(matrix) => pack_rows(path, panels, matrix, &piece.depth, &self.panels),
        }
        panels
    }

    fn panel<'s>(&self, piece: &Piece<'s>, source: &'s [Bf16], panel: usize) -> &'s [Bf16] {
        let len = piece.depth.len() * WIDTH;
        match piece.rhs {
            Rhs::Packed(packed) => &packed.panel(panel)[piece.depth.start * WIDTH..][..len],
            _ => &source[(panel - self.panels.start) * len..][..len],
        }
    }
}

#[repr(align(64))]
struct Sums([[f32; WIDTH]; BAND]);

impl Target<'_> {
    /// A tile's rows lie far apart, so the processor would not fetch them unasked.
    fn prefetch(&self, rows: Range<usize>, col: usize) {
        for row in rows {
            match self {
                Self::F32 { out, onto, .. } => {
                    out.prefetch(row, col);
                    onto.inspect(|base| prefetch(base.row(row)[col..].as_ptr()));
                }
                Self::Bf16(out) => out.prefetch(row, col),
            }
        }
    }
}

impl Rhs<'_> {
    fn shape(self) -> (usize, usize) {
        match self {
            Self::Packed(packed) => (packed.depth(), packed.cols()),
            Self::Transposed(packed) => (packed.cols(), packed.depth()),
            Self::Rows(matrix) => (matrix.rows(), matrix.cols()),
        }
    }
}

fn depth_of(pass: &[Piece<'_>]) -> usize {
    pass.iter().map(|piece| piece.depth.len()).sum()
}

/// `0..len` in `parts` nearly equal ranges.
fn divide(len: usize, parts: usize) -> impl Iterator<Item = Range<usize>> {
    (0..parts).map(move |part| len * part / parts..len * (part + 1) / parts)
}

vectorised! {
    fn pack_transposed(out: &mut [Bf16], from: &Packed, depth: &Range<usize>, panels: &Range<usize>) {
        let (out, blocks) = (out.as_chunks_mut::<BLOCK>().0, depth.len() / WIDTH);
        for block in 0..blocks {
            let source = &from.panel(depth.start / WIDTH + block).as_chunks().0[panels.clone()];
            for (panel, source) in source.iter().enumerate() {
                let next_block = source.as_ptr().wrapping_add(from.panel(0).len());
                (0..WIDTH).for_each(|line| prefetch(next_block.wrapping_add(line * WIDTH)));
                transpose_block(source, &mut out[panel * blocks + block]);
            }
        }
    }
}

vectorised! {
    fn pack_rows(out: &mut [Bf16], from: &Matrix<Bf16>, depth: &Range<usize>, panels: &Range<usize>) {
        let (out, pairs) = (out.as_chunks_mut::<PAIR>().0, depth.len() / 2);
        for (pair, row) in depth.clone().step_by(2).enumerate() {
            for (index, panel) in panels.clone().enumerate() {
                for ahead in [row + 16, row + 17] {
                    prefetch(from.padded().as_ptr().wrapping_add(ahead * from.stride() + panel * WIDTH));
                }
                let (even, odd) = (block_row(from, row, panel), block_row(from, row + 1, panel));
                out[index * pairs + pair] = interleave(&even, &odd);
            }
        }
    }
}

vectorised! {
    /// Moves the sums of one pass to the output, from `row` down and from `col` across.
    fn write(plan: &Plan<'_>, sums: &mut [[f32; WIDTH]], row: usize, col: usize, first_pass: bool) {
        if plan.scale != 1.0 {
            sums.as_flattened_mut().iter_mut().for_each(|sum| *sum *= plan.scale);
        }
        if let Some(bias) = plan.bias.filter(|_| first_pass) {
            for sums in &mut *sums {
                sums.iter_mut().zip(&bias[col..]).for_each(|(sum, bias)| *sum += bias);
            }
        }
        for (row, &sums) in (row..).zip(&*sums) {
            match &plan.out {
                Target::F32 { out, keep, onto } => {
                    // SAFETY: tasks cover separate rectangles of the output.
                    let cells = unsafe { out.block(row, col) };
                    let base = match onto {
                        _ if *keep || !first_pass => *cells,
                        Some(base) => block_row(base, row, col / WIDTH),
                        None => [0.0; WIDTH],
                    };
                    for lane in 0..WIDTH {
                        cells[lane] = base[lane] + sums[lane];
                    }
                }
                Target::Bf16(out) => {
                    // SAFETY: as above.
                    let cells = unsafe { out.block(row, col) };
                    for lane in 0..WIDTH {
                        cells[lane] = sums[lane].into();
                    }
                }
            }
        }
    }
}
