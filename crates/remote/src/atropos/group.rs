//! A scored group, in Atropos's parallel lists. Their lengths are checked here, once.

use std::borrow::Cow;
use std::collections::HashMap;

use clotho_core::TokenId;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::fields::{Kind, Problem, parse};
use crate::dialect::read_json;

const IDS: Kind = Kind::List(&Kind::List(&Kind::AtLeast(0)));
const NUMBERS: Kind = Kind::List(&Kind::List(&Kind::Float));
/// Every key of a group, in the order in which it is served. The first three are required.
const KEYS: [(&str, Kind); 14] = [
    ("tokens", IDS),
    ("masks", Kind::List(&Kind::List(&Kind::INTEGER))),
    ("scores", Kind::List(&Kind::Float)),
    ("advantages", NUMBERS),
    ("ref_logprobs", NUMBERS),
    ("messages", Kind::List(&Kind::List(&Kind::Message))),
    ("generation_params", Kind::Object),
    ("inference_logprobs", NUMBERS),
    ("overrides", Kind::List(&Kind::Object)),
    ("group_overrides", Kind::Object),
    ("images", Kind::Any),
    ("env_id", Kind::INTEGER),
    ("distill_token_ids", Kind::List(&IDS)),
    ("distill_logprobs", Kind::List(&NUMBERS)),
];
const REQUIRED: usize = 3;
const FREE_TEXT: [&str; 4] = ["messages", "generation_params", "overrides", "group_overrides"];
const FOR_EACH_SEQUENCE: [&str; 4] = ["scores", "overrides", "distill_token_ids", "distill_logprobs"];
const FOR_EACH_TOKEN: [&str; 4] = ["masks", "advantages", "ref_logprobs", "inference_logprobs"];

type Fields<'a> = HashMap<String, &'a RawValue>;

/// A group that has been checked, as `/batch` serves it.
#[derive(Debug)]
pub struct Posted {
    pub json: String,
    pub sequences: usize,
    pub env_id: Option<i64>,
    pub has_logprobs: bool,
    /// Ours: the same for each try at sending it.
    pub group_id: Option<String>,
    /// Ours: the steps that the policy had taken.
    pub policy_version: Option<usize>,
}

/// What training needs of a [`Posted`] group. An optional list that is empty is absent.
#[derive(Debug, Deserialize)]
pub struct Group {
    pub tokens: Vec<Vec<TokenId>>,
    pub masks: Vec<Vec<i64>>,
    pub scores: Vec<f32>,
    pub advantages: Option<Vec<Vec<f32>>>,
    pub inference_logprobs: Option<Vec<Vec<f32>>>,
    pub overrides: Option<Vec<Map<String, Value>>>,
    pub generation_params: Option<Map<String, Value>>,
    pub group_overrides: Option<Map<String, Value>>,
    pub distill_token_ids: Option<Vec<Vec<Vec<TokenId>>>>,
    pub distill_logprobs: Option<Vec<Vec<Vec<f32>>>>,
    pub env_id: Option<i64>,
}

impl Group {
    /// The mask and the log-prob of a position that is not trained on.
    pub const UNTRAINED: (i64, f32) = (-100, 1.0);
}

impl Posted {
    /// `redact` is given the JSON of each field that may hold text.
    pub fn read(body: &[u8], redact: &dyn Fn(&str) -> String) -> Result<Self, Problem> {
        Self::of(&parse(body, &mut Default::default(), "model_attributes_type")?, redact)
    }

    pub fn read_list(body: &[u8], redact: &dyn Fn(&str) -> String) -> Result<Vec<Self>, Problem> {
        let mut mended = Default::default();
        let groups = parse::<Vec<Fields>>(body, &mut mended, "list_type")?.into_iter().enumerate();
        groups.map(|(nth, fields)| Self::of(&fields, redact).map_err(|problem| problem.within(nth))).collect()
    }

