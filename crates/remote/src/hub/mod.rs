//! The Hugging Face hub, through the cache that Python's `huggingface_hub` also uses.

mod api;
mod cache;
mod error;
mod names;
mod repo;
mod settings;
#[cfg(test)]
mod tests;
mod transfer;
mod upload;

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use clotho_core::Interrupt;

use self::api::{Address, Api, Attempt};
pub use self::error::HubError;
pub use self::repo::Repo;
use self::settings::Settings;
pub use self::upload::{Push, Pushed};
use crate::Retry;

/// How long to wait for an answer that we can do without.
const BRIEFLY: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Hub {
    api: Arc<Api>,
    retry: Retry,
    interrupt: Interrupt,
    on_progress: Arc<dyn Fn(&Download) + Send + Sync>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RepoKind {
    Model,
    Dataset,
}

/// How far a file has come, in bytes. A resumed one starts above zero.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Download {
    pub file: String,
    pub done: u64,
    pub total: u64,
}

impl Hub {
    /// Reads `HF_ENDPOINT`, `HF_HOME`, `HOME` and the like through `var` alone.
    pub fn from_env(var: impl Fn(&str) -> Option<String>) -> Self {
        Self {
            api: Arc::new(Api::new(Settings::from_env(var))),
            retry: Retry::default(),
            interrupt: Interrupt::default(),
            on_progress: Arc::new(|_| ()),
        }
    }

    pub fn on_progress(self, f: impl Fn(&Download) + Send + Sync + 'static) -> Self {
        Self { on_progress: Arc::new(f), ..self }
    }

    /// Raising it ends a download with [`HubError::Interrupted`], and keeps the partial file.
    pub fn interrupt(self, interrupt: Interrupt) -> Self {
        Self { interrupt, ..self }
    }

    pub fn retry(self, retry: Retry) -> Self {
        Self { retry, ..self }
    }

    /// Resolves a branch, tag or commit (by default `main`) to one commit.
    pub fn repo(&self, kind: RepoKind, id: &str, revision: Option<&str>) -> Result<Repo, HubError> {
        Repo::open(self, Address { kind, id, revision: revision.unwrap_or("main") })
    }

    /// One quick try at the endpoint, even when offline. Any HTTP answer counts.
    pub fn ping(&self) -> Result<(), HubError> {
        self.api.ping(BRIEFLY)
    }

    pub fn endpoint(&self) -> &str {
        &self.api.settings.endpoint
    }

    pub fn cache_dir(&self) -> &Path {
        &self.api.settings.cache
    }

    pub fn is_offline(&self) -> bool {
        self.api.settings.offline
    }

    pub fn has_token(&self) -> bool {
        self.api.settings.token.is_some()
    }

    /// Asks about something that the cache lacks, with retries and no deadline.
    fn ask<T>(&self, what: &str, request: impl Fn(Option<Duration>) -> Attempt<T>) -> Result<T, HubError> {
        if self.is_offline() {
            return Err(HubError::NotCached { what: what.to_owned(), cache: self.cache_dir().to_owned() });
        }
        self.retry.run(&self.interrupt, || request(None))
    }

    /// Asks once about something that the cache has. An outage or a lapsed token then costs nothing.
    fn ask_briefly<T>(&self, request: impl Fn(Option<Duration>) -> Attempt<T>) -> Option<T> {
        if self.is_offline() { None } else { request(Some(BRIEFLY)).ok() }
    }
}

impl fmt::Display for RepoKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Model => "model",
            Self::Dataset => "dataset",
        })
    }
}
