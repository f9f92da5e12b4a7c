//! What a turn will do, and why. Making a plan reads the store, and loads no weights.

use std::path::Path;

use clotho_train::Objective;
use serde::Serialize;
use serde_json::json;

use super::ledger::{Ledger, Leftover};
use super::{Estimate, Request, method};
use crate::adapters::Origin;
use crate::corpus::{STORE, Stock};
use crate::gate::Live;
use crate::task::count;
use crate::{App, Overrides, Result};

#[derive(Clone, Debug, Serialize)]
pub struct Plan {
    #[serde(flatten)]
    pub action: Action,
    /// In sentences.
    pub why: String,
    pub feedback: Stock,
    pub live: Live,
    /// The adapter that this turn is about.
    pub candidate: String,
    pub training: Option<Training>,
    /// What it must beat and what will decide, in words.
    pub scorer: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "action", rename_all = "lowercase")]
pub enum Action {
    Train,
    Resume {
        run_id: String,
    },
    /// Put the waiting candidate to the gate again.
    Gate,
    Nothing,
}

#[derive(Clone, Debug, Serialize)]
pub struct Training {
    pub method: Objective,
    pub base_model: String,
    /// As `--model` would name it: the base model, or an adapter of it.
    pub start: String,
    pub estimate: Option<Estimate>,
    #[serde(skip)]
    is_from_adapter: bool,
}

impl App {
    pub fn plan_improvement(&self, request: &Request) -> Result<Plan> {
        let (options, settings) = (request.options(self)?, self.offline_settings(&request.training)?);
        let (feedback, live, ledger) = (self.stock()?, self.live()?, Ledger::read(&self.home)?);
        let last = ledger.as_ref().map(|ledger| ledger.candidate.clone()).unwrap_or_default();
        let unchanged = ledger.filter(|ledger| ledger.digest == feedback.digest && !request.again);
        let plan = |action, candidate, why| Plan {
            action,
            why,
            feedback: feedback.clone(),
            live: live.clone(),
            candidate,
            training: None,
            scorer: None,
        };
        let again = "To train again on the same ratings, give --again";
        match unchanged.map_or(Ok(Leftover::Untrained), |ledger| ledger.leftover(self))? {
            Leftover::Untrained => {}
            Leftover::Stopped(run) => {
                let why = format!(
                    "Run {} goes on from its last checkpoint, with its own settings. To start afresh, give --again.",
                    run.run_id
                );
                let scorer = Some(self.foresee(&run.model, &request.petition(&last)?)?);
                return Ok(Plan { scorer, ..plan(Action::Resume { run_id: run.run_id }, last, why) });
            }
            Leftover::Waiting(name, _) => {
                let why = format!("Nothing new to train on, so `{name}` goes back to the gate. {again}.");
                return Ok(plan(Action::Gate, name, why));
            }
            Leftover::Settled(fate) => {
                let why =
                    format!("Nothing new: `{last}` learned from these very ratings, and {fate}. {again}.");
                return Ok(plan(Action::Nothing, last, why));
            }
        }

        let chosen = method::choose(&feedback)?;
        let (method, why) = options
            .method
            .map_or(chosen, |asked| (asked, format!("{}, as asked.", asked.to_string().to_uppercase())));
        let is_named = request.flags(&["model"]).any(|(_, model)| model != "live");
        let start = match &live.adapter {
            Some(adapter) if !is_named => {
                self.foundation(adapter)?.unwrap_or_else(|| live.base_model.clone())
            }
            None if settings.model == "live" => live.base_model.clone(),
            _ => settings.model,
        };
        let model = self.locate(&start)?;
        let (base_model, is_from_adapter) = (model.base.name, model.adapter.is_some());
        let candidate = self.free_name(settings.name, &last);
        let scorer = Some(self.foresee(&base_model, &request.petition(&candidate)?)?);
        let training = Some(Training { method, base_model, start, estimate: None, is_from_adapter });
        Ok(Plan { training, scorer, ..plan(Action::Train, candidate, why) })
    }

    /// The nearest of an adapter and its ancestors that did not learn from the store, if any did not.
    ///
    /// Each turn trains on all of the store. On top of an adapter that has too, old ratings would weigh
    /// more with each turn, and withdrawn ones would live on. What was learned elsewhere is kept.
    fn foundation(&self, adapter: &str) -> Result<Option<String>> {
        let mut dir = self.adapter_folder(adapter)?;
        while let Some(origin) = Origin::read(&dir)?.filter(|it| it.env == STORE) {
            let Some(parent) = origin.parent else { return Ok(None) };
            // If the parent is gone, or a younger adapter has its name, what it knew survives only here.
            if !parent.is_dir() || Origin::read(&parent)?.is_some_and(|it| it.created >= origin.created) {
                break;
            }
            dir = parent;
        }
        let name = dir.strip_prefix(self.home.adapters()).unwrap_or(Path::new(&dir));
        Ok(Some(name.display().to_string()))
    }

    /// A name that is taken gets a number, and numbers go on from the last candidate's.
    fn free_name(&self, asked: Option<String>, last: &str) -> String {
        let stem = asked.as_deref().unwrap_or("improved");
        let is_free = |name: &String| !self.home.adapters().join(name).exists();
        let reached = last.strip_prefix(stem).and_then(|rest| rest.strip_prefix('-')?.parse().ok());
        let first: usize = reached.unwrap_or(1 + usize::from(asked.is_some()));
        let numbered = (first..).map(|nth| format!("{stem}-{nth}"));
        asked.clone().into_iter().chain(numbered).find(is_free).unwrap_or_default()
    }
}

impl Plan {
    /// For people: a name and a text each.
    pub fn lines(&self) -> Vec<(&'static str, String)> {
        let training = self.training.as_ref();
        let start = |it: &Training| match it.is_from_adapter {
            true => format!("{}, under the adapter `{}`", it.base_model, it.start),
            false => it.base_model.clone(),
        };
        let estimate = training.and_then(|it| it.estimate.as_ref());
        let data = |it: &Estimate| {
            format!(
                "{} in {}. The data needs a context of {} tokens",
                count(it.data.examples, "example"),
                count(it.steps, "step"),
                it.data.needed_context
            )
        };
        let trial = |scorer| format!("`{}` against {scorer}", self.candidate);
        let lines = [
            ("feedback", Some(method::describe(&self.feedback))),
            (if training.is_some() { "method" } else { "plan" }, Some(self.why.clone())),
            ("base", training.map(start)),
            ("training", estimate.map(data)),
            ("time", estimate.map(Estimate::to_string)),
            ("gate", self.scorer.as_ref().map(trial)),
        ];
        lines.into_iter().filter_map(|(name, text)| Some((name, text?))).collect()
    }
}

impl Training {
    /// The gate does the scoring, so the run does none.
    pub(super) fn overrides(&self, request: &Request, name: &str) -> Overrides {
        let mut overrides = request.training.clone();
        let own = [("model", json!(self.start)), ("name", json!(name)), ("no_eval", json!(true))];
        let epochs = self.estimate.as_ref().and_then(|it| it.epochs).map(|epochs| ("epochs", json!(epochs)));
        overrides.flags.extend(own.into_iter().chain(epochs).map(|(name, value)| (name.into(), value)));
        overrides
    }
}
