use clotho_core::Message;
use serde_json::json;
use sha2::{Digest, Sha256};

pub trait Environment {
    /// Short, and safe in a folder's name.
    fn name(&self) -> &str;

    fn training(&self) -> &[Item];

    fn held_out(&self) -> &[Item];

    /// Scores the whole text of a turn. Full reward is 1.
    fn reward(&self, item: &Item, reply: &str) -> Result<f32, RewardError>;
}

#[derive(Clone, Debug, PartialEq)]
pub struct Item {
    pub prompt: Vec<Message>,
    pub answer: String,
    /// Where to find it, such as `data.jsonl:12`.
    pub origin: String,
}

/// The reply could not be scored, which is not the same as scoring 0.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct RewardError(pub String);

/// SHA-256 of the prompts and answers of both sides, in order, so that a resumed run can notice
/// changed data. Moving a file, or saving it in another form, does not change it.
pub fn fingerprint(env: &dyn Environment) -> String {
    let mut hash = Sha256::new();
    for side in [env.training(), env.held_out()] {
        hash.update((side.len() as u64).to_le_bytes());
        for item in side {
            hash.update(json!([item.prompt, item.answer]).to_string());
        }
    }
    format!("{:x}", hash.finalize())
}
