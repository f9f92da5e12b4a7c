//! `clotho mcp`, spoken to line by line.

mod asking;
mod library;

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout};

use super::*;
use crate::agents::{says, scripted};
use crate::atropos::eventually;
use crate::detaching::{KEY, Tidy};

const OWNERS: &str = "model: model\nmax-tokens: 6\nlr: 1e-2\nrank: 4\nalpha: 8\nthreads: 1\nsteps: 25\n";
const CLASS: &str = r#"
from clotho import Config, Environment, Field

class Own(Config):
    strictness: int = Field(1, ge=1, description="How strict")
    judge_url: str = "http://localhost:1"
    judge_key: str = "short"
    api_base: str = ""
    test_cmds: str = ""
    network: bool = False

class Typed(Environment):
    env_config_cls = Own
    async def compute_reward(self, item, result, ctx): ...
"#;

pub struct Client {
    server: Child,
    replies: BufReader<ChildStdout>,
}

impl Desk {
    /// With an environment `yes` of the owner's, and their settings.
    pub fn for_agents() -> Self {
        let desk = Self::new();
        desk.write("home/config.yaml", OWNERS);
        desk.write("home/environments/yes.jsonl", &rows("yes"));
        desk.write("home/environments/yes.yaml", "items: yes.jsonl\nrewards: [{exact: 'yes'}]\n");
        desk
    }

    pub fn connect(&self) -> Client {
        Client::start(&mut self.command("mcp"))
    }
}

impl Client {
    fn start(command: &mut Command) -> Self {
        command.env("PATH", std::env::var_os("PATH").unwrap()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut server = command.stderr(Stdio::null()).spawn().unwrap();
        let mut client = Self { replies: BufReader::new(server.stdout.take().unwrap()), server };
        let hello = json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": { "name": "t", "version": "1" } });
        client.request("initialize", hello);
        client.send(json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }));
        client
    }

    fn send(&mut self, message: Value) {
        writeln!(self.server.stdin.as_ref().unwrap(), "{message}").unwrap();
    }

    pub fn request(&mut self, method: &str, params: Value) -> Value {
        self.send(json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }));
        (&mut self.replies).lines().next().unwrap().unwrap().parse::<Value>().unwrap()["result"].take()
    }

    pub fn call(&mut self, name: &str, arguments: Value) -> Value {
        let result =
            self.request("tools/call", json!({ "name": format!("rl_{name}"), "arguments": arguments }));
        let text = result["content"][0]["text"].as_str().unwrap();
        assert!(!text.contains(KEY), "{text}");
        text.parse().unwrap()
    }

    /// The reply, which must have these keys.
    #[track_caller]
    fn ok(&mut self, name: &str, arguments: Value, keys: &str) -> Value {
        let reply = self.call(name, arguments);
        assert!(reply.get("error").is_none(), "{reply}");
        has(&reply, keys);
        reply
    }

    /// Returns the choices.
    #[track_caller]
    fn refused(&mut self, name: &str, arguments: Value, why: &str) -> Vec<Value> {
        let reply = self.call(name, arguments);
        assert!(reply["error"].as_str().is_some_and(|error| error.contains(why)), "{reply}");
        reply["choices"].as_array().cloned().unwrap_or_default()
    }

    fn select(&mut self, name: &str) {
        self.ok("select_environment", json!({ "name": name }), "message environment file_path");
    }

    fn edit(&mut self, field: &str, value: Value) -> Value {
        self.ok("edit_config", json!({ "field": field, "value": value }), "message field value config")["config"].take()
    }

    fn start_run(&mut self) -> Value {
        let keys = "run_id status environment config wandb_project wandb_run_name config_path logs message";
        json!({ "run_id": self.ok("start_training", json!({}), keys)["run_id"] })
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        _ = self.server.kill().and_then(|()| self.server.wait());
    }
}

#[track_caller]
fn has(reply: &Value, keys: &str) {
    keys.split_whitespace().for_each(|key| assert!(reply.get(key).is_some(), "no `{key}` in {reply}"));
}

