//! `--reward model:NAME`: any environment's items, scored by a reward model alone.

use std::sync::Arc;

use clotho_agent::{Agent, Episode, Workspace};

use crate::{Environment, Grade, Item, RewardError, RewardModel, Rollout};

/// From this score up, the model thinks a reply more likely good than bad, which counts as a success.
const APPROVAL: f32 = 0.5;

pub struct Rated {
    pub items: Box<dyn Environment>,
    pub model: Arc<dyn RewardModel>,
}

impl Environment for Rated {
    fn name(&self) -> &str {
        self.items.name()
    }

    fn training(&self) -> &[Item] {
        self.items.training()
    }

    fn held_out(&self) -> &[Item] {
        self.items.held_out()
    }

    fn agent(&self, item: &Item) -> &Agent {
        self.items.agent(item)
    }

    fn reward(&self, _: &Item, _: &Episode, _: &Workspace<'_>) -> Result<Grade, RewardError> {
        Ok(Grade::default())
    }

    fn review(&self, _: &[&Item], rollouts: &mut [Rollout]) {
        let mut sound = Vec::from_iter(rollouts.iter_mut().filter(|rollout| rollout.grade.is_ok()));
        let scores = self.model.rate(&Vec::from_iter(sound.iter().map(|rollout| &rollout.episode)));
        for (rollout, score) in sound.iter_mut().zip(scores) {
            rollout.grade = score.map(|total| Grade { success: total >= APPROVAL, ..total.into() });
        }
    }
}
