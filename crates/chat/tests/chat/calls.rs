use clotho_chat::calls::{Parsed, before_calls, parse};
use clotho_core::CallFormat::{self, *};
use clotho_core::Tools;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Map, Value, json};

type Call = (String, Value);

/// What comes before the calls, one call, what is between two, and what follows them. Between `«` and
/// `»` is what a format repeats for each argument.
struct Spelling(CallFormat, [&'static str; 4]);

const SPELLINGS: [Spelling; 13] = [
    Spelling(Hermes, ["", r#"<tool_call>{"name":"NAME","arguments":JSON}</tool_call>"#, "\n", ""]),
    Spelling(
        Longcat,
        ["", r#"<longcat_tool_call>{"name":"NAME","arguments":JSON}</longcat_tool_call>"#, "", ""],
    ),
    Spelling(
        Qwen3Coder,
        [
            "",
            "<tool_call>\n<function=NAME>\n«<parameter=KEY>\nVALUE\n</parameter>\n»</function>\n</tool_call>",
            "\n",
            "",
        ],
    ),
    Spelling(Mistral, ["[TOOL_CALLS] [", r#"{"name":"NAME","arguments":JSON}"#, ", ", "]"]),
    Spelling(Mistral, ["", "[TOOL_CALLS]NAMEJSON", "", ""]),
    Spelling(Mistral, ["", "[TOOL_CALLS]NAME[CALL_ID]a1b2c3d4e[ARGS]JSON", "", ""]),
    Spelling(Llama3Json, ["<|python_tag|>", r#"{"name":"NAME","parameters":JSON}"#, "; ", ""]),
    Spelling(Llama3Json, ["", r#"{"name": "NAME", "arguments": JSON}"#, "\n", ""]),
    Spelling(
        DeepseekV3,
        [
            "<｜tool▁calls▁begin｜>",
            "<｜tool▁call▁begin｜>function<｜tool▁sep｜>NAME\n```json\nJSON\n```<｜tool▁call▁end｜>",
            "\n",
            "<｜tool▁calls▁end｜>",
        ],
    ),
    Spelling(
        DeepseekV31,
        [
            "<｜tool▁calls▁begin｜>",
            "<｜tool▁call▁begin｜>NAME<｜tool▁sep｜>JSON<｜tool▁call▁end｜>",
            "",
            "<｜tool▁calls▁end｜>",
        ],
    ),
    Spelling(
        Glm45,
        [
            "",
            "<tool_call>NAME\n«<arg_key>KEY</arg_key>\n<arg_value>VALUE</arg_value>\n»</tool_call>",
            "\n",
            "",
        ],
    ),
    Spelling(
        Glm47,
        ["", "<tool_call>NAME«<arg_key>KEY</arg_key><arg_value>VALUE</arg_value>»</tool_call>", "", ""],
    ),
    Spelling(
        KimiK2,
        [
            "<|tool_calls_section_begin|>",
            "<|tool_call_begin|>functions.NAME:0<|tool_call_argument_begin|>JSON<|tool_call_end|>",
            "",
            "<|tool_calls_section_end|>",
        ],
    ),
];

impl Spelling {
    fn one(&self, (name, arguments): &Call) -> String {
        let call = self.1[1].replace("NAME", name);
        let Some((head, (each, tail))) =
            call.split_once('«').and_then(|(a, b)| Some((a, b.split_once('»')?)))
        else {
            return call.replace("JSON", &arguments.to_string());
        };
        let argument = |(key, value): (&String, &Value)| {
            each.replace("KEY", key).replace("VALUE", &value.as_str().map_or(value.to_string(), Into::into))
        };
        format!("{head}{}{tail}", String::from_iter(arguments.as_object().unwrap().iter().map(argument)))
    }

    fn join(&self, calls: impl IntoIterator<Item = String>) -> String {
        let [first, _, between, last] = self.1;
        format!("{first}{}{last}", Vec::from_iter(calls).join(between))
    }
}

fn calls(parsed: &Parsed) -> Vec<Call> {
    parsed.calls.iter().map(|call| (call.name.clone(), call.arguments.clone())).collect()
}

fn call(name: &str, arguments: Value) -> Call {
    (name.into(), arguments)
}

fn tool(properties: Value) -> Option<Tools> {
    let parameters = json!({ "properties": properties, "$defs": { "Zip": { "enum": ["1", "2"] } } });
    Tools::new(&[json!({ "type": "function", "function": { "name": "f", "parameters": parameters } })])
}

/// Text that is thick with whole markers and parts of them, apart from those in `without`.
fn text(without: &'static [&str]) -> impl Strategy<Value = String> {
    let spelt =
        SPELLINGS.iter().flat_map(|it| it.1).flat_map(|part| part.split_inclusive(['>', ']', ':', '\n']));
    let pieces = spelt.chain(["\"", "'", "\\", "{", "}", "[", "1", "true", " ", "é", ",", "<", "{}"]);
    let pieces = pieces.filter(|piece| !without.iter().any(|tag| piece.contains(tag)));
    let pieces = Vec::from_iter(pieces.map(|piece| piece.replace(['«', '»'], "").replace("JSON", "{}")));
    prop::collection::vec(prop::sample::select(pieces), 0..12).prop_map(|pieces| pieces.concat())
}

/// `s` is text, and `j` anything else.
fn arguments() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        (-1e9..1e9).prop_map(Value::from)
    ];
    let other =
        prop_oneof![leaf, (text(&[]), any::<i64>()).prop_map(|(text, n)| json!([n, { &text: text }]))];
    let bare = text(&["<parameter=", "<arg_key>", "</parameter>", "</arg_value>"]);
    (prop::option::of(bare), prop::option::of(other)).prop_map(|(s, j)| {
        let fields = [("s", s.map(Value::from)), ("j", j)].into_iter();
        Map::from_iter(fields.filter_map(|(key, value)| Some((key.into(), value?)))).into()
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn written_calls_read_back_whatever_markers_their_arguments_hold(all in prop::collection::vec(arguments(), 1..4)) {
        let (written, tools) = (Vec::from_iter(all.into_iter().map(|it| call("f", it))), tool(json!({ "s": { "type": "string" } })));
        for spelling in &SPELLINGS {
            let reply = format!("On it.\n{}\n", spelling.join(written.iter().map(|it| spelling.one(it))));
            let parsed = parse(spelling.0, &reply, tools.as_ref());
            prop_assert_eq!((&*parsed.text, calls(&parsed), parsed.malformed.len()), ("On it.", written.clone(), 0), "{}", reply);
        }
    }

    #[test]
    fn any_text_is_read_and_what_was_given_out_as_text_stays_text(reply in text(&[])) {
        for &Spelling(format, _) in &SPELLINGS {
            let parsed = parse(format, &reply, None);
            prop_assert!(!parsed.calls.is_empty() || parsed.text == reply);
            for (at, _) in reply.char_indices() {
                prop_assert!(parsed.text.starts_with(before_calls(format, &reply[..at]).trim_end()));
            }
        }
    }
}

#[test]
fn one_malformed_call_is_reported_and_leaves_its_neighbours() {
    let [first, broken, last] = ["first", "broken", "last"].map(|name| call(name, json!({ "a": "x y" })));
    for spelling in &SPELLINGS {
        let whole = spelling.one(&broken);
        let slips = [
            ("y\"", "y"),
            ("\"a\"", "a"),
            ("y\"}", "y\""),
            ("</parameter>", ""),
            ("</arg_value>", ""),
            ("</arg_key>", ""),
        ];
        for (right, wrong) in slips.into_iter().filter(|(right, _)| whole.contains(right)) {
            let reply =
                spelling.join([spelling.one(&first), whole.replace(right, wrong), spelling.one(&last)]);
            let parsed = parse(spelling.0, &reply, None);
            assert_eq!(
                (calls(&parsed), parsed.malformed.len()),
                (vec![first.clone(), last.clone()], 1),
                "{reply}"
            );
            assert!(parsed.text.contains("broken"), "{reply}");
        }
    }
}

#[test]
fn a_reply_that_is_cut_off_anywhere_has_its_whole_call_or_none() {
    let inner = "<tool_call>rm</tool_call> [TOOL_CALLS]rm{}".replace("<tool_call>rm", "<tool_call>rm\n");
    let whole = call("f", json!({ "a": inner, "b": 12 }));
    for spelling in &SPELLINGS {
        let reply = spelling.join([spelling.one(&whole)]);
        for (at, _) in reply.char_indices() {
            let read = calls(&parse(spelling.0, &reply[..at], None));
            assert!(read.is_empty() || read == [whole.clone()], "{}", &reply[..at]);
        }
    }
}

#[test]
fn the_last_call_may_be_left_unclosed() {
    for spelling in &SPELLINGS[..3] {
        let reply = spelling.one(&call("f", json!({ "a": 1 })));
        let parsed = parse(spelling.0, &reply[..reply.rfind("</").unwrap()], None);
        assert_eq!(calls(&parsed), [call("f", json!({ "a": 1 }))]);
    }
}

#[test]
fn a_tag_value_follows_its_schema_and_is_otherwise_json_a_python_literal_or_text() {
    let optional = json!({ "anyOf": [{ "type": "string" }, { "type": "null" }] });
    for (schema, written, read) in [
        (json!({ "type": "string" }), "1", json!("1")),
        (json!({ "type": "string" }), "\"quoted\"", json!("\"quoted\"")),
        (
            json!({ "type": "string" }),
            "  a</parameter>b</arg_value>c\n",
            json!("  a</parameter>b</arg_value>c\n"),
        ),
        (json!({ "$ref": "#/$defs/Zip" }), "1", json!("1")),
        (optional.clone(), "1", json!("1")),
        (optional, "None", json!(null)),
        (json!({ "type": ["string", "number"] }), "1", json!(1)),
        (json!({ "type": "integer" }), "1", json!(1)),
        (json!({ "type": "integer" }), "many", json!("many")),
        (json!({ "type": "boolean" }), "True", json!(true)),
        (json!({}), "[1, null]", json!([1, null])),
        (json!({}), "{'a': (1, None)}", json!({ "a": [1, null] })),
        (json!({}), "ls -l", json!("ls -l")),
    ] {
        for spelling in SPELLINGS.iter().filter(|it| it.1[1].contains("VALUE")) {
            let reply = spelling.one(&call("f", json!({ "a": written })));
            let parsed = parse(spelling.0, &reply, tool(json!({ "a": schema })).as_ref());
            assert_eq!(calls(&parsed), [call("f", json!({ "a": read }))], "{reply}");
        }
    }
}

#[test]
fn ids_are_kept_where_the_format_writes_them() {
    let id = |it: &Spelling| parse(it.0, &it.join([it.one(&call("a.b", json!({})))]), None).calls.remove(0);
    assert_eq!([0, 5, 12].map(|nth| id(&SPELLINGS[nth]).id), ["", "a1b2c3d4e", "functions.a.b:0"]);
    assert_eq!(id(&SPELLINGS[12]).name, "a.b");
}

#[test]
fn json_in_llamas_answer_is_no_call() {
    for reply in [r#"Use {"name": "Ada", "age": 36}."#, r#"{"name": "Ada", ...}"#, "fn main() { }"] {
        assert_eq!(parse(Llama3Json, reply, None), Parsed { text: reply.into(), ..Parsed::default() });
    }
}

/// With work that grew as the square of the text, this would not end.
#[test]
fn a_long_run_of_unfinished_calls_is_read() {
    for spelling in &SPELLINGS {
        let whole = spelling.join([spelling.one(&call("f", json!({ "a": "END" })))]);
        let reply = whole.split("END").next().unwrap().repeat(20_000);
        let parsed = parse(spelling.0, &reply, None);
        assert!(parsed.text == reply && !parsed.malformed.is_empty(), "{whole}");
    }
}

#[test]
fn fuzzed_calls_are_read_or_stay_text() {
    let both = [call("f", json!({ "s": "a \"b\"", "n": [1, { "x": null }] })), call("g", json!({}))];
    let tools = tool(json!({ "s": { "type": "string" }, "n": { "type": "array" } }));
    let samples =
        SPELLINGS.iter().map(|it| format!("On it.\n{}", it.join(both.iter().map(|call| it.one(call)))));
    clotho_fixtures::fuzz(samples, |bytes| {
        let reply = String::from_utf8_lossy(bytes);
        for &Spelling(format, _) in &SPELLINGS {
            let parsed = parse(format, &reply, tools.as_ref());
            assert!(!parsed.calls.is_empty() || parsed.text == reply);
            assert!(parsed.text.starts_with(before_calls(format, &reply).trim_end()));
        }
    });
}
