//! What is trained on, what is left out, and what is said about it.

use super::*;

fn message(role: &str, content: &str) -> Value {
    json!({ "role": role, "content": content })
}

fn trained_tokens(run: &Value) -> f64 {
    series(run, "tokens/trained").into_iter().flatten().sum()
}

/// Two calls to `red` and an answer, with `blue` on offer too. The words are those of its schema and the first result.
fn agent(schema_words: usize, output_words: usize) -> Value {
    let tool = |name, words| json!({ "type": "function", "function": { "name": name, "description": "one ".repeat(words) } });
    let call = |id| {
        let call = json!({ "id": id, "type": "function", "function": { "name": "red", "arguments": "{}" } });
        json!({ "role": "assistant", "content": "", "tool_calls": [call] })
    };
    let result = |id, words| json!({ "role": "tool", "tool_call_id": id, "content": "two ".repeat(words) });
    let (question, answer) = (message("user", "say yes"), message("assistant", "yes"));
    let messages = [question, call("a"), result("a", output_words), call("b"), result("b", 1), answer];
    json!({ "messages": messages, "tools": [tool("red", 1), tool("blue", schema_words)] })
}

#[test]
fn only_replies_are_trained_with_their_end_token_and_never_masked_or_redacted_ones() {
    let desk = Desk::new();
    let masked = json!({ "role": "assistant", "content": "no no no no", "weight": 0 });
    let ask = || message("user", "say one two three");
    let secret = message("assistant", "it is sk-proj-0123456789abcdefghij0123456789");
    let last = message("assistant", "red blue");
    let messages = [ask(), message("assistant", "yes"), ask(), masked, ask(), secret, ask(), last];
    desk.write_rows("chat.jsonl", [json!({ "messages": messages })]);
    let outcome = desk.learn("sft --data chat.jsonl --eval-data yes.jsonl --no-eval");
    assert!(outcome.stderr.contains("1 with a redacted secret"), "{}", outcome.stderr);
    let run = outcome.ok();
    assert_eq!((trained_tokens(&run), &run["data"]["examples"]), (2.0 + 3.0, &json!(1)));
}

#[test]
fn a_tool_turn_is_trained_in_the_prompt_that_serve_gives_it() {
    let desk = Desk::new();
    let mut request = agent(5, 5);
    request["messages"].as_array_mut().unwrap().pop();
    (request["model"], request["max_tokens"]) = (json!("model"), json!(1));
    let served = crate::proxy::Served::start(&desk, "--model model");
    let reply = served.post("/v1/chat/completions", request);
    let correction =
        json!({ "id": reply.header("x-clotho-turn"), "rating": "bad", "correction": "red blue" });
    let prompt = reply.ok()["usage"]["prompt_tokens"].as_u64().unwrap();
    served.post("/v1/feedback", correction).ok();
    let run = desk.learn("sft --no-eval").ok();
    assert_eq!((&run["data"]["needed_context"], trained_tokens(&run)), (&json!(prompt + 3), 3.0));
}

#[test]
fn long_turns_are_named_and_trim_drops_unused_schemas_before_old_output() {
    let desk = Desk::new();
    let line = "sft --data agent.jsonl --eval-data yes.jsonl --no-eval";
    desk.write_rows("agent.jsonl", [agent(5, 5)]);
    let whole = trained_tokens(&desk.learn(line).ok());

    desk.write_rows("agent.jsonl", [agent(600, 100)]);
    desk.learn(line).fails(2, &["3 too long", "agent.jsonl:1", "context of 512", "--trim would fit it"]);
    let outcome = desk.learn(&format!("{line} --trim"));
    assert!(outcome.stderr.contains("3 unused tool schemas and 0 old tool outputs"), "{}", outcome.stderr);
    let run = outcome.ok();
    assert!(trained_tokens(&run) == whole && run["data"]["needed_context"].as_u64() > Some(700));

    // The second call answers the long result, which therefore stays, and is too long.
    desk.write_rows("agent.jsonl", [agent(5, 600)]);
    let outcome = desk.learn(&format!("{line} --trim"));
    for phrase in ["1 too long", "even trimmed", "1 unused tool schema and 1 old tool output"] {
        assert!(outcome.stderr.contains(phrase), "{}", outcome.stderr);
    }
    assert_eq!(outcome.ok()["skipped"], 1);
    desk.learn(&format!("{line} --trim --strict")).fails(2, &["1 row", "--strict"]);
}

