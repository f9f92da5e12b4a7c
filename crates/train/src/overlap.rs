//! GRPO that samples the next step's groups while the backend trains on this step's.
//!
//! Those groups are one update old when they are trained on, which the loss's ratio corrects for. Being
//! further ahead would gain nothing: a step already takes only as long as the slower of the two.
//! They are in no checkpoint, so a resumed run samples them again.

use std::cell::RefCell;
use std::panic::resume_unwind;

use clotho_core::Backend;

use crate::group::Group;
use crate::{Ending, Grpo, Method, Progress, Taught, TrainError};

pub struct Overlapped<'a> {
    grpo: Grpo<'a>,
    /// Nothing is sampled for a step after this one.
    last_step: usize,
    ahead: RefCell<Option<Ahead>>,
}

struct Ahead {
    /// An error waits for its own step, since the one before may have been applied already.
    sampled: Result<(Vec<Group>, Taught), TrainError>,
    /// The items that the run has drawn, with these.
    drawn: usize,
    is_stale: bool,
}

impl<'a> Overlapped<'a> {
    pub fn new(grpo: Grpo<'a>, last_step: usize) -> Self {
        Self { grpo, last_step, ahead: RefCell::default() }
    }
}

impl Method for Overlapped<'_> {
    fn teach(&self, backend: &mut dyn Backend, progress: &mut Progress) -> Result<Taught, TrainError> {
        let grpo = &self.grpo;
        let ((groups, mut taught), is_stale) = match self.ahead.take() {
            Some(Ahead { sampled, drawn, is_stale }) => {
                progress.drawn = drawn;
                (sampled?, is_stale)
            }
            None => (grpo.sample(backend, progress)?, false),
        };
        taught.metrics.others.insert("policy/staleness".into(), is_stale.into());
        let snapshot = if progress.step < self.last_step { backend.snapshot()? } else { None };
        let mut next = Progress { step: progress.step + 1, ..progress.clone() };
        std::thread::scope(|scope| {
            let sampling =
                snapshot.map(|mut it| scope.spawn(move || (grpo.sample(it.as_mut(), &mut next), next.drawn)));
            let taught = grpo.learn(backend, progress, &groups, taught)?;
            let joined = sampling.map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)));
            let is_stale = !taught.data.is_empty();
            self.ahead.replace(joined.map(|(sampled, drawn)| Ahead { sampled, drawn, is_stale }));
            Ok(taught)
        })
    }

    fn verdict(&self, progress: &Progress) -> Result<Ending, TrainError> {
        self.grpo.verdict(progress)
    }
}
