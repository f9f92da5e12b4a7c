//! Messages, system prompts and lists of tools, each stored once however often it is sent.

use clotho_core::{Message, Tools};
use rusqlite::Connection;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::sql::{Json, Sql};
use crate::{Result, likeness};

pub(crate) type TextId = i64;

const BY_DIGEST: &str = "SELECT id FROM texts WHERE digest = ?";

/// What a request says besides its messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Setting {
    pub system: Option<TextId>,
    pub tools: Option<TextId>,
}

impl Setting {
    pub fn put(db: &Connection, system: Option<&str>, tools: Option<&Tools>) -> Result<Self> {
        let put = |text: Option<&str>| text.map(|text| put(db, text)).transpose();
        Ok(Self { system: put(system)?, tools: put(tools.map(Tools::json))? })
    }

    pub fn get(self, db: &Connection) -> Result<(Option<String>, Option<Tools>)> {
        let get = |id: Option<TextId>| id.map(|id| get::<String>(db, id)).transpose();
        let tools = get(self.tools)?.map(RawValue::from_string).transpose()?;
        Ok((get(self.system)?, tools.and_then(|json| Tools::from_json(&json))))
    }
}

pub(crate) fn put_message(db: &Connection, message: &Message) -> Result<TextId> {
    // The JSON reader stops at 128 levels, and whatever is written must be read again.
    let too_deep = |arguments: &Value| depth(arguments) > 100;
    if message.tool_calls.iter().any(|call| too_deep(&call.arguments)) {
        let mut flat = message.clone();
        let calls = flat.tool_calls.iter_mut().filter(|call| too_deep(&call.arguments));
        calls.for_each(|call| call.arguments = call.arguments.to_string().into());
        return put_message(db, &flat);
    }
    put(db, &serde_json::to_string(message)?)
}

pub(crate) fn put_messages(db: &Connection, messages: &[Message]) -> Result<Vec<TextId>> {
    messages.iter().map(|message| put_message(db, message)).collect()
}

pub(crate) fn message(db: &Connection, id: TextId) -> Result<Message> {
    get(db, id).map(|Json(message)| message)
}

pub(crate) fn messages(db: &Connection, ids: &[TextId]) -> Result<Vec<Message>> {
    ids.iter().map(|id| message(db, *id)).collect()
}

pub(crate) fn find(db: &Connection, text: &str) -> Result<Option<TextId>> {
    db.value(BY_DIGEST, [likeness::digest(text)])
}

fn put(db: &Connection, text: &str) -> Result<TextId> {
    let digest = likeness::digest(text);
    if let Some(id) = db.value(BY_DIGEST, [digest])? {
        return Ok(id);
    }
    db.run("INSERT INTO texts (digest, body) VALUES (?, ?)", (digest, text))?;
    Ok(db.last_insert_rowid())
}

fn get<T: rusqlite::types::FromSql>(db: &Connection, id: TextId) -> Result<T> {
    db.the("SELECT body FROM texts WHERE id = ?", [id]).map(|(body,)| body)
}

fn depth(json: &Value) -> usize {
    let deepest = match json {
        Value::Array(items) => items.iter().map(depth).max(),
        Value::Object(fields) => fields.values().map(depth).max(),
        _ => None,
    };
    1 + deepest.unwrap_or_default()
}
