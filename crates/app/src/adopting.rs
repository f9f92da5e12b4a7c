//! `adapter import` and `adapter remove`.

use std::path::{Path, PathBuf};

use clotho_chat::Chat;
use clotho_core::{Message, Role};
use clotho_engine::AdapterConfig;
use serde::Serialize;

use crate::files::{publish, withdraw};
use crate::home::is_plain_name;
use crate::models::Located;
use crate::rewarding::refuse_reward_model;
use crate::{AdapterInfo, App, AppError, Result};

#[derive(Debug, Serialize)]
pub struct Removed {
    pub name: String,
    pub path: PathBuf,
}

impl App {
    /// Checks a PEFT folder against its base model, and saves it as one of ours is saved: in f32, on
    /// every linear layer, with the base's revision pinned. It is named after the folder by default.
    pub fn import_adapter(&self, folder: &Path, name: Option<&str>) -> Result<AdapterInfo> {
        let config_file = folder.join(AdapterConfig::FILE);
        if !config_file.is_file() {
            return Err(AppError::Input(format!(
                "{} is not a folder with an {}; name the one that peft's save_pretrained() wrote",
                folder.display(),
                AdapterConfig::FILE
            )));
        }
        let folder = &folder.canonicalize().map_err(AppError::io(folder))?;
        refuse_reward_model(folder)?;
        let own_name = folder.file_name().unwrap_or_default().to_string_lossy();
        let name = name.unwrap_or(&own_name);
        let dir = self.vacancy(name)?;

        let base = AdapterConfig::load(folder)?.base;
        let model = self.locate_exactly(&base, None).map_err(|error| match error.is_input() {
            true => AppError::Input(format!(
                "the adapter's base model cannot be used: {error}.\nTo name another, change \
                 `base_model_name_or_path` in {}",
                config_file.display()
            )),
            false => error,
        })?;
        let adapter = model.sound_adapter(folder)?;
        publish(&dir, |draft| Ok(adapter.save_checked(draft, &model.base, &model.config)?))?;
        if prompts_differently(folder, &model) {
            self.warn(format!(
                "{} has a chat template or a tokenizer that differs from the base model's. The base model's \
                 is used, so the adapter may do worse than it did in training",
                folder.display()
            ));
        }
        self.adapter(name)
    }

    /// The adapter need not be readable, as a damaged one must be removable too.
    pub fn remove_adapter(&self, name: &str) -> Result<Removed> {
        let path = self.adapter_folder(name)?;
        let mut registry = self.registry()?;
        registry.release(name)?;
        withdraw(&path)?;
        Ok(Removed { name: name.into(), path })
    }

    fn vacancy(&self, name: &str) -> Result<PathBuf> {
        let dir = self.home.adapters().join(name);
        let why = if !is_plain_name(name) || name == "live" {
            "cannot be an adapter's name, which has letters, digits, `.`, `_` and `-`, and is not `live`"
        } else if dir.exists() {
            "is already an adapter's name"
        } else {
            return Ok(dir);
        };
        Err(AppError::Input(format!("`{name}` {why}; choose another with --name")))
    }
}

/// Trainers save their tokenizer beside an adapter.
fn prompts_differently(folder: &Path, model: &Located) -> bool {
    let prompt = |chat: &Chat| chat.prompt(&[Message::new(Role::User, "hello")]).ok();
    Chat::load(folder).is_ok_and(|own| prompt(&own) != prompt(&model.chat))
}
