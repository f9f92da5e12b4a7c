//! `clotho batch`.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, Args};
use clotho_app::batch::{Batched, Distribution, Pace, Request, Shard, Statistics, Stop};
use clotho_app::{App, AppError, Overrides, RewardName};
use indicatif::{HumanCount, HumanDuration};
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::args::{Machine, dotted, finite, flags, utf8_path};
use crate::delivery::{self, DeliveryFlags};
use crate::report::{count, fields, printable, table};
use crate::{FAILED, Output, output};

const EXAMPLES: &str = "Examples:
  clotho batch --data prompts.jsonl --name first \\
      --model Qwen/Qwen3-8B --base-url http://localhost:8000/v1
  clotho batch --data maths.jsonl --name best --model live --distribution none \\
      --group-size 8 --reward number --keep-best 1 --min-reward 1";

/// Run an agent on a file of prompts, and save the trajectories as a dataset
#[derive(Args, Serialize)]
#[command(override_usage = "clotho batch --data <FILE> --name <NAME> --model <MODEL> [OPTIONS]")]
#[command(after_help = EXAMPLES, allow_negative_numbers = true, mut_args = as_in_fire)]
pub struct Batch {
    /// JSONL, JSON, CSV or Parquet, with a `prompt` in each row
    #[arg(long, visible_alias = "dataset-file", value_name = "FILE", value_parser = utf8_path)]
    data: Option<PathBuf>,
    /// Names the run's folder
    #[arg(long, visible_alias = "run-name")]
    name: Option<String>,
    /// Where that folder goes [default: data]
    #[arg(long, value_name = "DIR", value_parser = utf8_path)]
    output_dir: Option<PathBuf>,
    /// Prompts in each batch_N.jsonl [default: 100]
    #[arg(long, value_name = "N")]
    batch_size: Option<usize>,
    /// Only the first N prompts
    #[arg(long, visible_alias = "max-samples", value_name = "N")]
    items: Option<usize>,
    /// Go on with the run of this name, if there is one
    #[arg(long, value_name = "BOOL")]
    resume: Option<bool>,
    /// Take every Nth prompt, from the Ith, counted from 0
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Only write trajectories.jsonl: from the run's shards, or again under other filters
    #[arg(long, conflicts_with = "shard")]
    #[serde(skip)]
    merge: bool,
    /// Also put the kept rows in the store, to be rated or trained on
    #[arg(long, value_name = "BOOL")]
    record: Option<bool>,
    /// Refuse bad lines, toolsets that are not configured, and images that nothing runs
    #[arg(long, value_name = "BOOL")]
    strict: Option<bool>,
    /// Log each row's calls, results and replies
    #[arg(long, value_name = "BOOL")]
    verbose: Option<bool>,
    /// How much of each is logged [default: 100]
    #[arg(long, value_name = "N")]
    log_prefix_chars: Option<usize>,
    /// A YAML file of settings, named as the flags are
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    config: Option<PathBuf>,
    #[command(flatten)]
    #[serde(flatten)]
    model: Model,
    #[command(flatten)]
    #[serde(flatten)]
    endpoint: Server,
    #[command(flatten)]
    #[serde(flatten)]
    tools: Tools,
    #[command(flatten)]
    #[serde(flatten)]
    selection: Selection,
    #[command(flatten)]
    #[serde(skip)]
    delivery: DeliveryFlags,
    #[command(flatten)]
    #[serde(skip)]
    machine: Machine,
}

#[derive(Args, Serialize)]
#[command(next_help_heading = "Model")]
struct Model {
    /// A model at --base-url; or a hub id, a folder, an adapter's name or `live`
    #[arg(long)]
    model: Option<String>,
    /// Rollouts under way at once [default: 4 at an endpoint, or 32]
    #[arg(long, visible_alias = "num-workers", value_name = "N")]
    concurrency: Option<usize>,
    /// The longest reply, in tokens [default: the endpoint's, or 1024]
    #[arg(long, value_name = "N")]
    max_tokens: Option<usize>,
    /// Sample at this temperature [default: the endpoint's, or 1]
    #[arg(long, value_name = "T", value_parser = finite)]
    temperature: Option<f64>,
    /// Decides the toolsets and the sampling of each row [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Begin no more prompts once the run has used this many tokens, in and out
    #[arg(long, value_name = "N")]
    token_budget: Option<u64>,
    /// A system prompt that is shown to the model, and not saved
    #[arg(long, value_name = "TEXT")]
    ephemeral_system_prompt: Option<String>,
    /// A JSON array of messages, shown before each prompt, and not saved
    #[arg(long, value_name = "FILE", value_parser = utf8_path)]
    prefill_messages_file: Option<PathBuf>,
}

