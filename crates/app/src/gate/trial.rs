//! The candidate against the live model: first for a gain, and then on the guards.

use clotho_envs::Rollout;
use clotho_train::gate::{Attempt, Shortfall};
use serde_json::json;

use super::exam::{Exam, Marks, Scorer};
use super::settings::Rules;
use super::stored::Prompt;
use super::verdict::Supply;
use super::{Cause, Contender, Decision, Evidence, Ruling, verdict};
use crate::models::Located;
use crate::{App, Result};

pub(super) struct Trial<'a> {
    pub app: &'a App,
    pub rules: Rules,
    pub rival: &'a Contender,
    pub candidate: &'a Contender,
}

/// What one scorer found.
struct Hearing {
    exam: Exam,
    marks: Marks,
    attempt: Attempt,
    waiting: usize,
    /// Prompts too few to show any gain. They are not asked, so that the attempt costs nothing.
    unasked: usize,
}

impl Hearing {
    fn forgone(exam: Exam, attempt: Attempt) -> Self {
        Self { unasked: exam.items().len(), exam, marks: Marks::default(), attempt, waiting: 0 }
    }
}

impl Trial<'_> {
    pub fn hold(&self) -> Result<Decision> {
        let Self { app, rules, rival, candidate } = self;
        // A guard that cannot be loaded is found before anything is sampled.
        let guards = rules.guards.iter().map(|env| app.exam_on(env, rules, &self.models()));
        let guards = guards.collect::<Result<Vec<_>>>()?;
        let Hearing { exam, marks, attempt, waiting, unasked } = self.hear()?;
        let evidence =
            Evidence { comparison: exam.compare(&marks, attempt.alpha()), attempt: attempt.0, waiting };
        let reason = verdict::gain(&candidate.live, &rival.live, &evidence.comparison);
        let mut decision = Decision::new(Ruling::Promoted, &rival.live, &candidate.live, reason);
        let (pairs, alpha) = (marks.pairs(), attempt.alpha());
        if let Some(shortfall) = Shortfall::of(&pairs, alpha) {
            let supply = Supply { unasked, spare: exam.spare, is_env: rules.env.is_some() };
            verdict::refuse(&mut decision, &evidence, shortfall, supply);
        } else if Shortfall::of(&[pairs, marks.doubts.clone()].concat(), alpha).is_some() {
            verdict::refuse_for_doubts(&mut decision, marks.doubts.len());
        } else if exam.scorer == Scorer::Corrections.name() && guards.is_empty() {
            decision.next = Some(
                "Prompts that the old model got right were not tried; --guard or --blind tries some.".into(),
            );
        }
        for guard in &guards {
            if !decision.is_refusal() {
                self.guard(guard, &mut decision)?;
            }
        }
        // Whose reply is whose stays hidden while choices are still to be made.
        if decision.cause != Some(Cause::Waiting) {
            decision.examples = marks.extremes();
        }
        Ok(Decision { evidence: Some(evidence), ..decision })
    }

    pub fn models(&self) -> [&Located; 2] {
        [&self.candidate.model, &self.rival.model]
    }

    /// The live model's rollouts, and then the candidate's.
    pub fn sit(&self, exam: &Exam) -> Result<[Vec<Rollout>; 2]> {
        Ok([self.app.sit(exam, &self.rival.model)?, self.app.sit(exam, &self.candidate.model)?])
    }

    fn hear(&self) -> Result<Hearing> {
        let Self { app, rules, .. } = self;
        let exam = match &rules.env {
            Some(env) => app.exam_on(env, rules, &self.models())?,
            None => {
                let prompts = app.stored()?.prompts;
                match Scorer::choose(rules, &prompts) {
                    Scorer::Blind => return self.hear_choices(&prompts),
                    scorer => app.exam_of(&prompts, (&scorer, rules.items.get()), rules, &self.models())?,
                }
            }
        };
        if let Some(attempt) = self.hopeless(&exam)? {
            return Ok(Hearing::forgone(exam, attempt));
        }
        // The share is taken before anything is seen, so that stopping a trial gains nothing.
        self.app.registry()?.spend(&self.rival.digest, |budget| budget.charge(&self.terms(&exam)))?;
        let [before, after] = self.sit(&exam)?;
        let marks = app.mark(&exam, [&before, &after]);
        Ok(Hearing { attempt: self.settle(&exam, &marks)?, exam, marks, waiting: 0, unasked: 0 })
    }

    fn hear_choices(&self, prompts: &[Prompt]) -> Result<Hearing> {
        let name = format!("{} {}", self.rival.digest, self.candidate.digest);
        let offered = || self.app.existing_archive()?.map_or(Ok(Vec::new()), |mut it| it.blind_pairs(&name));
        let tally = |exam: Exam| -> Result<Hearing> {
            let pairs = offered()?;
            let (marks, waiting) =
                (self.count(prompts, &pairs), pairs.iter().filter(|it| it.choice.is_none()).count());
            Ok(Hearing { attempt: self.settle(&exam, &marks)?, exam, marks, waiting, unasked: 0 })
        };
        let (earlier, round) =
            offered().and_then(|pairs| Ok((pairs.len(), self.next_round(prompts, &pairs)?)))?;
        if let Some(attempt) = self.hopeless(&round)?.filter(|_| earlier == 0) {
            return Ok(Hearing::forgone(round, attempt));
        }
        let so_far = tally(round)?;
        let interval = so_far.exam.compare(&so_far.marks, so_far.attempt.alpha()).tally;
        let is_open = interval.low <= 0.0 && interval.high >= 0.0;
        if so_far.waiting > 0 || !is_open || so_far.exam.items().is_empty() {
            return Ok(so_far);
        }
        self.offer(&name, &so_far.exam)?;
        tally(so_far.exam)
    }

    /// The attempt that this would be, if not even a win on every prompt could carry it.
    fn hopeless(&self, exam: &Exam) -> Result<Option<Attempt>> {
        let attempt = self
            .app
            .registry()?
            .spend(&self.rival.digest, |budget| budget.clone().charge(&self.terms(exam)))?;
        Ok(Shortfall::of(&vec![[0.0, 1.0]; exam.items().len()], attempt.alpha()).map(|_| attempt))
    }

    fn settle(&self, exam: &Exam, marks: &Marks) -> Result<Attempt> {
        self.app
            .registry()?
            .spend(&self.rival.digest, |budget| budget.settle(&self.terms(exam), marks.findings()))
    }

    fn terms(&self, exam: &Exam) -> String {
        json!([self.candidate.digest, Rules::terms(&exam.scorer, &exam.settings)]).to_string()
    }

    fn guard(&self, exam: &Exam, decision: &mut Decision) -> Result<()> {
        let [before, after] = self.sit(exam)?;
        let comparison = exam.compare(&self.app.mark(exam, [&before, &after]), Attempt(1).alpha());
        if comparison.tally.gain.is_none_or(|gain| gain < -self.rules.tolerance) {
            verdict::refuse_for_guard(decision, &comparison, self.rules.tolerance);
        }
        decision.guards.push(comparison);
        Ok(())
    }
}
