//! `eval` with several models.

use super::*;
use crate::agents::{calls, runs, says, scripted};
use crate::proxy::upstream::Upstream;

const TASK: &str = "eval_items: [first, second]
enabled_toolsets: [terminal]
rewards: [{file: out.txt, exact: ab}]
";

/// Says `yes` at a cost of 7 tokens, but refuses prompts with `refused` in them, and is wrong on `missed`.
fn answering(refused: &'static str, missed: &'static str) -> Upstream {
    Upstream::start(move |request, wire| {
        let body = String::from_utf8_lossy(&request.body);
        if body.contains(refused) {
            return wire.json(400, json!({ "error": { "message": "too long" } }));
        }
        let choice = json!({ "message": says(if body.contains(missed) { "no" } else { "yes" }) });
        wire.json(
            200,
            json!({ "choices": [choice], "usage": { "prompt_tokens": 3, "completion_tokens": 7 } }),
        );
    })
}

#[test]
fn the_table_is_over_the_items_that_every_model_was_scored_on() {
    let (desk, one, two) = (Desk::new(), answering("long", "hard"), answering("never", "never"));
    let items = ["easy", "easy", "hard", "long"].map(|prompt| json!({ "prompt": prompt, "answer": "yes" }));
    desk.write("task.yaml", &format!("eval_items: {}\nrewards: [{{exact: 'yes'}}]", json!(items)));
    let outcome =
        desk.run(&format!("eval task.yaml --model m --base-url {} --base-url {}", one.url, two.url));
    assert!(outcome.stderr.contains("left out 1 item"), "{}", outcome.stderr);
    let found = outcome.ok();
    let column = |key: &str| json!([found["models"][0][key], found["models"][1][key]]);
    assert_eq!([column("n"), column("success")], [json!([3, 3]), json!([2.0 / 3.0, 1.0])]);
    assert_eq!([column("tokens"), column("turns")], [json!([7.0, 7.0]), json!([1.0, 1.0])]);
    let versus = &found["models"][1]["versus_first"];
    assert_eq!([&versus["wins"], &versus["losses"], &versus["ties"], &found["unpaired"]], [1, 0, 2, 1]);
    assert_eq!(found["items"][0]["prompt"], "hard");
}

#[test]
fn two_agents_part_ways_at_their_first_unlike_turn() {
    let agent = |then: &[(&str, Value)]| scripted(vec![calls(&[runs("pwd")]), calls(then), says("Done.")]);
    let right = agent(&[runs("printf ab > out.txt")]);
    let wrong = agent(&[runs("echo API_KEY=sk-abcdefghijklmnopqrstuvwxyz123456"), ("absent", json!({}))]);
    let desk = Desk::new();
    desk.write("task.yaml", TASK);
    let line =
        format!("eval task.yaml --model a --base-url {} --model b --base-url {}", right.url, wrong.url);
    let found = desk.run(&line).ok();
    assert_eq!(found["items"][0]["attempts"][1]["parts_at"], 2);
    assert_eq!(
        (&found["models"][1]["tool_errors"], &found["models"][1]["tokens"]),
        (&json!(1.0), &Value::Null)
    );
    let kept = desk.path(&format!("home/evals/{}/comparison.json", found["id"].as_str().unwrap()));
    assert!(!fs::read_to_string(kept).unwrap().contains("sk-abc"));

    let text = desk.text(&format!("{line} --show 1"));
    let lines = Vec::from_iter(text.lines());
    assert_eq!(lines[1], r#"  all   terminal({"command":"pwd"})"#);
    assert_eq!(lines[2], r#"  1   ✓ terminal({"command":"printf ab > out.txt"})"#);
    assert!(lines[3].starts_with("  2   ✗ terminal") && text.contains("part ways on 2 of 2 items"), "{text}");
}

#[test]
fn an_adapter_is_compared_with_its_base_and_with_an_endpoint() {
    let (desk, remote) = (Desk::new(), answering("never", "never"));
    let trained = desk.train("--name yes").ok();
    let local = "eval yes.jsonl --reward exact --config tiny.yaml --model model --model yes";
    let found = desk
        .run(&format!("{local} --model m --base-url local --base-url local --base-url {}", remote.url))
        .ok();
    let successes = [0, 1, 2].map(|nth| &found["models"][nth]["success"]);
    assert_eq!(successes, [&trained["before"]["success"], &trained["after"]["success"], &json!(1.0)]);
    assert!(found["models"][1]["versus_first"]["low"].as_f64().unwrap() > 0.0);
    assert_eq!(found["models"][1]["tokens"], 2.0);

    desk.run(&format!("{local} --model m --base-url local --base-url local")).fails(2, &["one for each"]);
    let asked = remote.seen().len();
    desk.run(&format!(
        "eval yes.jsonl --reward exact --model m --model typo --base-url {} --base-url local",
        remote.url
    ))
    .fails(2, &["typo"]);
    assert_eq!(remote.seen().len(), asked);
}
