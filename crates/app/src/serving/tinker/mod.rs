//! The Tinker API, answered by the local engine.
//!
//! There is one base model, that of `--model`. Each model that a client makes is an adapter on it, with a
//! thread that takes its requests in order. Samples go through the worker that answers chats.

mod catalogue;
mod futures;
mod learner;
mod losses;
mod queue;
mod sampling;
mod shelf;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use clotho_core::TurnId;
use clotho_remote::tinker::wire::{CreateModel, Kind, LoadWeights, OptimStep, Pass, Path, Save, Turn};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use self::futures::Futures;
pub use self::futures::Outcome;
use self::learner::{Learner, Workshop};
use self::queue::Queue;
use self::sampling::Samplers;
use self::shelf::{Run, Shelf};
use super::{Models, Refusal};
use crate::lock;
use crate::{AppError, Result};

/// Each holds an adapter, its optimiser's state and the activations of a pass.
const MOST_MODELS: usize = 8;
/// Clients report every ten seconds. One that has been silent for this long makes way for new ones.
const ABANDONED: Duration = Duration::from_secs(120);

pub struct Service {
    workshop: Workshop,
    shelf: Shelf,
    futures: Arc<Futures>,
    state: Mutex<State>,
    /// Scores prompts for samplers.
    scorer: OnceLock<Queue>,
}

#[derive(Default)]
struct State {
    /// When each was last heard from.
    sessions: HashMap<String, Instant>,
    models: HashMap<String, (Run, Queue)>,
    samplers: Samplers,
}

impl Service {
    /// `None` unless `--model` runs on this machine.
    pub fn open(models: &Models) -> Option<Arc<Self>> {
        let workshop = Workshop::new(models.host()?.worker.clone(), &models.options)?;
        let shelf = Shelf::new(models.app.home.root().join("tinker"));
        let (futures, state, scorer) = Default::default();
        Some(Arc::new(Self { workshop, shelf, futures, state, scorer }))
    }

    /// Those of `post`.
    pub const POSTS: [&str; 16] = [
        "client/config",
        "client/dynamic_config",
        "telemetry",
        "create_session",
        "session_heartbeat",
        "create_model",
        "unload_model",
        "get_info",
        "weights_info",
        "load_weights",
        "optim_step",
        "save_weights",
        "save_weights_for_sampler",
        "save_weights_external",
        "create_sampling_session",
        "asample",
    ];

    /// Every route that takes JSON and gives JSON. This may block for as long as an adapter takes to load.
    pub fn post(self: &Arc<Self>, route: &str, body: Value) -> Result<Value, Refusal> {
        let text =
            |key: &str| body[key].as_str().ok_or_else(|| AppError::Input(format!("`{key}` is missing")));
        if let Some(kind) = Kind::ALL.into_iter().find(|kind| kind.route() == route) {
            let service = Arc::clone(self);
            return Ok(self.enqueue(read(&body)?, move |learner| service.save(learner, kind, read(&body)?))?);
        }
        Ok(match route {
            // The SDK ignores this one. Our own client would otherwise shorten its seeds.
            "client/config" => json!({ "seed_bits": 64 }),
            "telemetry" => json!({ "status": "accepted" }),
            "create_session" => json!({ "session_id": self.create_session() }),
            "session_heartbeat" => self.state().hear(text("session_id")?).map(|()| json!({}))?,
            "create_model" => self.create_model(read(&body)?, None)?,
            "load_weights" if body["model_id"].is_null() => {
                self.create_model(read(&body)?, Some(read(&body)?))?
            }
            "load_weights" => {
                let service = Arc::clone(self);
                self.enqueue(read(&body)?, move |learner| service.load(learner, &read(&body)?))?
            }
            "optim_step" => self.enqueue(read(&body)?, move |learner| {
                learner.step(&read::<OptimStep>(&body)?.adam_params.into())
            })?,
            "unload_model" => {
                let id = text("model_id")?;
                self.state().models.remove(id);
                self.futures.settled(&format!("{id}:unload"), json!({ "model_id": id }))
            }
            "get_info" => self.model_info(text("model_id")?)?,
            "weights_info" => self.weights_info(&parse(text("tinker_path")?)?)?,
            "create_sampling_session" => self.create_sampler(read(&body)?)?,
            "asample" => self.sample(read(&body)?)?,
            _ => json!({}),
        })
    }

    pub fn forward_backward(&self, protobuf: &[u8]) -> Result<Value> {
        let (turn, pass) = Pass::decode(protobuf).map_err(AppError::Input)?;
        self.enqueue(turn, move |learner| learner.pass(&pass.map_err(AppError::Input)?))
    }

    /// Has `tell` called with a request's outcome, when there is one. If that has expired, `tell` is dropped.
    pub fn watch(&self, request_id: &str, tell: impl FnOnce(Arc<Outcome>) + Send + 'static) {
        self.futures.watch(request_id, Box::new(tell));
    }

    /// Frees its models and samplers. Checkpoints stay.
    pub fn finish(&self, session: &str) {
        self.state().end(session);
    }

    fn create_session(&self) -> String {
        let (id, mut state) = (format!("{:016x}", TurnId::fresh().0), self.state());
        let silent = state.sessions.iter().filter(|(_, heard)| heard.elapsed() > ABANDONED);
        Vec::from_iter(silent.map(|(id, _)| id.clone())).iter().for_each(|id| state.end(id));
        state.sessions.insert(id.clone(), Instant::now());
        id
    }

