//! Where each prompt stands, in a byte, and `checkpoint.json`, which shows that to other programs.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use serde_json::json;

use super::folder::{Folder, Manifest};
use super::merge::Filters;
use super::row::{Facts, Tokens, now};
use crate::{AppError, Result, files};

pub(super) const CHECKPOINT: &str = "checkpoint.json";

#[derive(Clone)]
pub(super) struct Ledger {
    /// By `prompt_index`.
    marks: Vec<Marks>,
    filters: Filters,
    pub done: usize,
    /// Those of failed tries too.
    pub tokens: Tokens,
}

#[derive(Clone, Copy, Default)]
struct Marks(u8);

const DONE: u8 = 1;
/// It was done before this process began.
const EARLIER: u8 = 2;
const FAILED: u8 = 4;
/// --require-reasoning leaves out all its rows.
const DISCARDED: u8 = 8;

impl Ledger {
    pub fn new(manifest: &Manifest, filters: Filters) -> Self {
        let marks = vec![Marks::default(); manifest.total_prompts];
        Self { marks, filters, done: 0, tokens: Tokens::default() }
    }

    /// Of what a folder holds already.
    pub fn recover(folder: &Folder, filters: Filters) -> Result<Self> {
        let mut ledger = Self::new(&folder.manifest, filters);
        for batch in 0..folder.manifest.batches() {
            folder.read_batch(batch, |rows| ledger.finish(rows.iter().map(|row| &row.facts)))?;
        }
        folder.read_failures(|failure| _ = ledger.fail(failure.prompt_index, failure.usage))?;
        ledger.marks.iter_mut().filter(|marks| marks.has(DONE)).for_each(|marks| marks.0 |= EARLIER);
        Ok(ledger)
    }

    /// Takes the rows of one prompt.
    pub fn finish<'a>(&mut self, rows: impl Iterator<Item = &'a Facts>) {
        let (mut index, mut is_discarded) = (0, self.filters.require_reasoning);
        for row in rows {
            self.tokens += row.usage;
            (index, is_discarded) = (row.prompt_index, is_discarded && row.reasoning_turns == 0);
        }
        self.marks[index].0 |= if is_discarded { DONE | DISCARDED } else { DONE };
        self.done += 1;
    }

    /// Returns whether this is the prompt's first failure.
    pub fn fail(&mut self, index: usize, tokens: Tokens) -> bool {
        self.tokens += tokens;
        let Some(marks) = self.marks.get_mut(index) else { return false };
        !std::mem::replace(marks, Marks(marks.0 | FAILED)).has(FAILED)
    }

    pub fn is_done(&self, index: usize) -> bool {
        self.marks[index].has(DONE)
    }

    /// Those that no later try has made good.
    pub fn failed(&self) -> usize {
        self.marks.iter().filter(|marks| marks.has(FAILED) && !marks.has(DONE)).count()
    }

    /// Written piece by piece, since it lists every finished prompt.
    pub fn save(&self, dir: &Path, run_name: &str, manifest: &Manifest) -> Result<()> {
        let write = |file: &mut dyn Write| -> io::Result<()> {
            write!(file, "{{\n  \"run_name\": {},\n  \"completed_prompts\": [", json!(run_name))?;
            for (nth, index) in (0..self.marks.len()).filter(|&index| self.is_done(index)).enumerate() {
                write!(file, "{}{index}", if nth == 0 { "" } else { ", " })?;
            }
            write!(file, "],\n  \"batch_stats\": {{")?;
            let batches = self.marks.chunks(manifest.terms.batch_size.get()).enumerate();
            let counted = batches.map(|(batch, marks)| {
                (batch, [DONE, EARLIER, DISCARDED].map(|mark| marks.iter().filter(|it| it.has(mark)).count()))
            });
            for (nth, (batch, [done, skipped, discarded])) in
                counted.filter(|(_, [done, ..])| *done > 0).enumerate()
            {
                let stats = json!({ "processed": done - skipped, "skipped": skipped, "discarded_no_reasoning": discarded });
                write!(file, "{}\n    \"{batch}\": {stats}", if nth == 0 { "" } else { "," })?;
            }
            writeln!(file, "\n  }},\n  \"last_updated\": \"{}\"\n}}", now())?;
            file.flush()
        };
        let path = dir.join(CHECKPOINT);
        files::write_whole(&path, |draft| write(&mut BufWriter::new(draft)).map_err(AppError::io(&path)))
    }
}

impl Marks {
    fn has(self, mark: u8) -> bool {
        self.0 & mark != 0
    }
}
