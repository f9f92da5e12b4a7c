//! Each dialect's tests hold one reply in both of its forms. These check what all must share.

mod chat;
mod messages;
mod responses;

use clotho_core::{ToolCall, Usage};
use proptest::prelude::*;

use super::*;

/// Each dialect's reply, plain and streamed.
fn samples() -> [(Dialect, Value, Vec<Value>); 4] {
    [
        (Dialect::Chat, chat::plain(), chat::streamed()),
        (Dialect::Completions, chat::plain_text(), chat::streamed_text()),
        (Dialect::Messages, messages::plain(), messages::streamed()),
        (Dialect::Responses, responses::plain(), responses::streamed()),
    ]
}

fn wire(events: &[Value]) -> String {
    events.iter().map(|event| format!("data: {event}\n\n")).collect()
}

fn assembler(dialect: Dialect, stream: &str) -> Assembler {
    let mut assembler = Assembler::new(dialect);
    assembler.push(stream.as_bytes());
    assembler
}

fn assemble(dialect: Dialect, events: &[Value]) -> Vec<Choice> {
    assembler(dialect, &wire(events)).finish().unwrap()
}

fn reply(dialect: Dialect, json: &Value) -> Vec<Choice> {
    dialect.read_reply(200, json.to_string().as_bytes())
}

fn request(dialect: Dialect, json: Value) -> Request {
    dialect.read_request(json.to_string().as_bytes()).unwrap()
}

fn call(id: &str, name: &str, arguments: Value) -> ToolCall {
    ToolCall { id: id.into(), name: name.into(), arguments }
}

/// What every sample with tools says.
fn expected(reasoning_tokens: Option<u64>) -> Choice {
    let message = Message {
        reasoning: Some("Two cities.".into()),
        tool_calls: vec![call("a", "weather", json!({ "city": "Zürich" })), call("b", "time", json!({}))],
        ..Message::new(Role::Assistant, "One moment 🌦")
    };
    let outcome = Outcome {
        model: Some("m".into()),
        finish_reason: Some(Finish::ToolCalls),
        usage: Some(Usage {
            prompt_tokens: 30,
            completion_tokens: 9,
            cached_tokens: Some(20),
            reasoning_tokens,
        }),
        completion_id: Some("r1".into()),
        ..Outcome::default()
    };
    Choice { message, outcome }
}

/// The history in which that reply is sent back, and the tool that was on offer.
fn assert_history(request: &Request) {
    let result = |id: &str, text| Message { tool_call_id: Some(id.into()), ..Message::new(Role::Tool, text) };
    let history = [
        Message::new(Role::System, "Be brief."),
        Message::new(Role::User, "Weather?"),
        expected(None).message,
        result("a", "Rain"),
        result("b", "Noon"),
        Message::new(Role::User, "Thanks"),
    ];
    assert_eq!(request.messages, history);
    let tool = json!({ "name": "weather", "description": "Looks out", "parameters": { "type": "object" } });
    assert_eq!(request.tools.as_ref().unwrap().schemas(), [json!({ "type": "function", "function": tool })]);
}

#[track_caller]
fn assert_failed(choices: &[Choice], cause: &str) {
    let [Choice { outcome, .. }] = choices else { panic!("not one choice: {choices:?}") };
    assert_eq!(outcome.finish_reason, Some(Finish::Error));
    assert!(outcome.error.as_ref().unwrap().contains(cause), "{outcome:?}");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: prop::test_runner::RngSeed::Fixed(0), ..ProptestConfig::default() })]

    #[test]
    fn a_stream_gives_the_plain_record_however_it_is_framed_and_split(
        sizes in prop::collection::vec(1..90usize, 1..20),
        newline in prop::sample::select(&["\n", "\r\n", "\r"][..]),
        pretty: bool,
    ) {
        for (dialect, plain, events) in samples() {
            let frame = |event: &Value| match pretty {
                true => format!(": ping\n\nid: 1\ndata:{}\n\n", format!("{event:#}").replace('\n', "\ndata: ")),
                false => format!("data: {event}\n\n"),
            };
            let stream = String::from_iter(events.iter().map(frame)).replace('\n', newline);
            let (mut assembler, mut at) = (Assembler::new(dialect), 0);
            for size in sizes.iter().cycle() {
                let end = stream.len().min(at + size);
                assembler.push(&stream.as_bytes()[at..end]);
                at = end;
                let complete = &stream.as_bytes()[..at - assembler.unfinished()];
                let blank = newline.repeat(2);
                prop_assert!(complete.is_empty() || complete.ends_with(blank.as_bytes()) || complete.ends_with(b"\r\n\r"));
                if at == stream.len() {
                    break;
                }
            }
            prop_assert_eq!(assembler.unfinished(), 0);
            prop_assert_eq!(assembler.finish(), Some(reply(dialect, &plain)));
        }
    }

    #[test]
    fn a_value_of_the_wrong_type_anywhere_still_gives_a_record(
        place: prop::sample::Index,
        wrong in prop::sample::select(vec![json!(null), json!(-1), json!(u64::MAX), json!("x"), json!([[]]), json!({})]),
    ) {
        for (dialect, plain, events) in samples() {
            let mut both = json!([plain, events]);
            let pointers = pointers(&both, "");
            *both.pointer_mut(place.get::<String>(&pointers)).unwrap() = wrong.clone();
            prop_assert!(!reply(dialect, &both[0]).is_empty());
            let finished = assembler(dialect, &wire(json::items(&both[1]))).finish();
            prop_assert!(finished.is_none_or(|choices| !choices.is_empty()));
        }
    }
}

