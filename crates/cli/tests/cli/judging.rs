//! `judge`, with a scripted endpoint on loopback as the model.

use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use clotho_remote::mock::{Request, Response, Server};
use serde_json::{Value, json};

use crate::proxy::Served;
use crate::{Desk, Outcome};

/// It answers by what it finds in the request, which it keeps.
struct Model {
    server: Server,
    asked: Arc<Mutex<Vec<Request>>>,
}

impl Model {
    fn start() -> Self {
        let asked = Arc::new(Mutex::new(Vec::new()));
        let log = Arc::clone(&asked);
        let server = Server::start(move |request| {
            let body = String::from_utf8(request.body.clone()).unwrap();
            log.lock().unwrap().push(request);
            let refuse =
                |status, why| Response::new(status, json!({ "error": { "message": why } }).to_string());
            let content =
                match ["locked", "enormous", "baffling", "rude"].into_iter().find(|it| body.contains(it)) {
                    Some("locked") => return refuse(401, "who are you"),
                    Some("enormous") => return refuse(400, "too many tokens"),
                    Some("baffling") => "Hard to say.",
                    Some(_) => "It was unkind.\nVerdict: bad",
                    None => "It helped.\nVerdict: good",
                };
            let choice =
                json!({ "message": { "role": "assistant", "content": content }, "finish_reason": "stop" });
            Response::new(200, json!({ "choices": [choice] }).to_string())
        });
        Self { server: server.unwrap(), asked }
    }

    fn judge(&self, flags: &str) -> String {
        format!("judge --model m --base-url {}/v1 {flags}", self.server.url)
    }

    fn requests(&self) -> usize {
        self.asked.lock().unwrap().len()
    }
}

fn chat(reply: &str) -> Value {
    json!([{ "role": "user", "content": format!("Say {reply}") }, { "role": "assistant", "content": reply }])
}

