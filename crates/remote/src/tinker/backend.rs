//! [`Backend`] on a Tinker server. Nothing is made there until it is needed.

use std::cell::{OnceCell, RefCell};
use std::collections::VecDeque;
use std::fs;
use std::path::Path as Folder;
use std::sync::Arc;

use clotho_core::{
    Adam, Backend, BackendError, Datum, Loss, LossForm, Sample, SampleRequest, Scored, Weights,
};
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::client::{Future, Request};
use super::download::{CONFIG, unwritten};
use super::trainer::Trainer;
use super::wire::{ALPHA, Kind, LoadWeights, Lora, Passed, Path};
use super::{Result, Sampler, Session, TinkerError, lesson};

/// Checkpoints that stay on the server. The latest may never come to be recorded on our side.
const KEPT: usize = 2;

#[derive(Clone, Debug)]
pub struct Spec {
    pub base: String,
    /// For the record: the server has what it has.
    pub revision: Option<String>,
    pub lora: Lora,
    /// The weights to start from, if not the base model's.
    pub start: Option<String>,
}

/// In the folder of a checkpoint or an adapter: where it is on the server.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stub {
    format: u64,
    /// With the optimiser's state.
    pub path: String,
    pub lora: Lora,
}

pub struct Tinker {
    trainer: OnceCell<Trainer>,
    /// The starting policy, once `trainer` has left it.
    reference: OnceCell<Trainer>,
    session: Arc<Session>,
    spec: Spec,
    /// What `trainer` is to load, in place of the start.
    checkpoint: Option<String>,
    has_moved: bool,
    /// Of the current weights.
    sampler: Option<Sampler>,
    coming_sampler: Option<Future>,
    planned: Option<Adam>,
    sent: Option<SentStep>,
    /// The latest scores under the current weights, which a loss is about to ask for again.
    scored: Option<(Vec<Datum>, Vec<Vec<f32>>)>,
    saved: RefCell<VecDeque<Path>>,
}

struct SentStep {
    step: Future,
    sampler: Option<Future>,
}

impl Stub {
    const FILE: &str = "tinker.json";
    const FORMAT: u64 = 1;

    /// `None` for a folder that no Tinker server had a part in.
    pub fn read(dir: &Folder) -> Result<Option<Self>> {
        let file = dir.join(Self::FILE);
        if !file.exists() {
            return Ok(None);
        }
        let refuse = |why: String| TinkerError::Input(format!("{} {why}", file.display()));
        let bytes = fs::read(&file).map_err(|error| refuse(format!("cannot be read: {error}")))?;
        match serde_json::from_slice(&bytes) {
            Ok(Self { format, .. }) if format > Self::FORMAT => {
                Err(refuse(format!("has format {format}; upgrade Clotho")))
            }
            Ok(stub) => Ok(Some(stub)),
            Err(error) => Err(refuse(format!("is damaged ({error}); restore it"))),
        }
    }

    fn write(path: &Path, lora: Lora, dir: &Folder) -> Result<()> {
        let (file, stub) =
            (dir.join(Self::FILE), Self { format: Self::FORMAT, path: path.to_string(), lora });
        fs::write(&file, format!("{:#}\n", json!(stub))).map_err(unwritten(&file))
    }
}

impl Tinker {
    pub fn new(session: Arc<Session>, spec: Spec) -> Self {
        Self {
            trainer: OnceCell::new(),
            reference: OnceCell::new(),
            session,
            spec,
            checkpoint: None,
            has_moved: false,
            sampler: None,
            coming_sampler: None,
            planned: None,
            sent: None,
            scored: None,
            saved: RefCell::default(),
        }
    }

    /// At its start again, in a new session.
    pub fn reopened(&self) -> Result<Self> {
        Ok(Self::new(Session::open(self.session.client.settings.clone())?, self.spec.clone()))
    }

