//! `ask`: the agent loop of the environments, with the toolkit as its tools.

use std::sync::Arc;

use clotho_agent::{Agent, Ending, Episode, Next, Workspace};
use clotho_core::{Message, Role, TurnId};
use clotho_envs::{Attempt, Environment, Grade, Item, Loaded, Purpose, RewardError, roll_out};
use serde::Serialize;

use super::Toolkit;
use crate::player::Seat;
use crate::settings::Settings;
use crate::task::Items;
use crate::{App, AppError, Overrides, Remote, Result};

const SYSTEM: &str = "You train language models with Clotho, through your tools. To train on a task: list the \
    environments, select one, look at its config, test inference, and start training only if the rewards vary. Then \
    wait for the run, and get its results. Say whether it helped by the held-out scores before and after, with their \
    intervals. If a tool gives an error, mend the call or tell the user. Never invent a figure.";
const ROOM_FOR_A_TURN: usize = 4096;

pub struct Conversation {
    app: Arc<App>,
    agent: Arc<Agent>,
    remote: Option<Remote>,
    settings: Settings,
    messages: Vec<Message>,
}

#[derive(Debug, Serialize)]
pub struct Answered {
    pub answer: String,
    pub turns: usize,
    /// By name, in order.
    pub calls: Vec<String>,
}

/// The conversation so far, as an environment of one item.
struct Errand(Arc<Agent>, [Item; 1]);

impl Toolkit {
    /// `overrides` are for the model that talks, and have no bearing on what it trains.
    pub fn converse(
        self,
        remote: Option<Remote>,
        most_turns: usize,
        overrides: &Overrides,
    ) -> Result<Conversation> {
        let Self { app, mut agent } = self;
        agent.settings.max_agent_turns = most_turns;
        let settings = Settings { max_tokens: ROOM_FOR_A_TURN, ..Settings::default() }
            .with(overrides.flags.clone(), None)?;
        Ok(Conversation {
            app,
            agent: agent.into(),
            remote,
            settings,
            messages: vec![Message::new(Role::System, SYSTEM)],
        })
    }
}

impl Conversation {
    pub fn say(&mut self, text: &str) -> Result<Answered> {
        let prompt = [&self.messages[..], &[Message::new(Role::User, text)]].concat();
        let env = Box::new(Errand(Arc::clone(&self.agent), [Item::new(prompt, "", "the conversation")]));
        let items =
            Items { loaded: Loaded { env, skipped: Vec::new(), overlap: 0 }, reward_models: Vec::new() };
        let (purpose, temperature) = (Purpose::Evaluate, self.settings.eval_temperature);
        let seat = Seat { remote: self.remote.as_ref(), tag: "ask", purpose, temperature };
        let mut player = self.app.seat(items, &self.settings, seat)?;
        let (mut policy, task, limits) = player.parts();
        let attempt = Attempt { item: &task.held_out()[0], seed: TurnId::fresh().0.cast_unsigned() };
        let rollout = roll_out(policy.as_mut(), task, &[attempt], limits)?.remove(0);
        let episode = rollout.grade.map(|_| rollout.episode).map_err(|error| AppError::Failed(error.0))?;
        self.messages.clone_from(&episode.messages);
        let turns = episode.replies.len();
        let why = match episode.next {
            Next::Ended(Ending::TurnLimit) => {
                format!("the model had no answer after {turns} turns; raise --max-turns")
            }
            Next::Ended(Ending::CutOff) => {
                "the model's turn was cut off; raise --max-tokens, or use a model with a longer context"
                    .into()
            }
            _ => {
                let answer = self.app.redacted(self.messages.last().map_or("", |reply| reply.content.trim()));
                return Ok(Answered {
                    answer,
                    turns,
                    calls: episode.calls().map(|call| call.name.clone()).collect(),
                });
            }
        };
        Err(AppError::Failed(format!("{why}. Any run that it started goes on; see `clotho run list`")))
    }
}

impl Environment for Errand {
    fn name(&self) -> &str {
        "ask"
    }

    fn training(&self) -> &[Item] {
        &[]
    }

    fn held_out(&self) -> &[Item] {
        &self.1
    }

    fn agent(&self, _: &Item) -> &Agent {
        &self.0
    }

    fn reward(&self, _: &Item, _: &Episode, _: &Workspace<'_>) -> Result<Grade, RewardError> {
        Ok(Grade::default())
    }
}
