//! Runs that outlive whoever started them.
//!
//! The starter writes the run's record, and hands its lock down as standard input: to this binary again,
//! which leaves the session, and from there to the worker. So the lock is never free on the way, and the
//! worker is no child of a client that may kill its own.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use clotho_core::BackendError;
use serde::Serialize;

use super::logs::Capture;
use super::{Logs, RECORD, Record, Run, RunInfo, STOP, Status, is_held};
use crate::feeding::API_URL;
use crate::files::{folders, read_record};
use crate::settings::BackendKind;
use crate::training::{Assignment, Trained, refuse_placeholders};
use crate::{App, AppError, Event, Overrides, Result};

const POLL: Duration = Duration::from_millis(50);
/// For a step to end and a checkpoint to be saved. A run that takes longer still stops.
const STOPPING: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, Serialize)]
pub struct Detached {
    #[serde(flatten)]
    pub run: RunInfo,
    /// The runs that have the machine before this one.
    pub behind: Vec<String>,
    pub logs: Logs,
}

impl App {
    /// The settings are checked now. The data and the model are left to the run, which may fail on them.
    pub fn train_detached(&self, assignment: Assignment<'_>, overrides: &Overrides) -> Result<Detached> {
        self.with_plan(assignment, overrides, |plan, settings| {
            let record = Record::planned(plan, self.without_secrets(&settings))?;
            refuse_placeholders(&record.settings)?;
            self.launch(Run::create(&self.home, &record.stem(), record)?)
        })
    }

    pub fn resume_detached(&self, run_id: Option<&str>, overrides: &Overrides) -> Result<Detached> {
        match self.claim_stopped(run_id, overrides)? {
            run if run.record.status == Status::Completed => Err(AppError::Input(format!(
                "run {} has completed; see `clotho run results`",
                run.record.run_id
            ))),
            run => self.launch(run),
        }
    }

    /// It returns once the run's process has gone, or is taking long over it.
    pub fn stop_run(&self, run_id: Option<&str>) -> Result<RunInfo> {
        let active = self.runs()?.into_iter().find(|run| run.status.is_active());
        let dir = self.find_run(run_id.or(active.as_ref().map(|run| run.run_id.as_str())))?;
        let run_id = read_record::<Record>(&dir.join(RECORD))?.run_id;
        if is_held(&dir) {
            fs::write(dir.join(STOP), "").map_err(AppError::io(&dir))?;
        }
        self.await_run(&run_id, STOPPING)
    }

    /// The run as it stands when it has ended, or `patience` has, or we are interrupted.
    pub(crate) fn await_run(&self, run_id: &str, patience: Duration) -> Result<RunInfo> {
        let (dir, begun) = (self.find_run(Some(run_id))?, Instant::now());
        while is_held(&dir) && begun.elapsed() < patience && !self.interrupt.is_raised() {
            std::thread::sleep(POLL);
        }
        Ok(self.run(Some(run_id))?.run)
    }

    /// The process between the starter and the worker.
    pub fn hand_down(&self, run_id: &str) -> Result<()> {
        let start = || -> io::Result<()> {
            rustix::process::setsid()?;
            own_command("work", run_id)?.spawn().map(drop)
        };
        start().map_err(|error| AppError::Failed(error.to_string()))
    }

    /// The worker. Its lock is let go only by its exit, so a run that is not held has no process.
    pub fn work(&self, run_id: &str) -> Result<Trained> {
        let (dir, logs) = (self.find_run(Some(run_id))?, self.logs(run_id));
        let inherit = || -> io::Result<File> {
            let lock = io::stdin().as_fd().try_clone_to_owned()?;
            std::mem::forget(lock.try_clone()?);
            rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
            Ok(lock.into())
        };
        let mut run = Run::inherit(dir.clone(), inherit().map_err(AppError::io(&dir))?)?;
        let _heeding = run.heed(self.interrupt.clone());
        let outcome = self.work_on(&mut run, &logs);
        if let Err(error) = outcome.as_ref().map(drop)
            && run.record.status.is_active()
        {
            self.note_ending(&mut run, Err(error))?;
        }
        outcome
    }

