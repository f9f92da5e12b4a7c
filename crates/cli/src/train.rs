//! `clotho train`.

use std::ops::Not;
use std::path::PathBuf;

use clap::{Args, Subcommand};
use clotho_app::feeding::Supply;
use clotho_app::{App, AppError, Assignment, Objective};
use serde::Serialize;
use serde_json::Value;

use crate::args::{Machine, Rollouts, Task, dotted, finite, negated, overrides, utf8_path};
use crate::{Output, output, report};

#[derive(Subcommand)]
pub enum TrainCommand {
    /// Reinforcement learning: sample several replies to each prompt, and favour the better ones
    #[command(after_help = "Examples:\n  clotho train grpo tickets\n  \
            clotho train grpo questions.csv --reward exact --name my-adapter\n  \
            clotho train grpo --api http://localhost:8000 --config tinker-atropos.yaml")]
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
    /// Fit a reward model to preferences, corrections and ratings
    #[command(after_help = "Examples:\n  clotho train reward --name taste\n  \
            clotho train reward --data pairs.jsonl --eval-data more-pairs.jsonl")]
    Reward(Box<Reward>),
    /// Reinforcement learning with a value head, most often against a reward model
    #[command(after_help = "Examples:\n  clotho train ppo --reward model:taste\n  \
            clotho train ppo --data prompts.jsonl --reward model:taste --max-tokens 64")]
    Ppo(Box<Ppo>),
}

impl TrainCommand {
    pub fn run(self, app: &App) -> Result<Output, AppError> {
        let supply;
        let offline = |objective, overrides, args: &Offline| {
            (Assignment::Offline(objective), overrides, args.training.detach)
        };
        let (assignment, overrides, detach) = match &self {
            Self::Grpo(args) => {
                supply = args.fed.supply();
                let assignment = Assignment::Grpo { env: args.env.as_deref(), supply: &supply };
                (assignment, overrides(args, &args.task), args.training.detach)
            }
            Self::Sft(args) => offline(Objective::Sft, overrides(args, &args.task), args),
            Self::Dpo(args) => offline(Objective::Dpo, overrides(args, &args.offline.task), &args.offline),
            Self::Kto(args) => offline(Objective::Kto, overrides(args, &args.offline.task), &args.offline),
            Self::Reward(args) => {
                offline(Objective::Reward, overrides(args, &args.offline.task), &args.offline)
            }
            Self::Ppo(args) => (
                Assignment::Ppo { env: args.env.as_deref() },
                overrides(args, &args.task),
                args.training.detach,
            ),
        };
        Ok(match detach {
            true => output(&app.train_detached(assignment, &overrides)?, crate::run::detached),
            false => output(&app.train(assignment, &overrides)?, report::trained),
        })
    }
}

#[derive(Args, Serialize)]
#[command(allow_negative_numbers = true)]
pub struct Grpo {
    /// A name from `clotho env list`, a YAML or Python file, or a file or hub dataset of prompts and answers
    #[arg(conflicts_with = "api")]
    #[serde(skip)]
    pub env: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    pub task: Task,
    /// Training items, in place of the environment's
    #[arg(long, value_name = "FILE", value_parser = utf8_path)]
    data: Option<PathBuf>,
    /// Updates to make [default: 100, or the environment's]
    #[arg(long, visible_alias = "num-steps", value_name = "N")]
    steps: Option<usize>,
    /// Replies to each prompt [default: 8]
    #[arg(long, value_name = "N")]
    group_size: Option<usize>,
    /// Sequences in a step [default: 4 groups]
    #[arg(long, value_name = "N")]
    batch_size: Option<usize>,
    /// The learning rate [default: 4e-5, or the environment's]
    #[arg(long, visible_alias = "learning-rate", value_name = "X", value_parser = finite)]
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
    #[serde(skip)]
    fed: Fed,
    #[command(flatten)]
    #[serde(flatten)]
    machine: Machine,
}

