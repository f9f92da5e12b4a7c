//! A model's shape, from its `config.json`. A setting that would change the arithmetic in a way
//! that we do not implement is refused, never ignored.

use std::f32::consts::TAU;
use std::ops::Range;
use std::path::Path;

use clotho_core::TokenId;
use clotho_kernels::Heads;
use serde::Deserialize;
use serde_json::Value;

use crate::EngineError;
use crate::error::read_json;

#[derive(Clone, Debug)]
pub struct Config {
    pub vocab: usize,
    /// The most positions that the model was made for.
    pub context: usize,
    /// `llama`, `qwen2` or `qwen3`.
    pub(crate) family: String,
    pub(crate) hidden: usize,
    pub(crate) intermediate: usize,
    pub(crate) layers: usize,
    pub(crate) heads: Heads,
    pub(crate) epsilon: f32,
    pub(crate) tied: bool,
    /// Qwen3 normalises each query and key head.
    pub(crate) head_norms: bool,
    /// The base of the rope, before any scaling.
    pub(crate) theta: f32,
    /// Radians per position, for each rotated pair in a head.
    pub(crate) frequencies: Vec<f32>,
}

/// The linear layers of a block. Those that share an input are neighbours.
pub(crate) const PROJECTIONS: [&str; 7] = [
    "self_attn.q_proj",
    "self_attn.k_proj",
    "self_attn.v_proj",
    "self_attn.o_proj",
    "mlp.gate_proj",
    "mlp.up_proj",
    "mlp.down_proj",
];
pub(crate) const QKV: usize = 0;
pub(crate) const OUTPUT: usize = 3;
pub(crate) const GATE_UP: usize = 4;
pub(crate) const DOWN: usize = 6;

impl Config {
    pub fn load(model_dir: &Path) -> Result<Self, EngineError> {
        let path = model_dir.join("config.json");
        let json: Value = read_json(&path)?;
        let unsupported = |what| EngineError::Unsupported { path: path.clone(), what };
        if let Some(what) = unsupported_setting(&json) {
            return Err(unsupported(what));
        }
        let file = File::deserialize(&json).map_err(|error| EngineError::damaged(&path, error))?;
        let family = json["model_type"].as_str().unwrap_or_default().to_owned();
        let head_norms = family == "qwen3";
        let query = file.num_attention_heads;
        let heads = Heads {
            query,
            key_value: file.num_key_value_heads.unwrap_or(query),
            dim: file.head_dim.unwrap_or(if head_norms { 128 } else { file.hidden_size / query.max(1) }),
        };
        let sizes = [file.vocab_size, file.hidden_size, file.intermediate_size, file.num_hidden_layers];
        let sane =
            sizes.iter().chain(&[query, heads.key_value, heads.dim]).all(|size| (1..1 << 21).contains(size));
        if !sane || !query.is_multiple_of(heads.key_value) || !heads.dim.is_multiple_of(2) {
            return Err(EngineError::damaged(&path, "its sizes do not describe a transformer"));
        }
        let rope = file.rope_scaling.or(file.rope_parameters).unwrap_or_default();
        let theta = rope.rope_theta.or(file.rope_theta).unwrap_or(10_000.0);
        Ok(Self {
            vocab: file.vocab_size,
            context: file.max_position_embeddings,
            family,
            hidden: file.hidden_size,
            intermediate: file.intermediate_size,
            layers: file.num_hidden_layers,
            heads,
            epsilon: file.rms_norm_eps.unwrap_or(1e-6),
            tied: file.tie_word_embeddings,
            head_norms,
            theta,
            frequencies: rope.frequencies(theta, heads.dim).map_err(unsupported)?,
        })
    }

    /// The vocabulary and the context alone, of a model that some other program will run.
    pub fn outline(model_dir: &Path) -> Option<Self> {
        let json: Value = read_json(&model_dir.join("config.json")).ok()?;
        let size = |key: &str| json[key].as_u64().or(json["text_config"][key].as_u64()).map(|it| it as usize);
        Some(Self {
            vocab: size("vocab_size")?,
            context: size("max_position_embeddings")?,
            family: String::new(),
            hidden: 1,
            intermediate: 1,
            layers: 1,
            heads: Heads { query: 1, key_value: 1, dim: 2 },
            epsilon: 0.0,
            tied: false,
            head_norms: false,
            theta: 0.0,
            frequencies: Vec::new(),
        })
    }

