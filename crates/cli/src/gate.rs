//! The gate's flags and decisions, for `adapter promote` and `improve`.

use std::ops::Not;
use std::path::PathBuf;

use clap::Args;
use clotho_app::gate::{Decision, Petition, Replies};
use clotho_app::{App, AppError, Overrides, RewardName};
use console::style;
use serde::Serialize;

use crate::args::{Machine, finite, flags, utf8_path};
use crate::report::{fields, one_line, printable, table};
use crate::{Output, output};

pub const REFUSED: u8 = 3;

#[derive(Args, Serialize)]
#[command(next_help_heading = "Gate")]
pub struct Gate {
    /// Score on this environment's held-out items [default: the store's corrections, else blind choices]
    #[arg(long)]
    env: Option<String>,
    /// Score by exact, contains, number or model:NAME: a file named by --env, or else the store
    #[arg(long, value_name = "RULE")]
    reward: Option<RewardName>,
    /// Held-out items, in place of the environment's
    #[arg(long, value_name = "FILE", value_parser = utf8_path, requires = "env")]
    eval_data: Option<PathBuf>,
    /// Score by the model under `judge:` in config.yaml
    #[arg(long, conflicts_with_all = ["env", "reward"])]
    #[serde(skip_serializing_if = "Not::not")]
    judge: bool,
    /// Score by your own blind choices in the page
    #[arg(long, conflicts_with_all = ["env", "reward", "judge"])]
    #[serde(skip_serializing_if = "Not::not")]
    blind: bool,
    /// An environment that must not get worse; repeat it for more
    #[arg(long = "guard", value_name = "ENV")]
    guards: Option<Vec<String>>,
    /// How far a guard's mean score may fall [default: 0.02]
    #[arg(long, value_name = "X", value_parser = finite)]
    tolerance: Option<f64>,
    /// The most held-out prompts to ask [default: 200]
    #[arg(long, value_name = "N")]
    items: Option<usize>,
    /// Allow an adapter whose base model is not the live one's
    #[arg(long)]
    #[serde(skip)]
    pub change_base: bool,
}

/// What both a trial and a training run are told.
#[derive(Args, Serialize)]
pub struct Shared {
    /// The longest reply, in tokens [default: 256, or the environment's]
    #[arg(long, value_name = "N")]
    max_tokens: Option<usize>,
    /// Skip prompts that could exceed this many tokens with their reply [default: the model's context]
    #[arg(long, value_name = "N")]
    max_length: Option<usize>,
    /// Fit long turns by leaving out unused tool schemas, and then old tool output
    #[arg(long)]
    #[serde(skip_serializing_if = "Not::not")]
    trim: bool,
    /// One seed gives one result [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The interpreter of a Python environment [default: python3]
    #[arg(long, value_name = "PATH", value_parser = utf8_path)]
    python: Option<PathBuf>,
    /// A YAML file of settings, named as the flags are
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    pub config: Option<PathBuf>,
    #[command(flatten)]
    #[serde(flatten)]
    machine: Machine,
}

#[derive(Args, Serialize)]
#[command(allow_negative_numbers = true)]
pub struct Promote {
    /// From `clotho adapter list`
    #[serde(skip)]
    name: String,
    /// Promote without a trial. The history says so
    #[arg(long)]
    #[serde(skip)]
    force: bool,
    #[command(flatten)]
    #[serde(flatten)]
    shared: Shared,
    #[command(flatten)]
    #[serde(flatten)]
    gate: Gate,
}

impl Promote {
    pub fn run(self, app: &App) -> Result<Output, AppError> {
        let overrides = Overrides { config: self.shared.config.clone(), ..flags(&self) };
        let Self { name: adapter, force, gate: Gate { change_base, .. }, .. } = self;
        let decided = app.promote(&Petition { adapter, force, change_base, overrides })?;
        Ok(Output { status: if decided.is_refusal() { REFUSED } else { 0 }, ..output(&decided, decision) })
    }
}

pub fn decision(decision: &Decision) -> String {
    let Decision { outcome, reason, next, guards, examples, evidence, .. } = decision;
    let (outcome, live) = match decision.is_refusal() {
        true => (style(outcome).red(), &decision.previous),
        false => (style(outcome).green(), &decision.candidate),
    };
    let guards = guards.iter().map(ToString::to_string).reduce(|all, next| format!("{all}; {next}"));
    let budget = evidence.as_ref().map(|it| {
        let risk = it.comparison.tally.alpha * 100.0;
        format!("attempt {} against this model, with a {risk:.2}% risk of a false promotion", it.attempt)
    });
    String::from_iter(examples.iter().map(replies))
        + &fields([
            ("gate", Some(format!("{outcome}. {}", printable(reason)))),
            ("guards", guards.as_deref().map(printable)),
            ("budget", budget),
            ("live", Some(printable(live.model()))),
            ("next", next.as_deref().map(printable)),
        ])
}

pub fn history(decisions: &[Decision]) -> String {
    if decisions.is_empty() {
        return "The gate has decided nothing yet. Try `clotho improve`.\n".into();
    }
    let row = |it: &Decision| {
        let at = it.at.strftime("%Y-%m-%d %H:%M").to_string();
        [it.id.to_string(), at, it.outcome.to_string(), printable(&it.reason)]
    };
    table(["id", "when (UTC)", "outcome", "why"], decisions.iter().map(row))
}

fn replies(Replies { prompt, before, after, before_score, after_score, .. }: &Replies) -> String {
    let [before, after] = [before, after].map(|reply| one_line(reply, 100));
    let prompt = style(one_line(prompt, 300)).dim();
    format!("{prompt}\n  before {before_score:.2}  {before}\n  after  {after_score:.2}  {after}\n\n")
}
