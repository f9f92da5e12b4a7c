//! Which model a name stands for, and which are kept in memory.

use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use clotho_engine::{Adapter, AdapterConfig};

use super::worker::Worker;
use super::{Model, Options, Refusal};
use crate::gate::missing_live;
use crate::home::is_plain_name;
use crate::models::Located;
use crate::{App, Result, lock};

/// Marks a name as ours, whatever the upstream offers.
const PREFIX: &str = "clotho/";
const LIVE: &str = "live";
const MOST_GUESTS: usize = 4;

/// The model that `--model` names, and a few guests that requests have named. Those with one base
/// model share it, and at most one base model is kept besides that of `--model`.
///
/// A reply holds on to its own weights, so a model can be replaced or let go while it is answering.
pub struct Models {
    pub(super) app: Arc<App>,
    pub(super) options: Options,
    /// With `--model live`, the last that played that role.
    host: Mutex<Option<Arc<Model>>>,
    /// Most recently used last.
    guests: Mutex<Vec<(Guest, Arc<Model>)>>,
    /// Held apart from `guests`, so that loading one holds up none of the others.
    loading: Mutex<()>,
    /// Why the live model last failed to load, so that it is said once.
    trouble: Mutex<Option<String>>,
}

#[derive(PartialEq)]
enum Guest {
    /// The live model, when no promotion stands.
    Base(String),
    /// The time tells an adapter from an earlier one of that name.
    Adapter { name: String, written: SystemTime },
}

impl Models {
    /// Loads `--model`, if there is one.
    pub fn open(app: &Arc<App>, options: &Options) -> Result<Self> {
        let (host, guests, loading, trouble) = Default::default();
        let models = Self { app: Arc::clone(app), options: options.clone(), host, guests, loading, trouble };
        let host = match options.model.as_deref() {
            None => return Ok(models),
            Some(LIVE) => models.live()?,
            Some(given) if models.adapter(given).is_some() => {
                models.load(format!("{PREFIX}{given}"), app.locate(given)?)?
            }
            Some(given) => models.load(given.to_owned(), app.locate(given)?)?,
        };
        *lock(&models.host) = Some(host);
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
        let host = self.host_name().zip(self.host()).map(|(name, host)| (name, Some(host.context())));
        host.into_iter().chain(guests.map(|name| (name, None))).collect()
    }

    /// Any name that is not a guest's gets `--model`. This blocks while a model is loaded, so the first
    /// request after a promotion has the new one.
    pub fn get(&self, name: &str) -> Result<Arc<Model>, Refusal> {
        let unknown = || Refusal::NoModel(name.to_owned());
        match name.strip_prefix(PREFIX).filter(|_| !self.is_host(name)) {
            None if self.follows() => self.follow().ok_or_else(unknown),
            None => self.host().ok_or_else(unknown),
            Some(LIVE) => Ok(self.live()?),
            Some(short) => Ok(self.summon(self.adapter(short).ok_or_else(unknown)?)?),
        }
    }

    pub(super) fn host(&self) -> Option<Arc<Model>> {
        lock(&self.host).clone()
    }

    fn follows(&self) -> bool {
        self.options.model.as_deref() == Some(LIVE)
    }

    /// An agent keeps the name that it found in the list, so that must be the role's and not the player's.
    fn host_name(&self) -> Option<String> {
        if self.follows() { Some(format!("{PREFIX}{LIVE}")) } else { Some(self.host()?.name().to_owned()) }
    }

    fn is_host(&self, name: &str) -> bool {
        self.options.model.as_deref() == Some(name) || self.host_name().as_deref() == Some(name)
    }

    /// If the live model cannot be loaded, the one before it goes on answering.
    fn follow(&self) -> Option<Arc<Model>> {
        let live = self.live().map_err(|error| error.to_string());
        let earlier = std::mem::replace(&mut *lock(&self.trouble), live.as_ref().err().cloned());
        match live {
            Ok(model) => return Some(Arc::clone(lock(&self.host).insert(model))),
            Err(why) if earlier.as_ref() != Some(&why) => {
                self.app.warn(format!("the live model cannot be loaded, so the last one goes on: {why}"));
            }
            Err(_) => {}
        }
        self.host()
    }

    fn live(&self) -> Result<Arc<Model>> {
        let live = self.app.live()?;
        self.summon(match live.adapter {
            None => Guest::Base(live.base_model),
            Some(name) => self.adapter(&name).ok_or_else(|| missing_live(&name))?,
        })
    }

    /// A client's words reach no folder but an adapter's, and no hub id but that of its base model.
    fn adapter(&self, name: &str) -> Option<Guest> {
        let dir = is_plain_name(name).then(|| self.app.home.adapters().join(name))?;
        let times =
            AdapterConfig::FILES.iter().filter_map(|file| dir.join(file).metadata().ok()?.modified().ok());
        Some(Guest::Adapter { name: name.to_owned(), written: times.max()? })
    }

    fn summon(&self, guest: Guest) -> Result<Arc<Model>> {
        if let Some(model) = self.kept(&guest) {
            return Ok(model);
        }
        let _alone = lock(&self.loading);
        self.kept(&guest).map_or_else(|| self.admit(guest), Ok)
    }

    fn kept(&self, guest: &Guest) -> Option<Arc<Model>> {
        let mut guests = lock(&self.guests);
        let index = guests.iter().position(|(kept, _)| kept == guest)?;
        guests[index..].rotate_left(1);
        guests.last().map(|(_, model)| Arc::clone(model))
    }

    fn admit(&self, guest: Guest) -> Result<Arc<Model>> {
        let (name, located) = match &guest {
            Guest::Base(name) => (name.clone(), self.app.locate(name)?),
            Guest::Adapter { name, .. } => {
                let dir = self.app.home.adapters().join(name);
                (
                    format!("{PREFIX}{name}"),
                    self.app.locate_exactly(&AdapterConfig::load(&dir)?.base, Some(&dir))?,
                )
            }
        };
        let model = self.load(name, located)?;
        let mut guests = lock(&self.guests);
        if guests.len() == MOST_GUESTS {
            guests.remove(0);
        }
        guests.push((guest, Arc::clone(&model)));
        Ok(model)
    }

    fn load(&self, name: String, located: Located) -> Result<Arc<Model>> {
        let adapter = located.adapter.as_ref().map(|_| name.strip_prefix(PREFIX).unwrap_or(&name).to_owned());
        if self.app.runs_on_tinker(&located, self.options.backend)? {
            let worker = Worker::on_tinker(&self.app, located, &self.options)?;
            return Ok(Arc::new(Model::new(name, Arc::new(worker), adapter, None)));
        }
        located.check_runs_here()?;
        let weights =
            located.adapter.as_ref().map(|(dir, _)| Adapter::load(dir, &located.config, 0)).transpose()?;
        let (host, mut guests) = (self.host(), lock(&self.guests));
        let kept = host.iter().chain(guests.iter().map(|(_, model)| model));
        let mut kept = kept.filter(|model| model.worker.resident.is_some());
        let shared =
            kept.find(|model| model.worker.base == located.base).map(|model| Arc::clone(&model.worker));
        if shared.is_none() {
            let host = host.as_ref().map(|host| &host.worker.base);
            guests.retain(|(_, model)| Some(&model.worker.base) == host);
        }
        drop(guests);
        let worker = match shared {
            Some(worker) => worker,
            None => Arc::new(Worker::open(&self.app, located, &self.options)?),
        };
        Ok(Arc::new(Model::new(name, worker, adapter, weights)))
    }
}
