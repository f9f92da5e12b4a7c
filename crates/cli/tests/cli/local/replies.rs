use std::time::Duration;

use clotho_fixtures::{Tiny, write_reciter};
use serde_json::{Value, json};

use super::*;
use crate::Desk;

const CALLING: &str =
    r#"<think> Easy. </think> Adding. <tool_call> {"name": "add", "arguments": {"a":1}} </tool_call>"#;

fn serve(flags: &str) -> (Served, Desk) {
    let desk = Desk::new();
    (Served::start(&desk, &format!("--model model --threads 1 {flags}")), desk)
}

fn reciting(text: &str) -> (Served, Desk) {
    let desk = Desk::new();
    write_reciter(&desk.path("model"), text).unwrap();
    (Served::start(&desk, "--model model --threads 1"), desk)
}

fn tools() -> Value {
    ["sub", "add"].iter().map(|name| json!({ "type": "function", "function": { "name": name } })).collect()
}

#[test]
fn a_stream_adds_up_to_the_plain_reply_and_a_cache_hit_changes_only_the_usage() {
    let (served, _desk) = serve("");
    let messages =
        json!([{ "role": "user", "content": [{ "type": "text", "text": "say one two ".repeat(25) }] }]);
    let mut fields =
        json!({ "messages": messages, "n": 3, "logprobs": true, "top_logprobs": 2, "top_p": 0.9 });
    let mut whole = chat(&served, fields.clone()).ok();
    fields["stream_options"] = json!({ "include_usage": true });
    let chunks = chunks(&served, CHAT, fields);

    let mut tokens = 0;
    for (index, choice) in whole["choices"].as_array().unwrap().iter().enumerate() {
        assert_eq!(parts(&chunks, index, "/delta/role"), ["assistant"]);
        assert_eq!(joined(&chunks, index, "/delta/content"), choice["message"]["content"]);
        assert_eq!(parts(&chunks, index, "/finish_reason"), [choice["finish_reason"].clone()]);
        let odds = parts(&chunks, index, "/logprobs/content");
        let odds = Vec::from_iter(odds.iter().flat_map(|part| part.as_array().unwrap().clone()));
        assert!(odds.iter().all(|token| token["top_logprobs"].as_array().unwrap().len() == 2));
        tokens += odds.len() + usize::from(choice["finish_reason"] == "stop");
        assert_eq!(Value::from(odds), choice["logprobs"]["content"]);
    }
    assert_ne!(whole["choices"][0]["message"], whole["choices"][1]["message"]);
    let usage = |cached: usize| {
        json!({
            "prompt_tokens": 80, "completion_tokens": tokens, "total_tokens": 80 + tokens,
            "prompt_tokens_details": { "cached_tokens": cached },
        })
    };
    assert_eq!([whole["usage"].take(), chunks.last().unwrap()["usage"].clone()], [usage(0), usage(64)]);
    assert_eq!([&whole["object"], &whole["model"]], ["chat.completion", "model"]);
}

#[test]
fn seeds_differ_unless_given_and_top_k_1_is_greedy() {
    let (served, _desk) = serve("");
    let choices = |mut fields: Value| {
        fields["n"] = 8.into();
        chat(&served, fields).ok()["choices"].take()
    };
    assert_ne!(choices(json!({ "seed": null })), choices(json!({ "seed": null })));
    assert_ne!(choices(json!({})), choices(json!({ "temperature": 0 })));
    assert_eq!(choices(json!({ "top_k": 1 })), choices(json!({ "temperature": 1e-30 })));
}

#[test]
fn a_stop_sequence_that_spans_tokens_is_in_neither_the_text_nor_the_logprobs() {
    let (served, _desk) = reciting("a b cat dog e");
    let chunks = chunks(&served, CHAT, json!({ "stop": ["b c!", " cat d"], "logprobs": true }));
    assert_eq!([joined(&chunks, 0, "/delta/content"), joined(&chunks, 0, "/finish_reason")], ["a b", "stop"]);
    assert!(!Value::from(chunks).to_string().contains("cat"));
}

