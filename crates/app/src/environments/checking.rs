//! `env check`: a few rollouts, and what about their rewards would stop a model from learning.

use clotho_core::Rng;
use clotho_envs::{Attempt, Environment, Purpose, Rollout, roll_out};
use clotho_train::{Score, Truncated, failing_if_cut_off, summarise};
use serde::Serialize;

use crate::player::Seat;
use crate::{App, AppError, Overrides, Remote, Result};

const MOST_ROLLOUTS: usize = 65_536;

#[derive(Debug, Serialize)]
pub struct Checked {
    pub name: String,
    pub training: usize,
    pub held_out: usize,
    pub skipped: usize,
    pub score: Score,
    pub rollouts: Vec<Sampled>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Sampled {
    pub item: String,
    pub reward: Option<f32>,
    /// What training would give it, which may be less if it was cut off.
    pub earned: Option<f32>,
    pub parts: Vec<(String, f32)>,
    pub turns: usize,
    pub truncated: bool,
    /// The last one, redacted.
    pub reply: String,
}

impl App {
    /// `samples` rollouts of each of the first `items` training items, as training would draw them.
    pub fn check_environment(
        &self,
        env: &str,
        remote: Option<&Remote>,
        [items, samples]: [usize; 2],
        overrides: &Overrides,
    ) -> Result<Checked> {
        let settings = self.settings(env, overrides)?;
        let loaded = self.load_items(env, &settings, Purpose::Train { evaluate: false })?;
        let held_out = loaded.loaded.env.held_out().len();
        if items.min(loaded.loaded.env.training().len()).saturating_mul(samples) > MOST_ROLLOUTS {
            let why =
                format!("a check makes at most {MOST_ROLLOUTS} rollouts; lower --items or --group-size");
            return Err(AppError::Input(why));
        }
        let seat = Seat {
            remote,
            tag: "check",
            purpose: Purpose::Train { evaluate: false },
            temperature: settings.temperature,
        };
        let mut player = self.seat(loaded, &settings, seat)?;
        let (mut policy, task, limits) = player.parts();
        let attempts = task.training().iter().take(items).flat_map(|item| std::iter::repeat_n(item, samples));
        let attempts = attempts
            .zip(0..)
            .map(|(item, nth)| Attempt { item, seed: Rng::at(&[settings.seed, nth]).next_u64() });
        let attempts = Vec::from_iter(attempts);
        let rollouts = roll_out(policy.as_mut(), task, &attempts, limits)?;
        if let Some(failure) = rollouts.iter().find_map(|rollout| rollout.grade.as_ref().err()) {
            let failed = rollouts.iter().filter(|rollout| rollout.grade.is_err()).count();
            return Err(AppError::Failed(format!(
                "{failed} of {} rollouts could not be scored: {failure}",
                rollouts.len()
            )));
        }
        let sampled = attempts.iter().zip(&rollouts).map(|(attempt, rollout)| Sampled {
            item: attempt.item.origin.clone(),
            reward: rollout.reward(),
            earned: if settings.truncated == Truncated::Score {
                rollout.reward()
            } else {
                failing_if_cut_off(rollout)
            },
            parts: rollout.grade.as_ref().map(|grade| grade.parts.clone()).unwrap_or_default(),
            turns: rollout.episode.replies.len(),
            truncated: rollout.is_truncated(),
            reply: self.redacted(rollout.episode.text()),
        });
        let warnings = warnings(&rollouts, samples);
        warnings.iter().for_each(|warning| self.warn(warning));
        Ok(Checked {
            name: task.name().into(),
            training: task.training().len(),
            held_out,
            skipped: task.skipped,
            score: summarise(&rollouts)?,
            rollouts: sampled.collect(),
            warnings,
        })
    }
}

fn warnings(rollouts: &[Rollout], samples: usize) -> Vec<String> {
    let rewards = Vec::from_iter(rollouts.iter().filter_map(Rollout::reward));
    let is_constant = |rewards: &[f32]| rewards.windows(2).all(|pair| (pair[0] - pair[1]).abs() < 1e-6);
    let mut warnings = Vec::new();
    if rewards.len() > 1 && is_constant(&rewards) {
        warnings.push(format!(
            "the reward is a constant {}, which teaches nothing. Give partial credit, use a model that \
             sometimes succeeds and sometimes fails, or show it how with `train sft`",
            rewards[0]
        ));
    } else if samples > 1 && rewards.chunks(samples).all(is_constant) {
        warnings.push(
            "the rollouts of each item all earn the same, and GRPO learns only from their differences".into(),
        );
    }
    if let Some(odd) = rewards.iter().find(|reward| !(0.0..=1.0).contains(*reward)) {
        warnings.push(format!(
            "a reward of {odd} is out of the range 0 to 1. Training takes it, but success means 1 or more, and the \
             gate clamps it"
        ));
    }
    let lost = rollouts.iter().filter(|rollout| failing_if_cut_off(rollout) != rollout.reward()).count();
    if 2 * lost > rollouts.len() {
        warnings.push(format!(
            "{lost} rollouts were cut off, and lose their reward in a score, and in training too unless \
             `truncated` is `score`; raise --max-tokens"
        ));
    }
    warnings
}
