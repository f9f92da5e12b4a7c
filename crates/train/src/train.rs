//! The training loop.
//!
//! A step is a function of the weights, the optimiser's state and [`Progress`], and a checkpoint
//! holds exactly those. So a resumed run repeats a straight one.

use std::time::{Duration, Instant};

use clotho_core::{Adam, Backend, BackendError, Datum, Interrupt, Rng, Weights};
use serde::{Deserialize, Serialize};

use crate::stall::Stall;
use crate::{Metrics, TrainError};

/// What differs between ways of training: where a step's data comes from, and its loss.
pub trait Method {
    /// Leaves the gradient of step `progress.step` in the backend, and notes what that step drew.
    /// A method that makes several updates in a step applies all but the last, and must then finish.
    fn teach(&self, backend: &mut dyn Backend, progress: &mut Progress) -> Result<Taught, TrainError>;

    /// What it means that the latest steps taught nothing. Fixed data never comes to that.
    fn verdict(&self, _: &Progress) -> Result<Ending, TrainError> {
        Ok(Ending::Finished)
    }

    /// A checkpoint of `progress` is on the disk.
    fn saved(&self, _: &Progress) {}
}

pub struct Taught {
    /// Empty if there was nothing to learn from, and so no gradient.
    pub data: Vec<Datum>,
    pub metrics: Metrics,
    /// Why the first rollout that went unscored did.
    pub failure: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Schedule {
    pub steps: usize,
    pub adam: Adam,
    /// Steps in a row without anything to learn from, after which the run ends.
    pub patience: usize,
    /// A checkpoint follows whichever of these two comes first.
    pub checkpoint_steps: usize,
    pub checkpoint_time: Duration,
    pub interrupt: Interrupt,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// Steps completed.
    pub step: usize,
    /// Items taken from the endless sequence of epochs.
    pub(crate) drawn: usize,
    pub(crate) stall: Stall,
}

/// Where a run is written down.
pub trait Journal {
    /// A step went on without a rollout, for this reason.
    fn unscored(&mut self, _why: &str) {}
    /// Adds whatever else is to be known of the weights after a step.
    fn measure(&mut self, _: &mut dyn Backend, _: &mut Metrics) -> Result<(), TrainError> {
        Ok(())
    }
    fn record(&mut self, metrics: &Metrics) -> Result<(), TrainError>;
    fn checkpoint(&mut self, backend: &dyn Backend, progress: &Progress) -> Result<(), TrainError>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    Finished,
    /// The model succeeds so reliably that its groups no longer differ.
    Mastered,
    /// The reward rose, and then there was no more to learn, for this reason.
    Plateau(String),
    Interrupted,
}

/// Trains on from `progress`. Unless it fails, the last checkpoint holds the final weights.
pub fn train(
    backend: &mut dyn Backend,
    method: &dyn Method,
    schedule: &Schedule,
    progress: Progress,
    journal: &mut dyn Journal,
) -> Result<Ending, TrainError> {
    let saved = (progress.step, Instant::now());
    let mut training =
        Loop { backend, method, schedule, journal, progress, saved, latest: Vec::new(), attempting: 0 };
    training.run().map_err(|error| match error {
        TrainError::Backend(BackendError::NotFinite(what)) => {
            TrainError::Diverged { what, step: training.attempting }
        }
        other => other,
    })
}

/// The order in which an epoch takes `count` items: its own if there is a seed, and else as given.
pub(crate) fn order(count: usize, epoch: usize, seed: Option<u64>) -> Vec<usize> {
    let mut order = Vec::from_iter(0..count);
    if let Some(seed) = seed {
        Rng::at(&[seed, epoch as u64]).shuffle(&mut order);
    }
    order
}

struct Loop<'a> {
    backend: &'a mut dyn Backend,
    method: &'a dyn Method,
    schedule: &'a Schedule,
    journal: &'a mut dyn Journal,
    progress: Progress,
    /// The step and the time of the last checkpoint.
    saved: (usize, Instant),
    /// The data of the latest update, to try the new weights on.
    latest: Vec<Datum>,
    attempting: usize,
}

impl Loop<'_> {
    fn run(&mut self) -> Result<Ending, TrainError> {
        let schedule = self.schedule;
        while self.progress.step < schedule.steps && self.progress.stall.streak.steps < schedule.patience {
            match self.step() {
                Err(TrainError::Backend(BackendError::Interrupted)) => {
                    self.checkpoint()?;
                    return Ok(Ending::Interrupted);
                }
                Err(starved @ TrainError::Starved(_)) => return self.checkpoint().and(Err(starved)),
                outcome => outcome?,
            }
            let due = self.progress.step.is_multiple_of(schedule.checkpoint_steps);
            if due || self.saved.1.elapsed() >= schedule.checkpoint_time {
                self.checkpoint()?;
            }
        }
        let Progress { step, stall, .. } = &self.progress;
        // A run shorter than its patience must not pass for a success if it never learned.
        let is_stalled = stall.streak.steps >= schedule.patience.min(*step).max(1);
        let ending = if is_stalled { self.method.verdict(&self.progress) } else { Ok(Ending::Finished) };
        if ending.is_ok() || stall.has_taught {
            self.checkpoint()?;
        }
        ending
    }

    /// Teach, step, record. `progress` moves only once the weights have.
    fn step(&mut self) -> Result<(), TrainError> {
        if self.schedule.interrupt.is_raised() {
            return Err(BackendError::Interrupted.into());
        }
        let (step, started) = (self.progress.step + 1, Instant::now());
        self.attempting = step;
        let mut progress = Progress { step, ..self.progress.clone() };
        self.backend.plan_step(&self.schedule.adam);
        let Taught { data, mut metrics, failure } = self.method.teach(self.backend, &mut progress)?;
        if let Some(failure) = failure {
            self.journal.unscored(&failure);
        }
        if !data.is_empty() {
            if !metrics.loss.is_some_and(f64::is_finite) {
                return Err(BackendError::NotFinite("the loss").into());
            }
            metrics.gradient_norm = Some(self.backend.step(&self.schedule.adam)?);
            self.latest = data;
        }

        self.progress = progress;
        (metrics.step, metrics.learning_rate) = (step, self.schedule.adam.learning_rate);
        metrics.add_time(started.elapsed());
        let measured = self.journal.measure(self.backend, &mut metrics);
        self.journal.record(&metrics).and(measured)
    }

    fn checkpoint(&mut self) -> Result<(), TrainError> {
        if self.saved.0 == self.progress.step {
            return Ok(());
        }
        // Weights that an update has just ruined must not replace the last good ones.
        match self.backend.score(&self.latest, Weights::Current) {
            Ok(_) | Err(BackendError::Interrupted) => {}
            Err(error) => return Err(error.into()),
        }
        self.journal.checkpoint(self.backend, &self.progress)?;
        self.method.saved(&self.progress);
        self.saved = (self.progress.step, Instant::now());
        Ok(())
    }
}
