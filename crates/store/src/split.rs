//! Making a branch a trajectory of its own.

use std::collections::{HashMap, HashSet};

use clotho_core::{TrajectoryId, TurnId};
use rusqlite::Connection;

use crate::sql::{Json, Sql};
use crate::turns::Node;
use crate::{Result, search, trajectories};

/// Moves the whole branch that `leaf` is on, with its ids and ratings, which clients and people have
/// been given. The turns that lead to it are shared, and so are copied. Returns `leaf` in its new place.
pub(crate) fn off(db: &Connection, leaf: Node, new: TrajectoryId) -> Result<Option<Node>> {
    let (old, leaf_id) = (leaf.trajectory, leaf.id);
    let line = trajectories::line(db, old)?;
    let mut shared = leaf.path(db)?;
    let branch = shared.split_off(shared.iter().zip(&line).take_while(|(ours, it)| ours.id == it.id).count());
    let mut parent = None::<Node>;
    for node in shared {
        parent = Some(node.copy(db, new, parent.map(|parent| parent.id))?);
    }
    let Some(root) = branch.into_iter().next() else { return Ok(parent) };
    keep_choices(db, &root)?;
    let moved = Json(descendants(db, &root)?);
    for update in [
        "UPDATE turns SET trajectory = ?1 WHERE trajectory = ?2 AND id IN (SELECT value FROM json_each(?3))",
        "UPDATE ratings SET trajectory = ?1 WHERE trajectory = ?2 AND turn IN (SELECT value FROM json_each(?3))",
        "UPDATE pairs SET trajectory = ?1 WHERE trajectory = ?2 AND earlier IN (SELECT value FROM json_each(?3))",
    ] {
        db.run(update, (new.0, old.0, &moved))?;
    }
    db.run("UPDATE turns SET parent = ? WHERE id = ?", (parent.map(|parent| parent.id.0), root.id.0))?;
    search::start_over(db, old)?;
    search::start_over(db, new)?;
    Node::get(db, Some(leaf_id))
}

/// A pair lies within one trajectory. A choice that was made against a turn that is leaving stays
/// behind, with a copy of it; a pair that is still open is dropped.
fn keep_choices(db: &Connection, leaving: &Node) -> Result<()> {
    let (trajectory, id) = (leaving.trajectory, leaving.id.0);
    db.run(
        "DELETE FROM pairs WHERE trajectory = ? AND ? IN (earlier, later) AND chosen IS NULL",
        (trajectory.0, id),
    )?;
    let decided = "SELECT id FROM pairs WHERE trajectory = ? AND ? IN (earlier, later)";
    if db.value::<i64>(decided, (trajectory.0, id))?.is_some() {
        let copy = Node { served: false, ..leaving.clone() }.copy(db, trajectory, leaving.parent)?;
        db.run(
            "UPDATE pairs SET earlier = earlier + later - ?2, later = ?3, chosen = iif(chosen = ?2, ?3, chosen)
             WHERE trajectory = ?1 AND ?2 IN (earlier, later)",
            (trajectory.0, id, copy.id.0),
        )?;
    }
    Ok(())
}

/// With `root` itself.
fn descendants(db: &Connection, root: &Node) -> Result<HashSet<i64>> {
    let nodes = Node::select(db, "trajectory = ?", [root.trajectory.0])?;
    let parents: HashMap<_, _> = nodes.iter().map(|node| (node.id, node.parent)).collect();
    let is_below =
        |id: &TurnId| std::iter::successors(Some(*id), |id| *parents.get(id)?).any(|id| id == root.id);
    Ok(parents.keys().filter(|id| is_below(id)).map(|id| id.0).collect())
}
