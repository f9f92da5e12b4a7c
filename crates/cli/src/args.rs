//! The command line. Each flag is a setting of the same name, and has no default here: one that is
//! not given leaves the matter to the config files and the environment.

use std::ffi::OsString;
use std::ops::Not;
use std::path::PathBuf;

use clap::{ArgAction, Args, Parser, Subcommand};
use clotho_app::comparing::Entrant;
use clotho_app::{AppError, Overrides, Remote, RewardName};
use serde::{Serialize, Serializer};
use serde_json::Value;

/// Turns what an agent did, and what people thought of it, into a better model.
#[derive(Parser)]
#[command(
    name = "clotho",
    version,
    after_help = "Examples:\n  clotho train grpo tickets\n  clotho serve --upstream http://localhost:11434/v1\n  \
        clotho improve\n\nEach command has its own --help."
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
    Compress(Box<crate::compress::Compress>),
    Judge(Box<crate::judge::Judge>),
    Batch(Box<crate::batch::Batch>),
    /// Train a LoRA adapter
    #[command(
        subcommand,
        after_help = "Examples:\n  clotho train grpo tickets\n  clotho train sft --name mine"
    )]
    Train(crate::train::TrainCommand),
    Eval(Box<crate::eval::Eval>),
    Improve(Box<crate::improve::Improve>),
    /// List, scaffold, check and run environments
    #[command(subcommand, after_help = "Example:\n  clotho env new my-task")]
    Env(crate::env::EnvCommand),
    Api(Box<crate::api::Api>),
    /// Look at training runs; stop, resume or write one up
    #[command(subcommand, after_help = "Example:\n  clotho run results")]
    Run(crate::run::RunCommand),
    /// Look at adapters, promote or roll back, export or import
    #[command(subcommand, after_help = "Example:\n  clotho adapter show my-adapter")]
    Adapter(crate::adapter::AdapterCommand),
    /// Give an agent the tools to run its own training, over MCP on standard input and output
    #[command(after_help = "Example:\n  clotho mcp\n\nThe client starts it. In Hermes's config.yaml:\n  \
            mcp_servers:\n    clotho:\n      {command: clotho, args: [mcp]}")]
    Mcp,
    Ask(Box<crate::ask::Ask>),
    /// List or install instructions for agents
    #[command(subcommand, after_help = "Example:\n  clotho skills install")]
    Skills(crate::skills::SkillsCommand),
    /// Show or change settings and keys
    #[command(subcommand, after_help = "Example:\n  clotho config set steps 200")]
    Config(crate::config::ConfigCommand),
    /// Check what works on this machine
    #[command(after_help = "Example:\n  clotho doctor")]
    Doctor,
    Completions(crate::completions::Completions),
}

// Only `eval` lets these, and --model, be repeated.
#[derive(Args)]
pub struct Endpoint {
    /// An OpenAI-style endpoint, at which --model names a model
    #[arg(long, value_name = "URL", requires = "model", action = ArgAction::Set)]
    base_url: Vec<String>,
    /// The variable that holds its key [default: OPENAI_API_KEY]
    #[arg(long, value_name = "NAME", requires = "base_url", action = ArgAction::Set)]
    key_env: Vec<String>,
}

impl Endpoint {
    pub fn remote(&self, task: &Task) -> Option<Remote> {
        self.entrants(task).ok()?.pop()?.remote
    }

    /// A flag that is given once is for all, and otherwise its values are taken in order.
    pub fn entrants(&self, task: &Task) -> Result<Vec<Entrant>, AppError> {
        let flags = [("--model", &task.model), ("--base-url", &self.base_url), ("--key-env", &self.key_env)];
        let n = task.model.len().max(self.base_url.len());
        if let Some((flag, values)) = flags.iter().find(|(_, values)| ![0, 1, n].contains(&values.len())) {
            return Err(AppError::Input(format!(
                "{flag} is given {} times for {n} models; give one for all, or one for each",
                values.len()
            )));
        }
        let entrant = |nth: usize| {
            let [model, base_url, key_env] = flags.map(|(_, all)| all.get(nth).or(all.first()).cloned());
            let model = model.unwrap_or_default();
            let at = |base_url| Remote { base_url, model: model.clone(), key_env, ..Remote::default() };
            Entrant { remote: base_url.filter(|url| url != "local").map(at), model }
        };
        Ok((0..n).map(entrant).collect())
    }
}

// For whatever runs an environment.
#[derive(Args, Serialize)]
pub struct Rollouts {
    /// As --env.KEY VALUE: changes the environment's config
    #[arg(long = "env.", value_name = "KEY=VALUE", value_parser = dotted)]
    #[serde(rename = "env", serialize_with = "as_mapping", skip_serializing_if = "Vec::is_empty")]
    changes: Vec<(String, Value)>,
    /// The interpreter of a Python environment [default: python3]
    #[arg(long, value_name = "PATH", value_parser = utf8_path)]
    python: Option<PathBuf>,
    /// Rollouts under way at once [default: 256, or 16 at an endpoint]
    #[arg(long, value_name = "N")]
    concurrency: Option<usize>,
    /// Stop if more than this share of rollouts cannot be scored [default: 0.5]
    #[arg(long, value_name = "X", value_parser = finite)]
    max_unscored: Option<f64>,
}

