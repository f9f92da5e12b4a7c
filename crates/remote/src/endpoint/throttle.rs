//! How many requests an endpoint is sent at once.
//!
//! There is no limit until the server complains. From then on it moves as TCP's window does: it halves at
//! a complaint, and grows with each answer. `Retry-After` holds back every request, not only the refused one.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use clotho_core::Interrupt;

use crate::retry::{Interrupted, POLL};

/// What an answer adds to a wide window. One request more for each round would take too long to recover.
const LEAST_GROWTH: f64 = 0.05;

#[derive(Default)]
pub(super) struct Throttle {
    state: Mutex<State>,
    freed: Condvar,
}

#[derive(Default)]
struct State {
    flying: usize,
    window: Option<f64>,
    /// How often it has halved. Requests that were sent together are refused together, which counts once.
    cuts: u64,
    held_until: Option<Instant>,
}

/// A request's place, until it is dropped.
pub(super) struct Pass<'a> {
    throttle: &'a Throttle,
    cuts: u64,
}

/// How far the server has slowed us down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pace {
    /// Requests at once, if it has ever complained.
    pub limit: Option<usize>,
    /// What is left of the wait that it asked for.
    pub held: Duration,
}

impl Throttle {
    pub fn admit(&self, interrupt: &Interrupt) -> Result<Pass<'_>, Interrupted> {
        let mut state = self.state();
        while !interrupt.is_raised() {
            let Pace { limit, held } = state.pace();
            if held.is_zero() && limit.is_none_or(|limit| state.flying < limit) {
                state.flying += 1;
                return Ok(Pass { throttle: self, cuts: state.cuts });
            }
            state = self.freed.wait_timeout(state, POLL).unwrap_or_else(PoisonError::into_inner).0;
        }
        Err(Interrupted)
    }

    pub fn pace(&self) -> Pace {
        self.state().pace()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn pace(&self) -> Pace {
        let held = self.held_until.map(|until| until.saturating_duration_since(Instant::now()));
        Pace { limit: self.window.map(|window| window as usize), held: held.unwrap_or_default() }
    }
}

impl Pass<'_> {
    pub fn widen(&self) {
        let mut state = self.throttle.state();
        state.window = state.window.map(|window| window + window.recip().max(LEAST_GROWTH));
    }

    pub fn narrow(&self) {
        let mut state = self.throttle.state();
        if state.cuts == self.cuts {
            let used = state.window.unwrap_or(f64::INFINITY).min(state.flying as f64);
            (state.window, state.cuts) = (Some((used / 2.0).max(1.0)), self.cuts + 1);
        }
    }

    pub fn hold(&self, wait: Duration) {
        let mut state = self.throttle.state();
        state.held_until = state.held_until.max(Some(Instant::now() + wait));
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        self.throttle.state().flying -= 1;
        self.throttle.freed.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admit(throttle: &Throttle, count: usize) -> Vec<Pass<'_>> {
        Vec::from_iter((0..count).map(|_| throttle.admit(&Interrupt::default()).ok().unwrap()))
    }

    #[test]
    fn a_burst_of_refusals_halves_the_window_once_and_answers_widen_it_again() {
        let throttle = Throttle::default();
        admit(&throttle, 16).iter().for_each(Pass::narrow);
        assert_eq!(throttle.pace().limit, Some(8));
        for halved in [4, 2, 1, 1] {
            admit(&throttle, throttle.pace().limit.unwrap()).iter().for_each(Pass::narrow);
            assert_eq!(throttle.pace().limit, Some(halved));
        }
        (0..130).for_each(|_| admit(&throttle, 1)[0].widen());
        assert_eq!(throttle.pace().limit, Some(16));
    }

    #[test]
    fn a_shorter_wait_does_not_end_a_longer_one_and_an_interrupt_does() {
        let (throttle, interrupt) = (Throttle::default(), Interrupt::default());
        for (pass, seconds) in admit(&throttle, 2).iter().zip([3600, 0]) {
            pass.hold(Duration::from_secs(seconds));
        }
        assert!(throttle.pace().held > Duration::from_secs(1800));
        std::thread::scope(|scope| {
            let waiting = scope.spawn(|| throttle.admit(&interrupt).is_err());
            interrupt.raise();
            assert!(waiting.join().unwrap());
        });
    }
}
