//! The trajectory API, and training through it. `checks/test_atropos*.py` bring in the real atroposlib.

mod api;
pub mod training;

use std::net::TcpListener;
use std::process::Child;
use std::time::{Duration, Instant};

use reqwest::Method;
use tempfile::NamedTempFile;

use super::*;
use crate::proxy::served::{Reply, Served};

pub fn api(desk: &Desk, flags: &str) -> Served {
    let port = if flags.contains("--port") { "" } else { "--port 0" };
    Served::spawn(&mut desk.command(&format!("api {port} {flags}")))
}

pub fn trainer(batch_size: usize) -> Value {
    json!({
        "wandb_group": "g", "wandb_project": "p", "batch_size": batch_size, "max_token_len": 64,
        "checkpoint_dir": "c", "save_checkpoint_interval": 0, "starting_step": 0, "num_steps": 9,
    })
}

fn with(mut json: Value, more: Value) -> Value {
    more.as_object().unwrap().iter().for_each(|(key, value)| json[key] = value.clone());
    json
}

/// Waits for something that another process is about to do.
#[track_caller]
pub fn eventually(mut has_happened: impl FnMut() -> bool) {
    let begun = Instant::now();
    while !has_happened() {
        assert!(begun.elapsed() < Duration::from_secs(120), "it never happened");
        std::thread::sleep(Duration::from_millis(20));
    }
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// A command in the background, which is killed when this is dropped.
pub struct Job {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Job {
    pub fn start(desk: &Desk, line: &str) -> Self {
        Self::spawn(&mut desk.command(line))
    }

    pub fn spawn(command: &mut Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        command.arg("--json");
        let child =
            command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap()).spawn().unwrap();
        Self { child, stdout, stderr }
    }

    /// Waits for these words, and returns what follows them.
    #[track_caller]
    pub fn says(&self, words: &str) -> String {
        let said = || fs::read_to_string(&self.stderr).unwrap();
        eventually(|| said().contains(words) || fs::metadata(&self.stdout).unwrap().len() > 0);
        said().split_once(words).unwrap_or_else(|| panic!("no `{words}` in: {}", said())).1.to_owned()
    }

    /// Of a run: the URL of its policy, without `/v1`.
    fn policy(&self) -> String {
        self.says("Serving the policy at ").split_once("/v1").unwrap().0.to_owned()
    }

    fn ask(&self, path: &str, body: Value) -> Reply {
        let client = reqwest::blocking::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        Reply::to(client.post(self.policy() + path).body(body.to_string()))
    }

    fn kill(&mut self) {
        _ = self.child.kill().and_then(|()| self.child.wait());
    }

    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        eventually(|| self.child.try_wait().unwrap().is_some());
        let [json, stderr] = [&self.stdout, &self.stderr].map(|file| fs::read_to_string(file).unwrap());
        let json = json.parse().unwrap_or_else(|_| panic!("no JSON: {stderr}"));
        Outcome { status: self.child.wait().unwrap().code().unwrap(), json, stderr }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Served {
    /// Registers an environment, and returns its id.
    pub fn join(&self, more: Value) -> u64 {
        let env = json!({ "max_token_length": 64, "desired_name": "e", "weight": 1, "group_size": 2 });
        self.post("/register-env", with(env, more)).ok()["env_id"].as_u64().unwrap()
    }

    fn standing(&self, env_id: u64) -> Reply {
        Reply::to(self.request(Method::GET, "/status-env").body(json!({ "env_id": env_id }).to_string()))
    }

    fn queue(&self) -> Value {
        self.get("/queue").ok()
    }
}
