//! Root-mean-square normalisation (Zhang and Sennrich, 2019), with frozen weights.

use crate::lanes::sum2;
use crate::path::vectorised;
use crate::{Bf16, Cpu, Matrix};

#[derive(Clone, Debug)]
pub struct Norm {
    pub weights: Vec<f32>,
    pub epsilon: f32,
}

impl Norm {
    #[inline(always)]
    pub(crate) fn inverse_rms(&self, x: &[f32]) -> f32 {
        (sum2(x, x, |a, b| a * b) / x.len() as f32 + self.epsilon).sqrt().recip()
    }

    /// Turns the gradient by the output into the gradient by the input `x`.
    #[inline(always)]
    pub(crate) fn backward(&self, x: &[f32], gradient: &mut [f32]) {
        gradient.iter_mut().zip(&self.weights).for_each(|(g, weight)| *g *= weight);
        let inverse = self.inverse_rms(x);
        let along_x = sum2(gradient, x, |g, x| g * x) * inverse * inverse / x.len() as f32;
        gradient.iter_mut().zip(x).for_each(|(g, x)| *g = (*g - x * along_x) * inverse);
    }
}

impl Cpu {
    pub fn norm(&self, out: &mut Matrix<Bf16>, x: &Matrix<f32>, norm: &Norm) {
        self.for_rows(out.output(x.rows()), |row, out| forward(self.path, out, x.row(row), norm));
    }

    /// Adds the gradient by `x` to `total`, and rounds the sum into `rounded` for the next product.
    /// `by_output` is used up.
    pub fn norm_backward(
        &self,
        total: &mut Matrix<f32>,
        rounded: &mut Matrix<Bf16>,
        by_output: &mut Matrix<f32>,
        x: &Matrix<f32>,
        norm: &Norm,
    ) {
        assert_eq!((total.rows(), by_output.rows()), (x.rows(), x.rows()));
        let rows = total.output(x.rows()).zip(rounded.output(x.rows())).zip(by_output.output(x.rows()));
        self.for_rows(rows, |row, ((total, rounded), by_output)| {
            backward(self.path, total, rounded, by_output, x.row(row), norm);
        });
    }
}

vectorised! {
    fn forward(out: &mut [Bf16], x: &[f32], norm: &Norm) {
        let inverse = norm.inverse_rms(x);
        for ((out, x), weight) in out.iter_mut().zip(x).zip(&norm.weights) {
            *out = (x * inverse * weight).into();
        }
    }
}

vectorised! {
    fn backward(total: &mut [f32], rounded: &mut [Bf16], gradient: &mut [f32], x: &[f32], norm: &Norm) {
        norm.backward(x, gradient);
        for ((total, rounded), gradient) in total.iter_mut().zip(rounded).zip(gradient) {
            *total += *gradient;
            *rounded = (*total).into();
        }
    }
}
