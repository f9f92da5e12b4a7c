//! `skills list` and `skills install`: instructions for agents, which the binary carries.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::files::{parent, read_lone_record, write_record, write_text};
use crate::home::hermes_home;
use crate::{App, AppError, Result};

macro_rules! embed {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../skills/", $name, "/SKILL.md")))),*] };
}

/// By name.
pub const SKILLS: [(&str, &str); 6] = embed![
    "clotho-training",
    "clotho-environments",
    "clotho-fine-tuning",
    "clotho-serving",
    "clotho-evaluation",
    "clotho-write-up"
];
const RECEIPT: &str = ".clotho-skills.json";

#[derive(Debug, Serialize)]
pub struct Skill {
    pub name: &'static str,
    pub description: &'static str,
}

#[derive(Debug, Default, Serialize)]
pub struct Installed {
    pub folder: PathBuf,
    pub installed: Vec<&'static str>,
    /// Those that somebody has edited.
    pub kept: Vec<&'static str>,
}

/// The digest of each skill as it was written, to tell an old one from an edited one.
#[derive(Default, Serialize, Deserialize)]
struct Receipt {
    digests: BTreeMap<String, String>,
}

pub fn list() -> Vec<Skill> {
    let description = |text: &'static str| text.lines().find_map(|line| line.strip_prefix("description: "));
    SKILLS
        .map(|(name, text)| Skill {
            name,
            description: description(text).unwrap_or_default().trim_matches('"'),
        })
        .into()
}

impl App {
    /// Without `folder`, among Hermes's. An edited skill is replaced only by `force`.
    pub fn install_skills(&self, folder: Option<&Path>, force: bool) -> Result<Installed> {
        let folder = folder.map(Path::to_owned).or(hermes_home().map(|home| home.join("skills/clotho")));
        let folder = folder.ok_or_else(|| AppError::Input("found no home folder; give --output".into()))?;
        let (record, mut done) = (folder.join(RECEIPT), Installed { folder, ..Installed::default() });
        let mut receipt: Receipt =
            record.exists().then(|| read_lone_record(&record)).transpose()?.unwrap_or_default();
        let digest = |bytes: &[u8]| format!("{:x}", Sha256::digest(bytes));
        for (name, text) in SKILLS {
            let path = done.folder.join(name).join("SKILL.md");
            let is_ours = |there: Vec<u8>| {
                there == text.as_bytes() || receipt.digests.get(name) == Some(&digest(&there))
            };
            if !force && !fs::read(&path).ok().is_none_or(is_ours) {
                self.warn(format!("{} has been edited, and is kept; --force replaces it", path.display()));
                done.kept.push(name);
                continue;
            }
            fs::create_dir_all(parent(&path)).map_err(AppError::io(&path))?;
            write_text(&path, text)?;
            receipt.digests.insert(name.into(), digest(text.as_bytes()));
            done.installed.push(name);
        }
        write_record(&record, &receipt).map(|()| done)
    }
}
