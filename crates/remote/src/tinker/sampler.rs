//! Weights on a server that no longer change, and samples from them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use clotho_core::{Interrupt, Sample, SampleRequest, StopReason};
use serde_json::json;

use super::client::{Client, Request};
use super::wire::{CreateSampler, Draw, Prompt, Sampled, SamplerWeights, SamplingParams, Stop};
use super::{Result, Session, TinkerError};

/// For a sample that expired, or that the server failed at.
const RESUBMISSIONS: usize = 2;

/// It works for as long as its session does.
#[derive(Clone)]
pub struct Sampler {
    client: Arc<Client>,
    id: String,
    seed_mask: u64,
    requests: Arc<AtomicU64>,
}

impl Sampler {
    pub(super) fn new(session: &Session, id: String) -> Self {
        Self {
            client: Arc::clone(&session.client),
            id,
            seed_mask: session.seed_mask,
            requests: Arc::default(),
        }
    }

    pub(super) fn of_base(session: &Session, base: &str) -> Result<Self> {
        let body = json!(CreateSampler {
            session_id: session.id.clone(),
            sampling_session_seq_id: session.next_sampler(),
            weights: SamplerWeights { base_model: Some(base.into()), model_path: None },
        });
        let created = session.client.send(&Request::json("create_sampling_session", &body))?.json();
        Ok(Self::new(session, session.client.text(&created, "sampling_session_id")?))
    }

    /// Each is a request of its own, so that it has its own seed, and all are under way at once.
    pub(super) fn sample_all(&self, requests: &[SampleRequest]) -> Result<Vec<Sample>> {
        let (sampler, requests) = (self.clone(), requests.to_vec());
        self.client
            .each(requests.len(), move |_, index, ended| sampler.sample(&requests[index], (None, 1.0), ended))
    }

    pub fn sample(
        &self,
        request: &SampleRequest,
        (top_k, top_p): (Option<usize>, f32),
        interrupt: &Interrupt,
    ) -> Result<Sample> {
        if request.max_tokens == 0 {
            return Ok(Sample { tokens: Vec::new(), stop: StopReason::Length });
        }
        let params = SamplingParams {
            max_tokens: Some(request.max_tokens),
            seed: Some(request.seed & self.seed_mask),
            stop: Some(Stop::Tokens(request.stop_tokens.clone())),
            temperature: request.temperature,
            top_k: top_k.map_or(-1, |it| it as i64),
            top_p,
        };
        let mut resubmissions = 0..RESUBMISSIONS;
        let answer = loop {
            let body = json!(Draw {
                sampling_session_id: self.id.clone(),
                seq_id: self.requests.fetch_add(1, Ordering::Relaxed),
                prompt: Prompt::new(request.prompt.clone()),
                num_samples: 1,
                sampling_params: params.clone(),
                prompt_logprobs: Some(false),
                others: Default::default(),
            });
            let future = self.client.submit(&Request::json("asample", &body), interrupt)?;
            match self.client.wait(&future, interrupt) {
                Err(TinkerError::Lost(_) | TinkerError::Refused { status: 410, .. })
                    if resubmissions.next().is_some() => {}
                answer => break answer?,
            }
        };
        let mut sampled = Sampled::decode(&answer.body).map_err(|why| self.client.garbled(&why))?;
        sampled.samples.pop().ok_or_else(|| self.client.garbled("it has no sample"))
    }
}
