//! `.env` files, in the dialect of Hermes's. A quoted value may span lines, and a line that makes no sense is skipped.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};

static ENTRY: LazyLock<Regex> = LazyLock::new(|| {
    let entry = r#"(?mx) ^ [\ \t]* (?:export [\ \t]+)? (?<name>[A-Za-z_][A-Za-z0-9_.-]*) [\ \t]* =
        (?: [\ \t]* (?: '(?<single>[^']*)' | "(?<double>(?:[^"\\]|\\.)*)" ) [\ \t]* (?:\#.*)?
          | (?<bare>.*?) [\ \t]* (?:[\ \t]\#.*)? ) $ \n?"#;
    Regex::new(entry).expect("the pattern is valid")
});
static SPECIAL: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"\$\{(\w+)(?::-([^}]*))?\}|\\(["\\nt])"#).expect("the pattern is valid"));

/// Outside single quotes, `${NAME}` is an earlier entry or a variable. A `$` without braces is only a character.
pub(crate) fn parse(text: &str) -> HashMap<String, String> {
    let mut keys = HashMap::<String, String>::new();
    for entry in ENTRY.captures_iter(text) {
        let part = |name| entry.name(name).map(|it| it.as_str());
        let expand = |special: &Captures<'_>| match (special.get(1), special.get(3)) {
            (Some(name), _) => keys
                .get(name.as_str())
                .cloned()
                .or_else(|| std::env::var(name.as_str()).ok())
                .unwrap_or_else(|| special.get(2).map_or("", |it| it.as_str()).into()),
            (_, Some(escaped)) if part("double").is_some() => {
                escaped.as_str().replace('n', "\n").replace('t', "\t")
            }
            _ => special[0].into(),
        };
        let open = part("double").or(part("bare").map(str::trim)).unwrap_or_default();
        let value = part("single").map_or_else(|| SPECIAL.replace_all(open, expand).into(), String::from);
        keys.insert(entry["name"].into(), value);
    }
    keys
}

/// The text without that entry, however many lines it takes.
pub(crate) fn without(text: &str, name: &str) -> String {
    ENTRY
        .replace_all(text, |entry: &Captures<'_>| {
            if &entry["name"] == name { "" } else { &entry[0] }.to_owned()
        })
        .into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_removed_whole() {
        let text = "# A=0\nexport A=\"one\nTWO=2\"\nB='x\nA=1'\nA=3\n";
        assert_eq!(without(text, "A"), "# A=0\nB='x\nA=1'\n");
    }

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
            (r##"TIGHT="${NO_SUCH_KEY:-a}\tb"#why"##, "a\tb"),
        ];
        let keys = parse(&lines.map(|(line, _)| line).join("\n# HIDDEN=1\nno entry\n"));
        assert_eq!(keys.len(), lines.len(), "{keys:?}");
        for (line, value) in lines {
            let name = line.split('=').next().unwrap().split_whitespace().last().unwrap();
            assert_eq!(keys[name], value, "{line}");
        }
    }
}
