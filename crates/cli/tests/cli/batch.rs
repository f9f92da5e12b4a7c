//! `batch`: its files, its requests and its refusals.

mod resuming;
mod selecting;
mod toolsets;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use clotho_remote::mock::{MockHub, WRITER};

use super::*;
use crate::agents::{calls, messages, runs, says, scripted};
use crate::proxy::upstream::{Upstream, Wire};

const MERGED: &str = "data/r/trajectories.jsonl";

impl Desk {
    /// With a dataset that has these prompts.
    fn prompting<T: Into<Value>>(prompts: impl IntoIterator<Item = T>) -> Self {
        let (desk, line) = (Self::new(), |prompt: T| format!("{}\n", json!({ "prompt": prompt.into() })));
        desk.write("p.jsonl", &String::from_iter(prompts.into_iter().map(line)));
        desk
    }

    /// With no tools, unless the flags name some.
    fn batch_command(&self, flags: &str, model: &Upstream) -> Command {
        let has_tools = ["--distribution", "--env"].iter().any(|flag| flags.contains(flag));
        let tools = if has_tools { "" } else { "--distribution none" };
        self.command(&format!(
            "batch --dataset_file=p.jsonl --run_name=r --model=m --base_url={} {tools} {flags}",
            model.url
        ))
    }

    fn batch(&self, flags: &str, model: &Upstream) -> Outcome {
        Outcome::of(&mut self.batch_command(flags, model))
    }

    fn document(&self, name: &str) -> Value {
        self.read(name).parse().unwrap()
    }

    /// One key of each merged row.
    fn column(&self, key: &str) -> Value {
        self.lines(MERGED).iter().map(|row| row[key].clone()).collect()
    }
}

/// Answers with what `reply` makes of the request's body, and counts 10 tokens in and 2 out.
fn answering(reply: impl Fn(&Value) -> Value + Send + Sync + 'static) -> Upstream {
    Upstream::start(move |request, wire| answer(wire, reply(&serde_json::from_slice(&request.body).unwrap())))
}

fn answer(wire: &mut Wire, message: Value) {
    let choices = json!([{ "message": message, "finish_reason": "stop" }]);
    wire.json(200, json!({ "choices": choices, "usage": { "prompt_tokens": 10, "completion_tokens": 2 } }));
}

fn bodies(model: &Upstream) -> Vec<Value> {
    model.seen().iter().map(|request| serde_json::from_slice(&request.body).unwrap()).collect()
}

fn numbered(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|nth| format!("task {nth}"))
}

