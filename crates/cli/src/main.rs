//! The `clotho` binary. It parses a command, calls `clotho_app`, and prints the result: on stdout,
//! as text or as one JSON document. Progress and errors go to stderr.

mod adapter;
mod api;
mod args;
mod ask;
mod batch;
mod chart;
mod completions;
mod compress;
mod config;
mod delivery;
mod env;
mod eval;
mod export;
mod filter;
mod gate;
mod import;
mod improve;
mod judge;
mod mcp;
mod process;
mod progress;
#[cfg(test)]
mod promised;
mod report;
mod run;
mod serve;
mod skills;
mod train;
mod trajectories;

use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use clotho_app::{App, AppError, Finding, Interrupt};
use console::style;
use serde::Serialize;
use serde_json::{Value, json};

use crate::args::{Cli, Command};
use crate::progress::Progress;

const FAILED: u8 = 1;
const BAD_INPUT: u8 = 2;

/// A command's result, in both forms.
struct Output {
    json: Value,
    text: String,
    status: u8,
}

fn main() -> ExitCode {
    clotho_app::supervise_if_asked();
    let words = args::normalise(std::env::args_os());
    let wants_json = words.iter().any(|word| word == "--json");
    let output = match Cli::try_parse_from(words) {
        Ok(cli) => execute(cli),
        Err(usage) if wants_json && usage.use_stderr() => {
            _ = usage.print();
            Output {
                json: json!({ "error": usage.render().to_string() }),
                text: String::new(),
                status: BAD_INPUT,
            }
        }
        Err(usage) => usage.exit(),
    };
    let text = if wants_json { format!("{:#}\n", output.json) } else { output.text };
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            progress::say(format!("error: cannot write the result: {error}"));
            FAILED.into()
        }
        _ => output.status.into(),
    }
}

fn execute(cli: Cli) -> Output {
    let progress = Arc::new(Progress::default());
    let shown = Arc::clone(&progress);
    let app = match App::open(catch_interrupts(Arc::clone(&progress)), move |event| shown.show(event)) {
        Ok(app) => Arc::new(app.listening_with(clotho_server::atropos::listen)),
        Err(error) => return failure(&error, &error.to_string()),
    };
    let outcome = run(cli, &app);
    progress.clear();
    outcome.unwrap_or_else(|error| failure(&error, &app.redacted(&error.to_string())))
}

fn run(Cli { command, json }: Cli, app: &Arc<App>) -> Result<Output, AppError> {
    Ok(match command {
        Command::Train(command) => command.run(app)?,
        Command::Improve(command) => command.run(app)?,
        Command::Env(command) => command.run(app)?,
        Command::Eval(command) => command.run(app)?,
        Command::Run(command) => command.run(app, json)?,
        Command::Mcp => mcp::serve(app).map(|()| output(&Value::Null, |_| String::new()))?,
        Command::Ask(command) => command.run(app, json)?,
        Command::Skills(command) => command.run(app)?,
        Command::Config(command) => command.run(app)?,
        Command::Adapter(command) => command.run(app)?,
        Command::Serve(command) => command.run(app)?,
        Command::Api(command) => command.run(app)?,
        Command::Import(command) => command.run(app)?,
        Command::Export(command) => command.run(app)?,
        Command::Batch(command) => command.run(app)?,
        Command::Compress(command) => command.run(app)?,
        Command::Judge(command) => command.run(app)?,
        Command::List(command) => command.run(app, json)?,
        Command::Show(command) => command.run(app)?,
        Command::Rate(command) => command.run(app)?,
        Command::Forget(command) => command.run(app)?,
        Command::Completions(command) => command.run(),
        Command::Doctor => {
            let checks = app.doctor();
            let ok = checks.iter().all(|check| check.status != Finding::Failed);
            Output {
                json: json!({ "ok": ok, "checks": checks }),
                text: report::checks(&checks),
                status: if ok { 0 } else { FAILED },
            }
        }
    })
}

fn output<T: Serialize + ?Sized>(result: &T, text: fn(&T) -> String) -> Output {
    Output { json: json!(result), text: text(result), status: 0 }
}

/// For text that cannot wait for the command's end. Returns whether anybody is still reading.
fn print(text: &str) -> bool {
    std::io::stdout().write_all(text.as_bytes()).is_ok()
}

fn failure(error: &AppError, text: &str) -> Output {
    progress::say(format!("{} {}", style("error:").for_stderr().red().bold(), report::printable(text)));
    let mut json = json!({ "error": text });
    if let AppError::Run { run_id, .. } = error {
        json["run_id"] = json!(run_id);
    }
    Output { json, text: String::new(), status: if error.is_input() { BAD_INPUT } else { FAILED } }
}

/// The first Ctrl-C or SIGTERM asks for an orderly stop. A second ends the process, which is safe too.
fn catch_interrupts(progress: Arc<Progress>) -> Interrupt {
    let interrupt = Interrupt::default();
    let shared = interrupt.clone();
    // Without a handler a signal kills us, and a run resumes from its last checkpoint.
    _ = ctrlc::set_handler(move || {
        if shared.is_raised() {
            std::process::exit(FAILED.into());
        }
        shared.raise();
        progress.say("Stopping. Press Ctrl-C again to quit at once.".into());
    });
    interrupt
}
