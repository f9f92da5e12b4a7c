//! `train grpo --api`, fed by `env serve` or by hand.

use super::*;

/// The tiny template's prompt for `say one`.
const PROMPT: [u32; 7] = [1, 4, 14, 11, 2, 1, 5];

/// Two groups of two. The mean reward is the step's number, so the metrics show which batch each step had.
pub fn send_batch(api: &Served, step: usize) {
    for word in [6 + step % 8, 7 + step % 5] {
        let group = json!({
            "tokens": [[1, 5, word, 2], [1, 5, 15, 2]], "masks": [[-100, -100, word, 2], [-100, -100, 15, 2]],
            "scores": [step as f64 + 0.5, step as f64 - 0.5],
        });
        api.post("/scored_data", group).ok();
    }
}

/// Returns once the policy is served.
fn start_run(desk: &Desk, api: &Served, flags: &str) -> Job {
    let job = Job::start(desk, &format!("train grpo --api {} --config tiny.yaml --port 0 {flags}", api.url));
    job.says("Ctrl-C stops it");
    job
}

fn serve_env(desk: &Desk, api: &Served, policy: &str, flags: &str) -> Job {
    let server = format!("--openai.base_url {policy}/v1 --openai.model_name model");
    let env = "yes.jsonl --reward exact --max-tokens 6 --env.group_size 8";
    Job::start(desk, &format!("env serve {env} --api {} {server} {flags}", api.url))
}

#[test]
fn env_serve_teaches_a_run_through_the_api_and_both_end() {
    let desk = Desk::new();
    let api = api(&desk, "");
    let run = start_run(&desk, &api, "--steps 25 --eval-data yes.jsonl --reward exact");
    let env = serve_env(&desk, &api, &run.policy(), "--env.steps_per_eval 10");
    let (run, env) = (run.finish().ok(), env.finish().ok());
    let success = |score: &Value| score["success"].as_f64().unwrap();
    assert!(success(&run["before"]) < 0.5 && success(&run["after"]) > 0.9, "{run}");
    assert_eq!(json!([env["name"], env["evaluations"][0][0].as_u64().unwrap() / 10]), json!(["yes_0", 1]));
    assert!(series(&run, "policy/staleness_max").iter().all(|age| age.unwrap() <= 3.0));
    assert!(
        env["retokenized"] == 0
            && series(&run, "logprobs/diff_max").into_iter().flatten().next().unwrap() < 1e-5,
        "{env}"
    );
    assert_eq!(api.queue()["environments"][0]["status"], "disconnected");
    assert_eq!(api.queue()["lent"], 0);
}

#[test]
fn env_serve_joins_anew_when_a_run_takes_the_place_of_a_dead_one() {
    let desk = Desk::new();
    let api = api(&desk, "");
    let mut dead = start_run(&desk, &api, "--steps 9 --batch-size 4 --checkpoint-every 2");
    (1..=3).for_each(|step| send_batch(&api, step));
    dead.says("step 3/");
    dead.kill();
    let applicant = json!({ "max_token_length": 8, "desired_name": "late", "weight": 0, "group_size": 2 });
    assert_eq!(api.post("/register-env", applicant).ok()["starting_step"], 2, "where it has a checkpoint");

    let line = "env serve yes.jsonl --reward exact --model model --env.max_token_length 6 --env.group_size 4";
    let env = Job::start(&desk, &format!("{line} --api {}", api.url));
    eventually(|| api.queue()["queued"] != 0);
    let run = start_run(&desk, &api, "--steps 12 --batch-size 32");
    assert_eq!(json!([run.finish().ok()["steps"], env.finish().ok()["step"]]), json!([12, 12]));
}

#[test]
fn weights_set_each_environments_share_of_the_batches() {
    let desk = Desk::new();
    let (api, port) = (api(&desk, ""), free_port());
    let envs = [("heavy", 3), ("light", 1)].map(|(name, weight)| {
        let flags = format!("--env.wandb_name {name} --env.inference_weight {weight}");
        serve_env(&desk, &api, &format!("http://127.0.0.1:{port}"), &flags)
    });
    envs.iter().for_each(|env| _ = env.says("Waiting for a trainer"));
    let run = format!("train grpo --config tiny.yaml --port {port} --steps 30 --lr 1e-4");
    let run = Outcome::of(desk.command(&run).env("RL_API_URL", &api.url)).ok();
    envs.into_iter().for_each(|env| _ = env.finish().ok());
    let share = series(&run, "env/light_0/share")[10..].iter().flatten().sum::<f64>() / 20.0;
    assert!((0.15..=0.35).contains(&share), "{share}");
}

