//! A reply as the tokens that follow a prompt, in both directions.

use clotho_core::{
    BackendError, CallFormat, Message, PolicyError, Reply, Sample, StopReason, TokenId, Trace, Usage,
    split_thinking,
};

use crate::hermes::write_call;
use crate::spelt::spell;
use crate::{Chat, ChatError, Conversation, Prompt};

impl Chat {
    pub fn read(&self, prompt: Prompt, sample: Sample) -> Result<Reply, PolicyError> {
        let mut said: Vec<_> = sample.tokens.iter().map(|token| token.id).collect();
        said.pop_if(|last| sample.stop == StopReason::Stop && self.stop_tokens().contains(last));
        let said = self.decode(&said).map_err(|error| BackendError::Failed(error.into()))?;
        let (prompt_tokens, completion_tokens) = (prompt.tokens.len() as u64, sample.tokens.len() as u64);
        let usage = Some(Usage { prompt_tokens, completion_tokens, ..Usage::default() });
        let trace = Some(Trace { prompt: prompt.tokens, sampled: sample.tokens });
        Ok(Reply {
            trace,
            usage,
            format: self.call_format(),
            ..Reply::new(prompt.opening + &said, sample.stop)
        })
    }

    /// What the model would have to draw after `prompt`, which was prepared from `asked`, to give this
    /// reply. It ends with the token that ends a turn, unless the reply was cut off before that.
    pub fn write(
        &self,
        (asked, prompt): (&Conversation, &Prompt),
        reply: &Message,
        stop: StopReason,
    ) -> Result<Vec<TokenId>, ChatError> {
        let messages = [asked.messages, std::slice::from_ref(reply)].concat();
        let answered = Conversation { messages: &messages, add_generation_prompt: false, ..asked.clone() };
        let whole = self.prepare(&answered, "")?.tokens;
        let is_stop = |token: &&TokenId| self.stop_tokens().contains(token);
        let (mut tokens, end) = match whole.strip_prefix(prompt.tokens.as_slice()) {
            Some(rest) => {
                let said = rest.iter().take_while(|token| !is_stop(token));
                (Vec::from_iter(said.copied()), rest.iter().find(is_stop))
            }
            // The template writes a finished turn otherwise than it opens one, or a token spans the seam.
            None => (self.continuation(prompt, reply)?, whole.iter().rfind(is_stop)),
        };
        let end = self.end_of_calls(reply)?.or(end.or(self.stop_tokens().first()).copied());
        tokens.extend(end.filter(|_| stop == StopReason::Stop));
        Ok(tokens)
    }

    /// What a reply says after its thinking, with its calls as this model would write them.
    pub fn answer_text(&self, reply: &Message) -> Result<String, ChatError> {
        if self.call_format() == CallFormat::Hermes {
            return Ok(answer_text(reply));
        }
        self.decode(&self.with_calls(split_thinking(&reply.content).1.trim(), reply)?)
    }

    fn continuation(&self, prompt: &Prompt, reply: &Message) -> Result<Vec<TokenId>, ChatError> {
        if prompt.opening.is_empty() {
            return self.with_calls(&reply.content, reply);
        }
        let (inline, answer) = split_thinking(&reply.content);
        let thinking = reply.reasoning.as_deref().or(inline);
        let thinking = thinking.map(|thinking| format!("{thinking}\n")).unwrap_or_default();
        self.with_calls(&format!("{thinking}</think>\n\n{}", answer.trim()), reply)
    }

    /// The tokens of `text`, and then of the reply's calls.
    fn with_calls(
        &self,
        text: &str,
        Message { tool_calls, .. }: &Message,
    ) -> Result<Vec<TokenId>, ChatError> {
        let calls = match self.tool_style.native() {
            _ if tool_calls.is_empty() => String::new(),
            Some(native) => {
                let turn = native.write(self.template(), &self.codec, tool_calls)?;
                let ends = self.stop_tokens().iter().filter_map(|&id| turn.find(&self.decode(&[id]).ok()?));
                turn[..ends.min().unwrap_or(turn.len())].trim_end().to_owned()
            }
            None => self.codec.quote_text(&Vec::from_iter(tool_calls.iter().map(write_call)).join("\n")),
        };
        let gap = if text.is_empty() || text.ends_with('\n') || calls.is_empty() { "" } else { "\n" };
        self.codec.encode(&format!("{}{gap}{calls}", self.codec.quote_text(text)), true)
    }

    /// Some models end a turn of calls with a token of its own, which their template writes with the results.
    fn end_of_calls(&self, reply: &Message) -> Result<Option<TokenId>, ChatError> {
        let Some(native) = self.tool_style.native().filter(|_| !reply.tool_calls.is_empty()) else {
            return Ok(None);
        };
        let between = self.codec.encode(&native.before_result, false)?;
        Ok(between.into_iter().find(|token| self.stop_tokens().contains(token)))
    }
}

/// What a reply says after its thinking, with its calls in the Hermes format.
pub fn answer_text(reply: &Message) -> String {
    split_thinking(&spell(reply).content).1.trim().to_owned()
}
