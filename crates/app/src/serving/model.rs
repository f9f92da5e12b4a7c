//! A loaded model, as those who place orders see it.

use std::sync::Arc;

use clotho_core::{Interrupt, Rng, SampleRequest, TokenId, TurnId, Usage};
use clotho_engine::{Adapter, Request};

use super::reply::Reply;
use super::worker::{Job, Worker};
use super::{Order, Refusal, Update};
use crate::AppError;

/// Any lower temperature is greedy in all but name, and dividing by it could overflow.
pub(super) const COLDEST: f32 = 1e-5;

pub struct Model {
    name: String,
    pub(super) worker: Arc<Worker>,
    adapter: Option<String>,
    /// The adapter's, unless a Tinker server holds them.
    weights: Option<Arc<Adapter>>,
}

/// An order under way. Dropping this cancels what is left of it.
pub struct Ticket(pub(super) Interrupt);

impl Model {
    pub(super) fn new(
        name: String,
        worker: Arc<Worker>,
        adapter: Option<String>,
        weights: Option<Adapter>,
    ) -> Self {
        Self { name, worker, adapter, weights: weights.map(Arc::new) }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn adapter(&self) -> Option<&str> {
        self.adapter.as_deref()
    }

    /// The most tokens in a prompt and its reply.
    pub fn context(&self) -> usize {
        self.worker.config.context
    }

    /// Each prompt's token ids.
    pub fn encode(&self, order: &Order) -> Result<Vec<Vec<TokenId>>, AppError> {
        Ok(order.input.prompts(&self.worker.chat)?.into_iter().map(|prompt| prompt.tokens).collect())
    }

    /// Queues an order. `listener` is called on the worker's thread, and must not keep it waiting.
    /// Choices are numbered by prompt, and then within each prompt's `n`.
    pub fn place(
        &self,
        order: &Order,
        listener: impl FnMut(Update) + Send + 'static,
    ) -> Result<Ticket, Refusal> {
        let (chat, context) = (&self.worker.chat, self.context());
        let top = order.logprobs.unwrap_or(0);
        if top > 0 && self.worker.resident.is_none() {
            return Err(AppError::Input(
                "on a Tinker server, only the drawn token has a log-prob; drop `top_logprobs`".into(),
            )
            .into());
        }
        let seed = order.seed.unwrap_or_else(|| TurnId::fresh().0.cast_unsigned());
        let (mut choices, mut usage) = (Vec::new(), Usage::default());
        for prompt in order.input.prompts(chat)? {
            let len = prompt.tokens.len();
            if len >= context {
                return Err(Refusal::TooLong { prompt: len, context });
            }
            self.worker.config.check(&prompt.tokens, 0).map_err(AppError::from)?;
            usage.prompt_tokens += len as u64;
            for nth in 0..order.n {
                let sample = SampleRequest {
                    prompt: prompt.tokens.clone(),
                    max_tokens: order.max_tokens.unwrap_or(usize::MAX).min(context - len),
                    temperature: if order.temperature < COLDEST { 0.0 } else { order.temperature },
                    stop_tokens: [chat.stop_tokens(), &order.stop_tokens].concat(),
                    seed: Rng::at(&[seed, nth as u64]).next_u64(),
                };
                let request = Request { sample, adapter: self.weights.clone(), nucleus: order.nucleus, top };
                choices.push((request, Reply::new(chat, order, &prompt)));
            }
        }
        let cancelled = Interrupt::default();
        let job = Job { n: order.n, usage, cancelled: cancelled.clone(), listener: Box::new(listener) };
        self.worker.queue(job, choices)?;
        Ok(Ticket(cancelled))
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.0.raise();
    }
}
