//! Counts what became of the rows, and names those with trouble.

use clotho_datasets::compress::{Compressed, Totals};
use clotho_datasets::{BadRow, Place};

use super::pipeline::NO_SUMMARISER;
use crate::importing::Skipped;
use crate::{App, AppError, Result};

/// Rows beyond these are only counted.
const MOST_NAMED: usize = 100;
const MOST_WARNED: usize = 20;

pub(super) struct Tally<'a> {
    app: &'a App,
    pub totals: Totals,
    pub need_summary: usize,
    pub redacted: usize,
    pub skipped: usize,
    pub places: Vec<Skipped>,
    warned: usize,
}

impl<'a> Tally<'a> {
    pub fn new(app: &'a App) -> Self {
        Self {
            app,
            totals: Totals::default(),
            need_summary: 0,
            redacted: 0,
            skipped: 0,
            places: Vec::new(),
            warned: 0,
        }
    }

    /// Returns how many rows there have been.
    pub fn add(&mut self, place: Place, done: &Compressed) -> usize {
        self.totals.add(&done.metrics);
        self.redacted += usize::from(done.had_secret);
        self.need_summary += usize::from(done.metrics.error == NO_SUMMARISER);
        if let Some(flaw) = done.flaw.clone() {
            self.name(BadRow { place, flaw });
        } else if done.metrics.summarization_errors > 0 {
            self.warn(format!("{place}: kept whole, for want of a summary: {}", done.metrics.error));
        }
        self.totals.rows
    }

    pub fn skip(&mut self, bad: BadRow) {
        self.skipped += 1;
        self.name(bad);
    }

    /// Refuses input of which nothing was usable, or with `strict`, of which anything was not.
    pub fn vet(&self, strict: bool) -> Result<()> {
        let (broken, usable) = (self.skipped + self.totals.failed(), self.totals.rows - self.totals.failed());
        let why = match self.places.first() {
            Some(first) if strict => ("with --strict, nothing was written", first),
            Some(first) if usable == 0 => ("no row could be read", first),
            _ => return Ok(()),
        };
        let (consequence, Skipped { file, line, error }) = why;
        Err(AppError::Input(format!("{consequence} ({broken} broken). {file}:{line}: {error}")))
    }

    fn name(&mut self, bad: BadRow) {
        self.warn(bad.to_string());
        if self.places.len() < MOST_NAMED {
            let (file, error) = (bad.place.file.to_string(), self.app.redacted(&bad.flaw.to_string()));
            self.places.push(Skipped { file, line: bad.place.line, error });
        }
    }

    fn warn(&mut self, text: String) {
        self.warned += 1;
        if self.warned <= MOST_WARNED {
            self.app.warn(text);
        } else if self.warned == MOST_WARNED + 1 {
            self.app.warn(format!("more rows have trouble; --json names the first {MOST_NAMED} broken ones"));
        }
    }
}
