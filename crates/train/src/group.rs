//! From the rollouts of one item to their advantages.

use clotho_envs::Rollout;
use serde::{Deserialize, Serialize};

use crate::GrpoSettings;

/// Rewards closer than this are a tie.
pub(crate) const TIE: f32 = 1e-6;
/// The last share of the token limit, over which [`Truncated::Penalty`] grows.
const PENALTY_SPAN: f32 = 0.2;

/// What a reply that hit the token limit earns. It never counts as a success.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Truncated {
    /// Nothing above zero.
    Fail,
    /// It is left out of the baseline and the update.
    Mask,
    /// As `Fail`, and every reply loses up to 1 as it nears the limit.
    Penalty,
    /// Whatever its text earns, as in TRL.
    Score,
}

impl Truncated {
    /// `None` if the rollout has no usable reward.
    pub(crate) fn reward(self, rollout: &Rollout, max_tokens: usize) -> Option<f32> {
        let earned = rollout.reward()?;
        let failed = failing_if_cut_off(rollout)?;
        match self {
            Self::Fail => Some(failed),
            Self::Mask => (!rollout.is_truncated()).then_some(earned),
            Self::Penalty => {
                let unused = 1.0 - turn_tokens(rollout).max().unwrap_or(0) as f32 / max_tokens as f32;
                Some(failed - (1.0 - unused / PENALTY_SPAN).max(0.0))
            }
            Self::Score => Some(earned),
        }
    }
}

pub(crate) struct Group {
    pub rollouts: Vec<Rollout>,
    /// One for each rollout.
    pub rewards: Vec<Option<f32>>,
    pub has_signal: bool,
    pub is_kept: bool,
}

impl Group {
    pub fn new(rollouts: Vec<Rollout>, settings: &GrpoSettings) -> Self {
        let reward = |rollout| settings.truncated.reward(rollout, settings.limits.max_tokens);
        let rewards = Vec::from_iter(rollouts.iter().map(reward));
        let has_signal = advantages(&rewards).iter().flatten().any(|advantage| advantage.abs() > TIE);
        Self { rollouts, rewards, has_signal, is_kept: has_signal || settings.keep_equal_groups }
    }

    pub fn advantages(&self) -> impl Iterator<Item = (&Rollout, f32)> {
        let weighed = self.rollouts.iter().zip(advantages(&self.rewards));
        weighed.filter_map(|(rollout, advantage)| Some((rollout, advantage?)))
    }
}

/// A rollout's reward, of which a cut-off one keeps nothing above zero.
pub fn failing_if_cut_off(rollout: &Rollout) -> Option<f32> {
    let earned = rollout.reward()?;
    Some(if rollout.is_truncated() { earned.min(0.0) } else { earned })
}

/// How many were sampled in each turn.
pub(crate) fn turn_tokens(rollout: &Rollout) -> impl Iterator<Item = usize> {
    rollout.episode.traces().map(|trace| trace.sampled.len())
}

/// Centres the rewards that exist. They are not divided by their deviation, which would magnify
/// noise in near-ties (Liu et al., 2025).
pub(crate) fn advantages(rewards: &[Option<f32>]) -> Vec<Option<f32>> {
    let known = || rewards.iter().flatten().map(|&reward| f64::from(reward));
    let mean = known().sum::<f64>() / known().count() as f64;
    rewards.iter().map(|reward| reward.map(|reward| (f64::from(reward) - mean) as f32)).collect()
}

#[cfg(test)]
mod tests {
    use clotho_core::{Reply, SampledToken, StopReason, Trace};
    use clotho_envs::Episode;

    use super::*;

    #[test]
    fn equal_rewards_a_lone_reward_and_missing_ones_give_no_advantage() {
        assert_eq!(advantages(&[Some(0.35); 8]), [Some(0.0); 8]);
        assert_eq!(advantages(&[Some(0.7)]), [Some(0.0)]);
        assert_eq!(advantages(&[Some(-1.0), Some(-1.0), None]), [Some(0.0), Some(0.0), None]);
        assert_eq!(advantages(&[None, None]), [None, None]);
    }

    #[test]
    fn a_near_tie_is_not_magnified() {
        assert_eq!(advantages(&[Some(0.5), Some(0.5625)]), [Some(-0.03125), Some(0.03125)]);
    }

    #[test]
    fn each_truncation_rule_prices_a_right_answer_by_its_length() {
        let priced = |rule: Truncated| {
            [(8, StopReason::Stop), (9, StopReason::Stop), (10, StopReason::Length)].map(|(len, stop)| {
                let trace =
                    Trace { prompt: vec![0], sampled: vec![SampledToken { id: 1, logprob: 0.0 }; len] };
                let reply = Reply { trace: Some(trace), ..Reply::new("", stop) };
                let rollout =
                    Rollout { episode: Episode::answered(Vec::new(), None, reply), grade: Ok(1.0.into()) };
                rule.reward(&rollout, 10).map(|reward| (reward * 100.0).round() as i32)
            })
        };
        assert_eq!(priced(Truncated::Fail), [Some(100), Some(100), Some(0)]);
        assert_eq!(priced(Truncated::Mask), [Some(100), Some(100), None]);
        assert_eq!(priced(Truncated::Penalty), [Some(100), Some(50), Some(-100)]);
        assert_eq!(priced(Truncated::Score), [Some(100); 3]);
    }
}
