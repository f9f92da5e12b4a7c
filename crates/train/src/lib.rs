//! Losses, the one training loop, and evaluation. Everything is written against
//! [`Backend`](clotho_core::Backend), and knows neither which one it has nor where a run is stored.

mod error;
mod evaluate;
mod fed;
pub mod gate;
mod group;
mod grpo;
mod loss;
mod metrics;
mod objective;
mod offline;
mod overlap;
mod paired;
mod ppo;
mod reward;
mod sequences;
mod stall;
mod train;

pub use error::TrainError;
pub use evaluate::{Question, Score, check_scored, evaluate, examine, summarise};
pub use fed::{Delivery, Fed, Row, Source};
pub use group::{Truncated, failing_if_cut_off};
pub use grpo::{Grpo, GrpoSettings, draws};
pub use loss::{LossKind, PolicyLoss};
pub use metrics::Metrics;
pub use objective::Objective;
pub use offline::{Example, Offline, OfflineSettings};
pub use overlap::Overlapped;
pub use paired::Difference;
pub use ppo::{Ppo, PpoSettings};
pub use reward::{RewardFit, Verdicts, rank};
pub use sequences::sequences;
pub use train::{Ending, Journal, Method, Progress, Schedule, Taught, train};
