//! `clotho judge`.

use clap::Args;
use clotho_app::judging::{Docket, Judged};
use clotho_app::{Agreement, App, AppError};
use serde::Serialize;

use crate::filter::Filters;
use crate::report::{count, printable, table};
use crate::{Output, args, output};

/// Rate trajectories with rules or a model
#[derive(Args)]
#[command(after_help = "Examples:\n  clotho judge\n  \
    clotho judge --model qwen3:8b --base-url http://localhost:11434/v1 --rubric rubric.md --watch")]
#[command(mut_arg("model", |filter| filter.visible_alias(None)))]
pub struct Judge {
    #[command(flatten)]
    model: Model,
    /// Judge by the rules, even if config.yaml names a model
    #[arg(long, conflicts_with = "Model")]
    rules: bool,
    /// Also judge what this judge has rated before
    #[arg(long)]
    again: bool,
    /// Go on to judge new conversations once they have gone quiet, until Ctrl-C
    #[arg(long, visible_alias = "follow")]
    watch: bool,
    #[command(flatten)]
    filters: Filters,
}

#[derive(Args, Serialize)]
struct Model {
    /// The judge: a hub id, a folder, an adapter, or a model at --base-url [default: the rules]
    #[arg(id = "judging_model", long = "model", value_name = "MODEL")]
    model: Option<String>,
    /// An OpenAI-style endpoint, ending in /v1 [default: the local engine]
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// The variable that holds the endpoint's key [default: OPENAI_API_KEY]
    #[arg(long, value_name = "NAME")]
    key_env: Option<String>,
    /// What counts as good and as bad
    #[arg(long, value_name = "TEXT_OR_FILE", allow_hyphen_values = true)]
    rubric: Option<String>,
    /// Requests under way at once [default: 4]
    #[arg(long, value_name = "N")]
    concurrency: Option<usize>,
}

impl Judge {
    pub fn run(self, app: &App) -> Result<Output, AppError> {
        let Self { model, rules, again, watch, filters } = self;
        let docket = Docket { filter: filters.into(), rules, again, watch };
        Ok(output(&app.judge(&docket, &args::flags(&model))?, report))
    }
}

fn report(
    Judged { judge, good, bad, unfinished, skipped, unreadable, failed, agreement }: &Judged,
) -> String {
    let judge = printable(judge);
    let mut text = match good + bad {
        0 => format!("`{judge}` found nothing new to rate.\n"),
        rated => format!("`{judge}` rated {}: {good} good, {bad} bad.\n", count(rated, "conversation")),
    };
    let left = [
        (unfinished, "unfinished"),
        (skipped, "skipped"),
        (unreadable, "without a clear verdict"),
        (failed, "failed"),
    ];
    let left = Vec::from_iter(left.iter().filter(|(n, _)| **n > 0).map(|(n, why)| format!("{n} {why}")));
    if !left.is_empty() {
        text += &format!("Not rated: {}.\n", left.join(", "));
    }
    if agreement.is_empty() {
        return text
            + "Rate some of the same conversations yourself to see how often a judge agrees with you.\n";
    }
    text + "\n"
        + &table(["judge", "agrees with people", "too lenient", "too harsh"], agreement.iter().map(row))
}

fn row(Agreement { judge, both_good, both_bad, lenient, harsh }: &Agreement) -> [String; 4] {
    let (same, all) = (both_good + both_bad, both_good + both_bad + lenient + harsh);
    let share = 100.0 * same as f64 / all.max(1) as f64;
    [printable(judge), format!("{same} of {all} ({share:.0}%)"), lenient.to_string(), harsh.to_string()]
}
