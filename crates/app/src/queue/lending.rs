//! The trainer's side. One that names its run is lent each batch, and gets the same one whenever it asks
//! for that step, until a checkpoint covers it. Any other is given each batch once.

use std::time::Instant;

use clotho_remote::atropos::{Claim, Trainer};
use clotho_store::{Place, Slip};

use super::cut::{Lack, cut, total};
use super::{Change, Ledger, Queue, Refusal, State, append};
use crate::task::count;

pub enum Batch {
    NoTrainer,
    /// Why there is none.
    Wanting(String),
    Cut {
        /// The JSON of a list.
        groups: Vec<u8>,
        /// For each group: its policy version, and its environment's name.
        versions: Vec<Option<usize>>,
        envs: Vec<Option<String>>,
    },
}

impl Queue {
    /// The latest trainer to register is the one that is served.
    pub fn register(&self, trainer: Trainer) -> Result<(), Refusal> {
        let mut state = self.state();
        let (mut ledger, mut change, start) =
            (state.ledger.clone(), Change::default(), trainer.starting_step);
        let earlier = ledger.trainer.replace(trainer.clone());
        let earlier_run = earlier.as_ref().and_then(|earlier| earlier.run_id.as_ref());
        let is_another_run = earlier_run.is_some() && earlier_run != trainer.run_id.as_ref();
        if earlier.as_ref() == Some(&trainer) && earlier_run.is_none() {
            // Each rank of a trainer registers.
            return Ok(());
        } else if is_another_run {
            // Another policy sampled them, perhaps with another tokenizer.
            change.removed.extend(state.slips.keys());
            ledger.members.retain(|&id, _| !self.is_silent(&state, id));
            ledger.step = start;
        } else if earlier_run.is_some() && start >= ledger.acknowledged {
            change.removed.extend(covered(&state, start));
            ledger.step = ledger.step.max(start);
        } else {
            // The batches just after `start` are gone, so later ones can no longer keep their steps.
            let lent = state.slips.values().filter(|slip| matches!(slip.place, Place::Lent(_)));
            change.slips.extend(lent.map(|&slip| Slip { place: Place::Queued, ..slip }));
            ledger.step = start;
        }
        let (dropped, replayed) = (change.removed.len(), ledger.step - start);
        change.ledger = Some(Ledger { acknowledged: start, is_finished: false, ..ledger });
        self.apply(&mut state, change)?;

        let who = trainer.run_id.as_ref().map_or("A trainer".into(), |run| format!("Run {run}"));
        let again =
            if replayed > 0 { format!(", and {} to take again", count(replayed, "step")) } else { "".into() };
        self.voice
            .notice(&format!("{who} starts at step {start}, with batches of {}{again}", trainer.batch_size));
        if let Some(run) = earlier_run.filter(|_| is_another_run && dropped > 0) {
            state.latest = None;
            self.voice.warn(&format!("dropped {} that run {run} left", count(dropped, "group")));
        }
        state.version = trainer.run_id.is_some().then_some(start);
        Ok(())
    }

    pub fn batch(&self, claim: Option<&Claim>) -> Result<Batch, Refusal> {
        let mut state = self.state();
        let Some(size) = state.ledger.trainer.as_ref().map(|trainer| trainer.batch_size) else {
            return Ok(Batch::NoTrainer);
        };
        check_run(&state, claim)?;
        state.has_started = true;
        if let Some(&Claim { step, .. }) = claim {
            if step <= state.ledger.acknowledged {
                return Err(Refusal::Conflict(format!(
                    "step {step} is already acknowledged; register again"
                )));
            }
            state.version = Some(step - 1);
            let lent = state.at(Place::Lent(step));
            if !lent.is_empty() {
                return self.read(&state, &lent);
            }
        }
        let slips = match cut(&state.at(Place::Queued), size, &self.quotas(&state)) {
            Ok(slips) => slips,
            Err(lack) => return Ok(Batch::Wanting(self.stall(&mut state, &lack, size))),
        };
        let (batch, mut change, mut ledger) =
            (self.read(&state, &slips)?, Change::default(), state.ledger.clone());
        match claim {
            Some(&Claim { step, .. }) => {
                let lend = |(slip, turn)| Slip { turn, place: Place::Lent(step), ..slip };
                change.slips.extend(slips.into_iter().zip(state.next_turn..).map(lend));
                ledger.step = ledger.step.max(step);
            }
            None => {
                change.removed.extend(slips.iter().map(|slip| slip.id));
                ledger.step += 1;
            }
        }
        self.apply(&mut state, Change { ledger: Some(ledger), ..change })?;
        state.stall = None;
        Ok(batch)
    }

