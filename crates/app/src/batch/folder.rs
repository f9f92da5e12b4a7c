//! The folder of a run, or of one of its shards: who may write there, and under what terms.

mod journal;

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use serde::{Deserialize, Serialize};
use serde_json::json;

pub(super) use self::journal::{Failure, Saved};
use super::ledger::CHECKPOINT;
use super::merge::Filters;
use super::settings::Shard;
use crate::files::{self, DRAFT};
use crate::{AppError, Result};

const MANIFEST: &str = "run.json";
const LOCK: &str = ".lock";
pub(super) const ERRORS: &str = "errors.jsonl";

pub(super) struct Folder {
    pub path: PathBuf,
    pub manifest: Manifest,
    /// Held by the process that appends. Others only read.
    lock: Option<File>,
    appending: Mutex<()>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Manifest {
    pub terms: Terms,
    /// Those of its latest start, for a merge that names none.
    pub filters: Filters,
    pub shard: Option<Shard>,
    /// In all shards together.
    pub total_prompts: usize,
    pub skipped_lines: usize,
    /// Of work, over every start.
    pub seconds: f64,
}

/// What must stay the same for rows to belong in one dataset.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Terms {
    pub model: String,
    pub batch_size: NonZero<usize>,
    pub group_size: NonZero<usize>,
    pub seed: u64,
    pub distribution: Option<String>,
    pub toolsets: Vec<String>,
    /// The keys of `tool_stats`.
    pub tools: BTreeSet<String>,
    /// This and the next are digests.
    pub rewards: Option<String>,
    pub dataset: String,
}

impl Folder {
    /// Refuses a folder that has anything worth keeping in it, unless that is a run to be resumed. Returns
    /// whether it is. A run that failed before its first row has nothing, and may start afresh.
    pub fn check(path: &Path, resume: bool) -> Result<bool> {
        let is_ours = path.join(MANIFEST).exists();
        let is_spare =
            |name: &str| name.starts_with('.') || is_ours && [MANIFEST, CHECKPOINT, ERRORS].contains(&name);
        let names = names(path);
        let why = if names.iter().all(|name| is_spare(name)) {
            return Ok(false);
        } else if names.iter().any(|name| Shard::of_folder(name).is_some()) {
            "holds the shards of a run; give --shard or --merge, or choose another --name"
        } else if !is_ours {
            "has files that `clotho batch` did not write; choose another --name"
        } else if !resume {
            "holds a run already; add --resume to go on with it, or choose another --name"
        } else {
            return Ok(true);
        };
        Err(AppError::Input(format!("{} {why}", path.display())))
    }

    /// Whether it has batch files of its own, from us or from Hermes.
    pub fn holds_rows(path: &Path) -> bool {
        names(path).iter().any(|name| name.starts_with("batch_"))
    }

    /// For appending, which only one process may do.
    pub fn claim(path: &Path, mut manifest: Manifest, resume: bool) -> Result<Self> {
        fs::create_dir_all(files::parent(path)).map_err(AppError::io(path))?;
        files::create_private(path)?;
        let lock = lock(path)?;
        let is_resumed = Self::check(path, resume)?;
        if is_resumed {
            let earlier = Self::open(path)?.manifest;
            let refuse = |why| {
                AppError::Input(format!("cannot resume {}: {why}, or choose another --name", path.display()))
            };
            if let Some(change) = earlier.terms.change(&manifest.terms) {
                return Err(refuse(format!("{change} since the checkpoint; put that back")));
            } else if manifest.total_prompts < earlier.total_prompts {
                return Err(refuse(format!("it has {} prompts; raise --items", earlier.total_prompts)));
            }
            manifest.seconds = earlier.seconds;
        }
        let is_stale = |name: &String| name.starts_with(DRAFT) || name == ERRORS && !is_resumed && !resume;
        names(path).into_iter().filter(is_stale).for_each(|name| _ = fs::remove_file(path.join(name)));
        let folder = Self { path: path.into(), manifest, lock: Some(lock), appending: Mutex::default() };
        folder.save(folder.manifest.seconds).map(|()| folder)
    }

