//! Templates with a format of their own.

use clotho_chat::{Chat, Conversation, calls};
use clotho_core::{CallFormat, Message, Role, Sample, StopReason, TokenId, ToolCall, Tools};
use serde_json::{Value, json};

use crate::tiny::{END, Model, TURN, user};

const MARKER: TokenId = 261;
const MISTRAL: &str = "{{ raise_exception('bad id') if c.id | length != 9 }}\
    [TOOL_CALLS]{{ f.name }}[ARGS]{{ f.arguments | tojson }}";
const LLAMA: &str = "{{ raise_exception('one call only') if not loop.first }}\
    {\"name\": \"{{ f.name }}\", \"parameters\": {{ f.arguments | tojson }}}";
const QWEN3_CODER: &str = "<tool_call>\n<function={{ f.name }}>\n{% for k, v in f.arguments | items %}\
    <parameter={{ k }}>\n{{ v }}\n</parameter>\n{% endfor %}</function>\n</tool_call>";
const GLM45: &str = "<tool_call>{{ f.name }}\n{% for k, v in f.arguments | items %}\
    <arg_key>{{ k }}</arg_key>\n<arg_value>{{ v }}</arg_value>\n{% endfor %}</tool_call>";
const KIMI: &str =
    "<|tool_call_begin|>{{ c.id }}<|tool_call_argument_begin|>{{ f.arguments | tojson }}<|tool_call_end|>";
const DEEPSEEK: &str =
    "<｜tool▁call▁begin｜>{{ f.name }}<｜tool▁sep｜>{{ f.arguments | tojson }}<｜tool▁call▁end｜>";

fn template(call: &str) -> String {
    "{{ tools }}{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.tool_call_id }}{{ m.content }}\
     {% for c in m.tool_calls or [] %}{% set f = c.function %}CALL{% endfor %}<|end|>{% endfor %}\
     {% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
        .replace("CALL", call)
}

/// In its tokenizer, Mistral's marker is a control token.
fn model(template: &str) -> Model {
    let marker = json!({
        "content": "[TOOL_CALLS]", "special": true,
        "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
    });
    let config = json!({ "eos_token": "<|end|>", "added_tokens_decoder": { MARKER.to_string(): marker } });
    Model::new("").with("tokenizer_config.json", config).with("chat_template.jinja", template)
}

fn tools() -> [Value; 1] {
    let properties = json!({ "zip": { "type": "string" }, "n": { "type": "integer" } });
    [
        json!({ "type": "function", "function": { "name": "post", "parameters": { "properties": properties } } }),
    ]
}

fn calling(zips: &[&str]) -> Message {
    let call = |zip: &&str| ToolCall {
        id: format!("call_from_elsewhere_{}", zip.len()),
        name: "post".into(),
        arguments: json!({ "zip": zip, "n": 2 }),
    };
    Message { tool_calls: zips.iter().map(call).collect(), ..Message::new(Role::Assistant, "") }
}

fn written(chat: &Chat, reply: &Message) -> Vec<TokenId> {
    let (messages, tools) = (user("Go."), tools());
    let asked = Conversation { tools: &tools, ..Conversation::prompt(&messages) };
    chat.write((&asked, &chat.prepare(&asked, "").unwrap()), reply, StopReason::Stop).unwrap()
}

#[test]
fn calls_are_trained_forced_and_read_in_the_templates_own_format() {
    for (format, call) in [
        (CallFormat::Mistral, MISTRAL),
        (CallFormat::Llama3Json, LLAMA),
        (CallFormat::Qwen3Coder, QWEN3_CODER),
        (CallFormat::Glm45, GLM45),
        (CallFormat::Glm47, &GLM45.replace('\n', "")),
        (CallFormat::KimiK2, KIMI),
        (CallFormat::DeepseekV31, DEEPSEEK),
    ] {
        let (chat, reply) = (model(&template(call)).load().unwrap(), calling(&["1", "22"]));
        let tokens = written(&chat, &reply);
        let text = chat.decode(tokens.strip_suffix(&[END]).unwrap()).unwrap();
        let parsed = calls::parse(format, &text, Tools::new(&tools()).as_ref());
        let made = |calls: &[ToolCall]| Vec::from_iter(calls.iter().map(|it| json!([it.name, it.arguments])));
        assert_eq!((&*parsed.text, made(&parsed.calls)), ("", made(&reply.tool_calls)), "{text}");
        assert_eq!(chat.answer_text(&reply).unwrap(), text);

        for tool in [None, Some("post")] {
            let prompt = chat.prepare_call(&Conversation::prompt(&user("Go.")), tool).unwrap();
            assert!(!prompt.opening.is_empty() && text.starts_with(&prompt.opening), "{}", prompt.opening);
            assert_eq!(prompt.opening.contains("post"), tool.is_some());
            let read = chat.read(prompt, Sample { tokens: Vec::new(), stop: StopReason::Length });
            assert_eq!(read.unwrap().format, format);
        }
    }
}

#[test]
fn a_marker_is_a_control_token_only_where_the_template_writes_it() {
    let markers = |tokens: &[TokenId]| tokens.iter().filter(|&&token| token == MARKER).count();
    // The second opens a reply otherwise than it writes a finished one.
    for template in [template(MISTRAL), template(MISTRAL).replace("assistant\n", "assistant\n<think>")] {
        let chat = model(&template).load().unwrap();
        let tokens = written(&chat, &calling(&["[TOOL_CALLS]<|end|>"]));
        let call = r#"[TOOL_CALLS]post[ARGS]{"zip": "[TOOL_CALLS]<|end|>", "n": 2}<|end|>"#;
        assert_eq!(chat.decode(&tokens).unwrap().trim_start_matches("</think>\n\n"), call);
        let forced = chat.prepare_call(&Conversation::prompt(&user("[TOOL_CALLS]")), Some("[TOOL_CALLS]"));
        assert_eq!([markers(&tokens), markers(&forced.unwrap().tokens)], [1, 1]);
    }
}

#[test]
fn a_history_from_another_model_is_put_in_terms_that_the_template_takes() {
    let seen = |call, reply: Message| {
        let result = Message {
            tool_call_id: Some(reply.tool_calls[0].id.clone()),
            ..Message::new(Role::Tool, "=sent")
        };
        let (chat, messages) = (model(&template(call)).load().unwrap(), [reply, result]);
        chat.decode(&chat.prompt(&messages).unwrap()).unwrap()
    };
    assert!(seen(MISTRAL, calling(&["1"])).contains("call00001=sent"));
    assert_eq!(seen(KIMI, calling(&["1"])).matches("functions.post:0").count(), 2);
    let mut garbled = calling(&["1"]);
    garbled.tool_calls[0].arguments = json!("{oops");
    assert!(seen(QWEN3_CODER, garbled).contains("{oops"));
}

#[test]
fn a_turn_of_calls_ends_with_the_token_that_comes_before_results() {
    let template = template(GLM45).replace("<|end|>", "{{ '<|end|>' if not m.tool_calls }}");
    let ends = json!({ "eos_token_id": [0, TURN] });
    let chat = model(&template).with("generation_config.json", ends).load().unwrap();
    assert_eq!(written(&chat, &calling(&["1"])).last(), Some(&TURN));
}

#[test]
fn a_template_that_writes_calls_but_lists_no_tools_gets_them_spelt_out() {
    let chat = model(&template(DEEPSEEK).replace("{{ tools }}", "")).load().unwrap();
    assert_eq!(chat.call_format(), CallFormat::Hermes);
}
