//! Fake secrets go in by every way there is, and are then sought in every byte that Clotho wrote.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use clotho_remote::mock::{Response, Server};
use serde_json::{Value, json};

use crate::Desk;
use crate::proxy::{Reply, Served};

/// Part of every secret here, in a form that the search index would keep as one word.
const MARK: &str = concat!("q7zr2lmx", "9vkp4tnb");
/// Stands beside them, to show that the search can find what was stored.
const KEPT: &str = "marmalade";

fn shaped() -> String {
    format!("sk-proj-{MARK}-one")
}

/// Secrets in a prompt, in reasoning, in arguments and in a result.
fn conversation() -> Vec<Value> {
    let arguments = json!({ "password": format!("{MARK}!"), "command": format!("login --token {MARK}2") });
    let call = json!({ "id": "c", "function": { "name": "terminal", "arguments": arguments.to_string() } });
    let output = json!({ "output": format!("FRUIT={KEPT}\nDB_PASSWORD={MARK}3\n") });
    vec![
        json!({ "role": "user", "content": format!("Use {} and badge {MARK}4", shaped()) }),
        json!({ "role": "assistant", "reasoning_content": shaped(), "tool_calls": [call] }),
        json!({ "role": "tool", "tool_call_id": "c", "content": output.to_string() }),
    ]
}

fn desk() -> Desk {
    let desk = Desk::new();
    desk.write("home/config.yaml", "redact:\n  patterns:\n    - 'badge (\\w+)'\n");
    desk.write(".hermes/.env", &format!("HOUSE_API_KEY={MARK}5\n"));
    desk
}

fn files(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

#[track_caller]
fn assert_clean(what: &str, text: &str) {
    assert!(text.contains(KEPT), "{what} lacks the conversation");
    assert!(!text.contains(MARK), "{what} has a secret");
}

/// The home is read first, since the last command to close the database empties its log.
#[track_caller]
fn assert_nothing_leaked(desk: &Desk) {
    let bytes = Vec::from_iter(files(&desk.path("home")).iter().flat_map(|file| fs::read(file).unwrap()));
    assert_clean("the home", &String::from_utf8_lossy(&bytes));
    assert_clean("show", &desk.run("show 1").ok().to_string());
    // Pairs and labels need replies without a placeholder.
    desk.run("rate 1 bad --correction Sorry").ok();
    for format in ["sharegpt", "openai", "dpo", "kto"] {
        desk.run(&format!("export --format {format} --output {format}.jsonl")).ok();
        assert_clean(format, &fs::read_to_string(desk.path(&format!("{format}.jsonl"))).unwrap());
    }
}

#[test]
fn no_secret_that_passes_through_the_proxy_is_written() {
    let upstream = Server::start(|request| {
        let echo = format!("{} and {MARK}5", request.token.unwrap());
        let body = String::from_utf8(request.body).unwrap();
        if body.contains("refuse") {
            return Response::new(401, json!({ "error": { "message": format!("not {echo}") } }).to_string());
        }
        let content = if body.contains("Thanks") { "Bye" } else { &echo };
        let choice =
            json!({ "message": { "role": "assistant", "content": content }, "finish_reason": "stop" });
        Response::new(200, json!({ "choices": [choice] }).to_string())
            .header("content-type", "application/json")
    });
    let (upstream, desk) = (upstream.unwrap(), desk());
    let served = Served::start(&desk, &format!("--upstream {}/v1", upstream.url));
    let ask = |messages: Vec<Value>| {
        let tools =
            json!([{ "type": "function", "function": { "name": "terminal", "description": shaped() } }]);
        let request = served.posting("/v1/chat/completions", json!({ "messages": messages, "tools": tools }));
        Reply::to(request.bearer_auth(format!("{MARK}6")).header("x-clotho-tag", shaped()))
    };
    let reply = ask(conversation());
    assert!(reply.text.contains(&format!("{MARK}6")), "the client gets what the upstream sent");
    let thanks = [reply.ok()["choices"][0]["message"].take(), json!({ "role": "user", "content": "Thanks" })];
    ask([conversation(), thanks.into()].concat()).ok();
    ask(vec![json!({ "role": "user", "content": "refuse" })]).fails(401, MARK);
    let (id, note) = (reply.header("x-clotho-turn"), format!("it leaked {}", shaped()));
    served.post("/v1/feedback", json!({ "id": id, "rating": "bad", "note": note, "correction": note })).ok();

    assert!(desk.path("home/clotho.db-wal").exists());
    assert_nothing_leaked(&desk);
    assert!(desk.run("show 2").ok().to_string().contains("not [REDACTED] and [REDACTED]"));
    assert!(!served.stop().stderr.contains(MARK));
}

#[test]
fn no_secret_in_an_imported_file_or_a_rating_is_written() {
    let (desk, mut messages) = (desk(), conversation());
    messages.push(json!({ "role": "assistant", "content": format!("It is {MARK}5") }));
    messages.extend([
        json!({ "role": "user", "content": "Thanks" }),
        json!({ "role": "assistant", "content": "Bye" }),
    ]);
    let broken = json!({ "messages": [{ "role": shaped(), "content": "hi" }] });
    desk.write("chats.jsonl", &format!("{}\n{broken}\n", json!({ "messages": messages })));
    for line in ["import chats.jsonl", &format!("rate 1 bad --note {0} --correction {0}", shaped()), "judge"]
    {
        let outcome = desk.run(line);
        assert!(!outcome.stderr.contains(MARK), "{}", outcome.stderr);
        assert!(!outcome.ok().to_string().contains(MARK), "{line}");
    }
    assert_nothing_leaked(&desk);
}

#[test]
fn a_bad_pattern_stops_everything_before_the_first_write() {
    let desk = Desk::new();
    desk.write("home/config.yaml", "redact: {patterns: ['badge (']}");
    desk.run("import yes.jsonl").fails(2, &["config.yaml", "`badge (`", "unclosed group"]);
    assert!(!desk.path("home/clotho.db").exists());
}

#[test]
fn the_home_and_the_store_are_their_owners_alone() {
    let (desk, upstream) = (Desk::new(), Server::start(|_| Response::new(500, "")).unwrap());
    let served = Served::start(&desk, &format!("--upstream {}/v1", upstream.url));
    served.post("/v1/chat/completions", json!({ "messages": conversation() }));
    assert!(desk.path("home/clotho.db-wal").exists());
    for path in files(&desk.path("home")).into_iter().chain([desk.path("home")]) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
}
