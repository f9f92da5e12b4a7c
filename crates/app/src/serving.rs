//! Replies from the local engine, as they are sampled.

use std::num::NonZero;

/// The settings of `serve` that concern the local engine.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub model: Option<String>,
    pub threads: Option<NonZero<usize>>,
    pub kernels: Option<String>,
    /// In GB.
    pub max_memory: Option<f64>,
    /// The most tokens in a prompt and its reply.
    pub max_length: Option<usize>,
}
