//! What is in the store afterwards. Each dialect's details are tested beside its reader.

use super::*;

#[test]
fn a_conversation_is_one_trajectory_with_its_tags_and_tools() {
    let (desk, _upstream, served) = stage(parrot);
    let tools = json!([{ "type": "function", "function": { "name": "look" } }]);
    let mut messages = vec![json!({ "role": "system", "content": "Be brief." })];
    let replies = [("One", false), ("Two", true)].map(|(text, stream)| {
        messages.push(json!({ "role": "user", "content": text }));
        let request = served
            .posting(CHAT, json!({ "model": "m", "messages": messages, "tools": tools, "stream": stream }));
        messages.push(json!({ "role": "assistant", "content": format!("Re: {text}") }));
        Reply::to(request.header("x-clotho-tag", "a, é,".as_bytes()))
    });
    let shown = trajectory(&desk, &replies[0]);
    assert_eq!(
        [&shown["system"], &shown["tags"], &shown["tools"]],
        [&json!("Be brief."), &json!(["a", "é"]), &tools]
    );
    // The stream names no model, so the request's stands in.
    for (at, (text, model)) in [("Re: One", "parrot"), ("Re: Two", "m")].into_iter().enumerate() {
        let turn = &shown["turns"][at];
        let found = [&turn["id"], &turn["reply"]["content"], &turn["model"], &turn["finish_reason"]];
        assert_eq!(found, [turn_id(&replies[at]), text, model, "stop"]);
    }
    let from_page = Reply::to(served.posting(CHAT, ask("Three", false)).header("x-clotho-source", "page"));
    assert_eq!(trajectory(&desk, &from_page)["source"], "page");
}

#[test]
fn every_dialect_is_recorded_alike_streamed_and_plain() {
    let block = json!({ "type": "text", "text": "Hello" });
    let response = json!({ "status": "completed", "output": [{ "type": "message", "content": [block] }] });
    let text = json!({ "choices": [{ "text": "Hello", "finish_reason": "stop" }] });
    let dialects = [
        ("/v1/completions", json!({ "prompt": "Hi" }), text.clone(), event(text) + DONE),
        (
            "/v1/messages",
            ask("Hi", false),
            json!({ "content": [block], "stop_reason": "end_turn" }),
            event(json!({ "type": "content_block_start", "content_block": block }))
                + &event(json!({ "type": "message_delta", "delta": { "stop_reason": "end_turn" } }))
                + &event(json!({ "type": "message_stop" })),
        ),
        (
            "/v1/responses",
            json!({ "input": "Hi" }),
            response.clone(),
            event(json!({ "type": "response.completed", "response": response })),
        ),
    ];
    for (path, request, plain, streamed) in dialects {
        let (desk, _upstream, served) = stage(move |seen, wire| match seen.route.ends_with("?stream") {
            true => wire.stream().send(&streamed).end(),
            false => wire.json(200, plain.clone()),
        });
        for path in [path.to_owned(), format!("{path}?stream")] {
            let turn = turn(&desk, turn_id(&served.post(&path, request.clone())));
            let found = [&turn["input"][0]["content"], &turn["reply"]["content"], &turn["finish_reason"]];
            assert_eq!(found, ["Hi", "Hello", "stop"], "{path}");
        }
    }
}

#[test]
fn choices_that_come_one_after_another_are_all_kept_with_their_usage() {
    let (desk, _upstream, served) = stage(|_, wire| {
        wire.stream().send(&piece("Yes")).send(&finish("stop"));
        wire.send(&event(
            json!({ "choices": [{ "index": 1, "delta": { "content": "No" }, "finish_reason": "length" }] }),
        ));
        wire.send(&event(json!({ "choices": [], "usage": { "prompt_tokens": 5, "completion_tokens": 2 } })))
            .end();
    });
    let mut request = ask("Well?", true);
    request["n"] = 2.into();
    let reply = served.post(CHAT, request);
    let shown = trajectory(&desk, &reply);
    let said = |text: &str| every_turn(&shown).find(|turn| turn["reply"]["content"] == text).unwrap();
    assert_eq!(
        (&said("Yes")["id"], &said("Yes")["usage"]["prompt_tokens"]),
        (&json!(turn_id(&reply)), &json!(5))
    );
    assert_eq!(said("No")["finish_reason"], "length");
}

