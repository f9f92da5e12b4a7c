//! Scores, and the filters that choose rows by them.

use super::*;

/// Gives these replies, one to a request, and then begins again.
fn in_turn(replies: Vec<Value>) -> Upstream {
    let next = AtomicUsize::new(0);
    answering(move |_| replies[next.fetch_add(1, Ordering::SeqCst) % replies.len()].clone())
}

#[test]
fn the_best_samples_are_kept_and_other_filters_ask_for_nothing() {
    let (desk, model) = (Desk::new(), in_turn(["3", "<think>Hm.</think>4", "4"].map(says).into()));
    desk.write("p.jsonl", "Question,Answer\n2+2?,4\n2+3?,5\nno answer,\n");
    fs::rename(desk.path("p.jsonl"), desk.path("sums.csv")).unwrap();
    let job = format!(
        "--dataset-file sums.csv --run-name r --model m --base-url {} --distribution none",
        model.url
    );
    let done = desk
        .run(&format!("batch {job} --reward number --samples-per-prompt 3 --num-workers 1 --keep-best 1"))
        .ok();
    assert_eq!(
        json!([done["rows"], done["left_out"], done["kept_reward"], done["skipped_lines"]]),
        json!([6, { "not_best": 4 }, 0.5, 1])
    );
    assert_eq!((desk.column("sample_index"), desk.column("success")), (json!([1, 0]), json!([true, false])));
    assert_eq!(desk.lines(MERGED)[0]["rewards"], json!([{ "name": "number", "score": 1.0 }]));

    for (filters, samples, left_out) in [
        ("--min-reward 1", json!([1, 2]), json!({ "low_reward": 4 })),
        ("--require-reasoning --keep-best 1", json!([1, 1]), json!({ "no_reasoning": 4 })),
        ("", json!([1, 0]), json!({ "not_best": 4 })),
        ("--completed-only=False", json!([0, 1, 2, 0, 1, 2]), json!({})),
    ] {
        assert_eq!(desk.run(&format!("batch --run-name r --merge {filters}")).ok()["left_out"], left_out);
        assert_eq!(desk.column("sample_index"), samples);
    }
    assert_eq!(model.seen().len(), 6);
    desk.run(&format!("batch {job} --reward exact --samples-per-prompt 3 --resume"))
        .fails(2, &["the rewards have changed"]);
}

#[test]
fn a_row_that_did_not_end_well_says_so() {
    let desk = Desk::prompting(["fine", "invents", "loops", "silent", "long", "mute"]);
    let model = Upstream::start(|request, wire| {
        let (said, cut) = (
            messages(&request.body),
            |text| json!({ "choices": [{ "message": says(text), "finish_reason": "length" }] }),
        );
        match said[0]["content"].as_str().unwrap() {
            "invents" if said.len() == 1 => answer(wire, calls(&[("teleport", json!({}))])),
            "loops" => answer(wire, calls(&[runs("true")])),
            "silent" => answer(wire, says("")),
            "long" => wire.json(200, cut("It was a")),
            "mute" => wire.json(200, cut("")),
            _ => answer(wire, says("ok")),
        }
    });
    let Outcome { status, json, stderr } = desk.batch("--distribution terminal_only --max_turns 2", &model);
    assert!(
        status == 1 && stderr.contains("p.jsonl:6: the reply was cut off before its first word"),
        "{stderr}"
    );
    assert_eq!(json!([json["left_out"], json["failed_prompts"]]), json!([{ "invalid_calls": 1 }, 1]));
    assert_eq!(
        ["prompt_index", "completed", "partial", "api_calls"].map(|key| desk.column(key)),
        [
            json!([0, 2, 3, 4]),
            json!([true, false, false, false]),
            json!([false, false, false, true]),
            json!([1, 2, 1, 1])
        ]
    );
    desk.run("batch --run-name r --merge --completed-only --keep-invalid-calls");
    assert_eq!(desk.column("prompt_index"), json!([0, 1]));
    assert_eq!(desk.column("tool_stats")[0], desk.column("tool_stats")[1]);
}

