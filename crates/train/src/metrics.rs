//! What is recorded about each step.

use std::collections::BTreeMap;
use std::time::Duration;

use clotho_core::Scored;
use clotho_envs::Rollout;
use serde::{Deserialize, Serialize};

use crate::group::{Group, turn_tokens};
use crate::grpo::Lesson;
use crate::loss::kl;

/// The names are public, and are described in `docs/training.md`. A figure that a step does not
/// have, such as the loss of a step without an update, is `None` and never 0.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Metrics {
    pub step: usize,
    #[serde(rename = "reward/mean")]
    pub reward: Option<f64>,
    #[serde(rename = "reward/success")]
    pub success: Option<f64>,
    #[serde(rename = "reward/good")]
    pub good_reward: Option<f64>,
    #[serde(rename = "reward/bad")]
    pub bad_reward: Option<f64>,
    #[serde(rename = "reward/accuracy")]
    pub accuracy: Option<f64>,
    #[serde(rename = "reward/baseline")]
    pub baseline: Option<f64>,
    #[serde(rename = "train/epoch")]
    pub epoch: Option<f64>,
    #[serde(rename = "train/nll")]
    pub nll: Option<f64>,
    #[serde(rename = "train/preference_loss")]
    pub preference_loss: Option<f64>,
    #[serde(rename = "train/loss")]
    pub loss: Option<f64>,
    #[serde(rename = "train/learning_rate")]
    pub learning_rate: f32,
    #[serde(rename = "train/grad_norm")]
    pub gradient_norm: Option<f32>,
    #[serde(rename = "train/entropy")]
    pub entropy: Option<f64>,
    #[serde(rename = "train/kl")]
    pub kl: Option<f64>,
    #[serde(rename = "train/clipped")]
    pub clipped: Option<f64>,
    #[serde(rename = "value/mean")]
    pub value: Option<f64>,
    #[serde(rename = "value/error")]
    pub value_error: Option<f64>,
    #[serde(rename = "logprobs/mean")]
    pub sampled_logprob: Option<f64>,
    #[serde(rename = "logprobs/mean_training")]
    pub trained_logprob: Option<f64>,
    #[serde(rename = "logprobs/diff")]
    pub logprob_gap: Option<f64>,
    #[serde(rename = "logprobs/diff_max")]
    pub largest_logprob_gap: Option<f32>,
    #[serde(rename = "logprobs/kl")]
    pub sampler_kl: Option<f64>,
    #[serde(rename = "advantages/mean")]
    pub advantage: Option<f64>,
    #[serde(rename = "advantages/std")]
    pub advantage_deviation: Option<f64>,
    #[serde(rename = "rollouts/truncated")]
    pub truncated: Option<f64>,
    #[serde(rename = "rollouts/unscored")]
    pub unscored: Option<f64>,
    #[serde(rename = "groups/dropped")]
    pub dropped: Option<f64>,
    #[serde(rename = "tokens/sampled")]
    pub sampled_tokens: usize,
    #[serde(rename = "tokens/trained")]
    pub trained_tokens: usize,
    #[serde(rename = "tokens/per_second")]
    pub tokens_per_second: f64,
    #[serde(rename = "time/step_s")]
    pub seconds: f64,
    /// Those that only some environments or methods have, such as `rewards/…`, `agent/…` and `env/…`.
    #[serde(flatten)]
    pub others: BTreeMap<String, f64>,
}

impl Metrics {
    /// Covers dropped groups too: without them, the reward would hide what the model has mastered.
    pub(crate) fn of_sampling(groups: &[Group]) -> Self {
        let rollouts = || groups.iter().flat_map(|group| &group.rollouts);
        Self {
            reward: mean(groups.iter().flat_map(|group| group.rewards.iter().flatten().copied())),
            success: mean(rollouts().filter(|rollout| rollout.grade.is_ok()).map(Rollout::is_success)),
            truncated: mean(rollouts().map(Rollout::is_truncated)),
            unscored: mean(rollouts().map(|rollout| rollout.grade.is_err())),
            dropped: mean(groups.iter().map(|group| !group.is_kept)),
            sampled_tokens: rollouts().flat_map(turn_tokens).sum(),
            others: details(rollouts()),
            ..Self::default()
        }
    }

