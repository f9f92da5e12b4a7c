//! Takes the middle out of tool output. Its start says what it is, and its end how things turned out.

use std::collections::BTreeMap;

use serde_json::Value;
use serde_json::value::RawValue;

use super::pieces::{self, Piece};
use crate::sharegpt::escape_json;

/// A field of this many bytes or fewer, such as an exit code, is always kept. Nor is a cut worth less.
const SMALL: usize = 64;
/// What an object may take beyond its share, in keys and small fields, and still be kept as an object.
const SLACK: usize = 512;
const DEEPEST: usize = 8;

/// A tool turn with about `cap` bytes of each result. Ids, names and tags stay, and JSON stays JSON.
pub(super) fn results(turn: &str, cap: usize) -> Option<String> {
    pieces::rewrite(turn, |piece| match piece {
        Piece::Text(text) => text_within(text, cap),
        Piece::Json(json) => match fields(json).and_then(|fields| fields.get("content").copied()) {
            Some(content) => Some(spliced(json, [(content.get(), json_within(content.get(), cap, 0)?)])),
            None => json_within(json, cap, 0),
        },
    })
}

/// At most `head` and `tail` bytes, around a note of what is missing. `text` is longer than both together.
pub(super) fn ends(text: &str, head: usize, tail: usize) -> String {
    let (head, tail) = (text.floor_char_boundary(head), text.ceil_char_boundary(text.len() - tail));
    let missing = text[head..tail].chars().count();
    format!("{}\n[... {missing} characters left out ...]\n{}", &text[..head], &text[tail..])
}

fn text_within(text: &str, cap: usize) -> Option<String> {
    (text.len().saturating_sub(SMALL) > cap).then(|| ends(text, cap - cap / 3, cap / 3))
}

/// An object's long fields share the bytes. A list, or an object of many short fields, becomes text.
fn json_within(json: &str, cap: usize, depth: usize) -> Option<String> {
    if json.len().saturating_sub(SMALL) <= cap {
        return None;
    }
    if let Some(fields) = fields(json).filter(|_| depth < DEEPEST) {
        let mut long = Vec::from_iter(fields.values().map(|it| it.get()).filter(|it| it.len() > SMALL));
        let is_mostly_long = json.len() - long.iter().map(|it| it.len()).sum::<usize>() <= SLACK;
        if is_mostly_long && long.len() * SMALL <= cap + SLACK {
            // What a shorter field does not need goes to the longer ones.
            long.sort_by_key(|field| field.len());
            let (mut left, mut changes) = (cap, Vec::new());
            for (done, field) in long.iter().enumerate() {
                let share = left / (long.len() - done);
                left -= share.min(field.len());
                changes.extend(json_within(field, share, depth + 1).map(|new| (*field, new)));
            }
            changes.sort_by_key(|(field, _)| field.as_ptr());
            return (!changes.is_empty()).then(|| spliced(json, changes));
        }
    }
    let text = serde_json::from_str::<String>(json).unwrap_or_else(|_| json.to_owned());
    Some(escape_json(&Value::from(text_within(&text, cap)?).to_string())).filter(|new| new.len() < json.len())
}

fn fields(json: &str) -> Option<BTreeMap<String, &RawValue>> {
    serde_json::from_str(json).ok()
}

/// `changes` replace slices of `json`, in order. Parsing it and writing it again would round long numbers.
fn spliced<'a>(json: &'a str, changes: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let (mut spliced, mut copied) = (String::new(), 0);
    for (old, new) in changes {
        let start = old.as_ptr().addr() - json.as_ptr().addr();
        spliced.extend([&json[copied..start], &new]);
        copied = start + old.len();
    }
    spliced + &json[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_fields_lose_their_middle_and_all_else_keeps_its_bytes() {
        let result = |output: &str| {
            let content = format!(
                r#"{{"output": "{output}", "inode": 123456789012345678901234567890, "error": null}}"#
            );
            format!(
                "<tool_response>\n{{\"tool_call_id\": \"c1\", \"name\": \"f\", \"content\": {content}}}\n</tool_response>"
            )
        };
        let long = format!("é</tool_response>{}done", "x".repeat(500));
        let short =
            format!(r"é\u003c/tool_response>xx\n[... 492 characters left out ...]\n{}done", "x".repeat(6));
        let turn = |first| format!("{}\n{}", result(first), result("fine"));
        assert_eq!(results(&turn(&long), 30), Some(turn(&short)));
        assert_eq!(results(&turn(&long), 600), None);
    }

    #[test]
    fn plain_output_keeps_its_tags_and_a_long_list_becomes_text() {
        let tagged = format!("<tool_response>\n{}\n</tool_response>", "é".repeat(100));
        let clipped = "<tool_response>\néé\n[... 97 characters left out ...]\né\n</tool_response>";
        assert_eq!(results(&tagged, 7).unwrap(), clipped);
        let list = serde_json::json!({ "total": 300, "rows": vec![7; 300] }).to_string();
        assert_eq!(
            results(&list, 6).unwrap(),
            r#"{"total":300,"rows":"[7,7\n[... 595 characters left out ...]\n7]"}"#
        );
    }
}
