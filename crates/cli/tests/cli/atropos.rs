//! The trajectory API, and training through it. `checks/test_atropos*.py` bring in the real atroposlib.

mod api;

use std::time::{Duration, Instant};

use reqwest::Method;

use super::*;
use crate::proxy::served::{Reply, Served};

fn api(desk: &Desk, flags: &str) -> Served {
    let port = if flags.contains("--port") { "" } else { "--port 0" };
    Served::spawn(&mut desk.command(&format!("api {port} {flags}")))
}

fn trainer(batch_size: usize) -> Value {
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
fn eventually(mut has_happened: impl FnMut() -> bool) {
    let begun = Instant::now();
    while !has_happened() {
        assert!(begun.elapsed() < Duration::from_secs(120), "it never happened");
        std::thread::sleep(Duration::from_millis(20));
    }
}

impl Served {
    /// Registers an environment, and returns its id.
    fn join(&self, more: Value) -> u64 {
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
