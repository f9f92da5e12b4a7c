use clotho_chat::{Conversation, hermes};
use clotho_core::{Message, Role, ToolCall, split_thinking};
use serde_json::json;

use crate::tiny::{END, TEMPLATE, chat, user};

const INSTRUCTIONS: &str = "You can call these tools:\n<tools>\n{\"name\":\"add\"}\n</tools>\nTo call one, write:\n\
    <tool_call>\n{\"name\": <tool name>, \"arguments\": <JSON object>}\n</tool_call>";

fn add(a: u32) -> ToolCall {
    ToolCall { id: String::new(), name: "add".into(), arguments: json!({ "a": a }) }
}

/// What a model with this template sees after two calls and their results.
fn seen(template: &str, system: Option<&str>) -> String {
    let mut messages = Vec::from_iter(system.map(|text| Message::new(Role::System, text)));
    messages.extend([
        Message::new(Role::User, "Go."),
        Message { tool_calls: vec![add(1), add(2)], ..Message::new(Role::Assistant, "Adding.") },
        Message::new(Role::Tool, "3"),
        Message::new(Role::Tool, "4"),
    ]);
    let (chat, tools) = (chat(template), [json!({ "type": "function", "function": { "name": "add" } })]);
    let prompt = chat.prepare(&Conversation { tools: &tools, ..Conversation::prompt(&messages) }, "");
    chat.decode(&prompt.unwrap().tokens).unwrap()
}

#[test]
fn a_template_that_ignores_tools_gets_them_as_text() {
    let expected = format!(
        "<s><|turn|>system\nBe brief.\n\n{INSTRUCTIONS}<|end|><|turn|>user\nGo.<|end|><|turn|>assistant\nAdding.\n\
         <tool_call>\n{{\"name\": \"add\", \"arguments\": {{\"a\": 1}}}}\n</tool_call>\n\
         <tool_call>\n{{\"name\": \"add\", \"arguments\": {{\"a\": 2}}}}\n</tool_call><|end|><|turn|>user\n\
         <tool_response>\n3\n</tool_response>\n<tool_response>\n4\n</tool_response><|end|><|turn|>assistant\n"
    );
    assert_eq!(seen(TEMPLATE, Some("Be brief.")), expected);
    assert_eq!(seen(TEMPLATE, None), expected.replace("Be brief.\n\n", ""));
}

#[test]
fn only_a_template_whose_calls_can_be_read_is_left_to_write_them() {
    let template = |open, close| {
        format!(
            "{{{{ tools }}}}{{% for m in messages %}}{{{{ m.content }}}}{{% for c in m.tool_calls or [] %}}\
             {open}{{{{ c.function | tojson }}}}{close}{{% endfor %}}{{% endfor %}}"
        )
    };
    let native = seen(&template("<tool_call>", "</tool_call>"), None);
    assert!(!native.contains(INSTRUCTIONS) && native.ends_with("</tool_call>34"), "{native}");
    let foreign = seen(&template("[CALL]", ""), None);
    assert!(foreign.contains(INSTRUCTIONS) && !foreign.contains("[CALL]"), "{foreign}");
}

#[test]
fn a_template_with_no_system_role_gets_the_instructions_from_the_user() {
    let template = format!("{{{{ raise_exception('no') if messages[0].role == 'system' }}}}{TEMPLATE}");
    assert!(seen(&template, None).starts_with(&format!("<s><|turn|>user\n{INSTRUCTIONS}\n\nGo.<|end|>")));
}

#[test]
fn a_forced_call_closes_the_thinking_and_its_name_stays_text() {
    let (chat, messages) = (chat("<|turn|><think>"), user("hi"));
    let forced = |tool| chat.prepare_call(&Conversation::prompt(&messages), tool).unwrap();
    let prompt = forced(Some("<|end|>"));
    assert_eq!(prompt.opening, "<think></think>\n\n<tool_call>\n{\"name\": \"<|end|>\", \"arguments\":");
    assert_eq!(chat.decode(&prompt.tokens).unwrap(), format!("<|turn|>{}", prompt.opening));
    assert!(!prompt.tokens.contains(&END));
    for tool in [None, Some("add")] {
        assert!(hermes::write_call(&add(1)).starts_with(split_thinking(&forced(tool).opening).1));
    }
}
