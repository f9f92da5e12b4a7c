//! What the store has to teach, counted without a model.

use std::collections::HashSet;

use clotho_train::Objective;
use serde::Serialize;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::Skips;
use super::cases::{Case, Cases};
use super::selection::{CONTRADICTORY, consistent, pair_up};
use crate::{App, Result};

/// The first four count the training side, once contradictions are left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Stock {
    /// Replies that were rated good, which corrections are not.
    pub good: usize,
    pub corrections: usize,
    pub bad: usize,
    /// What DPO would train on.
    pub pairs: usize,
    /// Held-out prompts with any feedback, and those of them with a correction.
    pub held_out: usize,
    pub held_out_corrections: usize,
    pub contradictory: usize,
    pub unusable: usize,
    /// Of the training side's contexts, replies and verdicts, in any order.
    pub digest: String,
}

impl App {
    pub(crate) fn stock(&self) -> Result<Stock> {
        let mut skips = Skips::default();
        // A reward model takes every kind of feedback.
        let mut cases = Cases::of_store(self, Objective::Reward, None, &mut skips)?.all;
        let claims = consistent(&mut cases, &mut skips);
        let (held_out, training): (Vec<_>, Vec<_>) =
            cases.into_iter().zip(claims).partition(|(case, _)| case.is_held_out());
        let (mut training, claims): (Vec<_>, Vec<_>) = training.into_iter().unzip();

        let is_correction = |case: &Case| case.good.as_ref().is_some_and(|said| said.is_correction);
        let lone = || training.iter().filter(|case| case.replies().count() == 1);
        let corrections = lone().filter(|case| is_correction(case)).count();
        let bad = lone().filter(|case| case.bad.is_some()).count();
        let good = lone().count() - corrections - bad;
        let prompts = |counts: &dyn Fn(&Case) -> bool| {
            let cases = held_out.iter().map(|(case, _)| case).filter(|case| counts(case));
            HashSet::<_>::from_iter(cases.map(Case::key)).len()
        };
        let mut content = claims.clone();
        content.sort_unstable();
        pair_up(&mut training, &claims);
        consistent(&mut training, &mut skips);
        let contradictory = skips.kinds.get(CONTRADICTORY).copied().unwrap_or_default();
        Ok(Stock {
            good,
            corrections,
            bad,
            pairs: training.len(),
            held_out: prompts(&|_| true),
            held_out_corrections: prompts(&is_correction),
            contradictory,
            unusable: skips.named.len() - contradictory,
            digest: format!("{:x}", Sha256::digest(json!(content).to_string())),
        })
    }
}
