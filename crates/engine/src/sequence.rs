//! One sample in the making.

use std::sync::Arc;

use clotho_core::{Rng, SampleRequest, SampledToken, StopReason, TokenId};
use clotho_kernels::{Choice, Nucleus, PAGE, Page, Pick, Picked};

use crate::Adapter;

#[derive(Clone)]
pub struct Request {
    /// It asks for at least one token.
    pub sample: SampleRequest,
    pub adapter: Option<Arc<Adapter>>,
    pub nucleus: Nucleus,
    /// How many of the likeliest tokens to report beside each one drawn.
    pub top: usize,
}

impl Request {
    pub fn new(sample: SampleRequest, adapter: Option<Arc<Adapter>>) -> Self {
        Self { sample, adapter, nucleus: Nucleus::ALL, top: 0 }
    }
}

/// A sequence's next token.
#[derive(Clone, Debug, PartialEq)]
pub struct Drawn {
    /// Of the sequence.
    pub id: usize,
    /// Its log-prob is taken before the nucleus is cut out.
    pub token: SampledToken,
    pub top: Vec<SampledToken>,
    /// Present on its last token.
    pub stop: Option<StopReason>,
    /// Tokens of the prompt that came from the prefix cache.
    pub cached: usize,
}

pub(crate) struct Sequence {
    pub id: usize,
    /// The prompt, and then what has been drawn.
    pub tokens: Vec<TokenId>,
    /// The positions that `pages` hold. While it is reading, these are whole pages.
    pub read: usize,
    pub pages: Vec<Page>,
    /// The last tick in which its adapter had a turn.
    pub turn: u64,
    request: Request,
    rng: Rng,
    drawn: usize,
    cached: usize,
}

impl Sequence {
    pub fn new(id: usize, mut request: Request) -> Self {
        let (tokens, rng) = (std::mem::take(&mut request.sample.prompt), Rng::new(request.sample.seed));
        Self { id, tokens, read: 0, pages: Vec::new(), turn: 0, request, rng, drawn: 0, cached: 0 }
    }

    pub fn adapter(&self) -> Option<&Arc<Adapter>> {
        self.request.adapter.as_ref()
    }

    pub fn runs_with(&self, adapter: Option<&Arc<Adapter>>) -> bool {
        self.adapter().map(Arc::as_ptr) == adapter.map(Arc::as_ptr)
    }

    pub fn unread(&self) -> &[TokenId] {
        &self.tokens[self.read..]
    }

    /// As opposed to decoding, which reads only the latest token.
    pub fn is_reading(&self) -> bool {
        self.unread().len() > 1
    }

    /// The pages that it will have when it next draws, were none of them shared.
    pub fn claim(&self) -> usize {
        self.tokens.len().div_ceil(PAGE)
    }

    /// Skips what `pages` already hold, if that is more than it has read.
    pub fn skip_to(&mut self, pages: Vec<Page>) {
        let held = pages.len() * PAGE;
        if held > self.read {
            self.cached += if self.drawn == 0 { held - self.read } else { 0 };
            (self.read, self.pages) = (held, pages);
        }
    }

    pub fn pick(&mut self) -> Pick {
        let Request { sample: SampleRequest { temperature, .. }, nucleus, top, .. } = self.request;
        let (temperature, choice) = match (temperature > 0.0, nucleus == Nucleus::ALL) {
            (false, _) => (1.0, Choice::Likeliest),
            (true, true) => (temperature, Choice::Draw(self.rng.unit())),
            (true, false) => (temperature, Choice::DrawWithin(self.rng.unit(), nucleus)),
        };
        Pick { temperature, choice, top }
    }

    pub fn push(&mut self, Picked { token, logprob, top, .. }: Picked) -> Drawn {
        self.tokens.push(token);
        self.drawn += 1;
        let SampleRequest { stop_tokens, max_tokens, .. } = &self.request.sample;
        let stopped = stop_tokens.contains(&token).then_some(StopReason::Stop);
        Drawn {
            id: self.id,
            token: SampledToken { id: token, logprob },
            top: top.into_iter().map(|(id, logprob)| SampledToken { id, logprob }).collect(),
            stop: stopped.or((self.drawn >= *max_tokens).then_some(StopReason::Length)),
            cached: self.cached,
        }
    }
}
