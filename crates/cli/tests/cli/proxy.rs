//! `serve`, in front of a scripted upstream.

mod access;
mod durability;
mod failures;
mod recording;
mod relaying;
pub mod served;
mod starting;
pub mod upstream;

use std::time::{Duration, Instant};

use serde_json::{Value, json};
pub use served::{Reply, Served};
pub use upstream::Upstream;
use upstream::{Seen, Wire};

use crate::Desk;

const CHAT: &str = "/v1/chat/completions";
const DONE: &str = "data: [DONE]\n\n";

/// `serve` in front of an upstream that follows `script`.
fn stage(script: impl Fn(&Seen, &mut Wire) + Send + Sync + 'static) -> (Desk, Upstream, Served) {
    let (desk, upstream) = (Desk::new(), Upstream::start(script));
    let served = Served::start(&desk, &format!("--upstream {}", upstream.url));
    (desk, upstream, served)
}

/// A model that says `Re: ` and the last message, streamed if it is asked to.
fn parrot(seen: &Seen, wire: &mut Wire) {
    let request: Value = serde_json::from_slice(&seen.body).unwrap_or_default();
    let last = request["messages"].as_array().and_then(|messages| messages.last()?["content"].as_str());
    let text = format!("Re: {}", last.unwrap_or_default());
    if request["stream"] == true {
        wire.stream().send(&piece(&text)).send(&finish("stop")).send(DONE).end();
    } else {
        let choice = json!({ "message": { "role": "assistant", "content": text }, "finish_reason": "stop" });
        wire.json(
            200,
            json!({ "id": format!("reply-{}", seen.body.len()), "model": "parrot", "choices": [choice] }),
        );
    }
}

fn ask(text: &str, stream: bool) -> Value {
    json!({ "model": "m", "messages": [{ "role": "user", "content": text }], "stream": stream })
}

fn event(json: Value) -> String {
    format!("data: {json}\n\n")
}

fn piece(text: &str) -> String {
    event(json!({ "choices": [{ "index": 0, "delta": { "content": text } }] }))
}

fn finish(reason: &str) -> String {
    event(json!({ "choices": [{ "index": 0, "delta": {}, "finish_reason": reason }] }))
}

fn turn_id(reply: &Reply) -> &str {
    reply.header("x-clotho-turn").unwrap()
}

/// The trajectory that a reply went into.
fn trajectory(desk: &Desk, reply: &Reply) -> Value {
    desk.run(&format!("show {}", turn_id(reply))).ok()
}

fn every_turn(trajectory: &Value) -> impl Iterator<Item = &Value> {
    ["turns", "branches"].into_iter().flat_map(|key| trajectory[key].as_array().unwrap())
}

fn turn(desk: &Desk, id: &str) -> Value {
    every_turn(&desk.run(&format!("show {id}")).ok()).find(|turn| turn["id"] == id).unwrap().clone()
}

#[track_caller]
fn eventually(holds: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Reads a stream as far as `mark`.
fn read_to(stream: &mut impl std::io::Read, mark: &str) -> String {
    let (mut text, mut byte) = (Vec::new(), [0]);
    while !text.ends_with(mark.as_bytes()) {
        stream.read_exact(&mut byte).unwrap();
        text.extend(byte);
    }
    String::from_utf8(text).unwrap()
}

/// Whether any file of the store holds this text.
fn is_on_disk(desk: &Desk, text: &str) -> bool {
    let files =
        std::fs::read_dir(desk.path("home")).unwrap().flat_map(|file| std::fs::read(file.unwrap().path()));
    files.into_iter().any(|bytes| String::from_utf8_lossy(&bytes).contains(text))
}
