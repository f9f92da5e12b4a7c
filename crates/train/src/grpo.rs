//! Group Relative Policy Optimisation (Shao et al., 2024): sample each item several times, and move
//! toward the replies that beat their group.
//!
//! As in DAPO (Yu et al., 2025), the loss is a mean over the whole step's tokens, and a group whose
//! rewards are all equal is dropped and replaced.

use clotho_chat::{Chat, ChatPolicy};
use clotho_core::{Backend, Datum, Loss, LossForm, LossOutput, Rng, Weights};
use clotho_envs::{Attempt, Environment, Item, Limits, roll_out};

use crate::evaluate::check_scored;
use crate::group::Group;
use crate::sequences::sequences;
use crate::train::order;
use crate::{Ending, LossKind, Method, Metrics, PolicyLoss, Progress, Taught, TrainError, Truncated};

#[derive(Clone, Copy, Debug)]
pub struct GrpoSettings {
    pub seed: u64,
    /// Groups to train on in each step.
    pub groups: usize,
    pub group_size: usize,
    pub limits: Limits,
    pub loss: PolicyLoss,
    pub truncated: Truncated,
    /// How many times a step may sample again to replace dropped groups.
    pub refill_rounds: usize,
    pub keep_equal_groups: bool,
    pub shuffle: bool,
    /// The share of a step's rollouts that may go unscored before the run stops.
    pub max_unscored: f64,
}

pub struct Grpo<'a> {
    /// Must have training items.
    pub env: &'a dyn Environment,
    pub chat: &'a Chat,
    pub settings: GrpoSettings,
}

/// One step's training data, and its loss.
pub(crate) struct Lesson {
    pub data: Vec<Datum>,
    pub weighed: Vec<Weighed>,
    /// Each datum's log-probs under the starting policy, when the loss has a KL term.
    pub reference: Option<Vec<Vec<f32>>>,
    loss: PolicyLoss,
}

pub(crate) struct Weighed {
    pub advantage: f32,
    /// If each token has its own, of which `advantage` is then the mean.
    pub by_token: Option<Vec<f32>>,
    /// The sampler's log-probs.
    pub sampled: Vec<f32>,
}

impl Method for Grpo<'_> {
    /// Sample, score, weigh.
    fn teach(&self, backend: &mut dyn Backend, progress: &mut Progress) -> Result<Taught, TrainError> {
        let (groups, taught) = self.sample(backend, progress)?;
        self.learn(backend, progress, &groups, taught)
    }

    fn verdict(&self, progress: &Progress) -> Result<Ending, TrainError> {
        progress.stall.verdict(self.settings.limits.max_tokens)
    }
}

impl Grpo<'_> {
    /// A step's groups, and what there is to say of a step that goes no further.
    pub(crate) fn sample(
        &self,
        backend: &mut dyn Backend,
        progress: &mut Progress,
    ) -> Result<(Vec<Group>, Taught), TrainError> {
        let groups = self.gather(backend, progress.step, progress.drawn)?;
        let mut metrics = Metrics::of_sampling(&groups);
        let report = self.env.report().map_err(|error| TrainError::Unscored(error.0))?;
        let report = report.into_iter().filter(|(_, value)| value.is_finite());
        metrics.others.extend(report.map(|(name, value)| (format!("env/{name}"), value)));
        let failures =
            groups.iter().flat_map(|group| &group.rollouts).filter_map(|it| it.grade.as_ref().err());
        let failure = failures.map(ToString::to_string).next();
        progress.drawn += groups.len();
        Ok((groups, Taught { data: Vec::new(), metrics, failure }))
    }

    pub(crate) fn learn(
        &self,
        backend: &mut dyn Backend,
        progress: &mut Progress,
        groups: &[Group],
        mut taught: Taught,
    ) -> Result<Taught, TrainError> {
        let lesson = self.lesson(backend, groups)?;
        lesson.give(backend, &mut taught.metrics)?;
        progress.stall.observe(groups, &self.settings);
        Ok(Taught { data: lesson.data, ..taught })
    }

    /// Every group that this step samples, dropped ones included. `drawn` items came before them.
    fn gather(&self, backend: &mut dyn Backend, step: usize, drawn: usize) -> Result<Vec<Group>, TrainError> {
        let settings = &self.settings;
        let mut policy = ChatPolicy::new(self.chat, backend);
        let mut draws = draws(self.env.training(), drawn, settings.shuffle.then_some(settings.seed));
        let mut groups = Vec::<Group>::new();
        for _ in 0..=settings.refill_rounds {
            let missing = settings.groups - groups.iter().filter(|group| group.is_kept).count();
            if missing == 0 {
                break;
            }
            let attempts = draws.by_ref().take(missing).flat_map(|(draw, item)| {
                (0..settings.group_size).map(move |sample| {
                    let seed = Rng::at(&[settings.seed, step as u64, draw as u64, sample as u64]).next_u64();
                    Attempt { item, seed }
                })
            });
            let rollouts = roll_out(&mut policy, self.env, &Vec::from_iter(attempts), settings.limits)?;
            groups.extend(
                rollouts.chunks(settings.group_size).map(|rollouts| Group::new(rollouts.to_vec(), settings)),
            );
            check_scored(groups.iter().flat_map(|group| &group.rollouts), settings.max_unscored)?;
        }
        Ok(groups)
    }

    fn lesson(&self, backend: &mut dyn Backend, groups: &[Group]) -> Result<Lesson, TrainError> {
        let GrpoSettings { limits, loss, .. } = self.settings;
        let advantaged = groups.iter().filter(|group| group.is_kept).flat_map(Group::advantages);
        let rows = advantaged
            .flat_map(|(rollout, advantage)| {
                let samples = sequences(rollout.episode.traces(), limits.temperature).into_iter();
                samples.map(move |(datum, sampled)| (datum, Weighed { advantage, by_token: None, sampled }))
            })
            .unzip();
        Lesson::new(backend, rows, loss)
    }
}

