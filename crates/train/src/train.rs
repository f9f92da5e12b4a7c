//! The training loop.
//!
//! A step is a function of the weights, the optimiser's state and [`Progress`], and a checkpoint
//! holds exactly those. So a resumed run repeats a straight one.

use std::time::{Duration, Instant};

use clotho_core::{Adam, Backend, BackendError, Datum, Interrupt, Weights};
use serde::{Deserialize, Serialize};

use crate::stall::Stall;
use crate::{Grpo, Metrics, TrainError};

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
    drawn: usize,
    stall: Stall,
}

/// Where a run is written down.
pub trait Journal {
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
    grpo: &Grpo<'_>,
    schedule: &Schedule,
    progress: Progress,
    journal: &mut dyn Journal,
) -> Result<Ending, TrainError> {
    let saved = (progress.step, Instant::now());
    let mut training =
        Loop { backend, grpo, schedule, journal, progress, saved, latest: Vec::new(), attempting: 0 };
    training.run().map_err(|error| match error {
        TrainError::Backend(BackendError::NotFinite(what)) => {
            TrainError::Diverged { what, step: training.attempting }
        }
        other => other,
    })
}

struct Loop<'a> {
    backend: &'a mut dyn Backend,
    grpo: &'a Grpo<'a>,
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
        let ending = if is_stalled {
            stall.verdict(self.grpo.settings.limits.max_tokens)
        } else {
            Ok(Ending::Finished)
        };
        if ending.is_ok() || stall.has_taught {
            self.checkpoint()?;
        }
        ending
    }

    /// Sample, score, weigh, step. `progress` moves only once all of it has happened.
    fn step(&mut self) -> Result<(), TrainError> {
        if self.schedule.interrupt.is_raised() {
            return Err(BackendError::Interrupted.into());
        }
        let (step, started) = (self.progress.step + 1, Instant::now());
        self.attempting = step;
        let groups = self.grpo.gather(self.backend, step, self.progress.drawn)?;
        let mut metrics = Metrics::of_sampling(step, &groups, self.schedule.adam.learning_rate);

        let lesson = self.grpo.lesson(self.backend, &groups)?;
        if !lesson.data.is_empty() {
            let scored = self.backend.forward_backward(&lesson.data, &lesson)?;
            if !scored.iter().all(|scored| scored.loss.is_finite()) {
                return Err(BackendError::NotFinite("the loss").into());
            }
            let gradient_norm = self.backend.step(&self.schedule.adam)?;
            metrics.add_update(&lesson, &scored, gradient_norm);
            self.latest = lesson.data;
        }

        self.progress.step = step;
        self.progress.drawn += groups.len();
        self.progress.stall.observe(&groups, &self.grpo.settings);
        metrics.add_time(started.elapsed());
        self.journal.record(&metrics)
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
        self.saved = (self.progress.step, Instant::now());
        Ok(())
    }
}
