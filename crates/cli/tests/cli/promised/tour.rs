//! Uses every command and route once, notes the keys of what they answer, and leaves a home with some of everything.

use reqwest::Method;

use super::*;
use crate::agents::{calls, runs, says, scripted};
use crate::atropos::{api, eventually, trainer};
use crate::proxy::{Reply, Served, Upstream};
use crate::resuming::{signal, start_run};

const SETTINGS: &str = "model: model\nmax-tokens: 6\nlr: 1e-2\nrank: 2\nalpha: 8\nthreads: 1\n";
const BATCH: &str =
    "batch --data yes.jsonl --name made --items 2 --distribution none --max-tokens 6 --model model";
const GRPO: &str = "train grpo yes.jsonl --reward exact";

pub struct Tour {
    pub desk: Desk,
    pub commands: Names,
    pub routes: Names,
    upstream: Upstream,
}

impl Tour {
    pub fn fill() -> Self {
        let upstream = scripted(vec![calls(&[runs("ls")]), says("There is café.txt.")]);
        let (commands, routes) = Default::default();
        let mut tour = Self { desk: Desk::with_feedback(), commands, routes, upstream };
        tour.desk.write("home/config.yaml", SETTINGS);
        tour.desk.write("one.csv", "prompt,completion,label\nsay red,yes,good\n");
        tour.desk.write("two.csv", "prompt,chosen,rejected\nsay blue,yes,no\n");
        tour.record();
        for line in [
            "config set gate.items 50",
            "config set MY_KEY not-a-secret",
            "env new mine",
            "import one.csv two.csv --tag old",
            "judge",
            "rate 1 bad --note wrong --correction yes",
            &format!("{GRPO} --steps 25 --name first"),
            "train sft --data yes.jsonl --steps 2 --model first --name second",
            "adapter promote first --env yes.jsonl --reward exact",
            "adapter promote second --force",
            "eval yes.jsonl --reward exact --model model --model first",
            BATCH,
        ] {
            tour.run(line);
        }
        let slow = "--steps 60 --lr 1e-4 --patience 60 --refill-rounds 1 --batch-size 16";
        let mut stopped = start_run(&tour.desk, &format!("{GRPO} {slow} --name stopped"));
        signal(&stopped, "INT");
        stopped.wait().unwrap();
        tour.queue();
        tour.serve_a_model();
        tour
    }

    /// Those that store nothing of a new kind, or take something away.
    pub fn visit_the_rest(&mut self) {
        self.desk.write("bad.csv", "prompt,completion,label\nsay two,no,bad\n");
        let endpoint = format!("--model m --base-url {}", self.upstream.url);
        for line in [
            "list",
            "show 1",
            "export --format sharegpt --output rows.jsonl",
            "compress --data rows.jsonl --tokenizer model",
            "eval yes.jsonl --reward exact",
            "improve --dry-run",
            "env list",
            "env check yes.jsonl --reward exact",
            "env process yes.jsonl --reward exact --env.total_steps 1 --model model",
            "env evaluate yes.jsonl --reward exact --model model",
            "run resume",
            "run list",
            "run status",
            "run results",
            "run report",
            "adapter list",
            "adapter show second",
            "adapter rollback",
            "adapter history",
            "adapter export second --format peft --output out",
            "adapter import out --name theirs",
            "adapter remove theirs",
            &format!("ask hello {endpoint}"),
            "train dpo --steps 1 --no-eval",
            "import bad.csv",
            "train kto --steps 1 --no-eval",
            "train reward --steps 1 --no-eval --name taste",
            "train ppo yes.jsonl --reward model:taste --steps 1 --no-eval",
            "skills list",
            "skills install",
            "config show",
            "config unset gate.items",
            "completions bash",
            "forget 2",
        ] {
            self.run(line);
        }
        self.run("train sft --data yes.jsonl --steps 1000000 --no-eval --detach");
        eventually(|| self.desk.run("run status").ok()["step"] != 0);
        self.run("run stop");
        self.run("run logs");
        self.commands.add_keys("doctor", &self.desk.run("doctor").json);
        self.commands.add_keys("any failure", &self.desk.run("show 99").json);
    }

    fn run(&mut self, line: &str) {
        let mut words = line.split(' ');
        let command = words.next().unwrap();
        let is_group = ["train", "env", "run", "adapter", "skills", "config"].contains(&command);
        let subject = if is_group { format!("{command} {}", words.next().unwrap()) } else { command.into() };
        let mut json = self.desk.run(line).ok();
        // How long a step took, or whether any reply was cut off, decides which metrics it has.
        for key in ["metrics", "latest"] {
            json.get_mut(key).map(Value::take);
        }
        self.commands.add_keys(&subject, &json);
    }

    /// Whatever it thinks of the body, the route must be there.
    fn call(&mut self, (name, server): (&str, &Served), route: &str, body: Value) -> Value {
        let (method, path) = route.split_once(' ').unwrap();
        let request = server.request(Method::from_bytes(method.as_bytes()).unwrap(), path);
        let reply = Reply::to(request.header("content-type", "application/json").body(body.to_string()));
        assert!([200, 400, 415, 422].contains(&reply.status), "{route}: {} {}", reply.status, reply.text);
        let json = reply.text.parse().unwrap_or_default();
        let parts = route.split('/').map(|part| if part.contains(":train:") { "ID" } else { part });
        let route = Vec::from_iter(parts).join("/");
        self.routes.add(name, &route);
        if reply.status == 200 {
            self.routes.add_keys(&format!("{name} {route}"), &json);
        }
        json
    }

