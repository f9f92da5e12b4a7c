//! `batch`: from a file of prompts to a dataset of trajectories, with the flags and the files of Hermes's runner.
//!
//! The `batch_N.jsonl` files are the only record of what is done: a prompt's rows are appended in one write,
//! and resuming reads them back. The checkpoint, the statistics and `trajectories.jsonl` all follow from them.

mod folder;
mod generating;
mod ledger;
mod merge;
mod model;
mod prompts;
mod row;
mod settings;
mod statistics;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use clotho_agent::Agent;
pub use clotho_agent::Distribution;
use clotho_agent::tools::Toolbox;
use clotho_envs::{Item, Streamed, stream_items};
use serde::Serialize;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use self::folder::{Folder, Manifest, Terms};
pub use self::generating::{Pace, Stop};
use self::prompts::Prompts;
pub use self::row::Tokens;
pub(crate) use self::settings::Settings;
pub use self::settings::Shard;
pub use self::statistics::Statistics;
use crate::delivering::{Delivered, Delivery, shareable};
use crate::importing::{self, Imported};
use crate::services::Host;
use crate::task::count;
use crate::{App, AppError, Overrides, Result};

#[derive(Default)]
pub struct Request {
    pub settings: Overrides,
    /// The `--env.x` flags, which add to a config file's `env_config` and do not replace it.
    pub env_changes: Map<String, Value>,
    /// `threads` and the like, for a local model.
    pub machine: Map<String, Value>,
    /// It is no setting, so that it is never saved or quoted.
    pub api_key: Option<String>,
    pub delivery: Delivery,
}

#[derive(Debug, Serialize)]
pub struct Batched {
    /// Of `trajectories.jsonl`.
    pub path: PathBuf,
    #[serde(flatten)]
    pub statistics: Statistics,
    /// Why some prompts were not begun.
    pub stopped: Option<Stop>,
    pub recorded: Option<Imported>,
    #[serde(flatten)]
    pub delivered: Delivered,
}

impl Batched {
    /// Whether it did all that was asked. A spent budget was asked for.
    pub fn is_success(&self) -> bool {
        let Statistics { total_prompts, finished_prompts, failed_prompts, .. } = self.statistics;
        finished_prompts == total_prompts || self.stopped == Some(Stop::TokenBudget) && failed_prompts == 0
    }
}

impl App {
    pub fn batch(&self, request: &Request) -> Result<Batched> {
        let mut settings: Settings = self.section("batch", &request.settings)?;
        settings.env_config.extend(request.env_changes.clone());
        settings.rubric = settings.rubric.as_deref().map(crate::judging::read_rubric).transpose()?;
        let (root, (dataset, model)) = (settings.root()?, settings.needs()?);
        let path = settings.shard.map_or(root.clone(), |shard| root.join(shard.folder()));
        Folder::check(&path, settings.resume)?;
        if settings.shard.is_some() && Folder::holds_rows(&root) {
            let cure = "choose another --name, or leave out --shard";
            return Err(AppError::Input(format!("{} is a run without shards; {cure}", root.display())));
        }
        if settings.shard.is_some() && request.delivery.push.is_some() {
            return Err(AppError::Input(
                "shards would push over each other; give --push with --merge".into(),
            ));
        }
        self.vet_delivery(&request.delivery)?;

        let flags = Overrides { config: None, flags: request.machine.clone() };
        let machine = crate::settings::Settings { model: model.into(), ..self.offline_settings(&flags)? };
        let Streamed { env, items, rewards } =
            stream_items(&settings.source(), dataset, &Host::new(self, &machine))?;
        settings.filters().check(rewards.is_some())?;
        let prompts = Prompts::read(self, items, dataset, &settings)?;
        let agent = env.agent(&Item::default());
        self.check_tools(agent, &prompts, settings.strict)?;
        let mut model = self.batch_model(&settings, request.api_key.as_deref(), &machine)?;

        let manifest = Manifest {
            terms: Terms::new(&settings, &prompts, agent, rewards.as_ref()),
            filters: settings.filters(),
            shard: settings.shard,
            total_prompts: prompts.total,
            skipped_lines: prompts.skipped,
            seconds: 0.0,
        };
        let mut folder = Folder::claim(&path, manifest, settings.resume)?;
        let stopped = self.generate(
            &mut folder,
            prompts,
            (&mut model, env.as_ref()),
            &settings,
            request.api_key.clone(),
        )?;
        let statistics =
            merge::merge(std::slice::from_ref(&folder), &path, &settings.name, settings.filters())?.0;
        self.hand_over(&path, statistics, stopped, (&settings, &request.delivery))
    }

