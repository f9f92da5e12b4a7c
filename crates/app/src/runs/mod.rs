//! Runs on disk. `runs/ID/` holds:
//!
//! - `run.json`: the [`Record`];
//! - `metrics.jsonl`: a line for each step;
//! - `checkpoints/STEP/`: the latest checkpoint, which is also a PEFT folder;
//! - `lock`: held by the process that trains, so a status is true even after `kill -9`.

mod info;
mod record;
mod run;

pub use info::{RunDetail, RunInfo};
pub(crate) use record::Record;
pub use record::Status;
pub(crate) use run::Run;

const RECORD: &str = "run.json";
const METRICS: &str = "metrics.jsonl";
const LOCK: &str = "lock";