    fn record(&mut self) {
        let served = Served::start(&self.desk, &format!("--upstream {}", self.upstream.url));
        let tools = json!([{ "type": "function", "function": { "name": "terminal", "parameters": {} } }]);
        let mut messages = vec![json!({ "role": "system", "content": "Be brief." })];
        let result = json!({ "role": "tool", "tool_call_id": "c0", "content": "café.txt" });
        for message in [json!({ "role": "user", "content": "Which files are here?" }), result] {
            messages.push(message);
            let reply = served
                .post("/v1/chat/completions", json!({ "model": "m", "messages": messages, "tools": tools }));
            messages.push(reply.ok()["choices"][0]["message"].take());
            let feedback = json!({ "id": reply.header("x-clotho-turn"), "rating": "good", "note": "n", "correction": null });
            self.call(("serve", &served), "POST /v1/feedback", feedback);
        }
        self.call(("serve", &served), "GET /health", Value::Null);
        served.stop();
    }

    /// Leaves one group waiting.
    fn queue(&mut self) {
        let api = api(&self.desk, "");
        let group = json!({ "tokens": [[7, 1], [7, 2]], "masks": [[-100, 1], [-100, 2]], "scores": [0, 1] });
        let env = json!({ "max_token_length": 64, "desired_name": "e", "weight": 1, "group_size": 2 });
        for (route, body) in [
            ("GET /reset_data", Value::Null),
            ("POST /register", trainer(2)),
            ("GET /batch", Value::Null),
            ("POST /register-env", env),
            ("POST /scored_data", group.clone()),
            ("POST /scored_data_list", json!([group])),
            ("GET /batch", Value::Null),
            ("GET /status-env", json!({ "env_id": 0 })),
            ("POST /ack", json!({})),
            ("GET /queue", Value::Null),
            ("POST /disconnect-env", json!({ "env_id": 0 })),
        ] {
            self.call(("api", &api), route, body);
        }
        for path in ["", "info", "wandb_info", "status", "latest_example"] {
            self.call(("api", &api), &format!("GET /{path}"), Value::Null);
        }
        api.stop();
    }

    fn serve_a_model(&mut self) {
        let served = Served::start(&self.desk, "--model model");
        let server = ("serve", &served);
        let chat =
            json!({ "messages": [{ "role": "user", "content": "say one" }], "max_tokens": 2, "seed": 1 });
        self.call(server, "POST /v1/chat/completions", chat);
        self.call(server, "POST /v1/completions", json!({ "prompt": "say", "max_tokens": 2, "seed": 1 }));
        self.call(
            server,
            "POST /generate",
            json!({ "input_ids": [14], "sampling_params": { "max_new_tokens": 2 } }),
        );
        for path in ["", "v1/models", "api/v1/healthz", "api/v1/get_server_capabilities"] {
            self.call(server, &format!("GET /{path}"), Value::Null);
        }

        let mut tinker = |route: &str, body| self.call(server, &format!("POST /api/v1/{route}"), body);
        let session = tinker("create_session", json!({}))["session_id"].take();
        let model = json!({ "session_id": session, "model_seq_id": 0, "base_model": "model", "lora_config": { "rank": 2 } });
        let future = tinker("create_model", model);
        let model = tinker("retrieve_future", future)["model_id"].take();
        let future = tinker("save_weights", json!({ "model_id": model, "seq_id": 1, "path": "kept" }));
        let path = tinker("retrieve_future", future)["path"].take();
        tinker("get_info", json!({ "model_id": model }));
        tinker("weights_info", json!({ "tinker_path": path }));
        tinker("session_heartbeat", json!({ "session_id": session }));
        let others = "client/config client/dynamic_config telemetry unload_model load_weights optim_step \
            save_weights_for_sampler save_weights_external create_sampling_session asample forward_backward";
        others.split(' ').for_each(|route| _ = tinker(route, json!({})));
        let run = format!("/{}", model.as_str().unwrap());
        for path in ["", &run, &format!("{run}/checkpoints")] {
            self.call(server, &format!("GET /api/v1/training_runs{path}"), Value::Null);
        }
        served.stop();
    }
}

/// What was begun in a toured home can be taken up again.
pub fn go_on(desk: &Desk) {
    let resumed = desk.run("run resume").ok();
    assert_eq!((&resumed["adapter"], series(&resumed, "step").len()), (&json!("stopped"), 60));
    assert_eq!(desk.run("import one.csv two.csv").ok()["added"], 0);
    assert_eq!(desk.run("list --search cafe").ok()[0]["id"], "1");

    let rows = fs::read(desk.path("data/made/trajectories.jsonl")).unwrap();
    desk.run(&format!("{BATCH} --resume")).ok();
    assert_eq!(fs::read(desk.path("data/made/trajectories.jsonl")).unwrap(), rows);
    assert_eq!(api(desk, "").get("/batch").ok()["batch"][0]["tokens"], json!([[7, 1], [7, 2]]));

    let served = Served::start(desk, "--model model");
    let run = served.get("/api/v1/training_runs").ok()["training_runs"][0]["training_run_id"].take();
    let saved = served.get(&format!("/api/v1/training_runs/{}/checkpoints", run.as_str().unwrap())).ok();
    assert_eq!(saved["checkpoints"][0]["checkpoint_id"], "weights/kept");
    assert_eq!(served.get("/ui/api/evals").ok().as_array().unwrap().len(), 1);

    desk.run("adapter rollback").ok();
    let score = desk.run("eval yes.jsonl --reward exact --model live").ok();
    assert!(score["success"].as_f64() > Some(0.8), "the weights have kept what they learned: {score}");
}
