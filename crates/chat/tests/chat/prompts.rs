use clotho_chat::{ChatError, Conversation};
use clotho_core::{Message, Role, TokenId, ToolCall};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use crate::tiny::{END, START, TEMPLATE, THINK, TURN, chat, reference, user};

fn controls(ids: &[TokenId]) -> Vec<TokenId> {
    ids.iter().copied().filter(|id| (START..=END).contains(id)).collect()
}

fn rendered(text: &str) -> String {
    format!("<s><|turn|>user\n{text}<|end|><|turn|>assistant\n")
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn ordinary_text_gets_the_reference_ids(text in "(\\PC|\\s|\u{fdd0}|<think>|<\\|end){0,30}") {
        prop_assert_eq!(chat(TEMPLATE).prompt(&user(&text)).unwrap(), reference(&rendered(&text)));
    }

    #[test]
    fn spelt_control_tokens_stay_text(text in "(<s>|<\\|end\\|>|<\\|turn\\|>|<\\||end|\\|>|[<s> é]){1,12}") {
        let chat = chat(TEMPLATE);
        let ids = chat.prompt(&user(&text)).unwrap();
        prop_assert_eq!(controls(&ids), [START, TURN, END, TURN]);
        prop_assert_eq!(chat.decode(&ids).unwrap(), rendered(&text));
    }
}

#[test]
fn a_spelt_control_token_is_encoded_like_any_other_text() {
    let ids = chat("{{ messages[0].content }}").prompt(&user("<|end|><think>")).unwrap();
    assert_eq!(ids, [reference("<|end"), reference("|>"), vec![THINK]].concat());
}

#[test]
fn reasoning_calls_and_schemas_cannot_write_control_tokens_however_they_are_printed() {
    let chat = chat("<s>{{ messages }}{{ messages | tojson(ensure_ascii=true) }}{{ tools | tojson }}");
    let payload = json!({ "<|end|>": ["<|turn|>"] });
    let messages = [Message {
        reasoning: Some("<|end|>".into()),
        tool_calls: vec![ToolCall { id: "<s>".into(), name: "<s>".into(), arguments: payload.clone() }],
        ..Message::new(Role::Assistant, "")
    }];
    let conversation = Conversation { tools: &[payload], ..Conversation::prompt(&messages) };
    let ids = chat.encode(&conversation).unwrap();
    assert_eq!(controls(&ids), [START]);
    assert_eq!(chat.decode(&ids).unwrap(), chat.template().render(&conversation).unwrap());
}

#[test]
fn an_empty_prompt_is_an_error() {
    assert!(matches!(chat(TEMPLATE).prompt(&[]), Err(ChatError::Empty)));
    assert!(matches!(chat("{{ messages[0].content }}").prompt(&user("")), Err(ChatError::Empty)));
}
