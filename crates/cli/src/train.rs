//! `clotho train`.

use std::ops::Not;
use std::path::PathBuf;

use clap::{Args, Subcommand};
use clotho_app::{App, AppError, Objective};
use serde::Serialize;

use crate::args::{Machine, Rollouts, Task, finite, overrides, utf8_path};
use crate::{Output, output, report};

#[derive(Subcommand)]
pub enum TrainCommand {
    /// Reinforcement learning: sample several replies to each prompt, and favour the better ones
    #[command(after_help = "Examples:\n  clotho train grpo tickets\n  \
            clotho train grpo questions.csv --reward exact --name my-adapter")]
    Grpo(Box<Grpo>),
    /// Imitate good replies and corrections
    #[command(after_help = "Examples:\n  clotho train sft --name my-adapter\n  \
            clotho train sft --data chats.jsonl --epochs 2")]
    Sft(Box<Offline>),
    /// Learn from pairs: preferences, corrections, and good over bad replies to one prompt
    #[command(after_help = "Examples:\n  clotho train dpo --model my-adapter\n  \
            clotho train dpo --data pairs.jsonl")]
    Dpo(Box<Contrast>),
    /// Learn from replies that are simply rated good or bad
    #[command(after_help = "Examples:\n  clotho train kto\n  clotho train kto --data rated.csv")]
    Kto(Box<Contrast>),
}

impl TrainCommand {
    pub fn run(self, app: &App) -> Result<Output, AppError> {
        let trained = match self {
            Self::Grpo(args) => app.train_grpo(&args.env, &overrides(&args, &args.task)),
            Self::Sft(args) => app.train_offline(Objective::Sft, &overrides(&args, &args.task)),
            Self::Dpo(args) => app.train_offline(Objective::Dpo, &overrides(&args, &args.offline.task)),
            Self::Kto(args) => app.train_offline(Objective::Kto, &overrides(&args, &args.offline.task)),
        };
        Ok(output(&trained?, report::trained))
    }
}

#[derive(Args, Serialize)]
#[command(allow_negative_numbers = true)]
pub struct Grpo {
    /// A name from `clotho env list`, a YAML or Python file, or a file or hub dataset of prompts and answers
    #[serde(skip)]
    pub env: String,
    #[command(flatten)]
    #[serde(flatten)]
    pub task: Task,
    /// Training items, in place of a bundled environment's
    #[arg(long, value_name = "FILE", value_parser = utf8_path)]
    data: Option<PathBuf>,
    /// Updates to make [default: 100, or the environment's]
    #[arg(long, value_name = "N")]
    steps: Option<usize>,
    /// Replies to each prompt [default: 8]
    #[arg(long, value_name = "N")]
    group_size: Option<usize>,
    /// Sequences in a step [default: 4 groups]
    #[arg(long, value_name = "N")]
    batch_size: Option<usize>,
    /// The learning rate [default: 4e-5, or the environment's]
    #[arg(long, value_name = "X", value_parser = finite)]
    lr: Option<f64>,
    #[command(flatten)]
    #[serde(flatten)]
    training: Training,
    #[command(flatten)]
    #[serde(flatten)]
    rollouts: Rollouts,
    #[command(flatten)]
    #[serde(flatten)]
    method: Method,
    #[command(flatten)]
    #[serde(flatten)]
    machine: Machine,
}

#[derive(Args, Serialize)]
#[command(allow_negative_numbers = true)]
pub struct Offline {
    /// Any file that `import` reads [default: the ratings in the store]
    #[arg(long, value_name = "FILE", value_parser = utf8_path)]
    data: Option<PathBuf>,
    #[command(flatten)]
    #[serde(flatten)]
    pub task: Task,
    /// Fit long turns by leaving out unused tool schemas, and then old tool output
    #[arg(long)]
    #[serde(skip_serializing_if = "Not::not")]
    trim: bool,
    /// Passes over the data [default: 1]
    #[arg(long, value_name = "N")]
    epochs: Option<usize>,
    /// Updates to make, in place of --epochs
    #[arg(long, value_name = "N", conflicts_with = "epochs")]
    steps: Option<usize>,
    /// Examples or pairs in a step [default: 8]
    #[arg(long, value_name = "N")]
    batch_size: Option<usize>,
    /// The learning rate [default: 3e-4]
    #[arg(long, value_name = "X", value_parser = finite)]
    lr: Option<f64>,
    #[command(flatten)]
    #[serde(flatten)]
    training: Training,
    #[command(flatten)]
    #[serde(flatten)]
    machine: Machine,
}

