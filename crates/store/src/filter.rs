//! Choosing trajectories. One scan of their narrow table serves every filter, so that recording has
//! no indexes to keep up for it.

use std::collections::BTreeSet;

use clotho_core::{Summary, Trajectory, TrajectoryId};
use jiff::Timestamp;
use rusqlite::{Connection, named_params};
use serde::{Deserialize, Serialize};

use crate::sql::{Sql, Time};
use crate::{Result, Store, read, search, trials};

/// Every condition that is given must hold.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Filter {
    /// Words, or phrases in double quotes, anywhere in the trajectory.
    pub search: Option<String>,
    /// A person's, or else a judge's.
    pub rating: Option<Rated>,
    pub judge: Option<Rated>,
    /// Only those whose last turn no person has rated.
    pub inbox: bool,
    pub model: Option<String>,
    pub source: Option<String>,
    pub tag: Option<String>,
    /// It was still going on at this time or later.
    pub since: Option<Timestamp>,
    /// It began before this time.
    pub until: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Rated {
    Good,
    Bad,
    Unrated,
    /// Some turn has a rating, on the line or off it. It is for callers that go on to choose by turn.
    #[serde(skip)]
    Anywhere,
}

#[derive(Clone, Debug, Serialize)]
pub struct Listing {
    /// How many match, on every page.
    pub total: usize,
    pub trajectories: Vec<Summary>,
}

/// What there is to filter by.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Facets {
    pub total: usize,
    pub inbox: usize,
    /// Those that are waiting for a choice.
    pub pairs: usize,
    pub models: Vec<String>,
    pub sources: Vec<String>,
    pub tags: Vec<String>,
}

impl Store {
    /// The most recently active first.
    pub fn list(&mut self, filter: &Filter, offset: usize, limit: usize) -> Result<Listing> {
        self.prepare_for(filter)?;
        self.read(|db| {
            let mut found = matching(db, filter, None)?;
            found.sort_unstable_by_key(|&(id, updated)| std::cmp::Reverse((updated, id)));
            let page =
                found.iter().skip(offset).take(limit).map(|&(id, _)| read::summary(db, TrajectoryId(id)));
            Ok(Listing { total: found.len(), trajectories: page.collect::<Result<_>>()? })
        })
    }

    /// In the order that they were stored, one at a time, as they all were at the start. The inner
    /// result is the visitor's, whose first error ends the walk.
    pub fn each<E>(
        &mut self,
        filter: &Filter,
        mut visit: impl FnMut(Trajectory) -> Result<(), E>,
    ) -> Result<Result<(), E>> {
        self.prepare_for(filter)?;
        self.read(|db| {
            for (id, _) in matching(db, filter, None)? {
                if let Err(error) = visit(read::trajectory(db, TrajectoryId(id))?) {
                    return Ok(Err(error));
                }
            }
            Ok(Ok(()))
        })
    }

    /// Those with a last turn that this judge has not rated.
    pub fn unjudged(&mut self, filter: &Filter, judge: &str) -> Result<Vec<TrajectoryId>> {
        self.prepare_for(filter)?;
        self.read(|db| {
            Ok(matching(db, filter, Some(judge))?.iter().map(|&(id, _)| TrajectoryId(id)).collect())
        })
    }

    pub fn facets(&self) -> Result<Facets> {
        self.read(|db| {
            let rows: Vec<(Option<String>, String, bool)> =
                db.rows("SELECT model, source, inbox FROM trajectories", [])?;
            let (pairs,): (u32,) = db.the("SELECT count(*) FROM pairs WHERE rater IS NULL", [])?;
            Ok(Facets {
                total: rows.len(),
                inbox: rows.iter().filter(|(.., inbox)| *inbox).count(),
                pairs: pairs as usize + trials::waiting(db)?,
                models: distinct(rows.iter().filter_map(|(model, ..)| model.as_ref())),
                sources: distinct(rows.iter().map(|(_, source, _)| source)),
                tags: db.column("SELECT DISTINCT tag FROM tags ORDER BY tag", [])?,
            })
        })
    }

    fn prepare_for(&mut self, filter: &Filter) -> Result<()> {
        while filter.search.is_some() && self.index_some()? {}
        Ok(())
    }
}

/// Ids in order, each with the time of its last change.
fn matching(db: &Connection, filter: &Filter, unjudged_by: Option<&str>) -> Result<Vec<(i64, i64)>> {
    let code = |rated: Option<Rated>| {
        rated.map(|rated| match rated {
            Rated::Good => 1,
            Rated::Bad => 0,
            Rated::Unrated => -1,
            Rated::Anywhere => 2,
        })
    };
    let mut found = db.rows(
        "SELECT id, updated FROM trajectories t
         WHERE (:rating IS NULL OR coalesce(good, -1) = :rating
                OR :rating = 2 AND id IN (SELECT trajectory FROM ratings))
           AND (:judge IS NULL OR coalesce(judged_good, -1) = :judge
                OR :judge = 2 AND id IN (SELECT trajectory FROM ratings WHERE NOT by_person))
           AND (NOT :inbox OR inbox)
           AND (:model IS NULL OR model = :model)
           AND (:source IS NULL OR source = :source)
           AND (:since IS NULL OR updated >= :since)
           AND (:until IS NULL OR started < :until)
           AND (:tag IS NULL OR EXISTS (SELECT 1 FROM tags WHERE trajectory = t.id AND tag = :tag))
           AND (:unjudged IS NULL OR head NOT NULL AND NOT EXISTS (
               SELECT 1 FROM ratings
               WHERE trajectory = t.id AND turn = t.head AND NOT by_person AND rater = :unjudged))
         ORDER BY id",
        named_params! {
            ":rating": code(filter.rating),
            ":judge": code(filter.judge),
            ":inbox": filter.inbox,
            ":model": filter.model,
            ":source": filter.source,
            ":since": filter.since.map(Time),
            ":until": filter.until.map(Time),
            ":tag": filter.tag,
            ":unjudged": unjudged_by,
        },
    )?;
    for term in search::terms(filter.search.as_deref().unwrap_or_default()) {
        let hits = search::find(db, &term)?;
        found.retain(|(id, _)| hits.binary_search(id).is_ok());
    }
    Ok(found)
}

fn distinct<'a>(names: impl Iterator<Item = &'a String>) -> Vec<String> {
    let mut set = BTreeSet::new();
    set.extend(names);
    set.into_iter().cloned().collect()
}
