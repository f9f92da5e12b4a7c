//! A copy of a run's metrics on Weights & Biases. The run's own folder is the record, so nothing here
//! may stop training or make it wait.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use clotho_core::Interrupt;
use clotho_remote::Retry;
use clotho_remote::wandb::{self, DEFAULT_URL, Wandb, WandbError};
use clotho_train::Metrics;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::files::write_text;
use crate::runs::WANDB_URL;
use crate::settings::Settings;
use crate::{App, AppError, Event, Result, RunDetail, RunInfo, Status};

/// Between two uploads. W&B takes a run that is silent for minutes to have crashed.
const PERIOD: Duration = Duration::from_secs(15);
/// How long a run that has ended waits for its last upload.
const PARTING: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Serialize)]
pub struct Synced {
    pub run_id: String,
    pub wandb_url: Option<String>,
}

/// Hands steps to a thread that uploads them.
pub(crate) struct Tracker {
    news: mpsc::Sender<News>,
    /// The run's page, when the thread has ended.
    outcome: mpsc::Receiver<Option<String>>,
}

enum News {
    Step(Box<Metrics>),
    End(Box<RunInfo>),
}

/// A run, in W&B's form.
struct Log {
    began: f64,
    runtime: f64,
    history: Vec<String>,
    summary: Map<String, Value>,
}

impl App {
    /// Uploads whatever W&B lacks of a run, whether or not it was started with `--wandb`.
    pub fn sync_run(&self, run_id: Option<&str>) -> Result<Synced> {
        let detail = self.run(run_id)?;
        let mut wandb = self.wandb(&detail, Retry::default(), self.interrupt.clone())?;
        Log::of(&detail).end(&mut wandb, &detail.run).map_err(|error| AppError::Failed(error.to_string()))?;
        Ok(Synced { run_id: detail.run.run_id, wandb_url: wandb.page() })
    }

    pub(crate) fn track(&self, detail: &RunDetail) -> Option<Tracker> {
        let mode = self.key("WANDB_MODE").unwrap_or_default().to_lowercase();
        if !detail.config.wandb || matches!(mode.as_str(), "offline" | "dryrun" | "disabled") {
            return None;
        }
        // The next upload is the retry, and Ctrl-C must leave time for the last.
        let opened = self.wandb(detail, Retry::NEVER, Interrupt::default());
        let mut wandb = opened.inspect_err(|error| self.warn_unsynced(error, &detail.run)).ok()?;
        let ((news, inbox), (report, outcome)) = (mpsc::channel(), mpsc::channel());
        let (log, note) = (Log::of(detail), self.home.runs().join(&detail.run.run_id).join(WANDB_URL));
        let (app, run) = (self.apart(Interrupt::default(), self.observer.clone()), detail.run.clone());
        // A refusal is told at once, since the run may have days to go.
        std::thread::spawn(move || {
            let outcome =
                log.follow(&mut wandb, &inbox, &note).inspect_err(|error| app.warn_unsynced(error, &run));
            report.send(outcome.ok().and_then(|()| wandb.page()))
        });
        Some(Tracker { news, outcome })
    }

    pub(crate) fn stop_tracking(&self, tracker: Tracker, run: &RunInfo) {
        _ = tracker.news.send(News::End(Box::new(run.clone())));
        match tracker.outcome.recv_timeout(PARTING) {
            Ok(page) => page.iter().for_each(|page| self.tell(Event::Notice(&format!("W&B: {page}")))),
            Err(_) => self.warn_unsynced(&"W&B does not answer", run),
        }
    }

    pub(crate) fn wandb_url(&self, run_id: &str) -> Option<String> {
        fs::read_to_string(self.home.runs().join(run_id).join(WANDB_URL)).ok()
    }

    pub(crate) fn wandb_project(&self, settings: &Settings) -> String {
        settings.wandb_project.clone().or(self.key("WANDB_PROJECT")).unwrap_or("clotho".into())
    }

    pub(crate) fn wandb_group(&self, settings: &Settings) -> Option<String> {
        settings.wandb_group.clone().or(self.key("WANDB_RUN_GROUP"))
    }

    fn warn_unsynced(&self, why: &dyn std::fmt::Display, run: &RunInfo) {
        self.warn(format!(
            "{why}. The metrics are kept here, and `clotho run sync {}` uploads them",
            run.run_id
        ));
    }

