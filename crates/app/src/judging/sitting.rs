//! One run of a judge over the store. Each rating is committed as it is made, so a run that is cut
//! short is finished by the next.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use clotho_core::{PolicyError, Rater, Redactor, Trajectory, TrajectoryId, TurnId, Verdict};
use clotho_envs::judge::{Judge, Ruling};
use jiff::{SignedDuration, Timestamp};

use super::settings::Settings;
use super::{Docket, Judged, OWN_TAG};
use crate::{App, AppError, Archive, Event, Feedback, Result};

const POLL: Duration = Duration::from_millis(500);
/// Polls that are sat out after the model has been out of reach.
const POLLS_AFTER_OUTAGE: usize = 60;
/// How many of the latest conversations are watched for growth at each poll.
const WATCHED: usize = 200;
/// A whole batch that fails is taken for an outage, so it must not be a small one.
const SMALLEST_BATCH: usize = 8;
/// Failures that are named, before the rest are only counted.
const MOST_NAMED: usize = 10;

pub struct Sitting<'a> {
    app: &'a App,
    archive: Archive,
    redactor: Arc<Redactor>,
    name: String,
    docket: &'a Docket,
    batch: usize,
    quiet: SignedDuration,
    /// What last came of each trajectory, and when it had last changed by then.
    heard: HashMap<TrajectoryId, (Fate, Timestamp)>,
    failures: usize,
    last_failure: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Rated(Verdict),
    /// Some of its turns were rated bad.
    Blamed,
    /// An earlier run did that, and it has not offended since.
    Known,
    Unfinished,
    Skipped,
    Unreadable,
    /// The model cannot take this conversation.
    Refused,
    /// The model was out of reach, which may pass.
    Missed,
}

impl<'a> Sitting<'a> {
    pub fn open(app: &'a App, name: String, docket: &'a Docket, settings: &Settings) -> Result<Self> {
        Ok(Self {
            app,
            archive: app.archive()?,
            redactor: app.redactor()?,
            name,
            docket,
            batch: settings.concurrency.get().saturating_mul(2).max(SMALLEST_BATCH),
            quiet: SignedDuration::from_secs(settings.quiet_seconds.into()),
            heard: HashMap::new(),
            failures: 0,
            last_failure: None,
        })
    }

    pub fn hold(mut self, judge: &mut dyn Judge) -> Result<Judged> {
        let Docket { filter, again, watch, .. } = self.docket;
        let mut due = if *again {
            let all = self.archive.list(filter, 0, usize::MAX)?.trajectories;
            all.iter().rev().map(|summary| summary.id).collect()
        } else {
            self.archive.unjudged(filter, &self.name)?
        };
        if *watch {
            let notice = format!("Watching for new conversations as `{}`. Ctrl-C stops.", self.name);
            self.app.tell(Event::Notice(&notice));
        }
        loop {
            let outage = self.hear(judge, &due)?;
            let rated = self.count(|fate| matches!(fate, Fate::Rated(_) | Fate::Blamed));
            let has_failed = if *watch { outage > 0 } else { self.failures > 0 };
            if has_failed && rated == 0 {
                return Err(self.give_up("nothing could be judged".into()));
            }
            if !*watch && outage > self.batch {
                return Err(
                    self.give_up(format!("stopped after rating {rated}; run again to judge the rest"))
                );
            }
            if !*watch || !self.wait(if outage > 0 { POLLS_AFTER_OUTAGE } else { 1 }) {
                return self.close();
            }
            due = self.news()?;
        }
    }

    /// Stops at a batch in which every request missed the model. Returns how many trajectories that
    /// left, the batch's own included.
    fn hear(&mut self, judge: &mut dyn Judge, due: &[TrajectoryId]) -> Result<usize> {
        for (done, ids) in (0..).step_by(self.batch).zip(due.chunks(self.batch)) {
            if self.app.interrupt.is_raised() {
                break;
            }
            if !self.docket.watch {
                self.app.tell(Event::Counting { label: "Judging", done, total: Some(due.len()) });
            }
            let cases = self.load(ids)?;
            let rulings = cases.iter().zip(judge.judge(&cases));
            let fates = rulings.map(|(case, ruling)| self.enter(case, ruling)).collect::<Result<Vec<_>>>()?;
            let mut asked = fates.iter().filter(|fate| !matches!(fate, Fate::Unfinished | Fate::Skipped));
            if fates.contains(&Fate::Missed) && asked.all(|fate| *fate == Fate::Missed) {
                return Ok(due.len() - done);
            }
        }
        Ok(0)
    }

    /// Those that are ready to be judged.
    fn load(&mut self, ids: &[TrajectoryId]) -> Result<Vec<Trajectory>> {
        let mut cases = Vec::new();
        for id in ids {
            let Some(case) = unless_forgotten(self.archive.show(&id.to_string()))? else { continue };
            // A file's dates may lie in the future.
            let idle = Timestamp::now().duration_since(case.summary.updated).abs();
            if case.summary.tags.iter().any(|tag| tag == OWN_TAG) {
                self.heard.insert(*id, (Fate::Skipped, case.summary.updated));
            } else if !self.docket.watch || idle >= self.quiet {
                cases.push(case);
            }
        }
        Ok(cases)
    }

