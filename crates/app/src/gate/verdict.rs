//! A decision in words: what was found, and what to do next.

use std::fmt;

use clotho_train::gate::Shortfall;

use super::{Cause, Comparison, Decision, Evidence, Live, fewest};
use crate::task::count;

/// Of held-out prompts.
pub(super) struct Supply {
    /// All that there were, if that was too few to begin with.
    pub unasked: usize,
    /// Those beyond `items`.
    pub spare: usize,
    pub is_env: bool,
}

pub(super) fn gain(candidate: &Live, rival: &Live, comparison: &Comparison) -> String {
    format!("`{}` beats `{}`: {comparison}.", candidate.model(), rival.model())
}

pub(super) fn refuse(
    decision: &mut Decision,
    Evidence { comparison, waiting, .. }: &Evidence,
    Shortfall { at_best, at_this_rate }: Shortfall,
    Supply { unasked, spare, is_env }: Supply,
) {
    let (candidate, rival) = (decision.candidate.model().to_owned(), decision.previous.model().to_owned());
    let (tally, again) =
        (&comparison.tally, format!("run `clotho adapter promote {candidate}` or `clotho improve` again"));
    let retrain = "Gather more feedback, and train again.";
    if tally.high < 0.0 {
        return decision.refuse(
            Cause::Worse,
            format!("`{candidate}` is worse than `{rival}`: {comparison}."),
            retrain,
        );
    } else if *waiting == 0 && at_this_rate.is_none() && tally.n >= fewest() {
        let reason = format!("`{candidate}` is no better than `{rival}`: {comparison}.");
        return decision.refuse(Cause::NoGain, reason, retrain);
    }
    let needed = at_this_rate.unwrap_or(at_best - unasked);
    decision.needed = Some(needed);
    let how = if at_this_rate.is_some() { "At this rate, about" } else { "At best," };
    let found = match unasked {
        0 => comparison.to_string(),
        _ => format!("{comparison}, since there are only {unasked} to ask"),
    };
    let reason = format!(
        "There is too little evidence that `{candidate}` beats `{rival}`: {found}. {how} {} would show it.",
        count(needed, if tally.n + unasked == 0 { "prompt" } else { "more prompt" })
    );
    let next = if *waiting > 0 {
        format!(
            "Make the {} in the Compare view of `clotho serve`, and {again}.",
            count(*waiting, "blind choice")
        )
    } else if spare > 0 {
        format!("{} held out and not asked. Raise --items, and {again}.", count(spare, "prompt"))
    } else if is_env {
        format!("Add held-out items, and {again}.")
    } else {
        format!(
            "One prompt in ten is held out, so rate or correct replies to about {} new ones, or name an --env. \
             Then {again}.",
            10 * needed
        )
    };
    decision.refuse(if *waiting > 0 { Cause::Waiting } else { Cause::TooLittle }, reason, next);
}

pub(super) fn refuse_for_doubts(decision: &mut Decision, doubts: usize) {
    let replies = if doubts == 1 { "1 reply".into() } else { format!("{doubts} replies") };
    let reason =
        format!("{} But {replies} of its own could not be scored, which could undo that.", decision.reason);
    decision.refuse(Cause::TooLittle, reason, "Mend what made the scorer fail, and try again.");
}

pub(super) fn refuse_for_guard(decision: &mut Decision, guard: &Comparison, tolerance: f64) {
    let (gain, candidate) = (&decision.reason, decision.candidate.model());
    let (reason, next) = match guard.tally.n {
        0 => (format!("{gain} But a guard could not be tried: {guard}."), "Give that guard held-out items."),
        _ => (
            format!("{gain} But `{candidate}` falls by more than {tolerance} on a guard: {guard}."),
            "Train on some of that guard's data too, or more gently.",
        ),
    };
    decision.refuse(Cause::Guard, reason, next);
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { scorer, tally, unscored, trained_on, skipped } = self;
        match tally.before.zip(tally.after) {
            None => write!(f, "no prompt has been scored by {scorer}")?,
            Some((before, after)) => write!(
                f,
                "by {scorer}, {before:.3} → {after:.3} on {}, a change of {:+.3} ({:+.3} to {:+.3})",
                count(tally.n, "held-out prompt"),
                after - before,
                tally.low,
                tally.high
            )?,
        }
        let aside = [(unscored, "unscored"), (trained_on, "trained on"), (skipped, "unusable")];
        aside.iter().filter(|(n, _)| **n > 0).try_for_each(|(n, why)| write!(f, "; {n} left out as {why}"))
    }
}
