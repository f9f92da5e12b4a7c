//! `improve`: one turn of the loop, from ratings to a promotion.
//!
//! A turn trains only on feedback that the last one did not see. Otherwise it takes up what that one
//! left: a stopped run, or a candidate that waits for evidence.

mod estimate;
mod job;
mod ledger;
mod method;
mod plan;
mod upstream;
mod watch;

use std::sync::Arc;

use clotho_train::Objective;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

pub use self::estimate::Estimate;
pub use self::job::{Job, JobStatus};
use self::ledger::Ledger;
pub use self::plan::{Action, Plan, Training};
pub use self::upstream::Upstream;
use crate::gate::{Decision, Petition, SHARED};
use crate::{App, Assignment, Event, Overrides, Result, RunInfo, config};

/// All that may change when a run is resumed.
const MACHINE: [&str; 3] = ["threads", "kernels", "max_memory"];

#[derive(Clone, Debug, Default)]
pub struct Request {
    /// Its `config` file may also have the sections `gate:` and `improve:`.
    pub training: Overrides,
    /// Flags, by the names in those sections.
    pub gate: Map<String, Value>,
    pub improve: Map<String, Value>,
    pub change_base: bool,
    /// Train even if no rating is new.
    pub again: bool,
}

/// The `improve:` section.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Options {
    method: Option<Objective>,
    /// When watching: the new ratings that are worth an attempt, and the seconds between looks.
    min_new: usize,
    every: f64,
}

/// What a turn did. A dry run has the plan alone.
#[derive(Clone, Debug, Serialize)]
pub struct Improvement {
    pub plan: Plan,
    pub run: Option<RunInfo>,
    pub decision: Option<Decision>,
    pub upstream: Option<Upstream>,
    /// What to do now, besides what the decision says.
    pub next: Option<String>,
}

impl App {
    pub fn improve(&self, request: &Request) -> Result<Improvement> {
        let _alone = ledger::lock(&self.home)?;
        self.take_turn(request)
    }

    /// The plan, with its time measured. Nothing in the home changes.
    pub fn rehearse_improvement(&self, request: &Request) -> Result<Improvement> {
        let mut plan = self.plan_improvement(request)?;
        self.time(&mut plan, request)?;
        Ok(Improvement::of(plan))
    }

    fn take_turn(&self, request: &Request) -> Result<Improvement> {
        if !request.again
            && let Some(settled) = self.count_choices(request)?
        {
            return Ok(settled);
        }
        let mut plan = self.plan_improvement(request)?;
        // Training is about to say the same things about the data.
        self.apart(self.interrupt.clone(), Arc::new(self.hushed())).time(&mut plan, request)?;
        if plan.action != Action::Nothing {
            plan.lines()
                .iter()
                .for_each(|(name, text)| self.tell(Event::Notice(&format!("{name:9} {text}"))));
        }
        let trained = match (&plan.action, &plan.training) {
            (Action::Nothing, _) => return Ok(Improvement::of(plan)),
            (Action::Resume { run_id }, _) => {
                let machine = Overrides { config: None, flags: request.flags(&MACHINE).collect() };
                Some(self.resume(Some(run_id), &machine)?)
            }
            (_, Some(training)) => {
                Ledger::new(&plan).write(&self.home)?;
                Some(self.train(
                    Assignment::Offline(training.method),
                    &training.overrides(request, &plan.candidate),
                )?)
            }
            (_, None) => None,
        };
        let run = trained.map(|trained| trained.detail.run);
        // Another adapter may have taken the name meanwhile.
        let candidate = run.as_ref().and_then(|run| run.adapter.as_ref()).unwrap_or(&plan.candidate);
        let petition = request.petition(candidate)?;
        let decision = self.promote(&petition)?;
        Ok(self.conclude(Improvement { run, ..Improvement::of(plan) }, &petition, decision))
    }

    /// Blind choices are a person's work, so any that have been made are counted before a new
    /// candidate takes the place of theirs.
    fn count_choices(&self, request: &Request) -> Result<Option<Improvement>> {
        let Some(standing) = self.open_choices()? else { return Ok(None) };
        let plan = self.plan_improvement(request)?;
        let Some(candidate) = standing.candidate.adapter.filter(|_| plan.action == Action::Train) else {
            return Ok(None);
        };
        let petition = request.petition(&candidate)?;
        let decision = self.promote(&petition)?;
        if decision.id == standing.id {
            return Ok(None);
        }
        let why = format!("Blind choices have been made for `{candidate}`.");
        let plan = Plan { action: Action::Gate, why, candidate, training: None, ..plan };
        let next = Some("There are new ratings too. Run `clotho improve` again to train on them.".into());
        Ok(Some(self.conclude(Improvement { next, ..Improvement::of(plan) }, &petition, decision)))
    }

    fn conclude(&self, improvement: Improvement, petition: &Petition, decision: Decision) -> Improvement {
        let is_news = improvement.run.is_some() || !decision.is_refusal();
        // The decision stands, whatever becomes of this.
        let upstream = is_news.then(|| self.upstream(petition, &decision)).and_then(|compared| {
            let warn = |error: &_| self.warn(format!("no comparison with the recorded replies: {error}"));
            compared.inspect_err(warn).ok().flatten()
        });
        Improvement { decision: Some(decision), upstream, ..improvement }
    }

    fn hushed(&self) -> impl Fn(Event<'_>) + Send + Sync + 'static {
        let observer = Arc::clone(&self.observer);
        move |event| {
            if matches!(event, Event::Counting { .. }) {
                observer(event);
            }
        }
    }
}

impl Request {
    fn petition(&self, adapter: &str) -> Result<Petition> {
        let flags = self.flags(&SHARED).chain(self.gate.clone()).collect();
        let overrides = self.section(flags)?;
        Ok(Petition { adapter: adapter.into(), force: false, change_base: self.change_base, overrides })
    }

    fn options(&self, app: &App) -> Result<Options> {
        app.section("improve", &self.section(self.improve.clone())?)
    }

    /// A `--config` file without sections is for training alone.
    fn section(&self, flags: Map<String, Value>) -> Result<Overrides> {
        let config = match &self.training.config {
            Some(file) if config::is_sectioned(file)? => Some(file.clone()),
            _ => None,
        };
        Ok(Overrides { config, flags })
    }

    /// Those among `names` that were given.
    fn flags(&self, names: &[&str]) -> impl Iterator<Item = (String, Value)> {
        let given = self.training.flags.iter().filter(|(_, value)| !value.is_null());
        given
            .filter(|(name, _)| names.contains(&name.as_str()))
            .map(|(name, value)| (name.clone(), json!(value)))
    }
}

impl Default for Options {
    fn default() -> Self {
        Self { method: None, min_new: 20, every: 10.0 }
    }
}

impl Improvement {
    fn of(plan: Plan) -> Self {
        Self { plan, run: None, decision: None, upstream: None, next: None }
    }

    pub fn is_refusal(&self) -> bool {
        self.decision.as_ref().is_some_and(Decision::is_refusal)
    }
}
