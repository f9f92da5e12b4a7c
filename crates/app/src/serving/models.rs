//! Which model a name stands for, and which are kept in memory.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use clotho_engine::{Adapter, AdapterConfig};

use super::worker::Worker;
use super::{Model, Options, Refusal};
use crate::home::is_plain_name;
use crate::models::Located;
use crate::{App, Result};

/// Marks a name as ours, whatever the upstream offers.
const PREFIX: &str = "clotho/";
const LIVE: &str = "live";
const MOST_GUESTS: usize = 4;

/// The model that `--model` names, and a few guests that requests have named. Those with one base
/// model share it, and at most one base model is kept besides that of `--model`.
///
/// A reply holds on to its own weights, so a model can be replaced or let go while it is answering.
pub struct Models {
    app: Arc<App>,
    options: Options,
    host: Option<Arc<Model>>,
    /// Most recently used last.
    guests: Mutex<Vec<(Guest, Arc<Model>)>>,
    /// Held apart from `guests`, so that loading one holds up none of the others.
    loading: Mutex<()>,
}

#[derive(PartialEq)]
enum Guest {
    Live,
    /// The time tells an adapter from an earlier one of that name.
    Adapter {
        name: String,
        written: SystemTime,
    },
}

impl Models {
    /// Loads `--model`, if there is one.
    pub fn open(app: &Arc<App>, options: &Options) -> Result<Self> {
        let (guests, loading) = Default::default();
        let mut models = Self { app: Arc::clone(app), options: options.clone(), host: None, guests, loading };
        if let Some(given) = &options.model {
            let (given, located) = (given.as_str(), app.locate(given)?);
            let name = match models.guest(given) {
                Some(guest) => guest.name(&located),
                None => given.to_owned(),
            };
            models.host = Some(models.load(name, located)?);
        }
        Ok(models)
    }

    /// Whether `name` is one of ours, and not to be put to an upstream.
    pub fn claims(&self, name: &str) -> bool {
        name.starts_with(PREFIX) || self.is_host(name)
    }

    /// Every name that can be asked for, with the context of `--model`, which is first.
    pub fn list(&self) -> Vec<(String, Option<usize>)> {
        let adapters = self.app.adapters().inspect_err(|error| self.app.warn(error.to_string()));
        let names = adapters.into_iter().flatten().map(|adapter| adapter.name).chain([LIVE.to_owned()]);
        let guests = names.map(|name| format!("{PREFIX}{name}")).filter(|name| !self.is_host(name));
        let host = self.host.iter().map(|host| (host.name().to_owned(), Some(host.context())));
        host.chain(guests.map(|name| (name, None))).collect()
    }

    /// Any name that is not a guest's gets `--model`. This blocks while a guest is loaded.
    pub fn get(&self, name: &str) -> Result<Arc<Model>, Refusal> {
        let unknown = || Refusal::NoModel(name.to_owned());
        let Some(short) = name.strip_prefix(PREFIX).filter(|_| !self.is_host(name)) else {
            return self.host.clone().ok_or_else(unknown);
        };
        let guest = self.guest(short).ok_or_else(unknown)?;
        if let Some(model) = self.kept(&guest) {
            return Ok(model);
        }
        let _alone = lock(&self.loading);
        match self.kept(&guest) {
            Some(model) => Ok(model),
            None => Ok(self.admit(guest)?),
        }
    }

    fn is_host(&self, name: &str) -> bool {
        self.options.model.as_deref() == Some(name)
            || self.host.as_ref().is_some_and(|host| host.name() == name)
    }

    /// A client's words reach no folder but an adapter's, and no hub id but that of its base model.
    fn guest(&self, name: &str) -> Option<Guest> {
        if name == LIVE {
            return Some(Guest::Live);
        }
        let dir = is_plain_name(name).then(|| self.app.home.adapters().join(name))?;
        let times =
            AdapterConfig::FILES.iter().filter_map(|file| dir.join(file).metadata().ok()?.modified().ok());
        Some(Guest::Adapter { name: name.to_owned(), written: times.max()? })
    }

    fn kept(&self, guest: &Guest) -> Option<Arc<Model>> {
        let mut guests = lock(&self.guests);
        let index = guests.iter().position(|(kept, _)| kept == guest)?;
        guests[index..].rotate_left(1);
        guests.last().map(|(_, model)| Arc::clone(model))
    }

    fn admit(&self, guest: Guest) -> Result<Arc<Model>> {
        let located = match &guest {
            Guest::Live => self.app.locate(LIVE)?,
            Guest::Adapter { name, .. } => {
                let dir = self.app.home.adapters().join(name);
                self.app.locate_exactly(&AdapterConfig::load(&dir)?.base, Some(&dir))?
            }
        };
        let model = self.load(guest.name(&located), located)?;
        let mut guests = lock(&self.guests);
        if guests.len() == MOST_GUESTS {
            guests.remove(0);
        }
        guests.push((guest, Arc::clone(&model)));
        Ok(model)
    }

    fn load(&self, name: String, located: Located) -> Result<Arc<Model>> {
        let adapter =
            located.adapter.as_ref().map(|(dir, _)| Adapter::load(dir, &located.config, 0)).transpose()?;
        let mut guests = lock(&self.guests);
        let mut kept = self.host.iter().chain(guests.iter().map(|(_, model)| model));
        let shared =
            kept.find(|model| model.worker.base == located.base).map(|model| Arc::clone(&model.worker));
        if shared.is_none() {
            let host = self.host.as_ref().map(|host| &host.worker.base);
            guests.retain(|(_, model)| Some(&model.worker.base) == host);
        }
        drop(guests);
        let worker = match shared {
            Some(worker) => worker,
            None => Arc::new(Worker::open(&self.app, located, &self.options)?),
        };
        Ok(Arc::new(Model::new(name, worker, adapter)))
    }
}

impl Guest {
    /// What replies say that they came from. `live` is a role, so it gives way to whatever plays it.
    fn name(&self, located: &Located) -> String {
        match self {
            Self::Live => located.base.name.clone(),
            Self::Adapter { name, .. } => format!("{PREFIX}{name}"),
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
