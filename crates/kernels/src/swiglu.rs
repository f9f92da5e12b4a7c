//! The gated activation `silu(gate) · up` (Shazeer, 2020).

use crate::lanes::exp;
use crate::path::vectorised;
use crate::{Bf16, Cpu, Matrix};

impl Cpu {
    pub fn swiglu(&self, out: &mut Matrix<Bf16>, [gate, up]: &[Matrix<Bf16>; 2]) {
        self.for_rows(out.output(gate.rows()), |row, out| {
            forward(self.path, out, gate.row(row), up.row(row))
        });
    }

    /// Writes the gradients by the gate and by `up`. `hidden` arrives as the gradient by the
    /// output and leaves as the output itself, which is cheaper to recompute here than to keep.
    pub fn swiglu_backward(
        &self,
        [by_gate, by_up]: &mut [Matrix<Bf16>; 2],
        hidden: &mut Matrix<Bf16>,
        [gate, up]: &[Matrix<Bf16>; 2],
    ) {
        let rows = gate.rows();
        assert_eq!(hidden.rows(), rows);
        let outputs = by_gate.output(rows).zip(by_up.output(rows)).zip(hidden.output(rows));
        self.for_rows(outputs, |row, ((by_gate, by_up), hidden)| {
            backward(self.path, by_gate, by_up, hidden, gate.row(row), up.row(row));
        });
    }
}

#[inline(always)]
fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

vectorised! {
    fn forward(out: &mut [Bf16], gate: &[Bf16], up: &[Bf16]) {
        for ((out, &gate), &up) in out.iter_mut().zip(gate).zip(up) {
            let gate = f32::from(gate);
            *out = (gate * sigmoid(gate) * f32::from(up)).into();
        }
    }
}

vectorised! {
    fn backward(by_gate: &mut [Bf16], by_up: &mut [Bf16], hidden: &mut [Bf16], gate: &[Bf16], up: &[Bf16]) {
        let outputs = by_gate.iter_mut().zip(by_up).zip(hidden);
        for (((by_gate, by_up), hidden), (&gate, &up)) in outputs.zip(gate.iter().zip(up)) {
            let (gradient, gate, up) = (f32::from(*hidden), f32::from(gate), f32::from(up));
            let open = sigmoid(gate);
            *by_gate = (gradient * up * open * (1.0 + gate * (1.0 - open))).into();
            *by_up = (gradient * gate * open).into();
            *hidden = (gate * open * up).into();
        }
    }
}