    fn enter(&mut self, case: &Trajectory, ruling: Ruling) -> Result<Fate> {
        let id = case.summary.id;
        let fate = match (ruling, case.turns.last()) {
            (Ruling::Rated { verdict, note }, Some(last)) => {
                let feedback = self.pronounce(id, last.id, verdict, note);
                unless_forgotten(self.archive.rate_through(feedback))?
                    .map_or(Fate::Skipped, |_| Fate::Rated(verdict))
            }
            (Ruling::Blamed(offences), _) => self.blame(case, offences)?,
            (Ruling::Rated { .. } | Ruling::Unfinished, _) => Fate::Unfinished,
            (Ruling::Abstained, _) => Fate::Skipped,
            (Ruling::Failed(_), _) if self.app.interrupt.is_raised() => return Ok(Fate::Skipped),
            (Ruling::Unreadable(cause), _) => self.fail(id, Fate::Unreadable, &cause),
            (Ruling::Failed(PolicyError::Prompt { reason, .. }), _) => self.fail(id, Fate::Refused, &reason),
            (Ruling::Failed(error), _) => self.fail(id, Fate::Missed, &error.to_string()),
        };
        self.heard.insert(id, (fate, case.summary.updated));
        Ok(fate)
    }

    /// A trajectory whose last turn is innocent stays due, so what has been said is not said again.
    fn blame(&mut self, case: &Trajectory, mut offences: Vec<(TurnId, String)>) -> Result<Fate> {
        let (id, rater) = (case.summary.id, Rater::Judge(self.name.clone()));
        let said = case.ratings.iter().filter(|it| it.rater == rater && it.rating == Verdict::Bad);
        let said: HashSet<_> = said.map(|rating| rating.turn).collect();
        let before = self.heard.get(&id).map(|&(fate, _)| fate);
        if !(self.docket.again && before.is_none()) {
            offences.retain(|(turn, _)| !said.contains(turn));
        }
        if offences.is_empty() {
            return Ok(before.unwrap_or(Fate::Known));
        }
        for (turn, note) in offences {
            let feedback = self.pronounce(id, turn, Verdict::Bad, note);
            if unless_forgotten(self.archive.rate(feedback))?.is_none() {
                return Ok(Fate::Skipped);
            }
        }
        Ok(Fate::Blamed)
    }

    fn pronounce(&self, id: TrajectoryId, turn: TurnId, verdict: Verdict, note: String) -> Feedback {
        if self.docket.watch {
            let line = format!("{id} {verdict}: {}", note.lines().next().unwrap_or_default());
            self.app.tell(Event::Notice(&self.redactor.text(&line)));
        }
        Feedback {
            id: turn.to_string(),
            rating: verdict,
            note: Some(note).filter(|note| !note.is_empty()),
            correction: None,
            rater: Rater::Judge(self.name.clone()),
        }
    }

    fn fail(&mut self, id: TrajectoryId, fate: Fate, cause: &str) -> Fate {
        let cause = self.redactor.text(cause).into_owned();
        self.failures += 1;
        if self.docket.watch || self.failures <= MOST_NAMED {
            self.app.warn(format!("trajectory {id} was not judged: {cause}"));
        }
        self.last_failure = Some(cause);
        fate
    }

    /// What is unrated, without what came to nothing before and has not changed since.
    fn news(&mut self) -> Result<Vec<TrajectoryId>> {
        let latest = self.archive.list(&self.docket.filter, 0, WATCHED)?.trajectories;
        let updated: HashMap<_, _> = latest.iter().map(|summary| (summary.id, summary.updated)).collect();
        let mut due = self.archive.unjudged(&self.docket.filter, &self.name)?;
        due.retain(|id| match self.heard.get(id) {
            None | Some((Fate::Rated(_) | Fate::Missed, _)) => true,
            Some((_, then)) => updated.get(id).is_some_and(|now| now != then),
        });
        Ok(due)
    }

    /// False if it was interrupted.
    fn wait(&self, polls: usize) -> bool {
        (0..polls).all(|_| {
            std::thread::sleep(POLL);
            !self.app.interrupt.is_raised()
        })
    }

    fn count(&self, test: impl Fn(Fate) -> bool) -> usize {
        self.heard.values().filter(|(fate, _)| test(*fate)).count()
    }

    fn give_up(&self, what: String) -> AppError {
        AppError::Failed(format!("{what}: {}", self.last_failure.as_deref().unwrap_or_default()))
    }

    fn close(mut self) -> Result<Judged> {
        if self.app.interrupt.is_raised() && !self.docket.watch {
            return Err(AppError::Failed(
                "interrupted; the ratings so far are kept, so run again to go on".into(),
            ));
        }
        Ok(Judged {
            good: self.count(|fate| fate == Fate::Rated(Verdict::Good)),
            bad: self.count(|fate| matches!(fate, Fate::Rated(Verdict::Bad) | Fate::Blamed)),
            unfinished: self.count(|fate| fate == Fate::Unfinished),
            skipped: self.count(|fate| fate == Fate::Skipped),
            unreadable: self.count(|fate| fate == Fate::Unreadable),
            failed: self.count(|fate| matches!(fate, Fate::Refused | Fate::Missed)),
            agreement: self.archive.agreement()?,
            judge: self.name,
        })
    }
}

/// Somebody may erase a trajectory while it is being judged.
fn unless_forgotten<T>(result: Result<T>) -> Result<Option<T>> {
    result.map(Some).or_else(|error| if error.is_missing() { Ok(None) } else { Err(error) })
}
