//! Multi-turn rollouts, with real commands in real sandboxes.

use serde_json::{Value, json};

use crate::proxy::upstream::Upstream;
use crate::{Desk, Outcome, series};

const TASK: &str = "items: [{prompt: say one}, {prompt: say two}]
eval_items: [{prompt: say three}]
enabled_toolsets: [terminal]
rewards: [{file: out.txt, exact: ab}]
";

/// Gives the `nth` of `turns` to a conversation with `nth` replies in it, and then the last.
pub fn scripted(turns: Vec<Value>) -> Upstream {
    Upstream::start(move |request, wire| {
        let taken = messages(&request.body).iter().filter(|message| message["role"] == "assistant").count();
        let message = &turns[taken.min(turns.len() - 1)];
        wire.json(200, json!({ "choices": [{ "index": 0, "message": message, "finish_reason": "stop" }] }));
    })
}

pub fn messages(body: &[u8]) -> Vec<Value> {
    serde_json::from_slice::<Value>(body).unwrap()["messages"].as_array().unwrap().clone()
}

pub fn says(text: &str) -> Value {
    json!({ "role": "assistant", "content": text })
}

pub fn calls(calls: &[(&str, Value)]) -> Value {
    let call = |(nth, (name, arguments)): (usize, &(&str, Value))| json!({ "id": format!("c{nth}"), "type": "function", "function": { "name": name, "arguments": arguments.to_string() } });
    json!({ "role": "assistant", "tool_calls": Value::from_iter(calls.iter().enumerate().map(call)) })
}

pub fn runs(command: &str) -> (&'static str, Value) {
    ("terminal", json!({ "command": command }))
}

fn evaluate(more: &str, upstream: &Upstream) -> Outcome {
    let desk = Desk::new();
    desk.write("task.yaml", &format!("{TASK}{more}"));
    desk.score("task.yaml", upstream)
}

impl Desk {
    /// Scores a scripted model on an environment's held-out items.
    pub fn score(&self, env: &str, model: &Upstream) -> Outcome {
        let mut command = self.command(&format!("eval {env} --model m --base-url {}", model.url));
        Outcome::of(command.env("PATH", std::env::var_os("PATH").unwrap()).env("MY_API_KEY", "hunter2"))
    }

    /// What each of these calls returns, in one rollout of a task with `more` settings.
    pub fn results(&self, more: &str, made: &[(&str, Value)]) -> Vec<Value> {
        self.write("probe.yaml", &format!("eval_items: [go]\nrewards: [{{word_limit: 1}}]\n{more}"));
        let model = scripted(vec![calls(made), says("Done.")]);
        self.score("probe.yaml", &model).ok();
        let read = |it: &Value| it["content"].as_str().unwrap().parse().unwrap_or(it["content"].clone());
        last_sent(&model)[1..].iter().map(read).collect()
    }
}

/// What followed the prompt in the last request.
pub fn last_sent(upstream: &Upstream) -> Vec<Value> {
    messages(&upstream.seen().last().unwrap().body).split_off(1)
}

#[test]
fn parallel_calls_run_in_order_and_a_failed_one_is_told_to_the_model() {
    let turn = calls(&[runs("printf a > out.txt"), ("absent", json!({})), runs("printf b >> out.txt")]);
    let upstream = scripted(vec![turn, says("Done.")]);
    let score = evaluate("", &upstream).ok();
    assert_eq!(score["success"], 1.0);
    let counts =
        ["turns", "tool_calls", "tool_errors"].map(|name| &score["details"][format!("agent/{name}")]);
    assert_eq!(counts, [2.0, 3.0, 1.0]);
    let results = last_sent(&upstream).split_off(1);
    assert_eq!(Vec::from_iter(results.iter().map(|it| &it["tool_call_id"])), ["c0", "c1", "c2"]);
    assert!(results[1]["content"].as_str().unwrap().contains("`absent`"));
}

