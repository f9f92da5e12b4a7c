//! Runs that are fed: environments in other processes sample the policy over HTTP, and send their groups
//! through a trajectory API. That API is the user's, or for an atroposlib file one of the run's own.

mod feeder;
mod launcher;
mod ports;
mod recipe;
mod rows;

use std::path::PathBuf;
use std::time::Duration;

use clotho_remote::atropos::{ApiError, Client, client};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub(crate) use self::feeder::Feeder;
pub use self::ports::{Address, Listen, Port, Service};
use crate::{App, AppError, Result};

/// The variable that names the API when no flag does.
pub(crate) const API_URL: &str = "RL_API_URL";
/// Where Atropos looks for it.
pub(crate) const DEFAULT_API: &str = "http://localhost:8000";
const LOOPBACK: &str = "127.0.0.1";

/// The flags that only a fed run has.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Supply {
    pub api: Option<String>,
    pub host: Option<String>,
    pub port: Option<u16>,
    /// In seconds.
    pub idle_timeout: Option<f64>,
    pub ignore_top_p: bool,
    pub openai: Map<String, Value>,
}

/// How a run is fed, as its record keeps it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Feed {
    pub from: Provider,
    /// Where the policy is served.
    pub host: String,
    pub port: u16,
    pub idle_timeout: f64,
    pub ignore_top_p: bool,
    /// Passed on to environments. By default it is the run's own folder.
    pub checkpoint_dir: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Provider {
    Api {
        origin: String,
        /// The rest of it may be a secret, so a resumed run has only the origin.
        #[serde(skip)]
        url: Option<String>,
    },
    File(Script),
}

/// An atroposlib environment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Script {
    pub path: PathBuf,
    /// Where it runs, since it may name its data from there.
    pub folder: PathBuf,
    /// Changes to its server's config.
    pub openai: Map<String, Value>,
}

impl Feed {
    /// What the run's record calls its environment.
    pub fn env(&self) -> String {
        match &self.from {
            Provider::Api { origin, .. } => origin.clone(),
            Provider::File(script) => script.path.display().to_string(),
        }
    }

    /// The whole of an API's, in the process that was given it.
    pub fn url(&self) -> Option<&str> {
        if let Provider::Api { url, .. } = &self.from { url.as_deref() } else { None }
    }

    fn patience(&self) -> Duration {
        Duration::try_from_secs_f64(self.idle_timeout).unwrap_or(Duration::MAX)
    }
}

impl App {
    pub(crate) fn api_client(&self, url: &str, patience: Duration) -> Result<Client> {
        let (voice, interrupt) = (self.voice()?, self.interrupt.clone());
        let (token, warn) = (self.key("CLOTHO_TOKEN"), Box::new(move |text: &str| voice.warn(text)));
        Client::new(client::Settings { url: url.into(), token, patience, interrupt, warn })
            .map_err(AppError::Input)
    }
}

impl From<ApiError> for AppError {
    fn from(error: ApiError) -> Self {
        match error {
            ApiError::Interrupted => clotho_core::BackendError::Interrupted.into(),
            other => Self::Failed(other.to_string()),
        }
    }
}
