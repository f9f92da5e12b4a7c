use clotho_core::{Message, Role, ToolCall, Tools, openai};
use clotho_datasets::sharegpt;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::{file, only, outline};

fn messages(json: Value) -> Vec<Message> {
    json.as_array().unwrap().iter().map(|it| openai::read_message(it).unwrap()).collect()
}

fn tools(description: &str) -> Option<Tools> {
    let function = json!({ "name": "f", "description": description, "parameters": { "type": "object" } });
    Tools::new(&[json!({ "type": "function", "function": function })])
}

#[test]
fn the_dialect_is_written_to_the_letter() {
    let calls = json!([
        { "id": "1", "name": "f", "arguments": r#"{"b":"é","a":[1,2]}"# }, { "id": "2", "name": "g", "arguments": "{cut" },
    ]);
    let conversation = messages(json!([
        { "role": "system", "content": "Be brief." },
        { "role": "user", "content": "Say <think>" },
        { "role": "assistant", "content": "Looking.", "reasoning": "Why", "tool_calls": calls },
        { "role": "tool", "tool_call_id": "2", "content": "plain" },
        { "role": "tool", "tool_call_id": "1", "content": r#"{"n":123456789012345678901234567890,"s":"\u00e9"}"# },
        { "role": "tool", "tool_call_id": "9", "content": "[oops" },
        { "role": "assistant", "content": "Done.\n" },
        { "role": "assistant", "content": "<REASONING_SCRATCHPAD>Hm</REASONING_SCRATCHPAD>So." },
    ]));
    let turns = sharegpt::write(&conversation, tools("d").as_ref());
    let system = turns[0]["value"].as_str().unwrap();
    let listed = r#"[{"name": "f", "description": "d", "parameters": {"type": "object"}, "required": null}]"#;
    assert!(
        system.contains(&format!("\n<tools>\n{listed}\n</tools>\n")) && system.ends_with("\n\nBe brief.")
    );
    let expected = json!([
        { "from": "human", "value": "Say &lt;think>" },
        { "from": "gpt", "value": r#"<think>
Why
</think>
Looking.
<tool_call>
{"name": "f", "arguments": {"b": "é", "a": [1, 2]}}
</tool_call>
<tool_call>
{"name": "g", "arguments": "{cut"}
</tool_call>"# },
        { "from": "tool", "value": r#"<tool_response>
{"tool_call_id": "2", "name": "g", "content": "plain"}
</tool_response>
<tool_response>
{"tool_call_id": "1", "name": "f", "content": {"n": 123456789012345678901234567890, "s": "é"}}
</tool_response>
<tool_response>
{"tool_call_id": "9", "name": "unknown", "content": "[oops"}
</tool_response>"# },
        { "from": "gpt", "value": "<think>\n</think>\nDone." },
        { "from": "gpt", "value": "<think>\nHm\n</think>\nSo." },
    ]);
    assert_eq!(json!(turns[1..]), expected);
}

#[test]
fn a_row_from_hermes_gives_its_tools_and_takes_ids_from_its_results() {
    let system = "You are a function calling AI model. See <tools> </tools> tags:\n<tools>\n\
        [{\"name\": \"f\", \"description\": \"d\", \"parameters\": {\"type\": \"object\"}, \"required\": null}]\n\
        </tools>\nExample:\n<tool_call>\n{'name': <function-name>}\n</tool_call>";
    let call = |name| format!("<tool_call>\n{{\"name\": \"{name}\", \"arguments\": {{}}}}\n</tool_call>");
    let result =
        r#"<tool_response>{"tool_call_id": "x", "name": "g", "content": "</tool_response>"}</tool_response>"#;
    let turns = [("system", system), ("human", "q"), ("gpt", &(call("f") + &call("g"))), ("tool", result)];
    let row = json!({ "conversations": turns.map(|(from, value)| json!({ "from": from, "value": value })) });
    let read = only(file(row.to_string()));
    assert_eq!(outline(&read.entries), "user:q | assistant:f()g() | tool:</tool_response>");
    assert_eq!(Vec::from_iter(read.entries[1].message.tool_calls.iter().map(|it| &it.id)), ["call_1", "x"]);
    assert_eq!(read.tools, tools("d"));
}

#[test]
fn calls_may_be_turns_of_their_own() {
    let turns = [("human", "q"), ("function_call", r#"{"name": "f"}"#), ("observation", "4"), ("gpt", "a")];
    let row = json!({ "conversations": turns.map(|(from, value)| json!({ "from": from, "value": value })) });
    assert_eq!(
        outline(&only(file(row.to_string())).entries),
        "user:q | assistant:f() | tool:4 | assistant:a"
    );
}

#[test]
fn fields_beside_the_text_are_read_as_in_openais_form() {
    let turns = json!([
        { "from": "human", "value": "q" },
        { "from": "gpt", "value": null, "tool_calls": [{ "id": "x", "function": { "name": "f" } }], "weight": 0 },
        { "from": "tool", "value": "4", "tool_call_id": "x" },
        { "from": "gpt", "value": "a", "reasoning": "why", "weight": 1 },
    ]);
    let read = only(file(json!({ "conversations": turns }).to_string())).entries;
    assert_eq!(outline(&read), "user:q | assistant:f() | tool:4 | assistant:a");
    assert_eq!(read[2].message.tool_call_id.as_deref(), Some("x"));
    assert_eq!(read[3].message.reasoning.as_deref(), Some("why"));
    assert_eq!((read[1].outcome.masked, read[3].outcome.masked), (true, false));
}

/// Made of whatever might be taken for the dialect's own marks.
fn text() -> impl Strategy<Value = String> {
    r#"((<|&lt;|&amp;lt;|\\u003c)/?(think|tool_call|tool_response|tools)>|\{"name": "f"\}|amp;|[a&<é"\\ \n]){0,6}"#
}

fn message() -> impl Strategy<Value = Message> {
    let arguments =
        prop_oneof![text().prop_map(|it| json!({ "a": it })), text().prop_map(|it| json!(it + "!"))];
    let call =
        ("[xyz]?", "[fg]", arguments).prop_map(|(id, name, arguments)| ToolCall { id, name, arguments });
    let reply = (text(), prop::option::of(text()), prop::collection::vec(call, 0..3));
    let result = prop_oneof![
        text().prop_map(|it| format!("={it}")),
        text().prop_map(|it| format!("[{}, 1.50]", json!(it)))
    ];
    prop_oneof![
        (prop_oneof![Just(Role::System), Just(Role::User)], text())
            .prop_map(|(role, it)| Message::new(role, it)),
        reply.prop_map(|(content, reasoning, tool_calls)| Message {
            reasoning: reasoning.map(|it| format!("({it})")),
            tool_calls,
            ..Message::new(Role::Assistant, format!(":{content}").trim())
        }),
        (result, prop::option::of("[xyz]")).prop_map(|(content, tool_call_id)| Message {
            tool_call_id,
            ..Message::new(Role::Tool, content)
        }),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn what_is_written_reads_back(messages in prop::collection::vec(message(), 0..8), about in prop::option::of(text())) {
        let tools = about.as_deref().and_then(tools);
        let ids = Vec::from_iter(messages.iter().flat_map(|it| &it.tool_calls).map(|call| call.id.as_str()));
        let (entries, listed) = sharegpt::read(&sharegpt::write(&messages, tools.as_ref()), &ids).unwrap();
        let read = (Vec::from_iter(entries.into_iter().map(|entry| entry.message)), listed);
        prop_assert_eq!(read, (messages, tools));
    }
}

#[test]
fn fuzzed_turns_are_refused_or_read_as_a_conversation_that_can_be_written_again() {
    let calls = json!([{ "id": "1", "name": "f", "arguments": r#"{"a":[1,"<think>"]}"# }]);
    let conversation = messages(json!([
        { "role": "system", "content": "Be brief." },
        { "role": "user", "content": "Say <tool_call>" },
        { "role": "assistant", "content": "Looking.", "reasoning": "Why", "tool_calls": calls },
        { "role": "tool", "tool_call_id": "1", "content": r#"{"n":1}"# },
        { "role": "assistant", "content": "<REASONING_SCRATCHPAD>Hm</REASONING_SCRATCHPAD>So." },
    ]));
    let turns = sharegpt::write(&conversation, tools("d").as_ref());
    clotho_fixtures::fuzz(turns.iter().map(|turn| turn["value"].as_str().unwrap()), |bytes| {
        for nth in 0..turns.len() {
            let mut turns = turns.clone();
            turns[nth]["value"] = String::from_utf8_lossy(bytes).into();
            let Ok((entries, listed)) = sharegpt::read(&turns, &["1"]) else { continue };
            let read = Vec::from_iter(entries.into_iter().map(|entry| entry.message));
            let (again, _) = sharegpt::read(&sharegpt::write(&read, listed.as_ref()), &[]).unwrap();
            let calls = |message: &Message| message.tool_calls.len();
            assert_eq!(
                again.iter().map(|it| calls(&it.message)).sum::<usize>(),
                read.iter().map(calls).sum::<usize>()
            );
        }
    });
}