    /// Merges a run's shards, or a whole run again under other filters. No model is asked.
    pub fn merge_batch(&self, request: &Request) -> Result<Batched> {
        let settings: Settings = self.section("batch", &request.settings)?;
        let root = settings.root()?;
        let folders = Folder::gather(&root)?;
        self.vet_delivery(&request.delivery)?;
        let _lock = folder::lock(&root)?;
        let (layers, names) = (self.layers(Some("batch"), &request.settings)?, json!(settings.filters()));
        let is_filter =
            |(key, value): (&String, &Value)| !value.is_null() && names.get(key.replace('-', "_")).is_some();
        let has_filters = layers.iter().flat_map(|(changes, _)| changes).any(is_filter);
        let filters = if has_filters { settings.filters() } else { folders[0].manifest.filters };
        filters.check(folders[0].manifest.terms.rewards.is_some())?;
        let (statistics, ledger) = merge::merge(&folders, &root, &settings.name, filters)?;
        ledger.save(&root, &settings.name, &folders[0].manifest)?;
        for folder in &folders {
            let left = folder.manifest.prompts().filter(|&index| !ledger.is_done(index)).count();
            if left > 0 {
                let (path, left) = (folder.path.display(), count(left, "prompt"));
                self.warn(format!("{path} has {left} left; finish it with --resume"));
            }
        }
        self.hand_over(&root, statistics, None, (&settings, &request.delivery))
    }

    /// All that is done with `trajectories.jsonl` once it has been written.
    fn hand_over(
        &self,
        dir: &Path,
        statistics: Statistics,
        stopped: Option<Stop>,
        (settings, delivery): (&Settings, &Delivery),
    ) -> Result<Batched> {
        let path = dir.join(merge::TRAJECTORIES);
        if statistics.kept == 0 && statistics.rows > 0 {
            self.warn(
                "the filters left out every row. The batch files have them all, and --merge tries others",
            );
        }
        if statistics.usage.estimated {
            self.warn("the endpoint did not count all its tokens, so some are estimated, at 4 bytes each");
        }
        let (paths, tags) = (vec![path.clone()], vec!["batch".into(), settings.name.clone()]);
        let import = importing::Request { paths, tools: None, tags, strict: false, watch: false };
        let recorded = (settings.record && statistics.kept > 0).then(|| self.import(&import)).transpose()?;
        let facts = [
            ("Written by", shareable(&statistics.model)),
            ("Prompts", format!("{} of {}", statistics.finished_prompts, statistics.total_prompts)),
            ("Rows that the filters left out", (statistics.rows - statistics.kept).to_string()),
        ];
        let mut done = Batched { path, statistics, stopped, recorded, delivered: Delivered::default() };
        let mut delivery = delivery.clone();
        if delivery.push.take_if(|_| !done.is_success()).is_some() {
            self.warn("the run is unfinished, so nothing was pushed");
        }
        done.delivered = self.deliver(&done.path, &delivery, &facts)?;
        Ok(done)
    }

    /// The environment has warned of its own shortfall.
    fn check_tools(&self, agent: &Agent, prompts: &Prompts, strict: bool) -> Result<()> {
        let is_unmet = agent.toolbox.needs_sandbox() && !agent.settings.confinement.runs_images();
        let images = prompts.first_image.as_ref().filter(|_| is_unmet).map(|place| {
            format!(
                "an `image` is named in {}, first at {place}, and no wrapper runs it; set a `wrapper` with \
                 {{image}} in it, as in docs/sandbox.md",
                count(prompts.with_images, "row")
            )
        });
        if let Some(why) = images.as_ref().or(agent.shortfall.as_ref()).filter(|_| strict) {
            return Err(AppError::Input(format!("{why}. With --strict, nothing was run")));
        }
        images.iter().for_each(|why| self.warn(format!("{why}. They are run without it")));
        Ok(())
    }
}

impl Terms {
    fn new(settings: &Settings, prompts: &Prompts, agent: &Agent, rewards: Option<&Value>) -> Self {
        let tools = Toolbox::built_in().chain(agent.toolbox.names().map(str::to_owned));
        Self {
            dataset: prompts.fingerprint.clone(),
            model: settings.model.clone().unwrap_or_default(),
            distribution: agent.settings.distribution.map(|it| it.name.into()),
            toolsets: agent.toolbox.toolsets().into_iter().map(str::to_owned).collect(),
            tools: BTreeSet::from_iter(tools),
            rewards: rewards.map(|rewards| format!("{:x}", Sha256::digest(rewards.to_string()))),
            batch_size: settings.batch_size,
            group_size: settings.group_size,
            seed: settings.seed,
        }
    }
}
