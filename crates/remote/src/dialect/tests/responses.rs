use super::*;

pub fn plain() -> Value {
    json!({
        "id": "r1", "object": "response", "model": "m", "status": "completed", "error": null,
        "output": [
            { "type": "reasoning", "id": "i0", "summary": [{ "type": "summary_text", "text": "Two cities." }] },
            { "type": "message", "id": "i1", "role": "assistant", "content": [{ "type": "output_text", "text": "One moment 🌦" }] },
            { "type": "function_call", "id": "i2", "call_id": "a", "name": "weather", "arguments": "{\"city\": \"Zürich\"}" },
            { "type": "function_call", "id": "i3", "call_id": "b", "name": "time", "arguments": "{}" },
        ],
        "usage": {
            "input_tokens": 30, "output_tokens": 9,
            "input_tokens_details": { "cached_tokens": 20 }, "output_tokens_details": { "reasoning_tokens": 3 },
        },
    })
}

pub fn streamed() -> Vec<Value> {
    let item = |kind: &str, index: usize, item: &Value| json!({ "type": format!("response.output_item.{kind}"), "output_index": index, "item": item });
    let delta = |kind: &str, index: usize, text: &str| json!({ "type": format!("response.{kind}.delta"), "output_index": index, "item_id": format!("i{index}"), "delta": text });
    let output = &plain()["output"];
    vec![
        json!({ "type": "response.created", "response": { "id": "r1", "model": "m", "status": "in_progress", "output": [] } }),
        item("added", 0, &json!({ "type": "reasoning", "id": "i0", "summary": [] })),
        delta("reasoning_summary_text", 0, "Two cities."),
        item("done", 0, &output[0]),
        item("added", 1, &json!({ "type": "message", "id": "i1", "role": "assistant", "content": [] })),
        delta("output_text", 1, "One moment"),
        delta("output_text", 1, " 🌦"),
        item(
            "added",
            2,
            &json!({ "type": "function_call", "id": "i2", "call_id": "a", "name": "weather", "arguments": "" }),
        ),
        delta("function_call_arguments", 2, "{\"city\": \"Zürich\"}"),
        item("done", 1, &output[1]),
        item("done", 3, &output[3]),
        json!({ "type": "response.completed", "response": plain() }),
    ]
}

#[test]
fn a_reply_keeps_its_calls_reasoning_and_usage() {
    assert_eq!(reply(Dialect::Responses, &plain()), [expected(Some(3))]);
}

#[test]
fn the_items_suffice_with_no_indices_and_an_empty_last_event() {
    let mut events = streamed();
    events.last_mut().unwrap()["response"]["output"] = json!([]);
    assert_eq!(assemble(Dialect::Responses, &events), [expected(Some(3))]);
    events.iter_mut().for_each(|event| event["output_index"] = Value::Null);
    assert_eq!(assemble(Dialect::Responses, &events), [expected(Some(3))]);
}

#[test]
fn a_history_becomes_the_one_that_chat_completions_would_send() {
    let mut input =
        vec![json!({ "role": "user", "content": [{ "type": "input_text", "text": "Weather?" }] })];
    input.extend_from_slice(json::items(&plain()["output"]));
    input.extend([
        json!({ "type": "function_call_output", "call_id": "a", "output": "Rain" }),
        json!({ "type": "function_call_output", "call_id": "b", "output": "Noon" }),
        json!({ "type": "item_reference", "id": "rs_9" }),
        json!({ "type": "message", "role": "user", "content": "Thanks" }),
    ]);
    let tool = json!({ "type": "function", "name": "weather", "description": "Looks out", "parameters": { "type": "object" } });
    assert_history(&request(
        Dialect::Responses,
        json!({ "instructions": "Be brief.", "input": input, "tools": [tool] }),
    ));
}

#[test]
fn a_request_may_follow_a_reply_that_the_provider_holds() {
    let request = request(Dialect::Responses, json!({ "input": "More", "previous_response_id": "r1" }));
    assert_eq!(
        (request.messages, request.follows),
        (vec![Message::new(Role::User, "More")], Some("r1".into()))
    );
}

#[test]
fn an_item_that_is_only_referred_to_leaves_a_note_and_no_reply() {
    let ask = |text| json!({ "role": "user", "content": text });
    let input =
        json!([ask("One"), { "type": "item_reference", "id": "msg_1" }, { "id": "msg_2" }, ask("Two")]);
    let texts = ["One", "[item_reference: msg_1]", "[item_reference: msg_2]", "Two"];
    let messages = request(Dialect::Responses, json!({ "input": input })).messages;
    assert_eq!(messages, texts.map(|text| Message::new(Role::User, text)));
}

#[test]
fn the_status_gives_the_true_finish_reason() {
    let cut = json!({ "status": "incomplete", "incomplete_details": { "reason": "max_output_tokens" }, "output": [] });
    let choices = assemble(Dialect::Responses, &[json!({ "type": "response.incomplete", "response": cut })]);
    assert_eq!(choices[0].outcome.finish_reason, Some(Finish::Length));
    let failed = json!({ "status": "failed", "error": { "message": "overloaded" }, "output": [] });
    assert_failed(&reply(Dialect::Responses, &failed), "overloaded");
    assert_failed(
        &assemble(Dialect::Responses, &[json!({ "type": "response.failed", "response": failed })]),
        "overloaded",
    );
    assert_failed(&reply(Dialect::Responses, &json!({ "status": "queued", "output": [] })), "queued");
}

#[test]
fn a_custom_tools_free_text_is_not_a_broken_argument() {
    let item = json!({ "type": "custom_tool_call", "call_id": "a", "name": "patch", "input": "+ line" });
    let choices =
        reply(Dialect::Responses, &json!({ "output": [{ "type": "web_search_call", "id": "s" }, item] }));
    assert_eq!(choices[0].message.tool_calls, [call("a", "patch", json!({ "input": "+ line" }))]);
}
