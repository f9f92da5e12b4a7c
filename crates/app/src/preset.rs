//! Named sets of training settings.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Preset {
    /// The recipe that Hermes ran on Tinker.
    Standard,
    /// Enough to see that a set-up works.
    #[serde(alias = "quick-test", alias = "quick_test")]
    Quick,
}

impl Preset {
    pub(crate) fn changes(self) -> Map<String, Value> {
        let changes = match self {
            Self::Standard => json!({
                "model": "Qwen/Qwen3-8B", "rank": 32, "lr": 4e-5, "group_size": 16, "batch_size": 128,
                "max_tokens": 8192, "max_length": 9000, "steps": 2500, "checkpoint_every": 25, "eval_every": 25,
                "max_staleness": 1,
            }),
            Self::Quick => json!({ "steps": 10, "checkpoint_every": 5 }),
        };
        changes.as_object().cloned().unwrap_or_default()
    }
}
