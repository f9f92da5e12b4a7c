//! `serve --model`, on the tiny random model and on one whose weights make it recite a text.

mod models;
mod replies;

use serde_json::{Value, json};

use crate::proxy::{Reply, Served};

const CHAT: &str = "/v1/chat/completions";
const COMPLETIONS: &str = "/v1/completions";

/// A seeded request that either route can answer, with `fields` over it.
fn body(fields: Value) -> Value {
    let messages = json!([{ "role": "user", "content": "say yes" }]);
    let mut body = json!({ "model": "any", "messages": messages, "seed": 1, "max_tokens": 30 });
    fields.as_object().unwrap().iter().for_each(|(name, value)| body[name] = value.clone());
    body
}

fn chat(served: &Served, fields: Value) -> Reply {
    served.post(CHAT, body(fields))
}

/// The chunks of a stream that ended well.
fn chunks(served: &Served, path: &str, mut fields: Value) -> Vec<Value> {
    fields["stream"] = true.into();
    let reply = served.post(path, body(fields));
    assert_eq!(reply.header("content-type"), Some("text/event-stream"), "{}", reply.text);
    let mut data = Vec::from_iter(reply.text.lines().filter_map(|line| line.strip_prefix("data: ")));
    assert_eq!(data.pop(), Some("[DONE]"));
    data.into_iter().map(|chunk| serde_json::from_str(chunk).unwrap()).collect()
}

/// What the chunks of one choice hold at `pointer`.
fn parts(chunks: &[Value], choice: usize, pointer: &str) -> Vec<Value> {
    let own = chunks.iter().map(|chunk| &chunk["choices"][0]).filter(|it| it["index"] == choice);
    own.filter_map(|it| it.pointer(pointer)).filter(|part| !part.is_null()).cloned().collect()
}

fn joined(chunks: &[Value], choice: usize, pointer: &str) -> Value {
    String::from_iter(parts(chunks, choice, pointer).iter().filter_map(Value::as_str)).into()
}

fn code(reply: &Reply) -> Value {
    serde_json::from_str::<Value>(&reply.text).unwrap()["error"]["code"].take()
}
