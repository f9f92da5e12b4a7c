//! `compress`, with the tiny model's tokenizer, for which a word is a token.

mod properties;

use std::fs;
use std::sync::{Arc, Barrier, Mutex};

use clotho_remote::mock::{MockHub, Request, Response, Server, WRITER};
use serde_json::{Value, json};

use crate::{Desk, Outcome};

impl Desk {
    fn compress(&self, flags: &str) -> Outcome {
        self.run(&format!("compress --tokenizer model {flags}"))
    }

    fn read_rows(&self, name: &str) -> Vec<Value> {
        self.read(name).lines().map(|line| line.parse().unwrap()).collect()
    }
}

fn turn(from: &str, value: impl Into<String>) -> Value {
    json!({ "from": from, "value": value.into() })
}

/// A reply that thinks for so many words and makes a call for each id, and the turn with their results.
fn step(thought: usize, results: &[(String, usize)]) -> [Value; 2] {
    let calls = results
        .iter()
        .map(|(id, _)| format!("\n<tool_call>\n{}\n</tool_call>", json!({ "name": id, "arguments": {} })));
    let results = results.iter().map(|(id, words)| {
        let content = json!({ "output": "éé ".repeat(*words), "exit_code": 0 });
        format!(
            "<tool_response>\n{}\n</tool_response>",
            json!({ "tool_call_id": id, "name": id, "content": content })
        )
    });
    let reply = format!("<think>\n{}\n</think>{}", "say ".repeat(thought), String::from_iter(calls));
    [turn("gpt", reply), turn("tool", Vec::from_iter(results).join("\n"))]
}

/// Six steps, of which the second to the fourth have the given lengths. No default protects those three.
fn row(id: usize, thought: usize, output: usize) -> Value {
    let ids = Vec::from_iter((0..6).map(|nth| format!("c{nth}")));
    let lengths = [(1, 1), (thought, output), (thought, output), (thought, output), (1, 1), (1, 1)];
    let steps =
        ids.iter().zip(lengths).flat_map(|(id, (thought, output))| step(thought, &[(id.clone(), output)]));
    let turns = [turn("system", "rules"), turn("human", format!("task {id}"))].into_iter().chain(steps);
    json!({ "id": id, "conversations": Value::from_iter(turns.chain([turn("gpt", "done")])), "tool_call_ids": json!(ids).to_string() })
}

fn reply(text: &str) -> Response {
    let choice = json!({ "message": { "role": "assistant", "content": text }, "finish_reason": "stop" });
    Response::new(200, json!({ "choices": [choice] }).to_string())
}

fn summariser(answer: impl Fn(Request) -> Response + Send + Sync + 'static) -> (Server, String) {
    let server = Server::start(answer).unwrap();
    let flags = format!("--model writer --base-url {}/v1", server.url);
    (server, flags)
}

