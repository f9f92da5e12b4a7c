//! The trajectory API of Atropos: its messages, read as leniently as its own server reads them, and a client.
//!
//! Fields that are marked as ours are additions, which its server drops and its clients ignore.

pub mod client;
mod fields;
mod group;

pub use client::{ApiError, Client, Fetched};
pub use fields::Problem;
use fields::{Kind, read};
pub use group::{Group, Posted};
use serde::{Deserialize, Serialize};

/// The body of `/register`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Trainer {
    pub wandb_group: String,
    pub wandb_project: String,
    /// In sequences.
    pub batch_size: usize,
    pub max_token_len: i64,
    pub checkpoint_dir: String,
    pub save_checkpoint_interval: i64,
    pub starting_step: usize,
    pub num_steps: i64,
    /// Ours. A trainer that names its run claims each batch by its step, and acknowledges it.
    pub run_id: Option<String>,
}

/// The body of `/register-env`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Applicant {
    pub max_token_length: i64,
    pub desired_name: String,
    pub weight: f64,
    pub group_size: usize,
    /// The least share of each batch.
    pub min_batch_allocation: Option<f64>,
}

/// Its answer, once a trainer has started.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Admission {
    pub env_id: usize,
    pub wandb_name: String,
    pub checkpoint_dir: String,
    pub starting_step: usize,
    pub checkpoint_interval: i64,
    pub num_steps: i64,
}

/// The answer of `/status-env`. Sizes are in the asker's groups.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Standing {
    pub current_step: usize,
    pub queue_size: usize,
    pub unallocated_fraction: f64,
    pub self_queue_size: usize,
    pub max_group_size: usize,
    pub env_weight: f64,
    /// Ours: that of a trainer which gave one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run_id: Option<String>,
}

/// Ours: the query of `/batch`, and the body of `/ack`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Claim {
    pub run_id: String,
    /// Counted from 1.
    pub step: usize,
    /// For `/ack`: the run wants no more.
    #[serde(default)]
    pub finished: bool,
}

impl Trainer {
    pub fn read(body: &[u8]) -> Result<Self, Vec<Problem>> {
        let required = [
            ("wandb_group", Kind::Text),
            ("wandb_project", Kind::Text),
            ("batch_size", Kind::AtLeast(1)),
            ("max_token_len", Kind::INTEGER),
            ("checkpoint_dir", Kind::Text),
            ("save_checkpoint_interval", Kind::INTEGER),
            ("starting_step", Kind::AtLeast(0)),
            ("num_steps", Kind::INTEGER),
        ];
        read(body, &required, &[("run_id", Kind::Text)])
    }
}

impl Applicant {
    pub fn read(body: &[u8]) -> Result<Self, Vec<Problem>> {
        let required = [
            ("max_token_length", Kind::INTEGER),
            ("desired_name", Kind::Text),
            ("weight", Kind::Float),
            ("group_size", Kind::AtLeast(1)),
        ];
        read(body, &required, &[("min_batch_allocation", Kind::Float)])
    }
}

impl Claim {
    pub fn read(body: &[u8]) -> Result<Self, Vec<Problem>> {
        read(body, &[("run_id", Kind::Text), ("step", Kind::AtLeast(0))], &[("finished", Kind::Any)])
    }
}

/// The body of `/status-env` and `/disconnect-env`.
pub fn read_env_id(body: &[u8]) -> Result<i64, Vec<Problem>> {
    #[derive(Deserialize)]
    struct Named {
        env_id: i64,
    }
    read(body, &[("env_id", Kind::INTEGER)], &[]).map(|Named { env_id }| env_id)
}
