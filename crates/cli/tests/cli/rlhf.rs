//! Reward models and PPO.

use super::*;
use crate::offline::{labelled, prompts};
use crate::resuming::{signal, start_run};

const PPO: &str = "ppo --data prompts.jsonl --reward model:taste";

impl Desk {
    /// With prompts that have no answers, and `taste`, a reward model that likes `yes`. It must have seen every
    /// other word lose, or a policy may find one that it likes better.
    fn with_taste() -> Self {
        let desk = Self::with_feedback();
        desk.write_rows("prompts.jsonl", prompts().map(|it| json!({ "prompt": it })));
        let others = WORDS[3..].iter().filter(|&&word| word != "yes").cycle();
        desk.write_rows(
            "taste.jsonl",
            prompts()
                .zip(others)
                .map(|(it, other)| json!({ "prompt": it, "chosen": "yes", "rejected": other })),
        );
        desk.learn("reward --data taste.jsonl --epochs 6 --no-eval --name taste").ok();
        desk
    }

    fn exact_match(&self, model: &str) -> f64 {
        let score = self.run(&format!("eval yes.jsonl --reward exact --model {model} --max-tokens 6")).ok();
        score["success"].as_f64().unwrap()
    }

    fn learned_from(&self, adapter: &str) -> Value {
        self.run(&format!("adapter show {adapter}")).ok()["learned_from"].take()
    }
}

#[test]
fn a_reward_model_learns_either_side_of_pairs_or_labels_and_reports_its_held_out_accuracy() {
    let desk = Desk::with_feedback();
    desk.write_rows(
        "flipped.jsonl",
        prompts().map(|it| json!({ "prompt": it, "chosen": "no", "rejected": "yes" })),
    );
    for (file, kind) in [("pairs", "pairs"), ("flipped", "pairs"), ("rated", "labels")] {
        let run = desk.learn(&format!("reward --data {file}.jsonl --epochs 4")).ok();
        let after = &run["after"];
        assert!(after["success"] == 1.0 && after["reward"].as_f64() > Some(0.7), "{file}: {after}");
        assert_eq!(after["details"][format!("{kind}/n")].as_f64(), run["data"]["held_out"].as_f64());
        assert!(desk.text("run results").contains(&format!("right on 100.0% of {} {kind}", after["n"])));
    }
}

#[test]
fn ppo_and_grpo_raise_true_exact_match_against_a_reward_model_alone() {
    let desk = Desk::with_taste();
    assert!(desk.exact_match("model") < 0.3);
    for method in ["ppo", "grpo"] {
        // At the desk's rate of 1e-2, PPO settles on a wrong reply for some seeds.
        let gently = "--steps 40 --lr 3e-3 --batch-size 64";
        let line = format!("{method} prompts.jsonl --reward model:taste {gently} --name {method}");
        let run = desk.learn(&line).ok();
        assert!(desk.exact_match(method) > 0.9, "{method}: {}", run["examples_after"]);
        let score = desk
            .run(&format!("eval prompts.jsonl --reward model:taste --model {method} --max-tokens 6"))
            .ok();
        assert_eq!(score["reward"], run["after"]["reward"]);
        assert!(score["reward"].as_f64() > run["before"]["reward"].as_f64());
    }
}

#[test]
fn a_reply_scores_the_same_alone_and_among_longer_and_shorter_ones() {
    let desk = Desk::with_taste();
    let rows =
        ["say", "say one two three red blue one two three", "say no no"].map(|it| json!({ "prompt": it }));
    let total = |rows: &[Value]| {
        desk.write_rows("some.jsonl", rows.iter().cloned());
        let line =
            "eval prompts.jsonl --eval-data some.jsonl --reward model:taste --model sft --max-tokens 6";
        desk.run(line).ok()["reward"].as_f64().unwrap() * rows.len() as f64
    };
    desk.learn("sft --data yes.jsonl --no-eval --name sft").ok();
    let alone = Vec::from_iter(rows.chunks(1).map(total));
    assert!(alone[0] != alone[1] && alone[1] != alone[2], "{alone:?}");
    assert!((total(&rows) - alone.iter().sum::<f64>()).abs() < 1e-12);
}

