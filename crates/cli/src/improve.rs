//! `clotho improve`.

use std::ops::Not;

use clap::Args;
use clotho_app::improving::{Action, Improvement, Request, Upstream};
use clotho_app::{App, AppError, Overrides};
use serde::Serialize;
use serde_json::json;

use crate::args::{finite, flags};
use crate::gate::{self, Gate, REFUSED, Shared};
use crate::report::{fields, printable};
use crate::{Output, output, progress};

/// Train on new ratings, and promote the result if it proves better
#[derive(Args)]
#[command(
    allow_negative_numbers = true,
    after_help = "Examples:\n  clotho improve --dry-run\n  clotho improve --guard gsm8k\n  clotho improve --watch"
)]
pub struct Improve {
    /// Show the plan, and change nothing
    #[arg(long, conflicts_with = "watch")]
    dry_run: bool,
    /// Go on as ratings arrive, until Ctrl-C
    #[arg(long)]
    watch: bool,
    /// Train even if no rating is new
    #[arg(long)]
    again: bool,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    training: Training,
    #[command(flatten)]
    gate: Gate,
}

#[derive(Args, Serialize)]
#[group(id = "improve-options")]
struct Options {
    /// How to train [default: the one that suits the feedback]
    #[arg(long, value_parser = ["sft", "dpo", "kto"])]
    method: Option<String>,
    /// New ratings that are worth another attempt [default: 20]
    #[arg(long, value_name = "N", requires = "watch")]
    min_new: Option<usize>,
    /// The time between looks at the store [default: 10]
    #[arg(long, value_name = "SECONDS", value_parser = finite, requires = "watch")]
    every: Option<f64>,
}

#[derive(Args, Serialize)]
struct Training {
    /// What to start from [default: the live model's base]
    #[arg(long)]
    model: Option<String>,
    /// The adapter's name [default: improved-N]
    #[arg(long)]
    name: Option<String>,
    /// Passes over the ratings [default: 1, or up to 4 for a few]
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
    /// The adapter's rank [default: 32]
    #[arg(long, value_name = "N")]
    rank: Option<usize>,
    /// Refuse unusable ratings instead of skipping them
    #[arg(long)]
    #[serde(skip_serializing_if = "Not::not")]
    strict: bool,
    #[command(flatten)]
    #[serde(flatten)]
    shared: Shared,
}

impl Improve {
    pub fn run(self, app: &App) -> Result<Output, AppError> {
        let request = Request {
            training: Overrides { config: self.training.shared.config.clone(), ..flags(&self.training) },
            gate: flags(&self.gate).flags,
            improve: flags(&self.options).flags,
            change_base: self.gate.change_base,
            again: self.again,
        };
        if self.watch {
            let mut turns = Vec::new();
            app.watch(&request, |turn| {
                progress::say(improvement(&turn));
                turns.push(turn);
            })?;
            return Ok(Output { json: json!({ "turns": turns }), text: String::new(), status: 0 });
        }
        let turn = if self.dry_run { app.rehearse_improvement(&request)? } else { app.improve(&request)? };
        Ok(Output { status: if turn.is_refusal() { REFUSED } else { 0 }, ..output(&turn, improvement) })
    }
}

fn improvement(Improvement { plan, decision, upstream, next, .. }: &Improvement) -> String {
    let Some(decision) = decision else {
        let lines = plan.lines().into_iter().map(|(name, text)| format!("{name:9} {}\n", printable(&text)));
        let dry =
            if plan.action == Action::Nothing { "" } else { "\nThis was a dry run; nothing has changed.\n" };
        return String::from_iter(lines) + dry;
    };
    let compared = |Upstream { benchmark, .. }: &Upstream| {
        let models = benchmark.models.join(", ");
        printable(&format!(
            "The recorded replies of {models} → `{}`: {}",
            plan.candidate, benchmark.comparison
        ))
    };
    gate::decision(decision)
        + &fields([
            ("versus", upstream.as_ref().map(compared)),
            ("switch", upstream.as_ref().map(|it| it.switch.clone())),
            ("undo", (!decision.is_refusal()).then(|| "clotho adapter rollback".into())),
            ("also", next.clone()),
        ])
}
