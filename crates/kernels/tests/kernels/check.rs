//! Numbers as the twins hold them, and the comparison that every kernel goes through.

use std::num::NonZero;

use clotho_core::Rng;
use clotho_kernels::{Bf16, Cpu, Matrix, Path};
use proptest::test_runner::{Config, RngSeed};

pub type Grid = Vec<Vec<f64>>;

/// The relative error of rounding once to bf16.
pub const ROUNDING: f64 = 1.0 / 256.0;

#[derive(Clone, Copy)]
pub struct Tolerance {
    pub relative: f64,
    pub absolute: f64,
}

/// For f32 arithmetic on values near 1.
pub const SINGLE: Tolerance = Tolerance { relative: 1e-6, absolute: 1e-5 };
/// For the same, with its result rounded to bf16.
pub const ROUNDED: Tolerance = Tolerance { relative: ROUNDING, ..SINGLE };

pub fn cases(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

thread_local! {
    /// For each path, one to three threads. Tests do not share them: a busy pool runs work inline.
    static CPUS: Vec<[Cpu; 3]> = Vec::from_iter(Path::available().into_iter().map(|path| {
        [1, 2, 3].map(|threads| Cpu::new(path, NonZero::new(threads).expect("not zero")))
    }));
}

/// Runs `kernel` on every path, and holds it to the same result on any number of threads.
pub fn on_every_path<T: PartialEq>(kernel: impl Fn(&Cpu) -> T) -> Vec<(Path, T)> {
    let run = |[one, more @ ..]: &[Cpu; 3]| {
        let result = kernel(one);
        for cpu in more {
            assert!(kernel(cpu) == result, "{}: {} threads differ from one", cpu.path(), cpu.threads());
        }
        (one.path(), result)
    };
    CPUS.with(|cpus| cpus.iter().map(run).collect())
}

/// Holds each of a kernel's outputs to that of its twin.
#[track_caller]
pub fn check<const N: usize>(twin: [(&Grid, Tolerance); N], kernel: impl Fn(&Cpu) -> [Grid; N]) {
    for (path, outputs) in on_every_path(kernel) {
        for (nth, (output, (wanted, tolerance))) in outputs.iter().zip(twin).enumerate() {
            assert_close(output, wanted, tolerance, &format!("{path}, output {nth}"));
        }
    }
}

#[track_caller]
pub fn assert_close(got: &Grid, wanted: &Grid, Tolerance { relative, absolute }: Tolerance, what: &str) {
    assert!(got.iter().map(Vec::len).eq(wanted.iter().map(Vec::len)), "{what}: the shapes differ");
    for (row, (got, wanted)) in got.iter().zip(wanted).enumerate() {
        for (col, (got, wanted)) in got.iter().zip(wanted).enumerate() {
            let close = (got - wanted).abs() <= relative * wanted.abs() + absolute;
            assert!(close, "{what}: ({row}, {col}) is {got}, not {wanted}");
        }
    }
}

/// The gradient of `f` at `x`, by central differences.
pub fn differences(x: &[f64], f: impl Fn(&[f64]) -> f64) -> Vec<f64> {
    const STEP: f64 = 1e-5;
    let moved = |index: usize, step: f64| {
        let mut x = x.to_vec();
        x[index] += step;
        f(&x)
    };
    (0..x.len()).map(|index| (moved(index, STEP) - moved(index, -STEP)) / (2.0 * STEP)).collect()
}

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

pub fn softmax(scores: &[f64]) -> Vec<f64> {
    let top = scores.iter().copied().fold(f64::MIN, f64::max);
    let total: f64 = scores.iter().map(|score| (score - top).exp()).sum();
    scores.iter().map(|score| (score - top).exp() / total).collect()
}

pub fn tabulate(rows: usize, cols: usize, mut value: impl FnMut(usize, usize) -> f64) -> Grid {
    (0..rows).map(|row| (0..cols).map(|col| value(row, col)).collect()).collect()
}

/// Values that bf16 holds exactly, so that a kernel and its twin start from the same numbers.
pub fn random(rng: &mut Rng, rows: usize, cols: usize, bound: f32) -> Grid {
    tabulate(rows, cols, |_, _| f32::from(Bf16::from(rng.within(bound))).into())
}

pub fn narrow(values: &[f64]) -> Vec<f32> {
    values.iter().map(|&value| value as f32).collect()
}

pub fn f32s(grid: &[Vec<f64>]) -> Matrix<f32> {
    Matrix::from_fn(grid.len(), grid[0].len(), |row, col| grid[row][col] as f32)
}

pub fn bf16s(grid: &[Vec<f64>]) -> Matrix<Bf16> {
    Matrix::from_fn(grid.len(), grid[0].len(), |row, col| (grid[row][col] as f32).into())
}

/// What an output holds before a kernel writes it: the leavings of a larger batch that went wrong.
pub fn stale(cols: usize) -> Grid {
    vec![vec![f64::NAN; cols]; 75]
}

pub trait ToGrid {
    fn grid(&self) -> Grid;
}

impl ToGrid for Matrix<f32> {
    fn grid(&self) -> Grid {
        tabulate(self.rows(), self.cols(), |row, col| self.row(row)[col].into())
    }
}

impl ToGrid for Matrix<Bf16> {
    fn grid(&self) -> Grid {
        tabulate(self.rows(), self.cols(), |row, col| f32::from(self.row(row)[col]).into())
    }
}