#[test]
fn from_a_trained_adapter_ppo_starts_with_no_divergence_and_a_ratio_of_one() {
    let desk = Desk::new();
    desk.learn("sft --data yes.jsonl --steps 1 --no-eval --name parent").ok();
    let line =
        "ppo yes.jsonl --reward exact --model parent --steps 3 --no-eval --temperature 0.6 --batch-size 128";
    let run = desk.learn(&format!("{line} --ppo-epochs 3")).ok();
    let [kl, value, clipped] = ["train/kl", "value/mean", "train/clipped"].map(|name| series(&run, name));
    assert_eq!((kl[0], value[0]), (Some(0.0), Some(0.0)));
    assert!(
        kl[2] > Some(0.0) && value[2] != Some(0.0) && clipped[0] > Some(0.0),
        "{kl:?} {value:?} {clipped:?}"
    );
    assert_eq!(series(&run, "logprobs/diff_max"), [Some(0.0); 3]);
}

#[test]
fn the_kl_penalty_holds_the_policy_near_its_start() {
    let desk = Desk::new();
    let [free, held] = ["0", "2"].map(|kl| {
        let line = format!(
            "ppo yes.jsonl --reward exact --steps 12 --patience 12 --no-eval --batch-size 64 --kl {kl}"
        );
        series(&desk.learn(&line).ok(), "train/kl").into_iter().flatten().last().unwrap()
    });
    assert!(held < free / 3.0, "{held} against {free}");
}

#[test]
fn ppo_makes_no_update_from_equal_rewards_and_says_why() {
    let desk = Desk::new();
    desk.write("hopeless.jsonl", &rows("unsayable"));
    desk.learn("ppo hopeless.jsonl --reward exact --no-eval --max-tokens 1")
        .fails(1, &["cut off", "--max-tokens"]);
    assert_eq!(series(&desk.run("run results").ok(), "train/grad_norm"), [None; 3]);
}

#[test]
fn killed_runs_resume_to_the_weights_of_straight_ones() {
    let desk = Desk::with_taste();
    let ppo = format!("{PPO} --steps 40 --batch-size 16");
    for (method, line) in [("reward", "reward --data pairs.jsonl --epochs 3 --batch-size 3"), ("ppo", &ppo)] {
        let line = format!("{line} --checkpoint-every 4 --lr 1e-4");
        let straight = desk.learn(&format!("{line} --name {method}")).ok();
        let mut child = start_run(&desk, &format!("train {line} --config tiny.yaml --name {method}-killed"));
        signal(&child, "KILL");
        child.wait().unwrap();
        assert_eq!(desk.run("run status").ok()["status"], "crashed");
        let resumed = Outcome::of(desk.command("run resume --threads 2").current_dir("/")).ok();
        assert!(desk.weights(&format!("{method}-killed")) == desk.weights(method), "{method}");
        assert_eq!(series(&resumed, "train/loss"), series(&straight, "train/loss"));
    }
}

#[test]
fn a_run_is_not_resumed_against_another_reward_model_of_the_same_name() {
    let desk = Desk::with_taste();
    let mut child = start_run(&desk, &format!("train {PPO} --steps 9999 --lr 1e-5 --config tiny.yaml"));
    child.kill().and_then(|()| child.wait()).unwrap();
    desk.run("adapter remove taste").ok();
    desk.run("run resume").fails(2, &["no reward model `taste`"]);
    desk.learn("reward --data rated.jsonl --steps 1 --no-eval --name taste").ok();
    desk.run("run resume").fails(2, &["`taste` has been replaced"]);
}

