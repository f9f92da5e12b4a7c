//! A history's *anchor* is the last reply in it that the store already holds.

use std::borrow::Cow;
use std::collections::HashMap;

use clotho_core::Message;
use rusqlite::Connection;

use crate::likeness::{Line, Step};
use crate::trajectories::{self, State};
use crate::turns::{self, Node};
use crate::{Result, texts};

/// A reply this long is unlikely to have been given twice.
const DISTINCTIVE: usize = 80;

pub(crate) struct Anchor {
    pub node: Node,
    /// Of its trajectory.
    pub state: State,
    /// How many of the history's replies come up to it.
    pub known: usize,
    /// The turns that follow it.
    pub children: u32,
    /// Whether the history has the very ids that its calls were given.
    pub same_calls: bool,
}

impl Anchor {
    /// Looks among the line's replies from the last back to the one at `earliest`.
    pub fn find(
        db: &Connection,
        line: &Line,
        earliest: usize,
        accept: impl Fn(&Self) -> bool,
    ) -> Result<Option<Self>> {
        for (index, step) in line.steps.iter().enumerate().skip(earliest).rev() {
            let best = |nodes: Vec<Node>| -> Result<Option<Self>> {
                let anchors = nodes.into_iter().map(|node| {
                    Ok(Self { same_calls: same_calls(db, &node, step)?, ..Self::at(db, node, index + 1)? })
                });
                let rank =
                    |it: &Self| (it.can_go_on(), it.same_calls, it.is_head(), it.children == 0, it.node.id);
                Ok(anchors.collect::<Result<Vec<_>>>()?.into_iter().filter(&accept).max_by_key(rank))
            };
            let mut anchor = best(Node::select(db, "trail = ? ORDER BY id DESC LIMIT 32", [step.trail()])?)?;
            if anchor.is_none() && index + 1 == line.steps.len() {
                anchor = best(recognise(db, step, line.steps[..index].last())?)?;
            }
            if anchor.is_some() {
                return Ok(anchor);
            }
        }
        Ok(None)
    }

    pub fn at(db: &Connection, node: Node, known: usize) -> Result<Self> {
        let state = trajectories::state(db, node.trajectory)?;
        let children = turns::children(db, node.trajectory, Some(node.id))?;
        Ok(Self { node, state, known, children, same_calls: false })
    }

    pub fn is_head(&self) -> bool {
        self.state.head == Some(self.node.id)
    }

    /// A reply that we never saw being made is an example in a prompt, which many conversations may
    /// share, unless it ends an imported one that is now being resumed.
    pub fn can_go_on(&self) -> bool {
        self.node.served || self.is_head() && self.state.has_origin
    }
}

/// Turns that gave this reply in a history that has since been pruned, summarised or reworded. Short
/// replies recur, so a second sign is needed, and those with the most signs are taken.
fn recognise(db: &Connection, step: &Step, before: Option<&Step>) -> Result<Vec<Node>> {
    let mut candidates = Vec::new();
    for node in Node::select(db, "likeness = ? AND served ORDER BY id DESC LIMIT 32", [step.likeness])? {
        let asked = node.input.last().map(|id| texts::message(db, *id)).transpose()?;
        let same_question = asked.zip(step.input.last()).is_some_and(|(ours, theirs)| {
            let (ours, theirs) = (ours.content.trim(), theirs.content.trim());
            !ours.is_empty() && !theirs.is_empty() && (ours.contains(theirs) || theirs.contains(ours))
        });
        // An agent may leave out an empty reply, and the nudge that it sent after it.
        let parent = Node::get(db, node.parent)?;
        let earlier = [Node::get(db, parent.as_ref().and_then(|it| it.parent))?, parent];
        let same_parent =
            earlier.iter().flatten().any(|ours| before.is_some_and(|it| it.likeness == ours.likeness));
        let signs = [
            same_calls(db, &node, step)?,
            same_question,
            same_parent,
            step.reply.content.len() >= DISTINCTIVE,
        ];
        candidates.push((signs.iter().filter(|sign| **sign).count(), node));
    }
    let most = candidates.iter().map(|(signs, _)| *signs).max().unwrap_or_default().max(1);
    Ok(candidates.into_iter().filter(|(signs, _)| *signs == most).map(|(_, node)| node).collect())
}

fn same_calls(db: &Connection, node: &Node, step: &Step) -> Result<bool> {
    Ok(!step.reply.tool_calls.is_empty() && CallIds::between(db, Some(node), Some(step))?.0.is_empty())
}

/// From the ids that a client gave the anchor's calls to those that are stored.
#[derive(Default)]
pub(crate) struct CallIds(HashMap<String, String>);

impl CallIds {
    pub fn between(db: &Connection, stored: Option<&Node>, sent: Option<&Step>) -> Result<Self> {
        let Some((stored, sent)) = stored.zip(sent).filter(|(_, sent)| !sent.reply.tool_calls.is_empty())
        else {
            return Ok(Self::default());
        };
        let calls = sent.reply.tool_calls.iter().zip(texts::message(db, stored.reply)?.tool_calls);
        Ok(Self(
            calls.filter(|(sent, it)| sent.id != it.id).map(|(sent, it)| (sent.id.clone(), it.id)).collect(),
        ))
    }

    /// Keeps results paired with their calls.
    pub fn restore<'a>(&self, messages: &'a [Message]) -> Cow<'a, [Message]> {
        let mut restored = Cow::Borrowed(messages);
        for (index, message) in messages.iter().enumerate() {
            if let Some(id) = message.tool_call_id.as_ref().and_then(|id| self.0.get(id)) {
                restored.to_mut()[index].tool_call_id = Some(id.clone());
            }
        }
        restored
    }
}
