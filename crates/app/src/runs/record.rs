use std::path::{Path, PathBuf};

use clotho_core::TurnId;
use clotho_engine::{BaseModel, KernelPath};
use clotho_train::Score;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::corpus::{Census, Lineage, STORE};
use crate::course::{Course, Plan};
use crate::feeding::Feed;
use crate::settings::Settings;
use crate::training::Setup;
use crate::{AppError, Result, machine};

const PPO: &str = "ppo";

/// All that is needed to resume a run from any folder, and how it went.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    pub run_id: String,
    pub created: Timestamp,
    pub method: String,
    pub env: String,
    /// Of the items, to notice when they change under a resumed run.
    pub fingerprint: String,
    /// The starting model's log-probs of a few tokens, to notice when it changes.
    pub signature: Vec<f32>,
    pub skipped: usize,
    /// These three are for runs on fixed data. `as_of` is when its latest rating was given.
    pub data: Option<Census>,
    pub as_of: Option<Timestamp>,
    #[serde(default)]
    pub lineage: Lineage,
    /// For a run on the store's prompts, the last turn that it took.
    pub until: Option<i64>,
    /// For a run on groups that others make.
    pub feed: Option<Feed>,
    pub base_model: String,
    pub base_revision: Option<String>,
    /// The adapter that the run started from.
    pub parent: Option<PathBuf>,
    pub settings: Settings,
    /// The name that the result will have.
    pub adapter: String,
    pub status: Status,
    pub error: Option<String>,
    pub mastered: bool,
    pub before: Option<Score>,
    pub after: Option<Score>,
    pub peak_mb: u64,
    /// Absent until its data and its model have been read. So are the fingerprint and the signature.
    pub machine: Option<Machine>,
}

/// What a run began on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Machine {
    pub version: String,
    pub kernels: String,
    pub threads: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// Detached, and waiting for the machine.
    Queued,
    /// Detached, and reading its data and its model.
    Starting,
    Running,
    Completed,
    /// Stopped on request, with a checkpoint.
    Interrupted,
    Failed,
    /// Its process died without a word. This is never stored, only deduced.
    Crashed,
}

impl Record {
    /// The run's id and its adapter's name are left for [`super::Run::create`] to choose.
    pub fn planned(plan: Plan<'_>, mut settings: Settings) -> Result<Self> {
        let absolute = |path: &Path| std::path::absolute(path).map_err(AppError::io(path));
        for path in [&mut settings.data, &mut settings.eval_data].into_iter().flatten() {
            *path = absolute(path)?;
        }
        // A bare name is looked up in PATH.
        if let Some(python) = settings.python.as_mut().filter(|it| it.components().count() > 1) {
            *python = absolute(python)?;
        }
        let anywhere = |env: &str| match Path::new(env) {
            file if file.is_file() => absolute(file).map(|file| file.display().to_string()),
            _ => Ok(env.to_owned()),
        };
        let (method, env) = match (plan, &settings.data) {
            (Plan::Grpo { env }, _) => ("grpo".into(), anywhere(env)?),
            (Plan::Fed(feed), _) => ("grpo".into(), feed.env()),
            (Plan::Ppo { env, .. }, _) => (PPO.into(), env.map_or(Ok(STORE.to_owned()), anywhere)?),
            (Plan::Offline { objective, .. }, Some(file)) => {
                (objective.to_string(), file.display().to_string())
            }
            (Plan::Offline { objective, .. }, None) => (objective.to_string(), STORE.to_owned()),
        };
        Ok(Self {
            run_id: String::new(),
            created: Timestamp::now(),
            method,
            env,
            fingerprint: String::new(),
            signature: Vec::new(),
            skipped: 0,
            data: None,
            as_of: None,
            lineage: Lineage::default(),
            until: None,
            feed: if let Plan::Fed(feed) = plan { Some(feed.clone()) } else { None },
            base_model: settings.model.clone(),
            base_revision: None,
            parent: None,
            settings,
            adapter: String::new(),
            status: Status::Running,
            error: None,
            mastered: false,
            before: None,
            after: None,
            peak_mb: 0,
            machine: None,
        })
    }

    /// Notes what the run trains, and on what.
    pub fn begin(&mut self, Setup { model, course, signature, .. }: &Setup) -> Result<()> {
        let corpus;
        (self.skipped, self.until, corpus) = match course {
            Course::Online(practice) => (practice.task.skipped, practice.until.map(|turn| turn.0), None),
            Course::Fed(feeder) => (feeder.held_out.as_ref().map_or(0, |task| task.skipped), None, None),
            Course::Offline(corpus) => (corpus.skipped, None, Some(corpus)),
        };
        self.lineage = course.lineage().clone();
        if let Some(parent) = model.origin()? {
            self.lineage.inherit(parent.learned_from);
        }
        (self.fingerprint, self.signature) = (course.fingerprint(), signature.clone());
        (self.data, self.as_of) =
            (corpus.map(|corpus| corpus.census), corpus.and_then(|corpus| corpus.as_of));
        self.feed = course.feeder().map(|feeder| feeder.feed.clone());
        (self.base_model, self.base_revision) = (model.base.name.clone(), model.base.revision.clone());
        self.parent = model.adapter.as_ref().map(|(dir, _)| dir.clone());
        self.settings.steps = course.steps(&self.settings);
        self.machine = Some(Machine {
            version: env!("CARGO_PKG_VERSION").into(),
            kernels: self.settings.kernels.parse().unwrap_or_else(|_| KernelPath::best()).to_string(),
            threads: self.settings.threads.unwrap_or_else(machine::cores).get(),
        });
        Ok(())
    }

    /// What a run is named after, before its environment has been read.
    pub fn stem(&self) -> String {
        match self.plan() {
            Plan::Offline { .. } => self.method.clone(),
            Plan::Fed(feed) if feed.url().is_some() => "api".into(),
            _ => clotho_envs::slug(&Path::new(&self.env).file_stem().unwrap_or_default().to_string_lossy()),
        }
    }

    pub fn plan(&self) -> Plan<'_> {
        match serde_json::from_value(self.method.as_str().into()) {
            Ok(objective) => Plan::Offline { objective, as_of: self.as_of },
            Err(_) if self.method == PPO => Plan::Ppo {
                env: (self.until.is_none() && self.env != STORE).then_some(&self.env),
                until: self.until.map(TurnId),
            },
            Err(_) => self.feed.as_ref().map_or(Plan::Grpo { env: &self.env }, Plan::Fed),
        }
    }

    pub fn base(&self) -> BaseModel {
        BaseModel { name: self.base_model.clone(), revision: self.base_revision.clone() }
    }
}

impl Status {
    /// Whether a process should have the run.
    pub fn is_active(self) -> bool {
        matches!(self, Self::Queued | Self::Starting | Self::Running)
    }
}

impl std::fmt::Display for Status {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
