//! Proximal Policy Optimisation (Schulman et al., 2017), as used for RLHF (Ziegler et al., 2019).
//!
//! Each sampled token pays for its divergence from the starting policy, and a rollout's last one earns
//! the reward. A value head turns those into an advantage for each token. The batch is then learned in
//! several updates, with the clip holding each token near the policy that sampled it.

use std::ops::Range;

use clotho_core::{Adam, Backend, BackendError, Critic, Datum, LossOutput, Scored, Weights};

use crate::group::Group;
use crate::metrics::{deviation, mean};
use crate::sequences::sequences;
use crate::{Ending, Grpo, GrpoSettings, Method, Metrics, Progress, Taught, TrainError};

#[derive(Clone, Copy, Debug)]
pub struct PpoSettings {
    /// Passes over each batch of rollouts, and the updates in each pass.
    pub epochs: usize,
    pub minibatches: usize,
    /// What a token pays for each nat by which it is likelier than under the starting policy.
    pub kl: f32,
    pub gamma: f32,
    pub lambda: f32,
    pub value_weight: f32,
    pub adam: Adam,
}

pub struct Ppo<'a> {
    /// Samples the rollouts, and has the clipped loss. It must keep every group.
    pub sampler: Grpo<'a>,
    pub settings: PpoSettings,
}

/// A step's sequences, with an entry in `tokens` for each of their targets.
#[derive(Default)]
struct Experience {
    data: Vec<Datum>,
    tokens: Vec<Vec<Token>>,
    /// Each rollout's sequences, and its reward.
    rollouts: Vec<(Range<usize>, f32)>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Token {
    /// The sampler's log-prob.
    sampled: f32,
    /// That less the starting policy's.
    divergence: f32,
    value: f32,
    advantage: f32,
    /// What the value should have been.
    target: f32,
}

impl Method for Ppo<'_> {
    /// Sample, score, weigh, and make every update but the last.
    fn teach(&self, backend: &mut dyn Backend, progress: &mut Progress) -> Result<Taught, TrainError> {
        let (groups, taught) = self.sampler.sample(backend, progress)?;
        // The value head is the baseline, so the whole batch is one group.
        let settings = GrpoSettings { groups: 1, ..self.sampler.settings };
        let batch = [Group::new(groups.into_iter().flat_map(|group| group.rollouts).collect(), &settings)];
        progress.stall.observe(&batch, &settings);
        if !batch[0].has_signal {
            return Ok(taught);
        }
        let mut metrics = taught.metrics;
        let mut experience = Experience::new(&batch[0], settings.limits.temperature);
        let starts = backend.score(&experience.data, Weights::Start)?;
        let before = critic(backend)?.appraise(&experience.data)?;
        experience.weigh(&starts, &before, &self.settings);
        experience.describe(&before, &mut metrics);
        experience.whiten();
        self.update(backend, &experience, &mut metrics)?;
        Ok(Taught { data: experience.data, metrics, ..taught })
    }

    fn verdict(&self, progress: &Progress) -> Result<Ending, TrainError> {
        self.sampler.verdict(progress)
    }
}

impl Ppo<'_> {
    /// A minibatch is a run of neighbours, so that the replies to a prompt still share it.
    fn update(
        &self,
        backend: &mut dyn Backend,
        Experience { data, tokens, .. }: &Experience,
        metrics: &mut Metrics,
    ) -> Result<(), BackendError> {
        let (PpoSettings { epochs, value_weight, adam, .. }, loss) =
            (self.settings, self.sampler.settings.loss);
        let parts = self.settings.minibatches.min(data.len());
        let (mut losses, mut clipped) = (Vec::new(), Vec::new());
        for update in 0..epochs * parts {
            if update > 0 {
                backend.step(&adam)?;
            }
            let part = update % parts * data.len() / parts..(update % parts + 1) * data.len() / parts;
            let tokens = &tokens[part.clone()];
            let policy =
                |token: &Token, logprob| loss.of_token(logprob, token.sampled, None, token.advantage);
            let value = |token: &Token, value: f32| {
                (value_weight * (value - token.target).powi(2) / 2.0, value_weight * (value - token.target))
            };
            let (by_logprobs, by_values) = (token_mean(tokens, policy), token_mean(tokens, value));
            let scored =
                critic(backend)?.forward_backward_with_values(&data[part], &by_logprobs, &by_values)?;
            losses.push(scored.iter().map(|scored| scored.loss).sum::<f32>());
            let now = tokens.iter().flatten().zip(scored.iter().flat_map(|scored| &scored.logprobs));
            clipped.extend(now.map(|(token, &now)| token.advantage != 0.0 && policy(token, now).1 == 0.0));
        }
        metrics.loss = mean(losses.into_iter());
        metrics.clipped = mean(clipped.into_iter());
        Ok(())
    }
}

fn critic(backend: &mut dyn Backend) -> Result<&mut dyn Critic, BackendError> {
    backend
        .critic()
        .ok_or(BackendError::Failed("PPO needs a value head; use the local backend, or GRPO".into()))
}

/// The mean over all of `tokens` of a term, which gives its value and its slope.
fn token_mean(
    tokens: &[Vec<Token>],
    term: impl Fn(&Token, f32) -> (f32, f32),
) -> impl Fn(usize, &[f32]) -> LossOutput {
    let share = (tokens.iter().map(Vec::len).sum::<usize>() as f32).recip();
    move |index, outputs| {
        let terms = tokens[index].iter().zip(outputs).map(|(token, &output)| term(token, output));
        let (values, gradient): (Vec<_>, _) =
            terms.map(|(value, slope)| (value * share, slope * share)).unzip();
        LossOutput { value: values.iter().sum(), gradient }
    }
}

