//! Where a model's arithmetic happens. The shape is that of the Tinker API.

use std::path::Path;

use serde::{Deserialize, Serialize};

pub type TokenId = u32;

/// A model with one trainable adapter.
pub trait Backend {
    /// Continues each prompt. A sample depends on its own request alone, not on its neighbours.
    fn sample(&mut self, requests: &[SampleRequest]) -> Result<Vec<Sample>, BackendError>;

    /// The log-probs of each datum's targets.
    fn score(&mut self, data: &[Datum], weights: Weights) -> Result<Vec<Vec<f32>>, BackendError>;

    /// Adds the gradient of the summed loss to the one that the next [`Backend::step`] applies.
    /// After an error that sum is incomplete: restore a saved state before training on.
    fn forward_backward(&mut self, data: &[Datum], loss: &dyn Loss) -> Result<Vec<Scored>, BackendError>;

    /// Promises that the next [`Backend::forward_backward`] will be followed by this step and by nothing
    /// else, so that a remote backend can send the two together.
    fn plan_step(&mut self, _: &Adam) {}

    /// Applies the gradient and clears it. Returns its norm before clipping, or NaN if a server keeps
    /// that to itself. A gradient that is not finite is an error, and the weights must not be saved.
    fn step(&mut self, adam: &Adam) -> Result<f32, BackendError>;

    /// Writes the adapter into an existing folder, in PEFT's format.
    fn save_adapter(&self, dir: &Path) -> Result<(), BackendError>;

    /// Writes the adapter and the optimiser's state into an existing folder.
    fn save_state(&self, dir: &Path) -> Result<(), BackendError>;

    /// Restores what [`Backend::save_state`] wrote. [`Weights::Start`] is unaffected.
    fn load_state(&mut self, dir: &Path) -> Result<(), BackendError>;

    /// `None` unless it can put a value head on the model.
    fn critic(&mut self) -> Option<&mut dyn Critic> {
        None
    }

    /// The policy as it is now, to sample from on another thread during the next
    /// [`Backend::forward_backward`]. `None` if the two would only compete for the same processor.
    fn snapshot(&mut self) -> Result<Option<Box<dyn Backend + Send>>, BackendError> {
        Ok(None)
    }
}

/// A value head, which guesses the reward to come from the tokens before each target. It is stepped, saved
/// and loaded with the optimiser's state.
pub trait Critic {
    /// The log-probs and the values of each datum's targets.
    fn appraise(&mut self, data: &[Datum]) -> Result<Vec<Scored>, BackendError>;

    /// As [`Backend::forward_backward`], with a second loss that is given the values. It is never
    /// interrupted, since it may come between two updates that a checkpoint must not part.
    fn forward_backward_with_values(
        &mut self,
        data: &[Datum],
        by_logprobs: &dyn Loss,
        by_values: &dyn Loss,
    ) -> Result<Vec<Scored>, BackendError>;
}

#[derive(Debug, thiserror::Error)]
pub enum BackendError {
    #[error("interrupted")]
    Interrupted,
    #[error("{0} became NaN or infinite")]
    NotFinite(&'static str),
    /// A server may or may not have done what it was asked, so its weights can no longer be trusted.
    /// Training can go on from a checkpoint, in a backend that is opened anew.
    #[error("{0}")]
    Lost(String),
    #[error(transparent)]
    Failed(Box<dyn std::error::Error + Send + Sync>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weights {
    Current,
    /// The policy as it was when the backend was opened, its adapter included.
    Start,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SampleRequest {
    pub prompt: Vec<TokenId>,
    pub max_tokens: usize,
    /// Zero picks the likeliest token, and reports log-probs at temperature 1.
    pub temperature: f32,
    pub stop_tokens: Vec<TokenId>,
    pub seed: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    /// Ends with the stop token, if one was drawn.
    pub tokens: Vec<SampledToken>,
    pub stop: StopReason,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SampledToken {
    pub id: TokenId,
    /// Under the distribution that the token was drawn from, temperature included.
    pub logprob: f32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    /// The model ended its turn.
    Stop,
    /// The token limit cut it off.
    Length,
}

/// A sequence, and the positions in it whose tokens are scored.
#[derive(Clone, Debug, PartialEq)]
pub struct Datum {
    pub tokens: Vec<TokenId>,
    /// Indices into `tokens`, none of them 0. Masking is by position, never by token id.
    pub targets: Vec<usize>,
    /// Divides the logits, so that a sample is scored under the distribution it came from.
    pub temperature: f32,
}

impl Datum {
    /// Scores all of `completion`, after `prompt`.
    pub fn new(prompt: &[TokenId], completion: impl IntoIterator<Item = TokenId>, temperature: f32) -> Self {
        let tokens: Vec<_> = prompt.iter().copied().chain(completion).collect();
        Self { targets: (prompt.len()..tokens.len()).collect(), tokens, temperature }
    }
}

/// A pure function of log-probs, which a backend calls between its forward and backward passes.
pub trait Loss {
    /// The loss of the datum at `index`, given one log-prob for each of its targets.
    fn of(&self, index: usize, logprobs: &[f32]) -> LossOutput;

    /// A remote backend needs two passes for a loss, one to learn the log-probs, unless it has one of these forms.
    fn form(&self) -> Option<LossForm<'_>> {
        None
    }
}

pub enum LossForm<'a> {
    /// Its gradient is the same whatever the log-probs are.
    Linear,
    /// PPO's, with the ratio clipped to `bounds`. Each datum has the sampler's log-probs, and the
    /// advantage of each of its tokens.
    Clipped { bounds: [f32; 2], data: Vec<(&'a [f32], f32)> },
}

impl<F: Fn(usize, &[f32]) -> LossOutput> Loss for F {
    fn of(&self, index: usize, logprobs: &[f32]) -> LossOutput {
        self(index, logprobs)
    }
}

/// Says of a loss that it is [`LossForm::Linear`].
pub struct Linear<L>(pub L);

impl<L: Loss> Loss for Linear<L> {
    fn of(&self, index: usize, logprobs: &[f32]) -> LossOutput {
        self.0.of(index, logprobs)
    }

    fn form(&self) -> Option<LossForm<'_>> {
        Some(LossForm::Linear)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct LossOutput {
    pub value: f32,
    /// The derivative of `value` by each log-prob.
    pub gradient: Vec<f32>,
}

/// What the training pass saw of one datum.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scored {
    pub loss: f32,
    pub logprobs: Vec<f32>,
    /// Of the whole distribution at each target, in nats. Empty if the backend does not reveal them.
    pub entropies: Vec<f32>,
    /// Empty unless a [`Critic`] made the pass.
    pub values: Vec<f32>,
}

/// AdamW (Loshchilov and Hutter, 2019), after clipping the gradient's global norm.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Adam {
    pub learning_rate: f32,
    pub beta1: f32,
    pub beta2: f32,
    pub epsilon: f32,
    pub weight_decay: f32,
    /// Zero turns clipping off.
    pub max_grad_norm: f32,
}

impl Adam {
    pub fn new(learning_rate: f32) -> Self {
        Self { learning_rate, beta1: 0.9, beta2: 0.95, epsilon: 1e-8, weight_decay: 0.0, max_grad_norm: 1.0 }
    }
}
