//! Adding whole conversations, of which the store may already hold all or a part.

use clotho_core::{Rater, Scope, TrajectoryId, Transcript};
use rusqlite::Connection;

use crate::anchor::{Anchor, CallIds};
use crate::graft::{Script, Tree};
use crate::likeness::{self, Digest, Line};
use crate::ratings::{self, Feedback};
use crate::sql::Sql;
use crate::texts::{self, Setting};
use crate::turns::Node;
use crate::{Result, Store, pairs, search, trajectories};

/// The name that labels from files are given under.
const IMPORT: &str = "import";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Added {
    New(TrajectoryId),
    /// It gained turns, branches or labels.
    Grown(TrajectoryId),
    Known(TrajectoryId),
    Forgotten,
}

/// What to do with a conversation that was once forgotten.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Forgotten {
    Restore,
    Skip,
}

impl Store {
    /// Commits them all, or none.
    pub fn add(&mut self, transcripts: Vec<Transcript>, forgotten: Forgotten) -> Result<Vec<Added>> {
        self.write(|db| transcripts.into_iter().map(|it| add(db, it, forgotten)).collect())
    }
}

fn add(db: &Connection, transcript: Transcript, forgotten: Forgotten) -> Result<Added> {
    let Transcript { origin, source, title, tags, tools, entries, abandoned, verdict, rejected } = transcript;
    let script = Script::from(entries);
    let line = Line::of(&script.messages);
    let name = origin.as_deref().map_or_else(|| line.digest(), likeness::digest);
    let host = find_host(db, &line, name, origin.is_some())?;
    let buried = || db.value::<bool>("SELECT 1 FROM forgotten WHERE name = ? LIMIT 1", [name]);
    if host.is_none() && forgotten == Forgotten::Skip && buried()?.is_some() {
        return Ok(Added::Forgotten);
    }
    let id = host.map_or_else(|| trajectories::create(db, &source, &line.title(), script.started), Ok)?;
    if origin.is_some() || host.is_none() {
        db.run("UPDATE trajectories SET name = ?, origin = ? WHERE id = ?", (name, &origin, id.0))?;
    }

    // What was recorded is what the model saw, so a file only fills the gaps.
    let state = trajectories::state(db, id)?;
    let system = line.system.as_deref().filter(|_| state.setting.system.is_none());
    let given = Setting::put(db, system, tools.as_ref().filter(|_| state.setting.tools.is_none()))?;
    let setting =
        Setting { system: given.system.or(state.setting.system), tools: given.tools.or(state.setting.tools) };

    let mut tree = Tree::load(db, id, state.head, setting)?;
    let mut rewound = Vec::new();
    for entries in abandoned {
        let script = Script::from(entries);
        rewound.extend(tree.graft(&Line::of(&script.messages), &script)?);
    }
    // A source that tells what was rewound has left nothing out.
    let is_whole = origin.is_none() || !rewound.is_empty();
    let path = if is_whole { tree.graft(&line, &script)? } else { tree.graft_abridged(&line, &script)? };
    let (end, head) = (path.last(), state.head.map(|head| &tree.nodes[&head]));
    let moves = match head {
        None => end.is_some() || line.tail.len() > state.tail_length,
        Some(head) if end == Some(&head.id) => line.tail.len() > state.tail_length,
        Some(head) => {
            let undone = rewound.contains(&head.id);
            let is_newer = script.dated.is_none_or(|dated| dated >= head.at);
            path.contains(&head.id) || undone || is_newer && end.is_some_and(|end| tree.added.contains(end))
        }
    };
    if moves {
        let end = end.map(|end| &tree.nodes[end]);
        let tail = CallIds::between(db, end, line.steps.last())?.restore(line.tail);
        trajectories::end_at(db, id, (end, &tail), setting, script.updated)?;
    } else if setting != state.setting {
        let fill = "UPDATE trajectories SET system = ?, tools = ? WHERE id = ?";
        db.run(fill, (setting.system, setting.tools, id.0))?;
    }

    let mut labelled = false;
    if let (Some(rating), Some(end)) = (verdict, end) {
        let rater = Rater::Person(IMPORT.into());
        let label = Feedback { id: end.to_string(), rating, note: None, correction: None, rater };
        labelled |= ratings::label(db, id, *end, Scope::Turn, label)?;
    }
    if let Some(script) = rejected.map(Script::from) {
        let worse = tree.graft(&Line::of(&script.messages), &script)?;
        if let Some((chosen, rejected)) =
            path.iter().zip(&worse).find(|(chosen, rejected)| chosen != rejected)
        {
            labelled |= pairs::prefer(db, id, *chosen, *rejected, &Rater::Person(IMPORT.into()))?;
        }
    }
    let retitle = "UPDATE trajectories SET title = ?1 WHERE id = ?2 AND title != ?1";
    if title.is_some() && db.run(retitle, (&title, id.0))? > 0 {
        search::defer(db, id, &[], title.as_deref())?;
    }
    trajectories::tag(db, id, &tags)?;
    Ok(match host {
        None => Added::New(id),
        Some(_) if moves || labelled || !tree.added.is_empty() => Added::Grown(id),
        Some(_) => Added::Known(id),
    })
}

/// The trajectory that holds this conversation: by name, or else as `serve` recorded it.
fn find_host(db: &Connection, line: &Line, name: Digest, has_origin: bool) -> Result<Option<TrajectoryId>> {
    let named: Option<(i64, bool)> =
        db.row("SELECT id, head NOT NULL FROM trajectories WHERE name = ?", [name])?;
    if let Some((id, true)) = named {
        return Ok(Some(TrajectoryId(id)));
    }
    let recorded = if has_origin { find_recorded(db, line)? } else { find_equal(db, line)? };
    if let (Some((stub, _)), Some(_)) = (named, recorded) {
        // Its first message was imported while the reply was still on its way through the proxy.
        search::remove(db, TrajectoryId(stub))?;
        db.run("DELETE FROM trajectories WHERE id = ?", [stub])?;
    }
    Ok(recorded.or(named.map(|(id, _)| TrajectoryId(id))))
}

/// An agent's own log may spell the system prompt differently, and may go on where the proxy left off.
fn find_recorded(db: &Connection, line: &Line) -> Result<Option<TrajectoryId>> {
    let fits = |it: &Anchor| {
        it.node.served && !it.state.has_origin && (it.is_head() || it.known == line.steps.len())
    };
    if let Some(anchor) = Anchor::find(db, line, 0, |it| Ok(fits(it).then_some(0)))? {
        return Ok(Some(anchor.node.trajectory));
    }
    for failure in Node::replying(db, line.end, None, 16)? {
        let state = trajectories::state(db, failure.trajectory)?;
        if failure.outcome.failed() && state.head == Some(failure.id) && !state.has_origin {
            return Ok(Some(failure.trajectory));
        }
    }
    Ok(None)
}

/// A row with no name must be there whole, under the same system prompt if it has one. Rows that were
/// imported like it are known by their digest, so that one may be the start of another.
fn find_equal(db: &Connection, line: &Line) -> Result<Option<TrajectoryId>> {
    let system = line.system.as_deref().map(|system| texts::find(db, system)).transpose()?;
    let fits = |it: &Anchor| {
        let same_system = system
            .is_none_or(|id| id.is_some() && [it.node.setting.system, it.state.setting.system].contains(&id));
        (it.node.served || it.state.has_origin) && same_system
    };
    let anchor = Anchor::find(db, line, line.steps.len().saturating_sub(1), |it| Ok(fits(it).then_some(0)))?;
    Ok(anchor.map(|anchor| anchor.node.trajectory))
}
