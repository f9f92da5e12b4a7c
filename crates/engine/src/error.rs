use std::io;
use std::path::{Path, PathBuf};

use clotho_core::BackendError;

#[derive(Debug, thiserror::Error)]
pub enum EngineError {
    #[error(
        "{}: {what} is not supported. Choose an unquantised Llama, Qwen2 or Qwen3 model, such as \
         HuggingFaceTB/SmolLM2-135M-Instruct",
        path.display()
    )]
    Unsupported { path: PathBuf, what: String },
    #[error("{}: {what}. Delete it, then download or copy it again", path.display())]
    Damaged { path: PathBuf, what: String },
    #[error("{}: {what}", path.display())]
    Unusable { path: PathBuf, what: String },
    #[error("{0}")]
    Request(String),
    #[error("cannot write {}: {source}", path.display())]
    Write { path: PathBuf, source: io::Error },
}

impl EngineError {
    /// Whether the cure lies in what the user gave us.
    pub fn is_input(&self) -> bool {
        !matches!(self, Self::Write { .. })
    }

    pub(crate) fn damaged(path: &Path, what: impl ToString) -> Self {
        Self::Damaged { path: path.to_owned(), what: what.to_string() }
    }

    pub(crate) fn unusable(path: &Path, what: impl ToString) -> Self {
        Self::Unusable { path: path.to_owned(), what: what.to_string() }
    }

    pub(crate) fn unreadable(path: &Path, error: &io::Error) -> Self {
        Self::unusable(path, format!("{error}. Check that the folder was downloaded or copied whole"))
    }
}

impl From<EngineError> for BackendError {
    fn from(error: EngineError) -> Self {
        Self::Failed(Box::new(error))
    }
}

pub(crate) fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T, EngineError> {
    let text = std::fs::read_to_string(path).map_err(|error| EngineError::unreadable(path, &error))?;
    serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| EngineError::damaged(path, error))
}
