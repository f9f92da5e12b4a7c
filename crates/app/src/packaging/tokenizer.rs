//! A tokenizer as GGUF metadata.
//!
//! llama.cpp does not read a tokenizer's rules for splitting text. It has its own, each with a name,
//! and the wrong one quietly gives other tokens. So a tokenizer that we cannot name is refused.

use clotho_chat::{Token, Vocabulary};
use clotho_core::{Message, Role};
use clotho_engine::export::{GgufValue, Metadata};
use serde_json::Value;

use crate::models::Located;
use crate::{AppError, Result};

/// Llama 3 and Qwen split by one pattern, but for how many digits go together.
const PATTERN: [&str; 2] = [
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
];

/// Also returns the text of the token, if any, that llama.cpp will put before every prompt.
pub fn metadata(model: &Located) -> Result<(Metadata, String)> {
    let Vocabulary { mut tokens, tokenizer, bos, eos, adds_bos, template, tool_template } =
        model.chat.vocabulary(model.dir())?;
    let splitting = splitting(&tokenizer).ok_or_else(|| {
        AppError::Input(format!(
            "the tokenizer of {} is not of a kind that Llama 3, Qwen, SmolLM or GPT-2 has, so it cannot be \
             written as GGUF. Export --format gguf-lora, or export --format merged and convert that with \
             llama.cpp's convert_hf_to_gguf.py",
            model.base.name
        ))
    })?;

    // There must be a token for each row of the embedding.
    tokens.resize_with(model.config.vocab, || None);
    let (texts, kinds) = tokens
        .into_iter()
        .enumerate()
        .map(|(id, token)| match token {
            Some(Token::Plain(text)) => (text, 1),
            Some(Token::Control(text)) => (text, 3),
            Some(Token::Added(text)) => (text, 4),
            None => (format!("[PAD{id}]"), 5),
        })
        .map(|(text, kind)| (GgufValue::Text(text), GgufValue::I32(kind)))
        .unzip();
    let merges = tokenizer["model"]["merges"].as_array().into_iter().flatten();
    let merges = merges.filter_map(|pair| Some(format!("{} {}", pair[0].as_str()?, pair[1].as_str()?)));

    // The adapter was trained on the template's tokens, with nothing put before them.
    let first = model.chat.prompt(&[Message::new(Role::User, "hello")])?[0];
    let start = bos.filter(|&bos| adds_bos && bos == first);
    let others = model.chat.stop_tokens().iter().copied().filter(|&id| Some(id) != eos);
    let ends = ["eos", "eot", "eom"].into_iter().zip(eos.into_iter().chain(others));
    let roles = bos.map(|id| ("bos", id)).into_iter().chain(ends);

    let entries = [
        ("ggml.model", Some("gpt2".into())),
        ("ggml.pre", Some(splitting.into())),
        ("ggml.tokens", Some(GgufValue::List(texts))),
        ("ggml.token_type", Some(GgufValue::List(kinds))),
        ("ggml.merges", Some(GgufValue::List(merges.map(GgufValue::Text).collect()))),
        ("ggml.add_bos_token", Some(GgufValue::Bool(start.is_some()))),
        ("chat_template", Some(GgufValue::Text(template))),
        ("chat_template.tool_use", tool_template.map(GgufValue::Text)),
    ];
    let entries = entries.into_iter().filter_map(|(key, value)| Some((format!("tokenizer.{key}"), value?)));
    let roles = roles.map(|(role, id)| (format!("tokenizer.ggml.{role}_token_id"), GgufValue::U32(id)));
    Ok((entries.chain(roles).collect(), model.chat.decode(start.as_slice())?))
}

/// llama.cpp's name for how this tokenizer splits a text before it merges bytes.
fn splitting(tokenizer: &Value) -> Option<&'static str> {
    let [model, normalizer, steps] = ["model", "normalizer", "pre_tokenizer"].map(|key| &tokenizer[key]);
    let steps = steps["pretokenizers"].as_array().map_or(std::slice::from_ref(steps), Vec::as_slice);
    let (bytes, before) = steps.split_last()?;
    let is_byte_level =
        model["type"] == "BPE" && bytes["type"] == "ByteLevel" && bytes["add_prefix_space"] == false;
    if !is_byte_level || !(normalizer.is_null() || normalizer["type"] == "NFC") {
        return None;
    }
    let splits = |step: &Value, digits| step["pattern"]["Regex"] == PATTERN.join(digits);
    match (before, bytes["use_regex"] == true, model["ignore_merges"] == true) {
        ([], true, false) => Some("gpt-2"),
        ([step], true, false) if step["individual_digits"] == true => Some("smollm"),
        ([step], false, false) if splits(step, "") => Some("qwen2"),
        ([step], false, true) if splits(step, "{1,3}") => Some("llama-bpe"),
        _ => None,
    }
}
