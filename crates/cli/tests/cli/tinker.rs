//! `--backend tinker`, against the Tinker routes of `serve`.

mod faults;
mod routes;

use super::*;
use crate::offline::prompts;
use crate::proxy::Served;

const GRPO: &str = "train grpo yes.jsonl --reward exact --patience 99";
const SFT: &str = "train sft --data yes.jsonl";
const EVAL: &str = "eval yes.jsonl --reward exact --max-tokens 6";

/// A desk, and a server of its model that has a home of its own.
struct Cluster {
    desk: Desk,
    served: Served,
}

impl Cluster {
    fn new() -> Self {
        let desk = Desk::with_feedback();
        desk.write("home/config.yaml", "model: model\nmax-tokens: 6\nlr: 3e-3\nrank: 4\nthreads: 1\n");
        Self { served: Self::serve(&desk, "--port 0"), desk }
    }

    fn serve(desk: &Desk, flags: &str) -> Served {
        let mut command = desk.command(&format!("serve --model model --threads 1 {flags}"));
        Served::spawn(command.env("CLOTHO_HOME", desk.path("cluster")))
    }

    fn command(&self, url: &str, line: &str) -> Command {
        let mut command = self.desk.command(line);
        command.env("TINKER_BASE_URL", url);
        command
    }

    fn run(&self, line: &str) -> Outcome {
        Outcome::of(&mut self.command(&self.served.url, line))
    }

    fn remotely(&self, line: &str) -> Outcome {
        self.run(&format!("{line} --backend tinker"))
    }

    /// Written anew, so that only the weights can differ.
    fn exported(&self, adapter: &str) -> Vec<u8> {
        let output = TempDir::new().unwrap();
        self.run(&format!("adapter export {adapter} --format peft --output {}", output.path().display()))
            .ok();
        fs::read(output.path().join("adapter_model.safetensors")).unwrap()
    }
}

#[test]
fn every_method_has_the_losses_and_the_weights_of_the_local_backend() {
    let cluster = Cluster::new();
    let lines = [
        GRPO,
        &format!("{GRPO} --loss cispo --kl 0.1"),
        SFT,
        &format!("{SFT} --train-unembed"),
        "train dpo --data pairs.jsonl",
        "train kto --data rated.jsonl",
        "train reward --data pairs.jsonl",
        "train dpo --data pairs.jsonl --model there2",
    ];
    for (nth, line) in lines.iter().enumerate() {
        let here = cluster.run(&format!("{line} --steps 3 --name here{nth}")).ok();
        let there = cluster.remotely(&format!("{line} --steps 3 --name there{nth}")).ok();
        assert!(series(&here, "train/grad_norm").iter().all(|norm| *norm > Some(0.0)), "{line}");
        for metric in ["train/loss", "train/grad_norm", "reward/mean"] {
            assert_eq!(series(&there, metric), series(&here, metric), "{metric} of {line}");
        }
        assert_eq!((&there["before"], &there["after"]), (&here["before"], &here["after"]), "{line}");
        if !line.contains("reward --data") {
            assert!(
                cluster.exported(&format!("there{nth}")) == cluster.exported(&format!("here{nth}")),
                "{line}"
            );
        }
    }
    cluster.run("adapter export there3 --format gguf --output x.gguf").fails(2, &["output head", "peft"]);
    cluster.remotely("train grpo yes.jsonl --reward model:there6 --steps 1").ok();
}

#[test]
fn overlapped_sampling_is_one_update_behind_and_learns() {
    let cluster = Cluster::new();
    let run = cluster.remotely(&format!("{GRPO} --steps 16 --max-staleness 1")).ok();
    assert_eq!(series(&run, "policy/staleness")[..3], [Some(0.0), Some(1.0), Some(1.0)]);
    let gaps = series(&run, "logprobs/diff_max");
    assert!(gaps[0] == Some(0.0) && gaps[1] > Some(0.0), "{gaps:?}");
    let rewards = series(&run, "reward/mean");
    assert!(rewards[15].unwrap() > rewards[0].unwrap() + 0.3, "{rewards:?}");
}

