//! The losses of fixed data, one reply at a time.
//!
//! A reply's *gain* is its log-prob less that under the starting policy. DPO and KTO both ask that a
//! good reply gain more than a rival, and a bad one less. They differ in the rival and in the curve.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Objective {
    /// The likelihood of good replies.
    Sft,
    /// Rafailov et al. (2023). The rival is the other reply of a pair.
    Dpo,
    /// Ethayarajh et al. (2024). The rival is the mean gain of replies to the wrong prompts.
    Kto,
    /// Not a policy but a reward model, which [`crate::RewardFit`] trains.
    Reward,
}

impl Objective {
    /// A reply's loss and its derivative by `lead`: beta times how far it is on the right side of its
    /// rival, which is held constant. The two replies of a pair have the same lead and share its loss.
    pub(crate) fn of_lead(self, lead: f32) -> (f32, f32) {
        match self {
            Self::Sft | Self::Reward => (0.0, 0.0),
            Self::Dpo => (softplus(-lead) / 2.0, -sigmoid(-lead)),
            Self::Kto => (sigmoid(-lead), -sigmoid(lead) * sigmoid(-lead)),
        }
    }
}

impl fmt::Display for Objective {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

pub(crate) fn sigmoid(x: f32) -> f32 {
    (1.0 + (-x).exp()).recip()
}

pub(crate) fn softplus(x: f32) -> f32 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

#[cfg(test)]
mod tests {
    use super::Objective::*;

    #[test]
    fn each_slope_matches_finite_differences_of_the_whole_loss() {
        for (objective, replies) in [(Dpo, 2.0), (Kto, 1.0)] {
            for lead in [-3.0, -0.4, 0.0, 1.7] {
                let loss = |lead| replies * objective.of_lead(lead).0;
                let slope = (loss(lead + 0.01) - loss(lead - 0.01)) / 0.02;
                assert!((slope - objective.of_lead(lead).1).abs() < 1e-3, "{objective} at {lead}");
            }
        }
    }

    #[test]
    fn a_huge_lead_either_way_stays_finite() {
        assert_eq!([Dpo.of_lead(1e4), Dpo.of_lead(-1e4)], [(0.0, 0.0), (5e3, -1.0)]);
        assert_eq!([Kto.of_lead(1e4), Kto.of_lead(-1e4)], [(0.0, 0.0), (1.0, 0.0)]);
    }
}
