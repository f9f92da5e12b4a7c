use std::collections::BTreeMap;
use std::sync::LazyLock;

use clotho_agent::{Agent, Episode, Workspace};
use clotho_core::{Message, Tools};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use crate::Rollout;

/// Rollouts are scored on threads of their own, several at once.
pub trait Environment: Sync {
    /// Short, and safe in a folder's name.
    fn name(&self) -> &str;

    fn training(&self) -> &[Item];

    fn held_out(&self) -> &[Item];

    /// The tools for an item. Without any, a rollout is one reply.
    fn agent(&self, _: &Item) -> &Agent {
        static TOOLLESS: LazyLock<Agent> = LazyLock::new(Agent::default);
        &TOOLLESS
    }

    /// Scores a rollout that has ended, while its sandbox still stands. Full reward is 1.
    fn reward(&self, item: &Item, episode: &Episode, workspace: &Workspace<'_>)
    -> Result<Grade, RewardError>;

    /// For rewards that compare the rollouts of an item, or are cheaper in a batch. `items` has one for
    /// each rollout, and those of one item stand side by side.
    fn review(&self, _items: &[&Item], _rollouts: &mut [Rollout]) {}

    /// Figures of the environment's own, which training asks for after each step.
    fn report(&self) -> Result<BTreeMap<String, f64>, RewardError> {
        Ok(BTreeMap::new())
    }

    /// For `env evaluate`: the `metrics` and `samples` of an environment that evaluates in its own way.
    fn own_evaluation(&self) -> Result<Option<Value>, RewardError> {
        Ok(None)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Item {
    pub prompt: Vec<Message>,
    /// Empty if the reward needs none.
    pub answer: String,
    /// Where to find it, such as `data.jsonl:12`.
    pub origin: String,
    /// Offered when the agent has no tools: the model's calls are then judged, and not made.
    pub tools: Option<Tools>,
    /// Paths and their text, in the sandbox from the start.
    pub files: Vec<(String, String)>,
    /// Whatever else the reward needs to know. `image` names a container's.
    pub fields: Map<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Grade {
    pub total: f32,
    /// Whether that is full reward.
    pub success: bool,
    /// What it was made of, by name, to be logged.
    pub parts: Vec<(String, f32)>,
}

/// The reply could not be scored, which is not the same as scoring 0.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct RewardError(pub String);

impl Item {
    pub fn new(prompt: Vec<Message>, answer: impl Into<String>, origin: impl Into<String>) -> Self {
        Self { prompt, answer: answer.into(), origin: origin.into(), ..Self::default() }
    }

    pub fn begin<'a>(&self, agent: &'a Agent) -> (Episode, Workspace<'a>) {
        let tools = agent.toolbox.schemas().or(self.tools.as_ref()).cloned();
        let [image, cwd] = ["image", "cwd"].map(|name| self.fields.get(name).and_then(Value::as_str));
        (Episode::new(self.prompt.clone(), tools), Workspace::new(agent, &self.files, image).starting_in(cwd))
    }
}

impl From<f32> for Grade {
    fn from(total: f32) -> Self {
        Self { total, success: total >= 1.0, parts: Vec::new() }
    }
}

/// SHA-256 of the items of both sides, in order, so that a resumed run can notice changed data.
/// Moving a file, or saving it in another form, does not change it.
pub fn fingerprint(env: &dyn Environment) -> String {
    let mut hash = Sha256::new();
    for side in [env.training(), env.held_out()] {
        hash.update((side.len() as u64).to_le_bytes());
        for Item { prompt, answer, tools, files, fields, .. } in side {
            hash.update(json!([prompt, answer, tools, files, fields]).to_string());
        }
    }
    format!("{:x}", hash.finalize())
}