#[test]
fn the_store_gives_ratings_and_prompts_and_a_policy_names_its_reward_model() {
    let desk = Desk::new();
    desk.write_rows("chats.jsonl", prompts().take(4).map(|it| json!({ "prompt": it, "completion": "no" })));
    desk.run("import chats.jsonl").ok();
    let ratings =
        ["1 good", "2 bad --correction yes"].map(|it| desk.run(&format!("rate {it}")).ok()["id"].take());
    let teacher = json!([{ "name": "taste", "run_id": desk.learn("reward --name taste").ok()["run_id"] }]);
    assert_eq!(desk.learned_from("taste"), json!({ "ratings": ratings, "trajectories": ["1", "2"] }));

    desk.learn("ppo --reward model:taste --steps 2 --name policy").ok();
    assert_eq!(
        desk.learned_from("policy"),
        json!({ "ratings": ratings, "trajectories": ["1", "2", "3", "4"], "reward_models": teacher })
    );
    desk.learn("sft --data yes.jsonl --steps 1 --no-eval --model policy --name child").ok();
    assert_eq!(desk.learned_from("child")["reward_models"], teacher);
    assert!(desk.text("adapter show child").contains("model:taste"));
}

#[test]
fn a_reward_model_and_a_policy_are_never_taken_for_each_other() {
    let desk = Desk::with_taste();
    for line in [
        "eval yes.jsonl --reward exact --model taste",
        "train sft --data yes.jsonl --model taste",
        "train ppo prompts.jsonl --reward model:taste --model home/adapters/taste",
        "serve --port 0 --model taste",
        "adapter export taste --format merged --output merged",
        "adapter import home/adapters/taste --name other",
    ] {
        desk.run(line).fails(2, &["`taste` is a reward model"]);
    }
    desk.learn("reward --data rated.jsonl --steps 1 --no-eval --model taste").ok();
    desk.learn("sft --data yes.jsonl --steps 1 --no-eval --name chat").ok();
    desk.learn("ppo prompts.jsonl --reward model:chat").fails(2, &["`chat` is an adapter for chat"]);
}

#[test]
fn data_that_cannot_be_used_is_refused_with_counts_and_nothing_is_written() {
    let desk = Desk::with_feedback();
    desk.write_rows("good.jsonl", prompts().map(|it| labelled(&it, "yes", true)));
    desk.write_rows("torn.jsonl", [true, false].map(|label| labelled("one", "yes", label)));
    for (line, phrases) in [
        ("reward", &["the store has no usable rating", "of 0 conversations"][..]),
        ("reward --data yes.jsonl", &["100 unrated"]),
        ("reward --data good.jsonl", &["pairs or both labels", "100 good and 0 bad"]),
        ("reward --data torn.jsonl", &["2 contradictory", "torn.jsonl:2"]),
        ("reward --data pairs.jsonl --max-length 4", &["100 too long", "--max-length of 4"]),
        ("dpo --data pairs.jsonl --reward model:taste", &["drop --reward"]),
        ("ppo", &["--reward model:NAME"]),
        ("ppo --reward model:taste", &["no prompt to train on", "it has 0"]),
        ("ppo yes.jsonl --reward model:taste", &["no reward model `taste`", "train reward"]),
        ("ppo yes.jsonl --reward exact --max-length 4", &["no training item is usable", "--max-length of 4"]),
        ("ppo yes.jsonl --reward exact --gamma 2", &["--gamma", "from 0 to 1"]),
    ] {
        desk.learn(line).fails(2, phrases);
    }
    assert!(!desk.path("home").exists());
}

#[test]
fn long_rows_are_named_and_counted_and_never_cut() {
    let desk = Desk::with_taste();
    let long = prompts().chain(["one ".repeat(600)]);
    desk.write_rows("long.jsonl", long.map(|it| json!({ "prompt": it, "chosen": "yes", "rejected": "no" })));
    for line in ["reward --data long.jsonl", "ppo --data long.jsonl --reward model:taste"] {
        let outcome = desk.learn(&format!("{line} --steps 1"));
        assert!(outcome.stderr.contains("long.jsonl:101"), "{}", outcome.stderr);
        assert_eq!(outcome.ok()["skipped"], 1);
        desk.learn(&format!("{line} --strict")).fails(2, &["1 row", "--strict"]);
    }
}
