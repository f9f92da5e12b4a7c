//! A model's thread. Requests are carried out by their numbers, and not as they arrive: the SDK sends the
//! first chunk of a batch last, and the step that follows without waiting for any of them.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use super::futures::{Outcome, Promise};
use super::learner::Learner;
use crate::{AppError, Result};

/// How long a missing number is waited for. A request that its client gave up on leaves such a gap.
const GAP: Duration = Duration::from_secs(60);

type Work = Box<dyn FnOnce(&mut Learner) -> Result<Outcome> + Send>;

/// When this is dropped, the thread finishes what it can and ends.
pub(super) struct Queue(Sender<(Option<u64>, (Promise, Work))>);

impl Queue {
    pub fn start(mut learner: Learner) -> Result<Self> {
        let (sender, inbox) = mpsc::channel::<(_, (Promise, Work))>();
        let thread = std::thread::Builder::new()
            .name("learner".into())
            .spawn(move || in_order(&inbox, GAP, |(promise, work)| promise.settle(work(&mut learner))));
        thread.map_err(|error| AppError::Failed(format!("cannot start a model's thread: {error}")))?;
        Ok(Self(sender))
    }

    /// Work without a number is done as it comes.
    pub fn push(
        &self,
        number: Option<u64>,
        promise: Promise,
        work: impl FnOnce(&mut Learner) -> Result<Outcome> + Send + 'static,
    ) {
        _ = self.0.send((number, (promise, Box::new(work))));
    }
}

/// A job whose turn has passed is dropped.
fn in_order<T>(inbox: &Receiver<(Option<u64>, T)>, gap: Duration, mut run: impl FnMut(T)) {
    let (mut next, mut early) = (1, BTreeMap::new());
    loop {
        match inbox.recv_timeout(gap) {
            Ok((None, job)) => run(job),
            Ok((Some(number), job)) => early.extend((number >= next).then_some((number, job))),
            Err(RecvTimeoutError::Timeout) => next = early.keys().next().copied().unwrap_or(next),
            Err(RecvTimeoutError::Disconnected) => return,
        }
        while let Some(job) = early.remove(&next) {
            run(job);
            next = next.saturating_add(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jobs_run_by_number_once_each_and_a_gap_is_given_up_on() {
        let ((sender, inbox), mut done) = (mpsc::channel(), Vec::new());
        [3, 2, 1, 2, 6, 5].into_iter().for_each(|number| sender.send((Some(number), number)).unwrap());
        let mut sender = Some(sender);
        in_order(&inbox, Duration::from_millis(1), |job| {
            done.push(job);
            sender.take_if(|_| job == 6);
        });
        assert_eq!(done, [1, 2, 3, 5, 6]);
    }
}
