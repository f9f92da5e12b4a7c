//! Ratings are only ever added or taken back. Which of them stands is worked out from the rest.

use std::collections::{BTreeMap, HashMap};

use clotho_core::{Rater, Rating, Scope, TrajectoryId, TurnId, Verdict};
use jiff::Timestamp;
use rusqlite::{Connection, params};
use serde::Serialize;

use crate::read::{self, Target};
use crate::sql::{Sql, Time};
use crate::{Result, Store, StoreError, trajectories};

#[derive(Clone, Debug, PartialEq)]
pub struct Feedback {
    /// A trajectory's id, a turn's, or the provider's for a reply.
    pub id: String,
    pub rating: Verdict,
    pub note: Option<String>,
    pub correction: Option<String>,
    pub rater: Rater,
}

/// One judge beside people, on the turns that both have rated.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Agreement {
    pub judge: String,
    pub both_good: usize,
    pub both_bad: usize,
    /// The judge said good, and a person bad.
    pub lenient: usize,
    pub harsh: usize,
}

impl Store {
    /// Rates a turn, or a trajectory's whole line.
    pub fn rate(&mut self, feedback: Feedback) -> Result<Rating> {
        self.rate_with(Scope::Turn, feedback)
    }

    /// Rates the whole line up to a turn, however much has come after it.
    pub fn rate_through(&mut self, feedback: Feedback) -> Result<Rating> {
        self.rate_with(Scope::Trajectory, feedback)
    }

    pub fn unrate(&mut self, rating: i64) -> Result<()> {
        self.write(|db| {
            match db.value("DELETE FROM ratings WHERE id = ? RETURNING trajectory", [rating])? {
                Some(trajectory) => summarise(db, TrajectoryId(trajectory)),
                None => {
                    Err(StoreError::Missing(format!("there is no rating {rating}; it may be undone already")))
                }
            }
        })
    }

    pub fn agreement(&self) -> Result<Vec<Agreement>> {
        // A person's rating of a line reaches each of its turns. One of the turn itself outranks it,
        // and then the later wins.
        let ratings: Vec<(i64, bool, String, bool)> = self.0.rows(
            "WITH RECURSIVE reach AS (
                 SELECT id, turn, whole_line, by_person, rater, good FROM ratings
                 WHERE trajectory IN (SELECT trajectory FROM ratings WHERE by_person)
                 UNION ALL
                 SELECT reach.id, parent, whole_line, by_person, rater, good
                 FROM reach JOIN turns ON turns.id = turn WHERE whole_line AND by_person AND parent NOT NULL)
             SELECT turn, by_person, rater, good FROM reach ORDER BY whole_line DESC, id",
            [],
        )?;
        let (mut people, mut judges) = (HashMap::new(), BTreeMap::new());
        for (turn, by_person, rater, good) in ratings {
            _ = if by_person { people.insert(turn, good) } else { judges.insert((rater, turn), good) };
        }
        let mut agreements = BTreeMap::<_, Agreement>::new();
        for ((judge, turn), judged_good) in judges {
            let Some(&good) = people.get(&turn) else { continue };
            let tally =
                agreements.entry(judge.clone()).or_insert(Agreement { judge, ..Agreement::default() });
            *match (judged_good, good) {
                (true, true) => &mut tally.both_good,
                (false, false) => &mut tally.both_bad,
                (true, false) => &mut tally.lenient,
                (false, true) => &mut tally.harsh,
            } += 1;
        }
        Ok(agreements.into_values().collect())
    }

    fn rate_with(&mut self, turn_scope: Scope, feedback: Feedback) -> Result<Rating> {
        self.write(|db| match read::resolve(db, &feedback.id)? {
            Target { trajectory, turn: Some(turn) } => insert(db, trajectory, turn, turn_scope, feedback),
            Target { trajectory, turn: None } => match trajectories::state(db, trajectory)?.head {
                Some(head) => insert(db, trajectory, head, Scope::Trajectory, feedback),
                None => Err(StoreError::Refused(format!("trajectory {trajectory} has no reply to rate yet"))),
            },
        })
    }
}

