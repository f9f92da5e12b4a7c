use super::*;

#[test]
fn a_run_learns_and_every_command_reports_the_same_result() {
    let desk = Desk::new();
    let run = desk.train("--steps 12 --patience 12 --name polite").ok();
    let [before, after] = ["before", "after"].map(|when| run[when]["success"].as_f64().unwrap());
    assert!(before < 0.3 && after > 0.9, "{before} -> {after}");
    assert_eq!((&run["steps"], &run["adapter"]), (&json!(12), &json!("polite")));
    assert_eq!(run["adapter_path"], json!(desk.path("home/adapters/polite")));
    assert!(["train_s", "step_s", "peak_mb"].iter().all(|key| run[key].as_f64().unwrap() > 0.0));

    let id = run["run_id"].as_str().unwrap();
    let score = desk.run("eval yes.jsonl --reward exact --model polite --max_tokens 6").ok();
    assert!(["n", "reward", "success", "low", "high"].iter().all(|key| score[key] == run["after"][key]));
    assert_eq!(desk.run(&format!("run results {id}")).ok()["metrics"], run["metrics"]);
    assert_eq!(desk.run("run status").ok()["latest"], run["metrics"][11]);
    assert_eq!(desk.run("run list").ok()[0]["status"], "completed");
    assert_eq!(desk.run("adapter list").ok()[0]["run_id"], id);
    assert_eq!(desk.run("adapter show polite").ok()["rank"], 4);
    for command in ["run list", "run status", "run results", "adapter list", "adapter show polite"] {
        assert!(desk.text(command).contains("polite"), "{command}");
    }
}

#[test]
fn a_step_records_every_metric_and_the_sampler_agrees_with_the_trainer() {
    let run = Desk::new().train("--steps 2 --temperature 0.6 --no-eval").ok();
    let named = "train/loss train/learning_rate reward/mean logprobs/mean logprobs/mean_training logprobs/diff \
        advantages/mean advantages/std train/entropy train/grad_norm tokens/per_second rollouts/truncated groups/dropped";
    for metric in named.split_whitespace() {
        assert!(series(&run, metric)[0].is_some(), "{metric}");
    }
    assert_eq!(series(&run, "logprobs/diff_max")[0], Some(0.0));
    assert_eq!(run["before"], Value::Null);
}

#[test]
fn every_loss_learns() {
    let desk = Desk::new();
    for flags in ["--loss importance-sampling", "--loss cispo", "--kl 0.01", "--truncated penalty"] {
        let run = desk.train(&format!("--steps 12 --patience 12 {flags}")).ok();
        assert!(run["after"]["success"].as_f64().unwrap() > 0.9, "{flags}");
    }
}

#[test]
fn kl_starts_at_zero_from_a_trained_adapter_and_then_grows() {
    let desk = Desk::new();
    desk.train("--steps 2 --name parent").ok();
    let run = desk.train("--steps 2 --model parent --kl 0.1 --name child").ok();
    let kl = series(&run, "train/kl");
    assert!(kl[0] == Some(0.0) && kl[1] > Some(0.0), "{kl:?}");
    assert_eq!(desk.run("adapter show child").ok()["parent"], json!(desk.path("home/adapters/parent")));
    desk.train("--model parent --rank 8").fails(2, &["has rank 4", "--rank"]);
    desk.train("--model parent --alpha 64").fails(2, &["has alpha 8", "--alpha"]);
}

#[test]
fn one_seed_gives_the_same_weights_on_one_thread_or_two() {
    let desk = Desk::new();
    for flags in ["--name one", "--name two --threads 2", "--name other --seed 1"] {
        desk.train(&format!("--steps 3 --no-eval {flags}")).ok();
    }
    assert!(desk.weights("one") == desk.weights("two") && desk.weights("one") != desk.weights("other"));
}

#[test]
fn a_mastered_task_ends_early_as_a_success() {
    let run = Desk::new().train("--steps 500 --refill-rounds 1").ok();
    assert_eq!((&run["mastered"], &run["status"]), (&json!(true), &json!("completed")));
    assert!(run["steps"].as_u64() < run["planned_steps"].as_u64());
}

