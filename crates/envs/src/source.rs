//! What the user named, and which kind of thing that is.

use std::path::{Path, PathBuf};

use clotho_datasets::{Problem, ReadError, is_data_file};
use serde_json::{Map, Value};

use crate::bundled::Bundled;
use crate::hub::Dataset;
use crate::reward::Reward;
use crate::{EnvError, RewardName};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Source {
    /// A bundled name, a YAML, Python or data file, or a hub dataset as `owner/name` or `owner/name:subset`.
    pub env: String,
    /// Needed for a file or a dataset, and only a reward model may replace an environment's own.
    pub reward: Option<RewardName>,
    /// Replaces the training items of a bundled, YAML or Python environment.
    pub data: Option<PathBuf>,
    /// Replaces the held-out items.
    pub eval_data: Option<PathBuf>,
    /// The interpreter of a Python environment.
    pub python: Option<PathBuf>,
    /// Changes to a YAML or Python environment's config: the `--env.x` flags.
    pub changes: Map<String, Value>,
}

#[derive(Clone, Copy)]
pub(crate) enum Kind<'a> {
    Bundled(Bundled),
    File(&'a Path),
    Hub(Dataset<'a>),
}

impl Source {
    /// Checks that the parts fit together, before anything is read or downloaded.
    pub(crate) fn resolve(&self) -> Result<(Kind<'_>, Reward), EnvError> {
        let kind = Kind::of(&self.env)?;
        let reward = match (kind, &self.reward) {
            (Kind::Bundled(bundled), None | Some(RewardName::Model(_))) => bundled.reward(),
            (Kind::Bundled(bundled), Some(_)) => return Err(EnvError::OwnReward(bundled.name().into())),
            _ if self.data.is_some() => return Err(EnvError::DataTwice(self.env.clone())),
            (_, None) => return Err(EnvError::NoReward(self.env.clone())),
            (_, Some(RewardName::Rule(rule))) => Reward::Rule(*rule),
            (_, Some(RewardName::Model(_))) => Reward::Deferred,
        };
        Ok((kind, reward))
    }
}

impl<'a> Kind<'a> {
    fn of(env: &'a str) -> Result<Self, EnvError> {
        let path = Path::new(env);
        let unreadable = |problem| Err(ReadError { file: env.into(), problem }.into());
        if let Some(bundled) = Bundled::named(env) {
            Ok(Self::Bundled(bundled))
        } else if path.is_dir() {
            unreadable(Problem::Folder)
        } else if path.try_exists().unwrap_or(true) {
            // Opening a file that we may not even look for gives the better message.
            Ok(Self::File(path))
        } else if is_data_file(env) || path.parent().is_some_and(Path::is_dir) {
            unreadable(Problem::NotFound)
        } else if let Some(dataset) = Dataset::parse(env) {
            Ok(Self::Hub(dataset))
        } else if env.contains(['/', '\\', '.']) {
            unreadable(Problem::NotFound)
        } else {
            Err(EnvError::Unknown { name: env.into(), suggestion: Bundled::nearest(env) })
        }
    }

    pub fn name(self) -> String {
        match self {
            Self::Bundled(bundled) => bundled.name().into(),
            Self::File(path) => {
                let file = path.file_name().unwrap_or_default().to_string_lossy();
                let file = file.trim_end_matches(".gz");
                slug(file.rsplit_once('.').map_or(file, |(stem, _)| stem))
            }
            Self::Hub(dataset) => slug(dataset.short_name()),
        }
    }
}

pub fn slug(name: &str) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty());
    let slug = format!("{:.40}", words.collect::<Vec<_>>().join("-"));
    if slug.is_empty() { "data".into() } else { slug }
}
