#![cfg(test)]

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clotho_core::{Message, Policy, Reply, Role, StopReason};
use clotho_envs::{
    EnvError, Item, JudgeChoice, Loaded, Purpose, RewardModel, RewardName, Rule, Services, Source, defaults,
    fingerprint, load,
};
use clotho_remote::mock::MockHub;
use clotho_remote::{Hub, RepoKind};
use serde_json::json;
use tempfile::TempDir;

const TRAIN: Purpose = Purpose::Train { evaluate: true };
const NO_EVAL: Purpose = Purpose::Train { evaluate: false };

/// A folder for the user's files, and a hub.
struct World {
    dir: TempDir,
    hub: MockHub,
}

/// A hub, and no models.
struct Offline(Hub);

impl Services for Offline {
    fn hub(&self) -> &Hub {
        &self.0
    }

    fn home(&self) -> &Path {
        Path::new("absent")
    }

    fn key(&self, _: &str) -> Option<String> {
        None
    }

    fn warn(&self, _: &str) {}

    fn reward_model(&self, name: &str) -> Result<Arc<dyn RewardModel>, EnvError> {
        Err(EnvError::Invalid(format!("no {name}")))
    }

    fn judge(&self, _: &JudgeChoice) -> Result<Option<Box<dyn Policy + Send>>, EnvError> {
        Ok(None)
    }
}

impl World {
    fn new() -> Self {
        Self { dir: tempfile::tempdir().unwrap(), hub: MockHub::start() }
    }

    fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.dir.path().join(name);
        std::fs::write(&path, text).unwrap();
        path
    }

    fn file(&self, name: &str, text: &str) -> Source {
        scored(self.write(name, text).to_str().unwrap())
    }

    fn publish(&self, id: &str, files: &[(&str, String)]) {
        self.hub.add(RepoKind::Dataset, id, files.iter().map(|(name, text)| (*name, text.as_bytes())));
    }

    fn load(&self, source: &Source, purpose: Purpose) -> Result<Loaded, EnvError> {
        load(source, purpose, &Offline(self.hub.client(self.dir.path(), &[])))
    }

    fn defaults(&self, env: &str) -> serde_json::Map<String, serde_json::Value> {
        defaults(&bundled(env), &Offline(self.hub.client(self.dir.path(), &[]))).unwrap()
    }

    fn sizes(&self, source: &Source, purpose: Purpose) -> (usize, usize, usize) {
        let Loaded { env, overlap, .. } = self.load(source, purpose).unwrap();
        (env.training().len(), env.held_out().len(), overlap)
    }

    #[track_caller]
    fn assert_refused(&self, source: &Source, purpose: Purpose, expected: &str) {
        let error = self.load(source, purpose).err().unwrap();
        assert!(error.is_input() && error.to_string().contains(expected), "{error}");
    }

    fn was_asked_for(&self, file: &str) -> bool {
        self.hub.take_requests().iter().any(|request| request.path.contains(file))
    }
}

fn bundled(env: &str) -> Source {
    Source { env: env.into(), ..Source::default() }
}

fn scored(env: &str) -> Source {
    Source { reward: Some(RewardName::Rule(Rule::Number)), ..bundled(env) }
}

fn sums(range: std::ops::Range<u32>) -> String {
    let row =
        |n| json!({"question": format!("What is {n} + 1?"), "answer": format!("Add 1.\n#### {}", n + 1)});
    range.map(|n| format!("{}\n", row(n))).collect()
}

/// The reader goes by content, so JSONL can stand in for the real files.
fn with_gsm8k() -> World {
    let world = World::new();
    let files = [
        ("main/train-00000-of-00001.parquet", sums(0..8)),
        ("main/test-00000-of-00001.parquet", sums(8..11)),
    ];
    world.publish("openai/gsm8k", &files);
    world
}

#[test]
fn every_bundled_environment_scores_one_good_and_one_bad_rollout() {
    let world = with_gsm8k();
    for (name, known_as, good) in
        [("tickets", "tickets", "Accra"), ("gsm8k", "gsm8k", r"\boxed{1}"), ("gsm8k_tinker", "gsm8k", "1.0")]
    {
        let Loaded { env, skipped, .. } = world.load(&bundled(name), TRAIN).unwrap();
        let rewards = [good, "Oslo, 77"].map(|reply| {
            let item = &env.training()[0];
            let (mut episode, workspace) = item.begin(env.agent(item));
            episode.take(Reply::new(reply, StopReason::Stop), workspace.agent);
            env.reward(item, &episode, &workspace).map(|grade| grade.total)
        });
        assert_eq!((env.name(), rewards, skipped), (known_as, [Ok(1.0), Ok(0.0)], vec![]));
        assert!(world.defaults(name)["max_tokens"].is_u64());
    }
    assert!(world.defaults("data.jsonl").is_empty());
}

