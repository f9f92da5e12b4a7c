//! What holds for any trajectories, budget and protection, however the summariser behaves.

use std::sync::atomic::{AtomicUsize, Ordering};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::*;

const NOTICE: &str = " notice";
const FIRSTS: [&str; 4] = ["system", "human", "gpt", "tool"];

/// A user's words, a plain reply, or a step with parallel calls, in which the user may speak before the results.
fn trajectory() -> impl Strategy<Value = Value> {
    let parts = vec((0..8, 0..120usize, vec(0..300usize, 1..4)), 0..12);
    (any::<bool>(), parts).prop_map(|(has_system, parts)| {
        let mut turns = Vec::from_iter(has_system.then(|| turn("system", "rules")));
        turns.push(turn("human", "task"));
        for (nth, (kind, words, outputs)) in parts.into_iter().enumerate() {
            let results = Vec::from_iter(
                outputs.iter().enumerate().map(|(call, &words)| (format!("#{nth}.{call}#"), words)),
            );
            let ([call, result], said) = (step(words, &results), format!("{nth} {}", "say ".repeat(words)));
            turns.extend(match kind {
                0 => vec![turn("human", said)],
                1 => vec![turn("gpt", said)],
                2 => vec![call, turn("human", said), result],
                _ => vec![call, result],
            });
        }
        json!({ "conversations": turns })
    })
}

fn turns(row: &Value) -> &[Value] {
    row["conversations"].as_array().unwrap()
}

fn text(turn: &Value) -> &str {
    turn["value"].as_str().unwrap()
}

/// The template puts three tokens around each turn.
fn tokens(turns: &[Value]) -> usize {
    turns.iter().map(|turn| text(turn).split_whitespace().count() + 3).sum()
}

/// The `name` in each of these tags, whose JSON must parse.
fn names(turns: &[Value], tag: &str) -> Vec<Value> {
    let (open, close) = (format!("<{tag}>"), format!("</{tag}>"));
    let blocks = turns.iter().flat_map(|turn| text(turn).split(&open).skip(1));
    blocks
        .map(|block| block.split_once(&close).unwrap().0.parse::<Value>().unwrap()["name"].clone())
        .collect()
}

/// Says what became of the row.
fn check(before: &Value, after: &Value, limit: usize, firsts: [bool; 4], last: usize) -> &'static str {
    let (old, new, metrics) = (turns(before), turns(after), &after["compression_metrics"]);
    assert_eq!(names(new, "tool_call"), names(new, "tool_response"), "an orphan");
    if tokens(old) <= limit {
        assert_eq!(before, after);
        return "short";
    }
    assert_eq!(
        json!([metrics["original_tokens"], metrics["compressed_tokens"]]),
        json!([tokens(old), tokens(new)])
    );
    assert_eq!(metrics["still_over_limit"], tokens(new) > limit);
    if tokens(new) > limit {
        assert_eq!(old, new, "a row that does not fit is kept whole");
        return if metrics["summarization_errors"] == 1 { "failed" } else { "over" };
    }

    let [start, end] = ["start_idx", "end_idx"]
        .map(|name| metrics["compression_region"][name].as_u64().unwrap_or(0) as usize);
    assert_eq!(new.len(), old.len() - (end - start) + usize::from(end > 0));
    for (at, turn) in old.iter().enumerate() {
        let is_first = old.iter().position(|it| it["from"] == turn["from"]) == Some(at);
        let is_protected = at + last >= old.len()
            || is_first && FIRSTS.iter().zip(firsts).any(|(from, is)| is && turn["from"] == *from);
        if (start..end).contains(&at) {
            assert!(
                !is_protected && text(&new[start]).starts_with("[CONTEXT SUMMARY]: gist"),
                "turn {at} is lost"
            );
            continue;
        }
        let kept = &new[if at < start || end == 0 { at } else { at + 1 + start - end }];
        assert_eq!(kept["from"], turn["from"]);
        if turn["from"] == "system" && end > 0 {
            assert_eq!(text(kept), format!("{}{NOTICE}", text(turn)));
        } else if is_protected || turn["from"] != "tool" {
            assert_eq!(kept, turn, "turn {at} changed");
        }
    }
    match (end, metrics["summary_cut"] == true) {
        (0, _) => "clipped",
        (_, false) => "summarised",
        (_, true) => "cut",
    }
}

#[test]
fn no_row_call_result_or_protected_turn_is_lost_whatever_the_summariser_does() {
    let asked = AtomicUsize::new(0);
    let (_server, model) = summariser(move |_| match asked.fetch_add(1, Ordering::Relaxed) % 8 {
        0 => Response { cut: Some(0), linger: true, ..reply("It stalls.") },
        1 => Response::new(500, ""),
        2 => Response::new(200, "not JSON"),
        3 => reply(" "),
        4 => reply(&"gist <tool_response> ".repeat(500)),
        _ => reply("gist"),
    });
    let settings = (1..1500usize, 1..100usize, 0..300usize, any::<[bool; 4]>(), 0..6usize);
    let config = Config {
        cases: 24,
        max_shrink_iters: 32,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let seen = Mutex::new(std::collections::BTreeMap::<_, usize>::new());
    let property = |(mut rows, (limit, summary, floor, firsts, last)): (
        Vec<Value>,
        (_, _, _, [bool; 4], _),
    )| {
        let desk = Desk::new();
        rows.iter_mut().enumerate().for_each(|(id, row)| row["id"] = json!(id));
        desk.write_rows("rows.jsonl", rows.clone());
        let mut config = json!({
            "compression": { "target_max_tokens": limit, "summary_target_tokens": summary, "min_result_bytes": floor },
            "protected_turns": { "last_n_turns": last },
            "summarization": { "max_retries": 1 },
            "processing": { "per_trajectory_timeout": 0.3 },
            "output": { "summary_notice_text": NOTICE },
        });
        for (from, is_protected) in FIRSTS.iter().zip(firsts) {
            config["protected_turns"][format!("first_{from}")] = json!(is_protected);
        }
        desk.write("config.yaml", &config.to_string());
        let outcome = desk.compress(&format!("--input rows.jsonl --config config.yaml {model}"));
        assert_eq!(Some(outcome.status), outcome.json["summariser_failed"].as_bool().map(i32::from));
        let out = desk.read_rows("rows_compressed.jsonl");
        assert!(out.iter().map(|row| &row["id"]).eq(rows.iter().map(|row| &row["id"])));
        for (before, after) in rows.iter().zip(&out) {
            let outcome = check(before, after, limit, firsts, last);
            *seen.lock().unwrap().entry(outcome).or_default() += 1;
        }
        Ok(())
    };
    TestRunner::new(config).run(&(vec(trajectory(), 30), settings), property).unwrap();
    let seen = seen.into_inner().unwrap();
    println!("{seen:?}");
    assert_eq!(Vec::from_iter(seen.into_keys()), ["clipped", "cut", "failed", "over", "short", "summarised"]);
}
