//! What happened to a row and to all of them, under Hermes's names.

use std::ops::Range;

use serde::Serialize;
use serde_json::{Value, json};

/// A row's `compression_metrics`. No field is ever null, so that a loader learns every type from any row.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Metrics {
    pub original_tokens: usize,
    pub compressed_tokens: usize,
    pub tokens_saved: usize,
    pub compression_ratio: f64,
    pub original_turns: usize,
    pub compressed_turns: usize,
    pub turns_removed: usize,
    pub compression_region: Region,
    pub was_compressed: bool,
    pub still_over_limit: bool,
    pub skipped_under_target: bool,
    pub summarization_api_calls: usize,
    pub summarization_errors: usize,
    pub tool_turns_shrunk: usize,
    pub summary_cut: bool,
    /// Why the row is not known to fit.
    pub error: String,
}

/// The turns that the summary stands for, without the end. With no summary, both ends are -1.
#[derive(Clone, Debug, Serialize)]
pub struct Region {
    start_idx: i64,
    end_idx: i64,
    turns_count: usize,
}

impl Default for Region {
    fn default() -> Self {
        Self { start_idx: -1, end_idx: -1, turns_count: 0 }
    }
}

impl Metrics {
    pub(super) fn untouched(tokens: usize, turns: usize, limit: usize) -> Self {
        Self {
            original_tokens: tokens,
            compressed_tokens: tokens,
            compression_ratio: 1.0,
            original_turns: turns,
            compressed_turns: turns,
            still_over_limit: tokens > limit,
            skipped_under_target: tokens <= limit,
            ..Self::default()
        }
    }

    /// The row now fits.
    pub(super) fn record(
        &mut self,
        tokens: usize,
        turns: usize,
        shrunk: usize,
        region: Option<Range<usize>>,
    ) {
        (self.was_compressed, self.still_over_limit) = (true, false);
        (self.compressed_tokens, self.tokens_saved) = (tokens, self.original_tokens - tokens);
        (self.compressed_turns, self.turns_removed) = (turns, self.original_turns - turns);
        (self.compression_ratio, self.tool_turns_shrunk) = (ratio(tokens, self.original_tokens), shrunk);
        if let Some(Range { start, end }) = region {
            self.compression_region =
                Region { start_idx: start as i64, end_idx: end as i64, turns_count: end - start };
        }
    }
}

#[derive(Debug, Default)]
pub struct Totals {
    pub rows: usize,
    pub compressed: usize,
    pub under_target: usize,
    pub over_limit: usize,
    pub tokens_before: usize,
    pub tokens_after: usize,
    turns_before: usize,
    turns_after: usize,
    ratios: f64,
    pub summaries_asked: usize,
    pub summaries_failed: usize,
}

impl Totals {
    pub fn add(&mut self, row: &Metrics) {
        self.rows += 1;
        self.compressed += usize::from(row.was_compressed);
        self.under_target += usize::from(row.skipped_under_target);
        self.over_limit += usize::from(row.still_over_limit);
        self.tokens_before += row.original_tokens;
        self.tokens_after += row.compressed_tokens;
        self.turns_before += row.original_turns;
        self.turns_after += row.compressed_turns;
        self.ratios += if row.was_compressed { row.compression_ratio } else { 0.0 };
        self.summaries_asked += row.summarization_api_calls;
        self.summaries_failed += row.summarization_errors;
    }

    /// Rows that could not be counted.
    pub fn failed(&self) -> usize {
        self.rows - self.compressed - self.under_target - self.over_limit
    }

    /// All of the metrics file but `processing`.
    pub fn sections(&self) -> Value {
        let (saved, removed) = (self.tokens_before - self.tokens_after, self.turns_before - self.turns_after);
        let mean_ratio =
            if self.compressed == 0 { 1.0 } else { rounded(self.ratios / self.compressed as f64) };
        json!({
            "summary": {
                "total_trajectories": self.rows,
                "trajectories_compressed": self.compressed,
                "trajectories_skipped_under_target": self.under_target,
                "trajectories_still_over_limit": self.over_limit,
                "trajectories_failed": self.failed(),
                "compression_rate": ratio(self.compressed, self.rows),
            },
            "tokens": {
                "total_before": self.tokens_before,
                "total_after": self.tokens_after,
                "total_saved": saved,
                "overall_compression_ratio": ratio(self.tokens_after, self.tokens_before),
            },
            "turns": { "total_before": self.turns_before, "total_after": self.turns_after, "total_removed": removed },
            "averages": {
                "avg_compression_ratio": mean_ratio,
                "avg_tokens_saved_per_compressed": ratio(saved, self.compressed),
                "avg_turns_removed_per_compressed": ratio(removed, self.compressed),
            },
            "summarization": {
                "total_api_calls": self.summaries_asked,
                "total_errors": self.summaries_failed,
                "success_rate": rounded(1.0 - ratio(self.summaries_failed, self.summaries_asked)),
            },
        })
    }
}

fn ratio(part: usize, whole: usize) -> f64 {
    rounded(part as f64 / whole.max(1) as f64)
}

fn rounded(number: f64) -> f64 {
    (number * 1e4).round() / 1e4
}
