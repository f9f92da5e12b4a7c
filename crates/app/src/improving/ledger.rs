//! `improve.json`: what the last turn set out to train. It is written before training begins, and how
//! far that came is read from the run and the gate, so a kill at any moment leaves it true.

use std::fs::{File, TryLockError};
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Plan, method};
use crate::files::{create_private, read_lone_record, write_record};
use crate::gate::{Decision, Live};
use crate::home::Home;
use crate::{App, AppError, Result, RunInfo, Status};

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Ledger {
    /// Of the feedback that it trains on.
    pub digest: String,
    pub size: usize,
    pub candidate: String,
    /// What the candidate is to beat.
    rival: Live,
    begun: Timestamp,
}

/// What became of the last turn.
pub(super) enum Leftover {
    /// It failed, or never began to train.
    Untrained,
    Stopped(Box<RunInfo>),
    /// With the gate's latest word on it.
    Waiting(String, Option<Box<Decision>>),
    /// In words that follow the candidate's name.
    Settled(&'static str),
}

impl Ledger {
    pub fn new(plan: &Plan) -> Self {
        Self {
            digest: plan.feedback.digest.clone(),
            size: method::size(&plan.feedback),
            candidate: plan.candidate.clone(),
            rival: plan.live.clone(),
            begun: Timestamp::now(),
        }
    }

    pub fn read(home: &Home) -> Result<Option<Self>> {
        let file = path(home, "json");
        file.exists().then(|| read_lone_record(&file)).transpose()
    }

    pub fn write(&self, home: &Home) -> Result<()> {
        write_record(&path(home, "json"), self)
    }

    pub fn leftover(&self, app: &App) -> Result<Leftover> {
        let runs = app.runs()?.into_iter().filter(|run| run.created >= self.begun);
        let is_ours = |run: &RunInfo| {
            app.run(Some(&run.run_id)).is_ok_and(|it| it.config.name.as_ref() == Some(&self.candidate))
        };
        let name = match runs.rev().find(is_ours) {
            Some(RunInfo { adapter: Some(name), .. }) => name,
            Some(run) if run.status != Status::Failed => return Ok(Leftover::Stopped(run.into())),
            _ => return Ok(Leftover::Untrained),
        };
        let mut decisions = app.decisions()?;
        decisions.retain(|it| it.at >= self.begun && it.candidate.adapter.as_ref() == Some(&name));
        let live = app.live()?;
        Ok(if live.adapter.as_ref() == Some(&name) {
            Leftover::Settled("is live")
        } else if !decisions.iter().all(Decision::is_refusal) {
            Leftover::Settled("was live, and has been rolled back or replaced")
        } else if app.adapter_folder(&name).is_err() {
            Leftover::Settled("has been removed")
        } else if live != self.rival {
            Leftover::Settled("was trained to beat a model that is no longer live")
        } else {
            Leftover::Waiting(name, decisions.into_iter().next().map(Box::new))
        })
    }
}

impl App {
    /// The refusal that the last candidate stands under, if it asks for blind choices.
    pub(super) fn open_choices(&self) -> Result<Option<Decision>> {
        Ok(match Ledger::read(&self.home)?.map(|ledger| ledger.leftover(self)).transpose()? {
            Some(Leftover::Waiting(_, Some(decision))) => {
                Some(*decision).filter(|it| it.evidence.as_ref().is_some_and(|evidence| evidence.waiting > 0))
            }
            _ => None,
        })
    }
}

/// Held until the file is dropped, or its process dies.
pub(super) fn lock(home: &Home) -> Result<File> {
    create_private(home.root())?;
    let path = path(home, "lock");
    let file = File::options().create(true).append(true).open(&path).map_err(AppError::io(&path))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(AppError::Input(
            "another `clotho improve` is at work, in a terminal or from the page. Wait for it or stop it; \
             `clotho run status` shows how far it has come"
                .into(),
        )),
        Err(TryLockError::Error(error)) => Err(AppError::io(&path)(error)),
    }
}

fn path(home: &Home, extension: &str) -> PathBuf {
    home.root().join("improve").with_extension(extension)
}
