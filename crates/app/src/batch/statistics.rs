//! `statistics.json`. It is counted from the saved rows, so it covers every start and every shard.

use std::collections::BTreeMap;

use serde::Serialize;

use super::folder::Folder;
use super::ledger::Ledger;
use super::merge::Exclusion;
use super::row::{Calls, Facts, Tokens, now};
use super::settings::Shard;

/// Hermes's keys, and then ours.
#[derive(Debug, Serialize)]
pub struct Statistics {
    pub run_name: String,
    pub distribution: Option<String>,
    /// A shard counts only its own.
    pub total_prompts: usize,
    pub total_batches: usize,
    pub batch_size: usize,
    pub model: String,
    pub completed_at: String,
    /// Shards run side by side, so for them it is the longest.
    pub duration_seconds: f64,
    /// For the tools that were called.
    pub tool_statistics: BTreeMap<String, ToolUse>,
    pub reasoning_statistics: Reasoning,

    pub shard: Option<Shard>,
    pub finished_prompts: usize,
    pub failed_prompts: usize,
    pub skipped_lines: usize,
    pub group_size: usize,
    /// In the batch files, and of those, in `trajectories.jsonl`.
    pub rows: usize,
    pub kept: usize,
    pub left_out: BTreeMap<Exclusion, usize>,
    pub usage: Tokens,
    /// Means, over all rows and over those that were kept.
    pub reward: Option<f64>,
    pub kept_reward: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct ToolUse {
    #[serde(flatten)]
    pub calls: Calls,
    /// In percent.
    pub success_rate: f64,
    pub failure_rate: f64,
}

#[derive(Debug, Default, Serialize)]
pub struct Reasoning {
    pub total_assistant_turns: u64,
    pub turns_with_reasoning: u64,
    pub turns_without_reasoning: u64,
}

#[derive(Default)]
pub(super) struct Tally {
    tools: BTreeMap<String, Calls>,
    reasoning: Reasoning,
    left_out: BTreeMap<Exclusion, usize>,
    all: Rewards,
    kept: Rewards,
}

#[derive(Default)]
struct Rewards {
    rows: usize,
    sum: Option<f64>,
}

impl Tally {
    pub fn add(&mut self, row: &Facts, exclusion: Option<Exclusion>) {
        for (name, calls) in row.tool_stats.iter().filter(|(_, calls)| calls.count > 0) {
            *self.tools.entry(name.clone()).or_default() += *calls;
        }
        self.reasoning.total_assistant_turns += row.api_calls;
        self.reasoning.turns_with_reasoning += row.reasoning_turns;
        self.reasoning.turns_without_reasoning += row.api_calls.saturating_sub(row.reasoning_turns);
        self.all.add(row);
        match exclusion {
            Some(exclusion) => *self.left_out.entry(exclusion).or_default() += 1,
            None => self.kept.add(row),
        }
    }

    pub fn close(self, run_name: &str, folders: &[Folder], ledger: &Ledger) -> Statistics {
        let (manifests, first) = (folders.iter().map(|folder| &folder.manifest), &folders[0].manifest);
        let rates = |(name, calls): (String, Calls)| {
            let percent =
                |part: u64| hundredths(100.0 * part as f64 / (calls.success + calls.failure).max(1) as f64);
            (
                name,
                ToolUse { calls, success_rate: percent(calls.success), failure_rate: percent(calls.failure) },
            )
        };
        Statistics {
            run_name: run_name.into(),
            distribution: first.terms.distribution.clone(),
            total_prompts: manifests.clone().map(|manifest| manifest.prompts().len()).sum(),
            total_batches: first.batches(),
            batch_size: first.terms.batch_size.get(),
            model: first.terms.model.clone(),
            completed_at: now(),
            duration_seconds: hundredths(manifests.map(|manifest| manifest.seconds).fold(0.0, f64::max)),
            tool_statistics: self.tools.into_iter().map(rates).collect(),
            reasoning_statistics: self.reasoning,
            shard: first.shard.filter(|_| folders.len() == 1),
            finished_prompts: ledger.done,
            failed_prompts: ledger.failed(),
            skipped_lines: first.skipped_lines,
            group_size: first.terms.group_size.get(),
            rows: self.all.rows,
            kept: self.kept.rows,
            left_out: self.left_out,
            usage: ledger.tokens,
            reward: self.all.mean(),
            kept_reward: self.kept.mean(),
        }
    }
}

impl Rewards {
    fn add(&mut self, row: &Facts) {
        self.rows += 1;
        self.sum = row.reward.map(|reward| self.sum.unwrap_or_default() + f64::from(reward));
    }

    fn mean(&self) -> Option<f64> {
        self.sum.map(|sum| sum / self.rows as f64)
    }
}

fn hundredths(number: f64) -> f64 {
    (number * 100.0).round() / 100.0
}
