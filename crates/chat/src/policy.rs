use clotho_core::{
    Backend, BackendError, Policy, PolicyError, Reply, ReplyRequest, Sample, SampleRequest, StopReason, Tools,
};

use crate::{Chat, ChatError, Conversation, Prompt};

/// A backend, spoken to in messages.
pub struct ChatPolicy<'a> {
    chat: &'a Chat,
    sample: Box<Sampler<'a>>,
}

type Sampler<'a> = dyn FnMut(&[SampleRequest]) -> Result<Vec<Sample>, BackendError> + 'a;

impl<'a> ChatPolicy<'a> {
    pub fn new(chat: &'a Chat, backend: &'a mut dyn Backend) -> Self {
        Self::sampling(chat, move |requests| backend.sample(requests))
    }

    /// For a server that samples as a backend does, and does nothing else.
    pub fn sampling(
        chat: &'a Chat,
        sample: impl FnMut(&[SampleRequest]) -> Result<Vec<Sample>, BackendError> + 'a,
    ) -> Self {
        Self { chat, sample: Box::new(sample) }
    }

    /// The rollouts of a group arrive side by side, and share one rendering.
    fn prompts(&self, requests: &[ReplyRequest<'_>]) -> Result<Vec<Prompt>, PolicyError> {
        let mut prompts = Vec::with_capacity(requests.len());
        for group in
            requests.chunk_by(|a, b| (a.messages, a.tools, a.after) == (b.messages, b.tools, b.after))
        {
            let index = prompts.len();
            let prompt = self.prompt(&group[0]);
            let prompt = prompt.map_err(|error| PolicyError::Prompt { index, reason: error.to_string() })?;
            prompts.resize(index + group.len(), prompt);
        }
        Ok(prompts)
    }

    fn prompt(&self, request: &ReplyRequest<'_>) -> Result<Prompt, ChatError> {
        let tools = request.tools.map(Tools::schemas).unwrap_or_default();
        let conversation = Conversation { tools: &tools, ..Conversation::prompt(request.messages) };
        match request.after {
            Some(trace) => self.chat.prepare_after(&conversation, trace),
            None => self.chat.prepare(&conversation, ""),
        }
    }
}

impl Policy for ChatPolicy<'_> {
    /// A prompt that leaves no room gets an empty reply, which is cut off.
    fn reply(&mut self, requests: &[ReplyRequest<'_>]) -> Result<Vec<Reply>, PolicyError> {
        let prompts = self.prompts(requests)?;
        let room = |request: &ReplyRequest, prompt: &Prompt| {
            request.max_tokens.min(request.max_length.saturating_sub(prompt.tokens.len()))
        };
        let batch: Vec<_> = std::iter::zip(requests, &prompts)
            .map(|(request, prompt)| SampleRequest {
                prompt: prompt.tokens.clone(),
                max_tokens: room(request, prompt),
                temperature: request.temperature,
                stop_tokens: self.chat.stop_tokens().to_vec(),
                seed: request.seed,
            })
            .filter(|request| request.max_tokens > 0)
            .collect();
        let mut samples = (self.sample)(&batch)?.into_iter();
        let read = |(request, prompt): (&ReplyRequest, Prompt)| {
            let sample = (room(request, &prompt) > 0).then(|| samples.next()).flatten();
            self.chat.read(prompt, sample.unwrap_or(Sample { tokens: Vec::new(), stop: StopReason::Length }))
        };
        std::iter::zip(requests, prompts).map(read).collect()
    }
}