    /// Of the weights as they are now. SkyRL can sample only from a model that it holds, so even a
    /// finished adapter is loaded into one.
    pub fn sampler(&mut self) -> Result<Sampler> {
        let is_base = self.trainer.get().is_none() && self.spec.start.is_none() && !self.has_moved;
        let sampler = match (self.sampler.take(), self.coming_sampler.take()) {
            (Some(sampler), _) => sampler,
            (None, Some(future)) => self.trainer()?.await_sampler(&future)?,
            (None, None) if is_base => Sampler::of_base(&self.session, &self.spec.base)?,
            (None, None) => self.trainer()?.await_sampler(&self.trainer()?.submit_sampler()?)?,
        };
        Ok(self.sampler.insert(sampler).clone())
    }

    /// Writes the current weights into a folder, in PEFT's format.
    pub(super) fn download(&self, dir: &Folder) -> Result<()> {
        let (Spec { base, revision, .. }, trainer) = (&self.spec, self.trainer()?);
        let fetch = |kind| self.session.fetch(&trainer.save(kind)?, (base, revision.as_deref()), dir);
        match fetch(Kind::Sampler) {
            // Newer servers have external weights in place of archives.
            Err(TinkerError::Refused { .. }) => fetch(Kind::External),
            fetched => fetched,
        }
    }

    fn trainer(&self) -> Result<&Trainer> {
        self.made(&self.trainer, self.checkpoint.as_ref())
    }

    fn made<'a>(&self, cell: &'a OnceCell<Trainer>, checkpoint: Option<&String>) -> Result<&'a Trainer> {
        if let Some(trainer) = cell.get() {
            return Ok(trainer);
        }
        let path = checkpoint.or(self.spec.start.as_ref());
        let load = path.map(|path| LoadWeights { path: path.clone(), optimizer: checkpoint.is_some() });
        let trainer = Trainer::create(&self.session, &self.spec.base, self.spec.lora, load.as_ref());
        let trainer = trainer.map_err(|error| match (error, path) {
            (TinkerError::Refused { status: 404, message }, Some(path)) => TinkerError::Input(format!(
                "{message}. Check that TINKER_BASE_URL is the server that saved {path}"
            )),
            (error, _) => error,
        })?;
        Ok(cell.get_or_init(|| trainer))
    }

    /// If these weights were sampled from, the next will be too, and are asked for at once.
    fn send_step(&self, adam: &Adam) -> Result<SentStep> {
        let trainer = self.trainer()?;
        let step = trainer.submit_step(adam)?;
        Ok(SentStep { step, sampler: self.sampler.as_ref().map(|_| trainer.submit_sampler()).transpose()? })
    }

    fn logprobs(&self, data: &[Datum], results: Vec<Passed>) -> Result<Vec<Vec<f32>>, BackendError> {
        let logprobs = lesson::logprobs(data, results).map_err(|why| self.session.client.garbled(&why))?;
        finite(logprobs, "the model's output")
    }
}

impl Backend for Tinker {
    fn sample(&mut self, requests: &[SampleRequest]) -> Result<Vec<Sample>, BackendError> {
        Ok(self.sampler()?.sample_all(requests)?)
    }

    fn score(&mut self, data: &[Datum], weights: Weights) -> Result<Vec<Vec<f32>>, BackendError> {
        check(data)?;
        let is_current = weights == Weights::Current || !self.has_moved;
        if let Some((_, logprobs)) = self.scored.as_ref().filter(|(known, _)| is_current && known == data) {
            return Ok(logprobs.clone());
        }
        let trainer = if is_current { self.trainer()? } else { self.made(&self.reference, None)? };
        let logprobs =
            self.logprobs(data, trainer.await_forward(trainer.submit_pass(lesson::forward(data))?)?)?;
        if is_current {
            self.scored = Some((data.to_vec(), logprobs.clone()));
        }
        Ok(logprobs)
    }

