//! A model folder with a byte-level tokenizer of one merge.

use std::fs;

use clotho_chat::{Chat, ChatError};
use clotho_core::{Message, Role, TokenId};
use serde_json::{Map, Value, json};
use tempfile::TempDir;
use tokenizers::Tokenizer;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

pub const START: TokenId = 257;
pub const TURN: TokenId = 258;
pub const END: TokenId = 259;
/// Added, but not flagged `special`.
pub const THINK: TokenId = 260;

pub const TEMPLATE: &str = "{{ bos_token }}\
    {% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}<|end|>{% endfor %}\
    {% if add_generation_prompt %}<|turn|>assistant\n{% endif %}";

pub struct Model(pub TempDir);

impl Model {
    pub fn new(template: impl Into<Value>) -> Self {
        let config = json!({
            "chat_template": template.into(),
            "bos_token": "<s>",
            "eos_token": { "content": "<|end|>" },
            "add_bos_token": true,
        });
        Self(tempfile::tempdir().unwrap())
            .with("tokenizer.json", tokenizer())
            .with("tokenizer_config.json", config)
    }

    pub fn with(self, file: &str, content: impl ToString) -> Self {
        fs::write(self.0.path().join(file), content.to_string()).unwrap();
        self
    }

    pub fn load(&self) -> Result<Chat, ChatError> {
        Chat::load(self.0.path())
    }
}

pub fn chat(template: &str) -> Chat {
    Model::new(template).load().unwrap()
}

pub fn user(text: &str) -> [Message; 1] {
    [Message::new(Role::User, text)]
}

/// The library's own encoding, in which any control token's spelling is that token.
pub fn reference(text: &str) -> Vec<TokenId> {
    let mut tokenizer: Tokenizer = tokenizer().to_string().parse().unwrap();
    tokenizer.with_padding(None).with_truncation(None).unwrap();
    tokenizer.encode(text, false).unwrap().get_ids().to_vec()
}

/// Asks for a start token, truncation and padding, none of which a prompt may get.
fn tokenizer() -> Value {
    let mut pieces: Vec<_> = ByteLevel::alphabet().into_iter().map(String::from).collect();
    pieces.sort();
    pieces.push("<|".into());
    let vocab: Map<_, _> = pieces.into_iter().zip((0..).map(Value::from)).collect();
    let added =
        [(START, "<s>"), (TURN, "<|turn|>"), (END, "<|end|>"), (THINK, "<think>")].map(|(id, content)| {
            json!({
                "id": id, "content": content, "special": id != THINK,
                "single_word": false, "lstrip": false, "rstrip": false, "normalized": id == TURN,
            })
        });
    let bytes = json!({ "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false });
    json!({
        "model": { "type": "BPE", "vocab": vocab, "merges": [["<", "|"]] },
        "added_tokens": added,
        "normalizer": { "type": "NFC" },
        "pre_tokenizer": bytes,
        "decoder": bytes,
        "post_processor": { "type": "BertProcessing", "cls": ["<s>", START], "sep": ["<|end|>", END] },
        "truncation": { "max_length": 8, "strategy": "LongestFirst", "stride": 0 },
        "padding": {
            "strategy": { "Fixed": 500 }, "direction": "Right", "pad_to_multiple_of": null,
            "pad_id": END, "pad_type_id": 0, "pad_token": "<|end|>",
        },
    })
}
