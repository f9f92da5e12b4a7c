//! Runs on disk. `runs/ID/` holds:
//!
//! - `run.json`: the [`Record`];
//! - `metrics.jsonl`: a line for each step;
//! - `checkpoints/STEP/`: the latest checkpoint, which is also a PEFT folder;
//! - `lock`: held by the process that trains, so a status is true even after `kill -9`;
//! - `stop`: asks that process to stop;
//! - `checked`, `wandb_url`: when an agent last asked after it, and where W&B shows it.

mod detached;
mod info;
mod logs;
mod record;
mod run;

pub use detached::Detached;
use info::is_held;
pub use info::{RunDetail, RunInfo};
pub use logs::{Log, Logs};
pub(crate) use record::Record;
pub use record::Status;
pub(crate) use run::{Run, latest_checkpoint};

pub(crate) const RECORD: &str = "run.json";
const METRICS: &str = "metrics.jsonl";
const LOCK: &str = "lock";
const STOP: &str = "stop";
pub(crate) const CHECKED: &str = "checked";
pub(crate) const WANDB_URL: &str = "wandb_url";
