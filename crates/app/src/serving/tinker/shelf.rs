//! Checkpoints, which outlast the server. `tinker://MODEL/KIND/NAME` is the PEFT folder `tinker/MODEL/KIND/NAME`.

use std::path::{Path as Folder, PathBuf};

use clotho_remote::tinker::wire::{Kind, Lora, Path};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::files::{folders, publish, read_record, withdraw, write_record};
use crate::{AppError, Result};

const RECORD: &str = "checkpoint.json";

pub(super) struct Shelf(PathBuf);

/// What the API says of a model.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Run {
    pub base_model: String,
    pub lora: Lora,
    pub user_metadata: Option<Value>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    pub run: Run,
    pub time: Timestamp,
}

impl Shelf {
    pub fn new(dir: PathBuf) -> Self {
        Self(dir)
    }

    pub fn put(
        &self,
        path: &Path,
        run: &Run,
        overwrite: bool,
        fill: impl FnOnce(&Folder) -> Result<()>,
    ) -> Result<()> {
        let dir = self.folder(path);
        if dir.exists() && !overwrite {
            return Err(AppError::Input(format!(
                "{path} already exists; choose another name, or overwrite it"
            )));
        }
        publish(&dir, |draft| {
            fill(draft)?;
            write_record(&draft.join(RECORD), &Record { run: run.clone(), time: Timestamp::now() })?;
            // Only now that its successor is written.
            if dir.exists() { withdraw(&dir) } else { Ok(()) }
        })
    }

    pub fn find(&self, path: &Path) -> Result<(PathBuf, Run)> {
        let dir = self.folder(path);
        if !dir.is_dir() {
            return Err(AppError::Missing(format!("there is no checkpoint {path}")));
        }
        read_record(&dir.join(RECORD)).map(|Record { run, .. }| (dir, run))
    }

    pub fn remove(&self, path: &Path) -> Result<()> {
        withdraw(&self.find(path)?.0)
    }

    pub fn models(&self) -> Result<Vec<String>> {
        folders(&self.0)
    }

    /// Oldest first.
    pub fn list(&self, model: &str) -> Result<Vec<(Path, Record)>> {
        let mut found = Vec::new();
        for kind in Kind::ALL.into_iter().filter(|_| Path::is_plain(model)) {
            let names = folders(&self.0.join(model).join(kind.folder()))?;
            for path in names.iter().flat_map(|name| Path::new(model, kind, name)) {
                let record: Record = read_record(&self.folder(&path).join(RECORD))?;
                found.push((path, record));
            }
        }
        found.sort_by_key(|(_, record)| record.time);
        Ok(found)
    }

    fn folder(&self, path: &Path) -> PathBuf {
        self.0.join(path.model()).join(path.kind().folder()).join(path.name())
    }
}
