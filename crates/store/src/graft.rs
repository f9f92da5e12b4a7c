//! Laying a line from a file over a trajectory's tree of turns.

use std::collections::HashMap;

use clotho_core::{Entry, Message, Outcome, Role, TrajectoryId, TurnId};
use jiff::Timestamp;
use rusqlite::Connection;

use crate::Result;
use crate::anchor::CallIds;
use crate::likeness::{self, Line, Step};
use crate::texts::{self, Setting};
use crate::turns::{Draft, Node};

/// Entries, with their messages apart from what is known about them.
pub(crate) struct Script {
    pub messages: Vec<Message>,
    /// For each reply.
    facts: Vec<(Timestamp, Outcome)>,
    pub started: Timestamp,
    pub updated: Timestamp,
    /// The last time that the file itself gives.
    pub dated: Option<Timestamp>,
}

impl From<Vec<Entry>> for Script {
    fn from(entries: Vec<Entry>) -> Self {
        let dated = entries.iter().filter_map(|entry| entry.at).max();
        let started = entries.iter().find_map(|entry| entry.at).unwrap_or_else(Timestamp::now);
        let (mut messages, mut facts, mut at) = (Vec::new(), Vec::new(), started);
        for entry in entries {
            at = entry.at.unwrap_or(at);
            if entry.message.role == Role::Assistant {
                facts.push((at, entry.outcome));
            }
            messages.push(entry.message);
        }
        Self { messages, facts, started, updated: dated.unwrap_or(started), dated }
    }
}

/// One trajectory's turns, for laying lines over.
pub(crate) struct Tree<'a> {
    db: &'a Connection,
    id: TrajectoryId,
    setting: Setting,
    pub nodes: HashMap<TurnId, Node>,
    children: HashMap<Option<TurnId>, Vec<TurnId>>,
    /// The line that its user saw, before this import.
    seen: Vec<TurnId>,
    pub added: Vec<TurnId>,
}

impl<'a> Tree<'a> {
    pub fn load(
        db: &'a Connection,
        id: TrajectoryId,
        head: Option<TurnId>,
        setting: Setting,
    ) -> Result<Self> {
        let (nodes, children) = Default::default();
        let mut tree = Self { db, id, setting, nodes, children, seen: Vec::new(), added: Vec::new() };
        Node::select(db, "trajectory = ?", [id.0])?.into_iter().for_each(|node| tree.hold(node));
        tree.seen = std::iter::successors(head, |id| tree.nodes.get(id)?.parent).collect();
        tree.seen.reverse();
        Ok(tree)
    }

    fn hold(&mut self, node: Node) {
        self.children.entry(node.parent).or_default().push(node.id);
        self.nodes.insert(node.id, node);
    }

    /// Follows the line as far as it is there, adds the rest, and returns its turns.
    pub fn graft(&mut self, line: &Line, script: &Script) -> Result<Vec<TurnId>> {
        self.graft_from(0, Vec::new(), line, script)
    }

    /// The same for a line whose middle may have been summarised away. It is taken up at its last
    /// reply that stands further down the stored line, and that ends one of the two.
    pub fn graft_abridged(&mut self, line: &Line, script: &Script) -> Result<Vec<TurnId>> {
        let alike =
            |here: usize, there: usize| line.steps[here].likeness == self.nodes[&self.seen[there]].likeness;
        let (steps, seen) = (line.steps.len(), self.seen.len());
        let shared = (0..steps.min(seen)).take_while(|&index| alike(index, index)).count();
        let ends_here = (steps..seen).map(|there| (steps.wrapping_sub(1), there));
        let ends_there = (0..steps).rev().map(|here| (here, seen.saturating_sub(1)));
        match ends_here
            .chain(ends_there)
            .find(|&(here, there)| (shared..there).contains(&here) && alike(here, there))
        {
            Some((here, there)) => self.graft_from(here + 1, self.seen[..=there].to_vec(), line, script),
            None => self.graft(line, script),
        }
    }

    fn graft_from(
        &mut self,
        start: usize,
        mut path: Vec<TurnId>,
        line: &Line,
        script: &Script,
    ) -> Result<Vec<TurnId>> {
        for (index, (step, (at, outcome))) in line.steps.iter().zip(&script.facts).enumerate().skip(start) {
            if let Some(known) = self.find(path.last().copied(), step)? {
                path.push(known);
                continue;
            }
            let parent = path.last().map(|parent| &self.nodes[parent]);
            let input = &CallIds::between(self.db, parent, line.steps[..index].last())?.restore(step.input);
            let draft = Draft {
                served: None,
                step: Step { input, ..*step },
                setting: self.setting,
                at: *at,
                outcome,
            };
            let node = Node::add(self.db, self.id, parent, draft)?;
            path.push(node.id);
            self.added.push(node.id);
            self.hold(node);
        }
        Ok(path)
    }

    /// A recorded turn is known by its reply alone. Any turn may lie further down the line, because
    /// an agent's log leaves out what it has summarised, and some of what it sent.
    fn find(&self, parent: Option<TurnId>, step: &Step) -> Result<Option<TurnId>> {
        let alike = |id: &TurnId| Some(&self.nodes[id]).filter(|node| node.likeness == step.likeness);
        let mut children = Vec::from_iter(self.children.get(&parent).into_iter().flatten().filter_map(alike));
        children.sort_by_key(|child| (child.context != step.context, !self.seen.contains(&child.id)));
        for child in children {
            if child.served || child.context == step.context && self.thought_alike(child, step)? {
                return Ok(Some(child.id));
            }
        }
        let further = self.seen.iter().skip_while(|id| self.nodes[id].parent != parent);
        let question = step.input.last().filter(|message| message.role == Role::User).map(likeness::of);
        for node in further.filter_map(alike) {
            let asked = node.input.last().map(|id| texts::message(self.db, *id)).transpose()?;
            let same_question = question.is_none() || asked.as_ref().map(likeness::of) == question;
            if node.served || same_question && self.thought_alike(node, step)? {
                return Ok(Some(node.id));
            }
        }
        Ok(None)
    }

    fn thought_alike(&self, node: &Node, step: &Step) -> Result<bool> {
        let stored = texts::message(self.db, node.reply)?;
        let thoughts = likeness::thinking(&stored).zip(likeness::thinking(step.reply));
        Ok(thoughts.is_none_or(|(ours, theirs)| ours == theirs))
    }
}