#[test]
fn a_finished_stream_is_not_held_for_a_done_that_never_comes() {
    let (desk, _upstream, served) =
        stage(|_, wire| wire.stream().send(&piece("Hello")).send(&finish("stop")).wait_for_hang_up());
    let mut stream = served.posting(CHAT, ask("Hi", true)).send().unwrap();
    read_to(&mut stream, &finish("stop"));
    assert_eq!(turn(&desk, stream.headers()["x-clotho-turn"].to_str().unwrap())["finish_reason"], "stop");
}

#[test]
fn the_clients_key_is_not_stored_even_where_the_conversation_repeats_it() {
    let (desk, _upstream, served) = stage(parrot);
    let (key, other) = ("plum7river3stone9", "fern4cloud8amber2");
    let request = served.posting(CHAT, ask(&format!("I wrote {key} and {other} on the fridge"), false));
    let reply =
        Reply::to(request.bearer_auth(key).header("x-api-key", other).header("x-note", "only-in-a-header"));
    assert!(reply.text.contains(key));
    assert!(is_on_disk(&desk, "on the fridge"));
    assert_eq!([key, other, "only-in-a-header"].map(|text| is_on_disk(&desk, text)), [false; 3]);
}

#[test]
fn feedback_finds_its_reply_by_turn_completion_or_trajectory() {
    let (desk, _upstream, served) = stage(parrot);
    let reply = served.post(CHAT, ask("Hi", false));
    let number: i64 = trajectory(&desk, &reply)["id"].as_str().unwrap().parse().unwrap();
    for (id, scope) in
        [(json!(turn_id(&reply)), "turn"), (reply.ok()["id"].clone(), "turn"), (json!(number), "trajectory")]
    {
        let given = served
            .post("/v1/feedback", json!({ "id": id, "rating": "bad", "note": "curt", "correction": "Hello" }))
            .ok();
        assert_eq!(
            [&given["turn"], &given["scope"], &given["note"], &given["correction"]],
            [turn_id(&reply), scope, "curt", "Hello"]
        );
        assert_eq!(trajectory(&desk, &reply)["ratings"].as_array().unwrap().last(), Some(&given));
    }
}

#[test]
fn bad_feedback_is_refused_with_its_cause() {
    let (desk, upstream, served) = stage(parrot);
    let reply = served.post(CHAT, ask("Hi", false));
    let id = turn_id(&reply);
    for (body, status, cause) in [
        (json!({ "id": "nobody", "rating": "good" }), 404, "nobody"),
        (json!({ "id": id, "rating": "great" }), 400, "`great`"),
        (json!({ "id": id, "rating": "good", "notes": "typo" }), 400, "`notes`"),
        (json!({ "id": [id], "rating": "good" }), 400, "`id`"),
        (json!({ "id": id }), 400, "`rating`"),
    ] {
        served.post("/v1/feedback", body).fails(status, cause);
    }
    served.get("/v1/feedback").fails(405, "GET");
    assert_eq!((&trajectory(&desk, &reply)["ratings"], upstream.seen().len()), (&json!([]), 1));
}

#[test]
fn a_prefill_is_the_start_of_its_reply() {
    let block = json!({ "type": "text", "text": "1]" });
    let (desk, _upstream, served) = stage(move |seen, wire| match seen.route.ends_with("?stream") {
        true => {
            let events = event(json!({ "type": "content_block_start", "content_block": block }))
                + &event(json!({ "type": "message_delta", "delta": { "stop_reason": "end_turn" } }))
                + &event(json!({ "type": "message_stop" }));
            wire.stream().send(&events).end()
        }
        false => wire.json(200, json!({ "content": [block], "stop_reason": "end_turn" })),
    });
    let mut messages = Vec::new();
    let replies = ["/v1/messages", "/v1/messages?stream"].map(|path| {
        messages.extend([
            json!({ "role": "user", "content": path }),
            json!({ "role": "assistant", "content": "[" }),
        ]);
        let reply = served.post(path, json!({ "messages": messages }));
        messages.last_mut().unwrap()["content"] = json!("[1]");
        reply
    });
    let shown = trajectory(&desk, &replies[0]);
    let said = shown["turns"].as_array().unwrap().iter().map(|turn| &turn["reply"]["content"]);
    assert_eq!(Vec::from_iter(said), ["[1]", "[1]"]);
}
