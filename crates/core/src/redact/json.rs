//! Changing the strings of a JSON document and nothing else: parsing and writing it would lose its
//! layout, which is part of what a model saw.

use std::borrow::Cow;

use serde::de::IgnoredAny;
use serde_json::Value;

pub fn is_document(text: &str) -> bool {
    text.trim_start().starts_with(['{', '[', '"']) && serde_json::from_str::<IgnoredAny>(text).is_ok()
}

/// Offers `change` every key, string and number of a valid document, decoded, with the key that it
/// stands under. What comes back is written as a string. `None` if nothing did.
pub fn rewrite(json: &str, mut change: impl FnMut(Option<&str>, &str) -> Option<String>) -> Option<String> {
    let (mut changed, mut copied, mut at) = (String::new(), 0, 0);
    let mut key = None;
    while let Some(byte) = json.as_bytes().get(at) {
        let rest = &json[at..];
        let literal = match byte {
            b'"' => string(rest),
            b'-' | b'0'..=b'9' => rest.split([',', ']', '}']).next().unwrap_or(rest).trim_end(),
            _ => {
                key.take_if(|_| matches!(byte, b'}' | b']'));
                at += 1;
                continue;
            }
        };
        let (text, is_key) = (decode(literal), rest[literal.len()..].trim_start().starts_with(':'));
        if let Some(new) = change(key.as_deref().filter(|_| !is_key), &text) {
            changed.extend([&json[copied..at], &Value::from(new).to_string()]);
            copied = at + literal.len();
        }
        if is_key {
            key = Some(text);
        }
        at += literal.len();
    }
    (copied > 0).then(|| changed + &json[copied..])
}

/// The string that `json` starts with, quotes included.
fn string(json: &str) -> &str {
    let mut escaped = true;
    let closing = json.bytes().position(|byte| {
        let closes = byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        closes
    });
    closing.map_or(json, |at| &json[..=at])
}

/// A string with half a surrogate pair cannot be decoded, and is taken as it stands.
fn decode(literal: &str) -> Cow<'_, str> {
    let decoded = literal.contains('\\').then(|| serde_json::from_str::<String>(literal).ok()).flatten();
    decoded.map_or_else(|| literal.trim_matches('"').into(), Cow::Owned)
}