/// What training and evaluation share.
#[derive(Args, Serialize)]
pub struct Task {
    /// A hub id, a folder, an adapter's name or `live` [default: HuggingFaceTB/SmolLM2-135M-Instruct]
    #[arg(long, visible_alias = "base-model", action = ArgAction::Set)]
    #[serde(serialize_with = "first")]
    model: Vec<String>,
    /// How a reply is compared with your answer: exact, contains or number; or model:NAME, a reward model
    #[arg(long, value_name = "RULE")]
    reward: Option<RewardName>,
    /// Held-out items, in place of the usual ones
    #[arg(long, value_name = "FILE", value_parser = utf8_path)]
    eval_data: Option<PathBuf>,
    /// The longest reply, in tokens [default: 256, or the environment's]
    #[arg(long, value_name = "N")]
    max_tokens: Option<usize>,
    /// Skip items whose prompt and reply could exceed this many tokens [default: the model's context]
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
#[command(next_help_heading = "Machine")]
pub struct Machine {
    /// Where the arithmetic happens: local, or tinker, with TINKER_API_KEY or TINKER_BASE_URL [default: local]
    #[arg(long)]
    backend: Option<String>,
    /// Threads to use; the result does not depend on it [default: every core]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// Force a kernel path: amx-bf16, avx512-bf16, avx512, avx2, neon or plain [default: auto]
    #[arg(long, value_name = "NAME")]
    kernels: Option<String>,
    /// Plan to use no more memory than this [default: what is free]
    #[arg(long, value_name = "GB", value_parser = finite)]
    max_memory: Option<f64>,
}

pub fn overrides(args: &impl Serialize, task: &Task) -> Overrides {
    Overrides { config: task.config.clone(), ..flags(args) }
}

pub fn flags(args: &impl Serialize) -> Overrides {
    Overrides { config: None, flags: serde_json::json!(args).as_object().cloned().unwrap_or_default() }
}

/// Flags whose value is anybody's text, which may look like a flag.
pub const FREE_TEXT: [&str; 4] = ["--search", "--note", "--correction", "--rubric"];

/// Lets `--group_size` stand for `--group-size`. `--env.x 1` becomes `--env.=x=1`, which clap can take.
pub fn normalise(mut words: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let respell = |word: &str| {
        let (flag, value) = word.split_at(word.find('=').unwrap_or(word.len()));
        flag.starts_with("--").then(|| OsString::from(flag.replace('_', "-") + value))
    };
    let mut normal = Vec::<OsString>::new();
    while let Some(mut word) = words.next() {
        if word == "--" || matches!(&normal[..], [.., group, verb] if group == "config" && verb == "set") {
            normal.extend([word].into_iter().chain(words));
            break;
        }
        if FREE_TEXT.iter().any(|flag| word == *flag) {
            word.extend(words.next().into_iter().flat_map(|text| ["=".into(), text]));
        }
        let split = |group: &'static str| Some((group, word.to_str()?.strip_prefix(group)?));
        normal.push(match split("--env.").or(split("--openai.")).filter(|(_, key)| !key.is_empty()) {
            Some((group, rest)) if rest.contains('=') => format!("{group}={rest}").into(),
            Some((group, key)) => {
                let value = words.next().map(|value| format!("={}", value.to_string_lossy()));
                format!("{group}={key}{}", value.unwrap_or_default()).into()
            }
            None => word.to_str().and_then(respell).unwrap_or(word),
        });
    }
    normal
}

/// The value is JSON, or one of Python's three constants, or else text.
pub fn dotted(text: &str) -> Result<(String, Value), &'static str> {
    let (key, value) =
        text.split_once('=').filter(|(_, value)| !value.starts_with("--")).ok_or("it needs a value")?;
    let key = key.replace('-', "_");
    let is_text = ["_name", "_key", "_prompt", "_split", "_field"].iter().any(|ending| key.ends_with(ending));
    let value = match value {
        "None" => Value::Null,
        _ if is_text => value.into(),
        "True" | "False" => (value == "True").into(),
        _ => value.parse().unwrap_or_else(|_| value.into()),
    };
    Ok((key, value))
}

pub fn negated<S: Serializer>(flag: &bool, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bool(!flag)
}

fn first<S: Serializer>(values: &[String], serializer: S) -> Result<S::Ok, S::Error> {
    values.first().serialize(serializer)
}

fn as_mapping<S: Serializer>(pairs: &[(String, Value)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().map(|(key, value)| (key, value)))
}

pub fn finite(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|number: &f64| number.is_finite())
        .ok_or("expected a number, such as 0.5 or 3e-4")
}

/// A path that can be written into a run's JSON.
pub fn utf8_path(text: &str) -> Result<PathBuf, std::convert::Infallible> {
    text.parse()
}
