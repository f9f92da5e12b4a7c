//! Text to token ids and back, such that only a template can write a control token.
//!
//! A tokenizer first cuts out its added tokens, then encodes what lies between them. Before a
//! message is rendered, each control token spelt in it is broken with [`BREAK`], so the first stage
//! passes it by; the breaks are taken out again before the second.

use std::collections::BTreeMap;

use clotho_core::TokenId;
use serde_json::Value;
use tokenizers::{DecoderWrapper, Encoding, Model, OffsetType, PostProcessor, PreTokenizer, Tokenizer};

use crate::{Chat, ChatError};

/// A noncharacter: Unicode sets these aside for a program's own use.
pub const BREAK: char = '\u{fdd0}';

pub struct Codec {
    tokenizer: Tokenizer,
    /// The spellings of the tokens flagged `special`, by their first character.
    controls: BTreeMap<char, Vec<String>>,
    vocab_size: usize,
}

impl Codec {
    pub fn new(tokenizer: Tokenizer) -> Self {
        let mut controls = BTreeMap::<_, Vec<_>>::new();
        for token in tokenizer.get_added_tokens_decoder().into_values().filter(|token| token.special) {
            if let Some(first) = token.content.chars().next() {
                controls.entry(first).or_default().push(token.content);
            }
        }
        let vocab_size = tokenizer.get_vocab(true).into_values().max().map_or(0, |id| id as usize + 1);
        Self { tokenizer, controls, vocab_size }
    }

    pub fn vocab_size(&self) -> usize {
        self.vocab_size
    }

    pub fn id_of(&self, token: &str) -> Option<TokenId> {
        self.tokenizer.token_to_id(token)
    }

    /// Breaks the control tokens in every string and key.
    pub fn quote(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.quote_text(text).into(),
            Value::Array(items) => items.iter().map(|item| self.quote(item)).collect(),
            Value::Object(map) => {
                map.iter().map(|(key, item)| (self.quote_text(key), self.quote(item))).collect()
            }
            scalar => scalar.clone(),
        }
    }

    /// Adds no start token, and neither truncates nor pads. If `quoted`, takes the breaks out.
    pub fn encode(&self, text: &str, quoted: bool) -> Result<Vec<TokenId>, ChatError> {
        if text.len() > Chat::LONGEST_TEXT {
            return Err(ChatError::TooLong);
        }
        let tokenizer = &self.tokenizer;
        let mut pieces =
            tokenizer.get_added_vocabulary().extract_and_normalize(tokenizer.get_normalizer(), text);
        if quoted {
            pieces
                .normalize(|piece| {
                    piece.filter(|c| c != BREAK);
                    Ok(())
                })
                .map_err(failed)?;
        }
        if let Some(pre_tokenizer) = tokenizer.get_pre_tokenizer() {
            pre_tokenizer.pre_tokenize(&mut pieces).map_err(failed)?;
        }
        pieces.tokenize(|piece| tokenizer.get_model().tokenize(piece.get())).map_err(failed)?;
        Ok(pieces.into_encoding(None, 0, OffsetType::None).map_err(failed)?.get_ids().to_vec())
    }

    /// Every id leaves a mark, or a reply padded with junk could score as exact. Control tokens are
    /// spelt out, and an id that the model has but the tokenizer lacks becomes U+FFFD.
    pub fn decode(&self, ids: &[TokenId]) -> Result<String, ChatError> {
        let runs = ids.split(|&id| self.tokenizer.id_to_token(id).is_none());
        let texts: Result<Vec<_>, _> = runs.map(|run| self.tokenizer.decode(run, false)).collect();
        Ok(texts.map_err(failed)?.join("\u{fffd}"))
    }

    /// What the token adds to a text, which may be only part of a character.
    pub fn bytes(&self, id: TokenId) -> Result<Vec<u8>, ChatError> {
        if let Some(byte) = self.lone_byte(id) {
            return Ok(vec![byte]);
        }
        if let Some(DecoderWrapper::ByteLevel(_)) = self.tokenizer.get_decoder()
            && let Some(token) = self.tokenizer.id_to_token(id)
            && let Some(bytes) = token.chars().map(printed_byte).collect()
        {
            return Ok(bytes);
        }
        // Some decoders take the space off a text's first token.
        let (once, twice) = (self.decode(&[id])?, self.decode(&[id, id])?);
        Ok(twice.strip_prefix(&once).unwrap_or(&once).into())
    }

    /// SentencePiece writes a character that it lacks as bytes, in tokens such as `<0xC3>`.
    pub fn lone_byte(&self, id: TokenId) -> Option<u8> {
        let token = self.tokenizer.id_to_token(id)?;
        u8::from_str_radix(token.strip_prefix("<0x")?.strip_suffix('>')?, 16).ok()
    }

    /// The first of the tokens that the tokenizer asks to have around every text.
    pub fn first_added(&self) -> Option<TokenId> {
        let empty = self.tokenizer.get_post_processor()?.process(Encoding::default(), None, true).ok()?;
        empty.get_ids().first().copied()
    }

    pub fn quote_text(&self, text: &str) -> String {
        let mut quoted = String::with_capacity(text.len());
        for (at, c) in text.char_indices() {
            quoted.push(c);
            if self.controls.get(&c).into_iter().flatten().any(|control| text[at..].starts_with(control)) {
                quoted.push(BREAK);
            }
        }
        quoted
    }
}

/// GPT-2 spells a printable byte as itself, and the others in order from U+0100 on.
fn printed_byte(c: char) -> Option<u8> {
    let printable = |byte: &u8| matches!(byte, b'!'..=b'~' | 0xa1..=0xac | 0xae..);
    match u8::try_from(c) {
        Ok(byte) => Some(byte).filter(printable),
        Err(_) => (0..=u8::MAX).filter(|byte| !printable(byte)).nth(c as usize - 0x100),
    }
}

fn failed(error: tokenizers::Error) -> ChatError {
    ChatError::Tokenizer(error.to_string())
}
