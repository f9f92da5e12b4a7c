//! Rollouts without end: groups are taken up as room appears, and handed over as they finish.

use std::sync::{Arc, Mutex, PoisonError};

use clotho_agent::Agent;
use clotho_core::{BackendError, Policy};

use super::{Limits, Rollout, Start, drive, review};
use crate::{Environment, Item};

/// The rollouts to make of one item.
pub struct Group {
    /// The caller's name for it.
    pub number: usize,
    pub item: Item,
    /// One for each rollout. The first also draws the toolsets, which all of them get.
    pub seeds: Vec<u64>,
}

/// One rollout of a group.
struct Member {
    party: Arc<Party>,
    nth: usize,
}

struct Party {
    group: Group,
    back: Mutex<Vec<(usize, Rollout)>>,
}

/// As [`super::roll_out`], holding only the groups that are under way. `finish` gets each one's rollouts, in
/// the order of its seeds. It runs on the thread of the last, which keeps its place among those under way
/// until then.
pub fn stream(
    policy: &mut dyn Policy,
    env: &dyn Environment,
    groups: impl Iterator<Item = Group>,
    limits: Limits,
    finish: impl Fn(&Group, Vec<Rollout>) + Sync,
) -> Result<(), BackendError> {
    let starts = groups.flat_map(|group| {
        let party = Arc::new(Party { group, back: Mutex::default() });
        (0..party.group.seeds.len()).map(move |nth| Start {
            seed: party.group.seeds[nth],
            agent: party.group.agent(env),
            task: Member { party: Arc::clone(&party), nth },
        })
    });
    drive(policy, env, starts, limits, &|Member { party, nth }, rollout| {
        let mut back = party.back.lock().unwrap_or_else(PoisonError::into_inner);
        back.push((nth, rollout));
        if back.len() == party.group.seeds.len() {
            back.sort_by_key(|(nth, _)| *nth);
            let mut rollouts = Vec::from_iter(back.drain(..).map(|(_, rollout)| rollout));
            review(env, &vec![&party.group.item; rollouts.len()], &mut rollouts);
            finish(&party.group, rollouts);
        }
    })
}

impl Group {
    pub fn agent<'a>(&self, env: &'a dyn Environment) -> &'a Agent {
        env.agent(&self.item).drawn(self.seeds.first().copied().unwrap_or_default())
    }
}

impl AsRef<Item> for Member {
    fn as_ref(&self) -> &Item {
        &self.party.group.item
    }
}
