//! How many groups an environment makes. The API serves whatever comes, so a weight means something only
//! if each environment keeps to it: every step earns it its weight's share of a batch.

use std::time::{Duration, Instant};

use clotho_remote::atropos::Standing;

/// How long a trainer may go short before an environment makes more than its weight allows.
const STARVED: Duration = Duration::from_secs(10);

pub(super) struct Pace {
    /// Groups in a batch, and in the queue at the most.
    batch: usize,
    ahead: usize,
    share: f64,
    credit: f64,
    /// The step and the queue's size, and since when they have stood so.
    seen: Option<((usize, usize), Instant)>,
}

impl Pace {
    pub fn new(batch: usize, batches_ahead: usize, share: Option<f64>) -> Self {
        Self {
            batch,
            ahead: batch * batches_ahead.max(1),
            share: share.unwrap_or(0.0),
            credit: 0.0,
            seen: None,
        }
    }

    pub fn wanted(&mut self, standing: &Standing, now: Instant) -> usize {
        let &Standing { current_step: step, queue_size: queued, self_queue_size: own, env_weight, .. } =
            standing;
        let each = self.batch as f64 * (self.share + standing.unallocated_fraction * env_weight).min(1.0);
        let earlier = self.seen.map_or(step as f64 - 1.0, |((earlier, _), _)| earlier as f64);
        self.credit += each * (step as f64 - earlier).max(0.0);
        let since = self.seen.filter(|(seen, _)| *seen == (step, queued)).map_or(now, |(_, since)| since);
        self.seen = Some(((step, queued), since));
        let room = self.ahead.saturating_sub(queued);
        if now - since > STARVED && queued < self.batch {
            self.credit = self.credit.max(1.0);
        }
        // One batch more is made while the trainer works, so that neither waits for the other.
        let allowed =
            (self.credit + if self.ahead > self.batch { each } else { 0.0 }).ceil().max(0.0) as usize;
        let owed = ((self.batch as f64 * self.share).ceil() as usize).saturating_sub(own);
        allowed.min(room).min(each.ceil() as usize).max(owed)
    }

    pub fn spend(&mut self, groups: usize) {
        self.credit -= groups as f64;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Environments that each get a turn every so many ticks, and what they have sent after 100 steps.
    fn race(envs: &[(f64, usize)], ahead: usize) -> Vec<usize> {
        let (mut paces, mut sent) =
            (Vec::from_iter(envs.iter().map(|_| Pace::new(8, ahead, None))), vec![0; envs.len()]);
        let (mut step, mut queued, begun) = (0, 0, Instant::now());
        for tick in 0.. {
            for (nth, &(env_weight, _)) in envs.iter().enumerate().filter(|(_, (_, every))| tick % every == 0)
            {
                let standing = Standing {
                    run_id: None,
                    current_step: step,
                    queue_size: queued,
                    self_queue_size: 0,
                    unallocated_fraction: 1.0,
                    max_group_size: 1,
                    env_weight,
                };
                let groups = paces[nth].wanted(&standing, begun + Duration::from_millis(100 * tick as u64));
                paces[nth].spend(groups);
                (sent[nth], queued) = (sent[nth] + groups, queued + groups);
                assert!(queued <= 8 * ahead.max(1) && tick < 1_000_000);
            }
            if queued >= 8 {
                (step, queued) = (step + 1, queued - 8);
            }
            if step == 100 {
                break;
            }
        }
        sent
    }

    #[test]
    fn weights_decide_the_mix_whichever_environment_is_faster() {
        for ahead in [0, 3] {
            let sent = race(&[(0.8, 7), (0.2, 1)], ahead);
            assert!((630..660).contains(&sent[0]) && (155..170).contains(&sent[1]), "{sent:?}");
        }
    }

    #[test]
    fn the_weight_of_an_environment_that_has_gone_does_not_stop_the_run() {
        assert!(race(&[(0.25, 1)], 3)[0] >= 800);
    }
}
