//! The formats whose arguments are a JSON object.

use clotho_core::{ToolCall, openai};
use serde_json::Value;

use super::cursor::{Cursor, Read};

pub const LONGCAT: [&str; 2] = ["<longcat_tool_call>", "</longcat_tool_call>"];
pub const MISTRAL: &str = "[TOOL_CALLS]";
pub const LLAMA: &str = "<|python_tag|>";
pub const DEEPSEEK: Section = Section {
    open: ["<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>"],
    close: ["<｜tool▁call▁end｜>", "<｜tool▁calls▁end｜>"],
};
const DEEPSEEK_SEPARATOR: &str = "<｜tool▁sep｜>";
pub const KIMI: Section = Section {
    open: ["<|tool_calls_section_begin|>", "<|tool_call_begin|>"],
    close: ["<|tool_call_end|>", "<|tool_calls_section_end|>"],
};
const ARGUMENT_KEYS: [&str; 2] = ["arguments", "parameters"];

/// Markers around all of a reply's calls and around each, in the order that they are written.
pub struct Section {
    pub open: [&'static str; 2],
    close: [&'static str; 2],
}

/// The place in Mistral's older form, which is one JSON array of calls.
#[derive(Clone, Copy, PartialEq)]
pub enum List {
    Closed,
    /// The next object is a call.
    Due,
    /// After a broken call, whose own arguments may hold objects.
    Lost,
}

impl Section {
    pub fn read(&self, cursor: &mut Cursor, inside: fn(&mut Cursor) -> Read<ToolCall>) -> Read<ToolCall> {
        cursor.eat(self.open[0]);
        cursor.expect(self.open[1])?;
        let call = inside(cursor)?;
        cursor.close(self.close[0])?;
        cursor.eat(self.close[1]);
        Ok(call)
    }
}

pub fn wrapped(cursor: &mut Cursor, [open, close]: [&str; 2]) -> Read<ToolCall> {
    cursor.expect(open)?;
    let call = named(&cursor.object()?)?;
    cursor.close(close).map(|()| call)
}

pub fn deepseek_v3(cursor: &mut Cursor) -> Read<ToolCall> {
    cursor.expect("function")?;
    cursor.expect(DEEPSEEK_SEPARATOR)?;
    let name = cursor.name()?;
    cursor.expect("```json")?;
    let call = with_arguments(cursor, "", name)?;
    cursor.close("```").map(|()| call)
}

pub fn deepseek_v3_1(cursor: &mut Cursor) -> Read<ToolCall> {
    let name = cursor.name()?;
    cursor.expect(DEEPSEEK_SEPARATOR)?;
    with_arguments(cursor, "", name)
}

/// The name is in the id, as in `functions.add:0`.
pub fn kimi(cursor: &mut Cursor) -> Read<ToolCall> {
    let id = cursor.name()?;
    cursor.expect("<|tool_call_argument_begin|>")?;
    let name = id.strip_prefix("functions.").unwrap_or(id);
    with_arguments(cursor, id, name.rsplit_once(':').map_or(name, |(name, _)| name))
}

pub fn mistral(cursor: &mut Cursor, list: &mut List) -> Read<Option<ToolCall>> {
    if cursor.eat(MISTRAL) {
        *list = List::Closed;
        if cursor.sees(MISTRAL) || !(cursor.eat("[") || cursor.sees("{")) {
            let name = cursor.name()?;
            let id = if cursor.eat("[CALL_ID]") { cursor.take_while(char::is_alphanumeric) } else { "" };
            cursor.eat("[ARGS]");
            return with_arguments(cursor, id, name).map(Some);
        }
        *list = List::Due;
    }
    let call = bare(cursor, std::mem::replace(list, List::Lost) == List::Due)?;
    if call.is_some() {
        *list = if cursor.eat(",") { List::Due } else { List::Closed };
        cursor.eat("]");
    }
    Ok(call)
}

pub fn llama(cursor: &mut Cursor) -> Read<Option<ToolCall>> {
    let is_tagged = cursor.eat(LLAMA);
    let call = bare(cursor, is_tagged)?;
    if call.is_some() {
        cursor.eat(";");
    }
    Ok(call)
}

pub fn may_be_object(text: &str) -> bool {
    text.strip_prefix('{').is_some_and(|inside| inside.trim_start().chars().next().is_none_or(|c| c == '"'))
}

/// An object with no markers around it. Unless a call `is_due`, it may be JSON that is part of the answer.
fn bare(cursor: &mut Cursor, is_due: bool) -> Read<Option<ToolCall>> {
    let start = *cursor;
    match cursor.object() {
        Ok(json) if is_due => named(&json).map(Some),
        Ok(json) if ARGUMENT_KEYS.iter().any(|key| json.get(key).is_some()) => Ok(named(&json).ok()),
        Ok(_) => Ok(None),
        Err(why) => {
            cursor.eat("{");
            if is_due || begins_as_a_call(start) { Err(why) } else { Ok(None) }
        }
    }
}

fn begins_as_a_call(mut cursor: Cursor) -> bool {
    let all = |cursor: &mut Cursor, parts: &[&str]| parts.iter().all(|part| cursor.eat(part));
    all(&mut cursor, &["{", "\"name\"", ":", "\""])
        && cursor.name().is_ok()
        && all(&mut cursor, &["\"", ",", "\""])
        && ARGUMENT_KEYS.iter().any(|key| cursor.sees(key))
}

fn named(json: &Value) -> Read<ToolCall> {
    if json["name"].is_string() { Ok(openai::read_call(json)) } else { Err("it has no `name`".into()) }
}

fn with_arguments(cursor: &mut Cursor, id: &str, name: &str) -> Read<ToolCall> {
    Ok(ToolCall { id: id.into(), name: name.into(), arguments: cursor.object()? })
}
