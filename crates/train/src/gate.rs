//! Whether one model beats another, however often and whenever the question is asked.
//!
//! The evidence is a difference of scores, from -1 to 1, for each held-out prompt. A gambler stakes a
//! fixed share of their wealth on each being above `m`. If the true mean is at most `m`, the chance that
//! they ever multiply their wealth by `1 / alpha` is at most `alpha` (Ville's inequality). The interval
//! is the means that cannot be ruled out in this way (Waudby-Smith and Ramdas, "Estimating means of
//! bounded random variables by betting", 2024). They fit the stake to the past; we average over a grid
//! of fixed stakes, so that the order of the prompts does not matter.

mod budget;
#[cfg(test)]
mod tests;

use clotho_envs::Rollout;
use serde::{Deserialize, Serialize};

pub use self::budget::{Attempt, Budget, Findings};
use crate::group::failing_if_cut_off;

const STAKES: usize = 20;
/// A gain that would take more prompts than this to show is as good as none.
const MOST_NEEDED: usize = 100_000;

/// Scores from 0 to 1 of two models on the same prompts.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub n: usize,
    /// The mean scores, which are absent without any.
    pub before: Option<f64>,
    pub after: Option<f64>,
    pub gain: Option<f64>,
    /// The true gain is below `low` with a chance of at most `alpha`, and likewise above `high`.
    pub low: f64,
    pub high: f64,
    pub alpha: f64,
    pub wins: usize,
    pub losses: usize,
    pub ties: usize,
}

/// What more it would take to show a gain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shortfall {
    /// Prompts, if the new model scored 1 on each and the old one 0.
    pub at_best: usize,
    /// Prompts that go as those so far have, if any number would do.
    pub at_this_rate: Option<usize>,
}

/// The log of the wealth that each stake has led to.
#[derive(Clone, Copy)]
struct Wealth([f64; STAKES]);

/// `None` for a rollout that could not be scored. One that was cut off has failed.
pub fn earned(rollout: &Rollout) -> Option<f64> {
    failing_if_cut_off(rollout).map(f64::from)
}

impl Tally {
    /// Each pair is the old model's score and then the new one's.
    pub fn of(pairs: &[[f64; 2]], alpha: f64) -> Self {
        let (n, gains) = (pairs.len(), gains(pairs));
        let mean = |side: usize| (n > 0).then(|| pairs.iter().map(|it| it[side]).sum::<f64>() / n as f64);
        let (before, after) = (mean(0), mean(1));
        let wins = gains.iter().filter(|gain| **gain > 0.0).count();
        let losses = gains.iter().filter(|gain| **gain < 0.0).count();
        Self {
            n,
            before,
            after,
            gain: after.zip(before).map(|(after, before)| after - before),
            low: lower_bound(&gains, alpha),
            high: -lower_bound(&Vec::from_iter(gains.iter().map(|gain| -gain)), alpha),
            alpha,
            wins,
            losses,
            ties: n - wins - losses,
        }
    }
}

impl Shortfall {
    /// `None` if these pairs show a gain, which is when their interval lies above 0.
    pub fn of(pairs: &[[f64; 2]], alpha: f64) -> Option<Self> {
        let (now, win) = (Wealth::of(&gains(pairs), 0.0), Wealth::of(&[1.0], 0.0));
        if now.convinces(alpha) {
            return None;
        }
        let n = pairs.len().max(1) as f64;
        Some(Self {
            at_best: least(|more| now.plus(win, more).convinces(alpha)).unwrap_or(MOST_NEEDED),
            at_this_rate: least(|more| now.plus(now, more / n).convinces(alpha)),
        })
    }
}

impl Wealth {
    /// From betting that each gain is above `mean`, which is above -1.
    fn of(gains: &[f64], mean: f64) -> Self {
        Self(std::array::from_fn(|nth| {
            let stake = (nth as f64 + 0.5) / STAKES as f64;
            gains.iter().map(|gain| (stake * (gain - mean) / (1.0 + mean)).ln_1p()).sum()
        }))
    }

    fn plus(self, other: Self, times: f64) -> Self {
        Self(std::array::from_fn(|nth| self.0[nth] + times * other.0[nth]))
    }

    /// An overflow to infinity gives the right answer too.
    fn convinces(self, alpha: f64) -> bool {
        self.0.iter().map(|log| log.exp()).sum::<f64>() / STAKES as f64 >= 1.0 / alpha
    }
}

fn gains(pairs: &[[f64; 2]]) -> Vec<f64> {
    pairs.iter().map(|[before, after]| after - before).collect()
}

/// The largest mean that is ruled out. Wealth falls as the mean rises, so all below it are too.
fn lower_bound(gains: &[f64], alpha: f64) -> f64 {
    let (mut ruled_out, mut possible) = (-1.0, 1.0);
    for _ in 0..40 {
        let middle = f64::midpoint(ruled_out, possible);
        *if Wealth::of(gains, middle).convinces(alpha) { &mut ruled_out } else { &mut possible } = middle;
    }
    ruled_out
}

/// The least count that suffices, given that 0 does not and that more never harms.
fn least(suffices: impl Fn(f64) -> bool) -> Option<usize> {
    let (mut too_few, mut enough) = (0, suffices(MOST_NEEDED as f64).then_some(MOST_NEEDED)?);
    while too_few + 1 < enough {
        let middle = usize::midpoint(too_few, enough);
        *if suffices(middle as f64) { &mut enough } else { &mut too_few } = middle;
    }
    Some(enough)
}
