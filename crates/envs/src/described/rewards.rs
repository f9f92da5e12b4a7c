//! The entries under `rewards:`, which `docs/authoring.md` describes.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use clotho_agent::sandbox::{Command, SandboxError, quote, run_trusted};
use clotho_core::{ToolCall, openai, split_thinking};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::template::{Fields, Template, field, structured};
use super::text::TextCheck;
use crate::{Episode, Item, RewardError, Workspace};

const KINDS: &str = "exact contains number regex json_schema word_limit cites command http tool_used efficiency \
    calls program model judge rank";
const PROGRAM_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
#[serde(try_from = "Map<String, Value>")]
pub(super) struct Entry {
    pub name: String,
    pub weight: f32,
    pub kind: Kind,
    options: Options,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    /// `file` alone.
    Exists(()),
    Command(Template),
    Http(Template),
    ToolUsed(Names),
    /// The turns that cost nothing.
    Efficiency(usize),
    /// The field that has the right calls.
    Calls(String),
    Program(Names),
    Model(String),
    Judge(Template),
    Rank(Template),
    #[serde(skip)]
    Text(TextCheck),
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a name or a list of them")]
pub(super) enum Names {
    One(String),
    Many(Vec<String>),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Options {
    name: Option<String>,
    weight: Option<f32>,
    file: Option<Template>,
    files: Option<BTreeMap<String, Template>>,
    timeout: Option<f64>,
    status: Option<u16>,
    fallback: Option<Template>,
}

/// A rollout that has ended.
pub(super) struct Work<'a> {
    pub item: &'a Item,
    pub episode: &'a Episode,
    pub workspace: &'a Workspace<'a>,
    /// Of the YAML file.
    pub folder: &'a Path,
}

impl TryFrom<Map<String, Value>> for Entry {
    type Error = String;

    fn try_from(entry: Map<String, Value>) -> Result<Self, String> {
        let is_kind = |(key, _): &(String, Value)| KINDS.split_whitespace().any(|kind| kind == key);
        let (kinds, options): (Vec<_>, Vec<_>) = entry.into_iter().partition(is_kind);
        let (key, value) = match &kinds[..] {
            [only] => only.clone(),
            [] if options.iter().all(|(key, _)| matches!(key.as_str(), "file" | "name" | "weight"))
                && options.iter().any(|it| it.0 == "file") =>
            {
                ("exists".into(), Value::Null)
            }
            _ => {
                return Err(format!("each reward needs exactly one of these keys, or `file` alone: {KINDS}"));
            }
        };
        let fault = |error: serde_json::Error| format!("in `{key}`, {error}");
        let is_text = KINDS.split_whitespace().take_while(|kind| *kind != "command").any(|kind| kind == key);
        let kind = match json!({ &key: value }) {
            check if is_text => Kind::Text(serde_json::from_value(check).map_err(fault)?),
            other => serde_json::from_value(other).map_err(fault)?,
        };
        let suits = |option: &str| match option {
            "file" => matches!(kind, Kind::Text(_) | Kind::Exists(())),
            "files" => matches!(kind, Kind::Command(_)),
            "timeout" => matches!(kind, Kind::Command(_) | Kind::Http(_) | Kind::Program(_)),
            "status" => matches!(kind, Kind::Http(_)),
            "fallback" => matches!(kind, Kind::Judge(_)),
            other => matches!(other, "name" | "weight"),
        };
        if let Some((option, _)) = options.iter().find(|(option, _)| !suits(option)) {
            return Err(format!("`{key}` has no option `{option}`"));
        }
        let options: Options = serde_json::from_value(options.into_iter().collect()).map_err(fault)?;
        if options.timeout.is_some_and(|seconds| !(1e-3..1e9).contains(&seconds)) {
            return Err(format!("the timeout of `{key}` must be above 0 seconds"));
        }
        let name =
            options.name.clone().unwrap_or(if options.file.is_some() { format!("file_{key}") } else { key });
        Ok(Self { name, weight: options.weight.unwrap_or(1.0), kind, options })
    }
}

impl Entry {
    pub fn needs_sandbox(&self) -> bool {
        self.options.file.is_some() || matches!(self.kind, Kind::Command(_) | Kind::Http(_))
    }

