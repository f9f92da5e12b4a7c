//! A client of the Tinker API, as the hosted service, SkyRL and `clotho serve` speak it.

mod backend;
mod client;
mod download;
mod lesson;
mod sampler;
mod session;
mod trainer;
pub mod wire;

use clotho_core::BackendError;

pub use backend::{Spec, Stub, Tinker};
pub use client::{HOSTED, Settings};
pub use sampler::Sampler;
pub use session::Session;

use crate::retry::Interrupted;

type Result<T, E = TinkerError> = std::result::Result<T, E>;

/// Each message has the cause and the cure.
#[derive(Debug, thiserror::Error)]
pub enum TinkerError {
    /// The key, the address or the model is wrong.
    #[error("{0}")]
    Input(String),
    /// The server understood, and did nothing.
    #[error("{message}")]
    Refused { status: u16, message: String },
    /// There is no knowing what the server did, or what it still holds.
    #[error("{0}")]
    Lost(String),
    #[error("{0}")]
    Failed(String),
    #[error("interrupted")]
    Interrupted,
}

impl From<TinkerError> for BackendError {
    fn from(error: TinkerError) -> Self {
        match error {
            TinkerError::Interrupted => Self::Interrupted,
            // A server that has restarted, or has forgotten a result, knows nothing of our model.
            TinkerError::Lost(why) | TinkerError::Refused { status: 404 | 409 | 410, message: why } => {
                Self::Lost(why)
            }
            other => Self::Failed(other.into()),
        }
    }
}

impl From<Interrupted> for TinkerError {
    fn from(_: Interrupted) -> Self {
        Self::Interrupted
    }
}