impl Experience {
    /// A rollout without a reward is left out.
    fn new(batch: &Group, temperature: f32) -> Self {
        let mut experience = Self::default();
        for (rollout, reward) in batch.rollouts.iter().zip(&batch.rewards) {
            let (Some(reward), first) = (*reward, experience.data.len()) else { continue };
            for (datum, sampled) in sequences(rollout.episode.traces(), temperature) {
                experience.data.push(datum);
                let token = |sampled| Token { sampled, ..Token::default() };
                experience.tokens.push(sampled.into_iter().map(token).collect());
            }
            experience.rollouts.push((first..experience.data.len(), reward));
        }
        experience
    }

    /// Generalised advantage estimation (Schulman et al., 2016), over all the turns of each rollout.
    fn weigh(&mut self, starts: &[Vec<f32>], before: &[Scored], settings: &PpoSettings) {
        let PpoSettings { kl, gamma, lambda, .. } = *settings;
        let seen = starts.iter().flatten().zip(before.iter().flat_map(|scored| &scored.values));
        for (token, (start, &value)) in self.tokens.iter_mut().flatten().zip(seen) {
            (token.divergence, token.value) = (token.sampled - start, value);
        }
        for (sequences, reward) in &self.rollouts {
            let (mut to_come, mut advantage) = (*reward, 0.0);
            for token in self.tokens[sequences.clone()].iter_mut().flatten().rev() {
                advantage = to_come - kl * token.divergence - token.value + gamma * lambda * advantage;
                (token.advantage, token.target) = (advantage, advantage + token.value);
                to_come = gamma * token.value;
            }
        }
    }

    fn whiten(&mut self) {
        let advantages = Vec::from_iter(self.tokens.iter().flatten().map(|token| token.advantage));
        let Some((centre, spread)) = mean(advantages.iter().copied()).zip(deviation(&advantages)) else {
            return;
        };
        for token in self.tokens.iter_mut().flatten() {
            token.advantage = ((f64::from(token.advantage) - centre) / (spread + 1e-8)) as f32;
        }
    }

    /// As things stood before the first update.
    fn describe(&self, before: &[Scored], metrics: &mut Metrics) {
        let all = |figure: fn(&Token) -> f32| Vec::from_iter(self.tokens.iter().flatten().map(figure));
        metrics.add_pass(before);
        metrics.add_agreement(&all(|token| token.sampled), before);
        metrics.add_advantages(&all(|token| token.advantage));
        metrics.kl = mean(all(|token| token.divergence).into_iter());
        metrics.value = mean(all(|token| token.value).into_iter());
        metrics.value_error = mean(all(|token| (token.value - token.target).powi(2)).into_iter());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of a rollout of two sequences that earns 1, and then one of a single token that earns 0.
    fn weighed(kl: f32, gamma: f32, lambda: f32) -> Experience {
        let tokens = [2, 1, 1].map(|len| vec![Token { sampled: -1.0, ..Token::default() }; len]).into();
        let mut experience =
            Experience { data: Vec::new(), tokens, rollouts: vec![(0..2, 1.0), (2..3, 0.0)] };
        let starts = [vec![-1.0, -3.0], vec![-1.0], vec![-1.0]];
        let before =
            [vec![0.25, 0.5], vec![0.75], vec![0.5]].map(|values| Scored { values, ..Scored::default() });
        let (value_weight, adam) = (0.0, Adam::new(0.0));
        let settings = PpoSettings { epochs: 1, minibatches: 1, kl, gamma, lambda, value_weight, adam };
        experience.weigh(&starts, &before, &settings);
        experience
    }

    fn advantages(experience: &Experience) -> Vec<f32> {
        experience.tokens.iter().flatten().map(|token| token.advantage).collect()
    }

    #[test]
    fn lambda_goes_from_one_step_to_the_whole_return_and_nothing_crosses_rollouts() {
        assert_eq!(advantages(&weighed(0.0, 1.0, 0.0)), [0.25, 0.25, 0.25, -0.5]);
        assert_eq!(advantages(&weighed(0.0, 1.0, 0.5)), [0.4375, 0.375, 0.25, -0.5]);
        assert_eq!(advantages(&weighed(0.0, 1.0, 1.0)), [0.75, 0.5, 0.25, -0.5]);
    }

    #[test]
    fn the_value_aims_at_the_discounted_reward_less_what_later_tokens_pay_for_diverging() {
        let targets = |it: Experience| Vec::from_iter(it.tokens.iter().flatten().map(|token| token.target));
        assert_eq!(targets(weighed(0.0, 0.5, 1.0)), [0.25, 0.5, 1.0, 0.0]);
        assert_eq!(targets(weighed(0.125, 1.0, 1.0)), [0.75, 0.75, 1.0, 0.0]);
    }

    #[test]
    fn advantages_are_whitened_over_the_batch() {
        let mut experience = weighed(0.0, 1.0, 1.0);
        experience.whiten();
        let whitened = advantages(&experience);
        assert!(
            whitened.iter().sum::<f32>().abs() < 1e-6 && (deviation(&whitened).unwrap() - 1.0).abs() < 1e-6
        );
    }
}