    /// The inputs and outputs of each of [`PROJECTIONS`].
    pub(crate) fn shapes(&self) -> [(usize, usize); 7] {
        let Self { hidden, intermediate: wide, heads, .. } = *self;
        let (query, key) = (heads.query * heads.dim, heads.key_value * heads.dim);
        [
            (hidden, query),
            (hidden, key),
            (hidden, key),
            (query, hidden),
            (hidden, wide),
            (hidden, wide),
            (wide, hidden),
        ]
    }

    /// The multiplications in training on these positions of a sequence, with that many targets.
    pub fn training_work(&self, positions: Range<usize>, targets: usize) -> f64 {
        let weights: usize = self.shapes().iter().map(|(from, to)| from * to).sum();
        // Frozen weights are used once in each direction, and attention's products 3.5 times in all.
        let attention =
            7 * self.heads.query * self.heads.dim * usize::midpoint(positions.start, positions.end);
        let blocks = (self.layers * positions.len()) as f64 * (2 * weights + attention) as f64;
        blocks + (2 * targets * self.hidden) as f64 * self.vocab as f64
    }

    /// Whether the model can read `tokens`, and `more` after them.
    pub fn check(&self, tokens: &[TokenId], more: usize) -> Result<(), EngineError> {
        let len = tokens.len().saturating_add(more);
        let problem = match tokens.iter().max() {
            None => "a sequence has no tokens".to_owned(),
            Some(&id) if id as usize >= self.vocab => {
                format!(
                    "token {id} is outside the model's {} tokens. Check that the tokenizer is the model's own",
                    self.vocab
                )
            }
            _ if len > self.context => {
                format!("{len} tokens exceed the model's context of {}; send fewer", self.context)
            }
            _ => return Ok(()),
        };
        Err(EngineError::Request(problem))
    }
}

fn unsupported_setting(json: &Value) -> Option<String> {
    let set = |key: &str| json.get(key).filter(|value| !value.is_null());
    let class = json["architectures"][0].as_str();
    let family = json["model_type"].as_str().unwrap_or("unknown");
    if !["llama", "qwen2", "qwen3"].contains(&family)
        || class.is_some_and(|class| !class.ends_with("ForCausalLM"))
    {
        return Some(format!("the architecture {} (model_type `{family}`)", class.unwrap_or(family)));
    }
    if set("quantization_config").is_some() {
        return Some("a quantised model".into());
    }
    let required = [
        ("hidden_act", Value::from("silu")),
        ("use_sliding_window", false.into()),
        ("rope_interleaved", false.into()),
        ("partial_rotary_factor", 1.0.into()),
    ];
    required.iter().find_map(|(key, only)| {
        set(key)
            .filter(|&value| value != only && !(only.is_f64() && value.as_f64() == only.as_f64()))
            .map(|value| format!("`{key}: {value}`"))
    })
}

#[derive(Deserialize)]
struct File {
    vocab_size: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    max_position_embeddings: usize,
    rms_norm_eps: Option<f32>,
    #[serde(default)]
    tie_word_embeddings: bool,
    rope_theta: Option<f32>,
    rope_scaling: Option<Rope>,
    /// Where transformers 5 puts both of the above.
    rope_parameters: Option<Rope>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Rope {
    rope_type: Option<String>,
    r#type: Option<String>,
    rope_theta: Option<f32>,
    factor: f32,
    low_freq_factor: f32,
    high_freq_factor: f32,
    original_max_position_embeddings: f32,
}

pub(crate) fn plain_frequencies(theta: f32, dim: usize) -> impl Iterator<Item = f32> {
    (0..dim / 2).map(move |pair| theta.powf(2.0 * pair as f32 / dim as f32).recip())
}

impl Rope {
    fn frequencies(&self, theta: f32, dim: usize) -> Result<Vec<f32>, String> {
        let plain = plain_frequencies(theta, dim);
        let complete = self.factor > 0.0 && self.high_freq_factor > self.low_freq_factor;
        match self.rope_type.as_deref().or(self.r#type.as_deref()) {
            None | Some("default") => Ok(plain.collect()),
            Some("llama3") if complete => Ok(plain.map(|frequency| self.llama3(frequency)).collect()),
            Some(other) => Err(format!("this `{other}` rope scaling")),
        }
    }

    /// Slows the pairs that turned few times within the original context, and blends in between.
    fn llama3(&self, frequency: f32) -> f32 {
        let turns = self.original_max_position_embeddings * frequency / TAU;
        let kept =
            ((turns - self.low_freq_factor) / (self.high_freq_factor - self.low_freq_factor)).clamp(0.0, 1.0);
        (1.0 - kept) * frequency / self.factor + kept * frequency
    }
}
