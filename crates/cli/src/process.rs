//! `clotho env process`, `clotho env evaluate` and `clotho env serve`.

use std::path::PathBuf;

use clap::Args;
use clotho_app::processing::{Evaluated, Processed, Request, Sent, Tally};
use clotho_app::{App, AppError};
use serde::Serialize;
use serde_json::Value;

use crate::args::{Machine, Rollouts, Task, dotted, overrides, utf8_path};
use crate::report::{count, fields, printable};
use crate::{Output, output};

/// Its `--config` file has `env:` and `openai:`.
#[derive(Args, Serialize)]
#[command(about = None, long_about = None)]
pub struct Job {
    /// A name from `clotho env list`, or a file
    #[serde(skip)]
    env: String,
    /// As --openai.KEY VALUE: base_url, model_name, api_key, timeout, tokenizer_name
    #[arg(long = "openai.", value_name = "KEY=VALUE", value_parser = dotted)]
    #[serde(skip)]
    openai: Vec<(String, Value)>,
    /// Items, in place of the environment's
    #[arg(long, value_name = "FILE", value_parser = utf8_path)]
    data: Option<PathBuf>,
    /// Only `false`, as Atropos's commands pass it
    #[arg(long, hide = true, value_parser = ["false"], ignore_case = true)]
    #[serde(skip)]
    slurm: Option<String>,
    #[arg(long, hide = true, value_parser = ["false"], ignore_case = true)]
    #[serde(skip)]
    testing: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    task: Task,
    #[command(flatten)]
    #[serde(flatten)]
    rollouts: Rollouts,
    #[command(flatten)]
    #[serde(flatten)]
    machine: Machine,
}

impl Job {
    pub fn process(&self, app: &App) -> Result<Output, AppError> {
        Ok(output(&app.process(&self.request())?, processed))
    }

    pub fn evaluate(&self, app: &App) -> Result<Output, AppError> {
        Ok(output(&app.evaluate_environment(&self.request())?, evaluated))
    }

    pub fn serve(&self, app: &App, api: Option<&str>) -> Result<Output, AppError> {
        Ok(output(&app.serve_environment(&self.request(), api)?, sent))
    }

    fn request(&self) -> Request {
        let clotho_app::Overrides { config, flags } = overrides(self, &self.task);
        Request { env: self.env.clone(), config, flags, openai: self.openai.iter().cloned().collect() }
    }
}

fn processed(done: &Processed) -> String {
    let written = format!("{} in {}", count(done.tally.groups, "group"), done.path.display());
    summary([("written", Some(written)), ("page", Some(done.html.display().to_string()))], &done.tally)
}

fn sent(done: &Sent) -> String {
    let sent = format!("{} as {}", count(done.tally.groups, "group"), printable(&done.name));
    summary([("sent", Some(sent)), ("step", Some(done.step.to_string()))], &done.tally)
}

fn summary([first, second]: [(&str, Option<String>); 2], done: &Tally) -> String {
    let unless_none = |n: usize, text: String| (n > 0).then_some(text);
    fields([
        first,
        second,
        ("reward", done.reward.map(|mean| format!("{mean:.2}, over {}", count(done.rollouts, "rollout")))),
        (
            "tokens",
            unless_none(
                done.retokenized,
                format!("re-tokenised from text in {}", count(done.retokenized, "group")),
            ),
        ),
        ("unscored", unless_none(done.unscored, format!("{} left out", count(done.unscored, "rollout")))),
        ("equal", unless_none(done.equal_groups, format!("{} left out", count(done.equal_groups, "group")))),
    ])
}

fn evaluated(Evaluated { metrics, path, .. }: &Evaluated) -> String {
    let lines = metrics.iter().map(|(name, value)| printable(&format!("{name:28} {value}\n")));
    String::from_iter(lines) + &fields([("written", path.as_ref().map(|dir| dir.display().to_string()))])
}
