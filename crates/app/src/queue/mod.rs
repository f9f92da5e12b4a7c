//! The queue of the trajectory API, where environments' groups wait for a trainer.
//!
//! Each change is worked out, committed to the spool, and only then made in memory. So whatever was
//! answered outlasts a kill, and a failed write changes nothing.

mod cut;
mod intake;
mod lending;
mod roster;

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use clotho_remote::atropos::{Problem, Trainer};
use clotho_store::{Contents, Place, Slip, Spool, StoreError};
use serde::{Deserialize, Serialize};

pub use self::intake::Intake;
pub use self::lending::Batch;
use self::roster::Member;
pub use self::roster::{Report, Seen};
use crate::home::is_plain_name;
use crate::task::count;
use crate::{App, AppError, Event, Result, Voice, lock};

/// What a group takes of the queue's room at the least, so that their number is bounded too.
const LEAST_BYTES: u64 = 16 << 10;

pub struct Queue {
    spool: Spool,
    dir: PathBuf,
    limits: Limits,
    voice: Voice,
    state: Mutex<State>,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Of the groups that no batch has taken yet.
    pub bytes: u64,
    /// How long a group waits for room, a silent environment keeps its share, and a stall goes unreported.
    pub patience: Duration,
}

/// Why a request was not met.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{}", .0.iter().map(Problem::to_string).collect::<Vec<_>>().join("; "))]
    Invalid(Vec<Problem>),
    #[error("{0}")]
    Unknown(String),
    /// The queue serves another run.
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    TooLarge(String),
    #[error("{0}")]
    Full(String),
    #[error("the queue cannot be used: {0}")]
    Store(#[from] StoreError),
}

/// All that is kept besides the groups.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Ledger {
    trainer: Option<Trainer>,
    /// The latest step whose batch was handed out, and the latest that a checkpoint covers.
    step: usize,
    acknowledged: usize,
    is_finished: bool,
    members: BTreeMap<usize, Member>,
    /// Only a reset lets an id be used again, since a process that was thought gone may still hold one.
    next_env: usize,
}

type Change = clotho_store::Change<Ledger>;

struct State {
    ledger: Ledger,
    /// By id.
    slips: BTreeMap<i64, Slip>,
    /// The room that they take.
    bytes: u64,
    next_turn: i64,
    /// Whether a batch has been asked for. Environments wait for that.
    has_started: bool,
    /// The steps behind the weights that the trainer last said it had.
    version: Option<usize>,
    heard: HashMap<usize, Instant>,
    latest: Option<File>,
    /// Why there is no batch, and since when if that is still to be reported.
    stall: Option<(String, Option<Instant>)>,
}

impl Default for Limits {
    fn default() -> Self {
        Self { bytes: 2 << 30, patience: Duration::from_secs(60) }
    }
}

impl App {
    /// The queue of this name, as it was left.
    pub fn queue(&self, name: &str, limits: Limits) -> Result<Queue> {
        if !is_plain_name(name) {
            return Err(AppError::Input(format!(
                "--queue is `{name}`; a name has letters, digits, `.`, `_` and `-`"
            )));
        }
        self.queue_in(&self.home.root().join("queues").join(name), limits)
    }

    pub(crate) fn queue_in(&self, dir: &Path, limits: Limits) -> Result<Queue> {
        let (spool, Contents::<Ledger> { ledger, slips, damaged }) =
            Spool::open(dir).map_err(|error| match error {
                StoreError::Busy => AppError::Failed(format!(
                    "another `clotho api` is using {}. Stop that, or name another queue with --queue",
                    dir.display()
                )),
                StoreError::Disk(_) => AppError::Failed(format!("cannot use {}: {error}", dir.display())),
                _ => AppError::Input(format!("cannot use {}: {error}", dir.display())),
            })?;
        if damaged > 0 {
            self.warn(format!(
                "{} lost, since files in {} were damaged",
                count(damaged, "group"),
                dir.display()
            ));
        }
        if !slips.is_empty() {
            self.tell(Event::Notice(&format!("Going on with {} from before", count(slips.len(), "group"))));
        }
        let state = State {
            bytes: slips.iter().map(room).sum(),
            next_turn: slips.iter().map(|slip| slip.turn + 1).max().unwrap_or(0),
            has_started: false,
            version: None,
            heard: ledger.members.keys().map(|&id| (id, Instant::now())).collect(),
            latest: slips.iter().max_by_key(|slip| slip.id).and_then(|slip| spool.group(slip.id).ok()),
            stall: None,
            slips: slips.into_iter().map(|slip| (slip.id, slip)).collect(),
            ledger,
        };
        Ok(Queue { spool, dir: dir.to_owned(), limits, voice: self.voice()?, state: Mutex::new(state) })
    }
}