    fn create_model(&self, request: CreateModel, load: Option<LoadWeights>) -> Result<Value> {
        // The SDK works this id out for itself.
        let id = format!("{}:train:{}", request.session_id, request.model_seq_id);
        let mut state = self.state();
        state.hear(&request.session_id)?;
        request.base_model.iter().try_for_each(|name| self.workshop.check_name(name))?;
        if let Some(other) = request.optimizer_config.filter(|config| config["type"] != "adamw") {
            return Err(AppError::Input(format!("the optimiser is {other}, and this server has only adamw")));
        }
        if !state.models.contains_key(&id) {
            if state.models.len() >= MOST_MODELS {
                return Err(AppError::Input(format!(
                    "this server already has {MOST_MODELS} models in training; end a script that has some, or \
                     wait two minutes if one was killed"
                )));
            }
            let mut learner = match (load, request.lora_config) {
                (Some(load), _) => self.restore(&id, &load)?,
                (None, Some(lora)) => self.workshop.learner(&id, lora, None)?,
                (None, None) => {
                    return Err(AppError::Input("only LoRA can be trained; give `lora_config`".into()));
                }
            };
            learner.run.user_metadata = request.user_metadata;
            state.models.insert(id.clone(), (learner.run.clone(), Queue::start(learner)?));
        }
        Ok(self.futures.settled(&format!("{id}:0"), json!({ "model_id": id })))
    }

    /// A request that comes again under the same number is the same request.
    fn enqueue(
        &self,
        Turn { model_id, seq_id }: Turn,
        work: impl FnOnce(&mut Learner) -> Result<Outcome> + Send + 'static,
    ) -> Result<Value> {
        let state = self.state();
        let (_, queue) = state.models.get(&model_id).ok_or_else(|| no_model(&model_id))?;
        let id = format!("{model_id}:{}", seq_id.unwrap_or_else(|| TurnId::fresh().0.cast_unsigned()));
        if let Some(promise) = self.futures.promise(&id) {
            queue.push(seq_id, promise, work);
        }
        Ok(json!({ "request_id": id, "model_id": model_id }))
    }

    fn restore(&self, id: &str, LoadWeights { path, optimizer }: &LoadWeights) -> Result<Learner> {
        let path = parse(path)?;
        if *optimizer && path.kind() != Kind::Training {
            return Err(AppError::Input(format!(
                "{path} has no optimiser state; save_state makes one that has"
            )));
        }
        let (dir, run) = self.shelf.find(&path)?;
        self.workshop.check_name(&run.base_model)?;
        self.workshop.learner(id, run.lora, Some((&dir, *optimizer)))
    }

    fn load(&self, learner: &mut Learner, load: &LoadWeights) -> Result<Outcome> {
        let mut loaded = self.restore(&learner.id, load)?;
        let (saved, own) = (loaded.run.lora.rank, learner.run.lora.rank);
        if saved != own {
            return Err(AppError::Input(format!("{} has rank {saved}, and this model has {own}", load.path)));
        }
        loaded.run.user_metadata = learner.run.user_metadata.take();
        *learner = loaded;
        Ok(Outcome::Json(json!({ "path": load.path })))
    }

    fn save(&self, learner: &Learner, kind: Kind, save: Save) -> Result<Outcome> {
        if save.kind.as_ref().is_some_and(|kind| kind != "snapshot") {
            return Err(AppError::Input(
                "this server's samplers are snapshots, and cannot be updated in flight".into(),
            ));
        }
        Ok(Outcome::Json(match (save.name, save.sampling_session_seq_id) {
            (Some(name), _) => {
                let path = Path::new(&learner.id, kind, &name).map_err(AppError::Input)?;
                self.shelf.put(&path, &learner.run, save.overwrite, |dir| learner.save(kind, dir))?;
                json!({ "path": path.to_string() })
            }
            (None, Some(number)) if kind == Kind::Sampler => {
                let id = sampling::id(session_of(&learner.id), number);
                self.state().samplers.add(&id, None, learner.adapter());
                json!({ "sampling_session_id": id })
            }
            _ => return Err(AppError::Input("`path` is missing; give the checkpoint a name".into())),
        }))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}

impl State {
    fn hear(&mut self, session: &str) -> Result<()> {
        let heard = self.sessions.get_mut(session).ok_or_else(|| {
            AppError::Missing(format!(
                "the session {session} has ended, or the server has restarted; open another"
            ))
        })?;
        *heard = Instant::now();
        Ok(())
    }

    fn end(&mut self, session: &str) {
        self.sessions.remove(session);
        self.models.retain(|id, _| session_of(id) != session);
        self.samplers.retain(|id| session_of(id) != session);
    }
}

/// Of a model or a sampler.
fn session_of(id: &str) -> &str {
    id.split(':').next().unwrap_or(id)
}

fn no_model(id: &str) -> AppError {
    AppError::Missing(format!("there is no model {id}: its session has ended, or the server has restarted"))
}

fn read<T: DeserializeOwned>(body: &Value) -> Result<T> {
    T::deserialize(body).map_err(|error| AppError::Input(format!("cannot read the request: {error}")))
}

fn parse(path: &str) -> Result<Path> {
    path.parse().map_err(AppError::Input)
}