    /// Deletes the batches up to that step, or every group if the run has finished.
    pub fn acknowledge(&self, claim: &Claim) -> Result<(), Refusal> {
        let mut state = self.state();
        check_run(&state, Some(claim))?;
        let removed =
            if claim.finished { state.slips.keys().copied().collect() } else { covered(&state, claim.step) };
        let acknowledged = state.ledger.acknowledged.max(claim.step);
        let ledger = Some(Ledger { acknowledged, is_finished: claim.finished, ..state.ledger.clone() });
        self.apply(&mut state, Change { ledger, removed, ..Change::default() })?;
        if claim.finished {
            (state.latest, state.stall) = (None, None);
            self.voice.notice(&format!("Run {} has finished", claim.run_id));
        }
        Ok(())
    }

    fn read(&self, state: &State, slips: &[Slip]) -> Result<Batch, Refusal> {
        let mut groups =
            Vec::with_capacity(slips.iter().map(|slip| slip.bytes as usize + 1).sum::<usize>() + 1);
        for slip in slips {
            groups.push(if groups.is_empty() { b'[' } else { b',' });
            append(&self.spool.group(slip.id)?, &mut groups)?;
        }
        groups.push(b']');
        let name = |slip: &Slip| Some(state.ledger.members.get(&slip.env?)?.name.clone());
        let (versions, envs) = slips.iter().map(|slip| (slip.version, name(slip))).unzip();
        Ok(Batch::Cut { groups, versions, envs })
    }

    /// Says why there is no batch, and warns of it once nothing has changed for long.
    fn stall(&self, state: &mut State, lack: &Lack, size: usize) -> String {
        let why = self.explain(state, lack, size);
        match &mut state.stall {
            Some((earlier, since)) if *earlier == why => {
                if since.take_if(|since| since.elapsed() > self.limits.patience).is_some() {
                    self.voice.warn(&format!("the trainer is waiting: {why}"));
                }
            }
            other => *other = Some((why.clone(), Some(Instant::now()))),
        }
        why
    }

    fn explain(&self, state: &State, lack: &Lack, size: usize) -> String {
        let members = &state.ledger.members;
        let mut reasons = vec![match lack {
            Lack::Sequences(queued) => format!("{queued} of a batch's {size} sequences are queued"),
            Lack::Share { env, queued, quota } => format!(
                "{} has queued {queued} of the {quota} sequences that its min_batch_allocation asks for",
                members[env].name
            ),
            Lack::Fit(sizes) => format!(
                "no groups of sizes {sizes:?} add up to a batch of {size}, so make the batch a multiple of the group size"
            ),
        }];
        let buffered = state.at(Place::Buffered);
        for (&id, member) in members.iter().filter(|(_, member)| member.is_connected) {
            let (name, whole) = (&member.name, member.applicant.group_size);
            match total(buffered.iter().filter(|slip| slip.env == Some(id))) {
                0 => {}
                parts => reasons
                    .push(format!("{name} sent {parts} sequences in parts that make no group of {whole}")),
            }
            if self.is_silent(state, id) {
                reasons.push(format!("{name} has fallen silent"));
            }
        }
        if !members.values().any(|member| member.is_connected) {
            reasons.push("no environment is connected".into());
        }
        let smallest = state.slips.values().map(super::room).filter(|&room| room > 0).min();
        if smallest.is_some_and(|room| state.bytes + room > self.limits.bytes) {
            reasons.push("the queue is full, so raise --max-queue".into());
        }
        reasons.join("; ")
    }
}

fn check_run(state: &State, claim: Option<&Claim>) -> Result<(), Refusal> {
    let served = state.ledger.trainer.as_ref().and_then(|trainer| trainer.run_id.as_ref());
    if served == claim.map(|claim| &claim.run_id) {
        return Ok(());
    }
    Err(Refusal::Conflict(format!(
        "this API serves {}. Each trainer needs one of its own, with its own --port and --queue",
        served.map_or("another trainer".into(), |run| format!("run {run}"))
    )))
}

/// The groups that a checkpoint of `step` has learned from.
fn covered(state: &State, step: usize) -> Vec<i64> {
    let is_covered = |slip: &&Slip| matches!(slip.place, Place::Lent(lent) if lent <= step);
    state.slips.values().filter(is_covered).map(|slip| slip.id).collect()
}