    pub(crate) fn add_update(&mut self, lesson: &Lesson, scored: &[Scored]) {
        let trained = scored.iter().flat_map(|scored| scored.logprobs.iter().copied());
        let starts = lesson.reference.iter().flatten().flatten();
        self.kl = mean(trained.zip(starts).map(|(own, &start)| kl(own, start).0));
        self.add_pass(scored);
        self.add_agreement(
            &Vec::from_iter(lesson.weighed.iter().flat_map(|it| &it.sampled).copied()),
            scored,
        );
        self.add_advantages(&Vec::from_iter(lesson.weighed.iter().map(|weighed| weighed.advantage)));
    }

    /// Between the sampler's log-probs and the trainer's.
    pub(crate) fn add_agreement(&mut self, sampled: &[f32], scored: &[Scored]) {
        let trained = || scored.iter().flat_map(|scored| scored.logprobs.iter().copied());
        let both = || sampled.iter().copied().zip(trained());
        let gaps = || both().map(|(sampled, trained)| sampled - trained);
        self.sampled_logprob = mean(sampled.iter().copied());
        self.trained_logprob = mean(trained());
        self.logprob_gap = mean(gaps());
        self.largest_logprob_gap = gaps().map(f32::abs).reduce(f32::max);
        self.sampler_kl = mean(both().map(|(sampled, trained)| kl(sampled, trained).0));
    }

    pub(crate) fn add_advantages(&mut self, advantages: &[f32]) {
        (self.advantage, self.advantage_deviation) =
            (mean(advantages.iter().copied()), deviation(advantages));
    }

    pub(crate) fn add_pass(&mut self, scored: &[Scored]) {
        self.loss = Some(scored.iter().map(|scored| f64::from(scored.loss)).sum());
        self.entropy = mean(scored.iter().flat_map(|scored| scored.entropies.iter().copied()));
        self.trained_tokens = scored.iter().map(|scored| scored.logprobs.len()).sum();
    }

    pub(crate) fn add_time(&mut self, elapsed: Duration) {
        self.seconds = elapsed.as_secs_f64();
        let tokens = self.sampled_tokens.max(self.trained_tokens);
        self.tokens_per_second = tokens as f64 / self.seconds.max(f64::EPSILON);
    }
}

/// The mean of each part of the reward and, where there are tools, of how they were used.
pub(crate) fn details<'a>(rollouts: impl Iterator<Item = &'a Rollout>) -> BTreeMap<String, f64> {
    let mut values = BTreeMap::<String, Vec<f64>>::new();
    for Rollout { episode, grade } in rollouts {
        let parts = grade.iter().flat_map(|grade| &grade.parts);
        let parts = parts.map(|(name, value)| (format!("rewards/{name}"), f64::from(*value)));
        let counts = [
            ("agent/turns", episode.replies.len()),
            ("agent/tool_calls", episode.calls().count()),
            ("agent/tool_errors", episode.errors.len()),
        ];
        let counts = counts.into_iter().filter(|_| episode.tools.is_some());
        for (name, value) in parts.chain(counts.map(|(name, count)| (name.to_owned(), count as f64))) {
            values.entry(name).or_default().push(value);
        }
    }
    let means = values.into_iter().filter_map(|(name, values)| Some((name, mean(values.into_iter())?)));
    means.filter(|(_, value)| value.is_finite()).collect()
}

pub(crate) fn mean(values: impl Iterator<Item: Into<f64>>) -> Option<f64> {
    let (count, sum) = values.fold((0, 0.0), |(count, sum), value| (count + 1, sum + value.into()));
    (count > 0).then(|| sum / f64::from(count))
}

pub(crate) fn deviation(values: &[f32]) -> Option<f64> {
    let centre = mean(values.iter().copied())?;
    mean(values.iter().map(|&value| (f64::from(value) - centre).powi(2))).map(f64::sqrt)
}