#[derive(Args, Serialize)]
#[command(next_help_heading = "Endpoint")]
struct Server {
    /// An OpenAI-style endpoint, ending in /v1
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// The variable that holds its key [default: OPENAI_API_KEY, or OPENROUTER_API_KEY there]
    #[arg(long, value_name = "NAME")]
    key_env: Option<String>,
    /// The key itself. Other users of this machine can read a command line, so prefer --key-env
    #[arg(long, value_name = "KEY")]
    #[serde(skip)]
    api_key: Option<String>,
    /// Retries of each request, after a 429, a 5xx or a broken connection [default: 8]
    #[arg(long, value_name = "N")]
    max_retries: Option<u32>,
    /// How hard the model thinks: none, minimal, low, medium, high, xhigh, max or ultra
    #[arg(long, value_name = "LEVEL")]
    reasoning_effort: Option<String>,
    /// The same as --reasoning-effort none
    #[arg(long, value_name = "BOOL")]
    reasoning_disabled: Option<bool>,
    /// OpenRouter's providers to use, with commas between them
    #[arg(long, value_name = "LIST")]
    providers_allowed: Option<String>,
    /// Those to avoid
    #[arg(long, value_name = "LIST")]
    providers_ignored: Option<String>,
    /// Those to try first
    #[arg(long, value_name = "LIST")]
    providers_order: Option<String>,
    /// Choose among them by price, throughput or latency
    #[arg(long, value_name = "BY")]
    provider_sort: Option<String>,
    /// More fields for each request. A null takes one away
    #[arg(long, value_name = "JSON", value_parser = object)]
    extra_body: Option<Map<String, Value>>,
}

#[derive(Args, Serialize)]
#[command(next_help_heading = "Tools")]
struct Tools {
    /// How likely each toolset is to be offered with a prompt; `none` offers no tools [default: default]
    #[arg(long, value_name = "NAME")]
    distribution: Option<Distribution>,
    /// List the distributions, and do nothing else
    #[arg(long, value_name = "BOOL")]
    #[serde(skip)]
    list_distributions: Option<bool>,
    /// The most replies in a rollout [default: 10]
    #[arg(long, value_name = "N")]
    max_turns: Option<usize>,
    /// Take the prompt's form, the tools and the rewards from this environment
    #[arg(long)]
    env: Option<String>,
    /// As --env.KEY VALUE: any setting of an environment, such as network or mcp_servers
    #[arg(long = "env.", value_name = "KEY=VALUE", value_parser = dotted)]
    #[serde(skip)]
    env_changes: Vec<(String, Value)>,
    /// The interpreter of a Python environment, and of the sandbox [default: python3]
    #[arg(long, value_name = "PATH", value_parser = utf8_path)]
    python: Option<PathBuf>,
}

#[derive(Args, Serialize)]
#[command(next_help_heading = "Scores and filters")]
struct Selection {
    /// Rollouts for each prompt [default: 1]
    #[arg(long, visible_alias = "samples-per-prompt", value_name = "N")]
    group_size: Option<usize>,
    /// Compare with each row's `answer`: exact, contains or number; or model:NAME, a reward model
    #[arg(long, value_name = "RULE")]
    reward: Option<RewardName>,
    /// Have a judge score each rollout by this
    #[arg(long, value_name = "TEXT_OR_FILE", allow_hyphen_values = true)]
    rubric: Option<String>,
    /// The judge [default: the one under `judge:` in config.yaml]
    #[arg(long, value_name = "MODEL")]
    judge_model: Option<String>,
    /// The judge's endpoint
    #[arg(long, value_name = "URL")]
    judge_base_url: Option<String>,
    /// The variable that holds its key [default: OPENAI_API_KEY]
    #[arg(long, value_name = "NAME")]
    judge_key_env: Option<String>,
    /// Keep only the N best rows of each prompt
    #[arg(long, value_name = "N")]
    keep_best: Option<usize>,
    /// Keep only rows with at least this reward
    #[arg(long, value_name = "X", value_parser = finite)]
    min_reward: Option<f64>,
    /// Keep only rows in which the model reasoned
    #[arg(long, value_name = "BOOL")]
    require_reasoning: Option<bool>,
    /// Keep only rows that end with an answer
    #[arg(long, value_name = "BOOL")]
    completed_only: Option<bool>,
    /// Keep rows with a call that is unreadable, or names no tool on offer
    #[arg(long, value_name = "BOOL")]
    keep_invalid_calls: Option<bool>,
}

impl Batch {
    pub fn run(self, app: &App) -> Result<Output, AppError> {
        if self.tools.list_distributions == Some(true) {
            return Ok(distributions());
        }
        let request = Request {
            settings: Overrides { config: self.config.clone(), ..flags(&self) },
            env_changes: self.tools.env_changes.into_iter().collect(),
            machine: flags(&self.machine).flags,
            api_key: self.endpoint.api_key,
            delivery: self.delivery.into(),
        };
        let done = if self.merge { app.merge_batch(&request)? } else { app.batch(&request)? };
        Ok(Output { status: if done.is_success() { 0 } else { FAILED }, ..output(&done, batched) })
    }
}

