use std::io;
use std::path::{Path, PathBuf};

use super::RepoKind;
use crate::retry::Interrupted;

#[derive(Debug, thiserror::Error)]
pub enum HubError {
    #[error("`{0}` is not a hub id, which looks like `owner/name`")]
    BadId(String),
    #[error("`{name}` is not a valid {what}")]
    BadName { what: &'static str, name: String },
    #[error("cannot use {variable}: {cure}")]
    BadSetting { variable: &'static str, cure: &'static str },
    #[error(
        "found no {kind} `{id}` at {endpoint}; check the spelling, or if it is private, set HF_TOKEN to \
         a token that may read it"
    )]
    NoRepo { kind: RepoKind, id: String, endpoint: String },
    #[error("`{id}` has no such revision; name one of its branches, tags or commits")]
    NoRevision { id: String },
    #[error("`{id}` has no file `{file}`")]
    NoFile { id: String, file: String },
    #[error("`{id}` is gated; accept its licence at {page}, then set HF_TOKEN to a token of that account")]
    Gated { id: String, page: String },
    #[error(
        "{endpoint} refused access to `{id}` (HTTP {status}); check the spelling, and that HF_TOKEN is a \
         valid token that may read it"
    )]
    Denied { id: String, endpoint: String, status: u16 },
    #[error("`{what}` is not in the cache at {cache}; unset HF_HUB_OFFLINE to download it")]
    NotCached { what: String, cache: PathBuf },
    #[error(
        "cannot reach {endpoint}: {reason}; check the connection and run again, or set HF_ENDPOINT to a mirror"
    )]
    Unreachable { endpoint: String, reason: String },
    #[error("{endpoint} answered with {what}; try again later, or check that HF_ENDPOINT names a hub")]
    BadAnswer { endpoint: String, what: String },
    #[error("`{file}` arrived with the wrong {what} and was discarded; run again to download it afresh")]
    Corrupt { file: String, what: &'static str },
    #[error("cannot use {path}: {error}; make room there, or set HF_HOME to a folder that you can write to")]
    Cache { path: PathBuf, error: io::Error },
    #[error("pushing needs a token; set HF_TOKEN to one that may write, or run `hf auth login`")]
    NoToken,
    #[error("the dataset `{id}` is public; pass --public to publish in it, or name another")]
    Public { id: String },
    #[error("the .gitignore of `{id}` leaves out `{file}`; change that, or the file's name")]
    Ignored { id: String, file: String },
    #[error(
        "{endpoint} refused the push to `{id}` (HTTP {status}{reason}); check the name, and that HF_TOKEN \
         is a valid token that may write there"
    )]
    PushRefused { id: String, endpoint: String, status: u16, reason: String },
    #[error("cannot read {path}: {error}")]
    Unreadable { path: PathBuf, error: io::Error },
    #[error("interrupted")]
    Interrupted,
}

impl HubError {
    /// Whether the user must change what they asked for, as opposed to waiting out a fault.
    pub fn is_input(&self) -> bool {
        !matches!(
            self,
            Self::Unreachable { .. }
                | Self::BadAnswer { .. }
                | Self::Corrupt { .. }
                | Self::Cache { .. }
                | Self::Unreadable { .. }
                | Self::PushRefused { status: 408 | 429, .. }
                | Self::Interrupted
        )
    }

    pub(super) fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        |error| Self::Cache { path: path.to_owned(), error }
    }
}

impl From<Interrupted> for HubError {
    fn from(_: Interrupted) -> Self {
        Self::Interrupted
    }
}
