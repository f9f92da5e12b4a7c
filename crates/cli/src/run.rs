//! `clotho run`.

use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};
use clotho_app::reporting::Reported;
use clotho_app::{App, AppError, Detached, Logs};
use serde_json::{Value, json};

use crate::args::{Machine, flags};
use crate::report::{self, printable};
use crate::{Output, output, progress};

#[derive(Subcommand)]
pub enum RunCommand {
    /// List runs, newest first
    #[command(after_help = "Example:\n  clotho run list")]
    List,
    /// Show how far a run has come
    #[command(after_help = "Example:\n  clotho run status")]
    Status(RunId),
    /// Show a run's scores, curve and metrics
    #[command(
        after_help = "Examples:\n  clotho run results\n  clotho run results tickets-20260501-093000 --json"
    )]
    Results(RunId),
    /// Print a detached run's log
    #[command(after_help = "Example:\n  clotho run logs --watch")]
    Logs {
        #[command(flatten)]
        run: RunId,
        /// Go on until the run ends
        #[arg(long, short = 'f', visible_alias = "follow")]
        watch: bool,
        /// Whose log
        #[arg(long, value_enum, default_value = "trainer")]
        part: Part,
    },
    /// Stop a run with a checkpoint; by default, the newest one that is under way
    #[command(after_help = "Example:\n  clotho run stop")]
    Stop(RunId),
    /// Continue a run from its last checkpoint; by default, the newest one that was stopped
    #[command(
        after_help = "Examples:\n  clotho run resume\n  clotho run resume tickets-20260501-093000 --detach"
    )]
    Resume {
        #[command(flatten)]
        run: RunId,
        /// Run in the background, once the machine is free
        #[arg(long)]
        detach: bool,
        #[command(flatten)]
        machine: Machine,
    },
    /// Write up a run: curves, results, data, config and a checklist
    #[command(after_help = "Examples:\n  clotho run report\n  clotho run report --output results.tex")]
    Report {
        #[command(flatten)]
        run: RunId,
        /// A .html, .md or .tex file [default: ID.html]
        #[arg(long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Upload whatever Weights & Biases lacks of a run
    #[command(after_help = "Example:\n  clotho run sync")]
    Sync(RunId),
    // These two are how a run is detached, and are not for users.
    #[command(hide = true)]
    HandDown { id: String },
    #[command(hide = true)]
    Work { id: String },
}

#[derive(Args)]
pub struct RunId {
    /// From `clotho run list` [default: the newest run]
    id: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Part {
    /// The steps and the scores
    Trainer,
    /// What the environment's own programs print
    Env,
    /// What passes between the trainer and a trajectory API
    Api,
}

impl RunCommand {
    pub fn run(self, app: &App, as_json: bool) -> Result<Output, AppError> {
        Ok(match self {
            Self::List => output(app.runs()?.as_slice(), report::runs),
            Self::Status(run) => status(app, run.id.as_deref())?,
            Self::Results(run) => output(&app.run(run.id.as_deref())?, report::results),
            Self::Logs { run, watch, part } => {
                let (run_id, mut text) = (app.run(run.id.as_deref())?.run.run_id, String::new());
                let logs = app.logs(&run_id);
                let Logs { api, trainer, env } = &logs;
                let path = match part {
                    Part::Trainer => trainer,
                    Part::Env => env,
                    Part::Api => api,
                };
                app.read_log(&run_id, path, watch, |line| {
                    text.extend(as_json.then_some(line));
                    as_json || crate::print(&printable(line))
                })?;
                Output {
                    json: json!({ "run_id": run_id, "logs": logs, "text": text }),
                    text: String::new(),
                    status: 0,
                }
            }
            Self::Stop(run) => status(app, Some(&app.stop_run(run.id.as_deref())?.run_id))?,
            Self::Resume { run, detach: true, machine } => {
                output(&app.resume_detached(run.id.as_deref(), &flags(&machine))?, detached)
            }
            Self::Resume { run, machine, .. } => {
                output(&app.resume(run.id.as_deref(), &flags(&machine))?, report::trained)
            }
            Self::Report { run, output: path } => {
                output(&app.report_run(run.id.as_deref(), path.as_deref())?, |Reported { files, .. }| {
                    printable(&String::from_iter(
                        files.iter().map(|file| format!("Wrote {}\n", file.display())),
                    ))
                })
            }
            Self::Sync(run) => output(&app.sync_run(run.id.as_deref())?, |it| {
                format!("Uploaded {}: {}\n", it.run_id, it.wandb_url.as_deref().unwrap_or_default())
            }),
            Self::HandDown { id } => app.hand_down(&id).map(|()| output(&Value::Null, |_| String::new()))?,
            Self::Work { id } => {
                progress::divert(app.open_log(&app.logs(&id).trainer)?);
                let trained = app.work(&id)?;
                progress::say(report::results(&trained.detail));
                output(&Value::Null, |_| String::new())
            }
        })
    }
}

fn status(app: &App, run_id: Option<&str>) -> Result<Output, AppError> {
    let detail = app.run(run_id)?;
    let mut json = json!(detail.run);
    json["latest"] = json!(detail.metrics.last());
    Ok(Output { json, text: report::status(&detail), status: 0 })
}

pub fn detached(Detached { run, behind, .. }: &Detached) -> String {
    let (id, state) = (
        &run.run_id,
        if behind.is_empty() {
            "has started".into()
        } else {
            format!("is queued behind {}", behind.join(", "))
        },
    );
    format!("Run {id} {state}.\n  clotho run logs {id} --watch\n  clotho run stop {id}\n")
}
