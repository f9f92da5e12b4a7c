//! Rows through the compressor on every core, and out in the order that they came.
//!
//! The calling thread reads, hands out work and writes. One pool counts and clips, and another waits for
//! summaries, so a slow summariser holds no core. Reading stops while too much is held, so memory is flat.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, Scope};

use clotho_core::Interrupt;
use clotho_datasets::compress::{self, Compressed, Compressor, Draft, Step, Summary};
use clotho_datasets::{Place, Row};
use serde_json::{Map, Value};

use super::summariser::Summariser;
use crate::{AppError, Result};

/// Rows that wait for a summary, or behind one that does.
const MOST_HELD_BYTES: usize = 64 << 20;
pub(super) const NO_SUMMARISER: &str = "it needs a summary, and no model was asked";

pub(super) struct Pipeline<'a> {
    pub compressor: &'a Compressor<'a>,
    pub summariser: Option<&'a Summariser>,
    pub threads: usize,
    pub interrupt: &'a Interrupt,
}

/// A row on its way.
enum Stage {
    Read(Map<String, Value>),
    Drafted(Box<Draft>),
    Answered(Box<Draft>, Result<Summary, String>),
    Done(Box<Compressed>),
}

struct Held {
    place: Place,
    bytes: usize,
    done: Option<Box<Compressed>>,
}

impl Pipeline<'_> {
    pub fn run(
        &self,
        rows: impl Iterator<Item = Result<Row>>,
        mut write: impl FnMut(Place, Compressed) -> Result<()>,
    ) -> Result<()> {
        thread::scope(|scope| {
            let (sender, results) = mpsc::channel();
            let counters = pool(scope, self.threads, &sender, |stage| self.advance(stage));
            let askers = self.summariser.map_or(0, |summariser| summariser.concurrency);
            let askers = pool(scope, askers, &sender, |stage| self.advance(stage));

            let (mut rows, mut held) = (rows.fuse(), VecDeque::new());
            let (mut written, mut held_bytes, mut unbegun) = (0, 0, 0);
            loop {
                while unbegun < 4 * self.threads
                    && held_bytes < MOST_HELD_BYTES
                    && let Some(Row { place, fields }) = rows.next().transpose()?
                {
                    let bytes = compress::weight(&fields) + size_of::<Compressed>();
                    _ = counters.send((written + held.len(), Stage::Read(fields)));
                    held.push_back(Held { place, bytes, done: None });
                    (held_bytes, unbegun) = (held_bytes + bytes, unbegun + 1);
                }
                if held.is_empty() {
                    return Ok(());
                }
                let Ok((index, was_unbegun, stage)) = results.recv() else {
                    unreachable!("we hold a sender")
                };
                if self.interrupt.is_raised() {
                    return Err(AppError::Failed("stopped; nothing was written".into()));
                }
                unbegun -= usize::from(was_unbegun);
                match stage.unwrap_or_else(|panic| resume_unwind(panic)) {
                    Stage::Done(done) => held[index - written].done = Some(done),
                    stage @ Stage::Drafted(_) => _ = askers.send((index, stage)),
                    stage => _ = counters.send((index, stage)),
                }
                while let Some(Held { place, bytes, done: Some(done) }) =
                    held.pop_front_if(|it| it.done.is_some())
                {
                    (written, held_bytes) = (written + 1, held_bytes - bytes);
                    write(place, *done)?;
                }
            }
        })
    }

    fn advance(&self, stage: Stage) -> Stage {
        let done = |row| Stage::Done(Box::new(row));
        match stage {
            Stage::Read(row) => match self.compressor.begin(row) {
                Step::Done(row) => Stage::Done(row),
                Step::NeedsSummary(draft) if self.summariser.is_some() => Stage::Drafted(draft),
                Step::NeedsSummary(draft) => done(draft.abandon(NO_SUMMARISER)),
            },
            Stage::Drafted(draft) => match self.summariser.filter(|summariser| !summariser.is_down()) {
                Some(summariser) => {
                    let summary = summariser.ask(draft.prompt());
                    Stage::Answered(draft, summary)
                }
                None => done(draft.abandon("the summariser kept failing, and was asked no more")),
            },
            Stage::Answered(draft, summary) => done(self.compressor.finish(*draft, summary)),
            Stage::Done(_) => stage,
        }
    }
}

/// Threads that take rows by their numbers, and say of each whether it had only been read. They end when
/// either channel closes. A panic is passed on, as the caller would otherwise wait for ever.
fn pool<'scope>(
    scope: &'scope Scope<'scope, '_>,
    threads: usize,
    results: &mpsc::Sender<(usize, bool, thread::Result<Stage>)>,
    work: impl Fn(Stage) -> Stage + Copy + Send + 'scope,
) -> mpsc::Sender<(usize, Stage)> {
    let (sender, jobs) = mpsc::channel();
    for jobs in std::iter::repeat_n(Arc::new(Mutex::new(jobs)), threads) {
        let results = results.clone();
        scope.spawn(move || {
            std::iter::from_fn(|| jobs.lock().ok()?.recv().ok()).try_for_each(|(index, stage)| {
                let was_unbegun = matches!(stage, Stage::Read(_));
                results.send((index, was_unbegun, catch_unwind(AssertUnwindSafe(|| work(stage))))).ok()
            })
        });
    }
    sender
}
