//! An environment's prompt, tools and rewards, over the rows of a file that may be too large to hold.

use std::path::Path;

use clotho_agent::Agent;
use clotho_datasets::Rows;
use serde_json::{Map, Value, json};

use super::scoring::Scoring;
use super::{Spec, equip};
use crate::catalogue::Definition;
use crate::items::COLUMNS;
use crate::{
    EnvError, Environment, Episode, Grade, Item, Loaded, Purpose, Rated, RewardError, RewardName, Rollout,
    Services, Source, Workspace,
};

/// What errors call the settings, when they come from no file.
const FLAGS: &str = "--env";

pub struct Streamed {
    /// Its own items are not for use.
    pub env: Box<dyn Environment>,
    /// The inner error is a bad row, as `file:line: cause; cure`.
    pub items: Box<dyn Iterator<Item = Result<Result<Item, String>, EnvError>>>,
    /// Whatever says how rollouts are scored. With `None` they are not, and their grades mean nothing.
    pub rewards: Option<Value>,
}

struct Itemless {
    name: String,
    agent: Agent,
    scoring: Option<Scoring>,
}

/// The items of `source.env` are replaced by the rows of `file`, in order and with none held out. With no
/// `env`, the changes alone describe it. Only YAML is streamed: the other kinds hold their items themselves.
pub fn stream_items(source: &Source, file: &Path, services: &dyn Services) -> Result<Streamed, EnvError> {
    let rule = source.reward.as_ref().and_then(RewardName::rule);
    let columns =
        if source.env.is_empty() { &COLUMNS[..1 + usize::from(rule.is_some())] } else { &super::COLUMNS[..] };
    let mut profile = match Definition::of(&source.env, services.home()) {
        _ if source.env.is_empty() => super::profile(Path::new(FLAGS), "{}", source)?,
        Definition::Bundled(..) | Definition::Yaml(_) | Definition::Atropos(_) => {
            crate::profile(source, services)?
        }
        Definition::Python(_) | Definition::Quiz => return held(source, file, services),
    };
    if let Some(rule) = rule {
        let rewards = json!([{ rule.to_string(): "{{ answer }}" }]);
        if profile.config.insert("rewards".into(), rewards).is_some() {
            return Err(EnvError::OwnReward(profile.file));
        }
    }
    let rows = Rows::open(file, columns)?;
    let (mut spec, model): (Spec, _) = (profile.read()?, source.reward.as_ref().and_then(RewardName::model));
    let mut rewards = model.map(|name| json!({ "model": name }));
    let (agent, scoring) = if spec.rewards.is_empty() || model.is_some() {
        (profile.agent(&[], source, services)?, None)
    } else {
        let keys = ["rewards", "max_reward", "success_at", "judge"];
        let settings = profile.config.iter().filter(|(key, _)| keys.contains(&key.as_str()));
        rewards = Some(Map::from_iter(settings.map(|(key, value)| (key.clone(), value.clone()))).into());
        equip(&mut spec, &profile, source, services).map(|(agent, scoring)| (agent, Some(scoring)))?
    };
    // The scoring has taken the entries, which also say what a row must have.
    let entries = if scoring.is_some() { profile.read::<Spec>()?.rewards } else { Vec::new() };
    // A row's own tools are only for an agent that has none. Otherwise the column may mean anything.
    let ignores_tools = source.env.is_empty() && agent.toolbox.schemas().is_some();
    let items = rows.map(move |row| {
        Ok(row?.map_err(|bad| bad.to_string()).and_then(|mut row| {
            row.fields.retain(|name, _| !(ignores_tools && name.eq_ignore_ascii_case("tools")));
            let origin = row.place.to_string();
            spec.item(&origin, row.fields, &entries).map_err(|why| format!("{origin}: {why}"))
        }))
    });
    let mut env: Box<dyn Environment> = Box::new(Itemless { name: profile.name, agent, scoring });
    if let Some(name) = model {
        env = Box::new(Rated { items: env, model: services.reward_model(name)? });
    }
    Ok(Streamed { env, items: Box::new(items), rewards })
}

fn held(source: &Source, file: &Path, services: &dyn Services) -> Result<Streamed, EnvError> {
    crate::profile(source, services)?;
    let whole = Source { eval_data: Some(file.into()), ..source.clone() };
    let Loaded { env, skipped, .. } = crate::load(&whole, Purpose::Evaluate, services)?;
    let items = skipped.into_iter().map(Err).chain(env.held_out().to_vec().into_iter().map(Ok));
    let code = match Definition::of(&source.env, services.home()) {
        Definition::Python(file) => clotho_datasets::read_text(&file).ok(),
        _ => None,
    };
    let rewards = Some(json!({ "env": env.name(), "reward": source.reward, "code": code }));
    Ok(Streamed { env, items: Box::new(items.map(Ok)), rewards })
}

impl Environment for Itemless {
    fn name(&self) -> &str {
        &self.name
    }

    fn training(&self) -> &[Item] {
        &[]
    }

    fn held_out(&self) -> &[Item] {
        &[]
    }

    fn agent(&self, _: &Item) -> &Agent {
        &self.agent
    }

    fn reward(
        &self,
        item: &Item,
        episode: &Episode,
        workspace: &Workspace<'_>,
    ) -> Result<Grade, RewardError> {
        self.scoring.as_ref().map_or(Ok(Grade::default()), |it| it.grade(item, episode, workspace))
    }

    fn review(&self, items: &[&Item], rollouts: &mut [Rollout]) {
        self.scoring.iter().for_each(|scoring| scoring.review(items, rollouts));
    }
}
