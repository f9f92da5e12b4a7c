//! `env process` and `env evaluate`.

use super::*;
use crate::agents::{calls, runs, says, scripted};
use crate::proxy::upstream::Upstream;

const TASK: &str = "items: [say one, say two]\neval_items: [say three]\nenabled_toolsets: [terminal]\n\
    disabled_toolsets: [process]\nrewards: [{exact: 'yes'}]\ntotal_steps: 3\ngroup_size: 2\n";

impl Desk {
    pub fn lines(&self, name: &str) -> Vec<Value> {
        fs::read_to_string(self.path(name)).unwrap().lines().map(|line| line.parse().unwrap()).collect()
    }

    fn job(&self, command: &str, model: &Upstream) -> Outcome {
        self.write("task.yaml", TASK);
        self.run(&format!(
            "env {command} --env.tokenizer_name model --openai.base_url={} --openai.model_name 7",
            model.url
        ))
    }
}

/// The words that a row is trained on.
fn trained(group: &Value, row: usize) -> Vec<&'static str> {
    let [tokens, masks] = ["tokens", "masks"].map(|key| group[key][row].as_array().unwrap());
    assert!(
        tokens.len() == masks.len()
            && tokens.iter().zip(masks).all(|(token, mask)| mask == -100 || mask == token)
    );
    masks.iter().filter_map(Value::as_u64).filter(|id| *id > 0).map(|id| WORDS[id as usize]).collect()
}

#[test]
fn text_from_an_endpoint_is_tokenised_masked_and_marked() {
    let (desk, model) = (Desk::new(), scripted(vec![calls(&[runs("printf 'bl%s' 'ue <b>'")]), says("yes")]));
    let flags = r#"--openai.api_key k --env.extra_body {"top_k":5} --env.max_token_length 99 --slurm false"#;
    let done = desk.job(&format!("process task.yaml {flags}"), &model).ok();
    assert_eq!(json!([done["path"], done["groups"], done["reward"]]), json!(["data/task.jsonl", 3, 1.0]));
    let groups = desk.lines("data/task.jsonl");
    let asked = Vec::from_iter(groups.iter().map(|group| &group["messages"][1][0]["content"]));
    assert_eq!(asked, ["say one", "say two", "say one"]);
    let group = &groups[0];
    assert_eq!(
        json!([group["scores"], group["retokenized"], group["inference_logprobs"]]),
        json!([[1.0, 1.0], true, null])
    );
    assert!(group.as_object().unwrap().contains_key("overrides"));
    let words = trained(group, 0);
    assert!(
        words.ends_with(&["<end>", "yes", "<end>"]) && !words.contains(&"say") && !words.contains(&"blue"),
        "{words:?}"
    );
    assert!(fs::read_to_string(desk.path("data/task.html")).unwrap().contains("blue &lt;b&gt;"));

    let body: Value = serde_json::from_slice(&model.seen()[0].body).unwrap();
    assert_eq!(json!([body["model"], body["top_k"], body["max_tokens"]]), json!(["7", 5, 99]));
    assert_eq!(desk.job("process task.yaml", &model).ok()["path"], "data/task_1.jsonl");
    desk.job("process task.yaml --env.ensure_scores_are_not_same True", &model)
        .fails(1, &["3 groups had equal scores"]);
}

#[test]
fn a_local_model_gives_its_own_tokens_and_log_probs() {
    let desk = Desk::new();
    desk.write("job.yaml", "env: {total_steps: 9, group_size: 3, include_messages: false}\nslurm: false\n");
    desk.run("env process yes.jsonl --reward exact --model model --max-tokens 4 --config job.yaml --env.total_steps 1").ok();
    let [group] = &desk.lines("data/yes.jsonl")[..] else { panic!("a flag outranks the file") };
    assert_eq!(
        json!([group["retokenized"], group["messages"], group["scores"].as_array().unwrap().len()]),
        json!([false, null, 3])
    );
    let [masks, logprobs] = ["masks", "inference_logprobs"].map(|key| group[key][0].as_array().unwrap());
    assert!(masks.iter().zip(logprobs).all(|(mask, logprob)| (mask == -100) == (logprob == 1.0)));
}