/// The items of a run that follow the first `drawn`, each with its place in the run. A seed shuffles each epoch.
pub fn draws(items: &[Item], drawn: usize, seed: Option<u64>) -> impl Iterator<Item = (usize, &Item)> {
    let epochs = (drawn / items.len()..).flat_map(move |epoch| order(items.len(), epoch, seed));
    (drawn..).zip(epochs.skip(drawn % items.len()).map(|index| &items[index]))
}

impl Lesson {
    pub fn new(
        backend: &mut dyn Backend,
        (data, weighed): (Vec<Datum>, Vec<Weighed>),
        loss: PolicyLoss,
    ) -> Result<Self, TrainError> {
        let reference = (loss.kl > 0.0).then(|| backend.score(&data, Weights::Start)).transpose()?;
        Ok(Self { data, weighed, reference, loss })
    }

    /// Leaves its gradient in the backend, if it has any data.
    pub fn give(&self, backend: &mut dyn Backend, metrics: &mut Metrics) -> Result<(), TrainError> {
        if !self.data.is_empty() {
            metrics.add_update(self, &backend.forward_backward(&self.data, self)?);
        }
        Ok(())
    }

    /// Of each token, in the mean over the step.
    fn share(&self) -> f32 {
        (self.weighed.iter().map(|reply| reply.sampled.len()).sum::<usize>() as f32).recip()
    }
}

impl Loss for Lesson {
    /// A server's own PPO loss lacks only our cap on a ratio above 2.
    fn form(&self) -> Option<LossForm<'_>> {
        let (PolicyLoss { kind, clip_low, clip_high, .. }, share) = (self.loss, self.share());
        let is_plain = self.reference.is_none() && self.weighed.iter().all(|row| row.by_token.is_none());
        (kind == LossKind::Clipped && is_plain).then(|| LossForm::Clipped {
            bounds: [1.0 - clip_low, 1.0 + clip_high],
            data: self
                .weighed
                .iter()
                .map(|Weighed { advantage, sampled, .. }| (&sampled[..], advantage * share))
                .collect(),
        })
    }

    fn of(&self, index: usize, logprobs: &[f32]) -> LossOutput {
        let Weighed { advantage, by_token, sampled } = &self.weighed[index];
        let share = self.share();
        let mut output = LossOutput::default();
        for (at, &logprob) in logprobs.iter().enumerate() {
            let reference = self.reference.as_ref().map(|reference| reference[index][at]);
            let advantage = by_token.as_ref().map_or(*advantage, |by_token| by_token[at]);
            let (value, gradient) = self.loss.of_token(logprob, sampled[at], reference, advantage);
            output.value += value * share;
            output.gradient.push(gradient * share);
        }
        output
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_token_of_a_step_weighs_the_same_however_long_its_reply() {
        let replies = [(0.5, 1), (-0.5, 3)].map(|(advantage, len)| Weighed {
            advantage,
            by_token: None,
            sampled: vec![-1.0; len],
        });
        let mut lesson = Lesson {
            data: Vec::new(),
            weighed: replies.into(),
            reference: None,
            loss: PolicyLoss::default(),
        };
        assert_eq!(lesson.of(0, &[-1.0]), LossOutput { value: -0.125, gradient: vec![-0.125] });
        assert_eq!(lesson.of(1, &[-1.0; 3]), LossOutput { value: 0.375, gradient: vec![0.125; 3] });
        lesson.weighed[1].by_token = Some(vec![4.0, 0.0, -4.0]);
        assert_eq!(lesson.of(1, &[-1.0; 3]).gradient, [-1.0, 0.0, 1.0]);
    }
}