#[test]
fn tickets_need_no_hub_and_stay_held_out_from_other_data() {
    let world = World::new();
    assert_eq!(world.sizes(&bundled("tickets"), TRAIN), (1000, 200, 0));
    let leaked = include_str!("../data/tickets/test.jsonl").lines().next().unwrap();
    let data = Some(world.write("mine.jsonl", &(sums(0..3) + leaked)));
    assert_eq!(world.sizes(&Source { data, ..bundled("tickets") }, NO_EVAL), (3, 200, 1));
    assert!(!world.was_asked_for(""));
}

#[test]
fn gsm8k_asks_for_a_box_and_keeps_only_the_final_number() {
    let env = with_gsm8k().load(&bundled("gsm8k"), Purpose::Evaluate).unwrap().env;
    let Item { prompt, answer, origin, .. } = &env.held_out()[0];
    assert!(prompt[0].content.starts_with("What is 8 + 1?\n\n") && prompt[0].content.contains(r"\boxed{}"));
    assert_eq!([answer, origin], ["9", "openai/gsm8k/main/test-00000-of-00001.parquet:1"]);
}

#[test]
fn gsm8k_downloads_only_what_is_needed() {
    for (purpose, sizes, unneeded) in
        [(NO_EVAL, (8, 0, 0), "test-"), (Purpose::Evaluate, (0, 3, 0), "train-")]
    {
        let world = with_gsm8k();
        assert_eq!(world.sizes(&bundled("gsm8k"), purpose), sizes);
        assert!(!world.was_asked_for(unneeded));
    }
    let world = with_gsm8k();
    let data = Some(world.write("a.jsonl", &sums(5..10)));
    let eval_data = Some(world.write("b.jsonl", &sums(9..13)));
    assert_eq!(world.sizes(&Source { data: data.clone(), eval_data, ..bundled("gsm8k") }, TRAIN), (4, 4, 1));
    assert!(!world.was_asked_for(""));
    assert_eq!(world.sizes(&Source { data, ..bundled("gsm8k") }, TRAIN), (3, 3, 2));
}

#[test]
fn a_failed_download_is_an_outage_that_says_how_to_name_a_file() {
    let world = with_gsm8k();
    world.hub.go_down();
    let error = world.load(&bundled("gsm8k"), TRAIN).err().unwrap();
    assert!(!error.is_input() && error.to_string().contains("--data FILE"), "{error}");
}

#[test]
fn a_file_holds_out_the_same_share_for_every_purpose() {
    let world = World::new();
    let source = world.file("My sums (v2).jsonl", &sums(0..100));
    let [train, no_eval, eval] =
        [TRAIN, NO_EVAL, Purpose::Evaluate].map(|purpose| world.load(&source, purpose).unwrap().env);
    assert_eq!(train.name(), "My-sums-v2");
    assert_eq!(train.training().len() + train.held_out().len(), 100);
    assert_eq!((train.training(), train.held_out()), (no_eval.training(), eval.held_out()));
    let eval_data = Some(world.write("test.jsonl", &sums(98..103)));
    assert_eq!(world.sizes(&Source { eval_data, ..source }, TRAIN), (98, 5, 2));
}

#[test]
fn a_hub_dataset_uses_its_own_test_split_or_else_gives_up_a_share() {
    let world = World::new();
    let shards = [("data/train-0-of-2.jsonl", sums(0..5)), ("data/train-1-of-2.jsonl", sums(5..10))];
    world.publish("me/sums", &[&shards[..], &[("data/test.jsonl", sums(9..12))]].concat());
    assert_eq!(world.sizes(&scored("me/sums"), Purpose::Evaluate), (0, 3, 0));
    assert!(!world.was_asked_for("train-"));
    assert_eq!(world.sizes(&scored("me/sums"), NO_EVAL), (9, 3, 1));

    world.publish("me/flat", &[("rows.jsonl", sums(0..100))]);
    let [hub, file] = [scored("me/flat"), world.file("a.jsonl", &sums(0..100))]
        .map(|source| world.load(&source, TRAIN).unwrap().env);
    assert_eq!((hub.name(), fingerprint(&*hub)), ("flat", fingerprint(&*file)));

    world.publish("me/half", &shards[..1]);
    world.assert_refused(&scored("me/half"), NO_EVAL, "lacks some or all");
    world.assert_refused(&scored("me/absent"), TRAIN, "check the spelling");
}

