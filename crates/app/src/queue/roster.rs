//! The environments: who they are, what they are owed, and what they are told. Asking how things stand
//! is an environment's heartbeat, and one that has stopped holds up no batch.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Instant;

use clotho_remote::atropos::{Admission, Applicant, Standing};
use clotho_store::Place;
use serde::{Deserialize, Serialize};

use super::cut::Quota;
use super::{Change, Queue, Refusal, State};

/// Keeps an environment's requests from being throttled to none.
const LEAST_WEIGHT: f64 = 0.01;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Member {
    pub name: String,
    pub applicant: Applicant,
    pub is_connected: bool,
}

/// How things stand. The counts are of groups.
#[derive(Debug, Serialize)]
pub struct Report {
    pub path: PathBuf,
    pub run_id: Option<String>,
    pub step: usize,
    pub acknowledged: usize,
    pub queued: usize,
    pub buffered: usize,
    pub lent: usize,
    pub bytes: u64,
    pub max_bytes: u64,
    /// Why the trainer last got no batch, unless it has had one since.
    pub stall: Option<String>,
    pub environments: Vec<Seen>,
}

#[derive(Debug, Serialize)]
pub struct Seen {
    pub env_id: usize,
    pub name: String,
    /// `connected`, `silent` or `disconnected`.
    pub status: &'static str,
    pub queued: usize,
}

impl Queue {
    /// `None` until a trainer has asked for a batch.
    pub fn enrol(&self, applicant: Applicant) -> Result<Option<Admission>, Refusal> {
        let mut state = self.state();
        let mut ledger = state.ledger.clone();
        let Some(trainer) = ledger.trainer.clone().filter(|_| state.has_started && !ledger.is_finished)
        else {
            return Ok(None);
        };
        // An environment finds its checkpoints by this name, so one that starts again should get the same.
        let is_free = |name: &String| {
            ledger.members.iter().all(|(&id, it)| it.name != *name || self.is_silent(&state, id))
        };
        let mut names = (0..=ledger.members.len()).map(|nth| format!("{}_{nth}", applicant.desired_name));
        let (name, env_id) = (names.find(is_free).unwrap_or_default(), ledger.next_env);
        // It looks for a checkpoint of the very step that it is told, and saves them only at the interval.
        let interval =
            usize::try_from(trainer.save_checkpoint_interval).ok().filter(|_| trainer.run_id.is_some());
        let admission = Admission {
            env_id,
            wandb_name: name.clone(),
            checkpoint_dir: trainer.checkpoint_dir,
            starting_step: ledger.step - ledger.step.checked_rem(interval.unwrap_or(0)).unwrap_or(0),
            checkpoint_interval: trainer.save_checkpoint_interval,
            num_steps: trainer.num_steps,
        };
        let news = format!("{name} has joined, with groups of {}", applicant.group_size);
        ledger.members.values_mut().filter(|it| it.name == name).for_each(|it| it.is_connected = false);
        ledger.members.insert(env_id, Member { name, applicant, is_connected: true });
        ledger.next_env += 1;
        self.apply(&mut state, Change { ledger: Some(ledger), ..Change::default() })?;
        state.heard.insert(env_id, Instant::now());
        self.voice.notice(&news);
        Ok(Some(admission))
    }

    /// Its groups are still served.
    pub fn disconnect(&self, env_id: i64) -> Result<(), Refusal> {
        let mut state = self.state();
        let ((id, member), mut ledger) = (state.member(env_id)?, state.ledger.clone());
        ledger.members.insert(id, Member { is_connected: false, ..member.clone() });
        Ok(self.apply(&mut state, Change { ledger: Some(ledger), ..Change::default() })?)
    }

