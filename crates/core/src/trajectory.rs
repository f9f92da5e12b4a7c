//! A conversation as the store holds it: a tree of turns, with one line that its user saw.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use serde::Serialize;

use crate::{Fault, Message, Outcome, Preference, Rating, Role, Scope, Tools, TrajectoryId, TurnId, Verdict};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Trajectory {
    #[serde(flatten)]
    pub summary: Summary,
    /// As of the latest request.
    pub system: Option<String>,
    pub tools: Option<Tools>,
    /// For the turns that were given another system prompt or other tools.
    pub other_setups: Vec<Setup>,
    /// The line that its user saw, in order.
    pub turns: Vec<Turn>,
    /// Messages after the last reply.
    pub tail: Vec<Message>,
    /// Turns that were retried, rewound or rejected, oldest first.
    pub branches: Vec<Turn>,
    /// Oldest first.
    pub ratings: Vec<Rating>,
    pub preferences: Vec<Preference>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Setup {
    pub turns: Vec<TurnId>,
    pub system: Option<String>,
    pub tools: Option<Tools>,
}

/// A trajectory's line in a list.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Summary {
    pub id: TrajectoryId,
    /// Its own, or the start of the first user message.
    pub title: String,
    pub source: String,
    pub origin: Option<String>,
    /// That of the last turn.
    pub model: Option<String>,
    pub tags: Vec<String>,
    pub started: Timestamp,
    pub updated: Timestamp,
    /// Without the system prompt.
    pub message_count: usize,
    pub tool_call_count: usize,
    /// What stands for the deepest turn of its line that a person has rated, or else a judge.
    pub rating: Option<Verdict>,
    /// The same among judges alone.
    pub judge: Option<Verdict>,
    pub faults: Vec<Fault>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Turn {
    pub id: TurnId,
    pub parent: Option<TurnId>,
    /// The messages between the parent's reply and this one.
    pub input: Vec<Message>,
    pub reply: Message,
    pub at: Timestamp,
    #[serde(flatten)]
    pub outcome: Outcome,
}

impl Trajectory {
    /// What its user saw, system prompt first.
    pub fn messages(&self) -> Vec<Message> {
        spell(&self.system, &self.turns).chain(self.tail.iter().cloned()).collect()
    }

    pub fn turn(&self, id: TurnId) -> Option<&Turn> {
        self.every_turn().find(|turn| turn.id == id)
    }

    pub fn every_turn(&self) -> impl Iterator<Item = &Turn> {
        self.turns.iter().chain(&self.branches)
    }

    /// The turns from the first to this one.
    pub fn path(&self, id: TurnId) -> Vec<&Turn> {
        let turns: HashMap<_, _> = self.every_turn().map(|turn| (turn.id, turn)).collect();
        let upward = std::iter::successors(turns.get(&id), |turn| turns.get(&turn.parent?));
        let mut path = Vec::from_iter(upward.copied());
        path.reverse();
        path
    }

    /// The messages that this turn replied to, after the system prompt that it was given.
    pub fn context(&self, id: TurnId) -> Vec<Message> {
        let path = self.path(id);
        let system = self.setup(id).map_or(&self.system, |setup| &setup.system);
        let mut messages = Vec::from_iter(spell(system, path.iter().copied()));
        messages.truncate(messages.len() - usize::from(!path.is_empty()));
        messages
    }

    /// The tools that this turn was offered.
    pub fn tools_at(&self, id: TurnId) -> Option<&Tools> {
        self.setup(id).map_or(&self.tools, |setup| &setup.tools).as_ref()
    }

    /// The rating that stands for each turn that has one. A person's outranks a judge's; then one
    /// for the turn outranks one for the whole trajectory; then the later wins. A turn that failed
    /// is never good.
    pub fn standing(&self) -> HashMap<TurnId, &Rating> {
        let rank = |rating: &Rating| (rating.rater.is_person(), rating.scope == Scope::Turn);
        let mut standing = HashMap::<_, &Rating>::new();
        for rating in &self.ratings {
            let reach = if rating.scope == Scope::Turn { 1 } else { usize::MAX };
            for turn in self.path(rating.turn).into_iter().rev().take(reach) {
                let outranked = standing.get(&turn.id).is_some_and(|held| rank(held) > rank(rating));
                if !(outranked || turn.outcome.failed() && rating.rating == Verdict::Good) {
                    standing.insert(turn.id, rating);
                }
            }
        }
        standing
    }

    /// Those of a line of turns, and of the messages after its last reply.
    pub fn faults_of(turns: &[Turn], tail: &[Message]) -> Vec<Fault> {
        let mut faults = BTreeSet::new();
        let mut previous = None;
        for turn in turns {
            faults.extend(
                Fault::of_results(previous, &turn.input).chain(Fault::of_reply(&turn.reply, &turn.outcome)),
            );
            previous = Some(&turn.reply);
        }
        faults.extend(Fault::of_results(previous, tail));
        faults.extend((!tail.is_empty()).then_some(Fault::Unanswered));
        faults.into_iter().collect()
    }

    fn setup(&self, id: TurnId) -> Option<&Setup> {
        self.other_setups.iter().find(|setup| setup.turns.contains(&id))
    }
}

fn spell<'a>(
    system: &Option<String>,
    turns: impl IntoIterator<Item = &'a Turn>,
) -> impl Iterator<Item = Message> {
    let system = system.iter().map(|prompt| Message::new(Role::System, prompt));
    system.chain(turns.into_iter().flat_map(|turn| turn.input.iter().chain([&turn.reply])).cloned())
}
