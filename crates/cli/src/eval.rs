//! `clotho eval`.

use clap::{ArgAction, Args};
use clotho_app::comparing::{Attempt, Case, Comparison, Entrant, Standing};
use clotho_app::{App, AppError};
use clotho_core::{Message, Role};
use console::style;
use serde::Serialize;
use serde_json::json;

use crate::args::{Endpoint, Machine, Rollouts, Task, finite, overrides};
use crate::report::{self, one_line, table};
use crate::{Output, output};

/// Score a model on held-out items, or compare several
#[derive(Args, Serialize)]
#[command(
    allow_negative_numbers = true,
    mut_arg("model", |arg| arg.action(ArgAction::Append)),
    mut_arg("base_url", |arg| arg.action(ArgAction::Append)),
    mut_arg("key_env", |arg| arg.action(ArgAction::Append)),
    after_help = "Repeat --model to compare. Give one --base-url for all, or one for each; `local` is no endpoint.\n\n\
        Examples:\n  clotho eval tickets --model my-adapter\n  \
        clotho eval tickets --model my-adapter --base-url local \\
      --model qwen3 --base-url http://localhost:11434/v1"
)]
pub struct Eval {
    /// A name from `clotho env list`, a YAML or Python file, or a file or hub dataset of prompts and answers
    #[serde(skip)]
    env: String,
    #[command(flatten)]
    #[serde(flatten)]
    task: Task,
    /// Sample at this temperature [default: 0, greedy]
    #[arg(long = "temperature", value_name = "T", value_parser = finite)]
    eval_temperature: Option<f64>,
    #[command(flatten)]
    #[serde(skip)]
    endpoint: Endpoint,
    /// In a comparison, show where the models part ways on this many items
    #[arg(long, value_name = "N", default_value_t = 3)]
    #[serde(skip)]
    show: usize,
    #[command(flatten)]
    #[serde(flatten)]
    rollouts: Rollouts,
    #[command(flatten)]
    #[serde(flatten)]
    machine: Machine,
}

impl Eval {
    pub fn run(self, app: &App) -> Result<Output, AppError> {
        let (entrants, overrides) = (self.endpoint.entrants(&self.task)?, overrides(&self, &self.task));
        if let [] | [_] = entrants.as_slice() {
            let remote = entrants.first().and_then(|Entrant { remote, .. }| remote.as_ref());
            return Ok(output(&app.evaluate(&self.env, remote, &overrides)?, report::evaluation));
        }
        let comparison = app.compare(&self.env, &entrants, &overrides)?;
        Ok(Output { json: json!(comparison), text: describe(&comparison, self.show), status: 0 })
    }
}

fn describe(Comparison { summary, items }: &Comparison, show: usize) -> String {
    let parted = items.iter().filter(|case| case.attempts.iter().any(|attempt| attempt.parts_at.is_some()));
    let shown = String::from_iter(parted.clone().take(show).map(parting));
    let header = ["", "model", "success", "against 1", "reward", "turns", "tool errors", "tokens", "latency"];
    format!(
        "{shown}{}\nThey part ways on {} of {}. `clotho serve` shows each, at /#/evals/{}\n",
        table(header, summary.models.iter().enumerate().map(row)),
        parted.count(),
        report::count(items.len(), "item"),
        summary.id
    )
}

fn row((nth, standing): (usize, &Standing)) -> [String; 9] {
    let Standing { model, endpoint, score, turns, tool_errors, tokens, latency_s, versus_first } = standing;
    let [success, low, high] = [score.success, score.low, score.high].map(|share| share * 100.0);
    let against = versus_first.map(|it| {
        let [difference, low, high] = [it.difference, it.low, it.high].map(|share| share * 100.0);
        format!("{difference:+.1} ({low:+.1} to {high:+.1})")
    });
    [
        (nth + 1).to_string(),
        one_line(&endpoint.iter().fold(model.clone(), |model, at| format!("{model} at {at}")), 70),
        format!("{success:.1}% ({low:.1} to {high:.1})"),
        against.unwrap_or_default(),
        format!("{:.2}", score.reward),
        format!("{turns:.1}"),
        format!("{tool_errors:.2}"),
        tokens.map_or("unknown".into(), |tokens| format!("{tokens:.0}")),
        latency_s.map(|seconds| format!("{seconds:.2} s")).unwrap_or_default(),
    ]
}

/// What all the models shared, and then the turn that each took next.
fn parting(Case { prompt, attempts, .. }: &Case) -> String {
    let at = attempts.iter().filter_map(|attempt| attempt.parts_at).min().unwrap_or_default();
    let shared = attempts[0].messages[..at].iter().filter(|message| message.role == Role::Assistant);
    let shared = shared.map(|message| format!("  all   {}\n", style(turn(message)).dim()));
    let own = |(nth, attempt): (usize, &Attempt)| {
        let mark = if attempt.success { style("✓").green() } else { style("✗").red() };
        format!("  {:<3} {mark} {}\n", nth + 1, attempt.messages.get(at).map_or("(ended)".into(), turn))
    };
    let lines = String::from_iter(shared.chain(attempts.iter().enumerate().map(own)));
    format!("{}\n{lines}\n", style(one_line(prompt, 300)).dim())
}

fn turn(message: &Message) -> String {
    let calls = message.tool_calls.iter().map(|call| format!(" {}({})", call.name, call.arguments));
    one_line(&(message.content.clone() + &String::from_iter(calls)), 200)
}
