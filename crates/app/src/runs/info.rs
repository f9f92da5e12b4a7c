//! `run list`, `run status` and `run results`: looking at runs from outside.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use clotho_train::{Metrics, Score};
use jiff::Timestamp;
use serde::Serialize;

use super::{LOCK, METRICS, RECORD, Record, Status};
use crate::files::{folders, read_record};
use crate::home::{Home, is_plain_name};
use crate::settings::Settings;
use crate::{App, AppError, Census, Result};

#[derive(Clone, Debug, Serialize)]
pub struct RunInfo {
    pub run_id: String,
    pub status: Status,
    /// The latest step that was completed.
    pub step: usize,
    /// The same figure, by the name that results use.
    pub steps: usize,
    pub planned_steps: usize,
    pub created: Timestamp,
    pub method: String,
    pub env: String,
    pub model: String,
    /// Both are absent until the run has completed.
    pub adapter: Option<String>,
    pub adapter_path: Option<PathBuf>,
    pub mastered: bool,
    pub skipped: usize,
    /// Absent for GRPO and PPO.
    pub data: Option<Census>,
    pub train_s: f64,
    pub step_s: Option<f64>,
    pub peak_mb: u64,
    pub before: Option<Score>,
    pub after: Option<Score>,
    pub error: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct RunDetail {
    #[serde(flatten)]
    pub run: RunInfo,
    pub config: Settings,
    pub metrics: Vec<Metrics>,
}

impl App {
    /// Newest first.
    pub fn runs(&self) -> Result<Vec<RunInfo>> {
        let ids = folders(&self.home.runs())?;
        let dirs = ids.iter().map(|id| self.home.runs().join(id));
        let mut runs =
            self.readable(dirs.map(|dir| RunInfo::read(&self.home, &dir, &current_record(&dir)?, drop)));
        runs.sort_by_key(|run| std::cmp::Reverse(run.created));
        Ok(runs)
    }

    /// The newest run, if none is named.
    pub fn run(&self, run_id: Option<&str>) -> Result<RunDetail> {
        let dir = self.find_run(run_id)?;
        RunDetail::read(&self.home, &dir, current_record(&dir)?)
    }

    pub(crate) fn record(&self, run_id: Option<&str>) -> Result<Record> {
        read_record(&self.find_run(run_id)?.join(RECORD))
    }

    pub(crate) fn find_run(&self, run_id: Option<&str>) -> Result<PathBuf> {
        let dir = |id: &str| self.home.runs().join(id);
        match run_id {
            Some(id) if is_plain_name(id) && dir(id).is_dir() => Ok(dir(id)),
            Some(id) => Err(AppError::Input(format!(
                "there is no run `{id}`; `clotho run list` shows those that exist"
            ))),
            None => self.runs()?.first().map(|run| dir(&run.run_id)).ok_or_else(|| {
                AppError::Input("there are no runs yet; start one with `clotho train grpo tickets`".into())
            }),
        }
    }
}

/// Whether a process has the run.
pub(super) fn is_held(dir: &Path) -> bool {
    File::open(dir.join(LOCK)).is_ok_and(|lock| lock.try_lock_shared().is_err())
}

fn current_record(dir: &Path) -> Result<Record> {
    // Asked first: a run that ends between the two questions has by then recorded how.
    let is_held = is_held(dir);
    let mut record: Record = read_record(&dir.join(RECORD))?;
    if record.status.is_active() && !is_held {
        record.status = Status::Crashed;
    }
    Ok(record)
}

/// Visits each whole line, with the offset at which it ends. A kill may have torn the last one.
pub(super) fn for_each_step(dir: &Path, mut visit: impl FnMut(Metrics, u64)) -> Result<()> {
    let path = dir.join(METRICS);
    let mut file = BufReader::new(File::open(&path).map_err(AppError::io(&path))?);
    let (mut line, mut end) = (Vec::new(), 0);
    loop {
        line.clear();
        end += file.read_until(b'\n', &mut line).map_err(AppError::io(&path))? as u64;
        let Some(whole) = line.strip_suffix(b"\n") else { return Ok(()) };
        if let Ok(metrics) = serde_json::from_slice(whole) {
            visit(metrics, end);
        }
    }
}

impl RunDetail {
    pub(super) fn read(home: &Home, dir: &Path, record: Record) -> Result<Self> {
        let mut metrics = Vec::new();
        let run = RunInfo::read(home, dir, &record, |step| metrics.push(step))?;
        Ok(Self { run, config: record.settings, metrics })
    }
}

impl RunInfo {
    /// Until a running one has taken its last step. It may end sooner, if it masters its task.
    pub fn seconds_left(&self) -> Option<f64> {
        let step_s = self.step_s.filter(|_| self.status == Status::Running)?;
        Some(step_s * self.planned_steps.saturating_sub(self.step) as f64)
    }

    /// Hands each step to `keep`, so that a list need not hold the metrics of a long run.
    fn read(home: &Home, dir: &Path, record: &Record, mut keep: impl FnMut(Metrics)) -> Result<Self> {
        let (mut step, mut seconds) = (0, Vec::new());
        for_each_step(dir, |metrics, _| {
            step = metrics.step;
            seconds.push(metrics.seconds);
            keep(metrics);
        })?;
        seconds.sort_unstable_by(f64::total_cmp);
        let median = || seconds[(seconds.len() - 1) / 2].midpoint(seconds[seconds.len() / 2]);
        let adapter = (record.status == Status::Completed).then(|| record.adapter.clone());
        Ok(Self {
            run_id: record.run_id.clone(),
            status: record.status,
            step,
            steps: step,
            planned_steps: record.settings.steps,
            created: record.created,
            method: record.method.clone(),
            env: record.env.clone(),
            model: record.base_model.clone(),
            adapter_path: adapter.as_ref().map(|name| home.adapters().join(name)),
            adapter,
            mastered: record.mastered,
            skipped: record.skipped,
            data: record.data,
            train_s: seconds.iter().fold(0.0, |total, step| total + step),
            step_s: (!seconds.is_empty()).then(median),
            peak_mb: record.peak_mb,
            before: record.before.clone(),
            after: record.after.clone(),
            error: record.error.clone(),
        })
    }
}