    fn of(fields: &Fields<'_>, redact: &dyn Fn(&str) -> String) -> Result<Self, Problem> {
        let mut json = String::with_capacity(fields.values().map(|raw| raw.get().len()).sum::<usize>() + 512);
        let mut shapes = HashMap::new();
        for (nth, (key, kind)) in KEYS.into_iter().enumerate() {
            let (text, shape) = match fields.get(key).map(|raw| raw.get()) {
                None if nth < REQUIRED => return Err(Problem::missing(key)),
                None | Some("null") if nth >= REQUIRED => ("null".into(), Vec::new()),
                raw => conform(raw.unwrap_or_default(), kind).map_err(|problem| problem.within(key))?,
            };
            let text = if FREE_TEXT.contains(&key) && text != "null" { redact(&text).into() } else { text };
            json.extend([if nth == 0 { "{\"" } else { ",\"" }, key, "\":", &text]);
            shapes.insert(key, shape);
        }
        json.push('}');
        check_shapes(&shapes)?;
        Ok(Self {
            json,
            sequences: shapes["tokens"].len(),
            env_id: scalar(fields, "env_id", Kind::INTEGER)?.as_i64(),
            has_logprobs: !shapes["inference_logprobs"].is_empty(),
            group_id: scalar(fields, "group_id", Kind::Text)?.as_str().map(str::to_owned),
            policy_version: scalar(fields, "policy_version", Kind::AtLeast(0))?
                .as_u64()
                .map(|it| it as usize),
        })
    }
}

fn scalar(fields: &Fields<'_>, key: &str, kind: Kind) -> Result<Value, Problem> {
    let raw = fields.get(key).map(|raw| raw.get()).filter(|raw| *raw != "null");
    raw.map_or(Ok(Value::Null), |raw| typed(raw, kind).map_err(|problem| problem.within(key)))
}

fn typed(raw: &str, kind: Kind) -> Result<Value, Problem> {
    let invalid = |error: serde_json::Error| Problem::new("value_error", error.to_string());
    let mut value = read_json(raw.as_bytes(), &mut String::new()).map_err(invalid)?;
    kind.impose(&mut value).map(|()| value)
}

/// The JSON of `raw` as a `kind` and, if it is a list, the length of each entry.
fn conform(raw: &str, kind: Kind) -> Result<(Cow<'_, str>, Vec<usize>), Problem> {
    if let Kind::List(Kind::List(entry)) = kind
        && let Some(lengths) = plain_rows(raw, **entry)
    {
        return Ok((raw.into(), lengths));
    }
    let value = typed(raw, kind)?;
    let lengths =
        value.as_array().into_iter().flatten().map(|row| row.as_array().map_or(0, Vec::len)).collect();
    Ok((value.to_string().into(), lengths))
}

/// The lengths of rows that plainly hold only numbers of that kind. `json` is valid. Nearly all of a group
/// is such rows, and this way their numbers are neither parsed nor written again.
fn plain_rows(json: &str, kind: Kind) -> Option<Vec<usize>> {
    let (is_signed, is_float) = match kind {
        Kind::AtLeast(0) => (false, false),
        Kind::AtLeast(i64::MIN) => (true, false),
        Kind::Float => (true, true),
        _ => return None,
    };
    let is_plain = |byte: u8| {
        byte.is_ascii_digit()
            | (byte == b',')
            | (byte <= b' ')
            | (is_signed & (byte == b'-'))
            | (is_float & ((byte == b'.') | (byte == b'e')))
    };
    let length = |row: &str| {
        let row = row.trim_start().trim_start_matches(',').trim_start().strip_prefix('[')?;
        // A fold has no early exit, so it is vectorised. Only a negative exponent is sure to be finite.
        let is_sound = row.bytes().fold(true, |all, byte| all & is_plain(byte))
            && row.split('e').skip(1).all(|exponent| exponent.starts_with('-'));
        is_sound
            .then(|| row.bytes().filter(|&byte| byte == b',').count() + usize::from(!row.trim().is_empty()))
    };
    json.strip_prefix('[')?.strip_suffix(']')?.trim_end().strip_suffix(']')?.split(']').map(length).collect()
}

