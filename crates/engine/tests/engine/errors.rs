//! Bad input gets a message that names the cause and the cure.

use std::fmt::Display;
use std::fs;

use clotho_core::{Adam, Backend, BackendError, Datum, SampleRequest, Weights};
use clotho_engine::{Adapter, KernelPath};
use clotho_fixtures::{Family, Tiny};
use serde_json::{Value, json};

use crate::setup::*;

const SHARD: &str = "model-00002-of-00002.safetensors";

#[track_caller]
fn assert_says<T>(result: Result<T, impl Display>, parts: &[&str]) {
    let message = result.err().expect("an error").to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{parts:?} are not all in: {message}");
}

#[test]
fn a_setting_that_we_cannot_honour_is_refused() {
    let (model, adapter) = ("config.json", "adapter_config.json");
    let cases = [
        (model, "model_type", json!("gemma2"), ["gemma2", "Llama, Qwen2 or Qwen3"]),
        (
            model,
            "architectures",
            json!(["LlamaForSequenceClassification"]),
            ["SequenceClassification", "Choose"],
        ),
        (model, "quantization_config", json!({ "bits": 4 }), ["a quantised model", "unquantised"]),
        (model, "hidden_act", json!("gelu"), ["gelu", "Choose"]),
        (model, "rope_scaling", json!({ "rope_type": "yarn" }), ["yarn", "Choose"]),
        (model, "num_key_value_heads", json!(3), ["sizes", "download or copy it again"]),
        (model, "intermediate_size", json!(96), ["[80, 48], but the model needs [96, 48]", "same model"]),
        (model, "tie_word_embeddings", json!(false), ["no tensor `lm_head.weight`", "same model"]),
        (model, "num_hidden_layers", json!(1), ["layers.1.", "adapter's base model"]),
        (adapter, "use_dora", json!(true), ["use_dora", "plain LoRA"]),
    ];
    let folder = Folder::default();
    for (file, key, value, parts) in cases {
        let path = folder.path().join(file);
        let original = fs::read(&path).unwrap();
        let mut json: Value = serde_json::from_slice(&original).unwrap();
        json[key] = value;
        fs::write(&path, json.to_string()).unwrap();
        assert_says(folder.load(KernelPath::best(), 1), &parts);
        fs::write(&path, original).unwrap();
    }
}

#[test]
fn a_damaged_or_missing_shard_is_named() {
    let folder = Folder::new(Tiny { shards: 2, ..Tiny::default() });
    let path = folder.path().join(SHARD);
    let whole = fs::read(&path).unwrap();
    let cases: [(&[u8], _, _); 5] = [
        (&whole[..whole.len() - 1], "truncated", "download or copy it again"),
        (&whole[..100], "truncated", "download or copy it again"),
        (b"", "truncated", "download or copy it again"),
        (b"<!DOCTYPE html>", "not a safetensors file", "download or copy it again"),
        (b"version https://git-lfs.github.com/spec/v1\n", "LFS pointer", "git lfs pull"),
    ];
    for (bytes, cause, cure) in cases {
        fs::write(&path, bytes).unwrap();
        assert_says(folder.load(KernelPath::best(), 1), &[SHARD, cause, cure]);
    }
    fs::remove_file(&path).unwrap();
    assert_says(folder.load(KernelPath::best(), 1), &[SHARD, "no such file", "every shard"]);
}

#[test]
fn an_adapter_or_a_checkpoint_made_for_something_else_is_refused() {
    let (llama, qwen) = (Folder::default(), Folder::new(tiny(Family::Qwen3)));
    assert_says(Adapter::load(qwen.path(), &llama.config(), 0), &["q_proj.lora_B", "shape", "same model"]);
    let mut narrower = llama.open_with(Some(Adapter::new(&llama.config(), 2, 2.0, 0)));
    assert_says(narrower.load_state(llama.path()), &["rank is 5", "this run's is 2"]);
}

#[test]
fn a_request_that_the_model_cannot_serve_is_refused() {
    let mut local = Folder::new(Tiny { context: 10, ..Tiny::default() }).open_with(None);
    let mut sample = |prompt, max_tokens| {
        local.sample(&[SampleRequest { prompt, max_tokens, temperature: 1.0, stop_tokens: vec![], seed: 0 }])
    };
    assert!(sample(vec![1; 4], 6).is_ok());
    assert_says(sample(vec![1; 4], 7), &["11 tokens", "context of 10"]);
    assert_says(sample(vec![], 1), &["no tokens"]);
    assert_says(sample(vec![16], 1), &["token 16", "tokenizer"]);
    for (target, temperature) in [(0, 1.0), (2, 1.0), (1, 0.0)] {
        let datum = Datum { tokens: vec![1, 2], targets: vec![target], temperature };
        assert_says(local.score(&[datum], Weights::Current), &["temperature above 0", "targets"]);
    }
    assert_says(local.step(&Adam::new(1e-3)), &["without an adapter"]);
}

#[test]
fn a_nan_weight_is_an_error_and_not_a_score() {
    let mut folder = Folder::default();
    folder.adapter.weights.values_mut().next().unwrap().values[0] = f32::NAN;
    folder.adapter.write(folder.path(), "tiny").unwrap();
    assert!(matches!(
        folder.open().score(&group(0, 3, 1, 3), Weights::Current),
        Err(BackendError::NotFinite(_))
    ));
}
