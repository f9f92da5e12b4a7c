//! The forward pass. Prompts, decoding and training all run this same code.

use clotho_kernels::{Attended, Bf16, Cpu, KvCache, Matrix, Out, Product, Rhs};

use crate::batch::Batch;
use crate::config::{DOWN, GATE_UP, OUTPUT, QKV};
use crate::{Adapter, Config, Model};

/// A model, with or without an adapter, and the processor that runs it.
#[derive(Clone, Copy)]
pub(crate) struct Network<'a> {
    pub cpu: &'a Cpu,
    pub model: &'a Model,
    pub adapter: Option<&'a Adapter>,
}

/// What a pass keeps for a backward pass.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Keep {
    Nothing,
    /// Each layer's input, from which the backward pass recomputes the rest.
    Inputs,
    Everything,
}

/// Every buffer of a forward pass. They are reused, so a steady run stops allocating.
pub(crate) struct Activations {
    pub keep: Keep,
    /// The residual stream before each layer and after the last, or just the latest two.
    streams: Vec<Matrix<f32>>,
    tapes: Vec<Tape>,
    pub angles: Matrix<f32>,
    pub normed: Matrix<Bf16>,
    pub hidden: Matrix<Bf16>,
    unrotated: [Matrix<f32>; 2],
}

/// What the backward pass needs of one layer.
pub(crate) struct Tape {
    pub attended: Attended,
    /// Queries and keys before their head norms, in models that have those.
    pub unrotated: [Matrix<f32>; 2],
    /// The residual stream between attention and the MLP.
    pub middle: Matrix<f32>,
    pub gate_up: [Matrix<Bf16>; 2],
    /// `x·Aᵀ` for each projection.
    pub narrowed: [Matrix<Bf16>; 7],
}

impl Activations {
    pub fn new(config: &Config) -> Self {
        let shapes = config.shapes();
        let unrotated = || [0, 1].map(|index| Matrix::zeros(0, shapes[index].1));
        let tape = || Tape {
            attended: Attended::new(config.heads),
            unrotated: unrotated(),
            middle: Matrix::zeros(0, config.hidden),
            gate_up: std::array::from_fn(|_| Matrix::zeros(0, config.intermediate)),
            narrowed: std::array::from_fn(|_| Matrix::zeros(0, 0)),
        };
        Self {
            keep: Keep::Nothing,
            streams: vec![Matrix::zeros(0, config.hidden); config.layers + 1],
            tapes: std::iter::repeat_with(tape).take(config.layers).collect(),
            angles: Matrix::zeros(0, config.heads.dim),
            normed: Matrix::zeros(0, config.hidden),
            hidden: Matrix::zeros(0, config.intermediate),
            unrotated: unrotated(),
        }
    }

    /// The residual stream as it enters `layer`.
    pub fn stream(&self, layer: usize) -> &Matrix<f32> {
        &self.streams[self.stream_index(layer)]
    }

    pub fn output(&self) -> &Matrix<f32> {
        self.stream(self.tapes.len())
    }

    pub fn tape(&self, layer: usize) -> &Tape {
        &self.tapes[self.tape_index(layer)]
    }

    /// Adapters of different ranks may take turns with these buffers.
    fn set_rank(&mut self, rank: usize) {
        let narrowed = self.tapes.iter_mut().flat_map(|tape| &mut tape.narrowed);
        narrowed.filter(|matrix| matrix.cols() != rank).for_each(|matrix| *matrix = Matrix::zeros(0, rank));
    }

    fn stream_index(&self, layer: usize) -> usize {
        if self.keep == Keep::Nothing { layer % 2 } else { layer }
    }

    fn tape_index(&self, layer: usize) -> usize {
        if self.keep == Keep::Everything { layer } else { 0 }
    }
}