fn pointers(json: &Value, at: &str) -> Vec<String> {
    let fields = json.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), value));
    let items = json::items(json).iter().enumerate().map(|(index, item)| (index.to_string(), item));
    fields
        .chain(items)
        .flat_map(|(key, inner)| pointers(inner, &format!("{at}/{key}")))
        .chain([at.into()])
        .collect()
}

#[test]
fn a_stream_that_stops_before_its_finish_reason_is_never_whole() {
    for (dialect, _, events) in samples() {
        let stream = wire(&events);
        let finish = [r#""finish_reason":""#, r#""stop_reason":""#, "response.completed"];
        let finish = finish.iter().find_map(|mark| stream.rfind(mark)).unwrap();
        for end in (0..finish).step_by(7) {
            let mut assembler = Assembler::new(dialect);
            assembler.push(&stream.as_bytes()[..end]);
            let finished = assembler.finish();
            assert!(finished.is_none(), "{dialect:?} at {end}: {finished:?}");
        }
    }
}

#[test]
fn a_cut_stream_keeps_what_had_arrived() {
    for (dialect, _, events) in samples() {
        let stream = wire(&events);
        let choice = assembler(dialect, &stream[..stream.find('🌦').unwrap()]).cut(Finish::Cancelled, None);
        assert_eq!(choice.message.content, "One moment", "{dialect:?}");
        assert_eq!(choice.outcome.finish_reason, Some(Finish::Cancelled));
    }
}

#[test]
fn an_error_inside_a_stream_ends_it_as_a_failure() {
    for (dialect, _, events) in samples() {
        let (start, end) = events.split_at(2);
        for error in [
            dialect.error_event("out of memory"),
            "data: {\"object\":\"error\",\"message\":\"out of memory\"}\n\n".into(),
            "error: {\"code\":500,\"message\":\"out of memory\"}\n\n".into(),
            "data: out of memory\n\n".into(),
        ] {
            let mut assembler = assembler(dialect, &(wire(start) + &error));
            assert_eq!(assembler.stage(), Stage::Ended);
            assembler.push(wire(end).as_bytes());
            assert_failed(&assembler.finish().unwrap(), "out of memory");
        }
    }
}

#[test]
fn a_plain_failure_keeps_its_cause() {
    for (dialect, plain, _) in samples() {
        let read = |status, body: &str| dialect.read_reply(status, body.as_bytes());
        assert_failed(&read(429, r#"{"error":{"message":"slow down"}}"#), "HTTP 429: slow down");
        assert_failed(&read(500, r#"{"error":"no such model"}"#), "HTTP 500: no such model");
        assert_failed(&read(502, "<h1>Bad Gateway</h1>"), "Bad Gateway");
        assert_failed(&read(500, &plain.to_string()), "HTTP 500");
        assert_failed(&read(200, r#"{"error":{"message":"no credit"}}"#), "no credit");
        for body in ["", "{}", "[1]", "<html>", r#"{"choices":[]}"#, r#"{"choices":[{}]}"#] {
            assert_failed(&read(200, body), "could not be understood");
        }
        assert!(read(500, &"long ".repeat(9999))[0].outcome.error.as_ref().unwrap().len() < 1100);
    }
}

#[test]
fn a_providers_word_for_a_failure_is_its_cause() {
    let both = json!({ "choices": [{ "finish_reason": "network_error" }], "content": [], "stop_reason": "network_error" });
    for dialect in [Dialect::Chat, Dialect::Messages] {
        assert_failed(&reply(dialect, &both), "`network_error`");
    }
}

#[test]
fn a_plain_reply_that_is_labelled_as_a_stream_is_read_all_the_same() {
    for (dialect, plain, _) in samples() {
        assert_eq!(assembler(dialect, &format!("{plain:#}")).finish(), Some(reply(dialect, &plain)));
    }
}

#[test]
fn half_an_emoji_does_not_lose_the_conversation() {
    let body = br#"{"messages":[{"role":"user","content":"\ud83d\ude00 \\ud83d \ud83d"}],"model":"m"}"#;
    assert_eq!(Dialect::Chat.read_request(body).unwrap().messages[0].content, "😀 \\ud83d \u{fffd}");
    assert_eq!(model_named(body).as_deref(), Some("m"));
}

#[test]
fn only_the_outermost_model_is_the_requests() {
    assert_eq!(model_named(br#"{"metadata":{"model":"x"},"model":"m","cut off"#).as_deref(), Some("m"));
    assert_eq!(model_named(br#"{"metadata":{"model":"x"}}"#), None);
}

#[test]
fn a_request_with_no_conversation_is_refused() {
    for (dialect, ..) in samples() {
        for body in ["", "{", "{}", "7", r#"{"messages":"hi","prompt":[1,2],"input":3}"#] {
            assert!(dialect.read_request(body.as_bytes()).is_err(), "{dialect:?}: {body}");
        }
    }
}

#[test]
fn fuzzed_streams_give_one_record_wherever_they_are_split() {
    for (dialect, plain, events) in samples() {
        clotho_fixtures::fuzz([wire(&events), plain.to_string()], |bytes| {
            let [whole, split] = [usize::MAX, 7].map(|size| {
                let mut assembler = Assembler::new(dialect);
                bytes.chunks(size).for_each(|chunk| assembler.push(chunk));
                assembler.finish()
            });
            assert_eq!(whole, split);
            assert!(!dialect.read_reply(200, bytes).is_empty());
        });
    }
}
