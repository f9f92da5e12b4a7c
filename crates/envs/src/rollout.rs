//! The one way from items to scored episodes, for training and evaluation alike.
//!
//! The caller's thread owns the policy, and asks it for the next turn of every rollout that is ready.
//! Tools and rewards run on other threads meanwhile. Each turn has its own seed, and a sample depends on
//! its request alone, so the result does not depend on who was ready when.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use clotho_agent::{Ending, Episode, Next, Workspace};
use clotho_core::{BackendError, Interrupt, Policy, PolicyError, Reply, ReplyRequest, Rng};

use crate::{Environment, Grade, Item, RewardError};

/// How long a batch waits for one more rollout's tools. A larger batch is sampled much faster.
const LINGER: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug)]
pub struct Attempt<'a> {
    pub item: &'a Item,
    pub seed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    /// For each turn.
    pub max_tokens: usize,
    /// For a whole conversation.
    pub max_length: usize,
    pub temperature: f32,
    /// Rollouts under way at once.
    pub concurrency: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rollout {
    pub episode: Episode,
    /// For the episode as it stands, even if cut off: the trainer decides what truncation costs.
    /// Always finite.
    pub grade: Result<Grade, RewardError>,
}

impl Limits {
    pub fn new(max_tokens: usize, temperature: f32) -> Self {
        Self { max_tokens, max_length: usize::MAX, temperature, concurrency: 256 }
    }
}

impl Rollout {
    pub fn reward(&self) -> Option<f32> {
        self.grade.as_ref().ok().map(|grade| grade.total)
    }

    pub fn is_truncated(&self) -> bool {
        self.episode.next == Next::Ended(Ending::CutOff)
    }

    pub fn is_success(&self) -> bool {
        !self.is_truncated() && self.grade.as_ref().is_ok_and(|grade| grade.success)
    }
}

/// One rollout for each attempt, in order. One whose prompt is refused, or whose sandbox or reward
/// fails, comes back unscored. A failure of the policy itself ends them all.
pub fn roll_out(
    policy: &mut dyn Policy,
    env: &dyn Environment,
    attempts: &[Attempt],
    limits: Limits,
) -> Result<Vec<Rollout>, BackendError> {
    let abandoned = Interrupt::default();
    let begin = |(index, attempt)| Job::new(index, attempt, env, limits, &abandoned);
    let mut waiting = attempts.iter().copied().enumerate().map(begin);
    let mut rollouts = Vec::from_iter(attempts.iter().map(|_| None));
    std::thread::scope(|scope| {
        let (sender, returning) = mpsc::channel();
        let (mut ready, mut away, is_batched) = (Vec::<Job>::new(), 0, policy.fork().is_none());
        let mut run = || loop {
            ready.extend(waiting.by_ref().take(limits.concurrency.max(1) - away - ready.len()));
            if ready.is_empty() && away == 0 {
                return Ok(());
            }
            if is_batched {
                ready.sort_by_key(|job| job.index);
                ask(policy, &mut ready)?;
            }
            for job in ready.drain(..) {
                let (own, sender) = (policy.fork(), sender.clone());
                let work = move || _ = sender.send(catch_unwind(AssertUnwindSafe(|| job.advance(own))));
                std::thread::Builder::new().spawn_scoped(scope, work).map_err(|error| {
                    BackendError::Failed(
                        format!("cannot start a thread: {error}; lower --concurrency").into(),
                    )
                })?;
                away += 1;
            }
            for back in gather(&returning, away, is_batched) {
                away -= 1;
                match back.unwrap_or_else(|panic| resume_unwind(panic))? {
                    Back::Ready(job) => ready.push(*job),
                    Back::Scored(index, rollout) => rollouts[index] = Some(rollout),
                }
            }
        };
        run().inspect_err(|_: &BackendError| abandoned.raise())
    })?;
    let mut rollouts = Vec::from_iter(rollouts.into_iter().flatten());
    env.review(&Vec::from_iter(attempts.iter().map(|attempt| attempt.item)), &mut rollouts);
    for (Attempt { item, .. }, rollout) in attempts.iter().zip(&mut rollouts) {
        if let Some(reward) = rollout.reward().filter(|reward| !reward.is_finite()) {
            rollout.grade = Err(RewardError(format!("the reward for {} is {reward}", item.origin)));
        }
    }
    Ok(rollouts)
}

