//! The command line. Each flag is a setting of the same name, and has no default here: one that is
//! not given leaves the matter to the config files and the environment.

use std::ffi::OsString;
use std::ops::Not;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use clotho_app::{Overrides, Rule};
use serde::Serialize;

/// Turns what an agent did, and what people thought of it, into a better model.
#[derive(Parser)]
#[command(
    name = "clotho",
    version,
    after_help = "Start with:\n  clotho serve --upstream http://localhost:11434/v1\n  clotho train grpo tickets"
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Print the result as one JSON document
    #[arg(long, global = true, help_heading = "Output")]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    Serve(Box<crate::serve::Serve>),
    Import(Box<crate::import::Import>),
    List(Box<crate::trajectories::List>),
    Show(crate::trajectories::Show),
    Rate(crate::trajectories::Rate),
    Forget(crate::trajectories::Forget),
    Export(Box<crate::export::Export>),
    Judge(Box<crate::judge::Judge>),
    /// Train a LoRA adapter
    #[command(subcommand)]
    Train(TrainCommand),
    /// Score a model on held-out items
    #[command(after_help = "Example:\n  clotho eval tickets --model my-adapter")]
    Eval(Box<Eval>),
    /// Look at training runs, or resume one
    #[command(subcommand, after_help = "Example:\n  clotho run results")]
    Run(RunCommand),
    /// Look at adapters, export them, or bring one in
    #[command(subcommand, after_help = "Example:\n  clotho adapter show my-adapter")]
    Adapter(crate::adapter::AdapterCommand),
    /// Check what works on this machine
    Doctor,
}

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

#[derive(Subcommand)]
pub enum RunCommand {
    /// List runs, newest first
    List,
    /// Show how far a run has come
    Status(RunId),
    /// Show a run's scores, curve and metrics
    Results(RunId),
    /// Continue a run from its last checkpoint; by default, the newest one that was stopped
    Resume {
        #[command(flatten)]
        run: RunId,
        #[command(flatten)]
        machine: Machine,
    },
}

#[derive(Args)]
pub struct RunId {
    /// From `clotho run list` [default: the newest run]
    pub id: Option<String>,
}

#[derive(Args, Serialize)]
#[command(allow_negative_numbers = true)]
pub struct Eval {
    /// `tickets`, `gsm8k`, or a file or hub dataset of prompts and answers
    #[serde(skip)]
    pub env: String,
    #[command(flatten)]
    #[serde(flatten)]
    pub task: Task,
    /// Sample at this temperature [default: 0, greedy]
    #[arg(long = "temperature", value_name = "T", value_parser = finite)]
    eval_temperature: Option<f64>,
    #[command(flatten)]
    #[serde(flatten)]
    machine: Machine,
}

/// What training and evaluation share.
#[derive(Args, Serialize)]
pub struct Task {
    /// A hub id, a folder or an adapter's name [default: HuggingFaceTB/SmolLM2-135M-Instruct]
    #[arg(long)]
    model: Option<String>,
    /// How a reply is compared with your answer: exact, contains or number
    #[arg(long, value_name = "RULE")]
    reward: Option<Rule>,
    /// Held-out items, in place of the usual ones
    #[arg(long, value_name = "FILE", value_parser = utf8_path)]
    eval_data: Option<PathBuf>,
    /// The longest reply [default: 256, or the environment's]
    #[arg(long, value_name = "N")]
    max_tokens: Option<usize>,
    /// Skip items whose prompt and reply could exceed this [default: the model's context]
    #[arg(long, value_name = "N")]
    max_length: Option<usize>,
    /// One seed gives one result [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Refuse bad rows instead of skipping them
    #[arg(long)]
    #[serde(skip_serializing_if = "Not::not")]
    strict: bool,
    /// A YAML file of settings, named as the flags are
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    config: Option<PathBuf>,
}

#[derive(Args, Serialize)]
#[command(allow_negative_numbers = true)]
pub struct Grpo {
    /// `tickets`, `gsm8k`, or a file or hub dataset of prompts and answers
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

#[derive(Args, Serialize)]
#[command(next_help_heading = "Machine")]
pub struct Machine {
    /// Where the arithmetic happens [default: local]
    #[arg(long)]
    backend: Option<String>,
    /// The result does not depend on it [default: every core]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// Force a kernel path: avx512-bf16, avx2, neon or plain [default: auto]
    #[arg(long, value_name = "PATH")]
    kernels: Option<String>,
    /// Plan to use no more than this [default: what is free]
    #[arg(long, value_name = "GB", value_parser = finite)]
    max_memory: Option<f64>,
}

pub fn overrides(args: &impl Serialize, task: &Task) -> Overrides {
    Overrides { config: task.config.clone(), ..flags(args) }
}

pub fn flags(args: &impl Serialize) -> Overrides {
    Overrides { config: None, flags: serde_json::json!(args).as_object().cloned().unwrap_or_default() }
}

/// Lets `--group_size` stand for `--group-size`.
pub fn normalise(words: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let respell = |word: &str| {
        let (flag, value) = word.split_at(word.find('=').unwrap_or(word.len()));
        flag.starts_with("--").then(|| OsString::from(flag.replace('_', "-") + value))
    };
    words.map(|word| word.to_str().and_then(respell).unwrap_or(word)).collect()
}

pub fn finite(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|number: &f64| number.is_finite())
        .ok_or("expected a number, such as 0.5 or 3e-4")
}

/// A path that can be written into a run's JSON.
fn utf8_path(text: &str) -> Result<PathBuf, std::convert::Infallible> {
    text.parse()
}
