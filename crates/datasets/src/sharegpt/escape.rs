//! Keeps a tag that somebody merely wrote from reading as the dialect's own.

const TAGS: [&str; 5] = ["think>", "tool_call>", "tool_response>", "tools>", "REASONING_SCRATCHPAD>"];

/// `<think>` becomes `&lt;think>`, which itself becomes `&amp;lt;think>`, and so on. Nothing else changes.
pub(crate) fn escape(text: &str) -> String {
    replace(text, |rest| match rest.split_at(1) {
        ("<", after) if is_tag(after) => Some((1, "&lt;")),
        ("&", after) if is_escaped_tag(after) => Some((1, "&amp;")),
        _ => None,
    })
}

pub(super) fn unescape(text: &str) -> String {
    replace(text, |rest| match (rest.strip_prefix("&lt;"), rest.strip_prefix("&amp;")) {
        (Some(after), _) if is_tag(after) => Some(("&lt;".len(), "<")),
        (_, Some(after)) if is_escaped_tag(after) => Some(("&amp;".len(), "&")),
        _ => None,
    })
}

/// JSON has an escape of its own, which any parser undoes.
pub(crate) fn escape_json(json: &str) -> String {
    replace(json, |rest| rest.strip_prefix('<').is_some_and(is_tag).then_some((1, r"\u003c")))
}

/// For JSON that stays text. An escaped backslash starts no escape.
pub(super) fn unescape_json(json: &str) -> String {
    Vec::from_iter(json.split(r"\\").map(|part| part.replace(r"\u003c", "<"))).join(r"\\")
}

/// `rule` is shown the text from each `<` and `&`, and may say how many bytes to replace, and by what.
fn replace(text: &str, rule: impl Fn(&str) -> Option<(usize, &'static str)>) -> String {
    let (mut replaced, mut done) = (String::with_capacity(text.len()), 0);
    for (at, _) in text.match_indices(['<', '&']) {
        if let Some((length, with)) = rule(&text[at..]) {
            replaced.extend([&text[done..at], with]);
            done = at + length;
        }
    }
    replaced + &text[done..]
}

fn is_tag(after_bracket: &str) -> bool {
    let name = after_bracket.strip_prefix('/').unwrap_or(after_bracket);
    TAGS.iter().any(|tag| name.starts_with(tag))
}

fn is_escaped_tag(after_ampersand: &str) -> bool {
    after_ampersand.trim_start_matches("amp;").strip_prefix("lt;").is_some_and(is_tag)
}