#[test]
fn a_judge_scores_without_seeing_the_preamble_and_its_failure_is_no_score() {
    let (desk, model) = (Desk::prompting(["a", "b"]), scripted(vec![says("ok")]));
    let judge = in_turn(["Scores: 7", "I cannot say.", "Scores: 2"].map(says).into());
    let flags = format!(
        "--resume --num_workers 1 --ephemeral_system_prompt fleeting --rubric Kindness --judge-model j --judge-base-url {}",
        judge.url
    );
    assert_eq!((desk.batch(&flags, &model).status, desk.column("reward")), (1, json!([0.7])));
    assert!(desk.read("data/r/errors.jsonl").contains("I cannot say"));
    assert_eq!(desk.batch(&flags, &model).ok()["usage"]["estimated"], true);
    assert_eq!(desk.column("reward"), json!([0.7, 0.2]));
    let shown = json!(bodies(&judge)).to_string();
    assert!(shown.contains("Kindness") && !shown.contains("fleeting"));
}

#[test]
fn an_environment_of_any_kind_lends_its_prompt_tools_and_rewards() {
    const YAML: &str = "prompt: 'Write {{ word }}'\nsystem_prompt: Be brief\nenabled_toolsets: [terminal]\n\
        rewards: [{file: out, exact: '{{ word }}'}]\n";
    const PYTHON: &str = "from clotho import Environment\n\nclass Words(Environment):\n    items = ['unused']\n\
        \x20   def format_prompt(self, item): return 'Write ' + item['word']\n\
        \x20   async def compute_reward(self, item, result, ctx):\n\
        \x20       return float(ctx.terminal('cat out')['output'] == item['word'])\n";
    for (file, text, tools) in
        [("words.yaml", YAML, json!(["terminal"])), ("words.py", PYTHON, json!(["terminal", "file"]))]
    {
        let (desk, model) = (Desk::new(), scripted(vec![calls(&[runs("printf red > out")]), says("Done.")]));
        desk.write(
            "p.jsonl",
            "{\"word\": \"red\"}\n{\"colour\": 1}\n{\"word\": \"blue\"}\n{\"word\": \"red\"}\n",
        );
        desk.write(file, text);
        let mut command = desk.batch_command(&format!("--env {file}"), &model);
        assert_eq!(
            Outcome::of(command.env("PATH", std::env::var_os("PATH").unwrap())).ok()["skipped_lines"],
            1
        );
        assert_eq!(desk.column("reward"), json!([1.0, 0.0, 1.0]), "{file}");
        let row = &desk.lines(MERGED)[1];
        assert_eq!(
            json!([row["conversations"][1]["value"], row["toolsets_used"]]),
            json!(["Write blue", tools])
        );
        assert_eq!(row["conversations"][0]["value"].as_str().unwrap().ends_with("Be brief"), text == YAML);
    }
}

#[test]
fn a_full_context_is_a_partial_row_and_a_redacted_reply_is_left_out() {
    let desk = Desk::prompting(["fills", "leaks"]);
    let model = Upstream::start(|request, wire| match &messages(&request.body)[..] {
        [only] if only["content"] == "leaks" => answer(wire, says(&format!("ghp_{}", "a1B2".repeat(9)))),
        [_] => answer(wire, calls(&[runs("true")])),
        _ => wire
            .json(400, json!({ "error": { "message": "This model's maximum context length is 8 tokens" } })),
    });
    let done = desk.batch("--distribution terminal_only", &model).ok();
    assert_eq!((&done["left_out"], desk.column("partial")), (&json!({ "redacted": 1 }), json!([true])));
}

#[test]
fn another_judge_is_a_change_of_rewards_and_an_empty_image_hides_no_docker_image() {
    let (desk, model) = (Desk::prompting(["go"]), scripted(vec![says("Score: 1")]));
    let judged = |name| format!("--rubric good --judge-model {name} --judge-base-url {} --resume", model.url);
    desk.batch(&judged("one"), &model).ok();
    desk.batch(&judged("two"), &model).fails(2, &["the rewards have changed"]);

    desk.write("p.jsonl", r#"{"prompt": "go", "image": null, "docker_image": "tiny"}"#);
    desk.batch("--distribution terminal_only --strict --output-dir other", &model).fails(2, &["an `image`"]);
}
