//! A row's turns: which are protected, and where the conversation can be cut.

use std::sync::Arc;

use clotho_chat::hermes::OPEN;
use clotho_core::Role;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{CONVERSATIONS, clip};
use crate::row::unfold;
use crate::{Flaw, sharegpt};

/// The turns that never change, by Hermes's names.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Protected {
    pub first_system: bool,
    pub first_human: bool,
    pub first_gpt: bool,
    pub first_tool: bool,
    pub last_n_turns: usize,
}

impl Default for Protected {
    fn default() -> Self {
        Self { first_system: true, first_human: true, first_gpt: true, first_tool: true, last_n_turns: 4 }
    }
}

#[derive(Clone)]
pub(super) struct Turn {
    pub role: Role,
    pub text: Arc<str>,
    pub is_clipped: bool,
    is_protected: bool,
    makes_calls: bool,
}

impl Turn {
    pub fn summary(text: String) -> Self {
        Self {
            role: Role::User,
            text: text.into(),
            is_clipped: false,
            is_protected: true,
            makes_calls: false,
        }
    }

    /// With about `cap` bytes of each result at most, if it is tool output that may change.
    pub fn clipped(&self, cap: usize) -> Self {
        let may_change = self.role == Role::Tool && !self.is_protected && self.text.len() > cap;
        match may_change.then(|| clip::results(&self.text, cap)).flatten() {
            Some(text) => Self { text: text.into(), is_clipped: true, ..*self },
            None => self.clone(),
        }
    }
}

/// Whether a row is ShareGPT that can be compressed.
pub fn check(row: &Map<String, Value>) -> Result<(), Flaw> {
    let mut row = row.clone();
    tidy(&mut row);
    read(&row, &Protected::default()).map(drop)
}

/// Spells the turns as trainers expect them. A cell of a table holds them as JSON text.
pub(super) fn tidy(row: &mut Map<String, Value>) {
    let Some(cell) = row.get_mut(CONVERSATIONS) else { return };
    *cell = unfold(cell.take());
    let field = |(key, value): (String, Value)| match (key.trim().to_lowercase().as_str(), value) {
        ("from", Value::String(from)) => ("from".into(), from.trim().to_lowercase().into()),
        ("value", plain @ (Value::Number(_) | Value::Bool(_))) => ("value".into(), plain.to_string().into()),
        ("value", value) => ("value".into(), value),
        (_, value) => (key, value),
    };
    for turn in cell.as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut) {
        *turn = std::mem::take(turn).into_iter().map(field).collect();
    }
}

pub(super) fn read(row: &Map<String, Value>, protected: &Protected) -> Result<Vec<Turn>, Flaw> {
    let turn = |(at, json): (usize, &Value)| {
        let from = json["from"].as_str().unwrap_or_default();
        let (role, text) = sharegpt::role(from).zip(json["value"].as_str()).ok_or_else(|| {
            let cause = format!("turn {} has no known `from`, or no text in `value`", at + 1);
            Flaw::new(cause, sharegpt::TURN_CURE)
        })?;
        let lists_calls = json["tool_calls"].as_array().is_some_and(|calls| !calls.is_empty());
        let makes_calls =
            role == Role::Assistant && (from == "function_call" || lists_calls || text.contains(OPEN));
        Ok(Turn { role, text: text.into(), is_clipped: false, is_protected: false, makes_calls })
    };
    let mut turns: Vec<_> = listed(row)?.iter().enumerate().map(turn).collect::<Result<_, Flaw>>()?;

    let Protected { first_system, first_human, first_gpt, first_tool, last_n_turns } = *protected;
    let firsts = [
        (Role::System, first_system),
        (Role::User, first_human),
        (Role::Assistant, first_gpt),
        (Role::Tool, first_tool),
    ];
    for (role, is_protected) in firsts {
        if let Some(first) = turns.iter_mut().find(|turn| turn.role == role) {
            first.is_protected = is_protected;
        }
    }
    turns.iter_mut().rev().take(last_n_turns).for_each(|turn| turn.is_protected = true);
    Ok(turns)
}

pub(super) fn listed(row: &Map<String, Value>) -> Result<&[Value], Flaw> {
    let turns = row.get(CONVERSATIONS).and_then(Value::as_array).map(Vec::as_slice);
    turns.filter(|turns| !turns.is_empty()).ok_or_else(|| {
        let cure = "give ShareGPT, such as `clotho export --format sharegpt` writes";
        Flaw::new(format!("the row has no list of turns in `{CONVERSATIONS}`"), cure)
    })
}

/// For each stretch of unprotected turns, the places where a cut parts no call from its results.
pub(super) fn stretches(turns: &[Turn]) -> Vec<Vec<usize>> {
    // A user may speak between a call and its result.
    let acts = |turn: &&Turn| matches!(turn.role, Role::Assistant | Role::Tool);
    let is_clean = |&at: &usize| {
        let (before, after) = (turns[..at].iter().rfind(acts), turns[at..].iter().find(acts));
        after.is_none_or(|after| after.role != Role::Tool && !before.is_some_and(|it| it.makes_calls))
    };
    let mut start = 0;
    let runs = turns.chunk_by(|a, b| a.is_protected == b.is_protected).filter_map(|run| {
        start += run.len();
        (!run[0].is_protected).then(|| (start - run.len()..=start).filter(is_clean).collect())
    });
    runs.collect()
}