#[test]
fn a_tool_call_is_parsed_from_between_the_thinking_and_the_end() {
    let (served, _desk) = reciting(CALLING);
    let mut choice = chat(&served, json!({ "tools": tools() })).ok()["choices"][0].take();
    let id = choice["message"]["tool_calls"][0]["id"].clone();
    let function = json!({ "name": "add", "arguments": r#"{"a":1}"# });
    let expected = json!({
        "role": "assistant", "reasoning_content": "Easy.", "content": "Adding.",
        "tool_calls": [{ "id": id, "type": "function", "function": function }],
    });
    assert_eq!([&choice["message"], &choice["finish_reason"]], [&expected, &json!("tool_calls")]);

    let result = json!({ "role": "tool", "tool_call_id": id, "content": "2" });
    let messages = json!([{ "role": "user", "content": "one" }, choice["message"].take(), result]);
    let chunks = chunks(&served, CHAT, json!({ "tools": tools(), "messages": messages }));
    let said =
        ["/delta/reasoning_content", "/delta/content", "/finish_reason"].map(|at| joined(&chunks, 0, at));
    assert_eq!(said, ["Easy.", "Adding.", "tool_calls"]);
    let call = &parts(&chunks, 0, "/delta/tool_calls/0")[0];
    assert_eq!([&call["index"], &call["function"]], [&json!(0), &function]);
    assert_ne!(call["id"], id);
}

#[test]
fn tool_choice_forbids_or_starts_a_call_and_one_that_is_cut_off_is_no_call() {
    let (served, _desk) = reciting(CALLING);
    let ask = |choice, max_tokens: usize| {
        chat(&served, json!({ "tools": tools(), "tool_choice": choice, "max_tokens": max_tokens }))
    };
    let named = |name| json!({ "type": "function", "function": { "name": name } });
    for (choice, max_tokens, called, finish) in [
        (json!("none"), 30, None, "stop"),
        (json!("auto"), 7, None, "length"),
        (json!("required"), 5, Some("add"), "tool_calls"),
        (named("sub"), 2, Some("sub"), "tool_calls"),
    ] {
        let choice = ask(choice, max_tokens).ok()["choices"][0].take();
        assert_eq!(choice["message"]["tool_calls"][0]["function"]["name"].as_str(), called);
        assert_eq!(choice["message"]["content"].is_null(), called.is_some());
        assert_eq!(choice["finish_reason"], finish);
    }
    ask(named("mul"), 30).fails(400, "not in `tools`");
}

#[test]
fn completions_continue_each_prompt_with_no_template_and_no_parsing() {
    let (served, _desk) = reciting("é <think> b c");
    let fields = json!({ "prompt": ["é", [18]], "n": 2, "logprobs": 1 });
    let (whole, chunks) =
        (served.post(COMPLETIONS, body(fields.clone())).ok(), chunks(&served, COMPLETIONS, fields));
    for (index, text) in [" <think> b c", " <think> b c", " c", " c"].into_iter().enumerate() {
        assert_eq!([&whole["choices"][index]["text"], &joined(&chunks, index, "/text")], [text, text]);
    }
    let logprobs = &whole["choices"][0]["logprobs"];
    assert_eq!(
        [&logprobs["tokens"], &logprobs["text_offset"]],
        [&json!([" <think>", " b", " c"]), &json!([1, 9, 11])]
    );
    assert_eq!(logprobs["top_logprobs"][1], json!({ " b": logprobs["token_logprobs"][1] }));
    assert_eq!([&whole["object"], &whole["usage"]["prompt_tokens"]], [&json!("text_completion"), &json!(2)]);
    served.post(COMPLETIONS, body(json!({ "prompt": [999] }))).fails(400, "token 999");
    served.post(COMPLETIONS, body(json!({ "prompt": "" }))).fails(400, "no tokens");
}

#[test]
fn max_tokens_is_clamped_to_the_context_and_a_prompt_that_fills_it_is_refused() {
    let (served, _desk) = serve("--max-length 12");
    let ask = |words| {
        let messages = json!([{ "role": "user", "content": "one ".repeat(words) }]);
        chat(&served, json!({ "messages": messages, "max_tokens": 65536, "temperature": 0 }))
    };
    assert_eq!(ask(6).ok()["usage"]["total_tokens"], 12);
    ask(7).fails(400, "length is 12 tokens. However, your messages resulted in 12 tokens");
    assert_eq!(code(&ask(900)), "context_length_exceeded");
    assert_eq!(served.get("/v1/models").ok()["data"][0]["max_model_len"], 12);
}

/// This model has no token to end with, and a context that it would take hours to fill.
#[test]
fn the_queue_is_bounded_and_a_client_that_hangs_up_leaves_it() {
    let desk = Desk::new();
    let endless = Tiny { context: 1 << 20, ..Tiny::default() };
    let mut config = endless.config();
    config["eos_token_id"] = Value::Null;
    desk.write("model/config.json", &config.to_string());
    desk.write("model/tokenizer_config.json", r#"{ "chat_template": "{{ messages[0].content }}" }"#);
    let served = Served::start(&desk, "--model model --threads 1");
    let half = |stream| served.posting(CHAT, body(json!({ "n": 128, "max_tokens": null, "stream": stream })));
    let admitted = || {
        let retries = (0..3000).inspect(|_| std::thread::sleep(Duration::from_millis(10)));
        retries.map(|_| half(true).send().unwrap()).find(|reply| reply.status() == 200).unwrap()
    };

    assert!(half(false).timeout(Duration::from_millis(300)).send().unwrap_err().is_timeout());
    let streams = [admitted(), admitted()];
    chat(&served, json!({})).fails(429, "256 replies");
    drop(streams);
    drop([admitted(), admitted()]);
}

#[test]
fn a_template_with_a_format_of_its_own_is_served_in_it() {
    let desk = Desk::new();
    let call =
        "<tool_call>\n<function=add>\n<parameter=a>1</parameter>\n<parameter=b>2</parameter></function>";
    write_reciter(&desk.path("model"), &format!("Adding. {call} </tool_call>")).unwrap();
    let template = "{{ tools }} {% for m in messages %}{{ m.content }}{% for c in m.tool_calls or [] %}\
        <tool_call> <function={{ c.function.name }}> {% for k, v in c.function.arguments | items %}\
        <parameter={{ k }}>{{ v }}</parameter>{% endfor %}</function> </tool_call>{% endfor %} {% endfor %}";
    desk.write("model/chat_template.jinja", template);
    let served = Served::start(&desk, "--model model --threads 1");
    let mut tools = tools();
    tools[1]["function"]["parameters"] = json!({ "properties": { "a": { "type": "string" } } });
    let function = json!({ "name": "add", "arguments": r#"{"a":"1","b":2}"# });

    let message = chat(&served, json!({ "tools": tools })).ok()["choices"][0]["message"].take();
    assert_eq!([&message["content"], &message["tool_calls"][0]["function"]], [&json!("Adding."), &function]);
    let chunks = chunks(&served, CHAT, json!({ "tools": tools }));
    assert_eq!(joined(&chunks, 0, "/delta/content"), "Adding.");
    assert_eq!(parts(&chunks, 0, "/delta/tool_calls/0/function"), [function]);

    let choice = json!({ "type": "function", "function": { "name": "add" } });
    let mut forced =
        chat(&served, json!({ "tools": tools, "tool_choice": choice })).ok()["choices"][0].take();
    assert_eq!(forced["message"].take()["tool_calls"][0]["function"], message["tool_calls"][0]["function"]);
    assert_eq!(forced["finish_reason"], "tool_calls");
}
