use clotho_core::{BackendError, PolicyError};

#[derive(Debug, thiserror::Error)]
pub enum TrainError {
    #[error("nothing to learn: {0}")]
    NothingToLearn(String),
    #[error("{what} became NaN or infinite at step {step}; a lower --lr usually cures this")]
    Diverged { what: &'static str, step: usize },
    #[error("{0}")]
    Unscored(String),
    /// No groups came. The weights are sound.
    #[error("{0}")]
    Starved(String),
    #[error("{0}")]
    Prompt(String),
    #[error(transparent)]
    Backend(#[from] BackendError),
    #[error(transparent)]
    Journal(Box<dyn std::error::Error + Send + Sync>),
}

impl From<PolicyError> for TrainError {
    fn from(error: PolicyError) -> Self {
        match error {
            PolicyError::Prompt { reason, .. } => Self::Prompt(reason),
            PolicyError::Backend(error) => Self::Backend(error),
        }
    }
}
