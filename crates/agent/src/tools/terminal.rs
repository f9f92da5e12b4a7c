//! `terminal` and `process`.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{CallError, Tool};
use crate::Workspace;
use crate::sandbox::{Command, Finished, LONGEST_SCRIPT, Process, Sandbox, lock, quote_path};

const MOST_IN_BACKGROUND: usize = 32;
const PREVIEW_CHARS: usize = 2000;
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);

/// With their commands. An id counts from 1, so that one seed gives one result.
pub(super) type Background = Mutex<Vec<(String, Arc<Process>)>>;

#[derive(Deserialize)]
struct Run {
    command: String,
    #[serde(default)]
    background: bool,
    timeout: Option<f64>,
    workdir: Option<String>,
}

#[derive(Deserialize)]
struct Manage {
    action: String,
    #[serde(default)]
    session_id: String,
    #[serde(default)]
    data: String,
    timeout: Option<f64>,
    offset: Option<usize>,
    limit: Option<usize>,
}

pub(super) fn terminal() -> Tool {
    let parameters =
        [("command*", "string"), ("background", "boolean"), ("timeout", "integer"), ("workdir", "string")];
    Tool::new(["terminal", "terminal", "Run a command in a new shell."], &parameters, run)
}

pub(super) fn process() -> Tool {
    let parameters = [
        ("action*", "list|poll|log|wait|kill|write|submit|close"),
        ("session_id", "string"),
        ("data", "string"),
        ("timeout", "integer"),
        ("offset", "integer"),
        ("limit", "integer"),
    ];
    Tool::new(["terminal", "process", "Manage a command that runs in the background."], &parameters, manage)
}

fn run(
    workspace: &Workspace<'_>,
    Run { command, background, timeout, workdir }: Run,
) -> Result<Value, CallError> {
    let sandbox = workspace.sandbox()?;
    let script = match workdir.filter(|dir| !dir.is_empty()) {
        Some(dir) => format!("cd -- {} || exit\n{command}", quote_path(&dir)),
        None => command.clone(),
    };
    if !background {
        let Finished { output, exit_code, stopped } = sandbox.run(Command {
            script: &script,
            timeout: Some(patience(timeout, sandbox)),
            ..Command::default()
        })?;
        return Ok(json!({ "output": output.trim_end(), "exit_code": exit_code, "error": stopped }));
    }
    let mut processes = lock(&workspace.sessions.processes);
    if processes.len() == MOST_IN_BACKGROUND || script.len() > LONGEST_SCRIPT {
        return Err(CallError::Told(format!(
            "the background takes {MOST_IN_BACKGROUND} commands, of {} KB each",
            LONGEST_SCRIPT / 1000
        )));
    }
    processes.push((command, sandbox.start(&script)?));
    Ok(
        json!({ "output": "Background process started", "session_id": id(processes.len() - 1), "exit_code": 0, "error": null }),
    )
}

fn manage(workspace: &Workspace<'_>, asked: Manage) -> Result<Value, CallError> {
    let Manage { action, session_id, data, timeout, offset, limit } = asked;
    let processes = lock(&workspace.sessions.processes).clone();
    let status = |nth: usize, patience| {
        let (command, process) = &processes[nth];
        let ended = process.wait(patience)?;
        let status = if ended.is_some() { "exited" } else { "running" };
        let exit_code = ended.map(|ended| ended.exit_code);
        Ok::<_, CallError>(
            json!({ "session_id": id(nth), "command": command, "status": status, "exit_code": exit_code }),
        )
    };
    if action == "list" {
        let all =
            (0..processes.len()).map(|nth| status(nth, Duration::ZERO)).collect::<Result<Vec<_>, _>>()?;
        return Ok(json!({ "processes": all }));
    }
    let Some(nth) = (0..processes.len()).find(|nth| id(*nth) == session_id) else {
        return Err(CallError::Told(format!("there is no process `{session_id:.80}`; `list` shows them")));
    };
    let process = &processes[nth].1;
    let send = |text: &str| {
        process.send(text.as_bytes(), WRITE_TIMEOUT).map_err(|error| CallError::Told(error.to_string()))
    };
    match action.as_str() {
        "poll" | "log" | "wait" => {}
        "kill" => process.kill(),
        "write" => send(&data)?,
        "submit" => send(&(data + "\n"))?,
        "close" => process.close(),
        _ => return Err(CallError::Told(format!("there is no action `{action:.80}`"))),
    }
    let mut result =
        status(nth, if action == "wait" { patience(timeout, workspace.sandbox()?) } else { Duration::ZERO })?;
    let output = process.output();
    let end = &output[output.ceil_char_boundary(output.len().saturating_sub(PREVIEW_CHARS))..];
    match action.as_str() {
        "poll" => result["output_preview"] = end.into(),
        "wait" | "kill" => result["output"] = end.into(),
        "log" => {
            let (lines, limit) = (Vec::from_iter(output.lines()), limit.unwrap_or(200));
            let shown = lines.iter().skip(offset.unwrap_or(lines.len().saturating_sub(limit))).take(limit);
            result["output"] = Vec::from_iter(shown.copied()).join("\n").into();
            result["total_lines"] = lines.len().into();
        }
        _ => {}
    }
    Ok(result)
}

/// A model may ask for less time than `terminal_timeout`, and not for more.
fn patience(asked: Option<f64>, sandbox: &Sandbox) -> Duration {
    let asked =
        asked.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).filter(|it| !it.is_zero());
    asked.map_or(sandbox.timeout(), |asked| asked.min(sandbox.timeout()))
}

fn id(nth: usize) -> String {
    format!("proc_{}", nth + 1)
}