#[test]
fn kills_of_the_api_and_the_trainer_leave_the_weights_of_a_straight_run() {
    let desk = Desk::new();
    let flags = "--steps 12 --batch-size 4 --checkpoint-every 4 --name";
    let mut served = api(&desk, "");
    let straight = start_run(&desk, &served, &format!("{flags} straight"));
    (1..=12).for_each(|step| send_batch(&served, step));
    straight.finish().ok();

    let port = format!("--port {}", served.url.rsplit(':').next().unwrap());
    let mut run = start_run(&desk, &served, &format!("{flags} killed"));
    (1..=7).for_each(|step| send_batch(&served, step));
    run.says("step 7/");
    run.kill();
    send_batch(&served, 8);
    served.kill();
    served = api(&desk, &port);
    assert_eq!(json!([served.queue()["lent"], served.queue()["queued"]]), json!([6, 2]));

    let resumed = Job::start(&desk, "run resume");
    send_batch(&served, 9);
    resumed.says("step 9/");
    served.kill();
    resumed.says("cannot reach the API");
    served = api(&desk, &port);
    (10..=12).for_each(|step| send_batch(&served, step));
    let rewards = series(&resumed.finish().ok(), "reward/mean");
    assert!(rewards.into_iter().eq((1..=12).map(|step| Some(f64::from(step)))));
    assert!(desk.weights("killed") == desk.weights("straight"));
}

#[test]
fn every_route_answers_from_the_current_weights_at_the_temperature_that_training_then_uses() {
    let desk = Desk::new();
    let api = api(&desk, "");
    let run = start_run(&desk, &api, "--steps 2 --batch-size 16");
    let post = |path: &str, body: Value| run.ask(path, body);
    let options =
        json!({ "n": 16, "max_new_tokens": 3, "temperature": 0.6, "stop": [7], "sampling_seed": 1 });
    let sglang = post("/generate", json!({ "input_ids": PROMPT, "sampling_params": options })).ok();
    let vllm = with(options, json!({ "prompt": { "prompt_token_ids": PROMPT }, "logprobs": 0 }));
    let vllm = post("/generate", vllm).ok();
    let (mut tokens, mut masks, mut logprobs, mut endings) = (vec![], vec![], vec![], vec![]);
    for (nth, reply) in sglang.as_array().unwrap().iter().enumerate() {
        let drawn = reply["meta_info"]["output_token_logprobs"].as_array().unwrap();
        let ending = &reply["meta_info"]["finish_reason"]["type"];
        let in_vllms_form = drawn.iter().map(|it| json!([{ it[1].to_string(): it[0] }]));
        assert_eq!(
            (&vllm["logprobs"][nth], &vllm["finish_reasons"][nth]),
            (&in_vllms_form.collect(), ending)
        );
        let last = drawn.last().unwrap()[1].as_u64().unwrap();
        assert_eq!(ending == "stop", [2, 7].contains(&last));
        let row = |prompt: [Value; 7], at: usize| {
            Vec::from_iter(prompt.into_iter().chain(drawn.iter().map(|it| it[at].clone())))
        };
        tokens.push(row(PROMPT.map(Value::from), 1));
        masks.push(row([-100; 7].map(Value::from), 1));
        logprobs.push(row([1.0; 7].map(Value::from), 0));
        endings.push(ending.clone());
    }
    assert!(endings.contains(&json!("stop")) && endings.contains(&json!("length")));

    let scored =
        || post("/logprobs", json!({ "input_ids": PROMPT, "return_text": true })).ok()["logprobs"].take();
    let (before, prompt) = (
        scored(),
        json!({ "prompt": { "prompt_token_ids": PROMPT }, "prompt_logprobs": 1, "temperature": 0 }),
    );
    assert_eq!(before[0], json!({ "token_id": 1, "logprob": 0.0, "token": "<turn>" }));
    assert_eq!(post("/generate", prompt).ok()["prompt_logprobs"][2], json!({ "14": before[2]["logprob"] }));
    let chat = json!({ "messages": [{ "role": "user", "content": "say one" }], "n": 16, "seed": 1, "stop": ["yes", 2] });
    let chat = post("/v1/chat/completions", chat).ok()["choices"].to_string();
    assert!(!chat.contains("yes") && chat.matches("finish_reason").count() == 16, "{chat}");
    assert_eq!(
        post("/v1/completions", json!({ "prompt": "say", "max_tokens": 1 })).ok()["usage"]["completion_tokens"],
        1
    );

    post("/generate", json!({ "input_ids": [99] })).fails(400, "token 99 is outside");
    post("/generate", json!({ "input_ids": vec![6; 600] })).fails(400, "maximum context length");
    post("/generate", json!({ "input_ids": [6], "sampling_params": { "top_p": 0.9 } }))
        .fails(400, "--ignore-top-p");
    post("/logprobs", json!({ "text": "" })).fails(400, "nothing to score");

    let scores = Vec::from_iter((0..16).map(|nth| nth % 2));
    let group = json!({ "tokens": tokens, "masks": masks, "inference_logprobs": logprobs, "scores": scores });
    api.post("/scored_data", group.clone()).ok();
    run.says("step 1/");
    assert_ne!(scored(), before);
    api.post("/scored_data", group).ok();
    let gaps = series(&run.finish().ok(), "logprobs/diff_max");
    assert!(gaps[0].unwrap() < 1e-5 && gaps[1].unwrap() > 1e-3, "{gaps:?}");
}

