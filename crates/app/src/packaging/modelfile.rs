//! Ollama's `Modelfile`.
//!
//! Ollama reads Go templates, not Jinja. Left alone it picks one that looks alike, or none, and the
//! model gets a prompt that it was not trained on. So we learn what the model's own template puts
//! between messages, by rendering marks in their place, and write a Go template that does the same.

use clotho_chat::{Chat, Conversation, Template};
use clotho_core::{Message, Role};
use serde::Serialize;
use serde_json::json;

use super::OLLAMA_WEIGHTS;
use crate::{AppError, Result};

const MARK: &str = "\u{e000}";

/// Its variables are the fields of [`Joints`]. A last message from the assistant is left open.
const LOOP: &str = r#"{{- range $i, $message := .Messages }}
{{- $last := eq (len (slice $.Messages $i)) 1 }}
{{- if eq $i 0 }}{{ if eq .Role "system" }}{{ $before_system }}{{ else }}{{ $before_user }}{{ end }}{{ end }}
{{- .Content }}
{{- if eq .Role "system" }}{{ $after_system }}
{{- else if eq .Role "assistant" }}{{ if not $last }}{{ $after_assistant }}{{ end }}
{{- else if $last }}{{ $before_reply }}
{{- else }}{{ $after_user }}
{{- end }}
{{- end }}"#;

/// Ollama puts `start` before every prompt by itself.
pub fn write(chat: &Chat, start: &str) -> Result<String> {
    let joints = Joints::of(chat.template(), start).ok_or_else(|| {
        AppError::Input(
            "this model's chat template does more than put fixed text between messages, so it cannot be \
             rewritten for Ollama. Export --format gguf, and write a TEMPLATE for it in a Modelfile"
                .into(),
        )
    })?;
    let mut text = format!("FROM ./{OLLAMA_WEIGHTS}\nTEMPLATE \"\"\"{}\"\"\"\n", joints.go_template());
    // Ollama's default penalty works against a model that was taught to quote its prompt.
    text += "PARAMETER repeat_penalty 1\n";
    for &stop in chat.stop_tokens() {
        let stop = chat.decode(&[stop])?;
        // A Modelfile has no escapes, and the GGUF file names these tokens too.
        if !stop.contains(|c: char| c == '"' || c.is_control()) {
            text += &format!("PARAMETER stop \"{stop}\"\n");
        }
    }
    Ok(text)
}

/// The text around the messages of a conversation in which user and assistant take turns.
#[derive(Debug, PartialEq, Serialize)]
struct Joints {
    before_system: String,
    /// When there is no system message. It holds the model's default one.
    before_user: String,
    after_system: String,
    after_user: String,
    after_assistant: String,
    /// After the last message.
    before_reply: String,
}

impl Joints {
    fn of(template: &Template, start: &str) -> Option<Self> {
        use Role::{Assistant, System, User};
        let between = |roles: &[Role]| {
            let messages = Vec::from_iter(roles.iter().map(|&role| Message::new(role, MARK)));
            let text = template.render(&Conversation::prompt(&messages)).ok()?;
            Some(Vec::from_iter(text.strip_prefix(start)?.split(MARK).map(String::from)))
        };
        let [before_system, after_system, after_user, after_assistant, before_reply] =
            between(&[System, User, Assistant, User])?.try_into().ok()?;
        // A longer conversation must be made of the same joints.
        let [before_user, rest @ ..]: [_; 6] =
            between(&[User, Assistant, User, Assistant, User])?.try_into().ok()?;
        let repeats =
            rest.each_ref() == [&after_user, &after_assistant, &after_user, &after_assistant, &before_reply];
        repeats.then_some(Self {
            before_system,
            before_user,
            after_system,
            after_user,
            after_assistant,
            before_reply,
        })
    }

    fn go_template(&self) -> String {
        // A JSON string is a Go string too.
        let joints = json!(self);
        let joints = joints.as_object().into_iter().flatten();
        joints.map(|(name, text)| format!("{{{{- ${name} := {text} }}}}\n")).chain([LOOP.into()]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn joints(turn: &str) -> Option<Joints> {
        let source = "<s>{% if messages[0].role != 'system' %}[default]{% endif %}\
            {% for m in messages %}TURN{% endfor %}<reply>";
        Joints::of(&Template::new(&source.replace("TURN", turn)).expect("a template"), "<s>")
    }

    #[test]
    fn the_default_system_message_is_kept_and_the_start_token_is_not() {
        let joints = joints("<{{ m.role }}>{{ m.content }};").expect("fixed joints");
        assert_eq!([joints.before_system, joints.before_user], ["<system>", "[default]<user>"]);
        assert_eq!([joints.after_user, joints.before_reply], [";<assistant>", ";<reply>"]);
    }

    #[test]
    fn a_template_that_counts_repeats_or_drops_messages_is_not_rewritten() {
        for turn in [
            "{{ loop.index }}. {{ m.content }}",
            "{{ m.content }}{{ m.content }}",
            "{% if m.role != 'system' %}{{ m.content }}{% endif %}",
        ] {
            assert_eq!(joints(turn), None, "{turn}");
        }
    }
}
