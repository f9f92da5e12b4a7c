//! The page beside a file of groups. It needs no closing tags, so it is whole after each group.

use clotho_chat::answer_text;
use clotho_core::{Message, Role};

use crate::html::{self, escape};

pub(super) fn head() -> String {
    html::head("Groups", "pre { white-space: pre-wrap; overflow-wrap: anywhere }")
}

pub(super) fn group(nth: usize, rollouts: &[(f32, Vec<Message>)]) -> String {
    let message = |message: &Message| {
        let text =
            if message.role == Role::Assistant { answer_text(message) } else { message.content.clone() };
        let thinking = message.reasoning.as_ref().map(|it| format!("<pre><i>{}</i></pre>", escape(it)));
        format!("<h3>{:?}</h3>{}<pre>{}</pre>", message.role, thinking.unwrap_or_default(), escape(&text))
    };
    let rollouts = rollouts.iter().map(|(score, messages)| {
        format!(
            "<details><summary>Score {score}</summary>{}</details>\n",
            String::from_iter(messages.iter().map(message))
        )
    });
    format!("<h2>Group {nth}</h2>\n{}", String::from_iter(rollouts))
}
