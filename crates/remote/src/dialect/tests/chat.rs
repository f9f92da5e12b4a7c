use super::*;

fn usage() -> Value {
    json!({
        "prompt_tokens": 30, "completion_tokens": 9,
        "prompt_tokens_details": { "cached_tokens": 20 }, "completion_tokens_details": { "reasoning_tokens": 3 },
    })
}

pub fn plain() -> Value {
    let message = json!({
        "role": "assistant", "content": "One moment 🌦", "reasoning_content": "Two cities.",
        "tool_calls": [
            { "id": "a", "type": "function", "function": { "name": "weather", "arguments": "{\"city\": \"Zürich\"}" } },
            { "id": "b", "type": "function", "function": { "name": "time", "arguments": "" } },
        ],
    });
    json!({ "id": "r1", "model": "m", "choices": [{ "message": message, "finish_reason": "tool_calls" }], "usage": usage() })
}

fn chunk(choice: Value) -> Value {
    json!({ "id": "r1", "model": "m", "choices": [choice], "usage": null })
}

fn delta(delta: Value) -> Value {
    chunk(json!({ "index": 0, "delta": delta, "finish_reason": null }))
}

fn finish(reason: &str) -> Value {
    chunk(json!({ "index": 0, "delta": {}, "finish_reason": reason }))
}

pub fn streamed() -> Vec<Value> {
    let piece = |piece: Value| delta(json!({ "tool_calls": [piece] }));
    vec![
        json!({ "id": "", "model": "", "choices": [], "prompt_filter_results": [] }),
        delta(json!({ "role": "assistant", "content": null, "reasoning_content": "Two" })),
        delta(json!({ "reasoning_content": " " })),
        delta(json!({ "reasoning_content": "cities." })),
        delta(json!({ "content": "One moment" })),
        delta(json!({ "content": " 🌦" })),
        piece(json!({ "index": 0, "id": "a", "function": { "name": "weather", "arguments": "{\"city\":" } })),
        piece(json!({ "index": 1, "id": "b", "function": { "name": "time" } })),
        piece(json!({ "index": 0, "function": { "arguments": " \"Zürich\"}" } })),
        finish("tool_calls"),
        json!({ "id": "r1", "choices": [], "usage": usage() }),
    ]
}

pub fn plain_text() -> Value {
    let choice = |index, text, reason| json!({ "index": index, "text": text, "finish_reason": reason });
    json!({ "id": "r1", "model": "m", "choices": [choice(0, "One moment 🌦", "length"), choice(1, "No", "stop")] })
}

pub fn streamed_text() -> Vec<Value> {
    vec![
        chunk(json!({ "index": 1, "text": "N" })),
        chunk(json!({ "index": 0, "text": "One moment" })),
        chunk(json!({ "index": 1, "text": "o", "finish_reason": "stop" })),
        chunk(json!({ "index": 0, "text": " 🌦", "finish_reason": "length" })),
    ]
}

#[test]
fn a_reply_keeps_its_calls_reasoning_usage_and_finish_reason() {
    assert_eq!(reply(Dialect::Chat, &plain()), [expected(Some(3))]);
    let texts = reply(Dialect::Completions, &plain_text());
    let texts = Vec::from_iter(
        texts.iter().map(|it| (it.message.content.as_str(), it.outcome.finish_reason.clone())),
    );
    assert_eq!(texts, [("One moment 🌦", Some(Finish::Length)), ("No", Some(Finish::Stop))]);
}

