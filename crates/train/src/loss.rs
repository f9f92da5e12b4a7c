//! Policy-gradient losses, one token at a time. `ratio` is the trainer's probability of the token
//! over the sampler's.

use serde::{Deserialize, Serialize};

/// The most that a token may be weighed up because the sampler thought it less likely.
const CORRECTION_CAP: f32 = 2.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LossKind {
    /// `-ratio · advantage`.
    #[serde(alias = "importance_sampling")]
    ImportanceSampling,
    /// PPO's (Schulman et al., 2017): no gradient once the ratio has moved far enough.
    Clipped,
    /// MiniMax (2025): the ratio is capped, but every token keeps a gradient.
    Cispo,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PolicyLoss {
    pub kind: LossKind,
    pub clip_low: f32,
    pub clip_high: f32,
    pub cispo_cap: f32,
    /// The weight of the KL divergence from the starting policy.
    pub kl: f32,
}

impl Default for PolicyLoss {
    fn default() -> Self {
        Self { kind: LossKind::Clipped, clip_low: 0.2, clip_high: 0.28, cispo_cap: 5.0, kl: 0.0 }
    }
}

impl PolicyLoss {
    /// The loss and its derivative by `logprob`. A capped ratio is a weight, and not differentiated.
    pub(crate) fn of_token(
        &self,
        logprob: f32,
        sampled: f32,
        reference: Option<f32>,
        advantage: f32,
    ) -> (f32, f32) {
        let ratio = (logprob - sampled).exp();
        let weighed = -ratio.min(CORRECTION_CAP) * advantage;
        let (value, gradient) = match self.kind {
            LossKind::ImportanceSampling => (weighed, weighed),
            LossKind::Clipped => {
                let clipped = -ratio.clamp(1.0 - self.clip_low, 1.0 + self.clip_high) * advantage;
                if clipped > weighed { (clipped, 0.0) } else { (weighed, weighed) }
            }
            LossKind::Cispo => {
                let weight = -ratio.min(self.cispo_cap) * advantage;
                (weight * logprob, weight)
            }
        };
        let (divergence, slope) = reference.map_or((0.0, 0.0), |reference| kl(logprob, reference));
        (value + self.kl * divergence, gradient + self.kl * slope)
    }
}

/// Schulman's k3 estimate of KL(own ‖ other) from a token drawn from `own`, and its derivative by `own`.
pub(crate) fn kl(own: f32, other: f32) -> (f32, f32) {
    let excess = (other - own).exp_m1();
    (excess - (other - own), -excess)
}

#[cfg(test)]
mod tests {
    use super::LossKind::*;
    use super::*;

    fn at_ratio(kind: LossKind, ratio: f32, advantage: f32) -> (f32, f32) {
        PolicyLoss { kind, ..PolicyLoss::default() }.of_token(-3.0, -3.0 - ratio.ln(), None, advantage)
    }

    #[test]
    fn each_loss_has_its_published_value_and_gradient() {
        for (kind, ratio, advantage, expected) in [
            (ImportanceSampling, 1.5, 2.0, (-3.0, -3.0)),
            (ImportanceSampling, 9.0, 2.0, (-4.0, -4.0)),
            (Clipped, 1.25, 2.0, (-2.5, -2.5)),
            (Clipped, 1.3, 2.0, (-2.56, 0.0)),
            (Clipped, 1.3, -2.0, (2.6, 2.6)),
            (Clipped, 0.7, -2.0, (1.6, 0.0)),
            (Clipped, 0.7, 2.0, (-1.4, -1.4)),
            (Cispo, 1.5, 2.0, (9.0, -3.0)),
            (Cispo, 9.0, 2.0, (30.0, -10.0)),
        ] {
            let (value, gradient) = at_ratio(kind, ratio, advantage);
            assert!(
                (value - expected.0).abs() < 1e-4 && (gradient - expected.1).abs() < 1e-4,
                "{kind:?} at {ratio}"
            );
        }
    }

    #[test]
    fn on_policy_every_loss_has_the_plain_policy_gradient() {
        assert_eq!([ImportanceSampling, Clipped, Cispo].map(|kind| at_ratio(kind, 1.0, 0.5).1), [-0.5; 3]);
    }

    #[test]
    fn the_kl_term_is_zero_at_the_reference_and_matches_finite_differences() {
        let loss = |logprob| {
            PolicyLoss { kl: 0.5, ..PolicyLoss::default() }.of_token(logprob, -1.0, Some(-2.0), 0.0)
        };
        assert_eq!(loss(-2.0), (0.0, 0.0));
        for logprob in [-3.0, -1.5, -0.1] {
            let slope = (loss(logprob + 0.01).0 - loss(logprob - 0.01).0) / 0.02;
            assert!(loss(logprob).0 > 0.0 && (slope - loss(logprob).1).abs() < 1e-3);
        }
    }
}