#[test]
fn one_malformed_call_does_not_discard_its_neighbours() {
    let call = |command| {
        format!(
            "<tool_call>{}</tool_call>",
            json!({ "name": "terminal", "arguments": { "command": command } })
        )
    };
    let text = call("printf a > out.txt") + "<tool_call>{oops</tool_call>" + &call("printf b >> out.txt");
    let upstream = scripted(vec![says(&text), says("Done.")]);
    assert_eq!(evaluate("", &upstream).ok()["success"], 1.0);
    let sent = last_sent(&upstream);
    assert_eq!(Vec::from_iter(sent.iter().map(|it| &it["role"])), ["assistant", "tool", "tool", "user"]);
    assert!(sent[3]["content"].as_str().unwrap().contains("could not be read"));
}

#[test]
fn a_call_inside_an_unclosed_think_block_is_not_made() {
    let call = json!({ "name": "terminal", "arguments": { "command": "printf ab > out.txt" } });
    for (opening, success) in [("<think>hm</think>", 1.0), ("<think>hm", 0.0)] {
        let upstream =
            scripted(vec![says(&format!("{opening}<tool_call>{call}</tool_call>")), says("Done.")]);
        assert_eq!(evaluate("", &upstream).ok()["success"], success);
    }
}

#[test]
fn the_turn_limit_ends_a_rollout_which_is_still_scored() {
    let upstream = scripted(vec![calls(&[runs("printf ab > out.txt")])]);
    assert_eq!(evaluate("max_agent_turns: 3", &upstream).ok()["success"], 1.0);
    assert_eq!(upstream.seen().len(), 3);
}

#[test]
fn a_result_over_budget_is_a_preview_and_the_model_can_read_the_rest() {
    let turns =
        vec![calls(&[runs("seq 1000")]), calls(&[runs("grep -c 999 .results/1-1.txt")]), says("Done.")];
    let upstream = scripted(turns);
    evaluate("default_result_size_chars: 300\npreview_size_chars: 50", &upstream).ok();
    let sent = last_sent(&upstream);
    let [long, count] = [1, 3].map(|nth| sent[nth]["content"].as_str().unwrap());
    assert!(long.len() < 300 && long.contains(".results/1-1.txt"), "{long}");
    assert_eq!(serde_json::from_str::<Value>(count).unwrap()["output"].as_str().unwrap().trim(), "1");
}

#[test]
fn an_endpoint_that_refuses_every_request_fails_the_command() {
    for status in [400, 401, 404] {
        let upstream =
            Upstream::start(move |_, wire| wire.json(status, json!({ "error": { "message": "not today" } })));
        evaluate("", &upstream).fails(1, &["not today"]);
    }
}

/// A model that makes this call in every turn, which is four tokens with the one that ends it.
fn caller() -> Desk {
    let (desk, call) = (Desk::new(), r#"{"name":"terminal","arguments":{"command":"pwd>out.txt"}}"#);
    clotho_fixtures::write_reciter(&desk.path("model"), &format!("<tool_call> {call} </tool_call>")).unwrap();
    desk
}

const TRAIN: &str =
    "train grpo task.yaml --config tiny.yaml --no-eval --group-size 2 --batch-size 4 --steps 1";

#[test]
fn every_turn_is_trained_on_its_sampled_tokens_and_tool_output_is_not() {
    let desk = caller();
    desk.write("task.yaml", &format!("{TASK}max_agent_turns: 3"));
    desk.run(&format!("{TRAIN} --keep-equal-groups")).fails(1, &["nothing to learn"]);
    let run = desk.run("run results").ok();
    assert_eq!(series(&run, "agent/tool_calls"), [Some(3.0)]);
    assert_eq!(series(&run, "tokens/trained"), [Some(4.0 * 3.0 * 4.0)]);
    assert_eq!(series(&run, "logprobs/diff_max"), [Some(0.0)]);
}

#[test]
fn a_conversation_that_fills_the_context_is_cut_off() {
    let desk = caller();
    desk.write("task.yaml", &format!("{TASK}max_agent_turns: 1000"));
    let score = desk.run("eval task.yaml --config tiny.yaml --max-length 250").ok();
    assert_eq!((&score["truncated"], &score["success"]), (&json!(1), &json!(0.0)));
}
