use clotho_chat::{Conversation, answer_text};
use clotho_core::{Message, Role, StopReason, TokenId, ToolCall};
use serde_json::json;

use crate::tiny::{END, TEMPLATE, chat, reference, user};

fn written(template: &str, reply: &Message, stop: StopReason) -> Vec<TokenId> {
    let (chat, messages) = (chat(template), user("hi"));
    let asked = Conversation::prompt(&messages);
    chat.write((&asked, &chat.prepare(&asked, "").unwrap()), reply, stop).unwrap()
}

fn said(text: &str) -> Message {
    Message::new(Role::Assistant, text)
}

/// In this tokenizer the end token is also the padding.
#[test]
fn a_reply_ends_with_the_end_token_and_nothing_after_it_unless_it_was_cut_off() {
    let template = TEMPLATE.replace("<|end|>", "<|end|> ");
    assert_eq!(written(&template, &said("Yes."), StopReason::Stop), reference("Yes.<|end|>"));
    assert_eq!(written(&template, &said("Ye"), StopReason::Length), reference("Ye"));
    assert_eq!(written(&template, &said(""), StopReason::Stop), [END]);
}

#[test]
fn an_end_token_spelt_in_a_reply_is_text_and_does_not_end_it() {
    let tokens = written(TEMPLATE, &said("a<|end|>b"), StopReason::Stop);
    assert_eq!(chat(TEMPLATE).decode(&tokens).unwrap(), "a<|end|>b<|end|>");
    assert_eq!(tokens.iter().filter(|&&token| token == END).count(), 1);
}

#[test]
fn a_call_is_written_as_the_server_reads_it() {
    let call = ToolCall { id: "1".into(), name: "add".into(), arguments: json!({ "a": 1 }) };
    let reply = Message { tool_calls: vec![call], ..said("Adding.") };
    let text = "Adding.\n<tool_call>\n{\"name\": \"add\", \"arguments\": {\"a\": 1}}\n</tool_call>";
    assert_eq!(written(TEMPLATE, &reply, StopReason::Stop), reference(&format!("{text}<|end|>")));
    assert_eq!(answer_text(&reply), text);
}

#[test]
fn thinking_that_the_template_opened_is_closed_and_not_opened_again() {
    let template = TEMPLATE.replace("assistant\n", "assistant\n<think>");
    let apart = Message { reasoning: Some("Hm.".into()), ..said("Yes.") };
    for reply in [apart, said("<think>Hm.</think> Yes.")] {
        let text = chat(&template).decode(&written(&template, &reply, StopReason::Stop)).unwrap();
        assert_eq!(text.replace(['\n', ' '], ""), "Hm.</think>Yes.<|end|>");
    }
}
