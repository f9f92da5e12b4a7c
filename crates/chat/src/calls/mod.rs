//! Tool calls in a reply's text, in each [`CallFormat`].
//!
//! The text is read once, from left to right. Where a call cannot be read, the search for the next goes
//! on from the part that was wrong, so one mistake costs one call. A call is never taken before all
//! of its arguments are there, which lets a server stop a reply as soon as it holds enough of them.

mod cursor;
mod json;
mod literal;
mod tagged;
mod typing;

use clotho_core::{CallFormat, ToolCall, Tools};

use self::cursor::Cursor;
use self::json::{DEEPSEEK, KIMI, LLAMA, LONGCAT, List, MISTRAL};
use self::typing::Schemas;
use crate::hermes::{CLOSE, OPEN};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Parsed {
    /// What is left of the reply. A call that could not be read stays in it.
    pub text: String,
    /// They have ids only if the format writes them.
    pub calls: Vec<ToolCall>,
    /// What is wrong with each call that could not be read, in words for the model.
    pub malformed: Vec<String>,
}

/// `reply` is what follows any thinking. The schemas of `tools` say which arguments are text.
pub fn parse(format: CallFormat, reply: &str, tools: Option<&Tools>) -> Parsed {
    let (mut parsed, mut rest) = (Parsed::default(), reply);
    let (schemas, mut list) = (Schemas::new(tools), List::Closed);
    while let Some(at) = opening(format, rest, list) {
        let (before, block) = rest.split_at(at);
        parsed.text += before;
        let cursor = &mut Cursor { rest: block };
        let read = match format {
            CallFormat::Hermes => json::wrapped(cursor, [OPEN, CLOSE]).map(Some),
            CallFormat::Longcat => json::wrapped(cursor, LONGCAT).map(Some),
            CallFormat::Qwen3Coder => tagged::qwen3_coder(cursor, &schemas).map(Some),
            CallFormat::Glm45 | CallFormat::Glm47 => tagged::glm(cursor, &schemas).map(Some),
            CallFormat::DeepseekV3 => DEEPSEEK.read(cursor, json::deepseek_v3).map(Some),
            CallFormat::DeepseekV31 => DEEPSEEK.read(cursor, json::deepseek_v3_1).map(Some),
            CallFormat::KimiK2 => KIMI.read(cursor, json::kimi).map(Some),
            CallFormat::Mistral => json::mistral(cursor, &mut list),
            CallFormat::Llama3Json => json::llama(cursor),
        };
        rest = cursor.rest;
        match read {
            Ok(Some(call)) => {
                parsed.calls.push(call);
                parsed.text.truncate(parsed.text.trim_end().len());
            }
            other => {
                parsed.text += &block[..block.len() - rest.len()];
                parsed.malformed.extend(other.err());
            }
        }
    }
    parsed.text += if parsed.calls.is_empty() { rest } else { rest.trim_end() };
    parsed
}

/// The start of a reply that is sure to be text, however the reply goes on.
pub fn before_calls(format: CallFormat, reply: &str) -> &str {
    let may_open = |&at: &usize| markers(format).iter().any(|marker| marker.starts_with(&reply[at..]));
    let at = opening(format, reply, List::Closed).or_else(|| brackets(reply).find(may_open));
    &reply[..at.unwrap_or(reply.len())]
}

/// Where the first thing that may be a call begins.
fn opening(format: CallFormat, text: &str, list: List) -> Option<usize> {
    let is_bare = format == CallFormat::Llama3Json || list != List::Closed;
    brackets(text).find(|&at| {
        markers(format).iter().any(|marker| text[at..].starts_with(marker))
            || (is_bare && json::may_be_object(&text[at..]))
    })
}

fn brackets(text: &str) -> impl Iterator<Item = usize> {
    text.bytes().enumerate().filter(|(_, byte)| b"<[{".contains(byte)).map(|(at, _)| at)
}

fn markers(format: CallFormat) -> &'static [&'static str] {
    match format {
        CallFormat::Hermes | CallFormat::Qwen3Coder | CallFormat::Glm45 | CallFormat::Glm47 => &[OPEN],
        CallFormat::Longcat => &[LONGCAT[0]],
        CallFormat::Mistral => &[MISTRAL],
        CallFormat::Llama3Json => &[LLAMA],
        CallFormat::DeepseekV3 | CallFormat::DeepseekV31 => &DEEPSEEK.open,
        CallFormat::KimiK2 => &KIMI.open,
    }
}
