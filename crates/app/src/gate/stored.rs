//! The store's held-out prompts, as an environment. There is one for each task and conversation: the
//! copies of a prompt, the steps of an agent and the exchanges of a chat are not independent evidence.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};

use clotho_chat::answer_text;
use clotho_core::{BackendError, Message, Outcome, Role, Trajectory, TrajectoryId, TurnId, Verdict};
use clotho_datasets::examples::{self, Labelled};
use clotho_envs::{Environment, Episode, Grade, Item, RewardError, Rule, Workspace, closeness};

use crate::corpus::{STORE, task_key};
use crate::{App, Event, Filter, Result};

#[derive(Clone)]
pub(super) struct Prompt {
    pub item: Item,
    pub turn: TurnId,
    /// Every turn of its task, any of which may have stood for it before.
    pub kin: Vec<TurnId>,
    trajectory: TrajectoryId,
    pub known: Known,
    /// The reply that was given at the time.
    pub recorded: Message,
    pub outcome: Outcome,
}

/// Where a prompt's answer came from, if it has one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Known {
    Nothing,
    Approved,
    Corrected,
}

#[derive(Default)]
pub(super) struct Stored {
    /// Oldest first.
    pub prompts: Vec<Prompt>,
    /// Those that wrote a rated reply, on either side, without an adapter of ours.
    pub models: BTreeSet<String>,
}

/// Without a rule, a reply earns its closeness to the answer.
pub(super) struct Quiz {
    pub items: Vec<Item>,
    pub rule: Option<Rule>,
}

impl App {
    pub(super) fn stored(&self) -> Result<Stored> {
        let (mut tasks, mut models, mut read) = (HashMap::<_, Prompt>::new(), BTreeSet::new(), 0);
        let Some(mut archive) = self.existing_archive()? else { return Ok(Stored::default()) };
        archive.each(&Filter::default(), |trajectory| {
            if self.interrupt.is_raised() {
                return Err(BackendError::Interrupted.into());
            }
            read += 1;
            self.tell(Event::Counting { label: "Reading", done: read, total: None });
            let rated = trajectory.ratings.iter().filter_map(|rating| trajectory.turn(rating.turn));
            models.extend(
                rated.filter(|it| it.outcome.adapter.is_none()).flat_map(|it| it.outcome.model.clone()),
            );
            for mut prompt in held_out(&trajectory) {
                let key = task_key(&prompt.item.prompt);
                if let Some(mut other) = tasks.remove(&key) {
                    if other.rank() < prompt.rank() {
                        std::mem::swap(&mut other, &mut prompt);
                    }
                    prompt.kin.append(&mut other.kin);
                }
                tasks.insert(key, prompt);
            }
            Ok(())
        })?;
        let mut prompts = Vec::from_iter(tasks.into_values());
        let mut seen = HashSet::new();
        prompts.sort_by_key(Prompt::rank);
        prompts.retain(|prompt| seen.insert(prompt.trajectory));
        prompts.sort_by_key(|prompt| prompt.turn);
        Ok(Stored { prompts, models })
    }
}

impl Prompt {
    /// The least stands for the others.
    fn rank(&self) -> (Reverse<Known>, TurnId) {
        (Reverse(self.known), self.turn)
    }
}

fn held_out(trajectory: &Trajectory) -> impl Iterator<Item = Prompt> {
    let good = examples::labelled(trajectory).into_iter().flatten().filter(|it| it.label == Verdict::Good);
    let answers = HashMap::<_, _>::from_iter(good.map(|Labelled { turn, reply, .. }| (turn, reply)));
    trajectory.every_turn().filter_map(move |turn| {
        let context = trajectory.context(turn.id);
        if !task_key(&context).is_held_out() || context.last().is_none_or(|it| it.role == Role::System) {
            return None;
        }
        let answer = answers.get(&turn.id).map(answer_text);
        let known = match &answer {
            None => Known::Nothing,
            Some(answer) if *answer == answer_text(&turn.reply) => Known::Approved,
            Some(_) => Known::Corrected,
        };
        let origin = format!("trajectory {}, {}", trajectory.summary.id, turn.id);
        let tools = trajectory.tools_at(turn.id).cloned();
        let item = Item { tools, ..Item::new(context, answer.unwrap_or_default(), origin) };
        Some(Prompt {
            item,
            turn: turn.id,
            kin: vec![turn.id],
            trajectory: trajectory.summary.id,
            known,
            recorded: turn.reply.clone(),
            outcome: turn.outcome.clone(),
        })
    })
}

impl Environment for Quiz {
    fn name(&self) -> &str {
        STORE
    }

    fn training(&self) -> &[Item] {
        &[]
    }

    fn held_out(&self) -> &[Item] {
        &self.items
    }

    fn reward(&self, item: &Item, episode: &Episode, _: &Workspace<'_>) -> Result<Grade, RewardError> {
        let said = episode.work().last().map(answer_text).unwrap_or_default();
        let earned =
            self.rule.map_or_else(|| Ok(closeness(&item.answer, &said)), |it| it.reward(&item.answer, &said));
        earned.map(Grade::from)
    }
}
