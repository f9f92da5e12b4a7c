//! The transformer as its papers give it: in f64, a token at a time, sharing no code with the engine.

use std::collections::BTreeMap;
use std::f64::consts::TAU;

use clotho_core::Datum;
use clotho_fixtures::{Tiny, TinyAdapter};
use serde_json::Value;

use crate::setup::dot;

#[derive(Clone)]
pub struct Reference {
    /// Those of the model and of its adapter, by their names on disk.
    pub weights: BTreeMap<String, Vec<f64>>,
    lora_scale: f64,
    epsilon: f64,
    frequencies: Vec<f64>,
}

impl Reference {
    pub fn new(tiny: &Tiny, adapter: Option<&TinyAdapter>) -> Self {
        let tensors = tiny.weights().into_iter().chain(adapter.into_iter().flat_map(|a| a.weights.clone()));
        let (config, dim) = (tiny.config(), tiny.head_dim());
        Self {
            weights: tensors.map(|(name, t)| (name, t.values.into_iter().map(f64::from).collect())).collect(),
            lora_scale: adapter.map_or(0.0, |adapter| f64::from(adapter.alpha) / adapter.rank as f64),
            epsilon: config["rms_norm_eps"].as_f64().unwrap(),
            frequencies: (0..dim / 2)
                .map(|pair| frequency(&config, 2.0 * pair as f64 / dim as f64))
                .collect(),
        }
    }

    /// The log-prob and the entropy at each target.
    pub fn score(&self, datum: &Datum) -> Vec<(f64, f64)> {
        let embedding = &self.weights["model.embed_tokens.weight"];
        let head = self.weights.get("lm_head.weight").unwrap_or(embedding);
        let embed = |&token: &u32| embedding[token as usize * Tiny::HIDDEN..][..Tiny::HIDDEN].to_vec();
        let mut stream = Vec::from_iter(datum.tokens.iter().map(embed));
        (0..Tiny::LAYERS).for_each(|layer| self.layer(layer, &mut stream));
        let score = |&target: &usize| {
            let normed = self.norm("model.norm", &stream[target - 1]);
            let mut logits = multiply(head, &normed);
            self.adapt("lm_head", &normed, &mut logits);
            let p = softmax(logits.iter().map(|logit| logit / f64::from(datum.temperature)));
            (p[datum.tokens[target] as usize].ln(), p.iter().map(|p| -p * p.ln()).sum())
        };
        datum.targets.iter().map(score).collect()
    }

    fn layer(&self, layer: usize, stream: &mut [Vec<f64>]) {
        let name = |part: &str| format!("model.layers.{layer}.{part}");
        let (dim, mut keys, mut values) = (2 * self.frequencies.len(), Vec::new(), Vec::new());
        for (position, x) in stream.iter_mut().enumerate() {
            let normed = self.norm(&name("input_layernorm"), x);
            let project = |kind| self.linear(&name(&format!("self_attn.{kind}_proj")), &normed);
            let heads = |kind| {
                let norm = name(&format!("self_attn.{kind}_norm"));
                Vec::from_iter(
                    project(kind).chunks(dim).map(|head| self.rotate(&self.norm(&norm, head), position)),
                )
            };
            keys.push(heads("k"));
            values.push(project("v"));
            let mut mixed = vec![0.0; Tiny::QUERY_HEADS * dim];
            for (head, (query, mixed)) in heads("q").iter().zip(mixed.chunks_mut(dim)).enumerate() {
                let shared = head * Tiny::KEY_VALUE_HEADS / Tiny::QUERY_HEADS;
                let weights = softmax(keys.iter().map(|key| dot(query, &key[shared]) / (dim as f64).sqrt()));
                weights
                    .iter()
                    .zip(&values)
                    .for_each(|(&weight, value)| add(mixed, weight, &value[shared * dim..]));
            }
            add(x, 1.0, &self.linear(&name("self_attn.o_proj"), &mixed));

            let normed = self.norm(&name("post_attention_layernorm"), x);
            let [gate, up] = ["mlp.gate_proj", "mlp.up_proj"].map(|part| self.linear(&name(part), &normed));
            let hidden =
                Vec::from_iter(gate.iter().zip(up).map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up));
            add(x, 1.0, &self.linear(&name("mlp.down_proj"), &hidden));
        }
    }

    fn linear(&self, name: &str, x: &[f64]) -> Vec<f64> {
        let mut y = multiply(&self.weights[&format!("{name}.weight")], x);
        if let Some(bias) = self.weights.get(&format!("{name}.bias")) {
            add(&mut y, 1.0, bias);
        }
        self.adapt(name, x, &mut y);
        y
    }

    fn adapt(&self, name: &str, x: &[f64], y: &mut [f64]) {
        let factor = |factor| self.weights.get(&format!("base_model.model.{name}.lora_{factor}.weight"));
        if let (Some(a), Some(b)) = (factor("A"), factor("B")) {
            add(y, self.lora_scale, &multiply(b, &multiply(a, x)));
        }
    }

    /// Leaves `x` alone in a model that has no such norm.
    fn norm(&self, name: &str, x: &[f64]) -> Vec<f64> {
        let Some(weights) = self.weights.get(&format!("{name}.weight")) else { return x.to_vec() };
        let rms = (dot(x, x) / x.len() as f64 + self.epsilon).sqrt();
        x.iter().zip(weights).map(|(x, weight)| x / rms * weight).collect()
    }

    fn rotate(&self, head: &[f64], position: usize) -> Vec<f64> {
        let mut turned = head.to_vec();
        for (low, frequency) in self.frequencies.iter().enumerate() {
            let (high, (sin, cos)) = (low + head.len() / 2, (position as f64 * frequency).sin_cos());
            turned[low] = head[low] * cos - head[high] * sin;
            turned[high] = head[high] * cos + head[low] * sin;
        }
        turned
    }
}

fn frequency(config: &Value, exponent: f64) -> f64 {
    let plain = config["rope_theta"].as_f64().unwrap().powf(-exponent);
    let Some(scaling) = config.get("rope_scaling") else { return plain };
    let [factor, low, high, context] =
        ["factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"]
            .map(|key| scaling[key].as_f64().unwrap());
    match TAU / plain {
        wavelength if wavelength < context / high => plain,
        wavelength if wavelength > context / low => plain / factor,
        wavelength => {
            let smooth = (context / wavelength - low) / (high - low);
            (1.0 - smooth) * plain / factor + smooth * plain
        }
    }
}

fn multiply(matrix: &[f64], x: &[f64]) -> Vec<f64> {
    matrix.chunks(x.len()).map(|row| dot(row, x)).collect()
}

pub fn add(to: &mut [f64], factor: f64, from: &[f64]) {
    to.iter_mut().zip(from).for_each(|(to, from)| *to += factor * from);
}

fn softmax(scores: impl Iterator<Item = f64>) -> Vec<f64> {
    let weights = Vec::from_iter(scores.map(f64::exp));
    let total: f64 = weights.iter().sum();
    weights.iter().map(|weight| weight / total).collect()
}
