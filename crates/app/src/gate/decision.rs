//! What the gate is asked, and what it answers.

use std::fmt;

use clotho_core::TurnId;
pub use clotho_train::gate::Tally;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Overrides;

/// A request to make an adapter the live one.
#[derive(Clone, Debug, Default)]
pub struct Petition {
    pub adapter: String,
    /// Without a trial.
    pub force: bool,
    /// Even if its base model is not the live one's.
    pub change_base: bool,
    /// Of the `gate:` section.
    pub overrides: Overrides,
}

/// A model that is live, or might be.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Live {
    /// Absent for a base model alone.
    pub adapter: Option<String>,
    pub base_model: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Decision {
    /// Counts up from 1.
    pub id: u32,
    pub at: Timestamp,
    pub outcome: Ruling,
    /// What was live before.
    pub previous: Live,
    /// What was to take its place, and has unless it was refused.
    pub candidate: Live,
    /// Of a refusal.
    pub cause: Option<Cause>,
    /// Why, and then what to do, in sentences.
    pub reason: String,
    pub next: Option<String>,
    /// For want of evidence: about how many more items or choices would settle it.
    pub needed: Option<usize>,
    pub evidence: Option<Evidence>,
    /// They are tried only once a gain has been shown.
    pub guards: Vec<Comparison>,
    /// Kept in the store, where `forget` reaches them.
    #[serde(default)]
    pub examples: Vec<Replies>,
    /// Nothing has changed since this refusal was recorded, so it was not recorded again.
    #[serde(default)]
    pub repeated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ruling {
    Promoted,
    Forced,
    Refused,
    RolledBack,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// It has the live model's weights.
    Unchanged,
    /// For blind choices.
    Waiting,
    TooLittle,
    NoGain,
    Worse,
    Guard,
    /// One of the two models changed during the trial.
    Overtaken,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    #[serde(flatten)]
    pub comparison: Comparison,
    /// Its place among the attempts against this live model, from 1.
    pub attempt: usize,
    /// Pairs that wait for a blind choice in the page.
    pub waiting: usize,
}

/// Two models on the same prompts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    /// In words, such as `tickets` or `held-out corrections`.
    pub scorer: String,
    #[serde(flatten)]
    pub tally: Tally,
    /// Prompts that are on neither side: a score failed, the candidate was trained on it, or it does not fit.
    pub unscored: usize,
    pub trained_on: usize,
    pub skipped: usize,
}

/// An adapter beside the replies that other models gave at the time. They are `before` in the tally.
#[derive(Clone, Debug, Serialize)]
pub struct Benchmark {
    pub models: Vec<String>,
    #[serde(flatten)]
    pub comparison: Comparison,
    pub examples: Vec<Replies>,
}

/// Both replies to one prompt, redacted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Replies {
    /// The one whose prompt it is, if that came from the store.
    #[serde(skip)]
    pub(crate) turn: Option<TurnId>,
    /// The last message of the context.
    pub prompt: String,
    /// Empty if the scorer has none.
    pub answer: String,
    pub before: String,
    pub after: String,
    pub before_score: f64,
    pub after_score: f64,
}

impl Live {
    /// As `--model` would name it.
    pub fn model(&self) -> &str {
        self.adapter.as_deref().unwrap_or(&self.base_model)
    }
}

impl Decision {
    /// Its id is given when it is recorded.
    pub(super) fn new(outcome: Ruling, previous: &Live, candidate: &Live, reason: String) -> Self {
        Self {
            id: 0,
            at: Timestamp::now(),
            outcome,
            previous: previous.clone(),
            candidate: candidate.clone(),
            cause: None,
            reason,
            next: None,
            needed: None,
            evidence: None,
            guards: Vec::new(),
            examples: Vec::new(),
            repeated: false,
        }
    }

    pub(super) fn refuse(&mut self, cause: Cause, reason: String, next: impl Into<String>) {
        (self.outcome, self.cause) = (Ruling::Refused, Some(cause));
        (self.reason, self.next) = (reason, Some(next.into()));
    }

    pub(super) fn repeats(&self, earlier: &Self) -> bool {
        let grounds = |it: &Self| (it.cause, it.reason.clone(), it.evidence.clone(), it.guards.clone());
        self.is_refusal()
            && (&self.previous, &self.candidate) == (&earlier.previous, &earlier.candidate)
            && grounds(self) == grounds(earlier)
    }

    pub fn is_refusal(&self) -> bool {
        self.outcome == Ruling::Refused
    }
}

impl fmt::Display for Ruling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Promoted => "promoted",
            Self::Forced => "forced",
            Self::Refused => "refused",
            Self::RolledBack => "rolled back",
        })
    }
}
