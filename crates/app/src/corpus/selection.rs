//! Which cases a method can use, and what to say when there are none.

use std::collections::{BTreeMap, HashSet};

use clotho_chat::answer_text;
use clotho_train::Objective;

use super::Skips;
use super::cases::{Case, Cases, Said};
use crate::task::count;
use crate::{App, AppError, Event, Result};

pub(super) const CONTRADICTORY: &str = "contradictory";

/// A context by its digest, and the text of its good and bad replies.
type Claim = ([u8; 32], Option<String>, Option<String>);

impl App {
    /// At least one case.
    pub(super) fn select(
        &self,
        cases: Cases,
        source: &str,
        objective: Objective,
        skips: &mut Skips,
    ) -> Result<Vec<Case>> {
        let Cases { mut all, read, unrated, .. } = cases;
        let claims = consistent(&mut all, skips);
        let alone =
            |has: fn(&Case) -> bool| all.iter().filter(|it| it.replies().count() == 1 && has(it)).count();
        let (good, bad) = (alone(|case| case.good.is_some()), alone(|case| case.bad.is_some()));
        let (unused, what) = match objective {
            Objective::Sft => {
                all.retain(|case| case.good.is_some());
                (bad, "rated bad (any corrections of them are used)")
            }
            Objective::Dpo => {
                let unpaired = pair_up(&mut all, &claims);
                // A person's choice in one trajectory may go against the ratings in two others.
                consistent(&mut all, skips);
                (unpaired, "with no opposite for the same context")
            }
            Objective::Kto | Objective::Reward => (0, ""),
        };
        if all.is_empty() {
            let (lacking, cure) = match objective {
                Objective::Sft => ("good reply or correction", "Rate or correct some replies"),
                Objective::Dpo => (
                    "preference, correction, or good and bad reply to one prompt",
                    "Compare or correct some replies, or use `train kto` for plain ratings",
                ),
                Objective::Kto => ("rating", "Rate some replies, or give each row a `label`"),
                Objective::Reward => {
                    ("rating, correction or preference", "Rate, correct or compare some replies")
                }
            };
            return Err(AppError::Input(format!(
                "{source} has no usable {lacking}: of {}, {unrated} unrated, with {good} good and {bad} bad \
                 replies. {cure}, in the page of `clotho serve` or with `clotho rate`, or name other --data{}",
                count(read, "conversation"),
                skips.account(),
            )));
        }
        let sides = all.iter().map(|case| [case.good.is_some(), case.bad.is_some()]);
        need_both_labels(objective, sides, source, skips)?;
        let unused = [(unrated, "unrated"), (unused, what)];
        let unused = unused.iter().filter(|(n, _)| *n > 0).map(|(n, what)| format!("{n} {what}"));
        if let Some(unused) = unused.reduce(|all, next| format!("{all}, {next}")) {
            self.tell(Event::Notice(&format!("Of no use to {objective} in {source}: {unused}")));
        }
        Ok(all)
    }
}

/// `sides` says of each case whether it has a good reply, and a bad one.
pub(super) fn need_both_labels(
    objective: Objective,
    sides: impl Iterator<Item = [bool; 2]>,
    source: &str,
    skips: &Skips,
) -> Result<()> {
    let needs = match objective {
        Objective::Kto => "KTO needs both labels",
        Objective::Reward => "a reward model needs pairs or both labels",
        Objective::Sft | Objective::Dpo => return Ok(()),
    };
    let (good, bad) =
        sides.fold((0, 0), |(good, bad), it| (good + usize::from(it[0]), bad + usize::from(it[1])));
    let cure = match (good, bad) {
        (0, _) => "Rate some replies good, or correct some",
        (_, 0) => "Rate some replies bad, or use `train sft`",
        _ => return Ok(()),
    };
    Err(AppError::Input(format!(
        "{needs}, and {source} has {good} good and {bad} bad replies. {cure}{}",
        skips.account()
    )))
}

/// Leaves out both sides of each contradiction, and returns the claims of the cases that remain.
pub(super) fn consistent(cases: &mut Vec<Case>, skips: &mut Skips) -> Vec<Claim> {
    let text = |said: &Option<Said>| said.as_ref().map(|said| answer_text(&said.message));
    let claim = |case: &Case| (case.digest(), text(&case.good), text(&case.bad));
    let claims = Vec::from_iter(cases.iter().map(claim));
    let made = HashSet::<_>::from_iter(claims.iter().cloned());
    let mut kept = Vec::new();
    for (case, (context, good, bad)) in std::mem::take(cases).into_iter().zip(claims) {
        // Two replies that differ only in their thinking make a pair that is its own opposite.
        if good != bad && made.contains(&(context, bad.clone(), good.clone())) {
            let how = if case.replies().count() == 2 { "pair is also ranked" } else { "reply is also rated" };
            let why = format!("the same {how} the other way, for the same prompt; settle on one");
            skips.add(CONTRADICTORY, format!("{}: {why}", case.origin));
        } else {
            cases.push(case);
            kept.push((context, good, bad));
        }
    }
    kept
}

/// Replaces lone replies with pairs of a good and a bad one to the same context, each in at least one.
/// Those of a single trajectory are paired already. Returns how many found no partner.
pub(super) fn pair_up(cases: &mut Vec<Case>, claims: &[Claim]) -> usize {
    let (mut lone, mut paired) = (BTreeMap::<_, [Vec<Case>; 2]>::new(), HashSet::new());
    for (case, (context, ..)) in std::mem::take(cases).into_iter().zip(claims) {
        if case.replies().count() == 2 {
            paired.insert(context);
            cases.push(case);
        } else {
            lone.entry(context).or_default()[usize::from(case.bad.is_some())].push(case);
        }
    }
    let mut unpaired = 0;
    for (context, [good, bad]) in lone {
        if (good.is_empty() || bad.is_empty()) && !paired.contains(context) {
            unpaired += good.len() + bad.len();
        }
        for (good, bad) in good.iter().cycle().zip(bad.iter().cycle()).take(good.len().max(bad.len())) {
            let [first, second] = [good, bad].map(|case| case.replies().find_map(|reply| reply.trajectory));
            if first.is_none() || first != second {
                let origin = format!("{} and {}", good.origin, bad.origin);
                cases.push(Case { origin, bad: bad.bad.clone(), ..good.clone() });
            }
        }
    }
    unpaired
}