#[test]
fn a_run_that_gets_no_groups_ends_with_the_reason_and_a_checkpoint() {
    let desk = Desk::new();
    let api = api(&desk, "");
    api.post("/register", trainer(4)).ok();
    send_batch(&api, 1);
    api.post("/scored_data", json!({ "tokens": [[1, 6]], "masks": [[-100, 6]], "scores": [1] })).ok();
    let train =
        |flags: &str| desk.run(&format!("train grpo --config tiny.yaml --port 0 --idle-timeout 0.3 {flags}"));
    let reasons =
        ["no group has come", "1 of a batch's 4 sequences", "no environment is connected", "from step 1"];
    train(&format!("--api {} --batch-size 4", api.url)).fails(1, &reasons);

    let guarded = super::api(&desk, "--queue other --token open-sesame");
    train(&format!("--api {}", guarded.url)).fails(1, &["401", "CLOTHO_TOKEN"]);
    train(&format!("--api http://127.0.0.1:{}", free_port()))
        .fails(1, &["cannot reach the API", "`clotho api`"]);
    train("--api localhost").fails(2, &["not an HTTP URL"]);
    train("").fails(2, &["name an environment", "RL_API_URL"]);
    train("tickets").fails(2, &["`tickets` is neither"]);
    assert_eq!(desk.run("run list").ok().as_array().unwrap().len(), 1);
    train(&format!("--api {}/open-sesame", guarded.url)).fails(1, &["no group has come"]);
    assert!(!desk.text("run results --json").contains("open-sesame"));
}

#[test]
fn groups_of_another_tokenizer_are_no_success() {
    let desk = Desk::new();
    let api = api(&desk, "");
    let run = start_run(&desk, &api, "--steps 1 --batch-size 2");
    api.post(
        "/scored_data",
        json!({ "tokens": [[1, 99], [1, 6]], "masks": [[-100, 99], [-100, 6]], "scores": [1, 0] }),
    )
    .ok();
    run.finish().fails(1, &["no group could be used", "no token 99"]);
}

#[test]
fn a_file_of_tinker_atropos_is_read_unchanged_and_flags_outrank_it() {
    let desk = Desk::new();
    let (api, port) = (api(&desk, ""), free_port());
    let yaml = format!(
        "env:\n  tokenizer_name: model\n  group_size: 2\n  batch_size: 4\n  total_steps: 7\n  max_token_length: 5\n  \
         use_wandb: false\n  max_num_workers: 24\n  rollout_server_url: {}\n\
         openai:\n  - model_name: model\n    base_url: http://127.0.0.1:{port}/v1\n    api_key: mellon\n    weight: 1.0\n\
         tinker:\n  lora_rank: 4\n  learning_rate: 4e-3\n  max_token_trainer_length: 48\n  checkpoint_dir: ./temp/\n  \
         save_checkpoint_interval: 0\n  wandb_project: mine\n  wandb_group: null\n  wandb_run_name: run\n\
         slurm: false\ntesting: false\n",
        api.url
    );
    desk.write("recipe.yaml", &yaml);
    let run = Job::start(&desk, "train grpo --config recipe.yaml --num-steps 2 --keep-equal-groups");
    run.says("Ctrl-C stops it");
    assert_eq!(api.get("/info").ok(), json!({ "batch_size": 4, "max_token_len": 48 }));
    assert_eq!(api.get("/wandb_info").ok()["project"], "mine");
    send_batch(&api, 1);
    run.says("step 1/");
    let env = desk.run("env serve yes.jsonl --reward exact --config recipe.yaml").ok();
    let run = run.finish().ok();
    let config =
        ["rank", "lr", "steps", "max_tokens", "loss", "wandb", "wandb_name"].map(|key| &run["config"][key]);
    assert_eq!(json!(config), json!([4, 4e-3, 2, 5, "importance-sampling", false, "run"]));
    assert!(env["step"] == 2 && !run.to_string().contains("mellon"));
}

#[test]
fn an_atroposlib_file_is_listed_and_sent_to_the_command_that_can_run_it() {
    let desk = Desk::new();
    desk.write(
        "quiz.py",
        "\"\"\"A quiz.\"\"\"\nfrom atroposlib.envs.base import BaseEnv\nclass Quiz(BaseEnv): ...\n",
    );
    let listed = desk.run("env list").ok().as_array().unwrap().last().unwrap().clone();
    assert_eq!(
        json!([listed["name"], listed["kind"], listed["description"]]),
        json!(["quiz.py", "atropos", "A quiz."])
    );
    desk.run("eval quiz.py").fails(2, &["an atroposlib environment", "clotho train grpo"]);
    desk.run("train grpo quiz.py --python ./nowhere").fails(2, &["cannot run", "--python"]);
    assert!(!desk.path("home/runs").exists());
}