    pub fn standing(&self, env_id: i64) -> Result<Standing, Refusal> {
        let mut state = self.state();
        let (id, asker) = state.member(env_id).map(|(id, member)| (id, member.applicant.clone()))?;
        state.heard.insert(id, Instant::now());
        let (queue, quotas) = (state.at(Place::Queued), self.quotas(&state));
        let largest = queue.iter().map(|slip| slip.sequences).max().unwrap_or(1);
        let mut sequences = HashMap::new();
        queue.iter().for_each(|slip| *sequences.entry(slip.env).or_insert(0) += slip.sequences);
        let own = sequences.remove(&Some(id)).unwrap_or(0);
        // What others have queued competes with the asker's only beyond their own shares.
        let spare = |(env, queued): (Option<usize>, usize)| {
            let quota = quotas.iter().find(|quota| Some(quota.env) == env).map_or(0, |quota| quota.sequences);
            queued.next_multiple_of(largest).saturating_sub(quota)
        };
        let others: usize = sequences.into_iter().filter(|_| largest > 1).map(spare).sum();

        let active = || self.active(&state).map(|(_, member)| &member.applicant);
        let load = |it: &Applicant| it.max_token_length as f64 * it.weight.max(0.0);
        let weight = Some(load(&asker) / active().map(load).sum::<f64>()).filter(|weight| weight.is_finite());
        let Some(trainer) = &state.ledger.trainer else { return Err(unknown(env_id)) };
        // Environments stop only once the step is beyond their last.
        let beyond = state.ledger.step.max(trainer.num_steps.max(0) as usize) + 1;
        Ok(Standing {
            current_step: if state.ledger.is_finished { beyond } else { state.ledger.step },
            queue_size: (own + others) / asker.group_size,
            unallocated_fraction: 1.0
                - active().filter_map(|it| it.min_batch_allocation).sum::<f64>().min(1.0),
            self_queue_size: own / asker.group_size,
            max_group_size: largest,
            env_weight: weight.unwrap_or(1.0 / active().count().max(1) as f64).max(LEAST_WEIGHT),
            run_id: trainer.run_id.clone(),
        })
    }

    pub fn report(&self) -> Report {
        let state = self.state();
        let (queue, buffered) = (state.at(Place::Queued), state.at(Place::Buffered).len());
        let seen = |(&env_id, member): (&usize, &Member)| Seen {
            env_id,
            name: member.name.clone(),
            status: match (member.is_connected, self.is_silent(&state, env_id)) {
                (false, _) => "disconnected",
                (_, true) => "silent",
                _ => "connected",
            },
            queued: queue.iter().filter(|slip| slip.env == Some(env_id)).count(),
        };
        Report {
            path: self.dir.clone(),
            run_id: state.ledger.trainer.as_ref().and_then(|trainer| trainer.run_id.clone()),
            step: state.ledger.step,
            acknowledged: state.ledger.acknowledged,
            queued: queue.len(),
            buffered,
            lent: state.slips.len() - queue.len() - buffered,
            bytes: state.bytes,
            max_bytes: self.limits.bytes,
            stall: state.stall.as_ref().map(|(why, _)| why.clone()),
            environments: state.ledger.members.iter().map(seen).collect(),
        }
    }

    pub(super) fn quotas(&self, state: &State) -> Vec<Quota> {
        let batch = state.ledger.trainer.as_ref().map_or(0, |trainer| trainer.batch_size) as f64;
        let quota = |(env, member): (usize, &Member)| {
            Some(Quota { env, sequences: (batch * member.applicant.min_batch_allocation?) as usize })
        };
        self.active(state).filter_map(quota).collect()
    }

    pub(super) fn is_silent(&self, state: &State, id: usize) -> bool {
        state.heard.get(&id).is_none_or(|heard| heard.elapsed() > self.limits.patience)
    }

    fn active<'a>(&'a self, state: &'a State) -> impl Iterator<Item = (usize, &'a Member)> {
        let members = state.ledger.members.iter().map(|(&id, member)| (id, member));
        members.filter(|(id, member)| member.is_connected && !self.is_silent(state, *id))
    }
}

impl State {
    pub(super) fn member(&self, env_id: i64) -> Result<(usize, &Member), Refusal> {
        let id = usize::try_from(env_id).ok();
        id.and_then(|id| Some((id, self.ledger.members.get(&id)?))).ok_or_else(|| unknown(env_id))
    }
}

fn unknown(env_id: i64) -> Refusal {
    Refusal::Unknown(format!("There is no environment {env_id}; call /register-env first"))
}
