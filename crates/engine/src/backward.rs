//! The backward pass, written by hand so that it computes nothing for the frozen weights.
//!
//! It mirrors `forward.rs` line by line, from the bottom up. `by_x` is the loss's gradient by `x`.

use clotho_kernels::{AttentionGradients, Bf16, KvCache, Matrix, Out, Parameter, Product, Rhs};

use crate::batch::Batch;
use crate::config::{DOWN, GATE_UP, OUTPUT, PROJECTIONS, QKV};
use crate::forward::{Activations, Keep, Network};
use crate::optimizer::Optimizer;
use crate::{Adapter, Config};

/// Every buffer of a backward pass.
pub(crate) struct Gradients {
    /// By the output of the norm that is gone through next. The caller fills it for the final one.
    pub by_normed: Matrix<f32>,
    by_stream: Matrix<f32>,
    by_stream_rounded: Matrix<Bf16>,
    by_gate_up: [Matrix<Bf16>; 2],
    by_mixed: Matrix<Bf16>,
    by_attention: AttentionGradients,
    by_unrotated: [Matrix<Bf16>; 2],
    by_narrowed: [Matrix<Bf16>; 3],
    hidden: Matrix<Bf16>,
    normed: Matrix<Bf16>,
}

impl Gradients {
    pub fn new(config: &Config, rank: usize) -> Self {
        let [(_, queries), (_, keys), ..] = config.shapes();
        let rounded = |cols| Matrix::zeros(0, cols);
        Self {
            by_normed: Matrix::zeros(0, config.hidden),
            by_stream: Matrix::zeros(0, config.hidden),
            by_stream_rounded: rounded(config.hidden),
            by_gate_up: [config.intermediate; 2].map(rounded),
            by_mixed: rounded(queries),
            by_attention: AttentionGradients::new(config.heads),
            by_unrotated: [queries, keys].map(rounded),
            by_narrowed: [rank; 3].map(rounded),
            hidden: rounded(config.intermediate),
            normed: rounded(config.hidden),
        }
    }
}

/// A backward pass over the batch that `activations` last saw.
pub(crate) struct Backward<'a> {
    pub network: Network<'a>,
    pub adapter: &'a Adapter,
    pub optimizer: &'a mut Optimizer,
    pub batch: &'a Batch,
}

/// The LoRAs of one layer, and where their gradients go.
struct Projections<'a> {
    network: Network<'a>,
    adapter: &'a Adapter,
    layer: usize,
    narrowed: &'a [Matrix<Bf16>],
    by_narrowed: &'a mut [Matrix<Bf16>],
    parameters: &'a mut [[Parameter; 2]],
}

