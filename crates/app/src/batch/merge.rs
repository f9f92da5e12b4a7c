//! From the batch files of a run, or of all its shards, to `trajectories.jsonl` and `statistics.json`.
//!
//! The filters act only here, so changing them asks the model for nothing. Rows are copied byte for byte, in
//! the dataset's order.

use std::fmt;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::num::NonZero;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::folder::{Folder, Saved};
use super::ledger::Ledger;
use super::row::Facts;
use super::statistics::{Statistics, Tally};
use crate::files::write_whole;
use crate::{AppError, Result};

pub(super) const TRAJECTORIES: &str = "trajectories.jsonl";
const STATISTICS: &str = "statistics.json";

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Filters {
    pub keep_best: Option<NonZero<usize>>,
    pub min_reward: Option<f32>,
    pub require_reasoning: bool,
    pub completed_only: bool,
    pub keep_invalid_calls: bool,
}

/// The first filter that a row did not pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Exclusion {
    Redacted,
    InvalidCalls,
    NoReasoning,
    Incomplete,
    LowReward,
    NotBest,
}

impl fmt::Display for Exclusion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Redacted => "with a secret in a reply",
            Self::InvalidCalls => "with invalid calls",
            Self::NoReasoning => "without reasoning",
            Self::Incomplete => "not completed",
            Self::LowReward => "under --min-reward",
            Self::NotBest => "not among the best",
        })
    }
}

/// Writes both files in `dir`. There is at least one folder, and all have the same terms.
pub(super) fn merge(
    folders: &[Folder],
    dir: &Path,
    run_name: &str,
    filters: Filters,
) -> Result<(Statistics, Ledger)> {
    let manifest = &folders[0].manifest;
    let (mut ledger, mut tally) = (Ledger::new(manifest, filters), Tally::default());
    let path = dir.join(TRAJECTORIES);
    write_whole(&path, |draft| {
        let mut merged = BufWriter::with_capacity(1 << 16, draft);
        for batch in 0..manifest.batches() {
            let mut kept = Vec::new();
            for (source, folder) in folders.iter().enumerate() {
                folder.read_batch(batch, |rows| {
                    ledger.finish(rows.iter().map(|row| &row.facts));
                    for (Saved { facts, span }, exclusion) in rows.iter().zip(filters.apply(rows)) {
                        tally.add(facts, exclusion);
                        kept.extend(exclusion.is_none().then(|| (facts.prompt_index, source, span.clone())));
                    }
                })?;
            }
            kept.sort_by_key(|(index, ..)| *index);
            let lines = kept.into_iter().map(|(_, source, span)| (folders[source].batch_file(batch), span));
            copy(lines, &mut merged).map_err(AppError::io(&path))?;
        }
        merged.flush().map_err(AppError::io(&path))
    })?;
    for folder in folders {
        folder.read_failures(|failure| _ = ledger.fail(failure.prompt_index, failure.usage))?;
    }
    let (statistics, path) = (tally.close(run_name, folders, &ledger), dir.join(STATISTICS));
    write_whole(&path, |draft| {
        let json = serde_json::to_string_pretty(&statistics).map_err(io::Error::from);
        json.and_then(|json| writeln!(draft, "{json}")).map_err(AppError::io(&path))
    })?;
    Ok((statistics, ledger))
}

fn copy(lines: impl Iterator<Item = (PathBuf, Range<u64>)>, merged: &mut impl Write) -> io::Result<()> {
    let (mut open, mut line) = (None::<(PathBuf, File)>, Vec::new());
    for (path, span) in lines {
        let file = match open.take().filter(|(known, _)| *known == path) {
            Some((_, file)) => file,
            None => File::open(&path)?,
        };
        line.resize((span.end - span.start) as usize, 0);
        file.read_exact_at(&mut line, span.start)?;
        merged.write_all(&line)?;
        open = Some((path, file));
    }
    Ok(())
}

impl Filters {
    pub fn check(self, is_scored: bool) -> Result<()> {
        if is_scored || self.keep_best.is_none() && self.min_reward.is_none() {
            return Ok(());
        }
        let why = "--keep-best and --min-reward need scores; make the run with --reward, --rubric or --env";
        Err(AppError::Input(why.into()))
    }

    /// For the rows of one prompt. Among equal rewards a completed row is the better, and then the earlier.
    fn apply(self, rows: &[Saved]) -> Vec<Option<Exclusion>> {
        let mut verdicts = Vec::from_iter(rows.iter().map(|row| self.exclusion(&row.facts)));
        let mut passed = Vec::from_iter((0..rows.len()).filter(|&nth| verdicts[nth].is_none()));
        passed.sort_by(|&a, &b| {
            let [a, b] = [a, b].map(|nth| (rows[nth].facts.reward, rows[nth].facts.completed));
            b.partial_cmp(&a).unwrap_or(std::cmp::Ordering::Equal)
        });
        for &nth in passed.iter().skip(self.keep_best.map_or(usize::MAX, NonZero::get)) {
            verdicts[nth] = Some(Exclusion::NotBest);
        }
        verdicts
    }

    fn exclusion(self, row: &Facts) -> Option<Exclusion> {
        let tests = [
            (row.redacted, Exclusion::Redacted),
            (row.invalid_calls > 0 && !self.keep_invalid_calls, Exclusion::InvalidCalls),
            (row.reasoning_turns == 0 && self.require_reasoning, Exclusion::NoReasoning),
            (!row.completed && self.completed_only, Exclusion::Incomplete),
            // Weights that add up to the bar on paper may fall just short.
            (
                row.reward.zip(self.min_reward).is_some_and(|(reward, bar)| reward < bar - 1e-6),
                Exclusion::LowReward,
            ),
        ];
        tests.into_iter().find_map(|(fails, exclusion)| fails.then_some(exclusion))
    }
}
