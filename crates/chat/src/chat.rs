use std::path::Path;

use clotho_core::{Message, TokenId};

use crate::codec::Codec;
use crate::folder::{self, Folder};
use crate::{ChatError, Conversation, Template};

const THINK: &str = "<think>";

/// One model's way of writing a conversation as tokens.
pub struct Chat {
    template: Template,
    codec: Codec,
    stop_tokens: Vec<TokenId>,
}

#[derive(Clone)]
pub(crate) struct Prompt {
    pub tokens: Vec<TokenId>,
    /// The start of the reply that the template has already written: an open think tag, or nothing.
    pub opening: String,
}

impl Chat {
    /// Every file that [`Chat::load`] may read. Only `tokenizer.json` and a template must exist.
    pub const FILES: &[&str] = folder::FILES;

    pub fn load(model_dir: &Path) -> Result<Self, ChatError> {
        let folder = Folder::open(model_dir)?;
        let codec = Codec::new(folder.tokenizer()?);
        let named_tokens = folder.named_tokens();

        // Models disagree on where the token that ends a turn is listed.
        let mut stop_tokens = folder.end_ids()?;
        stop_tokens.extend(named_tokens.get("eos_token").and_then(|token| codec.id_of(token.as_str()?)));
        stop_tokens.sort_unstable();
        stop_tokens.dedup();

        let (source, for_tools) = folder.templates()?;
        let template = Template::of_model(&source, for_tools.as_deref(), named_tokens)?;
        Ok(Self { template, codec, stop_tokens })
    }

    /// What the model sees before it replies to `messages`.
    pub fn prompt(&self, messages: &[Message]) -> Result<Vec<TokenId>, ChatError> {
        self.encode(&Conversation::prompt(messages))
    }

    /// A control token that is spelt in a message or a tool's schema is encoded as plain text.
    pub fn encode(&self, conversation: &Conversation) -> Result<Vec<TokenId>, ChatError> {
        Ok(self.prepare(conversation)?.tokens)
    }

    /// Keeps control tokens visible, and shows an id outside the vocabulary as U+FFFD.
    pub fn decode(&self, tokens: &[TokenId]) -> Result<String, ChatError> {
        self.codec.decode(tokens)
    }

    pub fn template(&self) -> &Template {
        &self.template
    }

    pub fn stop_tokens(&self) -> &[TokenId] {
        &self.stop_tokens
    }

    /// Makes every reply run to its token limit, so that a benchmark's work is fixed.
    pub fn without_stop_tokens(self) -> Self {
        Self { stop_tokens: Vec::new(), ..self }
    }

    /// The highest token id plus one. A model's embedding may have more rows.
    pub fn vocab_size(&self) -> usize {
        self.codec.vocab_size()
    }

    pub(crate) fn prepare(&self, conversation: &Conversation) -> Result<Prompt, ChatError> {
        let plain = conversation.inputs();
        let quoted = self.codec.quote(&plain);
        let text = self.template.render_inputs(&quoted, conversation)?;
        let tokens = self.codec.encode(&text, quoted != plain)?;
        if tokens.is_empty() {
            return Err(ChatError::Empty);
        }
        let opening = text.trim_end().strip_suffix(THINK).map_or("", |before| &text[before.len()..]);
        Ok(Prompt { tokens, opening: opening.to_owned() })
    }
}
