//! A turn on a thread of its own, for a server that must go on answering.

use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use serde::Serialize;

use super::{Improvement, Request};
use crate::{App, Event, Interrupt, lock};

/// Lines of a log. The first ones hold the plan.
const MOST_LINES: usize = 200;

/// Dropping it stops the work at a checkpoint, and waits for that.
pub struct Job {
    status: Arc<Mutex<JobStatus>>,
    interrupt: Interrupt,
    thread: Option<JoinHandle<()>>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct JobStatus {
    pub running: bool,
    /// What it is doing, and how far that has come.
    pub stage: String,
    pub done: usize,
    pub total: Option<usize>,
    pub run_id: Option<String>,
    pub log: Vec<String>,
    pub result: Option<Improvement>,
    pub error: Option<String>,
}

impl App {
    pub fn start_improving(&self, request: Request, dry_run: bool) -> Job {
        let status = Arc::new(Mutex::new(JobStatus { stage: "Planning".into(), ..JobStatus::default() }));
        let (told, ended, interrupt) = (Arc::clone(&status), Arc::clone(&status), Interrupt::default());
        let app = self.apart(interrupt.clone(), Arc::new(move |event| lock(&told).note(event)));
        let thread = thread::spawn(move || {
            let outcome = if dry_run { app.rehearse_improvement(&request) } else { app.improve(&request) };
            match outcome {
                Ok(improvement) => lock(&ended).result = Some(improvement),
                Err(_) if app.interrupt.is_raised() => {
                    lock(&ended).error = Some("Stopped. The next start takes up what it left.".into());
                }
                Err(error) => lock(&ended).error = Some(app.redacted(&error.to_string())),
            }
        });
        Job { status, interrupt, thread: Some(thread) }
    }
}

impl Job {
    pub fn status(&self) -> JobStatus {
        let running = self.thread.as_ref().is_some_and(|thread| !thread.is_finished());
        let mut status = JobStatus { running, ..lock(&self.status).clone() };
        if !running && status.result.is_none() {
            status.error.get_or_insert_with(|| "It crashed; the server's log says where.".into());
        }
        status
    }

    pub fn stop(&self) {
        self.interrupt.raise();
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.stop();
        self.thread.take().map(JoinHandle::join);
    }
}

impl JobStatus {
    fn note(&mut self, event: Event<'_>) {
        let (stage, done, total) = match event {
            Event::Notice(text) | Event::Warning(text) => {
                return self.log.extend((self.log.len() < MOST_LINES).then(|| text.to_owned()));
            }
            Event::Counting { label, done, total } => (label, done, total),
            Event::Scoring { done, total } => ("Scoring", done, Some(total)),
            Event::Training { run_id, steps, history } => {
                self.run_id = Some(run_id.into());
                ("Training", history.len(), Some(steps))
            }
            Event::Stepped(metrics) => ("Training", metrics.step, self.total),
            _ => return,
        };
        (self.stage, self.done, self.total) = (stage.into(), done, total);
    }
}