// DPO and KTO.
#[derive(Args, Serialize)]
pub struct Contrast {
    #[command(flatten)]
    #[serde(flatten)]
    pub offline: Offline,
    /// Higher keeps the model nearer to where it started [default: 0.1]
    #[arg(long, value_name = "X", value_parser = finite, help_heading = "Method")]
    beta: Option<f64>,
    /// How much good replies are also imitated; 0 gives the plain loss [default: 1]
    #[arg(long, value_name = "X", value_parser = finite, help_heading = "Method")]
    sft_weight: Option<f64>,
}

// What every method shares.
#[derive(Args, Serialize)]
struct Training {
    /// The adapter's name [default: the run's id]
    #[arg(long)]
    name: Option<String>,
    /// Do not score the model before and after
    #[arg(long)]
    #[serde(skip_serializing_if = "Not::not")]
    no_eval: bool,
    /// The temperature of the scores before and after [default: 0, greedy]
    #[arg(long, value_name = "T", value_parser = finite)]
    eval_temperature: Option<f64>,
    /// Take items in the order given
    #[arg(long)]
    #[serde(skip_serializing_if = "Not::not")]
    no_shuffle: bool,
    /// The adapter's rank [default: 32]
    #[arg(long, value_name = "N")]
    rank: Option<usize>,
    /// The adapter is scaled by alpha / rank [default: 32]
    #[arg(long, value_name = "X", value_parser = finite)]
    alpha: Option<f64>,
    /// AdamW's decay [default: 0]
    #[arg(long, value_name = "X", value_parser = finite)]
    weight_decay: Option<f64>,
    /// Clip the gradient to this norm, or 0 for no clipping [default: 1]
    #[arg(long, value_name = "X", value_parser = finite)]
    max_grad_norm: Option<f64>,
    /// Steps between checkpoints [default: 25]
    #[arg(long, value_name = "N")]
    checkpoint_every: Option<usize>,
    /// The most time between checkpoints [default: 5]
    #[arg(long, value_name = "X", value_parser = finite)]
    checkpoint_minutes: Option<f64>,
}

#[derive(Args, Serialize)]
#[command(next_help_heading = "Method")]
struct Method {
    /// importance-sampling, clipped or cispo [default: clipped]
    #[arg(long)]
    loss: Option<String>,
    /// How far the clipped loss lets a ratio fall below 1 [default: 0.2]
    #[arg(long, value_name = "X", value_parser = finite)]
    clip_low: Option<f64>,
    /// How far the clipped loss lets a ratio rise above 1 [default: 0.28]
    #[arg(long, value_name = "X", value_parser = finite)]
    clip_high: Option<f64>,
    /// CISPO's largest ratio [default: 5]
    #[arg(long, value_name = "X", value_parser = finite)]
    cispo_cap: Option<f64>,
    /// The weight of the KL divergence from the starting policy [default: 0]
    #[arg(long, value_name = "X", value_parser = finite)]
    kl: Option<f64>,
    /// The temperature of training rollouts [default: 1]
    #[arg(long, value_name = "T", value_parser = finite)]
    temperature: Option<f64>,
    /// What a cut-off reply earns: fail, mask, penalty or score [default: fail]
    #[arg(long, value_name = "RULE")]
    truncated: Option<String>,
    /// Times that a step may sample again to replace groups with equal rewards [default: 10]
    #[arg(long, value_name = "N")]
    refill_rounds: Option<usize>,
    /// Train on groups with equal rewards too
    #[arg(long)]
    #[serde(skip_serializing_if = "Not::not")]
    keep_equal_groups: bool,
    /// End after this many steps in a row with nothing to learn [default: 3]
    #[arg(long, value_name = "N")]
    patience: Option<usize>,
}
