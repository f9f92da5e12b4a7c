use clotho_core::{Backend, Policy, PolicyError, Reply, ReplyRequest, SampleRequest};

use crate::{Chat, Conversation, Prompt};

/// A backend, spoken to in messages.
pub struct ChatPolicy<'a> {
    chat: &'a Chat,
    backend: &'a mut dyn Backend,
}

impl<'a> ChatPolicy<'a> {
    pub fn new(chat: &'a Chat, backend: &'a mut dyn Backend) -> Self {
        Self { chat, backend }
    }

    /// The rollouts of a group arrive side by side, and share one rendering.
    fn prompts(&self, requests: &[ReplyRequest<'_>]) -> Result<Vec<Prompt>, PolicyError> {
        let mut prompts = Vec::with_capacity(requests.len());
        for group in requests.chunk_by(|a, b| a.messages == b.messages) {
            let prompt = self.chat.prepare(&Conversation::prompt(group[0].messages), "");
            let index = prompts.len();
            let prompt = prompt.map_err(|error| PolicyError::Prompt { index, reason: error.to_string() })?;
            prompts.resize(index + group.len(), prompt);
        }
        Ok(prompts)
    }
}

impl Policy for ChatPolicy<'_> {
    fn reply(&mut self, requests: &[ReplyRequest<'_>]) -> Result<Vec<Reply>, PolicyError> {
        let prompts = self.prompts(requests)?;
        let batch: Vec<_> = std::iter::zip(requests, &prompts)
            .map(|(request, prompt)| SampleRequest {
                prompt: prompt.tokens.clone(),
                max_tokens: request.max_tokens,
                temperature: request.temperature,
                stop_tokens: self.chat.stop_tokens().to_vec(),
                seed: request.seed,
            })
            .collect();
        let samples = self.backend.sample(&batch)?;
        std::iter::zip(prompts, samples).map(|(prompt, sample)| self.chat.read(prompt, sample)).collect()
    }
}
