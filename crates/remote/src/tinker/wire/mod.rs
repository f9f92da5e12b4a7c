//! The Tinker API's messages, for our client and our server alike. Passes and samples travel as protobuf,
//! and all else as JSON. Unknown fields are ignored, since each release of the SDK adds some.

mod path;
mod proto;

use std::collections::BTreeMap;

use clotho_core::{Adam, Sample, TokenId};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use path::{Kind, Path};

pub const PROTOBUF: &str = "application/x-protobuf";
/// The API has no field for it: every server uses this, at every rank.
pub const ALPHA: f32 = 32.0;

/// A request's place among those of its model, which are carried out in this order, from 1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub model_id: String,
    pub seq_id: Option<u64>,
}

/// `forward_backward`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pass {
    pub rows: Vec<Row>,
    pub loss: String,
    pub config: BTreeMap<String, f64>,
    pub forward_only: bool,
}

/// What the API calls a datum.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row {
    pub tokens: Vec<TokenId>,
    /// The token to score after each of `tokens`, or with a `width`, that many.
    pub targets: Vec<TokenId>,
    pub width: Option<usize>,
    /// `weights`, `logprobs` and `advantages`, each as long as `targets`.
    pub inputs: BTreeMap<String, Vec<f32>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Passed {
    pub rows: Vec<Outputs>,
    /// Each name ends in how chunks are merged, as `loss:sum` does.
    pub metrics: BTreeMap<String, f64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outputs {
    /// `logprobs`, and perhaps `elementwise_loss`.
    pub values: BTreeMap<String, Vec<f32>>,
    pub width: Option<usize>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sampled {
    pub samples: Vec<Sample>,
    /// One for each token of the prompt, of which the first is NaN. Empty unless they were asked for.
    pub prompt_logprobs: Vec<f32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Lora {
    #[serde(alias = "lora_rank")]
    pub rank: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seed: Option<u64>,
    pub train_attn: bool,
    pub train_mlp: bool,
    pub train_unembed: bool,
}

impl Default for Lora {
    fn default() -> Self {
        Self { rank: 32, seed: None, train_attn: true, train_mlp: true, train_unembed: true }
    }
}

/// `create_model` has `lora_config`. `load_weights` with no model yet has `path`, and is read as this too.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CreateModel {
    pub session_id: String,
    pub model_seq_id: u64,
    pub base_model: Option<String>,
    pub lora_config: Option<Lora>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_metadata: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub optimizer_config: Option<Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoadWeights {
    pub path: String,
    pub optimizer: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct OptimStep {
    pub adam_params: AdamParams,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct AdamParams {
    learning_rate: f32,
    beta1: f32,
    beta2: f32,
    eps: f32,
    weight_decay: f32,
    grad_clip_norm: f32,
}

impl Default for AdamParams {
    fn default() -> Self {
        Adam { epsilon: 1e-12, max_grad_norm: 0.0, ..Adam::new(1e-4) }.into()
    }
}

impl From<Adam> for AdamParams {
    fn from(Adam { learning_rate, beta1, beta2, epsilon, weight_decay, max_grad_norm }: Adam) -> Self {
        Self { learning_rate, beta1, beta2, eps: epsilon, weight_decay, grad_clip_norm: max_grad_norm }
    }
}

impl From<AdamParams> for Adam {
    fn from(
        AdamParams { learning_rate, beta1, beta2, eps, weight_decay, grad_clip_norm }: AdamParams,
    ) -> Self {
        Self { learning_rate, beta1, beta2, epsilon: eps, weight_decay, max_grad_norm: grad_clip_norm }
    }
}

/// Any of the three saves. Weights for a sampler may have a number in place of a name, and are then not kept.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Save {
    #[serde(rename = "path", skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sampling_session_seq_id: Option<u64>,
    #[serde(default, skip_serializing)]
    pub overwrite: bool,
    #[serde(skip_serializing)]
    pub kind: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CreateSampler {
    pub session_id: String,
    pub sampling_session_seq_id: u64,
    #[serde(flatten)]
    pub weights: SamplerWeights,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SamplerWeights {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base_model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model_path: Option<String>,
}

/// `asample`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Draw {
    pub sampling_session_id: String,
    pub seq_id: u64,
    pub prompt: Prompt,
    pub num_samples: usize,
    pub sampling_params: SamplingParams,
    pub prompt_logprobs: Option<bool>,
    /// Whatever else was asked for.
    #[serde(flatten)]
    pub others: BTreeMap<String, Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Prompt {
    chunks: Vec<Chunk>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Chunk {
    EncodedText { tokens: Vec<TokenId> },
}

impl Prompt {
    pub fn new(tokens: Vec<TokenId>) -> Self {
        Self { chunks: vec![Chunk::EncodedText { tokens }] }
    }

    pub fn tokens(&self) -> Vec<TokenId> {
        self.chunks.iter().flat_map(|Chunk::EncodedText { tokens }| tokens).copied().collect()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct SamplingParams {
    pub max_tokens: Option<usize>,
    pub seed: Option<u64>,
    /// Without it, the model's own end of turn.
    pub stop: Option<Stop>,
    pub temperature: f32,
    /// Below 1, there is no such limit.
    pub top_k: i64,
    pub top_p: f32,
}

impl Default for SamplingParams {
    fn default() -> Self {
        Self { max_tokens: None, seed: None, stop: None, temperature: 1.0, top_k: -1, top_p: 1.0 }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Stop {
    Tokens(Vec<TokenId>),
    Texts(Vec<String>),
    Text(String),
}
