//! A policy that times its replies.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use clotho_core::{Policy, PolicyError, Reply, ReplyRequest};

use crate::lock;

/// How long each reply was waited for, in seconds.
#[derive(Clone, Default)]
pub(super) struct Waits(Arc<Mutex<Vec<f64>>>);

pub(super) struct Metered<P: ?Sized> {
    pub waits: Waits,
    pub policy: Box<P>,
}

impl<P: Policy + ?Sized> Policy for Metered<P> {
    fn reply(&mut self, requests: &[ReplyRequest<'_>]) -> Result<Vec<Reply>, PolicyError> {
        let asked = Instant::now();
        let replies = self.policy.reply(requests)?;
        let waited = std::iter::repeat_n(asked.elapsed().as_secs_f64(), replies.len());
        lock(&self.waits.0).extend(waited);
        Ok(replies)
    }

    fn fork(&self) -> Option<Box<dyn Policy + Send>> {
        Some(Box::new(Metered { waits: self.waits.clone(), policy: self.policy.fork()? }))
    }
}

impl Waits {
    pub fn median(&self) -> Option<f64> {
        let mut waits = lock(&self.0);
        waits.sort_by(f64::total_cmp);
        waits.get(waits.len() / 2).copied()
    }
}