#[test]
fn data_that_a_method_cannot_use_is_refused_with_counts_and_nothing_is_written() {
    let desk = Desk::with_feedback();
    desk.write_rows("good.jsonl", prompts().map(|it| labelled(&it, "yes", true)));
    desk.write_rows("bad.jsonl", prompts().map(|it| labelled(&it, "no", false)));
    for (line, phrases) in [
        ("sft", &["the store has no usable good reply", "of 0 conversations", "clotho rate"][..]),
        ("sft --data bad.jsonl", &["0 good and 100 bad"]),
        ("dpo --data rated.jsonl", &["no usable preference", "50 good and 50 bad", "train kto"]),
        ("kto --data yes.jsonl", &["100 unrated", "`label`"]),
        ("kto --data good.jsonl", &["both labels", "100 good and 0 bad", "train sft"]),
        ("sft --data yes.jsonl --eval-data yes.jsonl", &["nothing to train on"]),
        ("sft --data nowhere.jsonl", &["nowhere.jsonl"]),
    ] {
        desk.learn(line).fails(2, phrases);
    }
    assert!(!desk.path("home").exists());
}

#[test]
fn both_sides_of_a_contradiction_are_left_out_and_named() {
    let desk = Desk::new();
    let flags = "--data mixed.jsonl --eval-data yes.jsonl --no-eval";
    let rows = [("one", "yes", true), ("one", "yes", false), ("two", "yes", true), ("two", "no", false)];
    desk.write_rows("mixed.jsonl", rows.map(|(prompt, reply, label)| labelled(prompt, reply, label)));
    for (method, examples) in [("sft", 1), ("dpo", 1), ("kto", 2)] {
        let outcome = desk.learn(&format!("{method} {flags}"));
        for phrase in ["2 contradictory", "mixed.jsonl:1", "mixed.jsonl:2"] {
            assert!(outcome.stderr.contains(phrase), "{}", outcome.stderr);
        }
        assert_eq!(outcome.ok()["data"]["examples"], examples, "{method}");
    }
    let pair =
        |[chosen, rejected]: [&str; 2]| json!({ "prompt": "one", "chosen": chosen, "rejected": rejected });
    desk.write_rows("mixed.jsonl", [["yes", "no"], ["no", "yes"]].map(pair));
    desk.learn(&format!("dpo {flags}")).fails(2, &["2 contradictory", "ranked the other way"]);
}

#[test]
fn a_stored_prompt_keeps_its_side_as_the_store_grows_and_its_copies_join_it() {
    let desk = Desk::new();
    let trained = |name: &str, rows: Vec<Value>| {
        desk.write_rows("more.jsonl", rows);
        desk.run("import more.jsonl").ok();
        desk.learn(&format!("sft --steps 1 --no-eval --name {name}")).ok();
        let ids = desk.run(&format!("adapter show {name}")).ok()["learned_from"]["trajectories"].take();
        Vec::from_iter(ids.as_array().unwrap().iter().map(|id| id.as_str().unwrap().parse::<u32>().unwrap()))
    };
    let first = trained("first", prompts().map(|it| labelled(&it, "yes", true)).collect());
    assert!((80..100).contains(&first.len()));
    let copy = |it: String| json!({ "system": "It is Monday.", "prompt": it.to_uppercase(), "completion": "yes", "label": true });
    let second = trained("second", prompts().map(copy).collect());
    assert_eq!(second, Vec::from_iter(first.iter().copied().chain(first.iter().map(|id| id + 100))));
}
