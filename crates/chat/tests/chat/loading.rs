use std::fs;

use clotho_chat::{ChatError, Conversation};
use serde_json::{Value, json};

use crate::tiny::{END, Model, TEMPLATE, THINK, TURN, user};

fn render(model: &Model, tools: &[Value]) -> String {
    let messages = user("hi");
    model
        .load()
        .unwrap()
        .template()
        .render(&Conversation { tools, ..Conversation::prompt(&messages) })
        .unwrap()
}

#[test]
fn stop_tokens_are_the_union_of_every_files() {
    let model = Model::new(TEMPLATE)
        .with("config.json", json!({ "eos_token_id": 7 }))
        .with("generation_config.json", json!({ "eos_token_id": [TURN, 7] }));
    let chat = model.load().unwrap();
    assert_eq!(chat.stop_tokens(), [7, TURN, END]);
    assert!(chat.without_stop_tokens().stop_tokens().is_empty());
}

#[test]
fn a_template_file_beats_the_config_whose_list_is_chosen_from_by_name() {
    let model = Model::new(json!([
        { "name": "tool_use", "template": "tools" },
        { "name": "default", "template": "plain" },
    ]));
    assert_eq!([render(&model, &[]), render(&model, &[json!({})])], ["plain", "tools"]);
    assert_eq!(render(&model.with("chat_template.jinja", "file"), &[]), "file");
}

#[test]
fn named_tokens_are_variables_however_they_are_stored() {
    let model = Model::new("{{ bos_token }}{{ eos_token }}{{ pad_token }}{{ unk_token is defined }}")
        .with("special_tokens_map.json", json!({ "pad_token": { "content": "<pad>" }, "unk_token": null }));
    assert_eq!(render(&model, &[]), "<s><|end|><pad>False");
}

#[test]
fn a_token_that_only_the_config_lists_joins_the_vocabulary() {
    let token = json!({
        "content": "<new>", "special": true,
        "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
    });
    let config = json!({ "chat_template": "<new>", "added_tokens_decoder": { "261": token } });
    let chat = Model::new("").with("tokenizer_config.json", config).load().unwrap();
    assert_eq!(chat.prompt(&user("")).unwrap(), [THINK + 1]);
    assert_eq!(chat.vocab_size(), THINK as usize + 2);
}

#[test]
fn a_faulty_folder_is_explained() {
    let complaint = |model: Model| model.load().err().unwrap().to_string();
    assert!(complaint(Model::new(Value::Null)).contains("use an instruct model"));
    assert!(complaint(Model::new("{% if %}")).contains("cannot be parsed"));
    for file in ["tokenizer.json", "tokenizer_config.json", "config.json"] {
        let text = complaint(Model::new(TEMPLATE).with(file, r#"{"model": {"ty"#));
        assert!(text.contains(&format!("{file} is truncated")), "{text}");
    }
    let model = Model::new(TEMPLATE);
    fs::remove_file(model.0.path().join("tokenizer.json")).unwrap();
    assert!(matches!(model.load(), Err(ChatError::NoTokenizer(_))));
}