/// A call that fails, and then the answer if there is one.
fn stumble(answer: Option<&str>) -> Value {
    let call = json!({ "id": "c", "function": { "name": "read_file", "arguments": "{}" } });
    let messages = [
        json!({ "role": "user", "content": format!("Read {answer:?}") }),
        json!({ "role": "assistant", "tool_calls": [call] }),
        json!({ "role": "tool", "tool_call_id": "c", "content": r#"{"error": "no such file"}"# }),
    ];
    messages.into_iter().chain(answer.map(|text| json!({ "role": "assistant", "content": text }))).collect()
}

/// Their ids count from 1.
fn desk_with(conversations: impl IntoIterator<Item = Value>) -> Desk {
    let desk = Desk::new();
    let rows = conversations.into_iter().map(|messages| format!("{}\n", json!({ "messages": messages })));
    desk.write("chats.jsonl", &String::from_iter(rows));
    desk.run("import chats.jsonl").ok();
    desk
}

fn counts<const N: usize>(judged: &Value, names: [&str; N]) -> [u64; N] {
    names.map(|name| judged[name].as_u64().unwrap())
}

fn ratings(desk: &Desk, id: usize) -> Vec<Value> {
    desk.run(&format!("show {id}")).ok()["ratings"].as_array().unwrap().clone()
}

#[test]
fn the_rules_rate_each_finished_conversation_once_and_say_why() {
    let desk = desk_with([chat("hello"), stumble(Some("Done")), stumble(None)]);
    let run = |line| counts(&desk.run(line).ok(), ["good", "bad", "unfinished"]);
    assert_eq!(run("judge --of-model another"), [0, 0, 0]);
    assert_eq!(run("judge --search hello"), [1, 0, 0]);
    assert_eq!(run("judge"), [0, 1, 1]);
    assert_eq!(run("judge"), [0, 0, 1]);
    assert_eq!(run("judge --again"), [1, 1, 1]);
    let rating = &ratings(&desk, 2)[0];
    assert_eq!(rating["rater"], json!({ "kind": "judge", "name": "rules" }));
    assert!(rating["note"].as_str().unwrap().starts_with("Tool error in turn 1: `read_file`"));
    assert!(ratings(&desk, 3).is_empty());
}

#[test]
fn an_outage_makes_no_negative_of_the_replies_around_it() {
    let broken = |finish| {
        let mut messages = chat("more");
        messages[1]["finish_reason"] = json!(finish);
        messages
    };
    let joined = |parts: [Value; 3]| parts.iter().flat_map(|part| part.as_array().unwrap().clone()).collect();
    let desk = desk_with([
        joined([chat("one"), chat("two"), broken("error")]),
        joined([chat("three"), broken("cancelled"), chat("four")]),
        joined([chat("five"), broken("length"), chat("six")]),
    ]);
    assert_eq!([(); 2].map(|()| counts(&desk.run("judge").ok(), ["good", "bad"])), [[0, 3], [0, 0]]);
    assert_eq!([1, 2, 3].map(|id| ratings(&desk, id).len()), [1; 3]);
    assert_eq!(desk.run("list --judge bad").ok().as_array().unwrap().len(), 3);
    // Of the nine replies, only the one that ran on too long is the model's fault.
    assert_eq!(desk.run("export --format kto --output kto.jsonl").ok()["rows"], 1);
    let row: Value = serde_json::from_slice(&std::fs::read(desk.path("kto.jsonl")).unwrap()).unwrap();
    assert_eq!([&row["completion"][0]["content"], &row["label"]], [&json!("more"), &json!(false)]);
}

#[test]
fn the_rules_do_not_call_good_what_its_file_says_was_not_completed() {
    let desk = Desk::new();
    let said = json!([{ "from": "human", "value": "Fix it" }, { "from": "gpt", "value": "Looking" }]);
    desk.write("run.jsonl", &json!({ "conversations": said, "completed": false }).to_string());
    desk.run("import run.jsonl").ok();
    assert_eq!(counts(&desk.run("judge").ok(), ["good", "bad"]), [0, 1]);
}

#[test]
fn a_person_outranks_a_judge_before_or_after_and_their_agreement_is_shown() {
    let desk = desk_with([chat("one"), chat("two"), stumble(Some("Done")), chat("four")]);
    desk.run("rate 1 bad").ok();
    desk.run("judge").ok();
    desk.run("rate 2 good").ok();
    desk.run("rate 3 good").ok();
    let agreement = json!([{ "judge": "rules", "both_good": 1, "both_bad": 0, "lenient": 1, "harsh": 1 }]);
    assert_eq!(desk.run("judge --again").ok()["agreement"], agreement);
    let standing = [1, 2, 3, 4].map(|id| desk.run(&format!("show {id}")).ok()["rating"].clone());
    assert_eq!(standing, ["bad", "good", "good", "good"]);
    assert!(desk.text("judge").contains("1 of 3 (33%)"));
}

#[test]
fn what_a_model_could_not_judge_is_counted_named_and_left_for_next_time() {
    let (desk, model) = (desk_with(["kind", "rude", "baffling", "enormous"].map(chat)), Model::start());
    let outcome = desk.run(&model.judge(""));
    assert!(
        outcome.stderr.contains("trajectory 3 was not judged") && outcome.stderr.contains("too many tokens")
    );
    assert_eq!(counts(&outcome.ok(), ["good", "bad", "unreadable", "failed"]), [1, 1, 1, 1]);
    assert_eq!(ratings(&desk, 2)[0]["note"], "It was unkind.");
    assert!(ratings(&desk, 3).is_empty() && ratings(&desk, 4).is_empty());

    desk.run(&model.judge("")).fails(1, &["nothing could be judged", "too many tokens"]);
    assert_eq!(model.requests(), 6);
    // The rules find no fault in rudeness, and must not clear it.
    assert_eq!(counts(&desk.run("judge").ok(), ["good", "skipped"]), [3, 1]);
}

#[test]
fn an_endpoint_that_refuses_everything_is_not_asked_about_everything() {
    let replies = (0..40).map(|n| format!("{} {n}", if n < 8 { "fine" } else { "locked" }));
    let (desk, model) = (desk_with(replies.map(|reply| chat(&reply))), Model::start());
    desk.run(&model.judge("")).fails(1, &["stopped after rating 8", "who are you", "set OPENAI_API_KEY"]);
    assert_eq!(model.requests(), 16);
    desk.write("home/config.yaml", "judge: {quiet_seconds: 0}");
    desk.run(&model.judge("--follow")).fails(1, &["nothing could be judged"]);
}

#[test]
fn the_rubric_and_the_key_come_from_where_the_settings_say() {
    let (desk, model) = (desk_with([chat("kind")]), Model::start());
    desk.write("rubric.md", "\u{feff}Be brief.\r\nBe right.\r\n");
    desk.write("home/.env", "OPENAI_API_KEY=other\nHOUSE_KEY=ours\n");
    let url = &model.server.url;
    let config =
        format!("judge:\n  model: m\n  base-url: {url}/v1\n  key_env: HOUSE_KEY\n  rubric: rubric.md\n");
    desk.write("home/config.yaml", &config);
    let name = desk.run("judge").ok()["judge"].clone();
    let request = model.asked.lock().unwrap().remove(0);
    let body: Value = serde_json::from_slice(&request.body).unwrap();
    assert!(body["messages"][0]["content"].as_str().unwrap().ends_with(":\nBe brief.\nBe right."));
    assert_eq!(request.token.as_deref(), Some("ours"));

    let with = |rubric| Outcome::of(desk.command("judge --rubric").arg(rubric)).ok();
    let (same, other) = (with("Be brief.\nBe right."), with("- Be thorough."));
    assert_eq!((&same["judge"], &same["good"], &other["good"]), (&name, &json!(0), &json!(1)));
    assert_eq!(desk.run("judge --rules").ok()["judge"], "rules");
}

#[test]
fn bad_settings_are_refused_before_any_request() {
    let (desk, model) = (desk_with([chat("kind")]), Model::start());
    desk.write("empty.md", "\n");
    desk.run("judge --rubric brevity").fails(2, &["--rubric", "--model"]);
    desk.run("judge --model m --base-url localhost/v1").fails(2, &["--base-url", "http://"]);
    desk.run(&model.judge("--rubric rubrik.md")).fails(2, &["rubrik.md", "check the path"]);
    desk.run(&model.judge("--rubric empty.md")).fails(2, &["empty"]);
    desk.run(&model.judge("--concurrency 0")).fails(2, &["--concurrency is 0"]);
    desk.run(&model.judge("--rules")).fails(2, &["cannot be used with"]);
    let error = desk.run(&model.judge("--key-env pasted-key")).fails(2, &["--key-env", "give its name"]);
    assert!(!error.to_string().contains("pasted-key"));
    assert_eq!(model.requests(), 0);
}

#[test]
fn a_local_model_is_a_judge_too_unless_it_babbles() {
    let desk = desk_with([chat("yes")]);
    desk.write("home/config.yaml", "judge: {max_tokens: 4}");
    desk.run("judge --model model").fails(1, &["nothing could be judged", "the reply"]);
    assert!(ratings(&desk, 1).is_empty());
    clotho_fixtures::write_reciter(&desk.path("model"), "Curt. Verdict: bad").unwrap();
    assert_eq!(desk.run("judge --model model").ok()["bad"], 1);
    assert_eq!(ratings(&desk, 1)[0]["note"], "Curt.");
}

/// `judge --follow`, killed when it is dropped.
struct Following(Child);

impl Following {
    fn start(desk: &Desk, line: &str) -> Self {
        let mut command = desk.command(&format!("{line} --follow --json"));
        Self(command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap())
    }

    fn stop(mut self) -> Value {
        Command::new("sh").args(["-c", &format!("kill {}", self.0.id())]).status().unwrap();
        assert!(self.0.wait().unwrap().success());
        serde_json::from_reader(self.0.stdout.take().unwrap()).unwrap()
    }
}

impl Drop for Following {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[track_caller]
pub fn eventually(holds: impl Fn() -> bool) {
    let mut tries = (0..600).inspect(|_| std::thread::sleep(Duration::from_millis(100)));
    assert!(tries.any(|_| holds()));
}

#[test]
fn a_judge_follows_the_proxy_that_it_asks_through_without_judging_itself() {
    let (desk, model) = (Desk::new(), Model::start());
    desk.write("home/config.yaml", "judge: {quiet_seconds: 0}");
    let served = Served::start(&desk, &format!("--upstream {}/v1", model.server.url));
    let following = Following::start(&desk, &format!("judge --model m --base-url {}/v1", served.url));
    let mut messages = Vec::new();
    for round in 1..=2 {
        messages.push(json!({ "role": "user", "content": format!("Question {round}") }));
        let reply = served.post("/v1/chat/completions", json!({ "model": "m", "messages": messages })).ok();
        messages.push(reply["choices"][0]["message"].clone());
        eventually(|| ratings(&desk, 1).len() == round);
    }
    let judged = following.stop();
    assert!(judged["good"] == 1 && judged["skipped"].as_u64() >= Some(1), "{judged}");
    assert_eq!(model.requests(), 4);
}

#[test]
fn following_leaves_a_conversation_alone_until_it_has_gone_quiet() {
    let (desk, model) = (Desk::new(), Model::start());
    desk.write("home/config.yaml", "judge: {quiet_seconds: 3600}");
    let served = Served::start(&desk, &format!("--upstream {}/v1", model.server.url));
    served.post("/v1/chat/completions", json!({ "messages": [{ "role": "user", "content": "Now" }] })).ok();
    let old = json!({ "messages": chat("long ago"), "timestamp": "2020-01-01T00:00:00Z" });
    desk.write("old.jsonl", &old.to_string());
    desk.run("import old.jsonl").ok();
    let following = Following::start(&desk, "judge");
    eventually(|| !ratings(&desk, 2).is_empty());
    assert_eq!(following.stop()["good"], 1);
    assert!(ratings(&desk, 1).is_empty());
}