#[derive(Args)]
#[command(next_help_heading = "Atropos")]
struct Fed {
    /// Take groups from this trajectory API, in place of ENV [default: $RL_API_URL]
    #[arg(long, value_name = "URL")]
    api: Option<String>,
    /// Where environments sample the policy; 0 takes any that is free [default: 8001, or 0 for a file]
    #[arg(long)]
    port: Option<u16>,
    /// The address to listen on; any but loopback needs $CLOTHO_TOKEN [default: 127.0.0.1]
    #[arg(long, value_name = "IP")]
    host: Option<String>,
    /// End the run if no group comes for this long [default: 600]
    #[arg(long, value_name = "SECONDS", value_parser = finite)]
    idle_timeout: Option<f64>,
    /// Sample from the whole distribution, instead of refusing requests with top_p or top_k
    #[arg(long)]
    ignore_top_p: bool,
    /// As --openai.KEY VALUE, for an atroposlib file: server_type, timeout and the like
    #[arg(long = "openai.", value_name = "KEY=VALUE", value_parser = dotted, conflicts_with = "api")]
    openai: Vec<(String, Value)>,
}

impl Fed {
    fn supply(&self) -> Supply {
        let &Self { port, idle_timeout, ignore_top_p, .. } = self;
        let openai = self.openai.iter().cloned().collect();
        Supply { api: self.api.clone(), host: self.host.clone(), port, idle_timeout, ignore_top_p, openai }
    }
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

#[derive(Args, Serialize)]
pub struct Reward {
    #[command(flatten)]
    #[serde(flatten)]
    offline: Offline,
    /// How much good replies must also beat stray, shortened and run-on ones [default: 1]
    #[arg(long, value_name = "X", value_parser = finite, help_heading = "Method")]
    decoy_weight: Option<f64>,
    /// How much good replies are also imitated [default: 1]
    #[arg(long, value_name = "X", value_parser = finite, help_heading = "Method")]
    sft_weight: Option<f64>,
}

#[derive(Args, Serialize)]
#[command(allow_negative_numbers = true)]
pub struct Ppo {
    /// An environment, as for `train grpo` [default: the prompts of --data, or of the store]
    #[serde(skip)]
    env: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    task: Task,
    /// A file of prompts
    #[arg(long, value_name = "FILE", value_parser = utf8_path)]
    data: Option<PathBuf>,
    /// Batches of rollouts to learn from [default: 100, or the environment's]
    #[arg(long, value_name = "N")]
    steps: Option<usize>,
    /// Passes over the prompts, in place of --steps
    #[arg(long, value_name = "N", conflicts_with = "steps")]
    epochs: Option<usize>,
    /// Replies to each prompt; they share its cost [default: 8]
    #[arg(long, value_name = "N")]
    group_size: Option<usize>,
    /// Rollouts in a step [default: 4 groups]
    #[arg(long, value_name = "N")]
    batch_size: Option<usize>,
    /// The learning rate [default: 3e-4, or the environment's]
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
    method: Proximal,
    #[command(flatten)]
    #[serde(flatten)]
    machine: Machine,
}

#[derive(Args, Serialize)]
#[command(next_help_heading = "Method")]
struct Proximal {
    /// Passes over each batch of rollouts [default: 1]
    #[arg(long, value_name = "N")]
    ppo_epochs: Option<usize>,
    /// Updates in each pass [default: 4]
    #[arg(long, value_name = "N")]
    minibatches: Option<usize>,
    /// How far a token's probability ratio may fall below 1 [default: 0.2]
    #[arg(long, value_name = "X", value_parser = finite)]
    clip_low: Option<f64>,
    /// How far it may rise above 1 [default: 0.2]
    #[arg(long, value_name = "X", value_parser = finite)]
    clip_high: Option<f64>,
    /// The reward that each nat of divergence from the starting policy costs [default: 0.05]
    #[arg(long, value_name = "X", value_parser = finite)]
    kl: Option<f64>,
    /// The discount for each token [default: 1]
    #[arg(long, value_name = "X", value_parser = finite)]
    gamma: Option<f64>,
    /// At 0 advantages trust the value head, and at 1 the rewards [default: 0.95]
    #[arg(long, value_name = "X", value_parser = finite)]
    gae_lambda: Option<f64>,
    /// The weight of the value head's loss [default: 0.1]
    #[arg(long, value_name = "X", value_parser = finite)]
    value_weight: Option<f64>,
    #[command(flatten)]
    #[serde(flatten)]
    sampling: Sampling,
}

// What GRPO and PPO share.
#[derive(Args, Serialize)]
struct Sampling {
    /// The temperature of training rollouts [default: 1]
    #[arg(long, value_name = "T", value_parser = finite)]
    temperature: Option<f64>,
    /// What a cut-off reply earns: fail, mask, penalty or score [default: fail]
    #[arg(long, value_name = "RULE")]
    truncated: Option<String>,
    /// End after this many steps in a row with nothing to learn [default: 3]
    #[arg(long, value_name = "N")]
    patience: Option<usize>,
}

// What every method shares.
#[derive(Args, Serialize)]
struct Training {
    /// Run in the background, once the machine is free; `clotho run logs --watch` shows it
    #[arg(long)]
    #[serde(skip)]
    detach: bool,
    /// standard, the recipe for Qwen3-8B; or quick, a test of 10 steps. Other flags change it
    #[arg(long, value_name = "NAME")]
    preset: Option<String>,
    /// Send the metrics to Weights & Biases too
    #[arg(long, visible_alias = "use-wandb")]
    #[serde(skip_serializing_if = "Not::not")]
    wandb: bool,
    /// Send nothing to W&B, whatever a config says
    #[arg(long, conflicts_with = "wandb")]
    #[serde(rename = "use_wandb", skip_serializing_if = "Not::not", serialize_with = "negated")]
    no_wandb: bool,
    /// The W&B project [default: WANDB_PROJECT, or clotho]
    #[arg(long, value_name = "NAME")]
    wandb_project: Option<String>,
    /// What W&B calls the run [default: its id]
    #[arg(long, value_name = "NAME")]
    wandb_name: Option<String>,
    /// W&B shows the runs of a group together
    #[arg(long, value_name = "NAME")]
    wandb_group: Option<String>,
    /// Also score the model after every so many steps
    #[arg(long, value_name = "N", conflicts_with = "no_eval")]
    eval_every: Option<usize>,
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
    #[arg(long, visible_alias = "lora-rank", value_name = "N")]
    rank: Option<usize>,
    /// The adapter is scaled by alpha / rank [default: 32]
    #[arg(long, value_name = "X", value_parser = finite)]
    alpha: Option<f64>,
    /// Adapt the output head too; such an adapter exports as peft only
    #[arg(long)]
    #[serde(skip_serializing_if = "Not::not")]
    train_unembed: bool,
    /// AdamW's decay [default: 0]
    #[arg(long, value_name = "X", value_parser = finite)]
    weight_decay: Option<f64>,
    /// Clip the gradient to this norm, or 0 for no clipping [default: 1]
    #[arg(long, value_name = "X", value_parser = finite)]
    max_grad_norm: Option<f64>,
    /// Steps between checkpoints [default: 25]
    #[arg(long, value_name = "N")]
    checkpoint_every: Option<usize>,
    /// The most minutes between checkpoints [default: 5]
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
    /// Times that a step may sample again to replace groups with equal rewards [default: 10]
    #[arg(long, value_name = "N")]
    refill_rounds: Option<usize>,
    /// At 1, a Tinker server samples the next step while it trains on this one [default: 0]
    #[arg(long, value_name = "N")]
    max_staleness: Option<usize>,
    /// Train on groups with equal rewards too
    #[arg(long)]
    #[serde(skip_serializing_if = "Not::not")]
    keep_equal_groups: bool,
    #[command(flatten)]
    #[serde(flatten)]
    sampling: Sampling,
}
