//! Weights & Biases, scripted from its contract.

use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex};

use super::*;
use crate::proxy::upstream::Upstream;

const SLOW: &str = "--lr 1e-4 --patience 60 --refill-rounds 1 --batch-size 16";

struct Wandb {
    server: Upstream,
    history: Arc<Mutex<Vec<Value>>>,
    /// What it answers everything with, unless that is 200.
    status: Arc<AtomicU16>,
}

impl Wandb {
    fn start() -> Self {
        let (history, status) = (Arc::new(Mutex::new(Vec::<Value>::new())), Arc::new(AtomicU16::new(200)));
        let (kept, state) = (Arc::clone(&history), Arc::clone(&status));
        let server = Upstream::start(move |request, wire| {
            let (body, mut kept) =
                (serde_json::from_slice::<Value>(&request.body).unwrap(), kept.lock().unwrap());
            let (lines, status) = (&body["files"]["wandb-history.jsonl"], state.load(Ordering::Relaxed));
            if let Some(content) = lines["content"].as_array().filter(|_| status == 200) {
                assert_eq!(lines["offset"], kept.len());
                kept.extend(content.iter().map(|line| line.as_str().unwrap().parse::<Value>().unwrap()));
            }
            let owner = json!({ "entity": { "name": "team" } });
            let bucket =
                json!({ "bucket": { "id": "b1", "historyLineCount": kept.len(), "project": owner } });
            wire.json(status, json!({ "data": { "model": bucket, "upsertBucket": bucket } }));
        });
        Self { server, history, status }
    }

    fn command(&self, desk: &Desk, line: &str) -> Command {
        let mut command = desk.command(line);
        command.env("WANDB_BASE_URL", &self.server.url).env("WANDB_API_KEY", "key-of-the-test");
        command
    }

    fn steps(&self) -> Vec<u64> {
        self.history.lock().unwrap().iter().map(|row| row["_step"].as_u64().unwrap()).collect()
    }

    fn body(&self, nth: usize) -> Value {
        serde_json::from_slice(&self.server.seen()[nth].body).unwrap()
    }
}

#[test]
fn the_config_and_every_metric_arrive_once_though_the_run_is_stopped_and_resumed() {
    let (desk, wandb) = (Desk::new(), Wandb::start());
    let mut first = wandb.command(&desk, &format!("{TRAIN} {SLOW} --steps 40 --wandb --wandb-project p"));
    let mut child = crate::resuming::start_command(&mut first);
    crate::resuming::signal(&child, "INT");
    child.wait().unwrap();
    assert!((7..40).contains(&wandb.steps().len()));
    let run = Outcome::of(&mut wandb.command(&desk, "run resume")).ok();
    assert_eq!(wandb.steps(), Vec::from_iter(1..=40));
    for (name, value) in run["metrics"][39].as_object().unwrap() {
        assert_eq!(wandb.history.lock().unwrap()[39][name], *value, "{name}");
    }

    let (made, seen) = (wandb.body(1)["variables"].take(), wandb.server.seen());
    let config: Value = made["config"].as_str().unwrap().parse().unwrap();
    assert_eq!((&made["displayName"], &config["lr"]), (&run["run_id"], &json!({ "value": 1e-4 })));
    let last = seen.last().unwrap();
    assert_eq!(last.route, format!("POST /v1/files/team/p/{}/file_stream", made["name"].as_str().unwrap()));
    assert_eq!(last.headers["authorization"], "Basic YXBpOmtleS1vZi10aGUtdGVzdA==");
    assert_eq!(wandb.body(seen.len() - 1), json!({ "complete": true, "exitcode": 0 }));
    assert!(wandb.body(seen.len() - 2).to_string().contains("after/success"));
}

#[test]
fn an_outage_a_bad_key_or_offline_mode_leaves_the_run_whole_for_a_later_upload() {
    for (status, mode, warning) in [(503, "", "503"), (401, "", "WANDB_API_KEY"), (200, "offline", "")] {
        let (desk, wandb) = (Desk::new(), Wandb::start());
        wandb.status.store(status, Ordering::Relaxed);
        let mut command = wandb.command(&desk, &format!("{TRAIN} --steps 3 --env.use_wandb true"));
        let outcome = Outcome::of(command.env("WANDB_MODE", mode));
        assert!(outcome.stderr.contains(warning) && outcome.stderr.contains("run sync") == mode.is_empty());
        assert_eq!((&outcome.ok()["steps"], wandb.server.seen().is_empty()), (&json!(3), mode == "offline"));

        wandb.status.store(200, Ordering::Relaxed);
        let host = wandb.server.url.split('/').nth(2).unwrap();
        desk.write(
            ".netrc",
            &format!("machine other password no\nmachine {host}\n  login user\n  password k\n"),
        );
        for _ in 0..2 {
            Outcome::of(wandb.command(&desk, "run sync").env_remove("WANDB_API_KEY")).ok();
            assert_eq!(wandb.steps(), [1, 2, 3]);
        }
        assert_eq!(wandb.server.seen().last().unwrap().headers["authorization"], "Basic YXBpOms=");
    }
}