#[test]
fn a_history_is_read_and_its_tools_stay_the_text_that_was_sent() {
    let tools = r#"[ {"type": "function", "function": {"name": "weather", "description": "Looks out", "parameters": {"type": "object"}}} ]"#;
    let messages = json!([
        { "role": "developer", "content": "Be brief." },
        { "role": "user", "content": [{ "type": "text", "text": "Weather?" }] },
        plain()["choices"][0]["message"],
        { "role": "tool", "tool_call_id": "a", "content": "Rain" },
        { "role": "tool", "tool_call_id": "b", "content": "Noon" },
        { "role": "control", "content": "Thanks" },
    ]);
    let body = format!(r#"{{"messages": {messages}, "tools": {tools}, "n": 2, "stream": true}}"#);
    let request = Dialect::Chat.read_request(body.as_bytes()).unwrap();
    assert_history(&request);
    assert_eq!((request.tools.unwrap().json(), request.n, request.stream), (tools, 2, true));
}

#[test]
fn a_prompt_is_a_users_message() {
    for prompt in [json!("Once"), json!(["Once"])] {
        let request = request(Dialect::Completions, json!({ "prompt": prompt, "tools": null }));
        assert_eq!(request.messages, [Message::new(Role::User, "Once")]);
    }
}

#[test]
fn calls_are_joined_whatever_a_server_repeats_or_omits() {
    let piece = |index: Option<u8>, id: &str, name: &str, arguments: &str| {
        delta(
            json!({ "tool_calls": [{ "index": index, "id": id, "function": { "name": name, "arguments": arguments } }] }),
        )
    };
    let (none, zero, one) = (None, Some(0), Some(1));
    let (open, close, second) = (r#"{"x":"#, "1}", r#"{"x":2}"#);
    for (habit, pieces, ids) in [
        (
            "repeats the name",
            [(zero, "a", "read", open), (zero, "a", "read", close), (one, "b", "read", second)],
            ["a", "b"],
        ),
        (
            "splits the name",
            [(zero, "a", "re", open), (zero, "", "ad", close), (one, "b", "read", second)],
            ["a", "b"],
        ),
        (
            "omits the index",
            [(none, "a", "read", open), (none, "", "", close), (none, "b", "read", second)],
            ["a", "b"],
        ),
        (
            "goes by id",
            [(none, "a", "read", open), (none, "b", "read", second), (none, "a", "", close)],
            ["a", "b"],
        ),
        (
            "always says 0",
            [(zero, "a", "read", open), (zero, "", "", close), (zero, "b", "read", second)],
            ["a", "b"],
        ),
        (
            "gives no ids",
            [(none, "", "read", open), (none, "", "read", close), (none, "", "read", second)],
            ["", ""],
        ),
    ] {
        let mut events =
            Vec::from(pieces.map(|(index, id, name, arguments)| piece(index, id, name, arguments)));
        events.push(finish("tool_calls"));
        let calls = [call(ids[0], "read", json!({ "x": 1 })), call(ids[1], "read", json!({ "x": 2 }))];
        assert_eq!(assemble(Dialect::Chat, &events)[0].message.tool_calls, calls, "a server that {habit}");
    }
}

#[test]
fn reasoning_is_found_once_under_any_of_its_keys() {
    let details = json!([{ "type": "reasoning.text", "text": "hm" }]);
    for form in [
        json!({ "reasoning": "hm" }),
        json!({ "thinking": "hm" }),
        json!({ "reasoning_details": details }),
        json!({ "reasoning_content": "hm", "reasoning": "hm", "reasoning_details": details }),
        json!({ "content": [{ "type": "thinking", "thinking": [{ "type": "text", "text": "hm" }] }] }),
    ] {
        let thinking = Message { reasoning: Some("hm".into()), ..Message::new(Role::Assistant, "") };
        assert_eq!(reply(Dialect::Chat, &json!({ "choices": [{ "message": form }] }))[0].message, thinking);
        assert_eq!(assemble(Dialect::Chat, &[delta(form), finish("length")])[0].message, thinking);
    }
}

#[test]
fn a_stream_is_finished_when_every_choice_is_and_ends_with_done() {
    let mut assembler = Assembler::new(Dialect::Completions);
    let events = streamed_text().into_iter().map(|event| wire(&[event])).chain(["data: [DONE]\n\n".into()]);
    let stages = Vec::from_iter(events.map(|event| {
        assembler.push(event.as_bytes());
        assembler.stage()
    }));
    assert_eq!(stages, [Stage::Open, Stage::Open, Stage::Open, Stage::Finished(2), Stage::Ended]);
}

#[test]
fn no_finish_reason_is_made_up() {
    let said = wire(&[delta(json!({ "content": "Hi" }))]);
    let choices = assembler(Dialect::Chat, &(said + "data: [DONE]")).finish().unwrap();
    assert_eq!((choices[0].message.content.as_str(), &choices[0].outcome.finish_reason), ("Hi", &None));
    assert_failed(&assembler(Dialect::Chat, "data: [DONE]\n\n").finish().unwrap(), "no reply");
    assert_failed(&assemble(Dialect::Chat, &[finish("error")]), "`error`");
    assert_failed(
        &assemble(Dialect::Chat, &[chunk(json!({ "finish_reason": "stop", "error": "lost" }))]),
        "lost",
    );
}