impl Network<'_> {
    /// Leaves the last layer's output in `activations`. A cache of one layer serves them all in
    /// turn, which is enough when no later pass continues these sequences.
    pub fn forward(self, batch: &Batch, cache: &mut KvCache, activations: &mut Activations, keep: Keep) {
        activations.keep = keep;
        if let Some(adapter) = self.adapter {
            activations.set_rank(adapter.rank);
        }
        let Activations { streams, angles, .. } = activations;
        streams[0].set_rows(batch.tokens.len());
        angles.set_rows(batch.tokens.len());
        for (row, (&token, &position)) in batch.tokens.iter().zip(&batch.positions).enumerate() {
            let embedding = self.model.embedding.column(token as usize);
            streams[0].row_mut(row).iter_mut().zip(embedding).for_each(|(cell, value)| *cell = value.into());
            let frequencies = &self.model.config.frequencies;
            let (cosines, sines) = angles.row_mut(row).split_at_mut(frequencies.len());
            for ((cos, sin), frequency) in cosines.iter_mut().zip(sines).zip(frequencies) {
                (*sin, *cos) = (position as f32 * frequency).sin_cos();
            }
        }
        for layer in 0..self.model.layers.len() {
            self.layer(layer, batch, cache, activations);
        }
    }

    pub fn layer(self, index: usize, batch: &Batch, cache: &mut KvCache, activations: &mut Activations) {
        let (cpu, layer, cached_as) = (self.cpu, &self.model.layers[index], index % cache.layers());
        let (ends, tape) =
            ([index, index + 1].map(|at| activations.stream_index(at)), activations.tape_index(index));
        let Activations { streams, tapes, angles, normed, hidden, unrotated, .. } = activations;
        let [input, output] = streams.get_disjoint_mut(ends).expect("a layer has two different ends");
        let Tape { attended, unrotated: kept, middle, gate_up, narrowed } = &mut tapes[tape];
        let [queries, keys] = if self.model.config.head_norms { kept } else { unrotated };

        cpu.norm(normed, input, &layer.attention_norm);
        self.project(
            index,
            QKV,
            normed,
            narrowed,
            [Out::Set(queries), Out::Set(keys), Out::Round(&mut attended.values)],
        );
        cpu.rotate(&mut attended.queries, queries, angles, layer.head_norms[0].as_ref());
        cpu.rotate(&mut attended.keys, keys, angles, layer.head_norms[1].as_ref());
        cpu.remember(cache, cached_as, attended, &batch.slots);
        cpu.attend(attended, cache, cached_as, &batch.runs);
        self.project(index, OUTPUT, &attended.mixed, narrowed, [Out::Onto(middle, input)]);

        cpu.norm(normed, middle, &layer.mlp_norm);
        self.project(index, GATE_UP, normed, narrowed, gate_up.each_mut().map(Out::Round));
        cpu.swiglu(hidden, gate_up);
        self.project(index, DOWN, hidden, narrowed, [Out::Onto(output, middle)]);
    }

    /// Applies the `N` projections from `first` on, which all read `x`.
    fn project<const N: usize>(
        self,
        layer: usize,
        first: usize,
        x: &Matrix<Bf16>,
        narrowed: &mut [Matrix<Bf16>],
        outs: [Out<'_>; N],
    ) {
        let loras = self.adapter.map_or(&[][..], |adapter| &adapter.layer(layer)[first..first + N]);
        let narrowed = &mut narrowed[first..];
        self.cpu.matmul(
            loras
                .iter()
                .zip(&mut *narrowed)
                .map(|(lora, out)| Product::new(Out::Round(out), [(x, Rhs::Packed(&lora.narrow))])),
        );
        let linears = &self.model.layers[layer].linears[first..];
        self.cpu.matmul(outs.into_iter().zip(linears).enumerate().map(|(nth, (out, linear))| {
            let lora = loras.get(nth).map(|lora| (&narrowed[nth], Rhs::Packed(&lora.widen)));
            let terms = [(x, Rhs::Packed(&linear.weights))].into_iter().chain(lora);
            Product { bias: linear.bias.as_deref(), ..Product::new(out, terms) }
        }));
    }
}
