//! The local backend, through its public API, on tiny random models.

#![allow(clippy::unwrap_used, reason = "the helpers of tests may panic as the tests do")]

mod agreement;
mod errors;
mod generating;
mod reference;
mod sampling;
mod setup;
mod training;
