//! Gathers the two sides of an environment, reading and downloading only what the purpose needs.

use clotho_agent::{Episode, Workspace};
use clotho_remote::Hub;
use serde_json::{Map, Value};

use crate::bundled::{self, Bundled};
use crate::hub::Dataset;
use crate::items::{self, DataFile};
use crate::reward::Reward;
use crate::source::Kind;
use crate::split::{self, Side};
use crate::{
    EnvError, Environment, Grade, Item, Rated, RewardError, RewardName, Services, Source, described, python,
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

const YAML: [&str; 2] = ["yaml", "yml"];
const PYTHON: [&str; 1] = ["py"];

/// The settings of training that an environment brings, without loading its items.
pub fn defaults(source: &Source, services: &dyn Services) -> Result<Map<String, Value>, EnvError> {
    match (source.file_of(&YAML), source.file_of(&PYTHON)) {
        (Some(file), _) => described::defaults(file, source, services),
        (_, Some(file)) => python::defaults(file, source, services),
        _ => Ok(bundled::defaults(&source.env)),
    }
}

pub fn load(source: &Source, purpose: Purpose, services: &dyn Services) -> Result<Loaded, EnvError> {
    let mut loaded = match (source.file_of(&YAML), source.file_of(&PYTHON)) {
        (Some(file), _) => described::load(file, source, purpose, services)?,
        (_, Some(file)) => python::load(file, source, purpose, services)?,
        _ => quiz(source, purpose, services.hub())?,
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
    if purpose.trains() && training.is_empty() {
        let name = source.data.as_ref().map_or(source.env.clone(), |path| path.display().to_string());
        return Err(EnvError::NothingToTrainOn(name));
    } else if purpose.evaluates() && held_out.is_empty() {
        return Err(EnvError::NothingHeldOut { name: source.env.clone(), rows: training.len() });
    }
    let env = Box::new(Quiz { name: kind.name(), training, held_out, reward });
    Ok(Loaded { env, skipped: loader.skipped, overlap })
}

impl Purpose {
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
