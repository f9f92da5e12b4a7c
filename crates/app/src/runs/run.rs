//! A run that this process holds, and alone may write to.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use clotho_core::{Backend, Interrupt};
use clotho_train::{Metrics, Progress};
use serde_json::json;

use super::info::for_each_step;
use super::{LOCK, METRICS, RECORD, Record, RunDetail, STOP};
use crate::files::{folders, publish, read_record, write_record};
use crate::home::Home;
use crate::{AppError, Result, machine};

const CHECKPOINTS: &str = "checkpoints";
const PROGRESS: &str = "progress.json";

pub(crate) struct Run {
    pub record: Record,
    dir: PathBuf,
    metrics: File,
    lock: File,
}

/// While it lives, a request to stop the run raises an interrupt.
pub(crate) struct Heeding {
    _alive: mpsc::Sender<()>,
}

impl Run {
    /// Names the run after its environment and the time.
    pub fn create(home: &Home, env_name: &str, mut record: Record) -> Result<Self> {
        let stem = format!("{env_name}-{}", record.created.strftime("%Y%m%d-%H%M%S"));
        let mut nth = 0;
        loop {
            nth += 1;
            record.run_id = if nth == 1 { stem.clone() } else { format!("{stem}-{nth}") };
            record.adapter = record.settings.name.clone().unwrap_or_else(|| record.run_id.clone());
            let dir = home.runs().join(&record.run_id);
            let opened =
                publish(&dir, |draft| write_record(&draft.join(RECORD), &record).and_then(|()| open(draft)));
            match opened {
                Ok((lock, metrics)) => return Ok(Self { record, dir, metrics, lock }),
                Err(_) if dir.exists() => {}
                Err(error) => return Err(error),
            }
        }
    }

    pub fn claim(dir: PathBuf) -> Result<Self> {
        // Read first, so that a newer format is refused untouched; and again once it cannot change.
        read_record::<Record>(&dir.join(RECORD))?;
        let (lock, metrics) = open(&dir)?;
        // It was meant for the last process to have the run.
        _ = fs::remove_file(dir.join(STOP));
        Ok(Self { record: read_record(&dir.join(RECORD))?, dir, metrics, lock })
    }

    /// `lock` is what [`Run::lock`] gave another process.
    pub fn inherit(dir: PathBuf, lock: File) -> Result<Self> {
        let id = |file: fs::Metadata| (file.dev(), file.ino());
        if lock.metadata().map(id).ok() != fs::metadata(dir.join(LOCK)).map(id).ok()
            || lock.try_lock().is_err()
        {
            return Err(AppError::Input(
                "to continue a run in the background, use `clotho run resume --detach`".into(),
            ));
        }
        Ok(Self { record: read_record(&dir.join(RECORD))?, metrics: append_to(&dir, METRICS)?, dir, lock })
    }

    /// The run stays held for as long as any copy is open.
    pub fn lock(&self) -> io::Result<File> {
        self.lock.try_clone()
    }

    /// A file, unlike a signal, cannot reach a stranger who has been given a dead process's id.
    pub fn heed(&self, interrupt: Interrupt) -> Heeding {
        let (stop, (_alive, ended)) = (self.dir.join(STOP), mpsc::channel());
        std::thread::spawn(move || {
            while !stop.exists() {
                if ended.recv_timeout(Duration::from_millis(100)) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
            }
            interrupt.raise();
        });
        Heeding { _alive }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn detail(&self, home: &Home) -> Result<RunDetail> {
        RunDetail::read(home, &self.dir, self.record.clone())
    }

    pub fn update(&mut self, change: impl FnOnce(&mut Record)) -> Result<()> {
        change(&mut self.record);
        self.record.peak_mb = self.record.peak_mb.max(machine::peak_mb());
        write_record(&self.dir.join(RECORD), &self.record)
    }

    pub fn append(&mut self, metrics: &Metrics) -> Result<()> {
        let line = format!("{}\n", json!(metrics));
        self.metrics.write_all(line.as_bytes()).map_err(AppError::io(&self.dir.join(METRICS)))
    }

    /// Forgets the steps after the last checkpoint, which will be taken again, and returns the rest.
    pub fn rewind(&mut self) -> Result<(Progress, Vec<Metrics>)> {
        let progress = self.checkpoint()?.map(|(_, progress)| progress).unwrap_or_default();
        let (mut history, mut ends) = (Vec::new(), Vec::new());
        for_each_step(&self.dir, |metrics, end| {
            history.push(metrics);
            ends.push(end);
        })?;
        history.retain(|metrics| metrics.step <= progress.step);
        let end = history.len().checked_sub(1).map_or(0, |last| ends[last]);
        self.metrics.set_len(end).map_err(AppError::io(&self.dir.join(METRICS)))?;
        Ok((progress, history))
    }

    pub fn checkpoint(&self) -> Result<Option<(PathBuf, Progress)>> {
        latest_checkpoint(&self.dir)
    }

    pub fn save_checkpoint(&mut self, backend: &dyn Backend, progress: &Progress) -> Result<()> {
        // A checkpoint must never be ahead of the metrics.
        self.metrics.sync_all().map_err(AppError::io(&self.dir.join(METRICS)))?;
        let dir = checkpoint_dir(&self.dir, progress.step);
        publish(&dir, |draft| {
            backend.save_state(draft)?;
            write_record(&draft.join(PROGRESS), progress)
        })?;
        // Older checkpoints and abandoned drafts. One that cannot be removed costs only space.
        let others = fs::read_dir(self.dir.join(CHECKPOINTS)).into_iter().flatten().flatten();
        others
            .map(|entry| entry.path())
            .filter(|other| *other != dir)
            .for_each(|other| _ = fs::remove_dir_all(other));
        self.update(|_| {})
    }
}

pub(crate) fn latest_checkpoint(run: &Path) -> Result<Option<(PathBuf, Progress)>> {
    let steps = folders(&run.join(CHECKPOINTS))?.into_iter().filter_map(|name| name.parse::<usize>().ok());
    let latest = steps.max().map(|step| checkpoint_dir(run, step));
    latest.map(|dir| read_record(&dir.join(PROGRESS)).map(|progress| (dir, progress))).transpose()
}

fn checkpoint_dir(run: &Path, step: usize) -> PathBuf {
    run.join(CHECKPOINTS).join(step.to_string())
}

fn append_to(dir: &Path, name: &str) -> Result<File> {
    File::options().create(true).append(true).open(dir.join(name)).map_err(AppError::io(dir))
}

/// Takes a run's lock, and opens its metrics for appending.
fn open(dir: &Path) -> Result<(File, File)> {
    let lock = append_to(dir, LOCK)?;
    // `run list` holds the lock for an instant, to see whether anyone else does.
    for _ in 0..20 {
        match lock.try_lock() {
            Ok(()) => return Ok((lock, append_to(dir, METRICS)?)),
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(10)),
            Err(TryLockError::Error(error)) => return Err(AppError::io(dir)(error)),
        }
    }
    Err(AppError::Input("this run is still running; follow it with `clotho run status`".into()))
}
