//! From the rows that Hermes stored to the conversation that its user had.
//!
//! Compression writes a conversation again as its head, a summary and its tail, which may run on
//! into messages that were not stored before. `/undo` marks rows, which may be those copies. The
//! CLI's `/retry` marks nothing, and shows only as the same request twice running.

use std::collections::VecDeque;

use clotho_core::{Entry, Role};

use super::Stored;

/// `yes`, `continue` and `another one` are often said twice, and then are no retries.
const LONGEST_NUDGE: usize = 11;

#[derive(Default)]
struct Line {
    seen: Vec<Stored>,
    abandoned: Vec<Vec<Entry>>,
}

/// The line that the user saw, and the lines that they left.
pub(super) fn untangle(
    sessions: impl Iterator<Item = Vec<Stored>>,
    keeps_retries: bool,
) -> (Vec<Entry>, Vec<Vec<Entry>>) {
    let mut line = Line::default();
    for mut rows in sessions.map(VecDeque::from) {
        let mut is_at_seam = true;
        while let Some(next) = rows.front() {
            if !next.is_rewound {
                line.rewind();
            }
            line.skip_copies(&mut rows, is_at_seam);
            let Some(row) = rows.pop_front() else { break };
            is_at_seam =
                row.is_compacted && rows.front().is_some_and(|it| !it.is_compacted && !it.is_rewound);
            line.push(row, keeps_retries);
        }
    }
    line.rewind();
    (line.seen.into_iter().map(|row| row.entry).collect(), line.abandoned)
}

impl Line {
    /// Passes over what compression wrote, if `rows` begin with that. Nothing but the summary shows
    /// where a session that was compressed in place twice was compressed first.
    fn skip_copies(&mut self, rows: &mut VecDeque<Stored>, mut is_at_seam: bool) {
        loop {
            let pairs = rows.iter().zip(&self.seen);
            let head = pairs.take_while(|(row, seen)| !row.has_summary && row.is_copy_of(seen)).count();
            if !(is_at_seam || rows.get(head).is_some_and(|row| row.has_summary)) {
                return;
            }
            self.absorb(rows, 0..head);
            while rows.pop_front_if(|row| row.is_only_summary()).is_some() {}
            rows.iter_mut().take(1).for_each(|merged| merged.has_summary = false);

            let mut originals = Vec::from_iter(head..self.seen.len());
            if head == 0
                && let Some(request) = self.absorb_request(rows)
            {
                originals.retain(|&at| at != request);
            }
            let is_copied = |tail: &&[usize]| {
                tail.len() <= rows.len()
                    && tail.iter().zip(&*rows).all(|(&at, row)| row.is_copy_of(&self.seen[at]))
            };
            let tail = (0..originals.len()).map(|start| &originals[start..]).find(is_copied);
            self.absorb(rows, tail.unwrap_or_default().iter().copied());
            is_at_seam = false;
        }
    }

    /// With no head, Hermes may put a copy of the latest request anywhere in the tail.
    fn absorb_request(&mut self, rows: &mut VecDeque<Stored>) -> Option<usize> {
        let request = self.latest_request()?;
        let first = rows.iter().position(|row| row.role() == Role::User);
        let copy = rows.remove(first.filter(|&at| rows[at].is_copy_of(&self.seen[request]))?)?;
        self.drop_copy(&copy, request);
        Some(request)
    }

    /// Drops a row for each of `originals`.
    fn absorb(&mut self, rows: &mut VecDeque<Stored>, originals: impl Iterator<Item = usize>) {
        for at in originals {
            rows.pop_front().inspect(|copy| self.drop_copy(copy, at));
        }
    }

    /// Rewinding a copy rewinds its original, and all that followed that.
    fn drop_copy(&mut self, copy: &Stored, original: usize) {
        if copy.is_rewound {
            self.seen[original..].iter_mut().for_each(|row| row.is_rewound = true);
        }
    }

    fn push(&mut self, row: Stored, keeps_retries: bool) {
        if !row.is_rewound {
            self.rewind();
        }
        if let (Role::User, Some(at)) = (row.role(), self.latest_request()) {
            let earlier = &self.seen[at];
            let is_repeated = earlier.shown == row.shown && !row.shown.contains("[screenshot]");
            let is_nudge = at > 0 && row.shown.trim().chars().count() <= LONGEST_NUDGE;
            if is_repeated && if row.is_rewound { earlier.is_rewound } else { keeps_retries && !is_nudge } {
                self.abandon(at);
            }
        }
        self.seen.push(row);
    }

    fn rewind(&mut self) {
        let rewound = self.seen.iter().rev().take_while(|row| row.is_rewound).count();
        self.abandon(self.seen.len() - rewound);
    }

    fn abandon(&mut self, from: usize) {
        if self.seen[from..].iter().any(|row| row.role() == Role::Assistant) {
            self.abandoned.push(self.seen.iter().map(|row| row.entry.clone()).collect());
        }
        self.seen.truncate(from);
    }

    fn latest_request(&self) -> Option<usize> {
        self.seen.iter().rposition(|row| row.role() == Role::User)
    }
}
