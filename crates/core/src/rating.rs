//! What people and judges thought.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{TrajectoryId, TurnId};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Rating {
    pub id: i64,
    pub trajectory: TrajectoryId,
    /// For a whole trajectory, the turn that was its last at the time: what came later is unrated.
    pub turn: TurnId,
    pub scope: Scope,
    pub rating: Verdict,
    pub rater: Rater,
    pub note: Option<String>,
    /// What the turn should have said.
    pub correction: Option<String>,
    pub at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Good,
    Bad,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    Turn,
    /// The turn and all that led to it.
    Trajectory,
}

/// By name. A label from a file counts as a person's, named `import`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", tag = "kind", content = "name")]
pub enum Rater {
    Person(String),
    Judge(String),
}

/// One reply chosen over another to the same context. Both are turns of one trajectory.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Preference {
    pub chosen: TurnId,
    pub rejected: TurnId,
    pub rater: Rater,
    pub at: Timestamp,
}

impl Rater {
    pub fn is_person(&self) -> bool {
        matches!(self, Self::Person(_))
    }

    pub fn name(&self) -> &str {
        let (Self::Person(name) | Self::Judge(name)) = self;
        name
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::Good { "good" } else { "bad" })
    }
}

impl FromStr for Verdict {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_ascii_lowercase().as_str() {
            "good" => Ok(Self::Good),
            "bad" => Ok(Self::Bad),
            _ => Err("expected good or bad"),
        }
    }
}
