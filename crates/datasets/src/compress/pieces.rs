//! A turn's text as tags, the JSON inside them, and the rest, so that a change leaves the JSON valid.

use std::borrow::Cow;

use clotho_chat::hermes::{CLOSE, OPEN};
use clotho_core::Redactor;
use serde::de::IgnoredAny;
use serde_json::{Deserializer, Map, Value};

use super::CONVERSATIONS;
use crate::row::unfold;
use crate::sharegpt::{RESULT, escape_json};

const TAGS: [&str; 6] = [RESULT[0], RESULT[1], OPEN, CLOSE, "<tools>", "</tools>"];

pub(super) enum Piece<'a> {
    Text(&'a str),
    Json(&'a str),
}

/// Offers `change` everything but the tags. `None` if nothing changed.
pub(super) fn rewrite(text: &str, change: impl Fn(Piece<'_>) -> Option<String>) -> Option<String> {
    let (mut changed, mut copied, mut at) = (String::new(), 0, 0);
    while at < text.len() {
        let rest = text[at..].trim_start();
        at = text.len() - rest.len();
        if let Some(tag) = tag_at(rest) {
            at += tag.len();
            continue;
        }
        // JSON says where it ends, so a tag inside it is only text.
        let json = json_at(rest);
        let next_tag = || rest.match_indices('<').map(|(at, _)| at).find(|&at| tag_at(&rest[at..]).is_some());
        let piece = json.unwrap_or_else(|| rest[..next_tag().unwrap_or(rest.len())].trim_end());
        if let Some(new) = change(json.map_or(Piece::Text(piece), Piece::Json)) {
            changed.extend([&text[copied..at], &new]);
            copied = at + piece.len();
        }
        at += piece.len();
    }
    (copied > 0).then(|| changed + &text[copied..])
}

fn tag_at(text: &str) -> Option<&'static str> {
    TAGS.into_iter().find(|tag| text.starts_with(tag))
}

/// A list or an object that runs to a tag, or to the end.
fn json_at(text: &str) -> Option<&str> {
    let mut values =
        Deserializer::from_str(text.starts_with(['{', '[']).then_some(text)?).into_iter::<IgnoredAny>();
    values.next()?.ok()?;
    let (json, after) = text.split_at(values.byte_offset());
    (after.trim().is_empty() || tag_at(after.trim_start()).is_some()).then_some(json)
}

/// Says whether there was a secret. The row may be broken.
pub(super) fn redact(row: &mut Map<String, Value>, redactor: &Redactor) -> bool {
    let cleaned = |text: &str| match redactor.text(text) {
        Cow::Owned(clean) if clean != text => Some(clean),
        _ => None,
    };
    if let Some(column) = row.get_mut(CONVERSATIONS) {
        *column = unfold(column.take());
    }
    // All but the turns' text is one document, in which a secret may be known by its key.
    let texts = Vec::from_iter(texts_of(row).map(std::mem::take));
    let clean = serde_json::to_string(row).ok().and_then(|json| serde_json::from_str(&cleaned(&json)?).ok());
    let mut had_secret = clean.map(|clean| *row = clean).is_some();
    for (place, text) in texts_of(row).zip(texts) {
        let clean = rewrite(&text, |piece| match piece {
            Piece::Text(text) => cleaned(text),
            Piece::Json(json) => cleaned(json).map(|json| escape_json(&json)),
        });
        had_secret |= clean.is_some();
        *place = clean.unwrap_or(text);
    }
    if let Some(flag) = row.get_mut("redacted").filter(|flag| had_secret && flag.is_boolean()) {
        *flag = true.into();
    }
    had_secret
}

fn texts_of(row: &mut Map<String, Value>) -> impl Iterator<Item = &mut String> {
    let turns = row.get_mut(CONVERSATIONS).and_then(Value::as_array_mut).into_iter().flatten();
    turns.filter_map(|turn| match turn.get_mut("value")? {
        Value::String(text) => Some(text),
        _ => None,
    })
}
