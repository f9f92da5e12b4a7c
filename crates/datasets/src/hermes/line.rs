//! From the rows that Hermes stored to the conversation that its user had.
//!
//! Compression writes a conversation again as its head, a summary and its tail, which may run on
//! into messages that were not stored before. `/undo` marks rows, which may be those copies. The
//! CLI's `/retry` marks nothing, and shows only as the same request twice running.

use std::collections::VecDeque;

use clotho_core::{Entry, Role};

use super::Stored;

/// A request as short as `yes` is often made twice, and then is no retry.
const LONGEST_NUDGE: usize = 11;
/// Nor is one of any length that asks for more.
const NUDGES: [&str; 10] = [
    "continue",
    "again",
    "another",
    "next",
    "more",
    "proceed",
    "go on",
    "go ahead",
    "carry on",
    "keep going",
];

pub(super) struct Untangled {
    /// The line that the user saw.
    pub seen: Vec<Entry>,
    /// The lines that they left.
    pub abandoned: Vec<Vec<Entry>>,
    /// Whether a reply was left out only because its request was repeated.
    pub has_guessed: bool,
}

#[derive(Default)]
struct Line {
    seen: Vec<Stored>,
    abandoned: Vec<Vec<Entry>>,
    has_guessed: bool,
}

pub(super) fn untangle(sessions: impl Iterator<Item = Vec<Stored>>, keeps_retries: bool) -> Untangled {
    let mut line = Line::default();
    for mut rows in sessions.map(VecDeque::from) {
        let mut is_at_seam = true;
        while let Some(next) = rows.front() {
            if !next.is_rewound {
                line.rewind();
            }
            if std::mem::take(&mut is_at_seam) || line.is_rewritten_in(&rows) {
                line.skip_copies(&mut rows);
                continue;
            }
            let Some(row) = rows.pop_front() else { break };
            is_at_seam =
                row.is_compacted && rows.front().is_some_and(|it| !it.is_compacted && !it.is_rewound);
            line.push(row, keeps_retries);
        }
    }
    line.rewind();
    let Line { seen, abandoned, has_guessed } = line;
    Untangled { seen: seen.into_iter().map(|row| row.entry).collect(), abandoned, has_guessed }
}

impl Line {
    /// Whether `rows` begin with the head, or the latest request, and then a summary. Nothing else
    /// shows where a session that was compressed in place twice was compressed first.
    fn is_rewritten_in(&self, rows: &VecDeque<Stored>) -> bool {
        let is_summary = |at| rows.get(at).is_some_and(|row: &Stored| row.has_summary);
        is_summary(self.head(rows)) || is_summary(1) && self.repeats_request(&rows[0])
    }

    fn skip_copies(&mut self, rows: &mut VecDeque<Stored>) {
        let mut has_request = false;
        if !self.is_rewritten_in(rows) {
            has_request = self.absorb(rows, self.head(rows));
        }
        // An earlier summary may be among the copies, with gaps on either side of it.
        loop {
            let copies =
                rows.iter().take_while(|row| !row.has_summary && self.original(row).is_some()).count();
            if !rows.get(copies).is_some_and(|row| row.has_summary) {
                break;
            }
            has_request = self.absorb(rows, copies) || has_request && copies == 0;
            if rows.pop_front_if(|row| row.entry.message.is_empty()).is_none() {
                rows[0].has_summary = false;
            }
        }
        let tail = (0..self.seen.len()).find_map(|start| self.tail(rows, start));
        has_request |= self.absorb(rows, tail.unwrap_or_default());

        // If no request is left, Hermes puts a copy of the latest wherever it fits.
        let next_request = rows.iter().position(|row| row.role() == Role::User);
        if let Some(at) = next_request.filter(|&at| !has_request && self.repeats_request(&rows[at])) {
            rows.remove(at);
        }
    }

    /// How many of `rows` are copies of the start of the line.
    fn head(&self, rows: &VecDeque<Stored>) -> usize {
        rows.iter().zip(&self.seen).take_while(|(row, seen)| !row.has_summary && row.is_copy_of(seen)).count()
    }

    /// How many of `rows` are copies of the line from `start` to its end, if they are. Requests may
    /// have been moved.
    fn tail(&self, rows: &VecDeque<Stored>, start: usize) -> Option<usize> {
        let is_old_request = |row: &Stored| row.role() == Role::User && self.original(row).is_some();
        self.seen[start..].iter().try_fold(0, |at, seen| {
            if seen.role() == Role::User {
                return Some(at + usize::from(rows.get(at).is_some_and(|row| row.is_copy_of(seen))));
            }
            let at = at + rows.range(at..).take_while(|row| is_old_request(row)).count();
            rows.get(at)?.is_copy_of(seen).then_some(at + 1)
        })
    }

    /// Drops copies, and says if a request was among them. Rewinding a copy rewinds its original, and
    /// all that followed that.
    fn absorb(&mut self, rows: &mut VecDeque<Stored>, copies: usize) -> bool {
        let copies = Vec::from_iter(rows.drain(..copies));
        if let Some(from) = copies.iter().find(|copy| copy.is_rewound).and_then(|copy| self.original(copy)) {
            self.seen[from..].iter_mut().for_each(|row| row.is_rewound = true);
        }
        copies.iter().any(|copy| copy.role() == Role::User)
    }

    fn original(&self, row: &Stored) -> Option<usize> {
        self.seen.iter().rposition(|seen| row.is_copy_of(seen))
    }

    fn repeats_request(&self, row: &Stored) -> bool {
        self.latest_request().is_some_and(|at| row.is_copy_of(&self.seen[at]))
    }

    fn push(&mut self, row: Stored, keeps_retries: bool) {
        if let (Role::User, Some(at)) = (row.role(), self.latest_request()) {
            let earlier = &self.seen[at];
            let is_repeated = earlier.shown == row.shown && !row.shown.contains("[screenshot]");
            let is_retry = || keeps_retries && !(at > 0 && is_nudge(&row.shown));
            if is_repeated && if row.is_rewound { earlier.is_rewound } else { is_retry() } {
                self.has_guessed |= !row.is_rewound && at + 1 < self.seen.len();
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

fn is_nudge(request: &str) -> bool {
    let words = format!(" {} ", request.to_lowercase().replace(|c: char| !c.is_alphanumeric(), " "));
    request.trim().chars().count() <= LONGEST_NUDGE
        || NUDGES.iter().any(|it| words.contains(&format!(" {it} ")))
}
