//! A model as llama.cpp expects it: its names, its order of rows and its settings.

use super::dtype::BLOCK;
use super::gguf::{Metadata, Value};
use super::{Dtype, Tensor};
use crate::config::{PROJECTIONS, plain_frequencies};
use crate::{Adapter, Config};

/// Parts of transformers' names, and what llama.cpp has in their place.
const NAMES: [(&str, &str); 15] = [
    ("model.embed_tokens", "token_embd"),
    ("model.norm", "output_norm"),
    ("lm_head", "output"),
    ("model.layers", "blk"),
    ("input_layernorm", "attn_norm"),
    ("post_attention_layernorm", "ffn_norm"),
    ("self_attn.q_norm", "attn_q_norm"),
    ("self_attn.k_norm", "attn_k_norm"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.o_proj", "attn_output"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
];

pub fn model<'a>(config: &Config, mut tensors: Vec<Tensor<'a>>, dtype: Dtype) -> (Metadata, Vec<Tensor<'a>>) {
    for tensor in &mut tensors {
        tensor.name = rename(&tensor.name);
        tensor.interleave = interleave(config, &tensor.name);
        if tensor.shape.len() == 1 {
            tensor.dtype = Dtype::F32;
        } else if dtype == Dtype::Q8_0 && !tensor.cols().is_multiple_of(BLOCK) {
            tensor.dtype = Dtype::F16;
        }
    }
    // Llama 3's rope scaling is a tensor, by which the plain frequencies are divided.
    let plain = plain_frequencies(config.theta, config.heads.dim);
    let factors = Vec::from_iter(plain.zip(&config.frequencies).map(|(plain, scaled)| plain / scaled));
    if factors.iter().any(|&factor| factor != 1.0) {
        tensors.push(Tensor::new("rope_freqs.weight".into(), &[factors.len()], factors));
    }

    let file_type = match dtype {
        Dtype::F32 => 0,
        Dtype::F16 => 1,
        Dtype::Q8_0 => 7,
        Dtype::Bf16 => 32,
    };
    let size = |size: usize| Value::U32(size.try_into().unwrap_or(u32::MAX));
    let settings = [
        ("vocab_size", size(config.vocab)),
        ("context_length", size(config.context)),
        ("embedding_length", size(config.hidden)),
        ("feed_forward_length", size(config.intermediate)),
        ("block_count", size(config.layers)),
        ("attention.head_count", size(config.heads.query)),
        ("attention.head_count_kv", size(config.heads.key_value)),
        ("attention.key_length", size(config.heads.dim)),
        ("attention.value_length", size(config.heads.dim)),
        ("attention.layer_norm_rms_epsilon", Value::F32(config.epsilon)),
        ("rope.dimension_count", size(config.heads.dim)),
        ("rope.freq_base", Value::F32(config.theta)),
    ];
    let mut metadata = general(config, "model");
    metadata.push(("general.file_type".into(), Value::U32(file_type)));
    metadata.push(("general.quantization_version".into(), Value::U32(2)));
    metadata.extend(settings.map(|(key, value)| (format!("{}.{key}", config.family), value)));
    (metadata, tensors)
}

/// The factors are unscaled, since llama.cpp multiplies by alpha / rank.
pub fn adapter(config: &Config, adapter: &Adapter) -> (Metadata, Vec<Tensor<'static>>) {
    let mut tensors = Vec::new();
    for layer in 0..config.layers {
        for (part, lora) in PROJECTIONS.iter().zip(adapter.layer(layer)) {
            let name = rename(&format!("model.layers.{layer}.{part}.weight"));
            let [a, mut b] =
                [("a", &lora.factors[0]), ("b", &lora.factors[1].transposed())].map(|(factor, it)| {
                    Tensor::new(
                        format!("{name}.lora_{factor}"),
                        &[it.rows(), it.cols()],
                        it.values().collect(),
                    )
                });
            b.interleave = interleave(config, &name);
            tensors.extend([a, b]);
        }
    }
    let mut metadata = general(config, "adapter");
    metadata.push(("adapter.type".into(), "lora".into()));
    metadata.push(("adapter.lora.alpha".into(), Value::F32(adapter.alpha)));
    (metadata, tensors)
}

fn general(config: &Config, kind: &str) -> Metadata {
    vec![("general.architecture".into(), config.family.as_str().into()), ("general.type".into(), kind.into())]
}

fn rename(name: &str) -> String {
    NAMES.iter().fold(name.into(), |name, (from, to)| name.replace(from, to))
}

/// transformers rotates the two halves of a head against each other. So does llama.cpp for Qwen, but
/// for Llama it rotates neighbours.
fn interleave(config: &Config, name: &str) -> Option<usize> {
    let is_rotated = name.contains(".attn_q.") || name.contains(".attn_k.");
    (config.family == "llama" && is_rotated).then_some(config.heads.dim)
}
