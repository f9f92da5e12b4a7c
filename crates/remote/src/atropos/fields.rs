//! Reading JSON as pydantic does: `"5"`, `5.0` and `true` are numbers, and a refusal says where the fault is.

use std::fmt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::dialect::read_json;

/// An entry of `detail`, in a reply with status 422.
#[derive(Debug, Serialize)]
pub struct Problem {
    #[serde(rename = "type")]
    kind: &'static str,
    loc: Vec<Value>,
    msg: String,
    input: Box<Value>,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Any,
    AtLeast(i64),
    Float,
    Text,
    Object,
    /// An object with `role` and `content`.
    Message,
    List(&'static Kind),
}

impl Problem {
    pub(super) fn new(kind: &'static str, msg: impl Into<String>) -> Self {
        Self { kind, loc: vec!["body".into()], msg: msg.into(), input: Box::default() }
    }

    pub(super) fn missing(name: &str) -> Self {
        Self::new("missing", "Field required").within(name)
    }

    /// For a field that has the right type, and still will not do.
    pub fn of_value(name: &str, msg: impl Into<String>) -> Self {
        Self::new("value_error", msg).within(name)
    }

    /// Puts a key or an index before the path so far.
    pub fn within(mut self, outer: impl Into<Value>) -> Self {
        self.loc.insert(1, outer.into());
        self
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let step = |step: &Value| step.as_str().map_or(format!("[{step}]"), |key| format!(".{key}"));
        let path = String::from_iter(self.loc.iter().skip(usize::from(self.loc.len() > 1)).map(step));
        write!(f, "{}: {}", path.trim_start_matches('.'), self.msg)
    }
}

impl Kind {
    pub const INTEGER: Self = Self::AtLeast(i64::MIN);

    /// Gives `value` this type, or says why it cannot have it.
    pub fn impose(self, value: &mut Value) -> Result<(), Problem> {
        let refuse = |kind, msg: &str, value: &Value| {
            let is_short = !value.is_array() && !value.is_object() && value.to_string().len() < 80;
            Err(Problem {
                input: Box::new(if is_short { value.clone() } else { Value::Null }),
                ..Problem::new(kind, msg)
            })
        };
        match (self, &mut *value) {
            (Self::Any, _) | (Self::Text, Value::String(_)) | (Self::Object, Value::Object(_)) => {}
            (Self::Message, Value::Object(keys))
                if keys.contains_key("role") && keys.contains_key("content") => {}
            (Self::Message, _) => {
                return refuse("value_error", "A message needs `role` and `content`", value);
            }
            (Self::List(kind), Value::Array(items)) => {
                for (nth, item) in items.iter_mut().enumerate() {
                    kind.impose(item).map_err(|problem| problem.within(nth))?;
                }
            }
            (Self::Text, _) => return refuse("string_type", "Expected a string", value),
            (Self::Object, _) => return refuse("dict_type", "Expected an object", value),
            (Self::List(_), _) => return refuse("list_type", "Expected a list", value),
            (Self::Float | Self::AtLeast(_), _) => {
                let is_float = matches!(self, Self::Float);
                *value = match (self, number(value)) {
                    (_, None) => {
                        let kinds = [["int_type", "int_parsing"], ["float_type", "float_parsing"]];
                        let kind = kinds[usize::from(is_float)][usize::from(value.is_string())];
                        return refuse(kind, "Expected a number", value);
                    }
                    (_, Some(number)) if !number.is_finite() => {
                        return refuse(
                            "finite_number",
                            &format!("Expected a finite number, not {number}"),
                            value,
                        );
                    }
                    (Self::AtLeast(_), Some(number)) if number.fract() != 0.0 => {
                        let kind = if value.is_string() { "int_parsing" } else { "int_from_float" };
                        return refuse(kind, "Expected a whole number", value);
                    }
                    (Self::AtLeast(least), Some(number)) if (number as i64) < least => {
                        return refuse("greater_than_equal", &format!("Expected at least {least}"), value);
                    }
                    (Self::AtLeast(_), Some(number)) => json!(value.as_i64().unwrap_or(number as i64)),
                    (_, Some(number)) => json!(number),
                };
            }
        }
        Ok(())
    }
}

fn number(value: &Value) -> Option<f64> {
    match value {
        Value::Bool(is_true) => Some(f64::from(*is_true)),
        Value::String(text) => text.trim().parse().ok(),
        other => other.as_f64(),
    }
}

/// An object with these fields. Any others are dropped.
pub(super) fn read<T: DeserializeOwned>(
    body: &[u8],
    required: &[(&str, Kind)],
    optional: &[(&str, Kind)],
) -> Result<T, Vec<Problem>> {
    let mut given: Map<String, Value> =
        parse(body, &mut Default::default(), "model_attributes_type").map_err(|it| vec![it])?;
    let (mut fields, mut problems) = (Map::new(), Vec::new());
    for (nth, &(name, kind)) in required.iter().chain(optional).enumerate() {
        match given.remove(name) {
            None | Some(Value::Null) if nth >= required.len() => {}
            None => problems.push(Problem::missing(name)),
            Some(mut value) => {
                problems.extend(kind.impose(&mut value).err().map(|problem| problem.within(name)));
                fields.insert(name.into(), value);
            }
        }
    }
    if !problems.is_empty() {
        return Err(problems);
    }
    serde_json::from_value(fields.into())
        .map_err(|error| vec![Problem::new("value_error", error.to_string())])
}

/// `mended` holds any copies that `T` has to borrow from. `misshapen` is the kind of problem for JSON that is no `T`.
pub(super) fn parse<'a, T: Deserialize<'a>>(
    body: &'a [u8],
    [quoted, mended]: &'a mut [String; 2],
    misshapen: &'static str,
) -> Result<T, Problem> {
    if body.is_empty() {
        return Err(Problem::new("missing", "This route needs a JSON body"));
    }
    if let Ok(parsed) = serde_json::from_slice(body) {
        return Ok(parsed);
    }
    *quoted = quote_constants(&String::from_utf8_lossy(body));
    read_json(quoted.as_bytes(), mended).map_err(|error| {
        Problem::new(
            if error.is_data() { misshapen } else { "json_invalid" },
            format!("{:.200}", error.to_string()),
        )
    })
}

/// Python writes `NaN` and `Infinity`, which JSON lacks. As strings they can be refused by their place.
fn quote_constants(json: &str) -> String {
    let (mut quoted, mut copied, mut in_string, mut is_escaped) = (String::new(), 0, false, false);
    for (at, byte) in json.bytes().enumerate() {
        if in_string {
            (in_string, is_escaped) = (is_escaped || byte != b'"', !is_escaped && byte == b'\\');
        } else if byte == b'"' {
            in_string = true;
        } else if at >= copied
            && let Some(word) = ["NaN", "Infinity", "-Infinity"]
                .iter()
                .find(|word| json.as_bytes()[at..].starts_with(word.as_bytes()))
        {
            quoted += &format!("{}\"{word}\"", &json[copied..at]);
            copied = at + word.len();
        }
    }
    quoted + &json[copied..]
}