fn check_shapes(shapes: &HashMap<&str, Vec<usize>>) -> Result<(), Problem> {
    let tokens = &shapes["tokens"];
    if tokens.is_empty() || tokens.contains(&0) {
        return Err(Problem::of_value(
            "tokens",
            "A group needs at least one sequence, and each needs a token",
        ));
    }
    for key in FOR_EACH_TOKEN.into_iter().chain(FOR_EACH_SEQUENCE) {
        let shape = &shapes[key];
        if shape.is_empty() && KEYS[REQUIRED..].iter().any(|(optional, _)| *optional == key) {
            continue;
        } else if shape.len() != tokens.len() {
            let (found, wanted) = (shape.len(), tokens.len());
            return Err(Problem::of_value(key, format!("It has {found} entries for {wanted} sequences")));
        }
        let ragged =
            (0..tokens.len()).find(|&row| FOR_EACH_TOKEN.contains(&key) && shape[row] != tokens[row]);
        if let Some(row) = ragged {
            let why = format!("It has {} entries for {} tokens", shape[row], tokens[row]);
            return Err(Problem::new("value_error", why).within(row).within(key));
        }
    }
    if shapes["distill_token_ids"] != shapes["distill_logprobs"] {
        return Err(Problem::of_value("distill_logprobs", "Its shape is not that of `distill_token_ids`"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn read(more: &str) -> Result<Value, String> {
        let body =
            format!(r#"{{"tokens": [[1, 2], [3]], "masks": [[-100, 2], [3]], "scores": [0, 1]{more}}}"#);
        let posted = Posted::read(body.as_bytes(), &|text| text.replace("secret", "gone"));
        posted.map(|it| it.json.parse().unwrap()).map_err(|problem| problem.to_string())
    }

    #[test]
    fn a_group_is_served_with_every_key_its_numbers_coerced_and_its_text_redacted() {
        let said = r#"[[{"role": "user", "content": "secret NaN \" NaN \ud83d", "reward": NaN}]]"#;
        let more =
            format!(r#", "tokens": [["1", 2.0], [true]], "advantages": [], "x": 1, "messages": {said}"#);
        let group = read(&more).unwrap();
        assert!(group.as_object().unwrap().keys().eq(KEYS.map(|(key, _)| key)));
        assert_eq!(
            json!([group["tokens"], group["advantages"], group["images"]]),
            json!([[[1, 2], [1]], [], null])
        );
        assert_eq!(group["messages"][0][0]["content"], "gone NaN \" NaN \u{fffd}");
    }

    #[test]
    fn a_fault_is_named_by_its_place() {
        for (field, fault) in [
            (r#""scores": [0, NaN]"#, "scores[1]: Expected a finite number, not NaN"),
            (r#""scores": null"#, "scores: Expected a list"),
            (r#""scores": [1]"#, "scores: It has 1 entries for 2 sequences"),
            (r#""ref_logprobs": [[0, 0], [-Infinity]]"#, "ref_logprobs[1][0]: Expected a finite"),
            (r#""ref_logprobs": [[0, 0], [1e999]]"#, "ref_logprobs: number out of range"),
            (r#""masks": [[1, 2], [3, 4]]"#, "masks[1]: It has 2 entries for 1 tokens"),
            (r#""masks": []"#, "masks: It has 0 entries"),
            (r#""tokens": [[1, -2], [3]]"#, "tokens[0][1]: Expected at least 0"),
            (r#""tokens": [[1, 2.5], [3]]"#, "tokens[0][1]: Expected a whole number"),
            (r#""tokens": [[1, 2], []]"#, "tokens: A group needs"),
            (r#""overrides": [{}]"#, "overrides: It has 1 entries"),
            (r#""messages": [[{"role": "user"}]]"#, "messages[0][0]: A message needs"),
            (r#""distill_token_ids": [[[1]], [[1]]]"#, "distill_logprobs: Its shape"),
        ] {
            let error = read(&format!(", {field}")).unwrap_err();
            assert!(error.starts_with(fault), "{error}");
        }
    }

    fn any_json() -> impl Strategy<Value = Value> {
        let odd = prop::sample::select(vec![
            json!("]"),
            json!(null),
            json!(true),
            json!({}),
            json!(1e-7),
            json!(1e30),
        ]);
        let leaf = prop_oneof![8 => (0..99).prop_map(Value::from), 1 => Just(json!(-1)), 1 => Just(json!(0.5)), 1 => odd];
        let list =
            |inner: BoxedStrategy<Value>| prop::collection::vec(inner, 0..4).prop_map(Value::from).boxed();
        let entry = prop_oneof![9 => leaf.clone(), 1 => list(leaf.clone().boxed())].boxed();
        list(prop_oneof![9 => list(entry), 1 => leaf].boxed())
    }

    proptest! {
        #[test]
        fn the_fast_path_accepts_only_what_the_plain_one_leaves_as_it_is(value in any_json(), is_pretty: bool) {
            let text = if is_pretty { format!("{value:#}") } else { value.to_string() };
            for (entry, kind) in [(Kind::AtLeast(0), IDS), (Kind::INTEGER, KEYS[1].1), (Kind::Float, NUMBERS)] {
                let Some(lengths) = plain_rows(&text, entry) else { continue };
                let rows = |value: Value| serde_json::from_value::<Vec<Vec<f64>>>(value).unwrap();
                let plain = rows(typed(&text, kind).unwrap());
                prop_assert_eq!(lengths, Vec::from_iter(plain.iter().map(Vec::len)));
                prop_assert_eq!(plain, rows(value.clone()));
            }
        }
    }
}
