//! The formats that put each argument between tags of its own, with nothing escaped.

use clotho_core::ToolCall;
use serde_json::{Map, Value};

use super::cursor::{Cursor, Read};
use super::typing::Schemas;
use crate::hermes::{CLOSE, OPEN};

const FUNCTION: [&str; 2] = ["<function=", "</function>"];
const QWEN: Tags = Tags { key: ["<parameter=", ">"], value: ["", "</parameter>"], padding: "\n" };
const GLM: Tags =
    Tags { key: ["<arg_key>", "</arg_key>"], value: ["<arg_value>", "</arg_value>"], padding: "" };

struct Tags {
    key: [&'static str; 2],
    value: [&'static str; 2],
    /// Written once on each side of a value.
    padding: &'static str,
}

pub fn qwen3_coder(cursor: &mut Cursor, schemas: &Schemas) -> Read<ToolCall> {
    cursor.expect(OPEN)?;
    cursor.expect(FUNCTION[0])?;
    let name = cursor.name()?;
    cursor.expect(">")?;
    let call = QWEN.call(cursor, name, schemas)?;
    // With neither tag, there may have been more arguments to come.
    if cursor.eat(FUNCTION[1]) { cursor.close(CLOSE) } else { cursor.expect(CLOSE) }.map(|()| call)
}

pub fn glm(cursor: &mut Cursor, schemas: &Schemas) -> Read<ToolCall> {
    cursor.expect(OPEN)?;
    let name = cursor.name()?;
    let call = GLM.call(cursor, name, schemas)?;
    cursor.expect(CLOSE).map(|()| call)
}

impl Tags {
    fn call(&self, cursor: &mut Cursor, name: &str, schemas: &Schemas) -> Read<ToolCall> {
        let mut arguments = Map::new();
        while cursor.eat(self.key[0]) {
            let key = cursor.take_while(|c| !"<>".contains(c)).trim_end();
            cursor.expect(self.key[1])?;
            if !self.value[0].is_empty() {
                cursor.expect(self.value[0])?;
            }
            let types = schemas.types(name, key);
            let text = self.value(cursor, !types.is_only_text())?;
            let text = text.strip_prefix(self.padding).unwrap_or(text);
            arguments.insert(key.into(), types.read(text.strip_suffix(self.padding).unwrap_or(text)));
        }
        Ok(ToolCall { id: String::new(), name: name.into(), arguments: Value::Object(arguments) })
    }

    /// A value ends at the first closing tag after which the call can go on. It cannot reach past the
    /// next key, or a tag that was left out would swallow the next call.
    fn value<'a>(&self, cursor: &mut Cursor<'a>, may_be_json: bool) -> Read<&'a str> {
        let (text, close) = (cursor.rest, self.value[1]);
        let mut json = *cursor;
        let is_json = may_be_json
            && ["{", "[", "\""].iter().any(|start| json.sees(start))
            && json.json().is_ok()
            && json.sees(close);
        let from = if is_json { text.len() - json.rest.len() } else { 0 };
        let next_key = text[from..].find(self.key[0]).map(|at| from + at);
        let goes_on = |&at: &usize| {
            let after = Cursor { rest: &text[at + close.len()..] };
            after.is_at_end() || [self.key[0], FUNCTION[1], CLOSE].iter().any(|tag| after.sees(tag))
        };
        let reach = &text[from..next_key.unwrap_or(text.len())];
        if let Some(end) = reach.match_indices(close).map(|(at, _)| from + at).find(goes_on) {
            cursor.rest = &text[end + close.len()..];
            return Ok(&text[..end]);
        }
        // The reply ends inside the value, so what looks like a call in it is not one.
        if next_key.is_none() && text.split(OPEN).next().is_some_and(|before| !before.contains(CLOSE)) {
            cursor.rest = "";
        }
        Err(format!("`{close}` is missing"))
    }
}
