//! The one way from items to scored episodes, for training, evaluation and batches alike.
//!
//! The caller's thread owns the policy, and asks it for the next turn of every rollout that is ready.
//! Tools and rewards run on other threads meanwhile. A policy that forks, as an endpoint does, is asked by
//! each rollout's own thread instead. Each turn has its own seed, and a sample depends on its request
//! alone, so the result does not depend on who was ready when.

mod stream;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::OnceLock;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use clotho_agent::{Agent, Ending, Episode, Next, Workspace};
use clotho_core::{BackendError, Interrupt, Policy, PolicyError, Reply, ReplyRequest, Rng};

pub use self::stream::{Group, stream};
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
    // The attempts at one item stand side by side, and get the same toolsets.
    let groups = attempts.chunk_by(|a, b| std::ptr::eq(a.item, b.item));
    let drawn = groups.flat_map(|group| {
        let agent = env.agent(group[0].item).drawn(group[0].seed);
        group.iter().map(move |attempt| (attempt, agent))
    });
    let starts = drawn.enumerate().map(|(index, (&Attempt { item, seed }, agent))| Start {
        task: Nth(index, item),
        seed,
        agent,
    });
    let slots = Vec::from_iter(attempts.iter().map(|_| OnceLock::new()));
    drive(policy, env, starts, limits, &|Nth(index, _), rollout| _ = slots[index].set(rollout))?;
    let mut rollouts = Vec::from_iter(slots.into_iter().filter_map(OnceLock::into_inner));
    review(env, &Vec::from_iter(attempts.iter().map(|attempt| attempt.item)), &mut rollouts);
    Ok(rollouts)
}

/// A rollout that is yet to begin. `task` has its item, and tells the caller which one it is.
struct Start<'a, T> {
    task: T,
    seed: u64,
    agent: &'a Agent,
}

struct Nth<'a>(usize, &'a Item);

impl AsRef<Item> for Nth<'_> {
    fn as_ref(&self) -> &Item {
        self.1
    }
}

/// Takes from `starts` whenever there is room. Each rollout is given to `land` on a thread of its own.
fn drive<'a, T: AsRef<Item> + Send>(
    policy: &mut dyn Policy,
    env: &'a dyn Environment,
    starts: impl Iterator<Item = Start<'a, T>>,
    limits: Limits,
    land: &(dyn Fn(T, Rollout) + Sync),
) -> Result<(), BackendError> {
    let abandoned = Interrupt::default();
    let begin = |(index, start)| Job::new(index, start, env, limits, &abandoned);
    let mut waiting = starts.enumerate().map(begin).fuse();
    std::thread::scope(|scope| {
        let (sender, returning) = mpsc::channel();
        let (mut ready, mut away, is_batched) = (Vec::<Job<T>>::new(), 0, policy.fork().is_none());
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
                let work = move || _ = sender.send(catch_unwind(AssertUnwindSafe(|| job.advance(own, land))));
                std::thread::Builder::new().spawn_scoped(scope, work).map_err(|error| {
                    BackendError::Failed(
                        format!("cannot start a thread: {error}; lower --concurrency").into(),
                    )
                })?;
                away += 1;
            }
            for back in gather(&returning, away, is_batched) {
                away -= 1;
                ready.extend(back.unwrap_or_else(|panic| resume_unwind(panic))?);
            }
        };
        run().inspect_err(|_: &BackendError| abandoned.raise())
    })
}

/// Completes the grades. `items` has one for each rollout.
fn review(env: &dyn Environment, items: &[&Item], rollouts: &mut [Rollout]) {
    env.review(items, rollouts);
    for (item, rollout) in items.iter().zip(rollouts) {
        if let Some(reward) = rollout.reward().filter(|reward| !reward.is_finite()) {
            rollout.grade = Err(RewardError(format!("the reward for {} is {reward}", item.origin)));
        }
    }
}

/// Waits for one of those that are away, and for as many more as come soon after.
fn gather<T>(returning: &Receiver<T>, away: usize, lingers: bool) -> impl Iterator<Item = T> {
    let patience = if lingers { LINGER } else { Duration::ZERO };
    (0..away).map_while(
        move |nth| if nth == 0 { returning.recv().ok() } else { returning.recv_timeout(patience).ok() },
    )
}

/// Gives each job its next reply, or the reason why it can have none.
fn ask<T: AsRef<Item>>(policy: &mut dyn Policy, jobs: &mut [Job<T>]) -> Result<(), BackendError> {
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
struct Job<'a, T> {
    index: usize,
    task: T,
    seed: u64,
    env: &'a dyn Environment,
    limits: Limits,
    abandoned: &'a Interrupt,
    episode: Episode,
    workspace: Workspace<'a>,
    failure: Option<String>,
}

impl<'a, T: AsRef<Item>> Job<'a, T> {
    fn new(
        index: usize,
        Start { task, seed, agent }: Start<'a, T>,
        env: &'a dyn Environment,
        limits: Limits,
        abandoned: &'a Interrupt,
    ) -> Self {
        let (episode, workspace) = task.as_ref().begin(agent);
        Self { index, task, seed, env, limits, abandoned, episode, workspace, failure: None }
    }

    fn request(&self) -> ReplyRequest<'_> {
        let Limits { max_tokens, max_length, temperature, .. } = self.limits;
        let seed = match self.episode.replies.len() {
            0 => self.seed,
            turn => Rng::at(&[self.seed, turn as u64]).next_u64(),
        };
        ReplyRequest { max_length, temperature, seed, ..self.episode.request(max_tokens) }
    }

    fn take(&mut self, reply: Reply) {
        self.episode.take(reply, self.workspace.agent);
    }

    /// Goes as far as it can alone: with a policy of its own, to the end. It comes back if it needs a reply.
    fn advance(
        mut self,
        mut policy: Option<Box<dyn Policy + Send>>,
        land: &dyn Fn(T, Rollout),
    ) -> Result<Option<Self>, BackendError> {
        let grade = loop {
            let item = self.task.as_ref();
            if self.abandoned.is_raised() {
                return Err(BackendError::Interrupted);
            } else if let Some(failure) = &self.failure {
                break Err(RewardError(format!("{}: {failure}", item.origin)));
            }
            match (self.episode.next, &mut policy) {
                (Next::Ask, None) => return Ok(Some(self)),
                (Next::Ask, Some(policy)) => ask(policy.as_mut(), std::slice::from_mut(&mut self))?,
                (Next::Act, _) => {
                    self.failure = self.episode.act(&self.workspace).err().map(|it| it.to_string())
                }
                (Next::Ended(_), _) => break self.env.reward(item, &self.episode, &self.workspace),
            }
        };
        drop(self.workspace);
        land(self.task, Rollout { episode: self.episode, grade });
        Ok(None)
    }
}

#[cfg(test)]
mod tests;
