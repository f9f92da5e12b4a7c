//! Clotho's workflows. Each command is a method of [`App`], which takes plain values, reports
//! [`Event`]s as it goes, and returns something that serialises to the command's JSON.

mod adapters;
mod adopting;
mod archive;
pub mod batch;
pub mod comparing;
pub mod compressing;
mod config;
mod configuring;
mod corpus;
mod course;
pub mod delivering;
mod doctor;
mod dotenv;
pub mod environments;
mod erasing;
mod error;
mod evaluation;
mod event;
pub mod exporting;
pub mod feeding;
mod files;
pub mod gate;
mod home;
mod html;
pub mod importing;
pub mod improving;
pub mod judging;
mod machine;
mod models;
pub mod packaging;
mod player;
mod preset;
pub mod processing;
pub mod queue;
mod recorder;
pub mod reporting;
mod rewarding;
mod runs;
mod services;
pub mod serving;
mod settings;
pub mod skills;
mod task;
mod tinker;
pub mod toolkit;
mod tracking;
mod training;
mod voice;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

pub use adapters::AdapterInfo;
pub use adopting::Removed;
pub use archive::Archive;
pub use clotho_agent::sandbox::supervise_if_asked;
pub use clotho_core::Interrupt;
use clotho_core::Redactor;
pub use clotho_datasets::read_text_from;
pub use clotho_envs::{RewardName, Rule};
use clotho_remote::Hub;
pub use clotho_store::{Added, Agreement, Facets, Feedback, Filter, Forgotten, Listing, Pair, Rated};
pub use clotho_train::{Metrics, Objective, Score};
pub use config::Overrides;
pub use configuring::Configuration;
pub use corpus::{Census, Lineage, Stock};
pub use doctor::{Check, Finding};
pub use erasing::{Affected, Erased};
pub use error::AppError;
pub use evaluation::{Evaluation, Example};
pub use event::Event;
use home::Home;
pub use recorder::{Health, Recorder};
pub use rewarding::Teacher;
pub use runs::{Detached, Log, Logs, RunDetail, RunInfo, Status};
use serde_json::Value;
pub use services::Remote;
pub use tracking::Synced;
pub use training::{Assignment, Trained};
use voice::Voice;

type Result<T, E = AppError> = std::result::Result<T, E>;

type Observer = Arc<dyn Fn(Event<'_>) + Send + Sync>;

pub struct App {
    home: Home,
    keys: HashMap<String, String>,
    redactor: OnceLock<Arc<Redactor>>,
    hub: Hub,
    interrupt: Interrupt,
    listen: Option<feeding::Listen>,
    observer: Observer,
    /// Is told what concerns a trajectory API, in place of the other.
    api_observer: Option<Observer>,
}

impl App {
    /// Finds the user's home and keys. Nothing is created until a command needs it.
    pub fn open(interrupt: Interrupt, observer: impl Fn(Event<'_>) + Send + Sync + 'static) -> Result<Self> {
        let (home, observer) = (Home::locate()?, Arc::new(observer));
        let keys = home.keys();
        let downloads = Arc::clone(&observer);
        let hub = Hub::from_env(|name| std::env::var(name).ok().or_else(|| keys.get(name).cloned()))
            .interrupt(interrupt.clone())
            .on_progress(move |it| {
                downloads(Event::Downloading { file: &it.file, done: it.done, total: it.total })
            });
        Ok(Self {
            home,
            keys,
            redactor: OnceLock::new(),
            hub,
            interrupt,
            listen: None,
            observer,
            api_observer: None,
        })
    }

    /// The same home and keys, for work that is stopped or watched on its own.
    fn apart(&self, interrupt: Interrupt, observer: Observer) -> Self {
        Self {
            home: self.home.clone(),
            keys: self.keys.clone(),
            redactor: self.redactor.clone(),
            hub: self.hub.clone().interrupt(interrupt.clone()),
            listen: self.listen,
            interrupt,
            observer,
            api_observer: None,
        }
    }

    /// With the keys as they are now, for a process that outlives a `config set`.
    fn refreshed(&self) -> Self {
        let apart = self.apart(self.interrupt.clone(), Arc::clone(&self.observer));
        Self { keys: self.home.keys(), redactor: OnceLock::new(), ..apart }
    }

    /// From the environment, or else from a `.env` file.
    pub fn key(&self, name: &str) -> Option<String> {
        std::env::var(name).ok().or_else(|| self.keys.get(name).cloned()).filter(|key| !key.is_empty())
    }

    /// Raised by Ctrl-C.
    pub fn interrupt(&self) -> &Interrupt {
        &self.interrupt
    }

    pub fn tell(&self, event: Event<'_>) {
        (self.observer)(event);
    }

    pub fn warn(&self, text: impl AsRef<str>) {
        self.tell(Event::Warning(&self.redacted(text.as_ref())));
    }

    /// For a warning or an error, which may quote the user's text and end up in a log.
    pub fn redacted(&self, text: &str) -> String {
        self.redactor().map_or_else(|_| text.into(), |redactor| redactor.text(text).into())
    }

    fn redacted_json(&self, json: &Value) -> Value {
        self.redacted(&json.to_string()).parse().unwrap_or_else(|_| Redactor::PLACEHOLDER.into())
    }

    /// The records that could be read. One that cannot is reported, and does not hide the others.
    fn readable<T>(&self, records: impl Iterator<Item = Result<T>>) -> Vec<T> {
        records.filter_map(|record| record.inspect_err(|error| self.warn(error.to_string())).ok()).collect()
    }
}

/// A panic on another thread leaves what it held usable.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
