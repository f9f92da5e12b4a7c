//! Threading: finding the trajectory that a request belongs to, from its history alone, and storing
//! only what is new. `docs/store.md` gives the rules as a user sees them.

use std::borrow::Cow;

use clotho_core::{Answer, Exchange, Message, Outcome, TrajectoryId};
use jiff::{SignedDuration, Timestamp};
use rusqlite::Connection;

use crate::anchor::{Anchor, CallIds};
use crate::likeness::{self, Line, Step};
use crate::sql::Sql;
use crate::texts::Setting;
use crate::turns::{self, Draft, Node};
use crate::{Result, Store, split, trajectories};

/// After this long, the same opening is a new conversation and not a retry.
const RETRY_WINDOW: SignedDuration = SignedDuration::from_mins(10);
/// A program that asks one thing endlessly must not grow one trajectory without end.
const MOST_BRANCHES: u32 = 32;

struct Request<'a> {
    db: &'a Connection,
    exchange: &'a Exchange,
    line: Line<'a>,
    setting: Setting,
    at: Timestamp,
}

/// Where the new turns of a request go.
struct Place {
    trajectory: TrajectoryId,
    parent: Option<Node>,
    /// How many of the request's replies are there already.
    known: usize,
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
        Some(node) => Some(Anchor::at(db, node, 0)?),
        // Conversations that have said the same so far may still differ in these.
        None => Anchor::find(db, &line, 0, |it| {
            let has_tags = trajectories::has_tags(db, it.node.trajectory, &exchange.tags)?;
            Ok(Some(2 * u8::from(has_tags) + u8::from(it.node.setting.system == setting.system)))
        })?,
    };
    let request = Request { db, exchange, line, setting, at };
    let place = match (request.as_retry(anchor.as_ref())?, anchor) {
        (Some(place), _) => place,
        (None, Some(anchor)) if anchor.can_go_on() => request.after(anchor)?,
        (None, _) => request.afresh()?,
    };
    request.write(place)
}

impl Request<'_> {
    /// Beside the turn that was just given in answer to the same request, if nothing has come
    /// after it.
    fn as_retry(&self, anchor: Option<&Anchor>) -> Result<Option<Place>> {
        let (db, known) = (self.db, anchor.map_or(0, |anchor| anchor.known));
        let context = self.line.steps.get(known).map_or(self.line.end, |step| step.context);
        let latest = Node::replying(db, context, None, 1)?.pop();
        let Some(first) = latest.filter(|first| first.setting.system == self.setting.system) else {
            return Ok(None);
        };
        let (trajectory, parent) = (first.trajectory, Node::get(db, first.parent)?);
        let state = trajectories::state(db, trajectory)?;
        // Another conversation may have come the same way, and be waiting for this very request.
        let is_awaited = anchor.is_some_and(|anchor| {
            let by_calls =
                anchor.same_calls && parent.as_ref().is_some_and(|it| it.reply != anchor.node.reply);
            let is_fresh = first.at.duration_since(anchor.node.at) < RETRY_WINDOW;
            by_calls || anchor.is_head() && is_fresh && !first.outcome.failed()
        });
        let is_retry = !is_awaited
            && self.at.duration_since(state.updated) < RETRY_WINDOW
            && Node::get(db, state.head)?.is_some_and(|head| head.context == context)
            && turns::children(db, trajectory, first.parent)? < MOST_BRANCHES
            && trajectories::has_tags(db, trajectory, &self.exchange.tags)?;
        Ok(is_retry.then_some(Place { trajectory, parent, known }))
    }

    fn after(&self, anchor: Anchor) -> Result<Place> {
        let stays = match anchor.children {
            _ if anchor.is_head() || anchor.node.totals.is_aside => true,
            // Another choice for the last turn was taken up.
            0 => {
                Node::get(self.db, anchor.state.head)?.is_some_and(|head| head.context == anchor.node.context)
            }
            // The user went back.
            children => children < MOST_BRANCHES,
        };
        let Anchor { node, known, .. } = anchor;
        if stays {
            return Ok(Place { trajectory: node.trajectory, parent: Some(node), known });
        }
        // What looked like a retry was a second conversation, and both are going on.
        let place = self.afresh()?;
        Ok(Place { parent: split::off(self.db, node, place.trajectory)?, known, ..place })
    }

    fn afresh(&self) -> Result<Place> {
        let trajectory = trajectories::create(self.db, &self.exchange.source, &self.line.title(), self.at)?;
        Ok(Place { trajectory, parent: None, known: 0 })
    }

    fn write(self, Place { trajectory, mut parent, known }: Place) -> Result<()> {
        let Self { db, exchange, line, setting, at } = self;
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
        match choices.into_iter().min_by_key(|choice| choice.outcome.failed()) {
            Some(choice) if keeps_head(db, &choice)? => {}
            Some(choice) => trajectories::end_at(db, trajectory, (Some(&choice), &[]), setting, at)?,
            None => trajectories::end_at(db, trajectory, (parent.as_ref(), &input), setting, at)?,
        }
        trajectories::tag(db, trajectory, &exchange.tags)
    }
}

/// A new turn ends the line, unless the user never saw it, or it is another try at a turn that was
/// better: one that did not fail as it has, or that a person called good.
fn keeps_head(db: &Connection, new: &Node) -> Result<bool> {
    let Some(head) = Node::get(db, trajectories::state(db, new.trajectory)?.head)? else { return Ok(false) };
    if head.context != new.context || head.outcome.failed() {
        return Ok(new.totals.is_aside && !head.totals.is_aside);
    }
    let latest =
        "SELECT good FROM ratings WHERE trajectory = ? AND turn = ? AND by_person ORDER BY id DESC LIMIT 1";
    Ok(new.outcome.failed() || db.value(latest, (head.trajectory.0, head.id.0))? == Some(true))
}

/// Some servers give their calls no ids.
fn with_call_ids(answer: &Answer) -> Cow<'_, Message> {
    let mut reply = Cow::Borrowed(&answer.message);
    for (index, _) in answer.message.tool_calls.iter().enumerate().filter(|(_, call)| call.id.is_empty()) {
        reply.to_mut().tool_calls[index].id = format!("call_{:x}_{index}", answer.id.0);
    }
    reply
}
