//! The prompt of a later turn, built on the very tokens of the one before.
//!
//! A reply that is parsed and rendered again may come out in other tokens, or with other spaces in
//! its JSON. Keeping the drawn ones lets all the turns of a rollout be trained as one sequence.

use clotho_core::{Role, TokenId, Trace};

use crate::{Chat, ChatError, Conversation, Prompt};

impl Chat {
    /// As [`Chat::prepare`], where `trace` is how the conversation's last reply was drawn. A template that
    /// rewrites history, as by dropping reasoning, gets its way: the prompt is then its own.
    pub fn prepare_after(&self, conversation: &Conversation, trace: &Trace) -> Result<Prompt, ChatError> {
        let mut prompt = self.prepare(conversation, "")?;
        let has_ended = trace.sampled.last().is_some_and(|last| self.stop_tokens().contains(&last.id));
        if has_ended && let Some(end) = self.end_of_reply(conversation, &prompt.tokens)? {
            prompt.tokens.splice(..end, trace.tokens());
        }
        Ok(prompt)
    }

    /// Where the last reply ends in `whole`, if all up to there is as it was when that reply was written.
    fn end_of_reply(
        &self,
        conversation: &Conversation,
        whole: &[TokenId],
    ) -> Result<Option<usize>, ChatError> {
        let messages = conversation.messages;
        let Some(at) = messages.iter().rposition(|message| message.role == Role::Assistant) else {
            return Ok(None);
        };
        let asked = self.prepare(&Conversation { messages: &messages[..at], ..conversation.clone() }, "")?;
        // As text, since a token may span the seam between the prompt and the reply.
        let before = self.decode(&asked.tokens)?;
        let shared = std::iter::zip(&asked.tokens, whole).take_while(|(a, b)| a == b).count();
        let Some(stop) = whole[shared..].iter().position(|token| self.stop_tokens().contains(token)) else {
            return Ok(None);
        };
        let end = shared + stop + 1;
        let reasoning = messages[at].reasoning.as_deref().unwrap_or_default();
        let is_kept =
            self.decode(&whole[..end])?.strip_prefix(&before).is_some_and(|said| said.contains(reasoning));
        Ok(is_kept.then_some(end))
    }
}
