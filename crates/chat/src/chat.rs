use std::path::Path;

use clotho_core::{Message, TokenId};

use crate::codec::Codec;
use crate::folder::{self, Folder};
use crate::tools::ToolStyle;
use crate::{ChatError, Conversation, Template};

const THINK: &str = "<think>";

/// One model's way of writing a conversation as tokens.
pub struct Chat {
    template: Template,
    tool_style: ToolStyle,
    pub(crate) codec: Codec,
    pub(crate) start_token: Option<TokenId>,
    stop_tokens: Vec<TokenId>,
}

#[derive(Clone, Debug)]
pub struct Prompt {
    pub tokens: Vec<TokenId>,
    /// The start of the reply that is already among the tokens, such as a think tag that the template opened.
    pub opening: String,
}

impl Chat {
    /// Every file that [`Chat::load`] may read. Only `tokenizer.json` and a template must exist.
    pub const FILES: &[&str] = folder::FILES;

    pub fn load(model_dir: &Path) -> Result<Self, ChatError> {
        let folder = Folder::open(model_dir)?;
        let codec = Codec::new(folder.tokenizer()?);
        let named_tokens = folder.named_tokens();
        let named = |name| named_tokens.get(name).and_then(|token| codec.id_of(token.as_str()?));
        let start_token = named("bos_token").filter(|&id| codec.first_added() == Some(id));

        // Models disagree on where the token that ends a turn is listed.
        let mut stop_tokens = folder.end_ids()?;
        stop_tokens.extend(named("eos_token"));
        stop_tokens.sort_unstable();
        stop_tokens.dedup();

        let (source, for_tools) = folder.templates()?;
        let template = Template::of_model(&source, for_tools.as_deref(), named_tokens)?;
        Ok(Self { tool_style: ToolStyle::of(&template), template, codec, start_token, stop_tokens })
    }

    /// What the model sees before it replies to `messages`.
    pub fn prompt(&self, messages: &[Message]) -> Result<Vec<TokenId>, ChatError> {
        Ok(self.prepare(&Conversation::prompt(messages), "")?.tokens)
    }

    /// What the model sees before it goes on with a reply that must begin with `start`. Tools, calls
    /// and results are in the Hermes format, whether or not the template knows it.
    pub fn prepare(&self, conversation: &Conversation, start: &str) -> Result<Prompt, ChatError> {
        match self.tool_style.spell_out(conversation) {
            None => self.render(conversation, start),
            Some(messages) => {
                self.render(&Conversation { messages: &messages, tools: &[], ..conversation.clone() }, start)
            }
        }
    }

    /// Text with no template. Whoever wrote it is the template, so its control tokens count.
    pub fn encode_raw(&self, text: &str) -> Result<Vec<TokenId>, ChatError> {
        let tokens = self.codec.encode(text, false)?;
        let start = self.start_token.filter(|start| tokens.first() != Some(start));
        Ok(start.into_iter().chain(tokens).collect())
    }

    /// The template's own text for a conversation.
    /// A control token that is spelt in a message or a tool's schema is encoded as plain text.
    pub fn encode(&self, conversation: &Conversation) -> Result<Vec<TokenId>, ChatError> {
        Ok(self.render(conversation, "")?.tokens)
    }

    /// Keeps control tokens visible, and shows an id outside the vocabulary as U+FFFD.
    pub fn decode(&self, tokens: &[TokenId]) -> Result<String, ChatError> {
        self.codec.decode(tokens)
    }

    /// What one token adds to a text, which may be only part of a character.
    pub fn bytes(&self, token: TokenId) -> Result<Vec<u8>, ChatError> {
        self.codec.bytes(token)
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

    fn render(&self, conversation: &Conversation, start: &str) -> Result<Prompt, ChatError> {
        let plain = conversation.inputs();
        let quoted = self.codec.quote(&plain);
        let text = self.template.render_inputs(&quoted, conversation)?;
        let opened = text.trim_end().strip_suffix(THINK).map_or("", |before| &text[before.len()..]);
        let start =
            if opened.is_empty() || start.is_empty() { start.into() } else { format!("</think>\n\n{start}") };
        let quoted_start = self.codec.quote_text(&start);
        let tokens =
            self.codec.encode(&format!("{text}{quoted_start}"), quoted != plain || quoted_start != start)?;
        if tokens.is_empty() {
            return Err(ChatError::Empty);
        }
        Ok(Prompt { tokens, opening: format!("{opened}{start}") })
    }
}
