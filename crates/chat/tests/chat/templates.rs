//! The expected texts are Python's. `checks/test_templates.py` compares with transformers itself.

use clotho_chat::{ChatError, Conversation, Template};
use clotho_core::{Message, Role, ToolCall};
use serde_json::{Map, Value, json};

use crate::tiny::user;

fn try_render(source: &str, x: Value) -> Result<String, ChatError> {
    let variables = Map::from_iter([("x".to_owned(), x)]);
    Template::new(source)?.render(&Conversation { variables, ..Conversation::prompt(&user("hi")) })
}

fn render(source: &str, x: Value) -> String {
    try_render(source, x).unwrap()
}

#[test]
fn values_print_as_in_python() {
    let x = json!({ "b": [true, null, 1.0, 1e-7, 1e16], "a": "it's é\n\u{a0}" });
    assert_eq!(render("{{ x }}", x), r#"{'b': [True, None, 1.0, 1e-07, 1e+16], 'a': "it's é\n\xa0"}"#);
}

#[test]
fn tojson_is_json_dumps() {
    let dump =
        |options| render(&format!("{{{{ x | tojson({options}) }}}}"), json!({ "b": ["<😀>"], "a": {} }));
    assert_eq!(dump(""), r#"{"b": ["<😀>"], "a": {}}"#);
    assert_eq!(dump("ensure_ascii=true"), r#"{"b": ["<\ud83d\ude00>"], "a": {}}"#);
    assert_eq!(dump("sort_keys=true, separators=(',', ':')"), r#"{"a":{},"b":["<😀>"]}"#);
    assert_eq!(dump("indent=1"), "{\n \"b\": [\n  \"<😀>\"\n ],\n \"a\": {}\n}");
}

#[test]
fn block_tags_take_their_lines_with_them() {
    let source = "{% for i in x %}\r\n  {% if i > 2 %}{% break %}{% endif %}\n  {% generation %}\n\
                  {{ i }}\n  {% endgeneration %}\n{% endfor %}";
    assert_eq!(render(source, json!([1, 2, 3])), "1\n2\n");
}

#[test]
fn strings_have_pythons_methods() {
    let source = "{{ x.strip().rsplit('.', 1) }} {{ x.split('.')[1].upper() }} {{ x.removeprefix(' a.') }}";
    assert_eq!(render(source, json!(" a.b.c")), "['a.b', 'c'] B b.c");
}

#[test]
fn strftime_now_gives_a_date() {
    let date = render("{{ strftime_now('%Y-%m-%d') }}", Value::Null);
    assert!(date.parse::<jiff::civil::Date>().unwrap().year() >= 2025);
}

#[test]
fn a_refusal_is_told_apart_from_a_fault_even_inside_a_macro() {
    let refused = try_render("{% macro m() %}{{ raise_exception(x) }}{% endmacro %}{{ m() }}", json!("no"));
    assert!(matches!(refused, Err(ChatError::Refused(reason)) if reason == "no"));
    assert!(matches!(try_render("{{ 'a' + x }}", json!([])), Err(ChatError::Render(_))));
}

#[test]
fn messages_take_openais_shape_with_no_unused_keys() {
    let call = ToolCall { id: "1".into(), name: "add".into(), arguments: json!({ "a": 2 }) };
    let messages = [
        Message { reasoning: Some("hm".into()), tool_calls: vec![call], ..Message::new(Role::Assistant, "") },
        Message { tool_call_id: Some("1".into()), ..Message::new(Role::Tool, "2") },
    ];
    let text = Template::new("{{ messages | tojson }}").unwrap().render(&Conversation::prompt(&messages));
    let expected = json!([
        {
            "role": "assistant", "content": "", "reasoning_content": "hm", "thinking": "hm",
            "tool_calls": [{ "id": "1", "type": "function", "function": { "name": "add", "arguments": { "a": 2 } } }],
        },
        { "role": "tool", "content": "2", "tool_call_id": "1" },
    ]);
    assert_eq!(text.unwrap().parse::<Value>().unwrap(), expected);
}
