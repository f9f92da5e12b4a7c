//! Taking groups in. Those of one request are taken together, or not at all.

use std::time::{Duration, Instant};

use clotho_remote::atropos::{Posted, Problem};
use clotho_store::{Place, Receipt, Slip};

use super::cut::{adding_up_to, total};
use super::{Change, LEAST_BYTES, Queue, Refusal, State};

const POLL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug)]
pub enum Intake {
    Received,
    /// It was smaller than its environment's groups. So many sequences still wait for others.
    Buffered(usize),
}

/// A group whose file is written.
struct Staged<'a> {
    group: &'a Posted,
    id: i64,
    receipt: Option<Receipt>,
}

impl Queue {
    /// Takes the JSON of one group.
    pub fn post(&self, body: &[u8]) -> Result<Intake, Refusal> {
        let group = Posted::read(body, &|text| self.voice.redacted(text))?;
        self.check(&self.state(), &group)?;
        Ok(self.take(&[group])?[0])
    }

    pub fn post_list(&self, body: &[u8]) -> Result<Vec<Intake>, Refusal> {
        let groups = Posted::read_list(body, &|text| self.voice.redacted(text))?;
        for (nth, group) in groups.iter().enumerate() {
            self.check(&self.state(), group).map_err(|problem| problem.within(nth))?;
        }
        self.take(&groups)
    }

    fn check(&self, state: &State, group: &Posted) -> Result<(), Problem> {
        if let Some(id) = group.env_id {
            state.member(id).map_err(|why| Problem::of_value("env_id", why.to_string()))?;
        }
        match state.ledger.trainer.as_ref().map(|trainer| trainer.batch_size) {
            Some(batch) if group.sequences > batch => Err(Problem::of_value(
                "tokens",
                format!("A group of {} sequences cannot fit the trainer's batch of {batch}", group.sequences),
            )),
            _ => Ok(()),
        }
    }

    fn take(&self, groups: &[Posted]) -> Result<Vec<Intake>, Refusal> {
        let bytes: u64 = groups.iter().map(|group| LEAST_BYTES.max(group.json.len() as u64)).sum();
        if bytes > self.limits.bytes {
            return Err(Refusal::TooLarge(
                "this is more than the whole queue may hold; raise --max-queue".into(),
            ));
        }
        let mut staged = Vec::new();
        let mut take = || {
            for group in groups {
                // Without log-probs, equal content is no sign of one sampling.
                let by_content = || group.has_logprobs.then(|| Receipt::of_content(group.json.as_bytes()));
                let receipt = group.group_id.as_deref().map(Receipt::named).or_else(by_content);
                staged.push(Staged { group, receipt, id: self.spool.stage(group.json.as_bytes())? });
            }
            // A sender gives up after three quick tries, so it is better kept waiting than refused.
            let begun = Instant::now();
            while begun.elapsed() <= self.limits.patience && !self.voice.interrupt.is_raised() {
                let mut state = self.state();
                if state.bytes + bytes <= self.limits.bytes || self.is_awaited(&state, groups) {
                    return self.admit(&mut state, &staged);
                }
                drop(state);
                std::thread::sleep(POLL);
            }
            Err(Refusal::Full(
                "the queue is full; try again when the trainer has caught up, or raise --max-queue".into(),
            ))
        };
        take().inspect_err(|_| staged.iter().for_each(|staged| self.spool.discard(staged.id)))
    }

    /// Whether batches are waiting for this environment's share, which a queue full of others' must let in.
    fn is_awaited(&self, state: &State, groups: &[Posted]) -> bool {
        self.quotas(state).iter().any(|quota| {
            let own =
                state.slips.values().filter(|slip| slip.env == Some(quota.env) && super::room(slip) > 0);
            groups.iter().all(|group| group.env_id == Some(quota.env as i64)) && total(own) < quota.sequences
        })
    }

    fn admit(&self, state: &mut State, staged: &[Staged<'_>]) -> Result<Vec<Intake>, Refusal> {
        let (mut change, mut intakes, mut turns) = (Change::default(), Vec::new(), state.next_turn..);
        let (mut buffered, mut latest) = (None, None);
        for Staged { group, id, receipt } in staged {
            if receipt.as_ref().map(|receipt| self.spool.is_repeat(receipt)).transpose()? == Some(true) {
                change.removed.push(*id);
                intakes.push(Intake::Received);
                continue;
            }
            change.receipts.extend(receipt.clone());
            let member = group.env_id.map(|id| state.member(id)).transpose()?;
            let (env, whole) = member.map(|(env, member)| (env, member.applicant.group_size)).unzip();
            let mut slip = Slip {
                id: *id,
                turn: turns.next().unwrap_or_default(),
                env,
                sequences: group.sequences,
                bytes: group.json.len() as u64,
                version: group.policy_version.or(state.version),
                place: Place::Queued,
            };
            state.heard.extend(env.map(|env| (env, Instant::now())));
            let Some(whole) = whole.filter(|&whole| slip.sequences < whole) else {
                latest = Some(slip.id);
                change.slips.push(slip);
                intakes.push(Intake::Received);
                continue;
            };
            slip.place = Place::Buffered;
            change.slips.push(slip);
            let buffered: &mut Vec<Slip> = buffered.get_or_insert_with(|| state.at(Place::Buffered));
            buffered.push(slip);
            let own = Vec::from_iter(buffered.iter().filter(|other| other.env == env).copied());
            let parts = adding_up_to(whole, &own).unwrap_or_default();
            buffered.retain(|other| !parts.contains(other));
            intakes.push(Intake::Buffered(total(&own) - total(&parts)));
            for (part, turn) in parts.into_iter().zip(&mut turns) {
                latest = Some(part.id);
                change.slips.push(Slip { turn, place: Place::Queued, ..part });
            }
        }
        let latest = latest.map(|id| self.spool.group(id)).transpose()?;
        self.apply(state, change)?;
        state.latest = latest.or(state.latest.take());
        Ok(intakes)
    }
}
