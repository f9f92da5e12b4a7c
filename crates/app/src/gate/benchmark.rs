//! An adapter beside the replies that upstream models gave at the time. It informs, and decides nothing.

use clotho_chat::answer_text;
use clotho_core::{Finish, Reply, StopReason};
use clotho_envs::{Environment, Episode, Rollout};
use clotho_train::gate::Attempt;

use super::exam::Scorer;
use super::settings::Rules;
use super::stored::{Prompt, Stored};
use super::{Benchmark, Petition};
use crate::{App, Result};

impl App {
    /// `None` if no rated reply came from a model that Clotho did not run.
    pub(crate) fn benchmark(&self, petition: &Petition) -> Result<Option<Benchmark>> {
        let (rules, model) = (Rules::read(self, &petition.overrides)?, self.locate(&petition.adapter)?);
        let Stored { mut prompts, mut models } = self.stored()?;
        let own = [model.base.name.clone(), self.live()?.base_model];
        models.retain(|name| !own.contains(name) && !own.contains(&absolute(name)));
        if models.is_empty() {
            return Ok(None);
        }
        prompts.retain(|it| {
            !it.outcome.failed() && it.outcome.model.as_ref().is_some_and(|it| models.contains(it))
        });
        let scorer = match Scorer::choose(&rules, &prompts) {
            scorer @ (Scorer::Judge | Scorer::RewardModel(_) | Scorer::Rule(_)) if rules.env.is_none() => {
                scorer
            }
            _ => Scorer::Answers,
        };
        let exam = self.exam_of(&prompts, (&scorer, rules.items.get()), &rules, &[&model])?;
        let asked =
            exam.items().iter().filter_map(|item| prompts.iter().find(|it| it.item.origin == item.origin));
        let recorded = exam.task().map(|task| replay(task, asked)).unwrap_or_default();
        let marks = self.mark(&exam, [&recorded, &self.sit(&exam, &model)?]);
        let comparison = exam.compare(&marks, Attempt(1).alpha());
        Ok(Some(Benchmark { models: models.into_iter().collect(), comparison, examples: marks.extremes() }))
    }
}

/// A local base model may have been served under a relative path.
fn absolute(name: &str) -> String {
    std::fs::canonicalize(name).unwrap_or_default().display().to_string()
}

/// Scores the recorded replies as if they had just been sampled.
fn replay<'a>(env: &dyn Environment, prompts: impl Iterator<Item = &'a Prompt>) -> Vec<Rollout> {
    let mut rollouts = Vec::from_iter(env.held_out().iter().zip(prompts).map(|(item, prompt)| {
        let is_cut_off = prompt.outcome.finish_reason == Some(Finish::Length);
        let stop = if is_cut_off { StopReason::Length } else { StopReason::Stop };
        let reply = Reply::new(answer_text(&prompt.recorded), stop);
        let episode = Episode::answered(item.prompt.clone(), item.tools.clone(), reply);
        Rollout { grade: env.reward(item, &episode, &item.begin(env.agent(item)).1), episode }
    }));
    env.review(&Vec::from_iter(env.held_out()), &mut rollouts);
    rollouts
}
