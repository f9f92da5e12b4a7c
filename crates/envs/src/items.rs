//! Rows of `prompt` and `answer` become items.

use std::path::{Path, PathBuf};

use clotho_core::{Message, Role, openai};
use clotho_datasets::{BadRow, Column, Flaw, ReadError, Row, Rows};
use serde_json::Value;

use crate::reward::Reward;
use crate::{EnvError, Item};

pub(crate) static COLUMNS: [Column; 2] = [
    Column::required(
        "prompt",
        &["prompts", "question", "questions", "problem", "query", "instruction", "input", "messages"],
    )
    .or(&["user", "human"]),
    Column::required(
        "answer",
        &[
            "answers",
            "final_answer",
            "correct_answer",
            "expected_answer",
            "expected_output",
            "expected",
            "ground_truth",
            "gold",
            "reference",
            "solution",
            "target",
            "label",
            "output",
            "completion",
            "response",
        ],
    )
    .or(&["completions", "responses", "reply", "assistant"]),
];

pub(crate) struct DataFile {
    name: String,
    content: Content,
}

enum Content {
    BuiltIn(&'static str),
    OnDisk(PathBuf),
}

impl DataFile {
    pub fn at(path: &Path) -> Self {
        Self { name: path.display().to_string(), content: Content::OnDisk(path.into()) }
    }

    pub fn built_in(name: &str, text: &'static str) -> Self {
        Self { name: name.into(), content: Content::BuiltIn(text) }
    }

    pub fn downloaded(dataset: &str, file: &str, path: PathBuf) -> Self {
        Self { name: format!("{dataset}/{file}"), content: Content::OnDisk(path) }
    }

    pub fn rows(&self, columns: &[Column]) -> Result<Rows, ReadError> {
        match &self.content {
            Content::BuiltIn(text) => Rows::from_reader(&self.name, text.as_bytes(), columns),
            Content::OnDisk(path) => Rows::open_as(&self.name, path, columns),
        }
    }
}

/// The items of `files`, of which there is at least one. Bad rows are added to `skipped`.
pub(crate) fn read(
    files: &[DataFile],
    reward: Reward,
    skipped: &mut Vec<String>,
) -> Result<Vec<Item>, EnvError> {
    let (mut items, mut bad) = (Vec::new(), Vec::new());
    let columns = if matches!(reward, Reward::Deferred) { &COLUMNS[..1] } else { &COLUMNS };
    for file in files {
        for row in file.rows(columns)? {
            match row?.and_then(|row| item(row, reward)) {
                Ok(item) => items.push(item),
                Err(row) => bad.push(row.to_string()),
            }
        }
    }
    if items.is_empty() {
        let name = files.first().map(|file| file.name.clone()).unwrap_or_default();
        return Err(match bad.first() {
            Some(first) => EnvError::NoUsableRows { name, skipped: bad.len(), first: first.clone() },
            None => EnvError::NoRows(name),
        });
    }
    skipped.append(&mut bad);
    Ok(items)
}

fn item(Row { place, fields }: Row, reward: Reward) -> Result<Item, BadRow> {
    let origin = place.to_string();
    let item = || {
        let prompt = prompt(&fields["prompt"])?;
        let answer = match reward {
            Reward::Deferred => String::new(),
            _ => answer(&fields["answer"], reward)?,
        };
        Ok(Item::new(prompt, answer, origin))
    };
    item().map_err(|flaw| BadRow { place, flaw })
}

fn answer(value: &Value, reward: Reward) -> Result<String, Flaw> {
    let only = match value.as_array().map(Vec::as_slice) {
        Some([only]) => only,
        _ => value,
    };
    match text(only).as_deref().map(str::trim) {
        None => Err(Flaw::new("the answer is a list or an object", "give one answer, as text or a number")),
        Some("") => Err(empty("answer")),
        Some(answer) => reward.target(answer),
    }
}

pub(crate) fn prompt(value: &Value) -> Result<Vec<Message>, Flaw> {
    let messages = match value {
        Value::String(text) => spelt_out_chat(text).unwrap_or_else(|| vec![Message::new(Role::User, text)]),
        Value::Array(messages) => messages.iter().map(message).collect::<Result<_, _>>()?,
        _ => vec![message(value)?],
    };
    match messages.last() {
        Some(last) if last.role == Role::Assistant => Err(Flaw::new(
            "the prompt ends with the assistant's message",
            "remove that message, which is the one the model is to write",
        )),
        Some(last) if !last.content.trim().is_empty() => Ok(messages),
        _ => Err(empty("prompt")),
    }
}

/// A cell of a CSV file can hold a list of messages only as JSON text.
fn spelt_out_chat(text: &str) -> Option<Vec<Message>> {
    let messages: Vec<Value> = serde_json::from_str(text).ok()?;
    messages
        .iter()
        .map(|value| message(value).ok())
        .collect::<Option<Vec<_>>>()
        .filter(|chat| !chat.is_empty())
}

fn message(value: &Value) -> Result<Message, Flaw> {
    let field = |names: &[&str]| {
        let is_named = |key: &str| names.iter().any(|name| key.trim().eq_ignore_ascii_case(name));
        value
            .as_object()?
            .iter()
            .find(|(key, value)| is_named(key) && !value.is_null())
            .map(|(_, value)| value)
    };
    if field(&["tool_calls"]).and_then(Value::as_array).is_some_and(|calls| !calls.is_empty()) {
        return Err(Flaw::new("the prompt has tool calls", "keep to system, user and assistant text"));
    }
    let speaker = field(&["role", "from"]).and_then(Value::as_str);
    match (speaker, field(&["content", "value", "text"]).and_then(content)) {
        (Some(speaker), Some(content)) => Ok(Message::new(role(speaker)?, content)),
        _ => Err(Flaw::new(
            "the prompt is neither text nor a list of text messages",
            r#"write it as "..." or as [{"role": "user", "content": "..."}]"#,
        )),
    }
}

fn role(name: &str) -> Result<Role, Flaw> {
    openai::read_role(name).filter(|&role| role != Role::Tool).ok_or_else(|| {
        Flaw::new(format!("the prompt has the role `{name:.40}`"), "use system, user or assistant")
    })
}

/// Text, or OpenAI's list of parts if all of them are text.
fn content(value: &Value) -> Option<String> {
    match value {
        Value::Array(parts) => parts.iter().map(|part| part["text"].as_str()).collect(),
        _ => text(value),
    }
}

fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

fn empty(column: &str) -> Flaw {
    Flaw::new(format!("the {column} is empty"), "fill it in, or remove the row")
}
