//! What a client can look up: the base model, its own models, and their checkpoints.

use std::collections::BTreeSet;
use std::fs;

use clotho_engine::AdapterConfig;
use clotho_remote::tinker::wire::{Kind, Lora, Path};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::shelf::{Record, Run};
use super::{Service, no_model};
use crate::{AppError, Result};

impl Service {
    /// What can be downloaded of a checkpoint, one at a time.
    pub const FILES: [&str; 2] = AdapterConfig::FILES;
    /// The same, together.
    pub const ARCHIVE: &str = "archive.tar";

    pub fn capabilities(&self) -> Value {
        let worker = &self.workshop.worker;
        json!({ "supported_models": [{ "model_name": worker.base.name, "max_context_length": worker.config.context }] })
    }

    pub fn training_run(&self, id: &str) -> Result<Value> {
        let live =
            self.state().models.get(id).map(|(run, _)| Record { run: run.clone(), time: Timestamp::now() });
        let saved = self.shelf.list(id)?.pop().map(|(_, record)| record);
        let Record { run, time } = live.or(saved).ok_or_else(|| no_model(id))?;
        Ok(json!({
            "training_run_id": id,
            "base_model": run.base_model,
            "model_owner": "local",
            "is_lora": true,
            "lora_rank": run.lora.rank,
            "last_request_time": time,
            "user_metadata": run.user_metadata,
        }))
    }

    /// Newest first.
    pub fn training_runs(&self, offset: usize, limit: usize) -> Result<Value> {
        let mut ids = BTreeSet::from_iter(self.shelf.models()?);
        ids.extend(self.state().models.keys().cloned());
        let runs = Vec::from_iter(ids.iter().rev().flat_map(|id| self.training_run(id)));
        let cursor = json!({ "offset": offset, "limit": limit, "total_count": runs.len() });
        Ok(
            json!({ "training_runs": Value::from_iter(runs.into_iter().skip(offset).take(limit)), "cursor": cursor }),
        )
    }

    pub fn checkpoints(&self, model: &str) -> Result<Value> {
        self.training_run(model)?;
        let entry = |(path, record): (Path, Record)| {
            let kind = match path.kind() {
                Kind::Training => "training",
                Kind::Sampler => "sampler",
                Kind::External => "external",
            };
            json!({ "checkpoint_id": path.id(), "checkpoint_type": kind, "time": record.time, "tinker_path": path.to_string() })
        };
        Ok(json!({ "checkpoints": Value::from_iter(self.shelf.list(model)?.into_iter().map(entry)) }))
    }

    pub fn check_exists(&self, path: &Path) -> Result<()> {
        self.shelf.find(path).map(drop)
    }

    pub fn delete(&self, path: &Path) -> Result<()> {
        self.shelf.remove(path)
    }

    /// One of [`Self::FILES`], or the [`Self::ARCHIVE`].
    pub fn file(&self, path: &Path, name: &str) -> Result<Vec<u8>> {
        let (dir, _) = self.shelf.find(path)?;
        let read = || {
            if name != Self::ARCHIVE {
                return fs::read(dir.join(name));
            }
            let (mut tar, mut marker) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
            Self::FILES.iter().try_for_each(|file| tar.append_path_with_name(dir.join(file), file))?;
            marker.set_size(0);
            marker.set_mode(0o600);
            tar.append_data(&mut marker, "checkpoint_complete", &[][..])?;
            tar.into_inner()
        };
        match name == Self::ARCHIVE || Self::FILES.contains(&name) {
            true => read().map_err(AppError::io(&dir)),
            false => Err(AppError::Missing(format!("{path} has no file `{name}` to download"))),
        }
    }

    pub(super) fn model_info(&self, id: &str) -> Result<Value> {
        let state = self.state();
        let (Run { base_model: name, lora, .. }, _) = state.models.get(id).ok_or_else(|| no_model(id))?;
        Ok(json!({
            "model_id": id,
            "model_name": name,
            "model_data": { "model_name": name, "tokenizer_id": name },
            "is_lora": true,
            "lora_rank": lora.rank,
        }))
    }

    pub(super) fn weights_info(&self, path: &Path) -> Result<Value> {
        let (_, Run { base_model, lora, .. }) = self.shelf.find(path)?;
        let Lora { rank, train_attn, train_mlp, train_unembed, .. } = lora;
        Ok(json!({
            "base_model": base_model,
            "is_lora": true,
            "lora_rank": rank,
            "train_attn": train_attn,
            "train_mlp": train_mlp,
            "train_unembed": train_unembed,
        }))
    }
}