impl Queue {
    /// For a queue whose environments are known to have ended with its last process.
    pub(crate) fn without_environments(self) -> Self {
        self.state().heard.clear();
        self
    }

    pub fn trainer(&self) -> Option<Trainer> {
        self.state().ledger.trainer.clone()
    }

    /// The step, and the groups that are queued.
    pub fn status(&self) -> (usize, usize) {
        let state = self.state();
        (state.ledger.step, state.slips.values().filter(|slip| slip.place == Place::Queued).count())
    }

    /// The JSON of the group that was queued last.
    pub fn latest(&self) -> Result<Option<Vec<u8>>, Refusal> {
        let mut json = Vec::new();
        let found = self.state().latest.as_ref().map(|file| append(file, &mut json)).transpose()?;
        Ok(found.map(|()| json))
    }

    /// Forgets the trainer, the environments and every group.
    pub fn reset(&self) -> Result<(), Refusal> {
        let mut state = self.state();
        let removed = Vec::from_iter(state.slips.keys().copied());
        let dropped = count(removed.len(), "group");
        self.apply(&mut state, Change { ledger: Some(Ledger::default()), removed, ..Change::default() })?;
        (state.has_started, state.version, state.latest) = (false, None, None);
        self.voice.notice(&format!("Reset on request, which dropped {dropped}"));
        Ok(())
    }

    /// For an orderly stop.
    pub fn close(&self) -> Report {
        _ = self.spool.settle();
        self.report()
    }

    /// For refusals that the sender may pass over in silence. Each is told once.
    pub fn complain(&self, why: &str) {
        self.voice.warn_once(&format!("a group was refused: {why}"));
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    fn apply(&self, state: &mut State, change: Change) -> Result<(), StoreError> {
        self.spool.commit(&change)?;
        for slip in change.slips {
            state.next_turn = state.next_turn.max(slip.turn + 1);
            state.bytes += room(&slip);
            state.bytes -= state.slips.insert(slip.id, slip).as_ref().map_or(0, room);
        }
        for id in change.removed {
            state.bytes -= state.slips.remove(&id).as_ref().map_or(0, room);
        }
        if let Some(ledger) = change.ledger {
            state.ledger = ledger;
        }
        Ok(())
    }
}

impl State {
    /// Oldest first.
    fn at(&self, place: Place) -> Vec<Slip> {
        let mut slips = Vec::from_iter(self.slips.values().filter(|slip| slip.place == place).copied());
        slips.sort_by_key(|slip| slip.turn);
        slips
    }
}

impl From<Problem> for Refusal {
    fn from(problem: Problem) -> Self {
        Self::Invalid(vec![problem])
    }
}

impl From<Vec<Problem>> for Refusal {
    fn from(problems: Vec<Problem>) -> Self {
        Self::Invalid(problems)
    }
}

/// Lent groups take none: only a checkpoint frees them, and that needs more batches.
fn room(slip: &Slip) -> u64 {
    if let Place::Lent(_) = slip.place { 0 } else { slip.bytes.max(LEAST_BYTES) }
}

fn append(file: &File, to: &mut Vec<u8>) -> Result<(), StoreError> {
    let start = to.len();
    to.resize(start + file.metadata()?.len() as usize, 0);
    Ok(file.read_exact_at(&mut to[start..], 0)?)
}