/// Hermes's runner takes `--resume`, `--resume=True` and `--resume False`.
fn as_in_fire(arg: Arg) -> Arg {
    match arg.get_value_names() {
        Some([name]) if name == "BOOL" => arg
            .action(ArgAction::Set)
            .num_args(0..=1)
            .default_missing_value("true")
            .value_parser(BoolishValueParser::new())
            .hide_possible_values(true),
        _ => arg,
    }
}

fn object(text: &str) -> Result<Map<String, Value>, &'static str> {
    serde_json::from_str(text).map_err(|_| r#"expected a JSON object, such as {"top_k": 20}"#)
}

fn distributions() -> Output {
    let odds =
        |it: Distribution| Map::from_iter(it.odds.iter().map(|&(set, percent)| (set.into(), percent.into())));
    let row = |it: Distribution| {
        let odds = it.odds.iter().map(|(toolset, percent)| format!("{toolset} {percent}"));
        [it.name.to_owned(), Vec::from_iter(odds).join(", ")]
    };
    Output {
        json: Distribution::all().map(|it| json!({ "name": it.name, "toolsets": odds(it) })).collect(),
        text: table(["distribution", "chance of each toolset, in percent"], Distribution::all().map(row)),
        status: 0,
    }
}

/// What follows the progress bar.
pub fn progress(tokens: u64, failed: usize, Pace { limit, held }: Pace) -> String {
    let notes = [
        Some(format!("{} tokens", HumanCount(tokens))),
        (failed > 0).then(|| format!("{failed} failed")),
        limit.map(|limit| format!("slowed to {limit} at once")),
        (held >= Duration::from_secs(1)).then(|| format!("the server asks to wait {}", HumanDuration(held))),
    ];
    Vec::from_iter(notes.into_iter().flatten()).join(", ")
}

fn batched(Batched { path, statistics, stopped, recorded, delivered }: &Batched) -> String {
    let Statistics { total_prompts, finished_prompts, failed_prompts, skipped_lines, kept, usage, .. } =
        *statistics;
    let tools = statistics.tool_statistics.iter().map(|(name, it)| {
        [
            printable(name),
            it.calls.count.to_string(),
            it.calls.failure.to_string(),
            format!("{:.1}%", it.success_rate),
        ]
    });
    let tools = (tools.len() > 0).then(|| table(["tool", "calls", "failed", "success"], tools) + "\n");
    let left_out = statistics.left_out.iter().map(|(why, rows)| format!("{rows} {why}"));
    let reasoning = &statistics.reasoning_statistics;
    let (thinking, turns) = (reasoning.turns_with_reasoning, reasoning.total_assistant_turns as usize);
    let (read, written) = (HumanCount(usage.prompt_tokens), HumanCount(usage.completion_tokens));
    let reward =
        statistics.reward.map(|all| match statistics.kept_reward.filter(|_| kept < statistics.rows) {
            Some(kept) => format!("{kept:.2} in the kept rows, and {all:.2} in all"),
            None => format!("{all:.2}"),
        });
    let next = match stopped {
        Some(Stop::TokenBudget) => Some("the token budget is spent; raise it, and add --resume"),
        Some(Stop::Failures) => Some("too many prompts failed in a row; mend the cause, and add --resume"),
        None => (finished_prompts < total_prompts).then_some("add --resume to ask for the rest"),
    };
    let facts = fields([
        ("written", Some(format!("{} in {}", count(kept, "row"), path.display()))),
        ("left out", Some(Vec::from_iter(left_out).join(", ")).filter(|text| !text.is_empty())),
        (
            "prompts",
            Some(format!("{finished_prompts} of {total_prompts}, in {:.1} s", statistics.duration_seconds)),
        ),
        (
            "failed",
            (failed_prompts > 0)
                .then(|| format!("{}, named in errors.jsonl", count(failed_prompts, "prompt"))),
        ),
        ("skipped", (skipped_lines > 0).then(|| count(skipped_lines, "bad line"))),
        ("reward", reward),
        ("reasoning", Some(format!("in {thinking} of {}", count(turns, "turn")))),
        ("tokens", Some(format!("{}{read} in, {written} out", if usage.estimated { "about " } else { "" }))),
        (
            "recorded",
            recorded.as_ref().map(|it| format!("{} new in the store", count(it.added, "trajectory"))),
        ),
        ("next", next.map(str::to_owned)),
    ]);
    tools.unwrap_or_default() + &facts + &delivery::delivered(delivered)
}