#[test]
fn evaluation_runs_the_whole_loop_and_writes_the_contracts_files_with_no_secret_and_no_run() {
    let secret = format!("sk-proj-{}", "a1B2c3D4".repeat(6));
    let (desk, model) = (Desk::new(), scripted(vec![calls(&[runs(&format!("echo {secret}"))]), says("yes")]));
    let done =
        desk.job("evaluate task.yaml --env.data_dir_to_save_evals out --openai.api_key mellon", &model).ok();
    assert_eq!(json!([done["success"], done["metrics"]["eval/agent/tool_calls"]]), json!([1.0, 1.0]));
    let read = |name| fs::read_to_string(desk.path(name)).unwrap();
    let report: Value = read("out/metrics.json").parse().unwrap();
    assert_eq!(report["results"], json!({ "atropos|task_eval|0": done["metrics"], "all": done["metrics"] }));
    assert!(report["config_general"]["total_evaluation_time_seconds"].is_string());
    assert_eq!(desk.lines("out/samples.jsonl")[0]["messages"].as_array().unwrap().len(), 4);
    desk.job("process task.yaml", &model).ok();
    assert_eq!(trained(&desk.lines("data/task.jsonl")[0], 0), ["yes", "<end>"]);
    let all = ["out/evaluate_config.yaml", "out/samples.jsonl", "data/task.jsonl", "data/task.html"]
        .map(read)
        .concat();
    assert!(all.contains("total_steps: 3") && !all.contains("mellon") && !all.contains(&secret));
    assert!(!desk.path("home/runs").exists());
}

#[test]
fn bad_flags_exit_2_and_a_refusing_endpoint_exits_1_with_nothing_written() {
    let (desk, model) = (
        Desk::new(),
        Upstream::start(|_, wire| wire.json(400, json!({ "error": { "message": "not today" } }))),
    );
    for command in ["process", "evaluate"] {
        desk.job(&format!("{command} task.yaml"), &model).fails(1, &["not today"]);
        desk.job(&format!("{command} task.yaml --env.group_sise 2"), &model)
            .fails(2, &["did you mean `group_size`"]);
        desk.job(&format!("{command} task.yaml --openai.model x"), &model).fails(2, &["no --openai.model"]);
        desk.run(&format!("env {command} task.yaml")).fails(2, &["no model is named"]);
    }
    desk.run(&format!("env process task.yaml --openai.base_url {}", model.url))
        .fails(2, &["--env.tokenizer_name"]);
    assert!(!desk.path("data").exists());
}

#[test]
fn vllm_and_sglang_give_the_ids_and_logprobs_that_the_local_model_would() {
    let desk = Desk::new();
    let served = crate::proxy::Served::start(&desk, "--model model");
    let process = |name: &str, server: &str| {
        let flags =
            format!("--env.total_steps 3 --max-tokens 6 --env.data_path_to_save_groups {name} {server}");
        desk.run(&format!("env process yes.jsonl --reward exact {flags}"))
    };
    let at = |kind: &str| {
        format!("--openai.base_url {}/v1 --openai.model_name model --openai.server_type {kind}", served.url)
    };
    let rows = |name: &str, server: &str| {
        process(name, server).ok();
        Vec::from_iter(
            desk.lines(name)
                .iter()
                .map(|it| json!([it["tokens"], it["masks"], it["inference_logprobs"], it["retokenized"]])),
        )
    };
    let greedy = "--env.agent_temperature 0";
    let local = rows("local.jsonl", &format!("--model model {greedy}"));
    assert!(local[0][2].is_array() && local[0][3] == false);
    for kind in ["vllm", "sglang"] {
        assert_eq!(rows(&format!("{kind}.jsonl"), &format!("{} {greedy}", at(kind))), local, "{kind}");
    }
    process("none.jsonl", &at("tgi")).fails(2, &["use openai, vllm or sglang"]);
}
