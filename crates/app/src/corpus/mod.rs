//! What SFT, DPO and KTO train on: rated replies from the store or a file, as tokens that the model
//! can take. `cases` reads them, `selection` keeps those that a method can use, and `fitting` encodes them.

mod cases;
mod fitting;
mod selection;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use clotho_core::BackendError;
use clotho_train::{Example, Objective, Question};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use self::cases::{Case, Cases};
use self::fitting::Fitter;
use crate::models::Located;
use crate::settings::Settings;
use crate::task::count;
use crate::{App, AppError, Event, Result};

/// The name of the data when it is not a file.
pub(crate) const STORE: &str = "store";

pub(crate) struct Corpus {
    pub objective: Objective,
    pub examples: Vec<Example>,
    /// Empty if nothing is to be scored.
    pub held_out: Vec<Question>,
    /// Tokens in the longest sequence that training or scoring may come to.
    pub longest: usize,
    pub skipped: usize,
    pub census: Census,
    pub lineage: Lineage,
    /// When the latest of the ratings was given.
    pub as_of: Option<Timestamp>,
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
        let as_of = cases.as_of;
        let selected = self.select(cases, &source, objective, &mut skips)?;
        // As in GRPO, a file that comes with held-out items gives up none. The store always keeps its share.
        let divides = settings.data.is_none() || settings.eval_data.is_none();
        let (mut held_out, mut training): (Vec<_>, Vec<_>) =
            selected.into_iter().partition(|case| divides && case.is_held_out());
        if let Some(path) = &settings.eval_data {
            let given = Cases::of_file(self, path, Objective::Sft, &mut skips)?;
            held_out = self.select(given, &path.display().to_string(), Objective::Sft, &mut skips)?;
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
        held_out.retain(|case| case.good.is_some() && !settings.no_eval);
        Ok(Chosen { objective, source, training, held_out, skips, as_of })
    }

    /// A case that does not fit is skipped like a bad row: named and counted, never cut short.
    pub(crate) fn fit_cases(&self, chosen: Chosen, model: &Located, settings: &Settings) -> Result<Corpus> {
        let Chosen { objective, source, training, held_out, mut skips, as_of } = chosen;
        let mut fitter = Fitter::new(model, settings);
        let (mut examples, mut questions, mut asked) = (Vec::new(), Vec::new(), HashSet::new());
        let (mut ratings, mut trajectories) = (BTreeSet::new(), BTreeSet::new());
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
                encoded.add_to(&mut examples, objective);
            } else if let Some(question) = fitter.question(case, encoded)
                && asked.insert((question.prompt.tokens.clone(), question.reply.clone()))
            {
                questions.push(question);
            }
        }
        if examples.is_empty() {
            return Err(AppError::Input(format!("nothing in {source} can be trained on{}", skips.account())));
        }
        if objective == Objective::Kto {
            let good = examples.iter().filter(|example| example.good.is_some()).count();
            let place = format!("what is left of {source} for training");
            selection::need_both_labels(good, examples.len() - good, &place, &skips)?;
        }
        if let Some(counts) = skips.counts() {
            self.warn(format!("left out: {counts}"));
        }
        self.report_skipped(&skips.named, settings.strict)?;
        if questions.is_empty() && !settings.no_eval {
            self.warn(
                "no good reply is held out (about one prompt in ten is), so there will be no scores; add more \
                 data, or name some with --eval-data",
            );
        }
        self.tell(Event::Notice(&format!(
            "{} from {source}, and {} to score on. {}",
            count(examples.len(), if objective == Objective::Dpo { "pair" } else { "example" }),
            questions.len(),
            fitter.summary(),
        )));
        Ok(Corpus {
            objective,
            census: Census { examples: examples.len(), held_out: questions.len(), ..fitter.census },
            longest: fitter.longest(&examples, &questions, objective),
            examples,
            held_out: questions,
            skipped: skips.named.len(),
            lineage: Lineage {
                ratings: ratings.into_iter().collect(),
                trajectories: trajectories.iter().map(ToString::to_string).collect(),
            },
            as_of,
        })
    }
}

impl Corpus {
    /// Of every token, so that a resumed run notices a change in the data or in the template.
    pub fn fingerprint(&self) -> String {
        let mut hash = Sha256::new();
        for (datum, is_good) in self.examples.iter().flat_map(Example::replies) {
            hash.update(serde_json::json!([datum.tokens, datum.targets, is_good]).to_string());
        }
        for question in &self.held_out {
            hash.update(serde_json::json!([question.prompt.tokens, question.reply]).to_string());
        }
        format!("{:x}", hash.finalize())
    }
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
