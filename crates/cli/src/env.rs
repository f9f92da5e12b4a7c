//! `clotho env`.

use std::num::NonZero;
use std::path::PathBuf;

use clap::{Args, Subcommand};
use clotho_app::environments::{Checked, Linked, Listed, Sampled, Scaffold};
use clotho_app::{App, AppError};
use serde::Serialize;

use crate::args::{Endpoint, Machine, Rollouts, Task, overrides, utf8_path};
use crate::process::Job;
use crate::report::{fields, one_line, printable, score, table};
use crate::{Output, output};

#[derive(Subcommand)]
pub enum EnvCommand {
    /// List the bundled environments and your own, without running any
    #[command(after_help = "Example:\n  clotho env list")]
    List,
    /// Write an environment to start from
    #[command(after_help = "Examples:\n  clotho env new my-task\n  clotho env new my_env.py")]
    New {
        /// A name, to keep it in the home; or a .yaml or .py file
        name: String,
        /// A Python class, in place of YAML
        #[arg(long)]
        python: bool,
    },
    /// Score a few rollouts, and warn of a reward that could teach nothing
    #[command(after_help = "Example:\n  clotho env check my-task")]
    Check(Box<Check>),
    /// Write scored groups of rollouts, with their tokens and masks
    #[command(after_help = "Example:\n  clotho env process terminal-test --env.total_steps 10 \\\n    \
            --openai.base_url http://localhost:8000/v1 --openai.model_name Qwen/Qwen3-8B")]
    Process(Box<Job>),
    /// Score a model with the whole agent loop, and write Atropos's files
    #[command(
        after_help = "Example:\n  clotho env evaluate my_env.py --model live --env.data_dir_to_save_evals evals"
    )]
    Evaluate(Box<Job>),
    /// Send scored groups to a trajectory API, for as long as its trainer wants them
    #[command(
        after_help = "Example:\n  clotho env serve tickets --openai.base_url http://localhost:8001/v1 \\\n    \
            --openai.model_name HuggingFaceTB/SmolLM2-135M-Instruct"
    )]
    Serve {
        /// The trajectory API [default: $RL_API_URL, or --env.rollout_server_url, or http://localhost:8000]
        #[arg(long, value_name = "URL")]
        api: Option<String>,
        #[command(flatten)]
        job: Box<Job>,
    },
    /// Let an interpreter import `clotho` by itself, as `python my_env.py process` needs
    #[command(after_help = "Example:\n  clotho env link --python .venv/bin/python")]
    Link {
        /// The interpreter
        #[arg(long, value_name = "PATH", default_value = "python3")]
        python: PathBuf,
    },
}

#[derive(Args, Serialize)]
pub struct Check {
    /// A name from `clotho env list`, or a file
    #[serde(skip)]
    env: String,
    /// Items to try
    #[arg(long, value_name = "N", default_value = "4")]
    #[serde(skip)]
    items: NonZero<usize>,
    /// Rollouts of each
    #[arg(long, visible_alias = "samples", value_name = "N", default_value = "4")]
    #[serde(skip)]
    group_size: NonZero<usize>,
    /// Items, in place of the environment's
    #[arg(long, value_name = "FILE", value_parser = utf8_path)]
    data: Option<PathBuf>,
    #[command(flatten)]
    #[serde(flatten)]
    task: Task,
    #[command(flatten)]
    #[serde(skip)]
    endpoint: Endpoint,
    #[command(flatten)]
    #[serde(flatten)]
    rollouts: Rollouts,
    #[command(flatten)]
    #[serde(flatten)]
    machine: Machine,
}

impl EnvCommand {
    pub fn run(self, app: &App) -> Result<Output, AppError> {
        Ok(match self {
            Self::List => output(app.environments().as_slice(), list),
            Self::New { name, python } => {
                output(&app.new_environment(&name, python)?, |Scaffold { name, path }| {
                    printable(&format!(
                        "Wrote {}. Edit it, and try it with `clotho env check {name}`.\n",
                        path.display()
                    ))
                })
            }
            Self::Check(args) => {
                let (remote, sizes) =
                    (args.endpoint.remote(&args.task), [args.items.get(), args.group_size.get()]);
                output(
                    &app.check_environment(&args.env, remote.as_ref(), sizes, &overrides(&args, &args.task))?,
                    checked,
                )
            }
            Self::Process(job) => job.process(app)?,
            Self::Evaluate(job) => job.evaluate(app)?,
            Self::Serve { job, api } => job.serve(app, api.as_deref())?,
            Self::Link { python } => output(&app.link_python(&python)?, |Linked { file, .. }| {
                format!("Linked. Delete {} to undo it.\n", file.display())
            }),
        })
    }
}

fn list(all: &[Listed]) -> String {
    let row = |it: &Listed| [printable(&it.name), it.kind.into(), one_line(&it.description, 70)];
    table(["environment", "kind", "task"], all.iter().map(row))
}

fn checked(checked: &Checked) -> String {
    let row = |Sampled { item, reward, turns, reply, truncated, .. }: &Sampled| {
        let mark = if *truncated { ", cut off" } else { "" };
        let reward = reward.map(|reward| format!("{reward:.2}{mark}")).unwrap_or_default();
        [
            one_line(item.rsplit('/').next().unwrap_or(item), 40),
            reward,
            turns.to_string(),
            one_line(reply, 70),
        ]
    };
    let Checked { training, held_out, skipped, .. } = checked;
    let parts = checked.score.details.iter().map(|(name, mean)| format!("{} {mean:.2}", printable(name)));
    table(["item", "reward", "turns", "last reply"], checked.rollouts.iter().map(row))
        + "\n"
        + &fields([
            ("items", Some(format!("{training} to train on, {held_out} held out, {skipped} skipped"))),
            ("sample", Some(score(&checked.score).replace(" items", " rollouts"))),
            ("means", parts.reduce(|all, next| format!("{all}, {next}"))),
        ])
}
