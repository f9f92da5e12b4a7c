//! `--detach`, `run stop` and `run logs`.

use super::*;
use crate::atropos::eventually;

const ENDLESS: &str = "--detach --steps 1000000 --patience 1000000 --no-eval";
/// It notes its process and its parent, tells a secret, and while `slow` exists is stuck setting up.
const NOISY: &str = r#"
import os, pathlib, time
from clotho import Environment

class Noisy(Environment):
    async def setup(self):
        pathlib.Path("pids").write_text(f"{os.getpid()} {os.getppid()}")
        print("my key is", os.environ["MY_API_KEY"])
        while os.path.exists("slow"):
            time.sleep(0.01)
        self.items = [f"say {word}" for word in ["one", "two", "red", "blue"]]

    def format_prompt(self, item):
        return item

    async def compute_reward(self, item, result, ctx):
        return len(result.messages[-1]["content"] or "") % 3 / 2
"#;
pub const KEY: &str = "a-key-of-the-test-1234567890";

/// Stops whatever a failed test would leave running.
pub struct Tidy<'a>(pub &'a Desk);

impl Drop for Tidy<'_> {
    fn drop(&mut self) {
        let runs = fs::read_dir(self.0.path("home/runs")).into_iter().flatten().flatten();
        runs.for_each(|run| _ = self.0.command("run stop").arg(run.file_name()).output());
    }
}

impl Desk {
    fn status(&self, run: &Value) -> Value {
        self.run(&format!("run status {}", run["run_id"].as_str().unwrap())).ok()
    }

    fn noisy(&self, line: &str) -> Outcome {
        self.write("noisy.py", NOISY);
        Outcome::of(self.command(line).env("PATH", std::env::var_os("PATH").unwrap()).env("MY_API_KEY", KEY))
    }

    fn pids(&self) -> Vec<String> {
        eventually(|| fs::read_to_string(self.path("pids")).is_ok_and(|text| !text.is_empty()));
        fs::read_to_string(self.path("pids")).unwrap().split(' ').map(str::to_owned).collect()
    }
}

fn is_alive(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|status| !status.contains("zombie"))
}

#[test]
fn a_detached_run_has_the_weights_of_one_in_the_foreground_and_a_log_to_follow() {
    let desk = Desk::new();
    let (_tidy, straight) = (Tidy(&desk), desk.train("--steps 12 --name straight").ok());
    desk.run("run logs").fails(2, &["has no logs"]);
    let run = desk.train("--steps 12 --name detached --detach").ok();
    assert_eq!(json!([run["status"], run["planned_steps"], run["behind"]]), json!(["starting", 12, []]));
    let log = desk.text("run logs --follow");
    assert!(log.contains("step 1/12") && log.contains("adapters/detached"), "{log}");
    assert!(
        desk.status(&run)["after"] == straight["after"]
            && desk.weights("straight") == desk.weights("detached")
    );
    assert!(desk.text("run logs --part api").contains("no trajectory API"));

    desk.train("--detach --lr -1").fails(2, &["--lr"]);
    let broken = desk.run("train sft --data absent.jsonl --detach").ok();
    assert!(desk.text("run logs --follow").contains("absent.jsonl"));
    assert!(desk.status(&broken)["status"] == "failed" && desk.status(&broken)["error"].is_string());
    let by_hand = desk.run(&format!("run work {}", broken["run_id"].as_str().unwrap())).fails(2, &[]);
    assert!(by_hand["error"].as_str().unwrap().contains("--detach"));
}

#[test]
fn runs_take_the_machine_in_turn_and_stop_with_a_checkpoint() {
    let desk = Desk::new();
    let (_tidy, [first, second, third]) = (Tidy(&desk), [(); 3].map(|()| desk.train(ENDLESS).ok()));
    assert_eq!(third["behind"], json!([first["run_id"], second["run_id"]]));
    eventually(|| desk.status(&first)["step"] != 0);
    assert_eq!(
        json!([desk.status(&second)["status"], desk.status(&third)["status"]]),
        json!(["queued", "queued"])
    );

    let id = first["run_id"].as_str().unwrap();
    let stopped = desk.run(&format!("run stop {id}")).ok();
    assert!(
        stopped["status"] == "interrupted"
            && desk.path(&format!("home/runs/{id}/checkpoints/{}", stopped["step"])).is_dir()
    );
    eventually(|| desk.status(&second)["step"] != 0);
    let never = desk.run("run stop").ok();
    assert_eq!(
        json!([never["run_id"], never["status"], never["step"]]),
        json!([third["run_id"], "interrupted", 0])
    );

    assert_eq!(desk.run(&format!("run resume {id} --detach")).ok()["behind"], json!([second["run_id"]]));
    desk.run(&format!("run stop {}", second["run_id"].as_str().unwrap())).ok();
    eventually(|| desk.status(&first)["step"].as_u64() > stopped["step"].as_u64());
}

#[test]
#[cfg(target_os = "linux")]
fn a_stop_during_start_up_leaves_no_process_and_a_crash_shows() {
    let desk = Desk::new();
    let line = format!("train grpo noisy.py --config tiny.yaml {ENDLESS} --env.enabled_toolsets []");
    desk.write("slow", "");
    let (_tidy, run) = (Tidy(&desk), desk.noisy(&line).ok());
    let pids = desk.pids();
    assert!(desk.status(&run)["status"] == "starting" && pids.iter().all(|pid| is_alive(pid)));
    assert_eq!(desk.run("run stop").ok()["status"], "interrupted");
    eventually(|| !pids.iter().any(|pid| is_alive(pid)));
    assert!(desk.text("run logs --part env").contains("my key is [REDACTED]"));

    ["slow", "pids"].iter().for_each(|name| fs::remove_file(desk.path(name)).unwrap());
    desk.noisy("run resume --detach").ok();
    let pids = desk.pids();
    eventually(|| desk.status(&run)["step"] != 0);
    assert!(Command::new("kill").args(["-KILL", &pids[1]]).status().unwrap().success());
    eventually(|| desk.status(&run)["status"] == "crashed" && !is_alive(&pids[0]));
}

#[test]
fn a_secret_in_an_environments_config_is_used_but_never_saved() {
    let desk = Desk::new();
    desk.write("task.yaml", "items: [say one]\nrewards: [{word_limit: 1}]\n");
    let line = format!("train grpo task.yaml --config tiny.yaml --steps 2 --no-eval --env.description {KEY}");
    let run = desk.noisy(&line).ok();
    assert_eq!(run["config"]["env"]["description"], "[REDACTED]");
    assert!(!desk.text(&format!("adapter show {} --json", run["adapter"].as_str().unwrap())).contains(KEY));
    desk.noisy(&format!("{line} --detach")).fails(2, &["`env.description` holds a secret"]);
}
