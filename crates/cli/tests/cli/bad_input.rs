use super::*;

#[test]
fn a_bad_setting_is_named_with_its_cure_and_nothing_is_written() {
    let desk = Desk::new();
    for (flags, phrases) in [
        ("--group-size 1", &["--group-size is 1", "at least 2"][..]),
        ("--batch-size 20", &["groups of 8", "--batch-size 24"]),
        ("--temperature 0", &["--temperature", "above 0"]),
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
