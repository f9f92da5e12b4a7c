//! What a model's folder says about chatting, read with transformers' order of precedence.

use std::path::Path;
use std::{fs, io};

use clotho_core::TokenId;
use serde::Deserialize;
use serde_json::{Map, Value};
use tokenizers::{AddedToken, Tokenizer};

use crate::ChatError;

const TOKENIZER: &str = "tokenizer.json";
const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
const SPECIAL_TOKENS: &str = "special_tokens_map.json";
const TEMPLATE: &str = "chat_template.jinja";
const TOOL_TEMPLATE: &str = "additional_chat_templates/tool_use.jinja";
const CONFIG: &str = "config.json";
const GENERATION_CONFIG: &str = "generation_config.json";

pub const FILES: &[&str] =
    &[TOKENIZER, TOKENIZER_CONFIG, SPECIAL_TOKENS, TEMPLATE, TOOL_TEMPLATE, CONFIG, GENERATION_CONFIG];

pub struct Folder<'a> {
    dir: &'a Path,
    tokenizer_config: Map<String, Value>,
}

impl<'a> Folder<'a> {
    pub fn open(dir: &'a Path) -> Result<Self, ChatError> {
        let mut tokenizer_config = read_object(&dir.join(TOKENIZER_CONFIG))?;
        // The separate file counts only for models older than this key.
        if !tokenizer_config.contains_key("added_tokens_decoder") {
            tokenizer_config.extend(read_object(&dir.join(SPECIAL_TOKENS))?);
        }
        Ok(Self { dir, tokenizer_config })
    }

    pub fn tokenizer(&self) -> Result<Tokenizer, ChatError> {
        let path = self.dir.join(TOKENIZER);
        let json = read(&path)?.ok_or_else(|| ChatError::NoTokenizer(self.dir.to_owned()))?;
        let mut tokenizer: Tokenizer = json.parse().map_err(|error| damaged(&path, error))?;
        // Some models list tokens in their config that tokenizer.json does not have.
        let known = tokenizer.get_added_vocabulary().get_vocab();
        let missing: Vec<_> =
            self.added_tokens().filter(|token| !known.contains_key(&token.content)).collect();
        tokenizer.add_tokens(missing).map_err(|error| damaged(&path, error))?;
        Ok(tokenizer)
    }

    /// `bos_token`, `eos_token` and the like, with their spellings.
    pub fn named_tokens(&self) -> Map<String, Value> {
        let extra = self.tokenizer_config.get("extra_special_tokens").and_then(Value::as_object);
        let named = self.tokenizer_config.iter().filter(|(name, _)| name.ends_with("_token"));
        named
            .chain(extra.into_iter().flatten())
            .filter_map(|(name, token)| {
                Some((name.clone(), token.get("content").unwrap_or(token).as_str()?.into()))
            })
            .collect()
    }

    /// The template's source, and that of the one for conversations with tools if it has its own.
    pub fn templates(&self) -> Result<(String, Option<String>), ChatError> {
        if let Some(source) = read(&self.dir.join(TEMPLATE))? {
            return Ok((source, read(&self.dir.join(TOOL_TEMPLATE))?));
        }
        let configured = self.tokenizer_config.get("chat_template").unwrap_or(&Value::Null);
        let named =
            |name: &str| configured.as_array()?.iter().find(|t| t["name"] == name)?["template"].as_str();
        let source = configured.as_str().or_else(|| named("default"));
        let source = source.ok_or_else(|| ChatError::NoTemplate(self.dir.to_owned()))?;
        Ok((source.to_owned(), named("tool_use").map(str::to_owned)))
    }

    /// The `eos_token_id` of both configs, each of which may be one id or a list.
    pub fn end_ids(&self) -> Result<Vec<TokenId>, ChatError> {
        let mut ids = Vec::new();
        for file in [GENERATION_CONFIG, CONFIG] {
            match read_object(&self.dir.join(file))?.remove("eos_token_id") {
                Some(Value::Array(list)) => ids.extend(list),
                one => ids.extend(one),
            }
        }
        Ok(ids.iter().filter_map(|id| id.as_u64()?.try_into().ok()).collect())
    }

    /// In order of id, which is how they come to get those ids.
    fn added_tokens(&self) -> impl Iterator<Item = AddedToken> {
        let listed = self.tokenizer_config.get("added_tokens_decoder").and_then(Value::as_object);
        let mut listed: Vec<_> = listed.into_iter().flatten().collect();
        listed.sort_by_key(|(id, _)| id.parse::<TokenId>().ok());
        listed.into_iter().filter_map(|(_, token)| AddedToken::deserialize(token).ok())
    }
}

/// An absent file is an empty object.
fn read_object(path: &Path) -> Result<Map<String, Value>, ChatError> {
    read(path)?
        .map_or(Ok(Map::new()), |json| serde_json::from_str(&json).map_err(|error| damaged(path, error)))
}

fn read(path: &Path) -> Result<Option<String>, ChatError> {
    match fs::read(path) {
        Ok(bytes) => {
            let text = str::from_utf8(&bytes).map_err(|error| damaged(path, error))?;
            // An editor's mark would begin every prompt.
            Ok(Some(text.trim_start_matches('\u{feff}').to_owned()))
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(ChatError::Unreadable { path: path.to_owned(), error }),
    }
}

fn damaged(path: &Path, reason: impl ToString) -> ChatError {
    ChatError::Damaged { path: path.to_owned(), reason: reason.to_string() }
}
