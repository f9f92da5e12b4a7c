//! A trajectory as it is read: Markdown drawn, thinking set apart, and each result with its call.

use std::collections::HashSet;

use clotho_core::{
    Message, Outcome, Preference, Rating, Role, Summary, Trajectory, Turn, TurnId, split_thinking,
};
use serde::Serialize;
use serde_json::Value;

use super::markdown;

#[derive(Serialize)]
pub struct Reading<'a> {
    #[serde(flatten)]
    summary: &'a Summary,
    system: Option<&'a str>,
    /// Their names.
    tools: Vec<String>,
    steps: Vec<Step<'a>>,
    branches: Vec<Branch<'a>>,
    ratings: &'a [Rating],
    preferences: &'a [Preference],
}

/// Two replies to one context, with nothing that would tell a rater whose they are.
#[derive(Serialize)]
pub struct Comparison<'a> {
    id: i64,
    system: Option<&'a str>,
    context: Vec<Step<'a>>,
    sides: [Side<'a>; 2],
}

#[derive(Serialize)]
struct Side<'a> {
    /// To name the choice by. The page never shows it.
    turn: TurnId,
    reply: Step<'a>,
}

/// A line that was left, from where it parts from the one that its user saw.
#[derive(Serialize)]
struct Branch<'a> {
    /// The turn that took its place, if one did.
    beside: Option<TurnId>,
    steps: Vec<Step<'a>>,
}

/// A message. A tool's is a step of its own only if it answers no call.
#[derive(Serialize)]
struct Step<'a> {
    role: Role,
    text: &'a str,
    html: Option<String>,
    reasoning: Option<&'a str>,
    calls: Vec<Call<'a>>,
    turn: Option<Provenance<'a>>,
}

#[derive(Serialize)]
struct Call<'a> {
    /// Not sent, since its shape gives the provider away.
    #[serde(skip)]
    id: &'a str,
    name: &'a str,
    arguments: &'a Value,
    result: Option<&'a str>,
}

#[derive(Serialize)]
struct Provenance<'a> {
    id: TurnId,
    #[serde(flatten)]
    outcome: &'a Outcome,
}

impl<'a> Reading<'a> {
    pub fn of(trajectory: &'a Trajectory) -> Self {
        let Trajectory { summary, system, tools, turns, tail, ratings, preferences, .. } = trajectory;
        let name = |tool: Value| Some(tool["function"]["name"].as_str().or(tool["name"].as_str())?.into());
        Self {
            summary,
            system: system.as_deref(),
            tools: tools.iter().flat_map(|tools| tools.schemas()).filter_map(name).collect(),
            steps: steps(turns.iter().flat_map(spoken).chain(tail.iter().map(|message| (message, None)))),
            branches: branches(trajectory),
            ratings,
            preferences,
        }
    }
}

impl<'a> Comparison<'a> {
    /// `None` if the trajectory has no such turns.
    pub fn of(id: i64, turns: [TurnId; 2], trajectory: &'a Trajectory) -> Option<Self> {
        let side = |turn| Some(Side { turn, reply: Step::new(&trajectory.turn(turn)?.reply, None) });
        let messages = trajectory.path(turns[0]).into_iter().flat_map(spoken);
        let context = messages.take_while(|(_, turn)| turn.is_none_or(|turn| turn.id != turns[0]));
        Some(Self {
            id,
            system: trajectory.system.as_deref(),
            context: steps(context.map(|(message, _)| (message, None))),
            sides: [side(turns[0])?, side(turns[1])?],
        })
    }
}

impl<'a> Step<'a> {
    fn new(message: &'a Message, turn: Option<&'a Turn>) -> Self {
        let (thinking, text) = match message.role {
            Role::Assistant => split_thinking(&message.content),
            _ => (None, message.content.as_str()),
        };
        let is_prose = matches!(message.role, Role::User | Role::Assistant);
        let calls = message.tool_calls.iter();
        Self {
            role: message.role,
            text,
            html: is_prose.then(|| markdown::render(text)).flatten(),
            reasoning: message.reasoning.as_deref().or(thinking),
            calls: calls
                .map(|call| Call { id: &call.id, name: &call.name, arguments: &call.arguments, result: None })
                .collect(),
            turn: turn.map(|turn| Provenance { id: turn.id, outcome: &turn.outcome }),
        }
    }
}

/// A turn's messages, with the turn itself beside its reply.
fn spoken(turn: &Turn) -> impl Iterator<Item = (&Message, Option<&Turn>)> {
    turn.input.iter().map(|message| (message, None)).chain([(&turn.reply, Some(turn))])
}

/// Pairs results with calls by the rule that faults are found by: an id, or else the order.
fn steps<'a>(messages: impl Iterator<Item = (&'a Message, Option<&'a Turn>)>) -> Vec<Step<'a>> {
    let mut steps = Vec::<Step>::new();
    for (message, turn) in messages {
        let answers = |call: &&mut Call| {
            call.result.is_none() && message.tool_call_id.as_ref().is_none_or(|id| id == call.id)
        };
        let reply = steps.iter_mut().rfind(|step| step.role == Role::Assistant);
        match reply.filter(|_| message.role == Role::Tool).and_then(|it| it.calls.iter_mut().find(answers)) {
            Some(call) => call.result = Some(&message.content),
            None => steps.push(Step::new(message, turn)),
        }
    }
    steps
}

fn branches(trajectory: &Trajectory) -> Vec<Branch<'_>> {
    let continued: HashSet<_> = trajectory.branches.iter().filter_map(|turn| turn.parent).collect();
    let ends = trajectory.branches.iter().filter(|turn| !continued.contains(&turn.id));
    ends.map(|end| {
        let path = trajectory.path(end.id);
        let shared = path.iter().zip(&trajectory.turns).take_while(|(a, b)| a.id == b.id).count();
        let beside = trajectory.turns.get(shared);
        // A retry answers the same messages, which are on the page already.
        let asked = beside.iter().flat_map(|turn| &turn.input);
        let repeated = asked.zip(&path[shared].input).take_while(|(a, b)| a == b).count();
        let messages = path[shared..].iter().flat_map(|turn| spoken(turn)).skip(repeated);
        Branch { beside: beside.map(|turn| turn.id), steps: steps(messages) }
    })
    .collect()
}
