//! One chance of a false promotion, divided among all the attempts against one model.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

const TOTAL: f64 = 0.05;

/// The difference of scores for each prompt, by a name that lasts.
pub type Findings = BTreeMap<String, f64>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Budget {
    attempts: Vec<Entry>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Entry {
    terms: String,
    seen: Findings,
}

/// Counts from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attempt(pub usize);

impl Attempt {
    /// A half, a sixth, a twelfth and so on, which sum to the whole.
    pub fn alpha(self) -> f64 {
        TOTAL / (self.0 * (self.0 + 1)) as f64
    }
}

impl Budget {
    /// Before any evidence is seen. `terms` name the candidate and how it is to be scored, and new terms
    /// take the next share.
    pub fn charge(&mut self, terms: &str) -> Attempt {
        match self.attempts.iter().rposition(|entry| entry.terms == terms) {
            Some(index) => Attempt(index + 1),
            None => self.open(terms),
        }
    }

    /// The attempt whose share these findings are judged by. Adding to its earlier ones is free. If one
    /// of those is gone or has changed, this is a second throw of the dice, and takes the next share.
    pub fn settle(&mut self, terms: &str, findings: Findings) -> Attempt {
        let mut attempt = self.charge(terms);
        if !self.attempts[attempt.0 - 1].seen.iter().all(|(name, gain)| findings.get(name) == Some(gain)) {
            attempt = self.open(terms);
        }
        self.attempts[attempt.0 - 1].seen = findings;
        attempt
    }

    fn open(&mut self, terms: &str) -> Attempt {
        self.attempts.push(Entry { terms: terms.into(), seen: Findings::new() });
        Attempt(self.attempts.len())
    }
}