#[test]
fn the_ten_tools_train_a_model_in_the_replies_that_hermes_had() {
    let desk = Desk::for_agents();
    let (_tidy, mut agent) = (Tidy(&desk), desk.connect());
    let listed = agent.ok("list_environments", json!({}), "environments count tips");
    has(&listed["environments"][0], "name class_name file_path description");
    agent.select("yes");
    let config =
        agent.ok("get_current_config", json!({}), "environment configurable_fields locked_fields tip");
    has(&config["configurable_fields"][0], "name type default description current_value");
    assert_eq!(config["locked_fields"][0]["locked_value"], "model");
    assert_eq!(agent.edit("group_size", json!("16"))["batch_size"], 64);

    let test = agent.ok(
        "test_inference",
        json!({}),
        "environment environment_file test_config models_tested summary",
    );
    let (tested, summary) = (&test["models_tested"][0], &test["summary"]);
    has(
        tested,
        "model name scale output_file steps steps_tested correct_completions accuracy steps_with_correct step_success_rate",
    );
    has(&tested["steps"][2], "step completions correct scores");
    has(
        summary,
        "steps_requested models_tested models_succeeded best_model avg_accuracy environment_working output_directory",
    );
    assert_eq!(json!([tested["inference"], tested["total_completions"]]), json!(["the local backend", 48]));
    assert_eq!(desk.lines("home/logs/inference_tests/test_yes_model.jsonl").len(), 48);

    agent.edit("name", json!("tuned"));
    let run = agent.start_run();
    assert_eq!(agent.ok("wait_for_run", run.clone(), "")["ended"], true);
    for _ in 0..2 {
        let keys =
            "run_id environment running_time_minutes processes wandb_project wandb_run_name logs wandb_url";
        let status = agent.ok("check_status", run.clone(), keys);
        has(&status["metrics"], "step reward_mean percent_correct eval_percent_correct");
        assert_eq!(status["status"], "completed");
    }
    let results =
        agent.ok("get_results", run.clone(), "run_id status environment wandb_url final_metrics history");
    assert!(results["gain"]["low"].as_f64() > Some(0.5), "{results}");
    assert!(PathBuf::from(results["adapter_path"].as_str().unwrap()).join("adapter_config.json").exists());
    assert_eq!(desk.run("run results").ok()["config"]["group_size"], 16);
    has(&agent.ok("list_runs", json!({}), "count")["runs"][0], "run_id environment status wandb_run_name");
    let tuned = agent.ok("test_inference", json!({ "models": [results["adapter"]] }), "");
    assert!(tuned["summary"]["avg_accuracy"].as_f64() > Some(0.8), "{tuned}");

    let candidate = json!({ "adapter": results["adapter"], "environment": "yes" });
    agent.refused(
        "promote_adapter",
        json!({ "adapter": results["adapter"], "force": true }),
        "mcp.allow_force",
    );
    desk.write(
        "home/environments/yes.yaml",
        "items: yes.jsonl\neval_items: yes.jsonl\nrewards: [{exact: 'yes'}]\n",
    );
    assert_eq!(agent.ok("promote_adapter", candidate, "reason")["candidate"]["adapter"], results["adapter"]);
    desk.run("config set mcp.allow_force true").ok();
    agent.ok("promote_adapter", json!({ "adapter": results["adapter"], "force": true }), "");
    assert_eq!(agent.ok("list_adapters", json!({}), "adapters")["live"], results["adapter"]);
    assert_eq!(agent.ok("rollback", json!({}), "")["outcome"], "rolled_back");
    desk.run("config set gate.env absent.yaml").ok();
    agent.refused("promote_adapter", json!({ "adapter": "tuned", "environment": "yes" }), "absent.yaml");
    let exported = agent.ok("export_adapter", json!({ "adapter": results["adapter"], "format": "peft" }), "");
    assert!(exported["output"].as_str().unwrap().contains("home/exports/"));
}

#[test]
fn a_run_survives_its_server_and_a_new_one_reports_and_stops_it() {
    let desk = Desk::for_agents();
    desk.run("config set steps 1000000").ok();
    let (_tidy, mut agent) = (Tidy(&desk), desk.connect());
    agent.select("yes");
    agent.edit("patience", json!(1_000_000));
    let run = agent.start_run();
    drop(agent);

    let mut agent = desk.connect();
    eventually(|| desk.run("run status").ok()["step"].as_u64() > Some(30));
    assert_eq!(agent.ok("check_status", run.clone(), "expected_finish")["status"], "running");
    let limited = desk.connect().ok("check_status", run.clone(), "rate_limited run_id message");
    assert!(
        limited["next_check_in_seconds"].as_u64() > Some(1500) && limited["finishes_in_seconds"].is_u64()
    );
    desk.run("config set mcp.check_minutes 0").ok();
    agent.ok("check_status", run.clone(), "metrics");
    desk.run("config unset mcp.check_minutes").ok();
    agent.select("yes");
    let current = agent.ok("test_inference", json!({ "models": [run["run_id"]], "num_steps": 1 }), "");
    assert!(
        current["models_tested"][0]["inference"].as_str().unwrap().contains("policy after step"),
        "{current}"
    );

    assert_eq!(agent.ok("stop_training", run.clone(), "message run_id")["status"], "stopped");
    assert_eq!(agent.ok("check_status", run, "metrics")["processes"]["trainer"], "exited");
}

