//! `clotho compress`.

use std::num::NonZero;
use std::path::PathBuf;

use clap::Args;
use clotho_app::compressing::{Report, Request};
use clotho_app::{App, AppError};

use crate::delivery::{DeliveryFlags, delivered};
use crate::report::{count, printable};
use crate::{FAILED, Output, output};

/// Make ShareGPT trajectories fit a model's context
#[derive(Args)]
#[command(
    after_help = "Examples:\n  clotho compress --data rows.jsonl --tokenizer Qwen/Qwen3-8B --max-length 8192\n  \
        clotho compress --data data/my-run --model qwen3 --base-url http://localhost:11434/v1"
)]
pub struct Compress {
    /// A file of ShareGPT rows, or a folder of .jsonl files
    #[arg(long, visible_alias = "input", value_name = "PATH")]
    data: PathBuf,
    /// A new file or folder [default: the input's name with _compressed]
    #[arg(long, value_name = "PATH")]
    output: Option<PathBuf>,
    /// Settings in the YAML of Hermes's compressor [default: configs/trajectory_compression.yaml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The most tokens in a row, with its chat template [default: 15250]
    #[arg(long, visible_alias = "target-max-tokens", value_name = "N")]
    max_length: Option<NonZero<usize>>,
    /// The model that will be trained, as a hub id or a folder [default: the one that `train` takes]
    #[arg(long, value_name = "MODEL")]
    tokenizer: Option<String>,
    /// Take only this share of each file's rows
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    sample_percent: Option<f64>,
    /// Decides the sample and the summaries
    #[arg(long, value_name = "N", default_value_t = 42)]
    seed: u64,
    /// Count what would happen, ask no model, and write nothing
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true",
        value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    dry_run: Option<bool>,
    /// Write nothing if any row is broken
    #[arg(long)]
    strict: bool,
    /// Threads to use; the result does not depend on it [default: every core]
    #[arg(long, value_name = "N", value_parser = workers)]
    threads: Option<NonZero<usize>>,
    /// Summarises the middle of a row that clipping cannot fit: a hub id, a folder, or a name at --base-url
    #[arg(long, help_heading = "Summaries")]
    model: Option<String>,
    /// An OpenAI-style endpoint
    #[arg(long, value_name = "URL", help_heading = "Summaries")]
    base_url: Option<String>,
    /// The variable that holds its key [default: OPENAI_API_KEY]
    #[arg(long, value_name = "NAME", help_heading = "Summaries")]
    key_env: Option<String>,
    /// Requests under way at once [default: 50]
    #[arg(long, value_name = "N", value_parser = workers, help_heading = "Summaries")]
    concurrency: Option<NonZero<usize>>,
    /// Only clip tool output, whatever model the config names
    #[arg(long, conflicts_with = "model", help_heading = "Summaries")]
    no_summary: bool,
    #[command(flatten)]
    delivery: DeliveryFlags,
}

impl Compress {
    pub fn run(self, app: &App) -> Result<Output, AppError> {
        let request = Request {
            input: self.data,
            output: self.output,
            config: self.config,
            target_max_tokens: self.max_length,
            tokenizer: self.tokenizer,
            model: self.model,
            base_url: self.base_url,
            key_env: self.key_env,
            concurrency: self.concurrency,
            no_summary: self.no_summary,
            sample_percent: self.sample_percent,
            seed: self.seed,
            threads: self.threads,
            dry_run: self.dry_run.unwrap_or_default(),
            strict: self.strict,
            delivery: self.delivery.into(),
        };
        let report = app.compress(&request)?;
        Ok(Output {
            status: if report.summariser_failed { FAILED } else { 0 },
            ..output(&report, compressed)
        })
    }
}

fn compressed(report: &Report) -> String {
    let Report {
        rows, compressed, under_target, over_limit, need_summary, failed, skipped, redacted, ..
    } = *report;
    let (verb, tokens) = (if report.dry_run { "Would write" } else { "Wrote" }, &report.metrics["tokens"]);
    let mut text = format!(
        "{verb} {} to {}: {compressed} compressed, {under_target} short enough already. Tokens: {} before, {} after.\n",
        count(rows, "row"),
        printable(&report.output),
        tokens["total_before"],
        tokens["total_after"],
    );
    let troubles = [
        (
            over_limit,
            format!("Over {} tokens, kept whole and flagged `still_over_limit`", report.target_max_tokens),
        ),
        (need_summary, "Of those, how many a summary by --model would fit".into()),
        (failed, "Not usable as ShareGPT, and kept as they are".into()),
        (skipped, "Broken lines, skipped".into()),
        (redacted, "Rows with a secret, now redacted".into()),
    ];
    text.extend(troubles.iter().filter(|(n, _)| *n > 0).map(|(n, what)| format!("{what}: {n}.\n")));
    text + &delivered(&report.delivered)
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse().ok();
    number.filter(|number| *number > 0.0 && *number <= 100.0).ok_or("expected a number above 0, up to 100")
}

fn workers(text: &str) -> Result<NonZero<usize>, &'static str> {
    text.parse().ok().filter(|number: &NonZero<usize>| number.get() <= 1024).ok_or("expected 1 to 1024")
}