#[test]
fn a_run_that_learns_all_that_it_can_keeps_its_adapter() {
    let desk = Desk::new();
    let unanswerable = rows("perhaps").replace("say", "please");
    desk.write("yes.jsonl", &(rows("yes") + &unanswerable));
    let outcome = desk.train("--steps 500 --refill-rounds 1 --name partial");
    assert!(outcome.stderr.contains("stopped short of mastery"), "{}", outcome.stderr);
    let run = outcome.ok();
    assert_eq!((&run["mastered"], &run["adapter"]), (&json!(false), &json!("partial")));
}

#[test]
fn a_run_with_nothing_to_learn_stops_within_a_few_steps_and_says_why() {
    let desk = Desk::new();
    desk.train("--max-tokens 1").fails(1, &["nothing to learn", "cut off at 1 tokens", "--max-tokens"]);
    desk.write("never.jsonl", &rows("perhaps"));
    let never = "train grpo never.jsonl --reward exact --config tiny.yaml --max-tokens 60 --refill-rounds 0";
    desk.run(never).fails(1, &["nothing to learn", "same reward"]);
    desk.run(&format!("{never} --steps 1")).fails(1, &["nothing to learn"]);
    let runs = desk.run("run list").ok();
    let ends = Vec::from_iter(runs.as_array().unwrap().iter().map(|run| json!([run["status"], run["step"]])));
    assert_eq!(ends, [1, 3, 3].map(|step| json!(["failed", step])));
    assert_eq!(desk.run("adapter list").ok(), json!([]));
}

#[test]
fn a_nan_stops_the_run_and_never_reaches_a_checkpoint() {
    let desk = Desk::new();
    let failure = desk.train("--lr 1e38 --checkpoint-every 1").fails(1, &["NaN", "--lr", "no checkpoint"]);
    assert!(!desk.path(&format!("home/runs/{}/checkpoints/1", failure["run_id"].as_str().unwrap())).exists());

    // This decay multiplies the weights by a million each step, so they overflow after a few good ones.
    let failure = desk.train("--weight-decay 1e8 --checkpoint-every 1 --keep-equal-groups --patience 99");
    let error = failure.fails(1, &["NaN", "last good checkpoint"])["error"].take();
    let checkpoint = error.as_str().unwrap().rsplit(' ').next().unwrap();
    assert!(
        desk.run(&format!("eval yes.jsonl --reward exact --config tiny.yaml --model {checkpoint}")).ok()["n"]
            != 0
    );
}

#[test]
fn flags_outrank_the_config_file_which_outranks_the_home_and_the_environment() {
    let desk = Desk::new();
    desk.write("home/config.yaml", "\u{feff}steps: 9\r\nrank: 2\r\nseed: 5\r\n");
    let config = desk.train("--steps 1 --no-eval").ok()["config"].take();
    assert_eq!(
        json!([config["steps"], config["rank"], config["seed"], config["group_size"]]),
        json!([1, 4, 5, 8])
    );
}

#[test]
fn doctor_names_the_kernel_path_and_fails_on_a_broken_config() {
    let desk = Desk::new();
    assert!(desk.run("doctor").ok()["checks"][0]["detail"].as_str().unwrap().contains("plain"));
    assert!(!desk.path("home").exists());
    desk.write("home/config.yaml", "steps: many\n");
    let report = desk.run("doctor");
    assert_eq!((report.status, &report.json["ok"]), (1, &json!(false)));
}

#[test]
fn a_preset_yields_to_flags_and_scores_on_the_way_change_no_weight() {
    let desk = Desk::new();
    let flags = "--steps 4 --lr 1e-3 --max-tokens 6 --batch-size 16 --rank 4 --model model";
    let run = desk.train(&format!("--preset standard {flags} --eval-every 2 --name scored")).ok();
    let config = ["group_size", "max_length", "checkpoint_every", "steps"].map(|key| &run["config"][key]);
    assert_eq!(config, [16, 9000, 25, 4]);
    assert_eq!(series(&run, "eval/success")[2..], [None, run["after"]["success"].as_f64()]);
    desk.train(&format!("--group-size 16 {flags} --name plain")).ok();
    assert!(desk.weights("scored") == desk.weights("plain"));
    assert_eq!(desk.train("--preset quick").ok()["planned_steps"], 10);
    desk.train("--preset fast").fails(2, &["standard", "quick"]);
}
