//! Gathers the two sides of an environment, reading and downloading only what the purpose needs.

use std::path::Path;

use clotho_agent::{Episode, Workspace};
use clotho_remote::Hub;
use serde_json::{Map, Value};

use crate::bundled::{self, Bundled};
use crate::catalogue::Definition;
use crate::hub::Dataset;
use crate::items::{self, DataFile};
use crate::reward::Reward;
use crate::source::Kind;
use crate::split::{self, Side};
use crate::{
    EnvError, Environment, Grade, Item, Profile, Rated, RewardError, RewardName, Services, Source, described,
    python,
};

/// A side that the purpose does not need may be left empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Train { evaluate: bool },
    Evaluate,
}

pub struct Loaded {
    pub env: Box<dyn Environment>,
    /// The bad rows, each as `file:line: cause; cure`.
    pub skipped: Vec<String>,
    /// How many training rows were left out because their prompt is held out.
    pub overlap: usize,
}

/// Its config, without loading its items. A Python file is imported for it.
pub fn profile(source: &Source, services: &dyn Services) -> Result<Profile, EnvError> {
    match Definition::of(&source.env, services.home()) {
        Definition::Bundled(name, yaml) => described::profile(Path::new(name), yaml, source),
        Definition::Yaml(file) => described::profile(&file, &clotho_datasets::read_text(&file)?, source),
        Definition::Python(file) => python::profile(&file, source, services),
        Definition::Atropos(file) => Err(EnvError::Invalid(format!(
            "{} is an atroposlib environment, which makes its own rollouts. Train on it with `clotho train grpo`, \
             or run its own `serve`, `process` or `evaluate` with Python",
            file.display()
        ))),
        Definition::Quiz => {
            let (file, config, train) =
                (source.env.clone(), source.changes.clone(), bundled::defaults(&source.env));
            let profile = Profile { file, config, train, ..Profile::default() };
            profile.check_keys(profile.config.keys(), "", false).map(|()| profile)
        }
    }
}

/// The settings of training that an environment brings.
pub fn defaults(source: &Source, services: &dyn Services) -> Result<Map<String, Value>, EnvError> {
    profile(source, services).map(|profile| profile.defaults(&source.changes))
}

pub fn load(source: &Source, purpose: Purpose, services: &dyn Services) -> Result<Loaded, EnvError> {
    let has_rule = source.reward.as_ref().is_some_and(|reward| reward.rule().is_some());
    let mut loaded = match Definition::of(&source.env, services.home()) {
        Definition::Quiz => quiz(source, purpose, services.hub())?,
        _ if has_rule => return Err(EnvError::OwnReward(source.env.clone())),
        Definition::Python(file) => python::load(&file, source, purpose, services)?,
        _ => described::load(profile(source, services)?, source, purpose, services)?,
    };
    if let Some(name) = source.reward.as_ref().and_then(RewardName::model) {
        loaded.env = Box::new(Rated { items: loaded.env, model: services.reward_model(name)? });
    }
    Ok(loaded)
}

fn quiz(source: &Source, purpose: Purpose, hub: &Hub) -> Result<Loaded, EnvError> {
    let (kind, reward) = source.resolve()?;
    let mut loader = Loader { source, purpose, hub, reward, skipped: Vec::new() };
    let given = source.eval_data.as_deref().map(|path| loader.read(&[DataFile::at(path)])).transpose()?;
    let (mut training, held_out) = match (kind, given) {
        (Kind::Bundled(bundled), given) => loader.bundled(bundled, given)?,
        (_, Some(given)) if !purpose.trains() => (Vec::new(), given),
        (Kind::File(path), given) => loader.training_beside(&[DataFile::at(path)], given)?,
        (Kind::Hub(dataset), given) => loader.dataset(dataset, given)?,
    };
    let overlap = split::remove_overlap(&mut training, &held_out);
    let name = source.data.as_ref().map_or(source.env.clone(), |path| path.display().to_string());
    purpose.check(&name, &training, &held_out)?;
    let env = Box::new(Quiz { name: kind.name(), training, held_out, reward });
    Ok(Loaded { env, skipped: loader.skipped, overlap })
}

impl Purpose {
    pub(crate) fn check(self, name: &str, training: &[Item], held_out: &[Item]) -> Result<(), EnvError> {
        if self.trains() && training.is_empty() {
            return Err(EnvError::NothingToTrainOn(name.into()));
        } else if self.evaluates() && held_out.is_empty() {
            return Err(EnvError::NothingHeldOut { name: name.into(), rows: training.len() });
        }
        Ok(())
    }

    pub fn trains(self) -> bool {
        self != Self::Evaluate
    }

    pub fn evaluates(self) -> bool {
        self != Self::Train { evaluate: false }
    }
}

/// Training items, then held-out ones.
type Sides = (Vec<Item>, Vec<Item>);

struct Loader<'a> {
    source: &'a Source,
    purpose: Purpose,
    hub: &'a Hub,
    reward: Reward,
    skipped: Vec<String>,
}

impl Loader<'_> {
    fn bundled(&mut self, bundled: Bundled, given: Option<Vec<Item>>) -> Result<Sides, EnvError> {
        let mut training = match &self.source.data {
            _ if !self.purpose.trains() => Vec::new(),
            Some(path) => self.read(&[DataFile::at(path)])?,
            None => self.read(&[bundled.file(Side::Training, self.hub)?])?,
        };
        let mut held_out = match given {
            Some(given) => given,
            None if bundled.is_downloaded() && !self.purpose.evaluates() => Vec::new(),
            None => self.read(&[bundled.file(Side::HeldOut, self.hub)?])?,
        };
        training.iter_mut().chain(&mut held_out).for_each(|item| bundled.instruct(item));
        Ok((training, held_out))
    }

    fn dataset(&mut self, dataset: Dataset, mut held_out: Option<Vec<Item>>) -> Result<Sides, EnvError> {
        let listing = dataset.list(self.hub)?;
        // Fetched even when nothing is scored: many datasets repeat test prompts in their training split.
        if held_out.is_none() && listing.has(Side::HeldOut) {
            held_out = Some(self.read(&listing.download(Side::HeldOut)?)?);
        }
        match held_out {
            Some(held_out) if !self.purpose.trains() => Ok((Vec::new(), held_out)),
            held_out => self.training_beside(&listing.download(Side::Training)?, held_out),
        }
    }

    /// Trains on `files`, which give up a share of their items if there are no `held_out` ones.
    fn training_beside(
        &mut self,
        files: &[DataFile],
        held_out: Option<Vec<Item>>,
    ) -> Result<Sides, EnvError> {
        let items = self.read(files)?;
        Ok(match held_out {
            Some(held_out) => (items, held_out),
            None => split::divide(items),
        })
    }

    fn read(&mut self, files: &[DataFile]) -> Result<Vec<Item>, EnvError> {
        items::read(files, self.reward, &mut self.skipped)
    }
}

/// An environment of prompts with known answers.
struct Quiz {
    name: String,
    training: Vec<Item>,
    held_out: Vec<Item>,
    reward: Reward,
}

impl Environment for Quiz {
    fn name(&self) -> &str {
        &self.name
    }

    fn training(&self) -> &[Item] {
        &self.training
    }

    fn held_out(&self) -> &[Item] {
        &self.held_out
    }

    fn reward(&self, item: &Item, episode: &Episode, _: &Workspace<'_>) -> Result<Grade, RewardError> {
        self.reward.of(&item.answer, episode.text()).map(Grade::from)
    }
}
