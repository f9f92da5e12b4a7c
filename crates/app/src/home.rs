//! `CLOTHO_HOME`: where everything of the user's is kept.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::files::read_text;
use crate::{AppError, Result, dotenv};

#[derive(Clone)]
pub(crate) struct Home(PathBuf);

impl Home {
    pub fn locate() -> Result<Self> {
        let root = folder("CLOTHO_HOME", ".clotho");
        let root = root.ok_or_else(|| AppError::Input("found no home folder; set CLOTHO_HOME".into()))?;
        Ok(Self(std::path::absolute(&root).map_err(AppError::io(&root))?))
    }

    pub fn root(&self) -> &Path {
        &self.0
    }

    pub fn runs(&self) -> PathBuf {
        self.0.join("runs")
    }

    pub fn adapters(&self) -> PathBuf {
        self.0.join("adapters")
    }

    pub fn evals(&self) -> PathBuf {
        self.0.join("evals")
    }

    pub fn gate(&self) -> PathBuf {
        self.0.join("gate")
    }

    pub fn without_config(&self) -> Self {
        Self(self.0.join(".blank"))
    }

    pub fn logs(&self) -> PathBuf {
        self.0.join("logs")
    }

    pub fn dotenv(&self) -> PathBuf {
        self.0.join(".env")
    }

    pub fn database(&self) -> PathBuf {
        self.0.join("clotho.db")
    }

    pub fn config(&self) -> PathBuf {
        self.0.join("config.yaml")
    }

    /// Those that exist, weakest first: Hermes's, and ours.
    pub fn key_files(&self) -> impl Iterator<Item = PathBuf> {
        hermes_home().map(|dir| dir.join(".env")).into_iter().chain([self.dotenv()]).filter(|it| it.exists())
    }

    /// They are not put into the process's environment, where a child would inherit them.
    /// A file that cannot be read has none, and `doctor` says why.
    pub fn keys(&self) -> HashMap<String, String> {
        self.key_files().flat_map(|file| read_text(&file)).flat_map(|text| dotenv::parse(&text)).collect()
    }
}

pub(crate) fn hermes_home() -> Option<PathBuf> {
    folder("HERMES_HOME", ".hermes")
}

fn folder(variable: &str, default: &str) -> Option<PathBuf> {
    let named = std::env::var_os(variable).filter(|path| !path.is_empty());
    named.map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(default)))
}

/// Whether `name` is safe as the name of a folder, and as a word in a command.
pub(crate) fn is_plain_name(name: &str) -> bool {
    let plain = name.chars().all(|c| c.is_alphanumeric() || "._-".contains(c));
    plain && name.len() <= 200 && name.starts_with(|c: char| c.is_alphanumeric() || c == '_')
}
