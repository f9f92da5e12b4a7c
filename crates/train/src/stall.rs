//! Notices when steps stop teaching anything, and works out what that means.

use clotho_envs::Rollout;
use serde::{Deserialize, Serialize};

use crate::group::Group;
use crate::metrics::mean;
use crate::{Ending, GrpoSettings, TrainError, Truncated};

/// The share of successes at which a run that has stopped learning has mastered its task.
const MASTERY: f64 = 0.9;
/// The share of cut-off replies at which the few others are luck. Runs do take off from 90%.
const HOPELESS: f64 = 0.98;
/// The rise in mean reward that shows that a run learned something before it stopped.
const GAIN: f64 = 0.05;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stall {
    first_reward: Option<f64>,
    /// Whether any step has taught something.
    pub has_taught: bool,
    pub streak: Streak,
}

/// The latest steps in a row that taught nothing, and what their rollouts did.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Streak {
    pub steps: usize,
    /// The sum of the steps' mean rewards.
    reward: f64,
    rollouts: usize,
    succeeded: usize,
    truncated: usize,
    unscored: usize,
}

impl Stall {
    pub fn observe(&mut self, groups: &[Group], settings: &GrpoSettings) {
        let all = || groups.iter().flat_map(|group| &group.rollouts);
        let count = |counts: fn(&Rollout) -> bool| all().filter(|rollout| counts(rollout)).count();
        let (rollouts, truncated) = (all().count(), count(Rollout::is_truncated));
        let reward = mean(groups.iter().flat_map(|group| group.rewards.iter().flatten().copied()));
        self.first_reward = self.first_reward.or(reward);

        let teaching = groups.iter().filter(|group| group.has_signal).count();
        // The rare reply that fits a far too small limit would otherwise keep a hopeless run alive.
        let starved = settings.truncated != Truncated::Score
            && teaching < settings.groups
            && truncated as f64 >= HOPELESS * rollouts as f64;
        if teaching > 0 && !starved {
            (self.has_taught, self.streak) = (true, Streak::default());
            return;
        }
        let streak = &mut self.streak;
        streak.steps += 1;
        streak.reward += reward.unwrap_or_default();
        streak.rollouts += rollouts;
        streak.truncated += truncated;
        streak.succeeded += count(Rollout::is_success);
        streak.unscored += count(|rollout| rollout.grade.is_err());
    }

    /// For a step of which only the rewards are known.
    pub fn observe_rewards(&mut self, rewards: &[f32], has_signal: bool) {
        let reward = mean(rewards.iter().copied());
        self.first_reward = self.first_reward.or(reward);
        if has_signal {
            (self.has_taught, self.streak) = (true, Streak::default());
            return;
        }
        let streak = &mut self.streak;
        streak.steps += 1;
        streak.reward += reward.unwrap_or_default();
        streak.rollouts += rewards.len();
        // Full reward is 1 only by custom, so a run that has never learned cannot claim it.
        streak.succeeded += rewards.iter().filter(|&&reward| reward >= 1.0 && self.has_taught).count();
    }

    pub fn verdict(&self, max_tokens: usize) -> Result<Ending, TrainError> {
        let Streak { steps, reward, rollouts, succeeded, truncated, unscored } = self.streak;
        if succeeded as f64 >= MASTERY * rollouts as f64 {
            return Ok(Ending::Mastered);
        }
        let lately =
            if steps == 1 { "in the last step".to_owned() } else { format!("in the last {steps} steps") };
        let failed = rollouts - succeeded;
        let why = if 2 * unscored >= failed {
            format!("{lately}, the reward failed on {unscored} of {rollouts} replies. Fix the reward")
        } else if 2 * truncated >= failed {
            format!(
                "{lately}, {truncated} of {rollouts} replies were cut off at {max_tokens} tokens. Raise \
                 --max-tokens"
            )
        } else {
            format!(
                "{lately}, the replies to each prompt all earned the same reward, and {succeeded} of \
                 {rollouts} succeeded. Check the answers and the reward, or try easier items, a stronger \
                 --model, or a higher --temperature or --group-size"
            )
        };
        let has_gained = self.first_reward.is_some_and(|first| reward / steps as f64 > first + GAIN);
        if self.has_taught && has_gained {
            Ok(Ending::Plateau(why))
        } else {
            Err(TrainError::NothingToLearn(why))
        }
    }
}

#[cfg(test)]
mod tests {
    use clotho_core::{Reply, StopReason};
    use clotho_envs::{Episode, Limits, RewardError};

    use super::*;
    use crate::PolicyLoss;

    /// Each word is a group, and each character a reply: right, wrong, cut off, or not scored.
    fn after(steps: &[&str]) -> Stall {
        let settings = GrpoSettings {
            seed: 0,
            groups: 2,
            group_size: 2,
            limits: Limits::new(4, 1.0),
            loss: PolicyLoss::default(),
            truncated: Truncated::Fail,
            refill_rounds: 0,
            keep_equal_groups: false,
            shuffle: false,
            max_unscored: 1.0,
        };
        let rollout = |outcome| {
            let stop = if outcome == '>' { StopReason::Length } else { StopReason::Stop };
            let grade = (outcome != '?').then(|| f32::from(outcome != '0').into());
            let episode = Episode::answered(Vec::new(), None, Reply::new("", stop));
            Rollout { episode, grade: grade.ok_or(RewardError(String::new())) }
        };
        let mut stall = Stall::default();
        for step in steps {
            let groups =
                step.split(' ').map(|group| Group::new(group.chars().map(rollout).collect(), &settings));
            stall.observe(&Vec::from_iter(groups), &settings);
        }
        stall
    }

    #[test]
    fn one_useful_group_ends_a_streak_unless_it_is_a_fluke_among_cut_off_replies() {
        assert_eq!(after(&["00 11", "00 00"]).streak.steps, 2);
        assert_eq!(after(&["00 11", "00 >1"]).streak.steps, 0);
        assert_eq!(after(&[">> >>", &(">> ".repeat(40) + ">1")]).streak.steps, 2);
    }

    #[test]
    fn a_stall_is_a_success_only_after_mastery_or_a_real_gain() {
        let verdict = |steps: &[&str]| format!("{:?}", after(steps).verdict(4));
        for (steps, ending, cause) in [
            (&["11 11"][..], "Ok(Mastered", ""),
            (&["01 00", "11 11 00"], "Ok(Plateau", "same reward"),
            (&["01 >>", "11 11 >>"], "Ok(Plateau", "--max-tokens"),
            (&["01 11", "00 00"], "Err(NothingToLearn", "same reward"),
            (&["00 00", "11 00"], "Err(NothingToLearn", "same reward"),
            (&[">> >>"], "Err(NothingToLearn", "--max-tokens"),
            (&["?? 0?"], "Err(NothingToLearn", "reward failed"),
        ] {
            assert!(
                verdict(steps).starts_with(ending) && verdict(steps).contains(cause),
                "{}",
                verdict(steps)
            );
        }
    }
}
