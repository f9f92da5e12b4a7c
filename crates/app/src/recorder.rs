//! One thread that writes what `serve` sees. Whatever queues up during one commit goes into the next,
//! so a busy server commits no more often than a quiet one can.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, SyncSender, channel, sync_channel};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use clotho_core::{Exchange, Redactor};
use clotho_store::Store;
use jiff::Timestamp;
use serde::Serialize;

use crate::{App, AppError, Result, archive, lock};

/// Search is indexed, and a failed write tried again, after this long without a request.
const LULL: Duration = Duration::from_millis(500);
/// How long commits gather before they are synced to the disk.
const SYNC_DELAY: Duration = Duration::from_millis(250);
/// The exchanges that are kept for another try while the store is locked or the disk is full.
const BACKLOG: usize = 256;

pub struct Recorder {
    writer: Option<(Sender<Job>, JoinHandle<()>)>,
    health: Arc<Mutex<Health>>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Health {
    pub recorded: u64,
    /// Replies that went out and are not in the store.
    pub failed: u64,
    /// Why the last of those was not written.
    pub error: Option<String>,
}

struct Job {
    exchange: Exchange,
    at: Timestamp,
    done: Box<dyn FnOnce(Result<(), String>) + Send>,
}

struct Writer {
    app: Arc<App>,
    store: Store,
    redactor: Arc<Redactor>,
    health: Arc<Mutex<Health>>,
    committed: SyncSender<()>,
    /// Redacted, and oldest first.
    unwritten: VecDeque<(Exchange, Timestamp)>,
}

impl App {
    pub fn recorder(self: &Arc<Self>) -> Result<Recorder> {
        let redactor = self.redactor()?;
        let store = self.store()?.hurried().map_err(archive::failure(&self.home.database()))?;
        let (health, (jobs, queue), (committed, commits)) = (Arc::default(), channel(), sync_channel(1));
        let (app, unwritten, syncer) = (Arc::clone(self), VecDeque::new(), self.store()?);
        let writer = Writer { app, store, redactor, health: Arc::clone(&health), committed, unwritten };
        spawn("syncer", move || sync(&syncer, &commits))?;
        Ok(Recorder { writer: Some((jobs, spawn("recorder", move || writer.run(&queue))?)), health })
    }
}

impl Recorder {
    /// Calls `done`, on another thread, once the exchange is committed or has failed to be.
    pub fn record(&self, exchange: Exchange, done: impl FnOnce(Result<(), String>) + Send + 'static) {
        let job = Job { exchange, at: Timestamp::now(), done: Box::new(done) };
        if let Some((jobs, _)) = &self.writer
            && let Err(unsent) = jobs.send(job)
        {
            let why = "the recorder has stopped; restart `clotho serve`".to_owned();
            let mut health = lock(&self.health);
            (health.failed, health.error) = (health.failed + 1, Some(why.clone()));
            (unsent.0.done)(Err(why));
        }
    }

    pub fn health(&self) -> Health {
        lock(&self.health).clone()
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        if let Some((jobs, thread)) = self.writer.take() {
            drop(jobs);
            _ = thread.join();
        }
    }
}

impl Writer {
    fn run(mut self, queue: &Receiver<Job>) {
        let mut patience = LULL;
        loop {
            patience = match queue.recv_timeout(patience) {
                Ok(first) => {
                    self.write([first].into_iter().chain(queue.try_iter().take(BACKLOG)));
                    LULL
                }
                Err(RecvTimeoutError::Timeout) => {
                    self.write([].into_iter());
                    // A search reports any error here, and indexes whatever is left.
                    let more = self.store.index_some().unwrap_or(false);
                    if more { Duration::from_millis(2) } else { LULL }
                }
                Err(RecvTimeoutError::Disconnected) => return self.write([].into_iter()),
            };
        }
    }

    fn write(&mut self, jobs: impl Iterator<Item = Job>) {
        let (late, mut waiting) = (self.unwritten.len(), Vec::new());
        for Job { mut exchange, at, done } in jobs {
            self.redactor.exchange(&mut exchange);
            self.unwritten.push_back((exchange, at));
            waiting.push(done);
        }
        if self.unwritten.is_empty() {
            return;
        }
        let written = self.store.record(self.unwritten.iter().map(|(exchange, at)| (exchange, *at)));
        let written = written.map_err(|error| archive::failure(&self.app.home.database())(error).to_string());
        self.report(&written, waiting.len() as u64, late as u64);
        waiting.into_iter().for_each(|done| done(written.clone()));
        _ = self.committed.try_send(());
        let kept = if written.is_ok() { 0 } else { BACKLOG };
        self.unwritten.drain(..self.unwritten.len().saturating_sub(kept));
    }

    fn report(&self, written: &Result<(), String>, new: u64, late: u64) {
        let mut health = lock(&self.health);
        match written {
            Ok(()) => {
                health.recorded += new + late;
                health.failed -= late;
                if health.failed == 0 {
                    health.error = None;
                }
                if late > 0 {
                    self.app
                        .tell(crate::Event::Notice("Recording again, with the replies that were waiting."));
                }
            }
            Err(why) if new > 0 => {
                (health.failed, health.error) = (health.failed + new, Some(why.clone()));
                self.app.warn(format!("NOT RECORDED ({} so far): {why}", health.failed));
            }
            Err(_) => {}
        }
    }
}

/// Waits for the disk, so that no client has to.
fn sync(store: &Store, commits: &Receiver<()>) {
    for () in commits {
        std::thread::sleep(SYNC_DELAY);
        // Nothing is lost if it fails, and a commit will report the cause.
        _ = store.settle();
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let thread = std::thread::Builder::new().name(name.into()).spawn(work);
    thread.map_err(|error| AppError::Failed(format!("cannot start recording: {error}")))
}