/// Once the server has its weights, the client's copy says that it is a model that the engine cannot run.
#[test]
fn a_model_that_cannot_run_here_is_trained_scored_promoted_served_and_exported() {
    let cluster = Cluster::new();
    let Cluster { desk, .. } = &cluster;
    let config = fs::read_to_string(desk.path("model/config.json")).unwrap();
    let mut config: Value = serde_json::from_str(&config).unwrap();
    config["model_type"] = "qwen3_moe".into();
    desk.write("model/config.json", &config.to_string());
    cluster.run(EVAL).fails(2, &["not supported", "--backend"]);

    cluster.remotely(&format!("{SFT} --epochs 2 --name far")).ok();
    let [base, tuned] =
        ["model", "far"].map(|model| cluster.remotely(&format!("{EVAL} --model {model}")).ok());
    assert!(base["success"].as_f64() < Some(0.3) && tuned["success"] == 1.0, "{base} {tuned}");
    desk.write_rows(
        "test.jsonl",
        prompts().take(40).map(|it| json!({ "prompt": it + " one", "answer": "yes" })),
    );
    cluster.remotely("adapter promote far --env yes.jsonl --reward exact --eval-data test.jsonl").ok();
    assert_eq!(desk.live(), "far");

    let relay = Served::spawn(
        &mut cluster.command(&cluster.served.url, "serve --port 0 --model live --backend tinker"),
    );
    let messages = json!([{ "role": "user", "content": prompts().next() }]);
    let mut body = json!({ "model": "any", "messages": messages, "temperature": 0, "max_tokens": 6 });
    let choice = relay.post("/v1/chat/completions", body.clone()).ok()["choices"][0].take();
    assert_eq!([&choice["message"]["content"], &choice["finish_reason"]], ["yes", "stop"]);
    (body["logprobs"], body["top_logprobs"]) = (true.into(), 2.into());
    relay.post("/v1/chat/completions", body).fails(400, "top_logprobs");

    let path = cluster.run("adapter show far").ok()["tinker_path"].take();
    assert!(cluster.exported(path.as_str().unwrap()) == desk.weights("far"));
    cluster.run("adapter export far --format merged --output merged").fails(2, &["not supported"]);
}

#[test]
fn serving_outlasts_a_restart_of_the_server() {
    let mut cluster = Cluster::new();
    let url = cluster.served.url.clone();
    let relay = Served::spawn(&mut cluster.command(&url, "serve --port 0 --model model --backend tinker"));
    let ask = || {
        relay.post("/v1/completions", json!({ "model": "any", "prompt": "say", "seed": 1, "max_tokens": 6 }))
    };
    let before = ask().ok();
    cluster.served.kill();
    cluster.served = Cluster::serve(&cluster.desk, &format!("--port {}", url.rsplit(':').next().unwrap()));
    ask().fails(500, "restarted");
    assert_eq!(ask().ok()["choices"], before["choices"]);
}

#[test]
fn what_a_server_cannot_do_is_refused_by_name_before_a_run_exists() {
    let cluster = Cluster::new();
    cluster.run(&format!("{SFT} --steps 1 --no-eval --name near")).ok();
    fs::create_dir(cluster.desk.path("other")).unwrap();
    Tiny::default().write(&cluster.desk.path("other")).unwrap();
    for (line, phrase) in [
        ("train ppo yes.jsonl --reward exact", "value head"),
        (&format!("{GRPO} --temperature 0.7"), "--temperature"),
        (&format!("{SFT} --alpha 8"), "--alpha"),
        (&format!("{SFT} --model near"), "no uploads"),
        (&format!("{SFT} --model other"), "choose a --model from"),
    ] {
        cluster.remotely(line).fails(2, &[phrase]);
    }
    assert_eq!(cluster.run("run list").ok().as_array().unwrap().len(), 1);
    let here = cluster.remotely(&format!("{EVAL} --model near"));
    assert!(here.stderr.contains("so it runs here") && here.status == 0, "{}", here.stderr);
    for (path, phrase) in
        [("tinker://nobody/weights/x", "no model nobody"), ("tinker://x", "not a checkpoint's path")]
    {
        cluster.run(&format!("adapter export {path} --format peft --output out")).fails(2, &[phrase]);
    }
    assert!(!cluster.desk.path("out").exists());
}