#[test]
fn tool_output_goes_first_and_a_summary_only_where_that_is_not_enough() {
    let (desk, asked) = (Desk::new(), Arc::new(Mutex::new(Vec::new())));
    let log = Arc::clone(&asked);
    let (_server, model) = summariser(move |request| {
        log.lock().unwrap().push(String::from_utf8(request.body).unwrap());
        reply("<think>hm</think>[CONTEXT SUMMARY]: It ran <tool_call> twice.")
    });
    let mut hopeless = row(3, 1, 1);
    hopeless["conversations"][1]["value"] = "one ".repeat(2000).into();
    let rows = [row(0, 1, 1), row(1, 10, 2000), row(2, 600, 10), hopeless];
    desk.write_rows("rows.jsonl", rows.clone());
    desk.write("short.yaml", "compression: {summary_target_tokens: 50}");
    let done = desk
        .compress(&format!("--input=rows.jsonl --target_max_tokens=1000 --config short.yaml {model}"))
        .ok();
    let out = desk.read_rows("rows_compressed.jsonl");
    let metric = |at: usize, name: &str| out[at]["compression_metrics"][name].clone();
    assert_eq!(out[0], rows[0]);

    assert_eq!((metric(1, "tool_turns_shrunk"), metric(1, "turns_removed")), (json!(3), json!(0)));
    assert!((970..=1000).contains(&metric(1, "compressed_tokens").as_u64().unwrap()), "the budget is used");
    assert_eq!(out[1]["conversations"][4], rows[1]["conversations"][4]);
    assert!(out[1]["conversations"][5]["value"].as_str().unwrap().contains(r#""exit_code":0"#));

    assert_eq!(metric(2, "compression_region"), json!({ "start_idx": 4, "end_idx": 8, "turns_count": 4 }));
    assert_eq!(out[2]["conversations"][4], turn("human", "[CONTEXT SUMMARY]: It ran &lt;tool_call> twice."));
    assert!(out[2]["conversations"][0]["value"].as_str().unwrap().starts_with("rules\n\nSome earlier turns"));
    assert_eq!(out[2]["tool_call_ids"], r#"["c0","c3","c4","c5"]"#);
    let asked = asked.lock().unwrap();
    assert!(asked.len() == 1 && asked[0].contains("c2") && !asked[0].contains("c3"), "{asked:?}");

    assert_eq!(
        (&out[3]["conversations"], metric(3, "still_over_limit")),
        (&rows[3]["conversations"], json!(true))
    );
    let metrics: Value = desk.read("rows_compressed_metrics.json").parse().unwrap();
    let summary = json!({
        "total_trajectories": 4, "trajectories_compressed": 2, "trajectories_skipped_under_target": 1,
        "trajectories_still_over_limit": 1, "trajectories_failed": 0, "compression_rate": 0.5,
    });
    assert_eq!((&metrics["summary"], &done["metrics"]["summary"]), (&summary, &summary));

    let dry = desk.compress(&format!(
        "--input rows.jsonl --target-max-tokens 1000 --dry_run=True --output dry.jsonl {model}"
    ));
    assert_eq!((dry.ok()["need_summary"].clone(), desk.path("dry.jsonl").exists()), (json!(1), false));
    desk.compress("--input rows_compressed.jsonl --output again.jsonl").ok();
    assert_eq!(desk.read_rows("again.jsonl")[3]["compression_metrics"]["still_over_limit"], false);
}

#[test]
fn summaries_are_asked_for_together_on_one_core_and_a_dead_endpoint_is_given_up() {
    let (desk, together) = (Desk::new(), Barrier::new(10));
    let (_server, model) = summariser(move |_| (together.wait(), reply("All of it.")).1);
    desk.write_rows("rows.jsonl", (0..120).map(|id| row(id, 100, 1)));
    desk.write("quick.yaml", "summarization: {max_retries: 1}\nprocessing: {per_trajectory_timeout: 60}");
    let flags = "--input rows.jsonl --target-max-tokens 200 --threads 1 --config quick.yaml --concurrency";
    assert_eq!(desk.compress(&format!("{flags} 10 {model}")).ok()["compressed"], 120);
    assert!(desk.read_rows("rows_compressed.jsonl").iter().map(|row| row["id"].as_u64().unwrap()).eq(0..120));

    let (_server, model) = summariser(|_| Response::new(401, r#"{"error": {"message": "Bad key"}}"#));
    let outcome = desk.compress(&format!("{flags} 1 {model} --output dead.jsonl"));
    assert!(outcome.stderr.contains("rows.jsonl:1: kept whole") && outcome.stderr.contains("Bad key"));
    let Outcome { status, json: done, .. } = outcome;
    assert_eq!(status, 1);
    assert_eq!(
        (&done["over_limit"], &done["metrics"]["summarization"]["total_errors"]),
        (&json!(120), &json!(100))
    );
}

#[test]
fn a_local_model_summarises_too() {
    let desk = Desk::new();
    desk.write_rows("rows.jsonl", [row(0, 40, 1)]);
    desk.write(
        "short.yaml",
        "compression: {target_max_tokens: 150, summary_target_tokens: 4}\nsummarization: {model: model}",
    );
    assert_eq!(desk.compress("--input rows.jsonl --config short.yaml").ok()["compressed"], 1);
    let summary = desk.read_rows("rows_compressed.jsonl")[0]["conversations"][4]["value"].clone();
    assert!(summary.as_str().unwrap().starts_with("[CONTEXT SUMMARY]: "), "{summary}");
}

#[test]
fn a_folder_is_sampled_by_its_seed_under_hermess_usual_config() {
    let desk = Desk::new();
    let config = "tokenizer: {name: model, trust_remote_code: true}\ncompression: {target_max_tokens: 500}\n\
        summarization: {base_url: null}\noutput: {output_suffix: _short}\nprotected_turns:\n\
        processing: {num_workers: 4, skip_under_target: true, save_over_limit: false}\nmetrics: {output_file: m.json}";
    desk.write("configs/trajectory_compression.yaml", config);
    desk.write_rows("run/a.jsonl", (0..40).map(|id| row(id, 1, 300)));
    desk.write_rows("run/b.jsonl", [row(0, 1, 1)]);
    desk.write("run/statistics.json", "{}");
    let sample = |flags: &str| {
        let done = desk.run(&format!("compress --input run/ --sample_percent 25 {flags}")).ok();
        assert_eq!((&done["rows"], &done["compressed"]), (&json!(11), &json!(10)));
        desk.read(&format!("{}/a.jsonl", done["output"].as_str().unwrap()))
    };
    assert_eq!(sample(""), sample("--output same --threads 1"));
    assert_ne!(desk.read("run_short/a.jsonl"), sample("--output other --seed 1"));
    assert_eq!(desk.read_rows("run_short/b.jsonl")[0]["compression_metrics"]["skipped_under_target"], true);
    assert!(desk.read("run_short/m.json").contains("duration_seconds"));
}

#[test]
fn a_folders_files_may_be_gzipped_or_in_capitals() {
    let desk = Desk::new();
    for name in ["a.jsonl", "B.JSONL", "c.v2.jsonl.gz"] {
        desk.write_rows(&format!("run/{name}"), [row(0, 1, 1)]);
    }
    assert_eq!(desk.run("compress --data run --tokenizer model --output out").ok()["rows"], 3);
    assert!(["a", "B", "c.v2"].iter().all(|name| desk.read_rows(&format!("out/{name}.jsonl")).len() == 1));
    desk.write_rows("run/a.jsonl.gz", [row(1, 1, 1)]);
    desk.run("compress --data run --tokenizer model").fails(2, &["a.jsonl.gz", "move one"]);
}

#[test]
fn a_batch_run_becomes_a_table_on_the_hub_without_its_secrets() {
    let (desk, hub, key) = (Desk::new(), MockHub::start(), format!("ghp_{}", "a1B2".repeat(9)));
    let mut batch = row(0, 1, 1);
    let result = json!({ "tool_call_id": "c0", "name": "c0", "content": format!("one\n{key}\n\"two\"") });
    batch["conversations"][3]["value"] = format!("<tool_response>\n{result}\n</tool_response>").into();
    let more = json!({ "prompt_index": 5_000_000_000u64, "reward": 0.5, "toolsets_used": ["web"], "tool_stats": { "web": {} }, "note": key });
    batch.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    desk.write_rows("run/a.jsonl", [batch]);
    let done = desk.run_at_hub(
        &hub,
        WRITER,
        "compress --tokenizer model --input run --file-format parquet --push acme/run",
    );
    assert_eq!(done.ok()["redacted"], 1);
    assert_eq!(Vec::from_iter(hub.files("acme/run").into_keys()), ["README.md", "a.parquet"]);
    assert!(desk.read("run_compressed/README.md").contains("- Tokenizer: `model`"));

    desk.compress("--input run_compressed/a.parquet --output back.jsonl").ok();
    let back = &desk.read_rows("back.jsonl")[0];
    let kept = ["prompt_index", "reward", "toolsets_used", "tool_stats", "extra"].map(|name| &back[name]);
    assert_eq!(
        json!(kept),
        json!([5_000_000_000u64, 0.5, ["web"], r#"{"web":{}}"#, r#"{"note":"[REDACTED]"}"#])
    );
    let result = result.to_string().replace(&key, "[REDACTED]");
    assert_eq!(back["conversations"][3]["value"], format!("<tool_response>\n{result}\n</tool_response>"));
}

#[test]
fn bad_lines_are_counted_and_named_and_odd_rows_are_kept() {
    let desk = Desk::new();
    desk.write(
        "rows.jsonl",
        &format!("{}\n{{\"cut\n{{\"discarded\": true}}\n{}\n", row(0, 1, 1), row(1, 1, 1)),
    );
    desk.compress("--input rows.jsonl --strict --output new/out.jsonl")
        .fails(2, &["2 broken", "rows.jsonl:2"]);
    assert!(!desk.path("new").exists());
    let done = desk.compress("--input rows.jsonl").ok();
    assert_eq!(json!([done["rows"], done["skipped"], done["failed"]]), json!([3, 1, 1]));
    assert_eq!(json!([done["places"][0]["line"], done["places"][1]["line"]]), json!([2, 3]));
    assert_eq!(desk.read_rows("rows_compressed.jsonl")[1]["discarded"], true);
}

#[test]
fn bad_input_exits_2_and_nothing_is_overwritten() {
    let desk = Desk::new();
    desk.write_rows("run/rows.jsonl", [row(0, 1, 1)]);
    desk.write("taken/old.jsonl", "earlier");
    desk.write("typo.yaml", "compression: {target_tokens: 9}");
    desk.write("section.yaml", "compresion: {target_max_tokens: 9}");
    desk.write("zero.yaml", "processing: {per_trajectory_timeout: 0}");
    let cases = [
        ("--input absent.jsonl", "no such file"),
        ("--input model", "no .jsonl file"),
        ("--input yes.jsonl", "no row could be read"),
        ("--input run --output taken", "never overwritten"),
        ("--input run/rows.jsonl --output taken/old.jsonl", "never overwritten"),
        ("--input run/rows.jsonl --output run/rows.jsonl", "never overwritten"),
        ("--input run/rows.jsonl --output a.arrow --file-format parquet", "leave the flag out"),
        ("--input run --config absent.yaml", "check the path"),
        ("--input run --config typo.yaml", "target_max_tokens"),
        ("--input run --config section.yaml", "`compresion` is not a section"),
        ("--input run --config zero.yaml", "per_trajectory_timeout is 0"),
        ("--input run --sample-percent 0", "above 0"),
        ("--input run --base-url http://127.0.0.1:1/v1", "--model"),
        ("--input run --model acme/hosted", "--base-url"),
    ];
    let entries = || fs::read_dir(desk.path("")).unwrap().count();
    let before = entries();
    for (flags, phrase) in cases {
        desk.compress(flags).fails(2, &[phrase]);
    }
    assert_eq!((entries(), desk.read("taken/old.jsonl")), (before, "earlier".into()));
}

#[test]
fn openrouters_key_is_not_sent_to_another_endpoint() {
    let desk = Desk::new();
    let (_server, model) = summariser(|request| match request.token {
        None => reply("All of it."),
        Some(_) => Response::new(400, "{}"),
    });
    desk.write_rows("rows.jsonl", [row(0, 100, 1)]);
    desk.write("home/.env", "OPENROUTER_API_KEY=secret");
    desk.write("hermes.yaml", "summarization: {api_key_env: OPENROUTER_API_KEY}");
    let done =
        desk.compress(&format!("--input rows.jsonl --target-max-tokens 200 --config hermes.yaml {model}"));
    assert_eq!(done.ok()["compressed"], 1);
}