    fn work_on(&self, run: &mut Run, logs: &Logs) -> Result<Trained> {
        let _capture = Capture::into(self.open_log(&logs.env)?).map_err(AppError::io(&logs.env))?;
        let api = self.open_log(&logs.api)?;
        if run.record.feed.is_none() {
            api.line("This run needs no trajectory API: its trainer makes the rollouts itself.");
        }
        let mut app = self.apart(self.interrupt.clone(), self.observer.clone());
        app.api_observer = Some(Arc::new(move |event| {
            if let Event::Notice(text) | Event::Warning(text) = event {
                api.line(text);
            }
        }));
        let mut told = Vec::new();
        while run.record.status == Status::Queued {
            let behind = self.take_turn_at_machine(run)?;
            if self.interrupt.is_raised() {
                return Err(BackendError::Interrupted.into());
            } else if !behind.is_empty() && behind != told {
                self.tell(Event::Notice(&format!("Queued behind {}", behind.join(", "))));
            }
            told = behind;
            std::thread::sleep(5 * POLL);
        }
        app.take_up(run)
    }

    fn launch(&self, mut run: Run) -> Result<Detached> {
        let (run_id, logs) = (run.record.run_id.clone(), self.logs(&run.record.run_id));
        let mut start = || {
            run.update(|record| (record.status, record.error) = (Status::Queued, None))?;
            let behind = self.take_turn_at_machine(&mut run)?;
            [&logs.api, &logs.trainer, &logs.env]
                .iter()
                .try_for_each(|path| self.open_log(path).map(drop))?;
            let detached = Detached { run: run.detail(&self.home)?.run, behind, logs: logs.clone() };
            let hand_down = || {
                let mut command = own_command("hand-down", &run_id)?;
                // The record has only the origin, since the rest of a URL may be a secret.
                command.envs(run.record.feed.as_ref().and_then(|feed| Some((API_URL, feed.url()?))));
                command.env("CLOTHO_HOME", self.home.root()).stdin(run.lock()?).status()
            };
            match hand_down() {
                Ok(status) if status.success() => Ok(detached),
                Ok(status) => Err(AppError::Failed(format!("cannot start the run's process ({status})"))),
                Err(error) => Err(AppError::Failed(format!("cannot start the run's process: {error}"))),
            }
        };
        start().inspect_err(|error| _ = self.note_ending(&mut run, Err(error)))
    }

    /// Moves a queued run on to starting, or returns those that it must wait for. Runs on the local backend
    /// take the machine one at a time, the oldest first.
    fn take_turn_at_machine(&self, run: &mut Run) -> Result<Vec<String>> {
        let (runs, own) = (self.home.runs(), &run.record);
        let _deciding = File::create(runs.join(".queue")).and_then(|file| file.lock().map(|()| file));
        let is_ahead = |other: &Record| {
            let is_earlier = other.status != Status::Queued || other.created < own.created;
            let both_are_here = [own, other].iter().all(|it| it.settings.backend == BackendKind::Local);
            other.run_id != own.run_id && other.status.is_active() && is_earlier && both_are_here
        };
        let held = folders(&runs)?.into_iter().map(|id| runs.join(id)).filter(|dir| is_held(dir));
        let records = held.filter_map(|dir| read_record::<Record>(&dir.join(RECORD)).ok());
        let behind = Vec::from_iter(records.filter(is_ahead).map(|record| record.run_id));
        if behind.is_empty() {
            run.update(|record| record.status = Status::Starting)?;
        }
        Ok(behind)
    }
}

fn own_command(stage: &str, run_id: &str) -> io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["run", stage, run_id]).stdout(Stdio::null()).stderr(Stdio::null());
    Ok(command)
}
