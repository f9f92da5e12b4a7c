//! The adapter's gradient and AdamW's running averages.

use std::path::Path;

use clotho_core::{Adam, BackendError};
use clotho_kernels::{AdamStep, Cpu, Matrix, Parameter};

use crate::tensors::{self, Saved, Tensors};
use crate::value::ValueHead;
use crate::{Adapter, EngineError};

const FILE: &str = "optimizer.safetensors";
const VALUE_HEAD: &str = "value_head.weight";

pub(crate) struct Optimizer {
    steps: u32,
    names: Vec<[String; 2]>,
    /// One for each factor of each of the adapter's LoRAs.
    pub parameters: Vec<[Parameter; 2]>,
    /// Made when first needed.
    pub value_head: Option<ValueHead>,
}

impl Optimizer {
    pub fn new(adapter: &Adapter) -> Self {
        Self {
            steps: 0,
            names: adapter.names(),
            value_head: None,
            parameters: adapter
                .loras
                .iter()
                .map(|lora| lora.factors.each_ref().map(Parameter::like))
                .collect(),
        }
    }

    pub fn step(&mut self, cpu: &Cpu, adapter: &mut Adapter, adam: &Adam) -> Result<f32, BackendError> {
        let frozen = adapter.loras.iter().zip(&mut self.parameters).filter(|(lora, _)| lora.is_frozen);
        frozen.flat_map(|(_, parameters)| parameters).for_each(Parameter::clear_gradient);
        let mut squares =
            cpu.map(self.parameters.as_flattened(), |parameter| cpu.squared_norm(&parameter.gradient));
        squares.extend(self.value_head.iter().map(|head| cpu.squared_norm(&head.state.gradient)));
        let norm = squares.into_iter().map(f64::from).sum::<f64>().sqrt() as f32;
        if !norm.is_finite() {
            self.clear_gradient();
            return Err(BackendError::NotFinite("the gradient"));
        }
        self.steps += 1;
        let clips = adam.max_grad_norm > 0.0 && norm > adam.max_grad_norm;
        let step = AdamStep {
            number: self.steps,
            learning_rate: adam.learning_rate,
            betas: [adam.beta1, adam.beta2],
            epsilon: adam.epsilon,
            weight_decay: adam.weight_decay,
            gradient_scale: if clips { adam.max_grad_norm / norm } else { 1.0 },
        };
        let scale = adapter.scale();
        let trained = adapter.loras.iter_mut().zip(&mut self.parameters).filter(|(lora, _)| !lora.is_frozen);
        cpu.for_each(trained, |(lora, parameters)| {
            lora.factors
                .iter_mut()
                .zip(parameters)
                .for_each(|(weights, state)| cpu.adam(weights, state, step));
            lora.repack(scale);
        });
        if let Some(ValueHead { weights, state, .. }) = &mut self.value_head {
            cpu.adam(weights, state, step);
        }
        Ok(norm)
    }

    pub fn clear_gradient(&mut self) {
        self.named_mut().for_each(|(_, parameter)| parameter.clear_gradient());
    }

    pub fn named(&self) -> impl Iterator<Item = (String, &Parameter)> {
        let value_head = self.value_head.iter().map(|head| (VALUE_HEAD.to_owned(), &head.state));
        self.names.iter().flatten().cloned().zip(self.parameters.as_flattened()).chain(value_head)
    }

    fn named_mut(&mut self) -> impl Iterator<Item = (String, &mut Parameter)> {
        let value_head = self.value_head.iter_mut().map(|head| (VALUE_HEAD.to_owned(), &mut head.state));
        self.names.iter().flatten().cloned().zip(self.parameters.as_flattened_mut()).chain(value_head)
    }

    pub fn save(&self, dir: &Path) -> Result<(), EngineError> {
        let steps = Matrix::from_fn(1, 1, |_, _| self.steps as f32);
        let averages = self.named().flat_map(|(name, state)| {
            [
                (format!("{name}.mean"), Saved::new(&state.mean)),
                (format!("{name}.variance"), Saved::new(&state.variance)),
            ]
        });
        let value_head =
            self.value_head.iter().map(|head| (VALUE_HEAD.to_owned(), Saved::new(&head.weights)));
        tensors::save(
            &dir.join(FILE),
            averages.chain(value_head).chain([("steps".to_owned(), Saved::new(&steps))]),
        )
    }

    pub fn load(dir: &Path, adapter: &Adapter, hidden: usize) -> Result<Self, EngineError> {
        let (tensors, mut loaded) = (Tensors::open(dir, &[FILE])?, Self::new(adapter));
        loaded.steps = tensors.matrix("steps", 1, 1)?.row(0)[0] as u32;
        if tensors.has(VALUE_HEAD) {
            loaded.value_head.insert(ValueHead::new(hidden)).weights =
                tensors.matrix(VALUE_HEAD, 1, hidden)?;
        }
        for (name, state) in loaded.named_mut() {
            let (rows, cols) = (state.mean.rows(), state.mean.cols());
            state.mean = tensors.matrix(&format!("{name}.mean"), rows, cols)?;
            state.variance = tensors.matrix(&format!("{name}.variance"), rows, cols)?;
        }
        Ok(loaded)
    }
}
