//! PPO's value head: one weight for each feature of the final norm's output. It is part of the state of
//! training, as Adam's averages are, and not of the adapter.

use clotho_kernels::{Bf16, Matrix, Parameter};

use crate::forward::Network;

pub(crate) struct ValueHead {
    /// One row. It starts at zero, so that the first advantages are the rewards themselves.
    pub weights: Matrix<f32>,
    pub state: Parameter,
    normed: Matrix<Bf16>,
}

impl ValueHead {
    pub fn new(hidden: usize) -> Self {
        let weights = Matrix::zeros(1, hidden);
        Self { state: Parameter::like(&weights), weights, normed: Matrix::zeros(0, hidden) }
    }

    /// The value at each of these rows of `stream`.
    pub fn forward(&mut self, network: Network<'_>, stream: &Matrix<f32>, rows: &[usize]) -> Vec<f32> {
        network.cpu.norm(&mut self.normed, stream, &network.model.final_norm);
        let value = |&row: &usize| {
            let features = self.normed.row(row).iter().map(|&feature| f32::from(feature));
            self.scale() * features.zip(self.weights.row(0)).map(|(x, weight)| x * weight).sum::<f32>()
        };
        rows.iter().map(value).collect()
    }

    /// Adds the gradients by the weights and by the final norm's output. It follows [`Self::forward`].
    pub fn backward(&mut self, rows: &[usize], by_values: &[f32], by_normed: &mut Matrix<f32>) {
        for (&row, by_value) in rows.iter().zip(by_values) {
            let slope = by_value * self.scale();
            for (sum, &feature) in self.state.gradient.row_mut(0).iter_mut().zip(self.normed.row(row)) {
                *sum += slope * f32::from(feature);
            }
            for (sum, weight) in by_normed.row_mut(row).iter_mut().zip(self.weights.row(0)) {
                *sum += slope * weight;
            }
        }
    }

    /// Adam moves every weight by about the learning rate. Unscaled, a wide model's values would jump by
    /// a good part of the reward's whole range in one update.
    fn scale(&self) -> f32 {
        (self.weights.cols() as f32).sqrt().recip()
    }
}