#[test]
fn a_refusal_has_the_valid_choices() {
    let desk = Desk::for_agents();
    desk.write("home/environments/typed.py", CLASS);
    let mut agent = desk.connect();
    for tool in ["get_current_config", "start_training", "test_inference"] {
        assert!(agent.refused(tool, json!({}), "no environment is selected").contains(&json!("tickets")));
    }
    assert!(
        agent
            .refused("select_environment", json!({ "name": "../x" }), "no environment")
            .contains(&json!("yes"))
    );
    let ran = desk.train("--steps 3").ok();
    for tool in ["check_status", "stop_training", "get_results", "wait_for_run"] {
        assert_eq!(agent.refused(tool, json!({ "run_id": "0a1b2c3d" }), "no run"), [ran["run_id"].clone()]);
    }
    let record = format!("home/runs/{}/run.json", ran["run_id"].as_str().unwrap());
    desk.write(&record, &fs::read_to_string(desk.path(&record)).unwrap().replace("completed", "running"));
    let dead = agent.ok("check_status", json!({ "run_id": ran["run_id"] }), "");
    assert!(dead["status"] == "failed" && dead["failure"].as_str().unwrap().contains("died"));
    agent.refused("check_status", json!({}), "missing field `run_id`");
    agent.refused("dance", json!({}), "rl_list_runs");

    agent.select("typed");
    let mut edit = |field: &str, value: Value, why: &str| {
        agent.refused("edit_config", json!({ "field": field, "value": value }), why)
    };
    for field in [
        "model",
        "tokenizer_name",
        "lora_rank",
        "lr",
        "total_steps",
        "max_tokens",
        "judge_url",
        "judge_key",
        "api_base",
        "test_cmds",
    ] {
        let choices = edit(field, json!(1), "is locked");
        assert!(choices.contains(&json!("strictness")) && !choices.contains(&json!(field)));
    }
    for field in ["network", "terminal_backend", "python", "env"] {
        assert!(edit(field, json!(true), "no field").contains(&json!("group_size")));
    }
    assert_eq!(edit("group_size", json!(2.5), "takes int"), ["a whole number"]);
    assert_eq!(edit("strictness", json!("very"), "takes int"), ["a whole number"]);
    assert!(edit("loss", json!("mse"), "cannot be").contains(&json!("cispo")));
    edit("group_size", json!(1), "at least 2");
    edit("strictness", json!(0), "strictness is 0");
    edit("system_prompt", json!("Use sk-proj-abcdefghij0123456789ABCDEFGHIJ0123456789"), "secret");
    let config = agent.edit("strictness", json!(3));
    assert_eq!(
        json!([config["strictness"], config["group_size"], config["judge_key"]]),
        json!([3, 8, "[REDACTED]"])
    );
    assert_eq!(agent.edit("strictness", Value::Null)["strictness"], 1);
}

#[test]
fn without_settings_it_trains_here_and_on_tinker_by_the_standard_recipe() {
    let desk = Desk::new();
    let mut agent = desk.connect();
    agent.select("tickets");
    let mut recipe = || {
        let config = agent.edit("seed", json!(1));
        json!(["backend", "model", "steps", "lr", "batch_size"].map(|key| &config[key]))
    };
    assert_eq!(recipe(), json!(["local", "HuggingFaceTB/SmolLM2-135M-Instruct", 60, 3e-4, 64]));
    desk.write("home/config.yaml", "backend: tinker\nsteps: 9\n");
    assert_eq!(recipe(), json!(["tinker", "Qwen/Qwen3-8B", 9, 4e-5, 128]));
}

#[test]
fn inference_is_tested_on_openrouter_or_the_owners_endpoint_and_no_key_is_kept() {
    let (desk, model) = (Desk::for_agents(), scripted(vec![says(&format!("no {KEY}"))]));
    desk.run(&format!("config set mcp.base_url {}", model.url)).ok();
    desk.run("config set mcp.model mine").ok();
    let test = |command: &mut Command| {
        let mut agent = Client::start(command);
        agent.select("yes");
        let (mut test, run) = (agent.ok("test_inference", json!({ "group_size": 2 }), ""), agent.start_run());
        agent.ok("wait_for_run", run, "");
        assert!(test["summary"]["environment_working"] == true && test["summary"]["rewards_vary"] == false);
        Vec::from_iter(
            test["models_tested"]
                .as_array_mut()
                .unwrap()
                .iter()
                .map(|it| format!("{} {}", it["model"], it["inference"])),
        )
    };
    let _tidy = Tidy(&desk);
    assert!(
        test(desk.command("mcp").env("MY_API_KEY", KEY))[0].starts_with(r#""mine" "the endpoint http://127"#)
    );
    let hosted =
        test(desk.command("mcp").env("OPENROUTER_API_KEY", KEY).env("OPENROUTER_BASE_URL", &model.url));
    assert_eq!(
        hosted,
        ["qwen/qwen3-8b", "z-ai/glm-4.7-flash", "minimax/minimax-m2.7"]
            .map(|it| format!(r#""{it}" "OpenRouter""#))
    );
    assert_eq!(model.seen().last().unwrap().headers["authorization"], format!("Bearer {KEY}"));
    let found = |text: &str| {
        Command::new("grep").args(["-rqF", text]).arg(desk.path("home")).status().unwrap().success()
    };
    assert!(found("no [REDACTED]") && !found(KEY));
}