    /// Laying them ends the model's processes and changes its folder, so such a check goes last.
    pub fn lays_files(&self) -> bool {
        self.options.files.is_some()
    }

    pub fn fallback(&self) -> Option<&Template> {
        self.options.fallback.as_ref()
    }

    /// Whether a row has what this needs. It is asked at loading, so that a bad row is named then.
    pub fn check(&self, fields: &Fields) -> Result<(), String> {
        self.files(fields)?;
        self.options.file.iter().chain(self.fallback()).try_for_each(|text| text.fill(fields).map(drop))?;
        match &self.kind {
            Kind::Text(check) => check.score("", fields).map(drop),
            Kind::Command(text) | Kind::Judge(text) | Kind::Rank(text) => text.fill(fields).map(drop),
            Kind::Http(url) => address(url, fields).map(drop),
            Kind::Calls(name) => wanted_calls(fields, name).map(drop),
            _ => Ok(()),
        }
    }

    /// `None` for those that a model scores, in a batch.
    pub fn score(&self, work: &Work<'_>) -> Result<Option<f32>, RewardError> {
        let Work { item: Item { fields, .. }, episode, workspace, .. } = *work;
        let timeout = self.options.timeout.map(Duration::from_secs_f64);
        let run = |script: &str| workspace.sandbox()?.run(Command { script, timeout, ..Command::default() });
        let text = || -> Result<Option<String>, RewardError> {
            let Some(path) = &self.options.file else { return Ok(Some(answer(episode).into())) };
            let bytes = workspace.sandbox()?.read(&path.fill(fields)?)?;
            Ok(bytes.ok().map(|bytes| String::from_utf8_lossy(&bytes).replace("\r\n", "\n")))
        };
        Ok(Some(match &self.kind {
            Kind::Text(check) => text()?.map_or(Ok(0.0), |text| check.score(&text, fields))?,
            Kind::Exists(()) => text()?.is_some().into(),
            Kind::Command(script) => {
                if self.lays_files() {
                    workspace.sandbox()?.lay_checks(&self.files(fields)?)?;
                }
                (run(&script.script(fields)?)?.exit_code == 0).into()
            }
            Kind::Http(url) => {
                let url = address(url, fields)?;
                let asked =
                    run(&format!("exec curl -qsg -m 10 -o /dev/null -w '%{{http_code}}' --url {url}"))?;
                if asked.exit_code == 127 {
                    return Err(RewardError("it needs curl in the sandbox; install that".into()));
                }
                (asked.output.trim().parse() == Ok(self.options.status.unwrap_or(200))).into()
            }
            Kind::ToolUsed(names) => {
                let failed = episode.errors.iter().filter(|it| names.all().contains(&it.tool_name)).count();
                (episode.calls().filter(|call| names.all().contains(&call.name)).count() > failed).into()
            }
            Kind::Efficiency(free) => efficiency(episode.replies.len(), *free),
            Kind::Calls(name) => agreement(&wanted_calls(fields, name)?, episode),
            Kind::Program(words) => program(words, work, timeout.unwrap_or(PROGRAM_TIMEOUT))?,
            Kind::Model(_) | Kind::Judge(_) | Kind::Rank(_) => return Ok(None),
        }))
    }

    fn files(&self, fields: &Fields) -> Result<Vec<(String, String)>, String> {
        self.options
            .files
            .iter()
            .flatten()
            .map(|(path, text)| Ok((path.clone(), text.fill(fields)?)))
            .collect()
    }
}

impl Names {
    fn all(&self) -> &[String] {
        match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::Many(names) => names,
        }
    }
}

impl From<SandboxError> for RewardError {
    fn from(error: SandboxError) -> Self {
        Self(error.0)
    }
}

impl From<String> for RewardError {
    fn from(why: String) -> Self {
        Self(why)
    }
}