    /// For reading: the run at `root`, or all its shards in order.
    pub fn gather(root: &Path) -> Result<Vec<Self>> {
        if root.join(MANIFEST).exists() && Self::holds_rows(root) {
            return Ok(vec![Self::open(root)?]);
        }
        let refuse = |why: String| Err(AppError::Input(format!("cannot merge {}: {why}", root.display())));
        let mut found = Vec::from_iter(names(root).iter().filter_map(|name| Shard::of_folder(name)));
        found.retain(|shard| root.join(shard.folder()).join(MANIFEST).exists());
        let Some(&Shard { count, .. }) = found.first() else {
            return refuse("it has neither rows nor shards; check --name and --output-dir".into());
        };
        if let Some(other) = found.iter().find(|shard| shard.count != count) {
            return refuse(format!("it has shards of {count} and of {}; move one kind away", other.count));
        }
        let shards = (0..count).map(|index| Shard { index, count });
        if let Some(first) = shards.clone().find(|shard| !found.contains(shard)) {
            let (missing, first) = (count - found.len(), first.folder());
            return refuse(format!(
                "it lacks {missing} of its {count} shards, first {first}; run them, or copy their folders here"
            ));
        }
        let folders =
            shards.map(|shard| Self::open(&root.join(shard.folder()))).collect::<Result<Vec<_>>>()?;
        let first = &folders[0].manifest;
        for (index, Self { path, manifest, .. }) in folders.iter().enumerate() {
            let sizes = (first.total_prompts != manifest.total_prompts).then(|| "--items has changed".into());
            if manifest.shard != Some(Shard { index, count }) {
                return refuse(format!("{} is another shard than its name says; rename it", path.display()));
            } else if let Some(change) = first.terms.change(&manifest.terms).or(sizes) {
                return refuse(format!(
                    "{change} between the first shard and {}; run them alike",
                    path.display()
                ));
            }
        }
        Ok(folders)
    }

    fn open(path: &Path) -> Result<Self> {
        let manifest = files::read_record(&path.join(MANIFEST))?;
        Ok(Self { path: path.into(), manifest, lock: None, appending: Mutex::default() })
    }

    pub fn save(&self, seconds: f64) -> Result<()> {
        files::write_record(&self.path.join(MANIFEST), &Manifest { seconds, ..self.manifest.clone() })
    }
}

impl Manifest {
    /// The indices of this folder's own.
    pub fn prompts(&self) -> impl ExactSizeIterator<Item = usize> {
        let Shard { index, count } = self.shard.unwrap_or(Shard::WHOLE);
        (index..self.total_prompts).step_by(count)
    }

    pub fn batches(&self) -> usize {
        self.total_prompts.div_ceil(self.terms.batch_size.get())
    }
}

impl Terms {
    /// The first difference, in words.
    fn change(&self, now: &Self) -> Option<String> {
        let (before, now) = (json!(self), json!(now));
        let (key, was) = before.as_object()?.iter().find(|(key, was)| now[key] != **was)?;
        Some(match key.as_str() {
            "dataset" => "the dataset has changed".into(),
            "rewards" => "the rewards have changed".into(),
            "toolsets" | "tools" => format!("the configured {key} have changed from {was} to {}", now[key]),
            flag => format!("--{} has changed from {was} to {}", flag.replace('_', "-"), now[key]),
        })
    }
}

/// It lasts as long as the file is open, and so ends with the process, however that ends.
pub(super) fn lock(dir: &Path) -> Result<File> {
    let file = File::create(dir.join(LOCK)).map_err(AppError::io(dir))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Err(AppError::Input(format!(
            "another process is writing {}; wait for it, or give each one its own --shard",
            dir.display()
        ))),
        // Some cluster file systems have no locks.
        Ok(()) | Err(TryLockError::Error(_)) => Ok(file),
    }
}

fn names(dir: &Path) -> Vec<String> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.map(|entry| entry.file_name().to_string_lossy().into()).collect()
}
