//! `.env` files, in the dialect of Hermes's. A line that makes no sense hides no other.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};

static ENTRY: LazyLock<Regex> = LazyLock::new(|| {
    let entry = r#"(?mx) ^ [\ \t]* (?:export [\ \t]+)? (?<name>[A-Za-z_][A-Za-z0-9_.-]*) [\ \t]* =
        (?: [\ \t]* '(?<single>[^']*)' | [\ \t]* "(?<double>(?:[^"\\]|\\.)*)" | (?<bare>.*?) )
        [\ \t]* (?:[\ \t]\#.*)? $"#;
    Regex::new(entry).expect("the pattern is valid")
});
static SPECIAL: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"\$\{([A-Za-z0-9_]+)\}|\\(["\\n])"#).expect("the pattern is valid"));

/// Outside single quotes, `${NAME}` is an earlier entry or a variable. A `$` without braces is only a character.
pub(crate) fn parse(text: &str) -> HashMap<String, String> {
    let mut keys = HashMap::<String, String>::new();
    for entry in ENTRY.captures_iter(text) {
        let part = |name| entry.name(name).map(|it| it.as_str());
        let expand = |special: &Captures<'_>| match (special.get(1), special.get(2)) {
            (Some(name), _) => keys
                .get(name.as_str())
                .cloned()
                .or_else(|| std::env::var(name.as_str()).ok())
                .unwrap_or_default(),
            (_, Some(escaped)) if part("double").is_some() => escaped.as_str().replace('n', "\n"),
            _ => special[0].into(),
        };
        let open = part("double").or(part("bare").map(str::trim)).unwrap_or_default();
        let value = part("single").map_or_else(|| SPECIAL.replace_all(open, expand).into(), String::from);
        keys.insert(entry["name"].into(), value);
    }
    keys
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_line_is_read_whatever_stands_above_it() {
        let lines = [
            ("NOTE=it's", "it's"),
            ("OPEN='never closed", "'never closed"),
            ("export NAME = Bob Smith  # why", "Bob Smith"),
            ("DOLLAR=a$b#c\\n", "a$b#c\\n"),
            ("SINGLE='${NOTE} # \\n'", "${NOTE} # \\n"),
            (r#"DOUBLE="${NOTE} \"so\"\n\\" # why"#, "it's \"so\"\n\\"),
            ("LONG=\"one\nTWO=2\"", "one\nTWO=2"),
            ("EMPTY= # why", ""),
        ];
        let keys = parse(&lines.map(|(line, _)| line).join("\n# HIDDEN=1\nno entry\n"));
        assert_eq!(keys.len(), lines.len(), "{keys:?}");
        for (line, value) in lines {
            let name = line.split('=').next().unwrap().split_whitespace().last().unwrap();
            assert_eq!(keys[name], value, "{line}");
        }
    }
}