/// What the last reply says, without its thinking and its calls.
pub(super) fn answer(episode: &Episode) -> &str {
    let last = episode.work().iter().rfind(|message| message.role == clotho_core::Role::Assistant);
    last.map_or("", |reply| split_thinking(reply.content.rsplit("</think>").next().unwrap_or_default()).1)
}

/// As one word for the shell, in which only `$PORT` is expanded.
fn address(url: &Template, fields: &Fields) -> Result<String, String> {
    let encode = |byte: u8| match byte {
        b'-' | b'.' | b'_' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => char::from(byte).into(),
        _ => format!("%{byte:02X}"),
    };
    Ok(quote(&url.fill_with(fields, |value, _| value.bytes().map(encode).collect())?)
        .replace("$PORT", "'\"$PORT\"'"))
}

/// Each turn too many costs 0.08, or 0.12 if there are over five.
fn efficiency(turns: usize, free: usize) -> f32 {
    let extra = turns.saturating_sub(free) as f32;
    (1.0 - extra * if extra <= 5.0 { 0.08 } else { 0.12 }).max(0.0)
}

fn wanted_calls(fields: &Fields, name: &str) -> Result<Vec<ToolCall>, String> {
    let calls = match field(fields, name).map(structured) {
        Some(Value::Array(calls)) => Vec::from_iter(calls.iter().map(openai::read_call)),
        other => vec![openai::read_call(&other.unwrap_or_default())],
    };
    match calls.iter().all(|call| !call.name.is_empty()) {
        true => Ok(calls),
        false => Err(format!(
            r#"its `{name}` must be a list of calls, such as [{{"name": "f", "arguments": {{}}}}]"#
        )),
    }
}

/// A call earns half for its name, and half for its arguments. One too many costs as much as one too few.
fn agreement(wanted: &[ToolCall], episode: &Episode) -> f32 {
    let made = Vec::from_iter(episode.calls());
    let matched = |is_same: fn(&ToolCall, &ToolCall) -> bool| {
        let mut left = made.clone();
        let mut take = |call| left.iter().position(|it| is_same(call, it)).map(|at| left.swap_remove(at));
        wanted.iter().filter_map(&mut take).count()
    };
    let halves = matched(|a, b| a.name == b.name)
        + matched(|a, b| a.name == b.name && is_equal(&a.arguments, &b.arguments));
    match wanted.len().max(made.len()) {
        0 => (!answer(episode).trim().is_empty()).into(),
        most => halves as f32 / (2 * most) as f32,
    }
}

/// `2` and `2.0` are one number.
fn is_equal(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) => a.as_f64() == b.as_f64(),
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_equal(a, b))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| is_equal(a, b)))
        }
        _ => a == b,
    }
}

fn program(words: &Names, work: &Work<'_>, timeout: Duration) -> Result<f32, RewardError> {
    let Work { item, episode, workspace, folder } = *work;
    let workdir = workspace.agent.toolbox.needs_sandbox().then(|| workspace.sandbox()).transpose()?;
    let input = json!({
        "item": item.fields,
        "messages": Vec::from_iter(episode.messages.iter().map(openai::write_message)),
        "answer": answer(episode),
        "workdir": workdir.map(|sandbox| sandbox.folder().to_string_lossy()),
    });
    let words = match words {
        Names::One(line) => vec!["/bin/sh".into(), "-c".into(), line.clone()],
        Names::Many(words) => words.clone(),
    };
    let ran = run_trusted(&words, folder, format!("{input}\n").as_bytes(), timeout)?;
    let last: Value = ran.output.trim().lines().last().and_then(|line| line.parse().ok()).unwrap_or_default();
    let why = match (last.as_f64().or(last["score"].as_f64()), ran.exit_code) {
        (Some(score), 0) => return Ok(score as f32),
        (_, 0) => r#"its last line must be a finite number, or {"score": 0.5}"#.into(),
        (_, code) => ran.stopped.unwrap_or(format!("it exited with {code}")),
    };
    Err(RewardError(format!("{why}\n{}", ran.output.trim_end())))
}
