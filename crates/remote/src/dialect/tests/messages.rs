use super::*;

pub fn plain() -> Value {
    json!({
        "id": "r1", "type": "message", "role": "assistant", "model": "m", "stop_reason": "tool_use",
        "content": [
            { "type": "thinking", "thinking": "Two cities.", "signature": "c2ln" },
            { "type": "text", "text": "One moment 🌦" },
            { "type": "tool_use", "id": "a", "name": "weather", "input": { "city": "Zürich" } },
            { "type": "tool_use", "id": "b", "name": "time", "input": {} },
        ],
        "usage": { "input_tokens": 4, "cache_creation_input_tokens": 6, "cache_read_input_tokens": 20, "output_tokens": 9 },
    })
}

pub fn streamed() -> Vec<Value> {
    let start = |index: u8, block: Value| json!({ "type": "content_block_start", "index": index, "content_block": block });
    let delta =
        |index: u8, delta: Value| json!({ "type": "content_block_delta", "index": index, "delta": delta });
    let usage = json!({ "input_tokens": 4, "cache_creation_input_tokens": 6, "cache_read_input_tokens": 20, "output_tokens": 1 });
    vec![
        json!({ "type": "message_start", "message": { "id": "r1", "model": "m", "content": [], "stop_reason": null, "usage": usage } }),
        json!({ "type": "ping" }),
        start(0, json!({ "type": "thinking", "thinking": "" })),
        delta(0, json!({ "type": "thinking_delta", "thinking": "Two cities." })),
        delta(0, json!({ "type": "signature_delta", "signature": "c2ln" })),
        json!({ "type": "content_block_stop", "index": 0 }),
        start(1, json!({ "type": "text", "text": "" })),
        delta(1, json!({ "type": "text_delta", "text": "One moment" })),
        delta(1, json!({ "type": "text_delta", "text": " 🌦" })),
        start(2, json!({ "type": "tool_use", "id": "a", "name": "weather", "input": {} })),
        delta(2, json!({ "type": "input_json_delta", "partial_json": "{\"city\":" })),
        delta(2, json!({ "type": "input_json_delta", "partial_json": " \"Zürich\"}" })),
        start(3, json!({ "type": "tool_use", "id": "b", "name": "time", "input": {} })),
        delta(3, json!({ "type": "input_json_delta", "partial_json": "" })),
        json!({ "type": "message_delta", "delta": { "stop_reason": "tool_use" }, "usage": { "input_tokens": null, "output_tokens": 9 } }),
        json!({ "type": "message_stop" }),
    ]
}

#[test]
fn a_reply_keeps_its_calls_thinking_usage_and_stop_reason() {
    assert_eq!(reply(Dialect::Messages, &plain()), [expected(None)]);
}

#[test]
fn a_history_becomes_the_one_that_chat_completions_would_send() {
    assert_history(&request(
        Dialect::Messages,
        json!({
            "system": [{ "type": "text", "text": "Be brief.", "cache_control": { "type": "ephemeral" } }],
            "tools": [{ "name": "weather", "description": "Looks out", "input_schema": { "type": "object" }, "cache_control": {} }],
            "messages": [
                { "role": "user", "content": "Weather?" },
                { "role": "assistant", "content": plain()["content"] },
                { "role": "user", "content": [
                    { "type": "tool_result", "tool_use_id": "a", "content": "Rain" },
                    { "type": "tool_result", "tool_use_id": "b", "content": [{ "type": "text", "text": "Noon" }] },
                    { "type": "text", "text": "Thanks" },
                ] },
            ],
        }),
    ));
}

#[test]
fn a_cited_sentence_stays_whole_and_the_providers_search_is_no_call() {
    let text = |text| json!({ "type": "text", "text": text });
    let search = json!({ "type": "server_tool_use", "id": "s", "name": "web_search", "input": {} });
    let choices = reply(
        Dialect::Messages,
        &json!({ "content": [text("Looking."), search, text("It "), text("rains.")] }),
    );
    assert_eq!(choices[0].message, Message::new(Role::Assistant, "Looking.\nIt rains."));
}
