//! transformers' `tojson`, which is Python's `json.dumps`: spaces after separators, no HTML escapes.

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, ErrorKind, Value};

use super::python;
use crate::codec::BREAK;

struct Style {
    ensure_ascii: bool,
    indent: Option<String>,
    comma: String,
    colon: String,
    sort_keys: bool,
}

/// The order of the arguments is transformers', not Jinja's.
pub fn tojson(
    value: &Value,
    ensure_ascii: Option<Value>,
    indent: Option<Value>,
    separators: Option<Value>,
    kwargs: Kwargs,
) -> Result<String, Error> {
    let argument = |positional: Option<Value>, name| kwargs.get(name).map(|named| positional.or(named));
    let ensure_ascii = argument(ensure_ascii, "ensure_ascii")?.is_some_and(|flag| flag.is_true());
    let sort_keys = argument(None, "sort_keys")?.is_some_and(|flag| flag.is_true());
    let indent = argument(indent, "indent")?
        .map(|indent| indent.as_usize().map_or_else(|| indent.to_string(), |width| " ".repeat(width)));
    let (comma, colon) = match argument(separators, "separators")? {
        Some(pair) => (pair.get_item_by_index(0)?.to_string(), pair.get_item_by_index(1)?.to_string()),
        None => (if indent.is_some() { "," } else { ", " }.into(), ": ".into()),
    };
    kwargs.assert_all_used()?;
    Style { ensure_ascii, indent, comma, colon, sort_keys }.dump(value, 0)
}

impl Style {
    fn dump(&self, value: &Value, depth: usize) -> Result<String, Error> {
        Ok(match value.kind() {
            ValueKind::None => "null".into(),
            ValueKind::Bool => value.is_true().to_string(),
            ValueKind::Number => python::str(value).replace("nan", "NaN").replace("inf", "Infinity"),
            ValueKind::String => self.string(value.as_str().unwrap_or_default()),
            ValueKind::Seq | ValueKind::Iterable => {
                let items = value.try_iter()?.map(|item| self.dump(&item, depth + 1));
                format!("[{}]", self.lay_out(items.collect::<Result<_, _>>()?, depth))
            }
            ValueKind::Map => {
                let mut keys: Vec<_> = value.try_iter()?.collect();
                if self.sort_keys {
                    keys.sort();
                }
                let entries = keys.iter().map(|key| self.entry(key, &value.get_item(key)?, depth + 1));
                format!("{{{}}}", self.lay_out(entries.collect::<Result<_, _>>()?, depth))
            }
            kind => {
                return Err(Error::new(ErrorKind::InvalidOperation, format!("{kind} has no form in JSON")));
            }
        })
    }

    fn entry(&self, key: &Value, value: &Value, depth: usize) -> Result<String, Error> {
        let key = match key.as_str() {
            Some(key) => self.string(key),
            None => self.string(&self.dump(key, depth)?),
        };
        Ok(format!("{key}{}{}", self.colon, self.dump(value, depth)?))
    }

    fn lay_out(&self, items: Vec<String>, depth: usize) -> String {
        match &self.indent {
            Some(indent) if !items.is_empty() => {
                let [inner, outer] = [depth + 1, depth].map(|depth| format!("\n{}", indent.repeat(depth)));
                format!("{inner}{}{outer}", items.join(&format!("{}{inner}", self.comma)))
            }
            _ => items.join(&self.comma),
        }
    }

    fn string(&self, text: &str) -> String {
        let mut out = String::new();
        for c in serde_json::Value::from(text).to_string().chars() {
            if self.ensure_ascii && c > '~' && c != BREAK {
                out.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
            } else {
                out.push(c);
            }
        }
        out
    }
}
