//! `eval` with several models: the same items for each, compared item by item.
//!
//! A comparison is kept in `evals/ID/`, and not in the store, where its held-out items could be rated
//! and trained on.

mod case;
mod metered;

use std::collections::HashMap;
use std::num::NonZero;

use clotho_core::Reply;
use clotho_envs::{Environment, Item, Rollout};
use clotho_train::{Difference, Score, summarise};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

pub use self::case::{Attempt, Case};
use self::metered::{Metered, Waits};
use crate::files::{folders, publish, read_record, write_record};
use crate::home::is_plain_name;
use crate::settings::Settings;
use crate::task::count;
use crate::{App, AppError, Overrides, Remote, Result};

const SUMMARY: &str = "summary.json";
const WHOLE: &str = "comparison.json";

pub struct Entrant {
    pub model: String,
    /// Without one, the model is a local one.
    pub remote: Option<Remote>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Comparison {
    #[serde(flatten)]
    pub summary: Summary,
    /// Those with unlike outcomes first.
    pub items: Vec<Case>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub id: String,
    pub env: String,
    pub created: Timestamp,
    pub models: Vec<Standing>,
    /// Items that are in nobody's score, because some model could not take them or went unscored.
    pub unpaired: usize,
}

/// One model's row. The counts are means over items.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Standing {
    pub model: String,
    /// The scheme, host and port of its endpoint.
    pub endpoint: Option<String>,
    #[serde(flatten)]
    pub score: Score,
    pub turns: f64,
    pub tool_errors: f64,
    /// Those that it wrote. Absent if its endpoint does not count them.
    pub tokens: Option<f64>,
    /// The median wait for a reply.
    pub latency_s: Option<f64>,
    pub versus_first: Option<Difference>,
}

/// One model's rollouts, in the environment's order.
struct Sitting {
    rollouts: Vec<(Item, Rollout)>,
    waits: Waits,
}

impl App {
    /// The models take turns, so that only one is in memory.
    pub fn compare(&self, env: &str, entrants: &[Entrant], overrides: &Overrides) -> Result<Comparison> {
        // A misspelt name must not wait for the models before it.
        let settle = |Entrant { model, remote }: &Entrant| {
            let mut own = overrides.clone();
            own.flags.insert("model".into(), model.as_str().into());
            let settings = self.settings(env, &own)?;
            match remote {
                Some(remote) => drop(self.endpoint(remote, "eval", NonZero::<usize>::MIN)?),
                None => drop(self.locate(&settings.model)?),
            }
            Ok(settings)
        };
        let settings = entrants.iter().map(settle).collect::<Result<Vec<_>>>()?;
        let sit =
            |(entrant, settings): (&Entrant, _)| self.sit_comparison(env, entrant.remote.as_ref(), settings);
        let sittings = entrants.iter().zip(&settings).map(sit).collect::<Result<Vec<_>>>()?;

        let (paired, unpaired) = pair(&sittings);
        if paired.is_empty() {
            let cure = "score each model by itself to see what it misses";
            return Err(AppError::Input(format!("no item was scored for every model; {cure}")));
        } else if unpaired > 0 {
            self.warn(format!("left out {} that not every model was scored on", count(unpaired, "item")));
        }
        let standing = |(nth, entrant)| stand(nth, entrant, &paired, &sittings[nth].waits);
        let models = entrants.iter().enumerate().map(standing).collect::<Result<_>>()?;
        let redactor = self.redactor()?;
        let mut items = Vec::from_iter(paired.iter().map(|(item, all)| Case::new(item, all, &redactor)));
        items.sort_by_key(|case| !case.is_decisive());

        let created = Timestamp::now();
        let id = created.strftime("%Y%m%d-%H%M%S-%6f").to_string();
        let comparison =
            Comparison { summary: Summary { id, env: env.into(), created, models, unpaired }, items };
        publish(&self.home.evals().join(&comparison.summary.id), |folder| {
            write_record(&folder.join(SUMMARY), &comparison.summary)?;
            write_record(&folder.join(WHOLE), &comparison)
        })?;
        Ok(comparison)
    }

    /// Newest first.
    pub fn comparisons(&self) -> Result<Vec<Summary>> {
        let (evals, ids) = (self.home.evals(), folders(&self.home.evals())?);
        Ok(self.readable(ids.iter().rev().map(|id| read_record(&evals.join(id).join(SUMMARY)))))
    }

    pub fn comparison(&self, id: &str) -> Result<Comparison> {
        let file = self.home.evals().join(id).join(WHOLE);
        if !is_plain_name(id) || !file.exists() {
            return Err(AppError::Input(format!("there is no comparison `{id}`; `clotho eval` makes one")));
        }
        read_record(&file)
    }

    fn sit_comparison(&self, env: &str, remote: Option<&Remote>, settings: &Settings) -> Result<Sitting> {
        let mut player = self.seat_to_evaluate(env, remote, settings)?;
        let (policy, task, limits) = player.parts();
        let mut metered = Metered { waits: Waits::default(), policy };
        let (score, rollouts) = self.try_held_out(&mut metered, task, limits, settings)?;
        self.warn_if_cut_off(&score, settings);
        Ok(Sitting {
            rollouts: task.held_out().iter().cloned().zip(rollouts).collect(),
            waits: metered.waits,
        })
    }
}

/// The items that every model was scored on, each with a rollout by each, and the number of the others.
/// Items are matched by content, since a model skips those that are too long for it.
fn pair(sittings: &[Sitting]) -> (Vec<(&Item, Vec<&Rollout>)>, usize) {
    let (mut rows, mut places) = (Vec::<(&Item, Vec<&Rollout>)>::new(), HashMap::new());
    for sitting in sittings {
        let mut copies = HashMap::<String, usize>::new();
        for (item, rollout) in &sitting.rollouts {
            let content = json!([item.prompt, item.answer, item.files, item.fields]).to_string();
            let copy = *copies.entry(content.clone()).and_modify(|n| *n += 1).or_default();
            let place = *places.entry((content, copy)).or_insert_with(|| {
                rows.push((item, Vec::new()));
                rows.len() - 1
            });
            rows[place].1.extend(rollout.grade.is_ok().then_some(rollout));
        }
    }
    let all = rows.len();
    rows.retain(|(_, rollouts)| rollouts.len() == sittings.len());
    let unpaired = all - rows.len();
    (rows, unpaired)
}

fn stand(
    nth: usize,
    entrant: &Entrant,
    paired: &[(&Item, Vec<&Rollout>)],
    waits: &Waits,
) -> Result<Standing> {
    let own = Vec::from_iter(paired.iter().map(|(_, all)| all[nth].clone()));
    let each = |total: u64| total as f64 / own.len() as f64;
    let replies = Vec::<&Reply>::from_iter(own.iter().flat_map(|rollout| &rollout.episode.replies));
    let outcomes = paired.iter().map(|(_, all)| (all[0].is_success(), all[nth].is_success()));
    Ok(Standing {
        model: entrant.model.clone(),
        endpoint: entrant.remote.as_ref().and_then(|remote| clotho_remote::origin(&remote.base_url)),
        score: summarise(&own)?,
        turns: each(replies.len() as u64),
        tool_errors: each(own.iter().map(|rollout| rollout.episode.errors.len() as u64).sum()),
        tokens: replies.iter().map(|reply| Some(reply.usage?.completion_tokens)).sum::<Option<_>>().map(each),
        latency_s: waits.median(),
        versus_first: (nth > 0).then(|| Difference::of(outcomes)),
    })
}