impl Backward<'_> {
    pub fn run(mut self, cache: &mut KvCache, activations: &mut Activations, gradients: &mut Gradients) {
        let Network { cpu, model, .. } = self.network;
        let Gradients { by_normed, by_stream, by_stream_rounded, .. } = gradients;
        by_stream.reset(self.batch.tokens.len());
        cpu.norm_backward(by_stream, by_stream_rounded, by_normed, activations.output(), &model.final_norm);
        for layer in (0..model.layers.len()).rev() {
            if activations.keep == Keep::Inputs && layer + 1 < model.layers.len() {
                self.network.layer(layer, self.batch, cache, activations);
            }
            self.layer(layer, activations, gradients);
        }
    }

    fn layer(&mut self, index: usize, activations: &Activations, gradients: &mut Gradients) {
        let (cpu, layer) = (self.network.cpu, &self.network.model.layers[index]);
        let (input, tape) = (activations.stream(index), activations.tape(index));
        let Gradients {
            by_normed,
            by_stream,
            by_stream_rounded,
            by_gate_up,
            by_mixed,
            by_attention,
            by_unrotated,
            by_narrowed,
            hidden,
            normed,
        } = gradients;
        let mut projections = Projections {
            network: self.network,
            adapter: self.adapter,
            layer: index,
            narrowed: &tape.narrowed,
            by_narrowed,
            parameters: &mut self.optimizer.parameters[index * PROJECTIONS.len()..],
        };

        projections.input_gradient(DOWN, &[by_stream_rounded], Out::Round(hidden));
        cpu.swiglu_backward(by_gate_up, hidden, &tape.gate_up);
        projections.factor_gradients(DOWN, &[by_stream_rounded], hidden);
        projections.input_gradient(GATE_UP, &by_gate_up.each_ref(), Out::Set(by_normed));
        cpu.norm(normed, &tape.middle, &layer.mlp_norm);
        projections.factor_gradients(GATE_UP, &by_gate_up.each_ref(), normed);
        cpu.norm_backward(by_stream, by_stream_rounded, by_normed, &tape.middle, &layer.mlp_norm);

        projections.input_gradient(OUTPUT, &[by_stream_rounded], Out::Round(by_mixed));
        projections.factor_gradients(OUTPUT, &[by_stream_rounded], &tape.attended.mixed);
        cpu.attend_backward(by_attention, by_mixed, &tape.attended, &self.batch.ends);
        for (side, by_rotated) in [&mut by_attention.queries, &mut by_attention.keys].into_iter().enumerate()
        {
            let norm = layer.head_norms[side].as_ref().map(|norm| (norm, &tape.unrotated[side]));
            cpu.rotate_backward(&mut by_unrotated[side], by_rotated, &activations.angles, norm);
        }
        let by_qkv = [&by_unrotated[0], &by_unrotated[1], &by_attention.values];
        projections.input_gradient(QKV, &by_qkv, Out::Set(by_normed));
        cpu.norm(normed, input, &layer.attention_norm);
        projections.factor_gradients(QKV, &by_qkv, normed);
        cpu.norm_backward(by_stream, by_stream_rounded, by_normed, input, &layer.attention_norm);
    }
}

impl Projections<'_> {
    /// The gradient by the input that the projections from `first` on share.
    fn input_gradient(&mut self, first: usize, by_outputs: &[&Matrix<Bf16>], by_input: Out<'_>) {
        let (cpu, loras) = (self.network.cpu, &self.adapter.layer(self.layer)[first..]);
        cpu.matmul(by_outputs.iter().zip(loras).zip(&mut *self.by_narrowed).map(
            |((&by_output, lora), out)| {
                Product::new(Out::Round(out), [(by_output, Rhs::Transposed(&lora.widen))])
            },
        ));
        let linears = &self.network.model.layers[self.layer].linears[first..];
        let terms = by_outputs.iter().enumerate().flat_map(|(nth, &by_output)| {
            [
                (by_output, Rhs::Transposed(&linears[nth].weights)),
                (&self.by_narrowed[nth], Rhs::Transposed(&loras[nth].narrow)),
            ]
        });
        cpu.matmul([Product::new(by_input, terms)]);
    }

    /// Adds the gradients by A and B. It follows [`Self::input_gradient`] for the same projections.
    fn factor_gradients(&mut self, first: usize, by_outputs: &[&Matrix<Bf16>], input: &Matrix<Bf16>) {
        let cpu = self.network.cpu;
        let narrow =
            (0..by_outputs.len()).flat_map(|nth| [&self.by_narrowed[nth], &self.narrowed[first + nth]]);
        let turned = cpu.map(&Vec::from_iter(narrow), |matrix| matrix.transposed());
        let each = self.parameters[first..].iter_mut().zip(turned.as_chunks().0).zip(by_outputs);
        cpu.matmul(each.flat_map(|(([a, b], [by_narrowed, narrowed]), &by_output)| {
            let by_b = Product::new(Out::Add(&mut b.gradient), [(narrowed, Rhs::Rows(by_output))]);
            [
                Product::new(Out::Add(&mut a.gradient), [(by_narrowed, Rhs::Rows(input))]),
                Product { scale: self.adapter.scale(), ..by_b },
            ]
        }));
    }
}
