//! Text with `{{ field }}` in it, filled from a row. `{{ a | b }}` takes the first that the row has.

use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

static SLOT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\{\{\s*(\w[\w .|-]*?)\s*\}\}").expect("the pattern is valid"));

pub(super) type Fields = Map<String, Value>;

#[derive(Clone, Debug)]
pub(super) struct Template(String);

/// YAML reads `exact: 42` as a number.
impl<'de> Deserialize<'de> for Template {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::Array(_) | Value::Object(_) => Err(serde::de::Error::custom(
                r#"expected text; put one that begins with { in quotes: "{{ answer }}""#,
            )),
            value => Ok(Self(text(&value))),
        }
    }
}

impl Template {
    /// The error names a field that the row lacks.
    pub fn fill(&self, fields: &Fields) -> Result<String, String> {
        self.fill_with(fields, |value, _| value)
    }

    /// Each value goes through `escape`, with the text before it, and is never searched for slots of its own.
    pub fn fill_with(
        &self,
        fields: &Fields,
        mut escape: impl FnMut(String, &str) -> String,
    ) -> Result<String, String> {
        let (mut filled, mut from) = (String::new(), 0);
        for slot in SLOT.captures_iter(&self.0) {
            let (whole, names) = (slot.get_match(), &slot[1]);
            let value = names.split('|').find_map(|name| field(fields, name.trim()));
            let value = value.ok_or_else(|| {
                let own = Vec::from_iter(fields.keys().map(String::as_str)).join(", ");
                format!("it has no `{names}`; fill that in, or change the environment to use one of: {own}")
            })?;
            filled += &self.0[from..whole.start()];
            filled += &escape(text(value), &filled);
            from = whole.end();
        }
        Ok(filled + &self.0[from..])
    }

    /// Values arrive in variables, so none is ever read as a command, whatever quotes stand around its slot.
    pub fn script(&self, fields: &Fields) -> Result<String, String> {
        let mut values = Vec::new();
        let body = self.fill_with(fields, |value, before| {
            values.push(format!("FIELD_{}={}\n", values.len(), clotho_agent::sandbox::quote(&value)));
            let variable = format!("${{FIELD_{}}}", values.len() - 1);
            match open_quote(before) {
                Some('"') => variable,
                Some('\'') => format!("'\"{variable}\"'"),
                _ => format!("\"{variable}\""),
            }
        })?;
        Ok(values.concat() + &body)
    }
}

/// The quote or bracket that a shell would be inside at the end of `script`.
fn open_quote(script: &str) -> Option<char> {
    let (mut open, mut chars) = (Vec::new(), script.chars().peekable());
    while let Some(c) = chars.next() {
        match (open.last(), c) {
            (Some('\''), '\'') | (Some('"'), '"') | (Some('('), ')') => _ = open.pop(),
            (Some('\''), _) => {}
            (_, '\\') => _ = chars.next(),
            (_, '$') => open.extend(chars.next_if_eq(&'(')),
            (Some('"'), _) => {}
            (_, '\'' | '"' | '(') => open.push(c),
            _ => {}
        }
    }
    open.pop()
}

/// By its name in any case, or by a path with dots. An empty cell is no value.
pub(super) fn field<'a>(fields: &'a Fields, name: &str) -> Option<&'a Value> {
    let loosely =
        || fields.iter().find(|(key, _)| key.trim().eq_ignore_ascii_case(name)).map(|(_, value)| value);
    let nested =
        || name.split_once('.').and_then(|(first, rest)| field(field(fields, first)?.as_object()?, rest));
    fields.get(name).or_else(loosely).or_else(nested).filter(|value| !value.is_null() && *value != "")
}

pub(super) fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// A cell of a CSV file can hold a list or a mapping only as JSON text.
pub(super) fn structured(value: &Value) -> Value {
    value.as_str().and_then(|text| text.parse().ok()).unwrap_or_else(|| value.clone())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_stay_text() {
        let row = json!({ "Name": "{{ n }} $(id) 'x'", "n": 3, "deep": { "key": true }, "blank": "" });
        let (row, template) = (row.as_object().unwrap(), |text: &str| Template(text.into()));
        assert_eq!(
            template("{{name}}/{{ blank | n }}/{{deep.key}}").fill(row).unwrap(),
            "{{ n }} $(id) 'x'/3/true"
        );
        assert!(template("{{ absent }}").fill(row).unwrap_err().contains("`absent`"));
        let script = r#"printf %s. {{ name }} "{{ name }}" '{{ name }}' "$(printf %s '{{ name }}')""#;
        let script = template(script).script(row).unwrap();
        let printed = std::process::Command::new("sh").args(["-c", &script]).output().unwrap().stdout;
        assert_eq!(printed, b"{{ n }} $(id) 'x'.".repeat(4));
    }
}