/// Waits for one of those that are away, and for as many more as come soon after.
fn gather<T>(returning: &Receiver<T>, away: usize, lingers: bool) -> impl Iterator<Item = T> {
    let patience = if lingers { LINGER } else { Duration::ZERO };
    (0..away).map_while(
        move |nth| if nth == 0 { returning.recv().ok() } else { returning.recv_timeout(patience).ok() },
    )
}

/// Gives each job its next reply, or the reason why it can have none.
fn ask(policy: &mut dyn Policy, jobs: &mut [Job]) -> Result<(), BackendError> {
    loop {
        let mut asking = Vec::from_iter(jobs.iter_mut().filter(|job| job.failure.is_none()));
        if asking.is_empty() {
            return Ok(());
        }
        match policy.reply(&Vec::from_iter(asking.iter().map(|job| job.request()))) {
            Ok(replies) => {
                asking.into_iter().zip(replies).for_each(|(job, reply)| job.take(reply));
                return Ok(());
            }
            Err(PolicyError::Prompt { index, reason }) => asking[index].failure = Some(reason),
            Err(PolicyError::Backend(error)) => return Err(error),
        }
    }
}

/// A rollout under way.
struct Job<'a> {
    index: usize,
    attempt: Attempt<'a>,
    env: &'a dyn Environment,
    limits: Limits,
    abandoned: &'a Interrupt,
    episode: Episode,
    workspace: Workspace<'a>,
    failure: Option<String>,
}

enum Back<'a> {
    Ready(Box<Job<'a>>),
    Scored(usize, Rollout),
}

impl<'a> Job<'a> {
    fn new(
        index: usize,
        attempt: Attempt<'a>,
        env: &'a dyn Environment,
        limits: Limits,
        abandoned: &'a Interrupt,
    ) -> Self {
        let (episode, workspace) = attempt.item.begin(env.agent(attempt.item));
        Self { index, attempt, env, limits, abandoned, episode, workspace, failure: None }
    }

    fn request(&self) -> ReplyRequest<'_> {
        let Limits { max_tokens, max_length, temperature, .. } = self.limits;
        let seed = match self.episode.replies.len() {
            0 => self.attempt.seed,
            turn => Rng::at(&[self.attempt.seed, turn as u64]).next_u64(),
        };
        ReplyRequest { max_length, temperature, seed, ..self.episode.request(max_tokens) }
    }

    fn take(&mut self, reply: Reply) {
        self.episode.take(reply, self.workspace.agent);
    }

    /// Goes as far as it can alone: with a policy of its own, to the end.
    fn advance(mut self, mut policy: Option<Box<dyn Policy + Send>>) -> Result<Back<'a>, BackendError> {
        let item = self.attempt.item;
        let grade = loop {
            if self.abandoned.is_raised() {
                return Err(BackendError::Interrupted);
            } else if let Some(failure) = &self.failure {
                break Err(RewardError(format!("{}: {failure}", item.origin)));
            }
            match (self.episode.next, &mut policy) {
                (Next::Ask, None) => return Ok(Back::Ready(Box::new(self))),
                (Next::Ask, Some(policy)) => ask(policy.as_mut(), std::slice::from_mut(&mut self))?,
                (Next::Act, _) => {
                    self.failure = self.episode.act(&self.workspace).err().map(|it| it.to_string())
                }
                (Next::Ended(_), _) => break self.env.reward(item, &self.episode, &self.workspace),
            }
        };
        Ok(Back::Scored(self.index, Rollout { episode: self.episode, grade }))
    }
}

#[cfg(test)]
mod tests;
