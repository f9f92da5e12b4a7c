//! The optimiser's arithmetic. Everything here is f32, so a tiny update is not rounded away.

use crate::lanes::sum2;
use crate::path::vectorised;
use crate::{Cpu, Matrix};

/// What the optimiser keeps for one matrix of weights.
#[derive(Clone, Debug)]
pub struct Parameter {
    pub gradient: Matrix<f32>,
    pub mean: Matrix<f32>,
    pub variance: Matrix<f32>,
}

/// One AdamW update.
#[derive(Clone, Copy, Debug)]
pub struct AdamStep {
    /// Counts from 1.
    pub number: u32,
    pub learning_rate: f32,
    pub betas: [f32; 2],
    pub epsilon: f32,
    pub weight_decay: f32,
    /// Multiplies the gradient first, to clip it.
    pub gradient_scale: f32,
}

impl Parameter {
    pub fn like(weights: &Matrix<f32>) -> Self {
        let zeros = || Matrix::zeros(weights.rows(), weights.cols());
        Self { gradient: zeros(), mean: zeros(), variance: zeros() }
    }

    pub fn clear_gradient(&mut self) {
        self.gradient.padded_mut().fill(0.0);
    }
}

/// These two run on the calling thread: there are many small matrices to share out instead.
impl Cpu {
    pub fn squared_norm(&self, matrix: &Matrix<f32>) -> f32 {
        squared_norm(self.path, matrix.padded())
    }

    /// Applies the gradient and clears it.
    pub fn adam(&self, weights: &mut Matrix<f32>, state: &mut Parameter, step: AdamStep) {
        let Parameter { gradient, mean, variance } = state;
        for row in 0..weights.rows() {
            let state = [gradient.row_mut(row), mean.row_mut(row), variance.row_mut(row)];
            update(self.path, weights.row_mut(row), state, step);
        }
    }
}

vectorised! {
    fn squared_norm(values: &[f32]) -> f32 {
        sum2(values, values, |a, b| a * b)
    }
}

vectorised! {
    fn update(weights: &mut [f32], state: [&mut [f32]; 3], step: AdamStep) {
        let [gradient, mean, variance] = state;
        let [beta1, beta2] = step.betas;
        let [unbias1, unbias2] = step.betas.map(|beta| (1.0 - beta.powi(step.number as i32)).recip());
        let keep = 1.0 - step.learning_rate * step.weight_decay;
        let averages = mean.iter_mut().zip(variance);
        for ((weight, gradient), (mean, variance)) in weights.iter_mut().zip(gradient).zip(averages) {
            let gradient = std::mem::take(gradient) * step.gradient_scale;
            *mean = beta1 * *mean + (1.0 - beta1) * gradient;
            *variance = beta2 * *variance + (1.0 - beta2) * gradient * gradient;
            let direction = *mean * unbias1 / ((*variance * unbias2).sqrt() + step.epsilon);
            *weight = *weight * keep - step.learning_rate * direction;
        }
    }
}