    fn wandb(
        &self,
        RunDetail { run, config, .. }: &RunDetail,
        retry: Retry,
        interrupt: Interrupt,
    ) -> Result<Wandb> {
        let base_url = self.key("WANDB_BASE_URL").unwrap_or(DEFAULT_URL.into());
        let key = self.key("WANDB_API_KEY").or_else(|| self.logged_in(&base_url));
        let key = key.ok_or_else(|| AppError::Input("W&B needs a key; set WANDB_API_KEY".into()))?;
        let mut settings = json!(config);
        (settings["method"], settings["environment"]) = (json!(run.method), json!(run.env));
        // Two machines may name a run alike.
        let id = format!("{}-{}", run.run_id, run.created.subsec_microsecond());
        let settings = wandb::Settings {
            base_url,
            key: key.trim().into(),
            entity: self.key("WANDB_ENTITY"),
            project: self.wandb_project(config),
            id: id.replace(|c: char| !c.is_alphanumeric() && c != '_', "-"),
            name: config.wandb_name.clone().unwrap_or(run.run_id.clone()),
            group: self.wandb_group(config),
            job_type: run.method.clone(),
            config: self.redacted_json(&settings).as_object().cloned().unwrap_or_default(),
            retry,
            interrupt,
        };
        Wandb::new(settings).map_err(|error| AppError::Input(error.to_string()))
    }

    /// The key that `wandb login` saved for this server.
    fn logged_in(&self, base_url: &str) -> Option<String> {
        let file = self.key("NETRC").map(PathBuf::from).or(Some(std::env::home_dir()?.join(".netrc")))?;
        let (text, origin) = (fs::read_to_string(file).ok()?, clotho_remote::origin(base_url)?);
        let (words, host) = (Vec::from_iter(text.split_whitespace()), origin.split_once("://")?.1);
        let entry = words
            .split(|word| matches!(*word, "machine" | "default"))
            .find(|it| it.first() == Some(&host))?;
        entry.windows(2).find(|pair| pair[0] == "password").map(|pair| pair[1].into())
    }
}

impl Tracker {
    pub fn step(&self, metrics: &Metrics) {
        _ = self.news.send(News::Step(Box::new(metrics.clone())));
    }
}

impl Log {
    fn of(RunDetail { run, metrics, .. }: &RunDetail) -> Self {
        let began = run.created.as_duration().as_secs_f64();
        let mut log = Self { began, runtime: 0.0, history: Vec::new(), summary: Map::new() };
        metrics.iter().for_each(|step| log.add(step));
        log
    }

    /// A step that is taken again keeps its first figures, since W&B takes none back.
    fn add(&mut self, metrics: &Metrics) {
        if metrics.step <= self.history.len() {
            return;
        }
        self.runtime += metrics.seconds;
        let mut row = json!(metrics).as_object().cloned().unwrap_or_default();
        row.retain(|_, value| !value.is_null());
        let clock = [("_runtime", self.runtime), ("_timestamp", self.began + self.runtime)];
        row.extend(clock.map(|(key, seconds)| (key.into(), seconds.into())));
        row.insert("_step".into(), metrics.step.into());
        self.history.push(json!(row).to_string());
        self.summary.extend(row);
    }

    /// The run's page is written to the file `note`.
    fn follow(
        mut self,
        wandb: &mut Wandb,
        inbox: &mpsc::Receiver<News>,
        note: &Path,
    ) -> Result<(), WandbError> {
        loop {
            match wandb.send(&self.history, &json!(self.summary)) {
                Err(error) if !error.is_passing => return Err(error),
                _ => _ = wandb.page().filter(|_| !note.exists()).map(|page| write_text(note, &page)),
            }
            let sent = Instant::now();
            loop {
                match inbox.recv_timeout(PERIOD.saturating_sub(sent.elapsed())) {
                    Ok(News::Step(metrics)) => self.add(&metrics),
                    Ok(News::End(run)) => return self.end(wandb, &run),
                    Err(RecvTimeoutError::Timeout) => break,
                    Err(RecvTimeoutError::Disconnected) => return Ok(()),
                }
            }
        }
    }

    fn end(mut self, wandb: &mut Wandb, run: &RunInfo) -> Result<(), WandbError> {
        for (when, score) in [("before", &run.before), ("after", &run.after)] {
            let figures = score.iter().flat_map(|it| [("success", it.success), ("reward", it.reward)]);
            self.summary.extend(figures.map(|(name, figure)| (format!("{when}/{name}"), figure.into())));
        }
        wandb.send(&self.history, &self.summary.into())?;
        match run.status {
            Status::Queued | Status::Starting | Status::Running => Ok(()),
            Status::Completed => wandb.finish(0),
            // As W&B's client reports Ctrl-C.
            Status::Interrupted => wandb.finish(255),
            Status::Failed | Status::Crashed => wandb.finish(1),
        }
    }
}
