//! Scores a policy on held-out items, with the runner that training uses.

use std::collections::BTreeMap;

use clotho_chat::{Chat, Prompt};
use clotho_core::{Backend, Datum, Policy, Rng, SampleRequest, TokenId, Weights};
use clotho_envs::{Attempt, Environment, Episode, Grade, Limits, Rollout, Rule, roll_out};
use serde::{Deserialize, Serialize};

use crate::TrainError;
use crate::group::failing_if_cut_off;
use crate::metrics::{details, mean};

/// Items between two reports of progress.
const CHUNK: usize = 128;
pub(crate) const Z_95: f64 = 1.959_964;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Score {
    /// Items that were scored.
    pub n: usize,
    pub reward: f64,
    /// The share with full reward.
    pub success: f64,
    /// The 95% interval of `success`.
    pub low: f64,
    pub high: f64,
    /// Replies that were cut off, and so failed.
    pub truncated: usize,
    /// Items whose reward could not be computed. They are not among the `n`.
    pub unscored: usize,
    /// The mean negative log-prob of the tokens of known good replies, where there are any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nll: Option<f64>,
    /// The means of the reward's parts and of the tools' use, named as in [`crate::Metrics`].
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub details: BTreeMap<String, f64>,
}

impl Score {
    /// The change in `success`, and its 95% interval by the hybrid score method (Newcombe, 1998). It takes the
    /// two as independent, which is cautious when they are of the same items.
    pub fn gain_over(&self, before: &Self) -> [f64; 3] {
        let gain = self.success - before.success;
        let below = (self.success - self.low).hypot(before.high - before.success);
        let above = (self.high - self.success).hypot(before.success - before.low);
        [gain, gain - below, gain + above]
    }
}

/// A held-out context, tools included, with a reply that is known to be good.
pub struct Question {
    /// The last message of the context.
    pub asked: String,
    pub prompt: Prompt,
    pub reply: Vec<TokenId>,
    /// That reply as text, without its thinking.
    pub answer: String,
    pub max_tokens: usize,
}

/// The score, and a rollout for each held-out item. It fails if more than the share `max_unscored`
/// cannot be scored. `progress` is told how many are done.
pub fn evaluate(
    policy: &mut dyn Policy,
    env: &dyn Environment,
    limits: Limits,
    (seed, max_unscored): (u64, f64),
    progress: impl Fn(usize),
) -> Result<(Score, Vec<Rollout>), TrainError> {
    let attempt = |(index, item)| Attempt { item, seed: seed_of(seed, index) };
    let attempts = Vec::from_iter(env.held_out().iter().enumerate().map(attempt));
    let mut rollouts = Vec::with_capacity(attempts.len());
    for chunk in attempts.chunks(CHUNK.max(limits.concurrency)) {
        progress(rollouts.len());
        rollouts.extend(roll_out(policy, env, chunk, limits)?);
        check_scored(&rollouts, max_unscored)?;
    }
    Ok((summarise(&rollouts)?, rollouts))
}

/// As [`evaluate`], with `rule` comparing each reply with the known one. Free text seldom matches
/// word for word, so the score also says how likely the known replies are.
pub fn examine(
    (backend, chat): (&mut dyn Backend, &Chat),
    questions: &[Question],
    rule: Rule,
    (temperature, seed): (f32, u64),
    progress: impl Fn(usize),
) -> Result<(Score, Vec<Rollout>), TrainError> {
    let (mut rollouts, mut logprobs) = (Vec::with_capacity(questions.len()), Vec::new());
    for chunk in questions.chunks(CHUNK) {
        progress(rollouts.len());
        let known = chunk.iter().map(|it| Datum::new(&it.prompt.tokens, it.reply.iter().copied(), 1.0));
        logprobs.extend(backend.score(&Vec::from_iter(known), Weights::Current)?.concat());
        let requests = chunk.iter().zip(rollouts.len()..).map(|(question, index)| SampleRequest {
            prompt: question.prompt.tokens.clone(),
            max_tokens: question.max_tokens,
            temperature,
            stop_tokens: chat.stop_tokens().to_vec(),
            seed: seed_of(seed, index),
        });
        for (question, sample) in chunk.iter().zip(backend.sample(&Vec::from_iter(requests))?) {
            let reply = chat.read(question.prompt.clone(), sample)?;
            let grade = rule.reward(&question.answer, &reply.text).map(Grade::from);
            rollouts.push(Rollout { episode: Episode::answered(Vec::new(), None, reply), grade });
        }
    }
    let nll = mean(logprobs.into_iter().map(|logprob| -logprob));
    Ok((Score { nll, ..summarise(&rollouts)? }, rollouts))
}

fn seed_of(seed: u64, item: usize) -> u64 {
    Rng::at(&[seed, 0, item as u64, 0]).next_u64()
}

/// Fails, with the first cause, if more than the share `most` of the rollouts went unscored.
pub fn check_scored<'a>(
    rollouts: impl IntoIterator<Item = &'a Rollout>,
    most: f64,
) -> Result<(), TrainError> {
    let grades = Vec::from_iter(rollouts.into_iter().map(|rollout| &rollout.grade));
    let failures = Vec::from_iter(grades.iter().filter_map(|grade| grade.as_ref().err()));
    match failures.first() {
        Some(first) if failures.len() as f64 > most * grades.len() as f64 => {
            Err(TrainError::Unscored(format!(
                "{} of {} rollouts could not be scored, and --max-unscored allows a share of {most}. The first \
             failure: {first}",
                failures.len(),
                grades.len()
            )))
        }
        _ => Ok(()),
    }
}

pub fn summarise(rollouts: &[Rollout]) -> Result<Score, TrainError> {
    let scored = Vec::from_iter(rollouts.iter().filter(|rollout| rollout.grade.is_ok()));
    let reward = mean(scored.iter().filter_map(|rollout| failing_if_cut_off(rollout)));
    let (Some(reward), Some(success)) = (reward, mean(scored.iter().map(|rollout| rollout.is_success())))
    else {
        let failure = rollouts.iter().find_map(|rollout| rollout.grade.as_ref().err());
        return Err(TrainError::Unscored(failure.map_or("there are no held-out items".into(), |error| {
            format!("no reply could be scored: {error}")
        })));
    };
    let (n, (low, high)) = (scored.len(), wilson(success, scored.len()));
    let truncated = scored.iter().filter(|rollout| rollout.is_truncated()).count();
    let (unscored, details) = (rollouts.len() - n, details(scored.into_iter()));
    Ok(Score { n, reward, success, low, high, truncated, unscored, nll: None, details })
}

/// Wilson's 95% interval, which stays honest near 0 and 1.
pub(crate) fn wilson(share: f64, n: usize) -> (f64, f64) {
    let weight = Z_95 * Z_95 / n as f64;
    let spread = (weight * share * (1.0 - share) + weight * weight / 4.0).sqrt();
    let [low, high] = [-spread, spread].map(|spread| (share + weight / 2.0 + spread) / (1.0 + weight));
    (low.clamp(0.0, share), high.clamp(share, 1.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_matches_newcombes_worked_examples() {
        for (successes, n, expected) in
            [(81, 263, (0.2553, 0.3662)), (0, 20, (0.0, 0.1611)), (1, 29, (0.0061, 0.1718))]
        {
            let (low, high) = wilson(f64::from(successes) / n as f64, n);
            assert!(
                (low - expected.0).abs() < 1e-4 && (high - expected.1).abs() < 1e-4,
                "{successes} of {n}"
            );
        }
    }
}
