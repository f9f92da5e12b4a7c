//! JSON as other people's programs write it.

use std::fmt;

use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// The `model` of a request. It reads no further, so that a request can be on its way before the
/// rest is parsed.
pub fn model_named(body: &[u8]) -> Option<String> {
    struct Seek<'a>(&'a mut Option<String>);

    impl<'de> Visitor<'de> for Seek<'_> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
            while let Some(key) = fields.next_key::<String>()? {
                if key == "model" {
                    return fields.next_value().map(|model| *self.0 = model);
                }
                fields.next_value::<IgnoredAny>()?;
            }
            Ok(())
        }
    }

    let mut model = None;
    // Stopping early is an error to the parser.
    _ = serde_json::Deserializer::from_slice(body).deserialize_map(Seek(&mut model));
    model
}

/// Python and JavaScript write half an emoji where they have cut a string, and servers accept it.
/// JSON that fails is therefore tried again, as `mended`.
pub fn read<'a, T: Deserialize<'a>>(bytes: &'a [u8], mended: &'a mut String) -> serde_json::Result<T> {
    serde_json::from_slice(bytes).or_else(|_| {
        *mended = mend(bytes);
        serde_json::from_str(mended)
    })
}

pub fn value(bytes: &[u8]) -> Option<Value> {
    read(bytes, &mut String::new()).ok()
}

/// Replaces bad UTF-8 and unpaired surrogates with U+FFFD.
fn mend(bytes: &[u8]) -> String {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let text = String::from_utf8_lossy(bytes);
    let (mut mended, mut rest) = (String::with_capacity(text.len()), text.trim_start_matches('\u{feff}'));
    while let Some(at) = rest.find('\\') {
        let (plain, escape) = rest.split_at(at);
        let (length, is_sound) = match unit(escape) {
            Some(0xd800..0xdc00) if matches!(unit(&escape[6..]), Some(0xdc00..0xe000)) => (12, true),
            Some(0xd800..0xe000) => (6, false),
            _ => (escape.ceil_char_boundary(2), true),
        };
        mended.extend([plain, if is_sound { &escape[..length] } else { "\u{fffd}" }]);
        rest = &escape[length..];
    }
    mended + rest
}

/// Servers write an empty string and null alike for what they have nothing to say about.
pub fn text(json: &Value) -> Option<String> {
    json.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}

pub fn items(json: &Value) -> &[Value] {
    json.as_array().map_or(&[], Vec::as_slice)
}

/// Adds a piece of a stream to the text at `key`.
pub fn append(object: &mut Value, key: &str, piece: &Value) {
    let (Some(object), Some(piece)) = (object.as_object_mut(), piece.as_str()) else { return };
    match object.get_mut(key) {
        Some(Value::String(text)) => text.push_str(piece),
        _ => _ = object.insert(key.into(), piece.into()),
    }
}

/// Takes the fields of `newer` that are not null.
pub fn update(object: &mut Value, newer: &Value) {
    if !object.is_object() {
        *object = Value::Object(Default::default());
    }
    for (key, value) in newer.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        object[key] = value.clone();
    }
}
