//! The messages in one cell, however they are spelt.

use clotho_core::{Entry, Message, Role, openai};
use serde_json::{Map, Value};

use crate::row::unfold;
use crate::{Flaw, entry, sharegpt};

/// A prompt or a reply.
pub(super) enum Cell {
    Text(String),
    Chat(Vec<Entry>),
}

impl Cell {
    pub fn read(value: Value) -> Result<Self, Flaw> {
        match value {
            Value::String(text) if !spells_messages(&text) => {
                Ok(dialogue(&text).map_or(Self::Text(text), Self::Chat))
            }
            Value::Array(mut only) if matches!(only[..], [Value::String(_)]) => Self::read(only.remove(0)),
            // SQuAD's answers, each of which is right.
            Value::Object(fields) if fields.contains_key("answer_start") && fields.contains_key("text") => {
                Self::read(fields["text"].get(0).unwrap_or(&fields["text"]).clone())
            }
            // A structured answer.
            Value::Object(fields) if !fields.keys().any(|key| names_speaker(key)) => {
                Ok(Self::Text(Value::from(fields).to_string()))
            }
            value => match list(value)? {
                turns if turns.is_empty() => {
                    Err(Flaw::new("a list of messages is empty", "fill it in, or remove the row"))
                }
                turns if turns.iter().any(|turn| turn.get("from").is_some()) => {
                    Ok(Self::Chat(sharegpt::read(&turns, &[])?.0))
                }
                turns => entries(turns).map(Self::Chat),
            },
        }
    }

    /// `role` is the speaker of plain text.
    pub fn said_by(self, role: Role) -> Vec<Entry> {
        match self {
            Self::Text(text) => vec![Message::new(role, text).into()],
            Self::Chat(entries) => entries,
        }
    }
}

/// Objects with their keys in lower case, and without the nulls that Parquet adds.
pub(super) fn list(cell: Value) -> Result<Vec<Value>, Flaw> {
    let tidied = |turn| match unfold(turn) {
        Value::Object(fields) => {
            let fields = fields.into_iter().filter(|(key, value)| !value.is_null() || key == "content");
            Ok(Map::from_iter(fields.map(|(key, value)| (key.trim().to_lowercase(), value))).into())
        }
        _ => Err(Flaw::new(
            "the messages are not a JSON list of objects",
            r#"write them as [{"role": "user", "content": "..."}], from Python with json.dumps"#,
        )),
    };
    match unfold(cell) {
        Value::Array(turns) => turns.into_iter().map(tidied).collect(),
        only => Ok(vec![tidied(only)?]),
    }
}

/// Of a [`list`] in OpenAI's form.
pub(super) fn entries(turns: Vec<Value>) -> Result<Vec<Entry>, Flaw> {
    let numbered = |(at, turn)| {
        entry::read(turn)
            .map_err(|cause| Flaw::new(format!("message {}: {cause}", at + 1), "correct that message"))
    };
    turns.into_iter().enumerate().map(numbered).collect()
}

/// Messages, or pairs of what the user and the assistant said.
pub(super) fn history(cell: Value) -> Result<Vec<Entry>, Flaw> {
    let cell = unfold(cell);
    match serde_json::from_value::<Vec<(String, String)>>(cell.clone()) {
        Ok(pairs) => {
            let said =
                pairs.into_iter().flat_map(|(asked, said)| [(Role::User, asked), (Role::Assistant, said)]);
            Ok(said.map(|(role, text)| Message::new(role, text).into()).collect())
        }
        Err(_) => Ok(Cell::read(cell)?.said_by(Role::User)),
    }
}

/// The prompt that several cells make: texts in their order, or else messages that hold every text.
pub(super) fn joined(cells: Vec<Cell>) -> Result<Vec<Entry>, Flaw> {
    let (mut texts, mut chats) = (Vec::new(), Vec::new());
    for cell in cells {
        match cell {
            Cell::Text(text) => texts.push(text),
            Cell::Chat(chat) => chats.push(chat),
        }
    }
    chats.dedup();
    let holds =
        |chat: &[Entry], text: &String| chat.iter().any(|it| it.message.content.contains(text.trim()));
    match &chats[..] {
        [] if texts.is_empty() => Ok(Vec::new()),
        [] => Ok(Cell::Text(texts.join("\n\n")).said_by(Role::User)),
        [chat] if texts.iter().all(|text| holds(chat, text)) => Ok(chats.remove(0)),
        _ => Err(Flaw::new(
            "the prompt is given as messages, and another column adds to it",
            "keep one of `instruction`, `prompt`, `input` and `context`, and rename the others",
        )),
    }
}

/// Takes what two texts begin with, which is the prompt of TRL's implicit form. Two replies may well
/// begin with a word or two in common, so it ends with `?`, `:` or its line, or else has three words.
pub(super) fn shared_opening(chosen: &mut Cell, rejected: &mut Cell) -> Option<Entry> {
    let (Cell::Text(chosen), Cell::Text(rejected)) = (chosen, rejected) else { return None };
    let shared = chosen.char_indices().zip(rejected.chars()).take_while(|((_, a), b)| a == b);
    let ends_prompt = |at: usize, c: char| c == '\n' || chosen[..at].ends_with(['?', ':']);
    let gaps = Vec::from_iter(shared.map(|(gap, _)| gap).filter(|(_, c)| c.is_whitespace()));
    let long_enough = gaps.last().filter(|(at, _)| chosen[..*at].split_whitespace().count() >= 3);
    let &(at, space) = gaps.iter().rfind(|&&(at, c)| ends_prompt(at, c)).or(long_enough)?;
    let prompt = Message::new(Role::User, chosen[..at].trim_end());
    for reply in [chosen, rejected] {
        reply.drain(..at + space.len_utf8());
    }
    Some(prompt.into())
}

/// Whether text is meant as a list of messages, even one that is cut short or in Python's quotes.
/// Other JSON, such as a structured answer, is only text.
fn spells_messages(text: &str) -> bool {
    let Some(listed) = text.trim_start().strip_prefix('[') else { return false };
    let is_turn = |turn: &Map<String, Value>| {
        let is_role = |value: &Value| value.as_str().and_then(openai::read_role).is_some();
        turn.iter().any(|(key, value)| names_speaker(key) && is_role(value))
    };
    match serde_json::from_str::<Vec<Map<String, Value>>>(text) {
        Ok(turns) => turns.iter().any(is_turn),
        Err(_) => {
            let mut words = listed.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty());
            listed.trim_start().starts_with('{') && matches!(words.next(), Some("role" | "content"))
        }
    }
}

fn names_speaker(key: &str) -> bool {
    ["role", "from"].iter().any(|name| key.trim().eq_ignore_ascii_case(name))
}

/// `\n\nHuman: …\n\nAssistant: …`, as in Anthropic's preference data.
fn dialogue(text: &str) -> Option<Vec<Entry>> {
    let text = text.trim_start().strip_prefix("Human:").filter(|text| text.contains("\n\nAssistant:"))?;
    let turns = text.split("\n\nHuman:").flat_map(|exchange| {
        let roles = std::iter::once(Role::User).chain(std::iter::repeat(Role::Assistant));
        roles.zip(exchange.split("\n\nAssistant:"))
    });
    let said = turns.filter(|(_, text)| !text.trim().is_empty());
    Some(said.map(|(role, text)| Message::new(role, text.trim()).into()).collect())
}
