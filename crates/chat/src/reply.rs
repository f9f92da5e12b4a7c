//! A reply as the tokens that follow a prompt, in both directions.

use clotho_core::{
    BackendError, Message, PolicyError, Reply, Sample, StopReason, TokenId, Trace, split_thinking,
};

use crate::tools::spell;
use crate::{Chat, ChatError, Conversation, Prompt};

impl Chat {
    pub fn read(&self, prompt: Prompt, sample: Sample) -> Result<Reply, PolicyError> {
        let mut said: Vec<_> = sample.tokens.iter().map(|token| token.id).collect();
        said.pop_if(|last| sample.stop == StopReason::Stop && self.stop_tokens().contains(last));
        let said = self.decode(&said).map_err(|error| BackendError::Failed(error.into()))?;
        let trace = Some(Trace { prompt: prompt.tokens, sampled: sample.tokens });
        Ok(Reply { trace, ..Reply::new(prompt.opening + &said, sample.stop) })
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
        tokens.extend(end.or(self.stop_tokens().first()).filter(|_| stop == StopReason::Stop));
        Ok(tokens)
    }

    fn continuation(&self, prompt: &Prompt, reply: &Message) -> Result<Vec<TokenId>, ChatError> {
        let text = if prompt.opening.is_empty() {
            spell(reply).content
        } else {
            let thinking = reply.reasoning.as_deref().or(split_thinking(&reply.content).0);
            let thinking = thinking.map(|thinking| format!("{thinking}\n")).unwrap_or_default();
            format!("{thinking}</think>\n\n{}", answer_text(reply))
        };
        self.codec.encode(&self.codec.quote_text(&text), true)
    }
}

/// What a reply says after its thinking, with its calls in the Hermes format.
pub fn answer_text(reply: &Message) -> String {
    split_thinking(&spell(reply).content).1.trim().to_owned()
}
