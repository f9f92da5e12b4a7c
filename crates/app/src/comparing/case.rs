//! What each model did on one item, and where they parted.

use clotho_core::{Message, Redactor, Role};
use clotho_envs::{Item, Rollout};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Case {
    pub origin: String,
    /// The last message of the prompt.
    pub prompt: String,
    pub answer: String,
    /// One for each model.
    pub attempts: Vec<Attempt>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attempt {
    pub reward: f32,
    pub success: bool,
    pub truncated: bool,
    /// What followed the prompt.
    pub messages: Vec<Message>,
    /// How many of those the first model's attempt shares. Absent if it shares them all.
    pub parts_at: Option<usize>,
}

impl Case {
    pub(super) fn new(item: &Item, rollouts: &[&Rollout], redactor: &Redactor) -> Self {
        let attempt = |rollout: &&Rollout| Attempt {
            reward: rollout.reward().unwrap_or_default(),
            success: rollout.is_success(),
            truncated: rollout.is_truncated(),
            messages: redactor.messages(rollout.episode.work()),
            parts_at: parting(rollouts[0].episode.work(), rollout.episode.work()),
        };
        let prompt = item.prompt.last().map_or("", |message| &message.content);
        let [origin, prompt, answer] =
            [&item.origin, prompt, &item.answer].map(|it| redactor.text(it).into());
        Self { origin, prompt, answer, attempts: rollouts.iter().map(attempt).collect() }
    }

    /// Whether one model succeeded where another did not.
    pub fn is_decisive(&self) -> bool {
        self.attempts.iter().any(|attempt| attempt.success != self.attempts[0].success)
    }
}

/// The first turn in which the models themselves chose differently. Thinking and ids differ without
/// mattering, and so may results, which hold the paths of two sandboxes.
fn parting(first: &[Message], other: &[Message]) -> Option<usize> {
    let is_alike = |(a, b): &(&Message, &Message)| {
        let [made_a, made_b] =
            [a, b].map(|it| it.tool_calls.iter().map(|call| (&call.name, &call.arguments)));
        a.role == b.role
            && (a.role == Role::Tool || a.content.trim() == b.content.trim() && made_a.eq(made_b))
    };
    let shared = first.iter().zip(other).take_while(is_alike).count();
    (shared < first.len().max(other.len())).then_some(shared)
}
