//! The store, behind redaction: no text reaches it by another way.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clotho_core::{Rater, Rating, Redactor, Trajectory, TrajectoryId, Transcript, TurnId};
use clotho_store::{
    Added, Agreement, BlindPair, Facets, Feedback, Filter, Forgotten, Listing, Pair, Store, StoreError,
};
use serde::{Deserialize, Serialize};

use crate::gate::Replies;
use crate::{App, AppError, Overrides, Result, files};

/// A connection of its own, which is cheap to open. Its methods block, and [`Store`] describes them.
pub struct Archive {
    store: Store,
    path: PathBuf,
    redactor: Arc<Redactor>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Redact {
    patterns: Vec<String>,
}

impl App {
    pub fn archive(&self) -> Result<Archive> {
        Ok(Archive { redactor: self.redactor()?, store: self.store()?, path: self.home.database() })
    }

    /// For looking, which must not create a store.
    pub(crate) fn existing_archive(&self) -> Result<Option<Archive>> {
        self.home.database().exists().then(|| self.archive()).transpose()
    }

    pub fn redactor(&self) -> Result<Arc<Redactor>> {
        if let Some(redactor) = self.redactor.get() {
            return Ok(Arc::clone(redactor));
        }
        let redactor = self.redactor_with(&Overrides::default())?;
        Ok(Arc::clone(self.redactor.get_or_init(|| redactor.into())))
    }

    pub(crate) fn redactor_with(&self, overrides: &Overrides) -> Result<Redactor> {
        let Redact { patterns } = self.section("redact", overrides)?;
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        Redactor::new(&patterns, variables.chain(self.keys.clone()))
            .map_err(|why| AppError::Input(format!("{}: {why}", self.home.config().display())))
    }

    pub(crate) fn store(&self) -> Result<Store> {
        files::create_private(self.home.root())?;
        let path = self.home.database();
        Store::open(&path).map_err(failure(&path))
    }
}

impl Archive {
    pub fn list(&mut self, filter: &Filter, offset: usize, limit: usize) -> Result<Listing> {
        self.with(|store| store.list(filter, offset, limit))
    }

    pub fn facets(&mut self) -> Result<Facets> {
        self.with(|store| store.facets())
    }

    pub fn show(&mut self, id: &str) -> Result<Trajectory> {
        self.with(|store| store.trajectory(id))
    }

    pub fn each(&mut self, filter: &Filter, visit: impl FnMut(Trajectory) -> Result<()>) -> Result<()> {
        self.with(|store| store.each(filter, visit))?
    }

    pub fn rate(&mut self, feedback: Feedback) -> Result<Rating> {
        let feedback = self.redact(feedback);
        self.with(|store| store.rate(feedback))
    }

    pub fn rate_through(&mut self, feedback: Feedback) -> Result<Rating> {
        let feedback = self.redact(feedback);
        self.with(|store| store.rate_through(feedback))
    }

    pub fn unrate(&mut self, rating: i64) -> Result<()> {
        self.with(|store| store.unrate(rating))
    }

    pub fn open_pair(&mut self, skip: usize) -> Result<Option<Pair>> {
        self.with(|store| store.open_pair(skip))
    }

    pub fn show_pair(&mut self, pair: &Pair) -> Result<Trajectory> {
        self.with(|store| store.with_pair(pair))
    }

    pub fn choose(&mut self, pair: i64, chosen: Option<TurnId>, rater: Rater) -> Result<()> {
        self.with(|store| store.choose(pair, chosen, &rater))
    }

    pub fn unchoose(&mut self, pair: i64) -> Result<()> {
        self.with(|store| store.unchoose(pair))
    }

    pub(crate) fn forget(&mut self, ids: &[String]) -> Result<Vec<TrajectoryId>> {
        self.with(|store| store.forget(ids))
    }

    pub fn add(&mut self, mut transcripts: Vec<Transcript>, forgotten: Forgotten) -> Result<Vec<Added>> {
        transcripts.iter_mut().for_each(|transcript| self.redactor.transcript(transcript));
        self.with(|store| store.add(transcripts, forgotten))
    }

    /// Brings search up to date, which the next search would otherwise wait for.
    pub fn index(&mut self) -> Result<()> {
        while self.with(Store::index_some)? {
            // Lets in a `serve` that is waiting to record.
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        Ok(())
    }

    pub fn unjudged(&mut self, filter: &Filter, judge: &str) -> Result<Vec<TrajectoryId>> {
        self.with(|store| store.unjudged(filter, judge))
    }

    pub fn agreement(&mut self) -> Result<Vec<Agreement>> {
        self.with(|store| store.agreement())
    }

    pub(crate) fn offer_blind(&mut self, trial: &str, mut pairs: Vec<BlindPair>) -> Result<()> {
        for BlindPair { replies, .. } in &mut pairs {
            let clean = self.redactor.messages(replies);
            replies.clone_from_slice(&clean);
        }
        self.with(|store| store.offer_blind(trial, &pairs))
    }

    pub(crate) fn blind_pairs_due(&mut self) -> Result<usize> {
        self.with(|store| store.blind_pairs_due())
    }

    pub(crate) fn withdraw_blind(&mut self) -> Result<()> {
        self.with(Store::withdraw_blind)
    }

    pub(crate) fn blind_pairs(&mut self, trial: &str) -> Result<Vec<BlindPair>> {
        self.with(|store| store.blind_pairs(trial))
    }

    /// [`Replies`] are redacted when they are made, since they are also printed.
    pub(crate) fn keep_exhibits(&mut self, decision: u32, exhibits: &[Replies]) -> Result<()> {
        let exhibits = Vec::from_iter(exhibits.iter().map(|replies| (replies.turn, replies)));
        self.with(|store| store.keep_exhibits(decision, &exhibits))
    }

    pub(crate) fn exhibits(&mut self, decision: u32) -> Result<Vec<Replies>> {
        self.with(|store| store.exhibits(decision))
    }

    fn with<T>(&mut self, act: impl FnOnce(&mut Store) -> Result<T, StoreError>) -> Result<T> {
        act(&mut self.store).map_err(failure(&self.path))
    }

    fn redact(&self, feedback: Feedback) -> Feedback {
        let redact = |text: Option<String>| text.map(|text| self.redactor.text(&text).into_owned());
        Feedback { note: redact(feedback.note), correction: redact(feedback.correction), ..feedback }
    }
}

pub(crate) fn failure(path: &Path) -> impl FnOnce(StoreError) -> AppError {
    move |error| match error {
        StoreError::Missing(why) => AppError::Missing(why),
        StoreError::Refused(why) => AppError::Input(why),
        StoreError::Newer { .. } | StoreError::Foreign => {
            AppError::Input(format!("cannot use {}: {error}", path.display()))
        }
        StoreError::Unscrubbed(..) => AppError::Failed(error.to_string()),
        _ => AppError::Failed(format!("cannot use {}: {error}", path.display())),
    }
}
