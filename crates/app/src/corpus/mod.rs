//! What SFT, DPO, KTO and reward models train on: rated replies from the store or a file, as tokens that
//! the model can take. `cases` reads them, `selection` keeps those that a method can use, and `fitting`
//! encodes them. `stock` only counts them, and `prompts` has the store's contexts alone, for PPO.

mod cases;
mod fitting;
mod prompts;
mod selection;
mod stock;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use clotho_core::BackendError;
use clotho_envs::PromptKey;
use clotho_train::{Example, Objective, Question, Verdicts};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub(crate) use self::cases::task_key;
use self::cases::{Case, Cases};
use self::fitting::Fitter;
pub(crate) use self::fitting::trim;
pub use self::stock::Stock;
use crate::models::Located;
use crate::rewarding::{Teacher, verdicts};
use crate::settings::Settings;
use crate::task::count;
use crate::{App, AppError, Event, Result};

/// The name of the data when it is not a file.
pub(crate) const STORE: &str = "store";

pub(crate) struct Corpus {
    pub objective: Objective,
    pub examples: Vec<Example>,
    /// The tasks of the examples.
    pub prompts: Vec<PromptKey>,
    /// Empty if nothing is to be scored.
    pub held_out: Vec<Question>,
    /// Only for a reward model, which has no `held_out` questions.
    pub ranking: Option<Ranking>,
    /// Tokens in the longest sequence that training or scoring may come to.
    pub longest: usize,
    pub skipped: usize,
    pub census: Census,
    pub lineage: Lineage,
    /// When the latest of the ratings was given.
    pub as_of: Option<Timestamp>,
}

pub(crate) struct Ranking {
    pub verdicts: Verdicts,
    pub held_out: Vec<Example>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Census {
    pub examples: usize,
    pub held_out: usize,
    /// Tokens in the longest context with its reply, before any trimming or skipping.
    pub needed_context: usize,
    pub trimmed: usize,
}

/// The ids of what was trained on. Both are empty unless the data came from the store.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Lineage {
    pub ratings: Vec<i64>,
    pub trajectories: Vec<String>,
    /// The trajectories of the adapters that it began from.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inherited: Vec<String>,
    /// Those that it or an ancestor was trained against. What its own learned from is among the ids.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reward_models: Vec<Teacher>,
}

/// Cases that have been read and divided, before there is a model to encode them for.
pub(crate) struct Chosen {
    objective: Objective,
    source: String,
    training: Vec<Case>,
    held_out: Vec<Case>,
    skips: Skips,
    as_of: Option<Timestamp>,
}

/// What could not be used: each named, and counted by its kind.
#[derive(Default)]
struct Skips {
    named: Vec<String>,
    kinds: BTreeMap<&'static str, usize>,
}

impl App {
    /// With `as_of`, later ratings are ignored, so that a resumed run sees what it began with.
    pub(crate) fn choose_cases(
        &self,
        objective: Objective,
        settings: &Settings,
        as_of: Option<Timestamp>,
    ) -> Result<Chosen> {
        let mut skips = Skips::default();
        let (source, cases) = match &settings.data {
            Some(path) => (path.display().to_string(), Cases::of_file(self, path, objective, &mut skips)?),
            None => ("the store".into(), Cases::of_store(self, objective, as_of, &mut skips)?),
        };
        let (as_of, is_reward) = (cases.as_of, objective == Objective::Reward);
        let selected = self.select(cases, &source, objective, &mut skips)?;
        // As in GRPO, a file that comes with held-out items gives up none. The store always keeps its share.
        let divides = settings.data.is_none() || settings.eval_data.is_none();
        let (mut held_out, mut training): (Vec<_>, Vec<_>) =
            selected.into_iter().partition(|case| divides && case.is_held_out());
        if let Some(path) = &settings.eval_data {
            let scoring = if is_reward { objective } else { Objective::Sft };
            let given = Cases::of_file(self, path, scoring, &mut skips)?;
            held_out = self.select(given, &path.display().to_string(), scoring, &mut skips)?;
            let (taken, before) = (HashSet::<_>::from_iter(held_out.iter().map(Case::key)), training.len());
            training.retain(|case| !taken.contains(&case.key()));
            if let overlap @ 1.. = before - training.len() {
                self.warn(format!("training rows left out because their prompt is held out: {overlap}"));
            }
        }
        if training.is_empty() {
            return Err(AppError::Input(format!(
                "every usable prompt of {source} is held out ({} in all), which leaves nothing to train on; \
                 add more",
                held_out.len()
            )));
        }
        held_out.retain(|case| (is_reward || case.good.is_some()) && !settings.no_eval);
        Ok(Chosen { objective, source, training, held_out, skips, as_of })
    }