#[test]
fn a_script_for_hermes_gets_its_files() {
    let desk = Desk::prompting(numbered(5));
    let mut turn = calls(&[runs("echo hi; false"), ("read_file", json!({ "path": "absent" }))]);
    turn["reasoning_content"] = json!("Let me look.");
    let model = scripted(vec![turn, says("Done.")]);
    let flags = "--distribution=terminal_only --batch_size=2 --max_samples=3 --resume=False --verbose --log_prefix_chars 7";
    let outcome = desk.batch(flags, &model);
    assert!(outcome.stderr.contains("[B1:P2] terminal: {\"comma\n"), "{}", outcome.stderr);
    let done = outcome.ok();

    let rows = desk.lines(MERGED);
    assert_eq!(desk.column("prompt_index"), json!([0, 1, 2]));
    assert_eq!(desk.lines("data/r/batch_1.jsonl"), rows[2..]);
    let row = &rows[2];
    let speakers =
        Value::from_iter(row["conversations"].as_array().unwrap().iter().map(|turn| turn["from"].clone()));
    assert_eq!(speakers, json!(["system", "human", "gpt", "tool", "gpt"]));
    assert!(
        row["conversations"][3]["value"].as_str().unwrap().contains(r#"{"output": "hi", "exit_code": 1"#)
    );
    assert_eq!(
        json!([
            row["completed"],
            row["partial"],
            row["api_calls"],
            row["toolsets_used"],
            row["metadata"]["batch_num"]
        ]),
        json!([true, false, 2, ["terminal", "file"], 1])
    );
    assert_eq!(row["tool_stats"]["terminal"], json!({ "count": 1, "success": 1, "failure": 0 }));
    assert_eq!(
        json!([row["tool_error_counts"]["read_file"], row["tool_error_counts"]["web_search"]]),
        json!([1, 0])
    );

    let checkpoint = desk.document("data/r/checkpoint.json");
    assert_eq!(json!([checkpoint["run_name"], checkpoint["completed_prompts"]]), json!(["r", [0, 1, 2]]));
    assert_eq!(
        checkpoint["batch_stats"]["0"],
        json!({ "processed": 2, "skipped": 0, "discarded_no_reasoning": 0 })
    );
    let statistics = desk.document("data/r/statistics.json");
    assert!(statistics.as_object().unwrap().iter().all(|(key, value)| done[key] == *value));
    assert_eq!(
        json!([done["total_prompts"], done["total_batches"], done["usage"]["estimated"]]),
        json!([3, 2, true])
    );
    assert_eq!(
        done["tool_statistics"]["read_file"],
        json!({ "count": 3, "success": 0, "failure": 3, "success_rate": 0.0, "failure_rate": 100.0 })
    );
    assert_eq!(
        done["reasoning_statistics"],
        json!({ "total_assistant_turns": 6, "turns_with_reasoning": 3, "turns_without_reasoning": 3 })
    );
}

#[test]
fn flags_reach_the_request_and_neither_the_preamble_nor_a_key_is_saved() {
    let (key, secret) = ("mellon-opens-doors", format!("sk-proj-{}", "a1B2c3D4".repeat(6)));
    let (desk, model) = (Desk::prompting([format!("use {secret} not {key}")]), scripted(vec![says("Done.")]));
    desk.write("prefill.json", "\u{feff}{\"Role\": \"user\", \"content\": \"primer\"}\n{\"role\": \"assistant\", \"content\": \"primed\"}");
    let flags = format!(
        "--api_key {key} --ephemeral_system_prompt fleeting --prefill_messages_file prefill.json --max_tokens 77 \
         --reasoning_effort high --providers_allowed a,b --providers_ignored c --providers_order b,a \
         --provider_sort price --extra-body {{\"seed\":null}} --verbose --record"
    );
    let outcome = desk.batch(&flags, &model);
    let said = [
        ("system", "fleeting"),
        ("user", "primer"),
        ("assistant", "primed"),
        ("user", &format!("use {secret} not {key}")),
    ];
    let provider = json!({ "only": ["a", "b"], "ignore": ["c"], "order": ["b", "a"], "sort": "price" });
    let said = said.map(|(role, content)| json!({ "role": role, "content": content }));
    assert_eq!(
        bodies(&model),
        [
            json!({ "model": "m", "messages": said, "max_tokens": 77, "provider": provider, "reasoning_effort": "high" })
        ]
    );
    assert_eq!(model.seen()[0].headers["authorization"], format!("Bearer {key}"));
    let files = fs::read_dir(desk.path("data/r"))
        .unwrap()
        .map(|file| fs::read_to_string(file.unwrap().path()).unwrap());
    let written = String::from_iter(files) + &outcome.stderr;
    assert!(written.contains("not [REDACTED]"));
    assert_eq!([key, &secret, "fleeting", "prime"].map(|word| written.contains(word)), [false; 4]);

    assert_eq!(outcome.ok()["recorded"]["added"], 1);
    assert_eq!(desk.run("list").ok()[0]["tags"], json!(["batch", "r"]));
    assert_eq!(desk.run("batch --run-name r --merge --record").ok()["recorded"]["known"], 1);
}

#[test]
fn bad_input_exits_2_with_its_cause_and_writes_nothing() {
    let (desk, model) = (Desk::prompting(["a"]), scripted(vec![says("ok")]));
    desk.write("empty.jsonl", "");
    desk.write("broken.jsonl", "{\"text\": \"a\"}\n");
    for (flags, cause) in [
        ("--distribution sciense", "no distribution `sciense`; use one of: default, balanced"),
        ("--distribution browser_only", "not configured: browser"),
        ("--distribution default --strict", "not configured: web, vision, image_gen, browser"),
        ("--batch_size 0", "--batch-size is 0"),
        ("--reasoning_effort great", "expected one of `none`, `minimal`"),
        ("--prefill_messages_file p.jsonl", "give a JSON array"),
        ("--keep-best 1", "need scores"),
        ("--shard 2/2", "counted from 0"),
        ("--samples-per-prompt 2 --temperature 0", "all be the same"),
        ("--rubric good", "need a judge"),
        ("--env.netwrok true", "did you mean `network`"),
        ("--merge", "neither rows nor shards"),
    ] {
        desk.batch(flags, &model).fails(2, &[cause]);
    }
    for (flags, cause) in [
        ("--run-name r --model model --dataset-file absent.jsonl", "absent.jsonl: no such file"),
        ("--run-name r --model model --dataset-file empty.jsonl", "is empty"),
        ("--run-name r --model model --dataset-file broken.jsonl", "broken.jsonl:1: no `prompt` column"),
        ("--run-name r --model model --dataset-file p.jsonl --reasoning_disabled", "add --base-url"),
        ("--run-name r --model gpt --dataset-file p.jsonl", "add --base-url"),
        ("--run-name r --dataset-file p.jsonl", "no model is named"),
        ("--run-name ../r --model model --dataset-file p.jsonl", "--output-dir"),
    ] {
        desk.run(&format!("batch --distribution none {flags}")).fails(2, &[cause]);
    }
    assert!(model.seen().is_empty() && !desk.path("data").exists());
}

#[test]
fn bad_lines_are_counted_and_named_and_take_no_index() {
    let (desk, model) = (Desk::new(), scripted(vec![says("ok")]));
    desk.write("p.jsonl", "\u{feff}{\"prompt\": \"a\"}\r\n{oops\r\n\r\n{\"id\": 1}\r\n{\"prompt\": \" \"}\r\n{\"Prompt\": \"b\"}");
    desk.batch("--strict", &model).fails(2, &["3 bad lines", "p.jsonl:2"]);
    assert!(!desk.path("data").exists());
    let outcome = desk.batch("", &model);
    assert_eq!(
        [2, 3, 4, 5].map(|line| outcome.stderr.contains(&format!("p.jsonl:{line}:"))),
        [true, false, true, true]
    );
    assert_eq!(outcome.ok()["skipped_lines"], 3);
    assert_eq!(
        (desk.column("prompt_index"), &desk.lines(MERGED)[1]["conversations"][1]["value"]),
        (json!([0, 1]), &json!("b"))
    );
}

#[test]
fn a_server_that_takes_two_at_once_is_not_pressed_and_loses_no_row() {
    let (busy, refused) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let count = Arc::clone(&refused);
    let model = Upstream::start(move |_, wire| {
        let is_crowded = busy.fetch_add(1, Ordering::SeqCst) >= 2;
        std::thread::sleep(std::time::Duration::from_millis(if is_crowded { 0 } else { 10 }));
        busy.fetch_sub(1, Ordering::SeqCst);
        if is_crowded {
            count.fetch_add(1, Ordering::SeqCst);
            return wire.reply(429, &["retry-after: 0"], r#"{"error": {"message": "slow down"}}"#);
        }
        answer(wire, says("ok"));
    });
    let done = Desk::prompting(numbered(64)).batch("--num_workers 32 --max-retries 1000", &model).ok();
    // Thirty workers that merely tried again would be refused thousands of times.
    assert!(done["kept"] == 64 && refused.load(Ordering::SeqCst) < 200, "{refused:?}");
}

#[test]
fn a_local_model_gives_the_same_rows_for_a_seed_whatever_the_workers() {
    let desk = Desk::new();
    let made = |flags: &str| {
        let job = "--dataset-file yes.jsonl --model model --distribution none --max-samples 4 --max-tokens 5";
        let done = desk.run(&format!("batch {job} --samples-per-prompt 3 --reward exact {flags}")).ok();
        assert_eq!(json!([done["rows"], done["usage"]["estimated"]]), json!([12, false]));
        Vec::from_iter(
            desk.lines(done["path"].as_str().unwrap()).iter().map(|row| row["conversations"].clone()),
        )
    };
    let rows = made("--run-name a");
    assert_eq!(rows, made("--run-name b --num-workers 2"));
    assert!(rows[0] != rows[1] && rows != made("--run-name c --seed 1"));
}

#[test]
fn the_kept_rows_become_a_table_on_the_hub_and_compress_reads_only_those() {
    let (desk, hub, model) = (Desk::prompting(numbered(3)), MockHub::start(), scripted(vec![says("Done.")]));
    desk.batch("--samples-per-prompt 2 --file-format arrow", &model).ok();
    assert!(desk.read("data/r/trajectories.card.md").contains("- Rows: 6\n- Written by: `m`"));
    desk.run_at_hub(&hub, WRITER, "batch --run-name r --merge --file-format parquet --push acme/r").ok();
    assert_eq!(Vec::from_iter(hub.files("acme/r").into_keys()), ["README.md", "trajectories.parquet"]);
    desk.batch("--shard 0/2 --push acme/r --output-dir other", &model).fails(2, &["--merge"]);

    assert_eq!(desk.run("compress --tokenizer model --input data/r").ok()["rows"], 6);
    desk.run("compress --tokenizer model --input data/r/trajectories.parquet --output back.jsonl").ok();
    let back = &desk.lines("back.jsonl")[5];
    assert_eq!([&back["prompt_index"], &back["sample_index"]], [2, 1]);
}

#[test]
fn a_configured_key_does_not_follow_a_flag_to_another_endpoint() {
    let (own, other) = (scripted(vec![says("Done.")]), scripted(vec![says("Done.")]));
    for (model, sent) in [(&own, Some("Bearer secret")), (&other, None)] {
        let desk = Desk::prompting(["go"]);
        desk.write("home/config.yaml", &format!("batch: {{base_url: '{}', key_env: OWN_KEY}}", own.url));
        Outcome::of(desk.batch_command("", model).env("OWN_KEY", "secret")).ok();
        assert_eq!(model.seen()[0].headers.get("authorization").map(String::as_str), sent);
    }
}
