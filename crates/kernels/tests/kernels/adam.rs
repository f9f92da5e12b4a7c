use clotho_core::Rng;
use clotho_kernels::{AdamStep, Cpu, Parameter};
use proptest::prelude::*;

use crate::check::*;

const PLAIN: AdamStep = AdamStep {
    number: 1,
    learning_rate: 0.1,
    betas: [0.9, 0.95],
    epsilon: 1e-8,
    weight_decay: 0.0,
    gradient_scale: 1.0,
};

/// One weight, after a step for each gradient.
fn twin(mut weight: f64, gradients: impl Iterator<Item = f64>, step: AdamStep) -> f64 {
    let [rate, decay, epsilon, scale] =
        [step.learning_rate, step.weight_decay, step.epsilon, step.gradient_scale].map(f64::from);
    let ([beta1, beta2], mut mean, mut variance) = (step.betas.map(f64::from), 0.0, 0.0);
    for (number, gradient) in (1..).zip(gradients) {
        mean = beta1 * mean + (1.0 - beta1) * scale * gradient;
        variance = beta2 * variance + (1.0 - beta2) * (scale * gradient).powi(2);
        let deviation = (variance / (1.0 - beta2.powi(number))).sqrt();
        weight -= rate * (decay * weight + mean / (1.0 - beta1.powi(number)) / (deviation + epsilon));
    }
    weight
}

fn train(cpu: &Cpu, weights: &Grid, gradients: &[Grid], step: AdamStep) -> Grid {
    let mut weights = f32s(weights);
    let mut state = Parameter::like(&weights);
    for (number, gradient) in (1..).zip(gradients) {
        state.gradient = f32s(gradient);
        cpu.adam(&mut weights, &mut state, AdamStep { number, ..step });
        assert!(state.gradient.values().all(|value| value == 0.0), "a step clears its gradient");
    }
    weights.grid()
}

proptest! {
    #![proptest_config(cases(16))]

    #[test]
    fn steps_with_clipping_and_decay_match_their_twin(
        rows in 1..5usize,
        cols in 1..100usize,
        weight_decay in 0.0..0.5f32,
        gradient_scale in 0.01..1.0f32,
        seed: u64,
    ) {
        // Adam ignores a gradient's scale, except beside epsilon.
        let step = AdamStep { weight_decay, gradient_scale, epsilon: 0.1, ..PLAIN };
        let rng = &mut Rng::new(seed);
        let [weights, gradients @ ..] = [(); 5].map(|()| random(rng, rows, cols, 1.0));
        let after = tabulate(rows, cols, |row, col| {
            twin(weights[row][col], gradients.iter().map(|gradient| gradient[row][col]), step)
        });
        check([(&after, SINGLE)], |cpu| [train(cpu, &weights, &gradients, step)]);
    }

    #[test]
    fn the_squared_norm_matches_its_twin(rows in 1..5usize, cols in 1..100usize, seed: u64) {
        let values = random(&mut Rng::new(seed), rows, cols, 1.0);
        let squares = vec![vec![dot(&values.concat(), &values.concat())]];
        check([(&squares, SINGLE)], |cpu| [vec![vec![cpu.squared_norm(&f32s(&values)).into()]]]);
    }
}

#[test]
fn a_tiny_update_survives_and_no_gradient_means_no_update() {
    let step = AdamStep { learning_rate: 1e-6, ..PLAIN };
    let after = vec![vec![1.0 - 1e-6, 1.0]];
    check([(&after, Tolerance { relative: 0.0, absolute: 1e-7 })], |cpu| {
        [train(cpu, &vec![vec![1.0, 1.0]], &[vec![vec![1e-4, 0.0]]], step)]
    });
}
