//! The columns of each format, which Parquet, Arrow and the card share. They never depend on the rows.
//!
//! Whatever differs in shape from row to row, such as tools, arguments and statistics by tool, is JSON
//! text: as structs, each would gain every other's fields as nulls.

use serde_json::{Map, Value};

use super::Format;
use crate::sharegpt::CALL_IDS;

/// Holds what a row has beyond the other columns, so that a table loses nothing.
const EXTRA: &str = "extra";

pub(super) type Field = (&'static str, Kind);

/// Any value may be null.
#[derive(Clone)]
pub(super) enum Kind {
    /// Any other value is written as JSON.
    Text,
    Flag,
    Int32,
    Int64,
    Real,
    List(Box<Self>),
    Struct(Vec<Field>),
}

impl Format {
    pub(super) fn columns(self) -> Vec<Field> {
        use Kind::{Flag, Int32, Int64, Real, Struct, Text};
        let all =
            |kind: Kind, names: &[&'static str]| Vec::from_iter(names.iter().map(|&it| (it, kind.clone())));
        let list = |item| Kind::List(Box::new(item));
        let messages = |more: &[Field]| {
            let function = ("function", Struct(all(Text, &["name", "arguments"])));
            let calls = ("tool_calls", list(Struct([all(Text, &["id", "type"]), vec![function]].concat())));
            let said = all(Text, &["role", "content", "reasoning_content", "tool_call_id"]);
            list(Struct([&said[..], &[calls], more].concat()))
        };
        let about = all(Text, &["id", "timestamp", "model", "source", "tags", "rated", "faults"]);
        let about = [about, all(Flag, &["completed", "redacted"])].concat();
        let prompted =
            |replies, more| [all(messages(&[]), replies), more, all(Text, &["tools", "id"])].concat();
        let region = Struct(all(Int64, &["start_idx", "end_idx", "turns_count"]));
        let metrics = [
            all(Int64, &["original_tokens", "compressed_tokens", "tokens_saved"]),
            all(Real, &["compression_ratio"]),
            all(Int64, &["original_turns", "compressed_turns", "turns_removed"]),
            all(region, &["compression_region"]),
            all(Flag, &["was_compressed", "still_over_limit", "skipped_under_target"]),
            all(Int64, &["summarization_api_calls", "summarization_errors", "tool_turns_shrunk"]),
            vec![("summary_cut", Flag), ("error", Text)],
        ];
        match self {
            Self::ShareGpt => [
                vec![("conversations", list(Struct(all(Text, &["from", "value"])))), (CALL_IDS, Text)],
                about,
                all(Int64, &["prompt_index", "sample_index", "api_calls"]),
                vec![("reward", Real), ("partial", Flag), ("toolsets_used", list(Text))],
                all(Text, &["metadata", "tool_stats", "tool_error_counts"]),
                vec![("compression_metrics", Struct(metrics.concat())), (EXTRA, Text)],
            ]
            .concat(),
            Self::OpenAi => {
                [vec![("messages", messages(&[("weight", Int32)])), ("tools", Text)], about].concat()
            }
            Self::Sft => prompted(&["prompt", "completion"][..], Vec::new()),
            Self::Dpo => prompted(&["prompt", "chosen", "rejected"], Vec::new()),
            Self::Kto => prompted(&["prompt", "completion"], all(Flag, &["label"])),
        }
    }
}

/// Leaves only values of the right kinds in `row`, which is an object, and moves the rest to its `extra`.
pub(super) fn conform(row: &mut Value, columns: &[Field]) {
    let Some(Value::Object(mut rest)) = row.as_object_mut().and_then(|row| take_misfits(row, columns)) else {
        return;
    };
    rest.extend(row.get_mut(EXTRA).filter(|own| !own.is_null()).map(|own| (EXTRA.into(), own.take())));
    row[EXTRA] = rest.into();
}

fn take_misfits(object: &mut Map<String, Value>, fields: &[Field]) -> Option<Value> {
    let misfits = Map::from_iter(object.iter_mut().filter_map(|(key, value)| {
        let misfit = match fields.iter().find(|(name, _)| name == key) {
            Some((_, kind)) => kind.take_misfit(value),
            None => Some(value.take()),
        };
        Some((key.clone(), misfit.filter(|misfit| !misfit.is_null())?))
    }));
    (!misfits.is_empty()).then(|| misfits.into())
}

impl Kind {
    /// What comes back is nested as it was, with nulls for the items of a list that fit.
    fn take_misfit(&self, value: &mut Value) -> Option<Value> {
        match (self, value) {
            (Self::Text, _)
            | (_, Value::Null)
            | (Self::Flag, Value::Bool(_))
            | (Self::Real, Value::Number(_)) => None,
            (Self::Int64, value) if value.is_i64() => None,
            (Self::Int32, value) if value.as_i64().is_some_and(|it| i32::try_from(it).is_ok()) => None,
            (Self::Struct(fields), Value::Object(object)) => take_misfits(object, fields),
            (Self::List(item), Value::Array(items)) => {
                let misfits = Vec::from_iter(items.iter_mut().map(|value| item.take_misfit(value)));
                misfits.iter().any(Option::is_some).then(|| misfits.into())
            }
            (_, value) => Some(value.take()),
        }
    }
}

/// The cell of a [`Kind::Text`].
pub(super) fn text(value: &Value) -> Option<String> {
    (!value.is_null()).then(|| value.as_str().map_or_else(|| value.to_string(), str::to_owned))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_fits_no_column_is_kept_in_extra() {
        let turns = json!([{ "from": "human", "value": "a" }, { "from": "gpt", "value": "b", "weight": 0 }]);
        let mut row = json!({ "conversations": turns, "sample_index": 1, "reward": "high", "topic": [1], "extra": "own" });
        conform(&mut row, &Format::ShareGpt.columns());
        let extra = json!({ "conversations": [null, { "weight": 0 }], "reward": "high", "topic": [1], "extra": "own" });
        assert_eq!((&row["extra"], &row["sample_index"], &row["reward"]), (&extra, &json!(1), &Value::Null));
    }
}
