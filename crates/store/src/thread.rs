//! Threading: finding the trajectory that a request belongs to, from its history alone.
//!
//! The request's *anchor* is the last reply in its history that the store already holds. Only what
//! comes after the anchor is stored. `docs/store.md` gives the rules as a user sees them.

use std::borrow::Cow;
use std::collections::HashMap;

use clotho_core::{Answer, Exchange, Message, Outcome, TrajectoryId};
use jiff::{SignedDuration, Timestamp};
use rusqlite::Connection;

use crate::likeness::{self, Likeness, Line, Step};
use crate::texts::{self, Setting, TextId};
use crate::turns::{self, Draft, Node};
use crate::{Result, Store, trajectories};

/// After this long, the same opening is a new conversation and not a retry.
const RETRY_WINDOW: SignedDuration = SignedDuration::from_mins(10);
/// A program that asks one thing endlessly must not grow one trajectory without end.
const MOST_BRANCHES: u32 = 32;
/// A reply this long is unlikely to have been given twice.
const DISTINCTIVE: usize = 80;

/// Where the new turns of a request go.
struct Place {
    trajectory: TrajectoryId,
    parent: Option<Node>,
    /// How many of the request's replies are there already.
    known: usize,
}

pub(crate) struct Anchor {
    pub node: Node,
    pub known: usize,
    pub is_head: bool,
    pub has_origin: bool,
    /// The trajectory's latest.
    pub system: Option<TextId>,
    is_leaf: bool,
}

impl Store {
    /// Commits them all, or none.
    pub fn record<'a>(
        &mut self,
        exchanges: impl IntoIterator<Item = (&'a Exchange, Timestamp)>,
    ) -> Result<()> {
        self.write(|db| exchanges.into_iter().try_for_each(|(exchange, at)| record(db, exchange, at)))
    }
}

fn record(db: &Connection, exchange: &Exchange, at: Timestamp) -> Result<()> {
    let followed = match &exchange.follows {
        Some(id) => Node::select(db, "completion = ? ORDER BY id DESC LIMIT 1", [id])?.pop(),
        None => None,
    };
    let line = Line::after(followed.as_ref().map_or(0, Node::trail), &exchange.messages);
    let setting = Setting::put(db, line.system.as_deref(), exchange.tools.as_ref())?;
    let anchor = match followed {
        Some(node) => Some(Anchor::new(db, node, 0)?),
        None => find_anchor(db, &line, 0, |_| true)?,
    };
    let create = || trajectories::create(db, &exchange.source, &line.title(), at);
    let known = anchor.as_ref().map_or(0, |anchor| anchor.known);
    let context = line.steps.get(known).map_or(line.end, |step| step.context);
    let Place { trajectory, mut parent, known } = match (retried(db, context, setting, at)?, anchor) {
        (Some(first), anchor) if !anchor.as_ref().is_some_and(|anchor| anchor.outranks(&first)) => {
            Place { trajectory: first.trajectory, parent: Node::get(db, first.parent)?, known }
        }
        (_, Some(anchor)) if anchor.can_go_on() => anchor.go_on(db, create)?,
        _ => Place { trajectory: create()?, parent: None, known: 0 },
    };

    let mut ids = CallIds::between(db, parent.as_ref(), line.steps[..known].last())?;
    for step in &line.steps[known..] {
        let step = Step { input: &std::mem::take(&mut ids).restore(step.input), ..*step };
        let draft = Draft { served: None, step, setting, at, outcome: &Outcome::default() };
        parent = Some(Node::add(db, trajectory, parent.as_ref(), draft)?);
    }
    let input = ids.restore(line.tail);
    let mut choices = Vec::new();
    for answer in &exchange.answers {
        let reply = &with_call_ids(answer);
        let step = Step { input: &input, reply, context: line.end, likeness: likeness::of(reply) };
        let draft = Draft { served: Some(answer.id), step, setting, at, outcome: &answer.outcome };
        choices.push(Node::add(db, trajectory, parent.as_ref(), draft)?);
    }
    let head = choose_head(db, trajectory, choices)?;
    let end = head.as_ref().map_or((parent.as_ref(), &input[..]), |head| (Some(head), &[]));
    trajectories::end_at(db, trajectory, end, setting, at)?;
    trajectories::tag(db, trajectory, &exchange.tags)
}

/// The first choice, unless it failed where an earlier try had not.
fn choose_head(db: &Connection, trajectory: TrajectoryId, choices: Vec<Node>) -> Result<Option<Node>> {
    match choices.into_iter().min_by_key(|choice| choice.outcome.failed()) {
        Some(failure) if failure.outcome.failed() => {
            let head = Node::get(db, trajectories::state(db, trajectory)?.head)?;
            let earlier = head.filter(|head| head.context == failure.context && !head.outcome.failed());
            Ok(earlier.or(Some(failure)))
        }
        choice => Ok(choice),
    }
}

