use std::path::Path;

use clotho_core::{CallFormat, Message, Role, TokenId};

use crate::codec::Codec;
use crate::folder::{self, Folder};
use crate::tools::ToolStyle;
use crate::{ChatError, Conversation, Template};

const THINK: &str = "<think>";

/// One model's way of writing a conversation as tokens.
pub struct Chat {
    template: Template,
    pub(crate) tool_style: ToolStyle,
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
    /// In bytes: about two million tokens. A tokenizer needs over a hundred times the room of its text.
    pub const LONGEST_TEXT: usize = 8 << 20;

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
        // Otherwise each of thousands of prompts would run to the limit before the first was reported.
        let greeting = [Message::new(Role::User, "Hello")];
        if let Err(ChatError::Runaway) = template.render(&Conversation::prompt(&greeting)) {
            return Err(ChatError::Endless);
        }
        Ok(Self { tool_style: ToolStyle::of(&template), template, codec, start_token, stop_tokens })
    }

    /// What the model sees before it replies to `messages`.
    pub fn prompt(&self, messages: &[Message]) -> Result<Vec<TokenId>, ChatError> {
        Ok(self.prepare(&Conversation::prompt(messages), "")?.tokens)
    }

    /// What the model sees before it goes on with a reply that must begin with the text `start`. Tools,
    /// calls and results are in [`Chat::call_format`], whether or not the template knows it.
    pub fn prepare(&self, conversation: &Conversation, start: &str) -> Result<Prompt, ChatError> {
        self.tool_style.with_adapted(conversation, |it| self.render(it, start, &self.codec.quote_text(start)))
    }

    /// As [`Chat::prepare`], for a reply that must begin with a call, to this tool or to any.
    pub fn prepare_call(&self, conversation: &Conversation, tool: Option<&str>) -> Result<Prompt, ChatError> {
        let start = self.tool_style.call_opening(tool);
        let quoted = match self.tool_style {
            // The template's markers may be control tokens.
            ToolStyle::Native(_) => {
                self.tool_style.call_opening(tool.map(|name| self.codec.quote_text(name)).as_deref())
            }
            ToolStyle::Spelt(_) => self.codec.quote_text(&start),
        };
        self.tool_style.with_adapted(conversation, |it| self.render(it, &start, &quoted))
    }

    /// How the model is shown calls, and so how it writes them.
    pub fn call_format(&self) -> CallFormat {
        self.tool_style.native().map_or(CallFormat::Hermes, |native| native.format)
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
        Ok(self.render(conversation, "", "")?.tokens)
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

    fn render(
        &self,
        conversation: &Conversation,
        start: &str,
        quoted_start: &str,
    ) -> Result<Prompt, ChatError> {
        let plain = conversation.inputs();
        let quoted = self.codec.quote(&plain);
        let text = self.template.render_inputs(&quoted, conversation)?;
        let opened = text.trim_end().strip_suffix(THINK).map_or("", |before| &text[before.len()..]);
        let closed = if opened.is_empty() || start.is_empty() { "" } else { "</think>\n\n" };
        let has_breaks = quoted != plain || quoted_start != start;
        let tokens = self.codec.encode(&format!("{text}{closed}{quoted_start}"), has_breaks)?;
        if tokens.is_empty() {
            return Err(ChatError::Empty);
        }
        Ok(Prompt { tokens, opening: format!("{opened}{closed}{start}") })
    }
}
