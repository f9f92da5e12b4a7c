//! Named adapters. `adapters/NAME/` is a PEFT folder, with our record of where it came from.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use clotho_core::Backend;
use clotho_engine::AdapterConfig;
use clotho_envs::PromptKey;
use clotho_remote::tinker::Stub;
use clotho_train::Score;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::course::Course;
use crate::files::{folders, publish, read_record, write_record};
use crate::home::is_plain_name;
use crate::runs::Run;
use crate::settings::Settings;
use crate::{App, AppError, Lineage, Result};

const RECORD: &str = "clotho.json";
const TASKS: &str = "clotho-tasks.json";

/// Hashes of the prompts that an adapter, its ancestors and their reward models were trained on.
#[derive(Serialize, Deserialize)]
struct Tasks {
    keys: BTreeSet<PromptKey>,
}

#[derive(Clone, Debug, Serialize)]
pub struct AdapterInfo {
    pub name: String,
    pub path: PathBuf,
    pub base_model: String,
    pub base_revision: Option<String>,
    pub rank: usize,
    pub alpha: f32,
    pub live: bool,
    /// Where it is on the Tinker server that trained it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tinker_path: Option<String>,
    /// Absent for a PEFT folder that was copied in.
    #[serde(flatten)]
    pub origin: Option<Origin>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origin {
    pub created: Timestamp,
    pub run_id: String,
    pub method: String,
    pub env: String,
    pub parent: Option<PathBuf>,
    pub steps: usize,
    pub before: Option<Score>,
    pub after: Option<Score>,
    pub config: Settings,
    #[serde(default)]
    pub learned_from: Lineage,
}

impl AdapterInfo {
    pub(crate) fn read(name: &str, path: PathBuf) -> Result<Self> {
        let origin = Origin::read(&path)?;
        let AdapterConfig { base, rank, alpha } = AdapterConfig::load(&path)?;
        Ok(Self {
            name: name.into(),
            base_model: base.name,
            base_revision: base.revision,
            rank,
            alpha,
            live: false,
            tinker_path: Stub::read(&path)?.map(|stub| stub.path),
            path,
            origin,
        })
    }
}

impl Origin {
    pub(crate) fn read(adapter: &Path) -> Result<Option<Self>> {
        let file = adapter.join(RECORD);
        file.exists().then(|| read_record(&file)).transpose()
    }
}

/// None are known for an adapter that was trained elsewhere.
pub(crate) fn trained_on(adapter: &Path) -> Result<BTreeSet<PromptKey>> {
    let file = adapter.join(TASKS);
    if file.exists() { read_record(&file).map(|Tasks { keys }| keys) } else { Ok(BTreeSet::new()) }
}

impl App {
    /// Newest first.
    pub fn adapters(&self) -> Result<Vec<AdapterInfo>> {
        let mut adapters =
            self.readable(folders(&self.home.adapters())?.iter().map(|name| self.adapter(name)));
        adapters
            .sort_by_key(|adapter| std::cmp::Reverse(adapter.origin.as_ref().map(|origin| origin.created)));
        Ok(adapters)
    }

    pub(crate) fn adapter_folder(&self, name: &str) -> Result<PathBuf> {
        let path = self.home.adapters().join(name);
        if !is_plain_name(name) || !path.is_dir() {
            return Err(AppError::Input(format!(
                "there is no adapter `{name}`; `clotho adapter list` shows those that exist"
            )));
        }
        Ok(path)
    }

    pub fn adapter(&self, name: &str) -> Result<AdapterInfo> {
        let info = AdapterInfo::read(name, self.adapter_folder(name)?)?;
        Ok(AdapterInfo { live: self.live().is_ok_and(|live| live.adapter.as_deref() == Some(name)), ..info })
    }

    /// Saves a run's result, and returns its name. An existing adapter is never replaced.
    pub(crate) fn publish_adapter(
        &self,
        run: &Run,
        course: &Course,
        backend: &dyn Backend,
    ) -> Result<String> {
        let record = &run.record;
        let origin = Origin {
            created: Timestamp::now(),
            run_id: record.run_id.clone(),
            method: record.method.clone(),
            env: record.env.clone(),
            parent: record.parent.clone(),
            steps: run.detail(&self.home)?.run.steps,
            before: record.before.clone(),
            after: record.after.clone(),
            config: record.settings.clone(),
            learned_from: record.lineage.clone(),
        };
        let mut keys = BTreeSet::from_iter(course.prompts());
        let teachers = record.lineage.reward_models.iter().map(|it| self.home.adapters().join(&it.name));
        for source in teachers.chain(record.parent.clone()) {
            keys.extend(trained_on(&source)?);
        }
        let tasks = Tasks { keys };
        let mut name = record.adapter.clone();
        loop {
            let dir = self.home.adapters().join(&name);
            if !dir.exists() {
                publish(&dir, |draft| {
                    backend.save_adapter(draft)?;
                    write_record(&draft.join(TASKS), &tasks)?;
                    write_record(&draft.join(RECORD), &origin)
                })?;
            }
            // It may also be ours from just before a kill.
            if matches!(Origin::read(&dir), Ok(Some(found)) if found.run_id == record.run_id) {
                return Ok(name);
            }
            self.warn(format!("another adapter took the name `{name}` meanwhile, so this one is `{name}-2`"));
            name += "-2";
        }
    }
}
