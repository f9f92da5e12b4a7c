use super::*;

#[test]
fn a_bad_setting_is_named_with_its_cure_and_nothing_is_written() {
    let desk = Desk::new();
    for (flags, phrases) in [
        ("--group-size 1", &["--group-size is 1", "at least 2"][..]),
        ("--batch-size 20", &["groups of 8", "--batch-size 24"]),
        ("--temperature 0", &["--temperature", "at least 0.001"]),
        ("--lr -1", &["--lr", "above 0"]),
        ("--lr nan", &["--lr", "expected a number"]),
        ("--steps 0", &["--steps is 0"]),
        ("--loss hinge", &["hinge", "cispo"]),
        ("--kernels quantum", &["quantum", "plain"]),
        ("--name ../up", &["--name", "letters"]),
        ("--name live", &["--name"]),
        ("--model nowhere", &["`nowhere` is not a model", "adapter list"]),
        ("--model some/one", &["not in the cache", "HF_HUB_OFFLINE"]),
        ("--max-memory 0.01", &["GB of memory", "--max-tokens"]),
        ("--rank 1000000 --max-memory 8", &["GB of memory", "--rank"]),
        ("--max-tokens 600", &["yes.jsonl:", "context of 512", "--max-tokens"]),
    ] {
        desk.train(flags).fails(2, phrases);
    }
    for (config, phrases) in [
        ("group_size: 1", &["tiny.yaml: group_size is 1", "at least 2"][..]),
        ("stpes: 3", &["tiny.yaml: stpes", "`steps`"]),
        ("steps: [", &["tiny.yaml", "not valid YAML"]),
    ] {
        desk.write("tiny.yaml", config);
        desk.train("").fails(2, phrases);
    }
    assert!(!desk.path("home").exists());
}

#[test]
fn an_unsupported_or_truncated_model_is_refused() {
    let desk = Desk::new();
    let weights = fs::File::options().write(true).open(desk.path("model/model.safetensors")).unwrap();
    weights.set_len(weights.metadata().unwrap().len() - 100).unwrap();
    desk.train("").fails(2, &["model.safetensors", "truncated", "download or copy it again"]);
    desk.write("model/config.json", r#"{"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"]}"#);
    desk.train("").fails(2, &["GPT2LMHeadModel", "Llama, Qwen2 or Qwen3"]);
    assert!(!desk.path("home").exists());
}

#[test]
fn bad_rows_and_long_prompts_are_named_and_skipped_or_under_strict_refused() {
    let desk = Desk::new();
    let long = json!({ "prompt": "please ".repeat(600), "answer": "yes" });
    desk.write("yes.jsonl", &format!("{}{{\"prompt\": \n{long}\n", rows("yes")));
    let named = ["yes.jsonl:101", "yes.jsonl:102", "context of 512"];
    desk.train("--strict").fails(2, &named);
    assert!(!desk.path("home").exists());

    let outcome = desk.train("--steps 1");
    assert!(named.iter().all(|phrase| outcome.stderr.contains(phrase)), "{}", outcome.stderr);
    assert_eq!(outcome.ok()["skipped"], 2);
}

#[test]
fn a_model_that_cannot_work_is_refused_before_a_run_exists() {
    let desk = Desk::new();
    let mut weights = fs::read(desk.path("model/model.safetensors")).unwrap();
    let last = weights.len() - 2;
    weights[last..].fill(0xff);
    fs::write(desk.path("model/model.safetensors"), weights).unwrap();
    desk.train("").fails(2, &["NaN", "damaged"]);

    let config = fs::read_to_string(desk.path("model/config.json")).unwrap();
    let mut config: Value = serde_json::from_str(&config).unwrap();
    config["vocab_size"] = json!(8);
    desk.write("model/config.json", &config.to_string());
    desk.train("").fails(2, &["has no token", "tokenizer.json"]);
    assert!(!desk.path("home").exists());
}

#[test]
fn an_adapter_is_not_scored_on_rows_that_it_was_trained_on() {
    let desk = Desk::new();
    desk.write("test.jsonl", r#"{"prompt": "please", "answer": "yes"}"#);
    desk.train("--steps 1 --eval-data test.jsonl --name keen").ok();
    let eval = "eval yes.jsonl --reward exact --model keen";
    desk.run(eval).fails(2, &["trained on all of yes.jsonl", "test.jsonl"]);
    assert_eq!(desk.run(&format!("{eval} --eval-data test.jsonl")).ok()["n"], 1);
}

#[test]
fn an_existing_adapter_is_never_replaced() {
    let desk = Desk::new();
    desk.train("--steps 1 --name mine").ok();
    let weights = desk.weights("mine");
    desk.train("--steps 2 --name mine").fails(2, &["already exists", "--name"]);
    assert!(desk.weights("mine") == weights);
}

#[test]
fn an_unknown_run_or_adapter_points_to_the_list() {
    let desk = Desk::new();
    desk.run("run status").fails(2, &["no runs yet"]);
    desk.run("run results ..").fails(2, &["clotho run list"]);
    desk.run("adapter show ..").fails(2, &["clotho adapter list"]);
}