#[test]
fn chat_prompts_are_read_in_their_usual_forms() {
    let world = World::new();
    let chat = json!([{"role": "system", "content": "Be brief."}, {"role": "user", "content": "2 + 2?"}]);
    let prompts = [
        json!(chat.to_string()),
        json!([{"from": "SYSTEM", "value": "Be brief."}, {"Role": "Human", "Content": [{"type": "text", "text": "2 + 2?"}]}]),
        chat,
    ];
    let rows = json!(prompts.map(|prompt| json!({"prompt": prompt, "answer": 4})));
    let source =
        Source { eval_data: Some(world.write("chat.json", &rows.to_string())), ..bundled("tickets") };
    let env = world.load(&source, Purpose::Evaluate).unwrap().env;
    let prompts: Vec<_> = env.held_out().iter().map(|item| &item.prompt).collect();
    assert_eq!(prompts, [&[Message::new(Role::System, "Be brief."), Message::new(Role::User, "2 + 2?")]; 3]);
}

#[test]
fn bad_rows_are_skipped_and_named() {
    let world = World::new();
    let bad = [
        (r#"{"prompt": "a", "answer": " "}"#, "the answer is empty"),
        (r#"{"prompt": "", "answer": 1}"#, "the prompt is empty"),
        (r#"{"prompt": "a", "answer": "Paris"}"#, "the answer `Paris` is not one number"),
        (r#"{"prompt": "a", "answer": [1, 2]}"#, "the answer is a list"),
        (r#"{"prompt": "a"}"#, "no `answer` column"),
        (
            r#"{"prompt": [{"role": "judge", "content": "a"}], "answer": 1}"#,
            "the prompt has the role `judge`",
        ),
        (
            r#"{"prompt": [{"role": "gpt", "content": "a"}], "answer": 1}"#,
            "the prompt ends with the assistant's",
        ),
        (r#"{"prompt": "a", "#, "the row is not valid JSON"),
    ];
    let source = world.file("a.jsonl", &(bad.map(|(row, _)| format!("{row}\n")).concat() + &sums(0..50)));
    let Loaded { env, skipped, .. } = world.load(&source, TRAIN).unwrap();
    assert_eq!((env.training().len() + env.held_out().len(), skipped.len()), (50, bad.len()));
    for (at, (message, (_, cause))) in skipped.iter().zip(bad).enumerate() {
        assert!(message.starts_with(&format!("{}:{}: {cause}", source.env, at + 1)), "{message}");
    }
}

#[test]
fn bad_sources_get_a_cause_and_a_cure_without_troubling_the_hub() {
    let world = World::new();
    let good = world.file("good.jsonl", &sums(0..50));
    for (source, expected) in [
        (Source { reward: None, ..good.clone() }, "add --reward exact"),
        (scored("tickets"), "leave out --reward"),
        (bundled("tikcets"), "did you mean `tickets`?"),
        (bundled("chess"), "no environment `chess`; name one from `clotho env list`"),
        (bundled("absent/x.jsonl"), "absent/x.jsonl: no such file"),
        (scored("src/rows"), "src/rows: no such file"),
        (scored("src"), "this is a folder"),
        (Source { data: Some("absent.csv".into()), ..bundled("gsm8k") }, "absent.csv: no such file"),
        (Source { data: Some("b.jsonl".into()), ..good.clone() }, "give only one of them"),
        (Source { eval_data: Some(good.env.clone().into()), ..good.clone() }, "nothing to train on"),
        (world.file("a.csv", "text,answer\na,1"), "no `prompt` column (found `text`, `answer`)"),
        (world.file("b.csv", "prompt,answer\n"), "has no rows"),
        (world.file("c.csv", "prompt,answer\na,b\nc,d"), "no usable rows (2 skipped)"),
    ] {
        world.assert_refused(&source, TRAIN, expected);
    }
    assert!(!world.was_asked_for(""));
}

#[test]
fn a_tiny_file_trains_only_without_evaluation() {
    let world = World::new();
    let source = world.file("tiny.jsonl", &sums(0..2));
    world.assert_refused(&source, TRAIN, "--eval-data, or train with --no-eval");
    assert_eq!(world.sizes(&source, NO_EVAL), (2, 0, 0));
}

#[test]
fn the_fingerprint_follows_the_items_and_not_the_file() {
    let world = World::new();
    let of = |name, text: &str| fingerprint(&*world.load(&world.file(name, text), NO_EVAL).unwrap().env);
    let original = of("a.csv", "prompt,answer\na,1\nb,2");
    assert_eq!(original, of("b.tsv", "Answer\tQuestion\r\n\r\n1\ta\r\n2\tb"));
    for changed in ["a,1\nb,3", "a,1\nc,2", "b,2\na,1"] {
        assert_ne!(original, of("a.csv", &format!("prompt,answer\n{changed}")));
    }
}
