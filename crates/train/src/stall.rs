//! Notices when steps stop teaching anything, and works out why.

use clotho_envs::Rollout;
use serde::{Deserialize, Serialize};

use crate::group::Group;
use crate::{Ending, GrpoSettings, TrainError};

/// The share of successes at which a run that has stopped learning has mastered its task.
const MASTERY: f64 = 0.9;
/// The share of cut-off replies at which the few others are luck. Runs do take off from 90%.
const HOPELESS: f64 = 0.98;

/// The current streak of steps with nothing to learn from, and what their rollouts did.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stall {
    pub steps: usize,
    rollouts: usize,
    succeeded: usize,
    truncated: usize,
    unscored: usize,
}

impl Stall {
    pub fn observe(&mut self, groups: &[Group], settings: &GrpoSettings) {
        let count = |counts: fn(&Rollout) -> bool| {
            groups.iter().flat_map(|group| &group.rollouts).filter(|r| counts(r)).count()
        };
        let (rollouts, truncated) = (count(|_| true), count(Rollout::is_truncated));
        let teaching = groups.iter().filter(|group| group.has_signal).count();
        // The rare reply that fits a far too small limit would otherwise keep a hopeless run alive.
        let starved = teaching < settings.groups && truncated as f64 >= HOPELESS * rollouts as f64;
        if teaching > 0 && !starved {
            *self = Self::default();
            return;
        }
        self.steps += 1;
        self.rollouts += rollouts;
        self.truncated += truncated;
        self.succeeded += count(Rollout::is_success);
        self.unscored += count(|rollout| rollout.reward.is_err());
    }

    pub fn verdict(&self, settings: &GrpoSettings) -> Result<Ending, TrainError> {
        let Self { steps, rollouts, succeeded, truncated, unscored } = *self;
        let share = |count: usize| count as f64 / rollouts as f64;
        if share(succeeded) >= MASTERY {
            return Ok(Ending::Mastered);
        }
        let lately =
            if steps == 1 { "in the last step".to_owned() } else { format!("in the last {steps} steps") };
        Err(TrainError::NothingToLearn(if share(unscored) >= 0.5 {
            format!("{lately}, the reward failed on {unscored} of {rollouts} replies. Fix the reward")
        } else if 2 * truncated >= rollouts - succeeded {
            let limit = settings.limits.max_tokens;
            format!(
                "{lately}, {truncated} of {rollouts} replies were cut off at {limit} tokens. Raise --max-tokens"
            )
        } else {
            format!(
                "{lately}, the replies to each prompt all earned the same reward, and {succeeded} of {rollouts} \
                 succeeded. Check the answers and the reward, or try easier items, a stronger --model, or a \
                 higher --temperature or --group-size"
            )
        }))
    }
}