    /// A case that does not fit is skipped like a bad row: named and counted, never cut short.
    pub(crate) fn fit_cases(&self, chosen: Chosen, model: &Located, settings: &Settings) -> Result<Corpus> {
        let Chosen { objective, source, training, held_out, mut skips, as_of } = chosen;
        let mut fitter = Fitter::new(model, settings, objective);
        let mut ranking = match objective {
            Objective::Reward => Some(Ranking { verdicts: verdicts(model)?, held_out: Vec::new() }),
            _ => None,
        };
        let (mut examples, mut questions, mut asked) = (Vec::new(), Vec::new(), HashSet::new());
        let (mut ratings, mut trajectories, mut prompts) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
        let total = Some(training.len() + held_out.len());
        for (done, case) in training.iter().chain(&held_out).enumerate() {
            if self.interrupt.is_raised() {
                return Err(BackendError::Interrupted.into());
            }
            self.tell(Event::Counting { label: "Encoding", done, total });
            let Some(encoded) = fitter.fit(case, &mut skips) else { continue };
            if done < training.len() {
                ratings.extend(case.replies().flat_map(|reply| reply.rating));
                trajectories.extend(case.replies().flat_map(|reply| reply.trajectory));
                prompts.push(case.key());
                encoded.add_to(&mut examples, objective);
            } else if let Some(ranking) = &mut ranking {
                encoded.add_to(&mut ranking.held_out, objective);
            } else if let Some(question) = fitter.question(case, encoded)
                && asked.insert((question.prompt.tokens.clone(), question.reply.clone()))
            {
                questions.push(question);
            }
        }
        if examples.is_empty() {
            return Err(AppError::Input(format!("nothing in {source} can be trained on{}", skips.account())));
        }
        let sides = examples.iter().map(|example| [example.good.is_some(), example.bad.is_some()]);
        selection::need_both_labels(
            objective,
            sides,
            &format!("what is left of {source} for training"),
            &skips,
        )?;
        if let Some(counts) = skips.counts() {
            self.warn(format!("left out: {counts}"));
        }
        self.report_skipped(&skips.named, settings.strict)?;
        let ranked = ranking.as_ref().map_or(&[][..], |ranking| &ranking.held_out);
        let scored = questions.len() + ranked.len();
        if scored == 0 && !settings.no_eval {
            let wanted = if ranking.is_some() { "rated" } else { "good" };
            self.warn(format!(
                "no {wanted} reply is held out (about one prompt in ten is), so there will be no scores; add \
                 more data, or name some with --eval-data",
            ));
        }
        self.tell(Event::Notice(&format!(
            "{} from {source}, and {scored} to score on. {}",
            count(examples.len(), if objective == Objective::Dpo { "pair" } else { "example" }),
            fitter.summary(),
        )));
        Ok(Corpus {
            objective,
            census: Census { examples: examples.len(), held_out: scored, ..fitter.census },
            longest: fitter.longest(&examples, &questions).max(fitter.longest(ranked, &[])),
            ranking,
            examples,
            prompts,
            held_out: questions,
            skipped: skips.named.len(),
            lineage: Lineage {
                ratings: ratings.into_iter().collect(),
                trajectories: trajectories.iter().map(ToString::to_string).collect(),
                ..Lineage::default()
            },
            as_of,
        })
    }
}

impl Corpus {
    /// Of every token, so that a resumed run notices a change in the data or in the template.
    pub fn fingerprint(&self) -> String {
        let mut hash = Sha256::new();
        let ranked = self.ranking.iter().flat_map(|ranking| &ranking.held_out);
        for (datum, is_good) in self.examples.iter().chain(ranked).flat_map(Example::replies) {
            hash.update(serde_json::json!([datum.tokens, datum.targets, is_good]).to_string());
        }
        for question in &self.held_out {
            hash.update(serde_json::json!([question.prompt.tokens, question.reply]).to_string());
        }
        format!("{:x}", hash.finalize())
    }
}

impl Lineage {
    pub(crate) fn add(&mut self, other: Self) {
        self.ratings.extend(other.ratings);
        self.ratings.sort_unstable();
        self.ratings.dedup();
        merge(&mut self.trajectories, other.trajectories);
        merge(&mut self.inherited, other.inherited);
    }

    pub(crate) fn inherit(&mut self, parent: Self) {
        merge(&mut self.inherited, [parent.trajectories, parent.inherited].concat());
        self.add_teachers(parent.reward_models);
    }

    pub(crate) fn add_teachers(&mut self, teachers: impl IntoIterator<Item = Teacher>) {
        for teacher in teachers {
            if !self.reward_models.contains(&teacher) {
                self.reward_models.push(teacher);
            }
        }
    }
}

fn merge(ids: &mut Vec<String>, more: Vec<String>) {
    ids.extend(more);
    // They are numbers.
    ids.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
    ids.dedup();
}

impl Skips {
    fn add(&mut self, kind: &'static str, named: String) {
        *self.kinds.entry(kind).or_default() += 1;
        self.named.push(named);
    }

    fn counts(&self) -> Option<String> {
        let counts = self.kinds.iter().map(|(kind, count)| format!("{count} {kind}"));
        counts.reduce(|all, next| format!("{all}, {next}"))
    }

    /// To end a refusal with.
    fn account(&self) -> String {
        let account = self.counts().zip(self.named.last());
        account.map(|(counts, last)| format!(". Left out: {counts}, such as {last}")).unwrap_or_default()
    }
}
