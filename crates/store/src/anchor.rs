//! A history's *anchor* is the last reply in it that the store already holds.

use std::borrow::Cow;
use std::collections::HashMap;

use clotho_core::{Message, Role};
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
    /// Looks among the line's replies from the last back to the one at `earliest`. `fit` rules a
    /// candidate out, or says how well it suits.
    pub fn find(
        db: &Connection,
        line: &Line,
        earliest: usize,
        fit: impl Fn(&Self) -> Result<Option<u8>>,
    ) -> Result<Option<Self>> {
        for (index, step) in line.steps.iter().enumerate().skip(earliest).rev() {
            let best = |nodes: Vec<Node>| -> Result<Option<Self>> {
                let mut ranked = Vec::new();
                for node in nodes {
                    let it =
                        Self { same_calls: same_calls(db, &node, step)?, ..Self::at(db, node, index + 1)? };
                    if let Some(fit) = fit(&it)? {
                        ranked.push((
                            (it.can_go_on(), it.same_calls, fit, it.is_head(), it.children == 0, it.node.id),
                            it,
                        ));
                    }
                }
                Ok(ranked.into_iter().max_by_key(|(rank, _)| *rank).map(|(_, anchor)| anchor))
            };
            let mut anchor = best(Node::replying(db, step.context, Some(step.likeness), 32)?)?;
            if anchor.is_none() && index + 1 == line.steps.len() {
                anchor = best(recognise(db, step, &line.steps[..index])?)?;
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
fn recognise(db: &Connection, step: &Step, before: &[Step]) -> Result<Vec<Node>> {
    let mut candidates = Vec::new();
    for node in Node::select(db, "likeness = ? AND served ORDER BY id DESC LIMIT 32", [step.likeness])? {
        let asked = node.input.last().map(|id| texts::message(db, *id)).transpose()?;
        let same_question = asked.zip(step.input.last()).is_some_and(|(ours, theirs)| overlap(&ours, theirs));
        // An agent may leave out an empty reply, and the nudge that it sent after it.
        let parent = Node::get(db, node.parent)?;
        let earlier = [Node::get(db, parent.as_ref().and_then(|it| it.parent))?, parent];
        let same_parent =
            earlier.iter().flatten().any(|ours| before.last().is_some_and(|it| it.likeness == ours.likeness));
        let strong = [same_calls(db, &node, step)?, step.reply.content.len() >= DISTINCTIVE];
        let weak = [same_question, same_parent];
        if strong.contains(&true) || weak.contains(&true) && !contradicts(db, &node, step, before)? {
            candidates.push((strong.iter().chain(&weak).filter(|sign| **sign).count(), node));
        }
    }
    let most = candidates.iter().map(|(signs, _)| *signs).max();
    Ok(candidates.into_iter().filter(|(signs, _)| Some(*signs) == most).map(|(_, node)| node).collect())
}

/// Whether the history has its user say something that the stored one does not. A history that has
/// become shorter may: that is its summary.
fn contradicts(db: &Connection, node: &Node, step: &Step, before: &[Step]) -> Result<bool> {
    let steps = || before.iter().chain([step]);
    if steps().map(|step| step.input.len() + 1).sum::<usize>() < node.totals.messages as usize {
        return Ok(false);
    }
    let ids = Vec::from_iter(node.clone().path(db)?.into_iter().flat_map(|node| node.input));
    let stored = texts::messages(db, &ids)?;
    let mut said = steps().flat_map(|step| step.input).filter(|message| message.role == Role::User);
    Ok(said.any(|theirs| !stored.iter().any(|ours| overlap(ours, theirs))))
}

/// One is the other with something, such as a recalled memory, before or after it.
fn overlap(ours: &Message, theirs: &Message) -> bool {
    let mut texts = [ours.content.trim(), theirs.content.trim()];
    texts.sort_by_key(|text| text.len());
    let [short, long] = texts;
    short == long || !short.is_empty() && (long.starts_with(short) || long.ends_with(short))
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
