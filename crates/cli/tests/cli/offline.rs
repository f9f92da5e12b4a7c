//! `train sft`, `train dpo` and `train kto`.

mod data;

use super::*;
use crate::resuming::{signal, start_run};

impl Desk {
    pub fn learn(&self, line: &str) -> Outcome {
        self.run(&format!("train {line} --config tiny.yaml"))
    }

    pub fn write_rows(&self, name: &str, rows: impl IntoIterator<Item = Value>) {
        self.write(name, &String::from_iter(rows.into_iter().map(|row| format!("{row}\n"))));
    }

    /// With pairs and labelled rows that, like `yes.jsonl`, favour `yes`.
    pub fn with_feedback() -> Self {
        let desk = Self::new();
        desk.write_rows(
            "pairs.jsonl",
            prompts().map(|it| json!({ "prompt": it, "chosen": "yes", "rejected": "no" })),
        );
        let rated = prompts().zip([true, false].into_iter().cycle());
        desk.write_rows(
            "rated.jsonl",
            rated.map(|(it, good)| labelled(&it, if good { "yes" } else { "no" }, good)),
        );
        desk
    }
}

pub fn prompts() -> impl Iterator<Item = String> {
    WORDS[6..].iter().flat_map(|a| WORDS[6..].iter().map(move |b| format!("say {a} {b}")))
}

pub fn labelled(prompt: &str, completion: &str, label: bool) -> Value {
    json!({ "prompt": prompt, "completion": completion, "label": label })
}

#[test]
fn each_method_learns_from_a_file_without_writing_to_the_store() {
    let desk = Desk::with_feedback();
    for (method, file) in [("sft", "yes"), ("dpo", "pairs"), ("kto", "rated")] {
        let run = desk.learn(&format!("{method} --data {file}.jsonl --epochs 2 --name {method}")).ok();
        let [before, after] = ["before", "after"].map(|when| run[when]["success"].as_f64().unwrap());
        assert!(before < 0.3 && after > 0.9, "{method}: {before} -> {after}");
        assert!(run["after"]["nll"].as_f64() < run["before"]["nll"].as_f64());
        let steps = 2 * run["data"]["examples"].as_u64().unwrap().div_ceil(8);
        assert_eq!(json!([run["steps"], run["planned_steps"], run["method"]]), json!([steps, steps, method]));
        assert_eq!(series(&run, "train/epoch").last(), Some(&Some(2.0)));
        assert!(desk.text("run results").contains("loss │"));
    }
    assert!(!desk.path("home/clotho.db").exists());

    let score = desk.run("eval yes.jsonl --reward exact --model sft --max-tokens 6").ok();
    let after = desk.run("adapter show sft").ok()["after"].take();
    assert!(["n", "success"].iter().all(|key| score[key] == after[key]), "`eval` holds out the same rows");
}

#[test]
fn from_a_trained_adapter_dpo_starts_at_ln_2_and_kto_at_a_half() {
    let desk = Desk::with_feedback();
    desk.learn("sft --data yes.jsonl --steps 2 --no-eval --name parent").ok();
    let flags = "--model parent --steps 2 --batch-size 100 --sft-weight 0 --no-eval";
    for (line, start) in [("dpo --data pairs.jsonl", 2f64.ln()), ("kto --data rated.jsonl", 0.5)] {
        let loss = series(&desk.learn(&format!("{line} {flags}")).ok(), "train/loss");
        assert!((loss[0].unwrap() - start).abs() < 1e-5 && loss[1] < loss[0], "{line}: {loss:?}");
    }
}

#[test]
fn the_store_teaches_and_the_adapter_names_the_ratings_that_it_learned_from() {
    let desk = Desk::new();
    desk.write_rows("chats.jsonl", prompts().take(4).map(|it| json!({ "prompt": it, "completion": "no" })));
    desk.run("import chats.jsonl").ok();
    let rate = |line: &str| desk.run(&format!("rate {line}")).ok()["id"].take();
    let [good, corrected, bad] = ["1 good", "2 bad --correction yes", "3 bad"].map(rate);
    for (method, examples, ratings, trajectories) in [
        ("sft", 2, json!([good, corrected]), json!(["1", "2"])),
        ("dpo", 1, json!([corrected]), json!(["2"])),
        ("kto", 4, json!([good, corrected, bad]), json!(["1", "2", "3"])),
    ] {
        let outcome = desk.learn(&format!("{method} --name {method}"));
        assert!(
            outcome.stderr.contains("1 unrated") && outcome.stderr.contains("no scores"),
            "{}",
            outcome.stderr
        );
        assert_eq!(outcome.ok()["data"]["examples"], examples, "{method}");
        let learned = desk.run(&format!("adapter show {method}")).ok()["learned_from"].take();
        assert_eq!(learned, json!({ "ratings": ratings, "trajectories": trajectories }));
    }
    assert!(desk.text("adapter show kto").contains("3 ratings in 3 trajectories"));
}

#[test]
fn records_from_before_these_methods_still_read() {
    let desk = Desk::new();
    let id = desk.train("--steps 1 --name old").ok()["run_id"].take();
    let run = format!("runs/{}/run.json", id.as_str().unwrap());
    for (file, settings) in [("adapters/old/clotho.json", "config"), (&run, "settings")] {
        let file = format!("home/{file}");
        let mut record: Value = serde_json::from_slice(&fs::read(desk.path(&file)).unwrap()).unwrap();
        let added = ["learned_from", "lineage", "as_of", "data", "epochs", "trim", "beta", "sft_weight"];
        record[settings].as_object_mut().unwrap().retain(|key, _| !added[4..].contains(&key.as_str()));
        record.as_object_mut().unwrap().retain(|key, _| !added.contains(&key.as_str()));
        desk.write(&file, &record.to_string());
    }
    assert_eq!(desk.run("adapter show old").ok()["learned_from"]["ratings"], json!([]));
    assert_eq!(desk.run("run status").ok()["run_id"], id);
}

#[test]
fn a_killed_run_resumes_to_the_weights_of_a_straight_one_though_ratings_have_arrived() {
    let desk = Desk::with_feedback();
    desk.run("import rated.jsonl").ok();
    let line = "kto --epochs 3 --batch-size 3 --checkpoint-every 4 --lr 1e-4";
    let straight = desk.learn(&format!("{line} --name straight")).ok();
    let mut child = start_run(&desk, &format!("train {line} --config tiny.yaml --name killed"));
    signal(&child, "KILL");
    child.wait().unwrap();
    assert_eq!(desk.run("run status").ok()["status"], "crashed");
    desk.run("rate 1 bad --correction red").ok();

    let resumed = desk.run("run resume --threads 2").ok();
    assert!(desk.weights("killed") == desk.weights("straight"));
    assert_eq!(series(&resumed, "train/loss"), series(&straight, "train/loss"));
}

#[test]
fn steps_and_epochs_yield_to_the_stronger_source() {
    let desk = Desk::new();
    desk.write("home/config.yaml", "steps: 3\n");
    let steps = |flags| {
        desk.learn(&format!("sft --data yes.jsonl --no-eval --batch-size 50 {flags}")).ok()["steps"].take()
    };
    assert_eq!([steps(""), steps("--epochs 2")], [3, 4]);
    desk.learn("sft --data yes.jsonl --epochs 0").fails(2, &["--epochs is 0"]);
    desk.learn("dpo --data yes.jsonl --beta 0").fails(2, &["--beta", "above 0"]);
}
