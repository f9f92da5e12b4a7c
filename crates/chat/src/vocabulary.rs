//! A tokenizer and its templates as plain data, for files that carry their own.

use std::path::Path;

use clotho_core::TokenId;
use serde_json::{Value, json};

use crate::folder::Folder;
use crate::{Chat, ChatError};

pub struct Vocabulary {
    /// By id. An id may have none.
    pub tokens: Vec<Option<Token>>,
    /// What `tokenizer.json` holds, in the newest spelling of that format.
    pub tokenizer: Value,
    pub bos: Option<TokenId>,
    pub eos: Option<TokenId>,
    /// Whether the tokenizer asks for `bos` before every text.
    pub adds_bos: bool,
    pub template: String,
    pub tool_template: Option<String>,
}

pub enum Token {
    Plain(String),
    /// Cut out of a text before the rest is encoded.
    Added(String),
    /// Added, and flagged `special`.
    Control(String),
}

impl Chat {
    /// `model_dir` is the folder that this was loaded from.
    pub fn vocabulary(&self, model_dir: &Path) -> Result<Vocabulary, ChatError> {
        let folder = Folder::open(model_dir)?;
        let tokenizer = folder.tokenizer()?;
        let added = tokenizer.get_added_tokens_decoder();
        let token = |id| match added.get(&id) {
            Some(token) if token.special => Some(Token::Control(token.content.clone())),
            Some(token) => Some(Token::Added(token.content.clone())),
            None => tokenizer.id_to_token(id).map(Token::Plain),
        };
        let named_tokens = folder.named_tokens();
        let named = |name| tokenizer.token_to_id(named_tokens.get(name)?.as_str()?);
        let (template, tool_template) = folder.templates()?;
        Ok(Vocabulary {
            tokens: (0..self.vocab_size() as TokenId).map(token).collect(),
            tokenizer: json!(tokenizer),
            bos: named("bos_token"),
            eos: named("eos_token"),
            adds_bos: self.start_token.is_some(),
            template,
            tool_template,
        })
    }
}