    fn forward_backward(&mut self, data: &[Datum], loss: &dyn Loss) -> Result<Vec<Scored>, BackendError> {
        assert!(self.sent.is_none(), "a planned step follows its pass");
        check(data)?;
        let habits = self.trainer()?.habits();
        let pass = match loss.form() {
            Some(LossForm::Clipped { bounds, data: weighed }) => {
                lesson::clipped(data, &weighed, bounds, habits)
            }
            form => {
                let logprobs = match form {
                    Some(_) => data.iter().map(|datum| vec![0.0; datum.targets.len()]).collect(),
                    None => self.score(data, Weights::Current)?,
                };
                let slopes = logprobs.iter().enumerate().map(|(index, it)| loss.of(index, it).gradient);
                lesson::linear(data, &finite(slopes.collect(), "the gradient")?, habits)
            }
        };
        let futures = self.trainer()?.submit_pass(pass)?;
        self.sent = self.planned.take().map(|adam| self.send_step(&adam)).transpose()?;
        let logprobs = self.logprobs(data, self.trainer()?.await_backward(&futures)?)?;
        let scored = logprobs.into_iter().enumerate().map(|(index, logprobs)| Scored {
            loss: loss.of(index, &logprobs).value,
            logprobs,
            ..Scored::default()
        });
        Ok(scored.collect())
    }

    fn plan_step(&mut self, adam: &Adam) {
        self.planned = Some(*adam);
    }

    fn step(&mut self, adam: &Adam) -> Result<f32, BackendError> {
        let SentStep { step, sampler } = self.sent.take().map_or_else(|| self.send_step(adam), Ok)?;
        (self.has_moved, self.scored, self.sampler, self.coming_sampler) = (true, None, None, sampler);
        match self.trainer()?.await_step(&step)? {
            Some(norm) if !norm.is_finite() => Err(BackendError::NotFinite("the gradient")),
            norm => Ok(norm.unwrap_or(f32::NAN)),
        }
    }

    fn save_adapter(&self, dir: &Folder) -> Result<(), BackendError> {
        self.download(dir)?;
        Ok(Stub::write(&self.trainer()?.save(Kind::Training)?, self.spec.lora, dir)?)
    }

    /// The weights stay on the server. The folder says enough to be named as a model.
    fn save_state(&self, dir: &Folder) -> Result<(), BackendError> {
        let (Spec { base, revision, lora, .. }, path) = (&self.spec, self.trainer()?.save(Kind::Training)?);
        Stub::write(&path, *lora, dir)?;
        let config = json!({ "base_model_name_or_path": base, "revision": revision, "r": lora.rank, "lora_alpha": ALPHA });
        fs::write(dir.join(CONFIG), format!("{config:#}\n")).map_err(unwritten(dir))?;
        let mut saved = self.saved.borrow_mut();
        saved.push_back(path);
        let excess = saved.len().saturating_sub(KEPT);
        for old in saved.drain(..excess) {
            let route = format!("training_runs/{}/checkpoints/{}", old.model(), old.id());
            self.session.client.mention(Request::new(Method::DELETE, route));
        }
        Ok(())
    }

    fn load_state(&mut self, dir: &Folder) -> Result<(), BackendError> {
        let stub = Stub::read(dir)?
            .ok_or_else(|| TinkerError::Input(format!("{} has no {}", dir.display(), Stub::FILE)))?;
        let fresh = Self::new(Arc::clone(&self.session), self.spec.clone());
        *self = Self { checkpoint: Some(stub.path), has_moved: true, ..fresh };
        Ok(())
    }

    fn snapshot(&mut self) -> Result<Option<Box<dyn Backend + Send>>, BackendError> {
        // There, the first sample writes its weights over the trainer's, and so would undo a step before it.
        if self.trainer()?.habits().is_jax {
            self.planned = None;
        }
        let sampler = Some(self.sampler()?);
        Ok(Some(Box::new(Self { sampler, ..Self::new(Arc::clone(&self.session), self.spec.clone()) })))
    }
}

fn check(data: &[Datum]) -> Result<()> {
    let why = if data.iter().any(|datum| datum.temperature != 1.0) {
        "a Tinker server scores tokens at temperature 1 only; drop --temperature"
    } else if data.iter().any(|it| it.targets.iter().any(|target| !(1..it.tokens.len()).contains(target))) {
        "a datum needs its targets after its first token"
    } else {
        return Ok(());
    };
    Err(TinkerError::Input(why.into()))
}

fn finite(values: Vec<Vec<f32>>, what: &'static str) -> Result<Vec<Vec<f32>>, BackendError> {
    if values.iter().flatten().all(|value| value.is_finite()) {
        Ok(values)
    } else {
        Err(BackendError::NotFinite(what))
    }
}
