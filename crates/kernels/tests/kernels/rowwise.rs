//! Norm, rotary and SwiGLU. Each backward pass is held to finite differences of the forward twin.

use clotho_core::Rng;
use clotho_kernels::{Cpu, Norm};
use proptest::prelude::*;

use crate::check::*;

fn random_norm(rng: &mut Rng, len: usize) -> Norm {
    Norm { weights: (0..len).map(|_| 1.0 + rng.within(0.5)).collect(), epsilon: 0.01 }
}

fn normalise(x: &[f64], norm: &Norm) -> Vec<f64> {
    let rms = (dot(x, x) / x.len() as f64 + f64::from(norm.epsilon)).sqrt();
    x.iter().zip(&norm.weights).map(|(x, &weight)| x / rms * f64::from(weight)).collect()
}

/// A row of cosines and then sines, for each of `rows`.
fn random_angles(rng: &mut Rng, rows: usize, pairs: usize) -> Grid {
    let row =
        |angles: Vec<f64>| angles.iter().map(|a| a.cos()).chain(angles.iter().map(|a| a.sin())).collect();
    random(rng, rows, pairs, 3.0).into_iter().map(row).collect()
}

fn rotate(x: &[f64], angles: &[f64], norm: Option<&Norm>) -> Vec<f64> {
    let (cos, sin) = angles.split_at(angles.len() / 2);
    let turn = |head: &[f64]| {
        let head = norm.map_or(head.to_vec(), |norm| normalise(head, norm));
        let (a, b) = head.split_at(cos.len());
        let low = (0..cos.len()).map(|i| a[i] * cos[i] - b[i] * sin[i]);
        Vec::from_iter(low.chain((0..cos.len()).map(|i| b[i] * cos[i] + a[i] * sin[i])))
    };
    x.chunks(angles.len()).flat_map(turn).collect()
}

fn swiglu(gate: f64, up: f64) -> f64 {
    gate / (1.0 + (-gate).exp()) * up
}

/// The output of `twin` for each row of `x`, and the gradient by `x` given that by the output.
fn both_ways(x: &Grid, by_output: &Grid, twin: impl Fn(usize, &[f64]) -> Vec<f64>) -> (Grid, Grid) {
    let gradient = |row: usize| differences(&x[row], |x| dot(&twin(row, x), &by_output[row]));
    (0..x.len()).map(|row| (twin(row, &x[row]), gradient(row))).unzip()
}

proptest! {
    #![proptest_config(cases(16))]

    #[test]
    fn norm_and_its_gradient_match_their_twin(rows in 1..70usize, cols in 1..100usize, seed: u64) {
        let rng = &mut Rng::new(seed);
        let [x, by_output, before] = [(); 3].map(|()| random(rng, rows, cols, 1.0));
        let norm = random_norm(rng, cols);
        let (output, by_x) = both_ways(&x, &by_output, |_, x| normalise(x, &norm));
        let total = tabulate(rows, cols, |row, col| before[row][col] + by_x[row][col]);
        check([(&output, ROUNDED), (&total, SINGLE), (&total, ROUNDED)], |cpu| {
            let (mut out, mut total, mut rounded) = (bf16s(&stale(cols)), f32s(&before), bf16s(&stale(cols)));
            cpu.norm(&mut out, &f32s(&x), &norm);
            cpu.norm_backward(&mut total, &mut rounded, &mut f32s(&by_output), &f32s(&x), &norm);
            [out.grid(), total.grid(), rounded.grid()]
        });
    }

    #[test]
    fn rotary_and_its_gradient_match_their_twin(
        rows in 1..40usize,
        heads in 1..4usize,
        pairs in 1..42usize,
        normed: bool,
        seed: u64,
    ) {
        let (rng, cols) = (&mut Rng::new(seed), heads * 2 * pairs);
        let [x, by_output] = [(); 2].map(|()| random(rng, rows, cols, 1.0));
        let (angles, norm) = (random_angles(rng, rows, pairs), normed.then(|| random_norm(rng, 2 * pairs)));
        let (output, by_x) = both_ways(&x, &by_output, |row, x| rotate(x, &angles[row], norm.as_ref()));
        check([(&output, ROUNDED), (&by_x, ROUNDED)], |cpu| {
            let (x, angles, norm) = (f32s(&x), f32s(&angles), norm.as_ref());
            let [mut out, mut by_x] = [(); 2].map(|()| bf16s(&stale(cols)));
            cpu.rotate(&mut out, &x, &angles, norm);
            cpu.rotate_backward(&mut by_x, &mut f32s(&by_output), &angles, norm.map(|norm| (norm, &x)));
            [out.grid(), by_x.grid()]
        });
    }

    #[test]
    fn swiglu_and_its_gradient_match_their_twin_even_where_exp_overflows(
        rows in 1..70usize,
        cols in 1..100usize,
        bound in prop_oneof![Just(4.0f32), Just(200.0)],
        seed: u64,
    ) {
        let rng = &mut Rng::new(seed);
        let [gate, up, by_output] = [bound, 1.0, 1.0].map(|bound| random(rng, rows, cols, bound));
        let output = tabulate(rows, cols, |row, col| swiglu(gate[row][col], up[row][col]));
        let [by_gate, by_up] = [0, 1].map(|input| tabulate(rows, cols, |row, col| {
            by_output[row][col] * differences(&[gate[row][col], up[row][col]], |x| swiglu(x[0], x[1]))[input]
        }));
        check([&output, &output, &by_gate, &by_up].map(|twin| (twin, ROUNDED)), |cpu| {
            let (inputs, mut hidden) = ([bf16s(&gate), bf16s(&up)], bf16s(&by_output));
            let (mut out, mut by_inputs) = (bf16s(&stale(cols)), [(); 2].map(|()| bf16s(&stale(cols))));
            cpu.swiglu(&mut out, &inputs);
            cpu.swiglu_backward(&mut by_inputs, &mut hidden, &inputs);
            [out.grid(), hidden.grid(), by_inputs[0].grid(), by_inputs[1].grid()]
        });
    }
}

#[test]
fn a_row_is_the_same_alone_and_in_a_batch() {
    let rng = &mut Rng::new(0);
    let [x, up, angles] = [(); 3].map(|()| random(rng, 40, 70, 1.0));
    let norm = random_norm(rng, 70);
    let last_row = |cpu: &Cpu, from: usize| {
        let mut outs = [(); 3].map(|()| bf16s(&stale(70)));
        cpu.norm(&mut outs[0], &f32s(&x[from..]), &norm);
        cpu.rotate(&mut outs[1], &f32s(&x[from..]), &f32s(&angles[from..]), Some(&norm));
        cpu.swiglu(&mut outs[2], &[bf16s(&x[from..]), bf16s(&up[from..])]);
        outs.map(|out| out.grid().pop())
    };
    on_every_path(|cpu| assert_eq!(last_row(cpu, 39), last_row(cpu, 0)));
}