/// The turn that was just given in answer to the same request, if its user has said nothing since.
fn retried(db: &Connection, context: Likeness, setting: Setting, now: Timestamp) -> Result<Option<Node>> {
    let latest = Node::select(db, "context = ? AND served ORDER BY id DESC LIMIT 1", [context])?.pop();
    let Some(first) = latest.filter(|first| first.setting.system == setting.system) else { return Ok(None) };
    let state = trajectories::state(db, first.trajectory)?;
    let is_retry = now.duration_since(state.updated) < RETRY_WINDOW
        && Node::get(db, state.head)?.is_some_and(|head| head.totals.asked == first.totals.asked)
        && turns::children(db, first.trajectory, first.parent)? < MOST_BRANCHES;
    Ok(is_retry.then_some(first))
}

/// Looks among the line's replies from the last back to the one at `earliest`.
pub(crate) fn find_anchor(
    db: &Connection,
    line: &Line,
    earliest: usize,
    accept: impl Fn(&Anchor) -> bool,
) -> Result<Option<Anchor>> {
    let best = |nodes: Vec<Node>, known| -> Result<Option<Anchor>> {
        let anchors =
            nodes.into_iter().map(|node| Anchor::new(db, node, known)).collect::<Result<Vec<_>>>()?;
        let rank = |it: &Anchor| (it.can_go_on(), it.is_head, it.is_leaf, it.node.id);
        Ok(anchors.into_iter().filter(&accept).max_by_key(rank))
    };
    for (index, step) in line.steps.iter().enumerate().skip(earliest).rev() {
        let exact = Node::select(db, "trail = ? ORDER BY id DESC LIMIT 16", [step.trail()])?;
        let mut anchor = best(exact, index + 1)?;
        if anchor.is_none() && index + 1 == line.steps.len() {
            anchor = best(recognise(db, step, index.checked_sub(1).map(|it| &line.steps[it]))?, index + 1)?;
        }
        if anchor.is_some() {
            return Ok(anchor);
        }
    }
    Ok(None)
}

/// Turns that gave this reply in a history that has since been pruned, summarised or reworded. Short
/// replies recur, so one needs a second sign.
fn recognise(db: &Connection, step: &Step, before: Option<&Step>) -> Result<Vec<Node>> {
    let mut signs = Vec::new();
    for node in Node::select(db, "likeness = ? AND served ORDER BY id DESC LIMIT 16", [step.likeness])? {
        let calls = texts::message(db, node.reply)?.tool_calls;
        let same_calls = calls.iter().zip(&step.reply.tool_calls).any(|(ours, theirs)| ours.id == theirs.id);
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
        let distinctive = step.reply.content.len() >= DISTINCTIVE;
        signs.push((
            [same_calls, same_question, same_parent, distinctive].iter().filter(|it| **it).count(),
            node,
        ));
    }
    let most = signs.iter().map(|(signs, _)| *signs).max().unwrap_or_default().max(1);
    Ok(signs.into_iter().filter(|(signs, _)| *signs == most).map(|(_, node)| node).collect())
}

impl Anchor {
    fn new(db: &Connection, node: Node, known: usize) -> Result<Self> {
        let state = trajectories::state(db, node.trajectory)?;
        let is_head = state.head == Some(node.id);
        let is_leaf = turns::children(db, node.trajectory, Some(node.id))? == 0;
        Ok(Self { node, known, is_head, has_origin: state.has_origin, system: state.setting.system, is_leaf })
    }

    /// A reply that we never saw being made is an example in a prompt, which many conversations may
    /// share, unless it ends an imported one that is now being resumed.
    fn can_go_on(&self) -> bool {
        self.node.served || self.is_head && self.has_origin
    }

    /// A request can look both like the next of one conversation and like the last of another again.
    fn outranks(&self, retried: &Node) -> bool {
        self.is_head && !retried.outcome.failed() && retried.at.duration_since(self.node.at) < RETRY_WINDOW
    }

    fn go_on(self, db: &Connection, create: impl FnOnce() -> Result<TrajectoryId>) -> Result<Place> {
        let Self { node, known, is_head, is_leaf, .. } = self;
        let stays = match (is_head, is_leaf) {
            (true, _) => true,
            // Another choice for the last turn was taken up.
            (false, true) => Node::get(db, trajectories::state(db, node.trajectory)?.head)?
                .is_some_and(|head| head.context == node.context),
            // The user went back.
            (false, false) => turns::children(db, node.trajectory, Some(node.id))? < MOST_BRANCHES,
        };
        if stays {
            return Ok(Place { trajectory: node.trajectory, parent: Some(node), known });
        }
        // What looked like a retry was a second conversation, and both are going on.
        let (trajectory, mut parent) = (create()?, None::<Node>);
        for node in node.path(db)? {
            parent = Some(node.copy(db, trajectory, parent.map(|parent| parent.id))?);
        }
        Ok(Place { trajectory, parent, known })
    }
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

/// Some servers give their calls no ids.
fn with_call_ids(answer: &Answer) -> Cow<'_, Message> {
    let mut reply = Cow::Borrowed(&answer.message);
    for (index, _) in answer.message.tool_calls.iter().enumerate().filter(|(_, call)| call.id.is_empty()) {
        reply.to_mut().tool_calls[index].id = format!("call_{:x}_{index}", answer.id.0);
    }
    reply
}
