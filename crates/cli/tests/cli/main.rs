//! The real binary, on a tiny model that can learn to say `yes` in a few steps.

#![allow(clippy::unwrap_used, reason = "the helpers of tests may panic as the tests do")]

mod adapters;
#[cfg(target_os = "linux")]
mod agents;
mod atropos;
mod bad_input;
#[cfg(target_os = "linux")]
mod batch;
#[cfg(target_os = "linux")]
mod comparing;
mod compressing;
mod configuring;
mod detaching;
#[cfg(target_os = "linux")]
mod environments;
mod exporting;
mod gate;
mod hub;
mod importing;
mod improving;
mod judging;
mod limits;
mod local;
#[cfg(target_os = "linux")]
mod mcp;
mod offline;
mod page;
#[cfg(target_os = "linux")]
mod processing;
#[cfg(target_os = "linux")]
mod promised;
mod proxy;
#[cfg(target_os = "linux")]
mod python;
mod reporting;
mod resuming;
mod rlhf;
#[cfg(target_os = "linux")]
mod sandbox;
mod secrets;
mod skills;
mod tinker;
#[cfg(target_os = "linux")]
mod tools;
mod tracking;
mod training;
mod trajectories;

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use clotho_fixtures::{Tiny, WORDS};
use serde_json::{Value, json};
use tempfile::TempDir;

/// A working folder with a model, data, a config that points at them, and an empty home.
struct Desk(TempDir);

struct Outcome {
    status: i32,
    json: Value,
    stderr: String,
}

const TRAIN: &str = "train grpo yes.jsonl --reward exact --config tiny.yaml";

impl Desk {
    fn new() -> Self {
        let desk = Self(TempDir::new().unwrap());
        fs::create_dir(desk.path("model")).unwrap();
        Tiny::default().write(&desk.path("model")).unwrap();
        desk.write("yes.jsonl", &rows("yes"));
        desk.write("tiny.yaml", "model: model\nmax-tokens: 6\nlr: 1e-2\nrank: 4\nalpha: 8\nthreads: 1\n");
        desk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_clotho"));
        command.args(line.split_whitespace()).current_dir(self.0.path()).env_clear().stdin(Stdio::null());
        command.env("HOME", self.0.path()).env("CLOTHO_HOME", self.path("home")).env("HF_HUB_OFFLINE", "1");
        command
    }

    fn run(&self, line: &str) -> Outcome {
        Outcome::of(&mut self.command(line))
    }

    fn train(&self, flags: &str) -> Outcome {
        self.run(&format!("{TRAIN} {flags}"))
    }

    fn text(&self, line: &str) -> String {
        String::from_utf8(self.command(line).output().unwrap().stdout).unwrap()
    }

    fn weights(&self, adapter: &str) -> Vec<u8> {
        fs::read(self.path(&format!("home/adapters/{adapter}/adapter_model.safetensors"))).unwrap()
    }
}

impl Outcome {
    fn of(command: &mut Command) -> Self {
        let output = command.arg("--json").output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        let json = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("no JSON: {stderr}"));
        Self { status: output.status.code().unwrap(), json, stderr }
    }

    #[track_caller]
    fn ok(self) -> Value {
        assert_eq!(self.status, 0, "{}", self.stderr);
        self.json
    }

    #[track_caller]
    fn fails(self, status: i32, phrases: &[&str]) -> Value {
        assert_eq!(self.status, status, "{}", self.stderr);
        for phrase in phrases {
            assert!(self.stderr.contains(phrase), "no `{phrase}` in: {}", self.stderr);
            assert!(self.json["error"].as_str().unwrap().contains(phrase));
        }
        self.json
    }
}

/// 100 different prompts with one answer.
fn rows(answer: &str) -> String {
    let prompts = WORDS[6..].iter().flat_map(|a| WORDS[6..].iter().map(move |b| format!("say {a} {b}")));
    prompts.map(|prompt| format!("{}\n", json!({ "prompt": prompt, "answer": answer }))).collect()
}

/// One metric of a run, step by step.
/// As Windows saves it.
fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn series(run: &Value, metric: &str) -> Vec<Option<f64>> {
    run["metrics"].as_array().unwrap().iter().map(|step| step[metric].as_f64()).collect()
}
