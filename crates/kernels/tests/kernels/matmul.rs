use std::ops::Range;

use clotho_core::Rng;
use clotho_kernels::{Cpu, Out, Packed, Product, Rhs};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::check::*;

#[derive(Clone, Copy, Debug)]
enum Layout {
    Packed,
    Transposed,
    Rows,
}

const LAYOUTS: [Layout; 3] = [Layout::Packed, Layout::Transposed, Layout::Rows];
const SCALE: f32 = 0.75;

/// `SCALE · Σ lhs · rhs + bias`, and a `base` for the outputs that add to something.
struct Case {
    terms: Vec<(Grid, Grid, Layout)>,
    bias: Option<Vec<f64>>,
    base: Grid,
}

impl Case {
    fn new(rows: usize, cols: usize, terms: &[(usize, Layout)], biased: bool) -> Self {
        let rng = &mut Rng::at(&[rows as u64, cols as u64]);
        let term = |&(depth, layout)| {
            (random(rng, rows, depth, 1.0), random(rng, depth, cols, (depth as f32).powf(-0.5)), layout)
        };
        Self {
            terms: terms.iter().map(term).collect(),
            bias: biased.then(|| random(rng, 1, cols, 1.0).remove(0)),
            base: random(rng, rows, cols, 1.0),
        }
    }

    fn twin(&self, row: usize, col: usize) -> f64 {
        let products = self.terms.iter().flat_map(|(lhs, rhs, _)| lhs[row].iter().zip(rhs));
        f64::from(SCALE) * products.map(|(a, b)| a * b[col]).sum::<f64>()
            + self.bias.as_ref().map_or(0.0, |bias| bias[col])
    }

    /// Some rows of the product, into each kind of output, all in one call.
    fn run(&self, cpu: &Cpu, rows: Range<usize>) -> [Grid; 4] {
        let operands = Vec::from_iter(self.terms.iter().map(|(lhs, rhs, layout)| {
            let (mut packed, mut turned) =
                (Packed::zeros(rhs.len(), rhs[0].len()), Packed::zeros(rhs[0].len(), rhs.len()));
            packed.set_rows(&f32s(rhs), 1.0);
            rhs.iter().enumerate().for_each(|(col, values)| turned.set_column(col, &narrow(values)));
            (bf16s(&lhs[rows.clone()]), packed, turned, bf16s(rhs), layout)
        }));
        let terms =
            Vec::from_iter(operands.iter().map(|(lhs, packed, turned, plain, layout)| match layout {
                Layout::Packed => (lhs, Rhs::Packed(packed)),
                Layout::Transposed => (lhs, Rhs::Transposed(turned)),
                Layout::Rows => (lhs, Rhs::Rows(plain)),
            }));
        let (base, bias) = (f32s(&self.base[rows]), self.bias.as_deref().map(narrow));
        let old = stale(base.cols());
        let (mut set, mut round, mut add, mut onto) = (f32s(&old), bf16s(&old), base.clone(), f32s(&old));
        let outs =
            [Out::Set(&mut set), Out::Round(&mut round), Out::Add(&mut add), Out::Onto(&mut onto, &base)];
        cpu.matmul(outs.map(|out| Product {
            out,
            terms: terms.clone(),
            scale: SCALE,
            bias: bias.as_deref(),
        }));
        [set.grid(), round.grid(), add.grid(), onto.grid()]
    }

    fn check(&self) {
        let (rows, cols) = (self.base.len(), self.base[0].len());
        let product = tabulate(rows, cols, |row, col| self.twin(row, col));
        let sum = tabulate(rows, cols, |row, col| product[row][col] + self.base[row][col]);
        check([(&product, SINGLE), (&product, ROUNDED), (&sum, SINGLE), (&sum, SINGLE)], |cpu| {
            self.run(cpu, 0..rows)
        });
    }
}

proptest! {
    #![proptest_config(cases(24))]

    #[test]
    fn a_sum_of_products_matches_its_twin(
        rows in 1..70usize,
        cols in 1..140usize,
        terms in vec((1..100usize, select(&LAYOUTS)), 1..4),
        biased: bool,
    ) {
        Case::new(rows, cols, &terms, biased).check();
    }
}

#[test]
fn every_height_of_tile_is_right() {
    (1..=33).for_each(|rows| Case::new(rows, 33, &[(35, Layout::Packed)], false).check());
}

#[test]
fn a_product_too_deep_for_one_pass_gets_its_bias_and_base_once() {
    for (depth, layout) in [2049, 4200, 2048].into_iter().zip(LAYOUTS) {
        Case::new(5, 35, &[(depth, layout), (7, Layout::Transposed)], true).check();
    }
}

#[test]
fn widths_that_are_a_large_power_of_two_are_no_different() {
    Case::new(3, 512, &[(5, Layout::Rows)], true).check();
    Case::new(35, 5, &[(512, Layout::Packed)], true).check();
}

#[test]
fn a_row_is_the_same_alone_and_in_a_batch() {
    let case = Case::new(45, 37, &[(2100, Layout::Packed), (9, Layout::Transposed)], true);
    on_every_path(|cpu| {
        let batch = case.run(cpu, 0..45);
        for row in [0, 17, 44] {
            assert_eq!(case.run(cpu, row..row + 1), batch.each_ref().map(|out| vec![out[row].clone()]));
        }
    });
}
