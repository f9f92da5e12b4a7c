use std::io;
use std::path::{Path, PathBuf};

use clotho_chat::ChatError;
use clotho_core::BackendError;
use clotho_engine::EngineError;
use clotho_envs::EnvError;
use clotho_remote::HubError;
use clotho_train::TrainError;

#[derive(Debug, thiserror::Error)]
pub enum AppError {
    /// The message names the cause and the cure.
    #[error("{0}")]
    Input(String),
    /// An id that names nothing.
    #[error("{0}")]
    Missing(String),
    /// The job failed through no fault in what was asked.
    #[error("{0}")]
    Failed(String),
    #[error("cannot use {}: {source}. Check its permissions and the disk's free space", path.display())]
    Io { path: PathBuf, source: io::Error },
    /// A run ended early. `next` says what it left, and how to go on.
    #[error("{cause}.\n{next}")]
    Run { run_id: String, cause: Box<Self>, next: String },
    #[error(transparent)]
    Chat(#[from] ChatError),
    #[error(transparent)]
    Engine(#[from] EngineError),
    #[error(transparent)]
    Env(#[from] EnvError),
    #[error(transparent)]
    Hub(#[from] HubError),
    #[error(transparent)]
    Train(#[from] TrainError),
}

impl AppError {
    /// Whether the user must change what they asked for, as opposed to the job having failed.
    pub fn is_input(&self) -> bool {
        match self {
            Self::Input(_) | Self::Missing(_) | Self::Chat(_) => true,
            Self::Failed(_) | Self::Io { .. } => false,
            Self::Run { cause, .. } => cause.is_input(),
            Self::Engine(error) => error.is_input(),
            Self::Env(error) => error.is_input(),
            Self::Hub(error) => error.is_input(),
            Self::Train(error) => matches!(error, TrainError::Prompt(_)),
        }
    }

    pub fn is_missing(&self) -> bool {
        matches!(self, Self::Missing(_))
    }

    pub(crate) fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { path: path.to_owned(), source }
    }
}

impl From<BackendError> for AppError {
    fn from(error: BackendError) -> Self {
        Self::Train(error.into())
    }
}
