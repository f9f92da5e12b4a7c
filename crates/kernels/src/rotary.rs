//! Rotary position embedding (Su et al., 2021), after an optional norm of each head.
//!
//! Value `i` of a head turns with value `i + dim / 2`, as in transformers. A row of `angles` holds
//! the `dim / 2` cosines for that row's position, then the sines.

use crate::path::vectorised;
use crate::{Bf16, Cpu, Matrix, Norm};

impl Cpu {
    pub fn rotate(&self, out: &mut Matrix<Bf16>, x: &Matrix<f32>, angles: &Matrix<f32>, norm: Option<&Norm>) {
        self.for_rows(out.output(x.rows()), |row, out| {
            forward(self.path, out, x.row(row), angles.row(row), norm)
        });
    }

    /// Writes the gradient by the input. A norm comes with that input. `by_output` is used up.
    pub fn rotate_backward(
        &self,
        out: &mut Matrix<Bf16>,
        by_output: &mut Matrix<f32>,
        angles: &Matrix<f32>,
        norm: Option<(&Norm, &Matrix<f32>)>,
    ) {
        let rows = by_output.rows();
        self.for_rows(out.output(rows).zip(by_output.output(rows)), |row, (out, gradient)| {
            backward(self.path, out, gradient, angles.row(row), norm.map(|(norm, x)| (norm, x.row(row))));
        });
    }
}

vectorised! {
    fn forward(out: &mut [Bf16], x: &[f32], angles: &[f32], norm: Option<&Norm>) {
        let (dim, half) = (angles.len(), angles.len() / 2);
        let (cos, sin) = angles.split_at(half);
        for (out, x) in out.chunks_exact_mut(dim).zip(x.chunks_exact(dim)) {
            let (low, high) = out.split_at_mut(half);
            let turns = low.iter_mut().zip(high).zip(cos.iter().zip(sin));
            let pairs = x[..half].iter().zip(&x[half..]);
            let turn = |((low, high), (cos, sin)): ((&mut Bf16, &mut Bf16), (&f32, &f32)), a: f32, b: f32| {
                (*low, *high) = ((a * cos - b * sin).into(), (b * cos + a * sin).into());
            };
            if let Some(norm) = norm {
                let inverse = norm.inverse_rms(x);
                let weights = norm.weights[..half].iter().zip(&norm.weights[half..]);
                for ((place, (a, b)), (wa, wb)) in turns.zip(pairs).zip(weights) {
                    turn(place, a * inverse * wa, b * inverse * wb);
                }
            } else {
                for (place, (&a, &b)) in turns.zip(pairs) {
                    turn(place, a, b);
                }
            }
        }
    }
}

vectorised! {
    fn backward(out: &mut [Bf16], gradient: &mut [f32], angles: &[f32], norm: Option<(&Norm, &[f32])>) {
        let (dim, half) = (angles.len(), angles.len() / 2);
        let (cos, sin) = angles.split_at(half);
        for (index, head) in gradient.chunks_exact_mut(dim).enumerate() {
            let (low, high) = head.split_at_mut(half);
            for ((a, b), (cos, sin)) in low.iter_mut().zip(high).zip(cos.iter().zip(sin)) {
                (*a, *b) = (*a * cos + *b * sin, *b * cos - *a * sin);
            }
            if let Some((norm, x)) = norm {
                norm.backward(&x[index * dim..][..dim], head);
            }
        }
        out.iter_mut().zip(gradient).for_each(|(out, gradient)| *out = (*gradient).into());
    }
}