/// Rates the turn unless a person has said the same already. Returns whether it did.
pub(crate) fn label(
    db: &Connection,
    id: TrajectoryId,
    turn: TurnId,
    scope: Scope,
    label: Feedback,
) -> Result<bool> {
    let same = "SELECT 1 FROM ratings WHERE trajectory = ? AND turn = ? AND good = ? AND by_person LIMIT 1";
    match db.value::<bool>(same, (id.0, turn.0, label.rating == Verdict::Good))? {
        Some(_) => Ok(false),
        None => insert(db, id, turn, scope, label).map(|_| true),
    }
}

fn insert(
    db: &Connection,
    trajectory: TrajectoryId,
    turn: TurnId,
    scope: Scope,
    feedback: Feedback,
) -> Result<Rating> {
    let Feedback { rating, note, correction, rater, .. } = feedback;
    let [note, correction] = [note, correction].map(|text| text.filter(|text| !text.trim().is_empty()));
    let (whole_line, good) = (scope == Scope::Trajectory, rating == Verdict::Good);
    let (id, Time(at)) = db.the(
        "INSERT INTO ratings VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING id, at",
        params![
            trajectory.0,
            turn.0,
            whole_line,
            good,
            rater.is_person(),
            rater.name(),
            note,
            correction,
            Time(Timestamp::now())
        ],
    )?;
    summarise(db, trajectory)?;
    Ok(Rating { id, trajectory, turn, scope, rating, rater, note, correction, at })
}

/// Oldest first.
pub(crate) fn of(db: &Connection, trajectory: TrajectoryId) -> Result<Vec<Rating>> {
    let rows = db.rows(
        "SELECT id, turn, whole_line, good, by_person, rater, note, correction, at
         FROM ratings WHERE trajectory = ? ORDER BY id",
        [trajectory.0],
    )?;
    let rating = |(id, turn, whole_line, good, by_person, name, note, correction, Time(at))| Rating {
        id,
        trajectory,
        turn: TurnId(turn),
        scope: if whole_line { Scope::Trajectory } else { Scope::Turn },
        rating: verdict(good),
        rater: rater(by_person, name),
        note,
        correction,
        at,
    };
    Ok(rows.into_iter().map(rating).collect())
}

/// Brings the trajectory's own row into line with its ratings: it has the verdict that stands for the
/// deepest turn that people have rated, or else that judges have.
pub(crate) fn summarise(db: &Connection, id: TrajectoryId) -> Result<()> {
    let line = trajectories::line(db, id)?;
    let (head, ratings) = (line.last().map(|head| head.id), of(db, id)?);
    let inbox = head.is_some() && !ratings.iter().any(|it| it.rater.is_person() && Some(it.turn) == head);
    // The deepest turn that a rating holds for. Praise passes over a turn that failed.
    let depth = |rating: &Rating| {
        let own = line.iter().position(|node| node.id == rating.turn)?;
        let first = if rating.scope == Scope::Turn { own } else { 0 };
        (first..=own).rfind(|&at| rating.rating == Verdict::Bad || !line[at].outcome.failed())
    };
    let [person, judge] = [true, false].map(|by_person| {
        let theirs = ratings.iter().filter(|rating| rating.rater.is_person() == by_person);
        let ranked = theirs.filter_map(|it| Some(((depth(it)?, it.scope == Scope::Turn, it.id), it.rating)));
        ranked.max_by_key(|&(rank, _)| rank).map(|(_, verdict)| verdict == Verdict::Good)
    });
    let update = "UPDATE trajectories SET good = ?, judged_good = ?, inbox = ? WHERE id = ?";
    db.run(update, (person.or(judge), judge, inbox, id.0)).map(drop)
}

pub(crate) fn verdict(good: bool) -> Verdict {
    if good { Verdict::Good } else { Verdict::Bad }
}

pub(crate) fn rater(by_person: bool, name: String) -> Rater {
    if by_person { Rater::Person(name) } else { Rater::Judge(name) }
}
