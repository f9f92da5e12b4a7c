//! The store as an environment: every context that a model has answered, rated or not.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use clotho_core::{BackendError, TurnId};
use clotho_envs::{Environment, Episode, Grade, Item, Loaded, Rated, RewardError, RewardModel, Workspace};

use super::cases::Case;
use super::{Lineage, STORE};
use crate::{App, AppError, Event, Filter, Result};

#[derive(Default)]
pub(crate) struct Prompts {
    training: Vec<Item>,
    held_out: Vec<Item>,
    /// The trajectories of the training side.
    pub lineage: Lineage,
    /// The last of the turns to arrive.
    pub until: Option<TurnId>,
}

impl App {
    /// With `until`, later turns are ignored, so that a resumed run sees what it began with.
    pub(crate) fn stored_prompts(&self, until: Option<TurnId>) -> Result<Prompts> {
        let (mut prompts, mut seen, mut trajectories) = (Prompts::default(), HashSet::new(), BTreeSet::new());
        if let Some(mut archive) = self.existing_archive()? {
            archive.each(&Filter::default(), |trajectory| {
                if self.interrupt.is_raised() {
                    return Err(BackendError::Interrupted.into());
                }
                let id = trajectory.summary.id;
                for turn in trajectory.every_turn().filter(|turn| until.is_none_or(|until| turn.id <= until))
                {
                    let (context, tools) =
                        (trajectory.context(turn.id), trajectory.tools_at(turn.id).cloned());
                    let origin = format!("trajectory {id}, {}", turn.id);
                    let case = Case { origin, context, tools, good: None, bad: None };
                    let is_held_out = case.key().is_held_out();
                    prompts.until = prompts.until.max(Some(turn.id));
                    trajectories.extend((!is_held_out).then_some(id));
                    if seen.insert(case.digest()) {
                        let side = if is_held_out { &mut prompts.held_out } else { &mut prompts.training };
                        side.push(Item { tools: case.tools, ..Item::new(case.context, "", case.origin) });
                    }
                }
                self.tell(Event::Counting { label: "Reading", done: seen.len(), total: None });
                Ok(())
            })?;
        }
        if prompts.training.is_empty() {
            return Err(AppError::Input(format!(
                "the store has no prompt to train on: it has {}, of which {} are held out. Record some with \
                 `clotho serve` or `clotho import`, or name --data or an environment",
                seen.len(),
                prompts.held_out.len()
            )));
        }
        prompts.lineage.trajectories = trajectories.iter().map(ToString::to_string).collect();
        Ok(prompts)
    }
}

impl Prompts {
    pub fn rated_by(self, model: Arc<dyn RewardModel>) -> Loaded {
        Loaded { env: Box::new(Rated { items: Box::new(self), model }), skipped: Vec::new(), overlap: 0 }
    }
}

impl Environment for Prompts {
    fn name(&self) -> &str {
        STORE
    }

    fn training(&self) -> &[Item] {
        &self.training
    }

    fn held_out(&self) -> &[Item] {
        &self.held_out
    }

    fn reward(&self, _: &Item, _: &Episode, _: &Workspace<'_>) -> Result<Grade, RewardError> {
        Err(RewardError("a recorded prompt has no answer, so only a reward model can score a reply".into()))
    }
}
