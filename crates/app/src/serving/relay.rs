//! Tokens from a Tinker server. It does not stream, so each reply arrives whole.

use std::collections::HashMap;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use clotho_core::{BackendError, Interrupt, Sample};
use clotho_engine::{Drawn, Failure, Request};
use clotho_remote::tinker::{Sampler, Tinker, TinkerError};

use super::worker::Source;
use crate::{AppError, Result};

/// How long new orders may go unnoticed while others are away.
const TICK: Duration = Duration::from_millis(20);

type Arrival = (usize, Result<Sample, TinkerError>);

pub(super) struct Relay {
    backend: Tinker,
    sampler: Sampler,
    /// The server has forgotten the sampler, so the next order makes another.
    is_lost: bool,
    /// Each with the flag that ends its wait.
    away: HashMap<usize, Interrupt>,
    arrivals: (Sender<Arrival>, Receiver<Arrival>),
}

impl Relay {
    pub fn new(mut backend: Tinker) -> Result<Self> {
        let sampler = backend.sampler()?;
        Ok(Self { backend, sampler, is_lost: false, away: HashMap::new(), arrivals: mpsc::channel() })
    }
}

impl Source for Relay {
    fn start(&mut self, id: usize, Request { sample, nucleus, .. }: Request) -> Result<()> {
        if self.is_lost {
            self.backend = self.backend.reopened()?;
            (self.sampler, self.is_lost) = (self.backend.sampler()?, false);
        }
        let (sampler, sender, ended) = (self.sampler.clone(), self.arrivals.0.clone(), Interrupt::default());
        self.away.insert(id, ended.clone());
        let wait =
            move || _ = sender.send((id, sampler.sample(&sample, (nucleus.top_k, nucleus.top_p), &ended)));
        let thread = std::thread::Builder::new().spawn(wait);
        thread.map(drop).map_err(|error| AppError::Failed(format!("cannot start a thread: {error}")))
    }

    fn end(&mut self, id: usize) {
        self.away.remove(&id).inspect(|ended| ended.raise());
    }

    fn tick(&mut self) -> Result<Vec<Drawn>, Failure> {
        let arrival = self.arrivals.1.recv_timeout(TICK).ok();
        let Some((id, sample)) = arrival.filter(|(id, _)| self.away.remove(id).is_some()) else {
            return Ok(Vec::new());
        };
        let sample = sample.map_err(BackendError::from).and_then(|sample| match sample.tokens.len() {
            0 => Err(BackendError::Failed("the Tinker server drew no token".into())),
            _ => Ok(sample),
        });
        self.is_lost |= matches!(sample, Err(BackendError::Lost(_)));
        let Sample { tokens, stop } = sample.map_err(|error| Failure { ids: vec![id], error })?;
        let drawn = tokens.iter().enumerate().map(|(nth, &token)| Drawn {
            id,
            token,
            top: Vec::new(),
            stop: (nth + 1 == tokens.len()).then_some(stop),
            cached: 0,
        });
        Ok(drawn.collect())
    }
}
