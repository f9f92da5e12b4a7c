//! A secret's name followed by its value, in text of any kind: a config file, a header, a query, a
//! command, source code, or JSON that is cut off or quoted.
//!
//! A value in quotes is a literal. One without may be code or prose, and its surroundings decide.

use std::sync::LazyLock;

use regex::Regex;

use super::names::{ENDINGS, Kind, is_upper};
use super::search::Span;
use super::values::{is_generated, is_random, regex, without_scheme};

/// Bounds on what is read twice, which keep the search linear.
pub const LONGEST_NAME: usize = 64;
const LONGEST_REREAD: usize = 256;

/// What ends the code or the sentence around a value.
const CLOSERS: [char; 7] = [')', '}', ']', '.', ',', ':', ' '];

/// From the last word of a name to the start of its value.
static LEAD: LazyLock<Regex> = LazyLock::new(|| {
    let closing = r#"(?:\\*["'`]\]?|\*\*)?"#;
    let sign = r"(?::[ &\w\[\]|]{1,24} = |=>?|:=|:\*\* |:)";
    let name = format!(r"(?:{ENDINGS})[\w-]{{0,24}}");
    regex(&format!(r"(?i-u){name}{closing}[ \t]*{sign}[ \t]*|--[\w-]{{0,24}}{name} +"))
});

pub fn find(text: &str) -> impl Iterator<Item = Span> {
    let mut from = 0;
    std::iter::from_fn(move || {
        loop {
            let lead = LEAD.find_at(text, from)?.range();
            let Some(assignment) = Assignment::read(text, lead.clone()) else {
                // What was taken for its type may be the next name.
                from = lead.start + 1;
                continue;
            };
            from = text.len() - assignment.rest.len();
            let (secret, read) = assignment.secret();
            let start = from;
            if secret.is_some() || read > LONGEST_REREAD {
                from += read;
            }
            if let Some(secret) = secret {
                return Some(start + secret.start..start + secret.end);
            }
        }
    })
}

struct Assignment<'a> {
    kind: Kind,
    name: &'a str,
    /// What stands between the name and the value.
    sign: &'a str,
    /// The text from the value on.
    rest: &'a str,
    in_query: bool,
    starts_line: bool,
}

impl<'a> Assignment<'a> {
    fn read(text: &'a str, lead: Span) -> Option<Self> {
        let in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-".contains(byte);
        let start =
            lead.start - text[..lead.start].bytes().rev().take(LONGEST_NAME).take_while(in_name).count();
        let words = text[lead.clone()].bytes().take_while(|byte| in_name(byte) || *byte == b' ').count();
        let name = text[start..lead.start + words].trim_end();
        let in_query = text[..start].ends_with(['?', '&']);
        let kind = if in_query { Kind::of_parameter(name) } else { Kind::of(name) }?;
        // As in `KEY=>x7…`.
        let only_looks_like_arrow = &text[start + name.len()..lead.end] == "=>"
            && is_upper(name)
            && quoted(&text[lead.end..]).is_none();
        let value = lead.end - usize::from(only_looks_like_arrow);
        Some(Self {
            kind,
            name,
            sign: &text[start + name.len()..value],
            rest: &text[value..],
            in_query,
            starts_line: start == 0 || text[..start].ends_with('\n') || text[..start].ends_with("export "),
        })
    }

    /// Where in `rest` the secret is, if there is one, and how much of `rest` is done with.
    fn secret(&self) -> (Option<Span>, usize) {
        let at = |start: usize, value| {
            self.kind.secret_in(self.name, value).map(|span| start + span.start..start + span.end)
        };
        if let Some((start, value)) = quoted(self.rest) {
            let secret = at(start, value);
            return (secret.clone(), secret.map_or(0, |secret| secret.end));
        }
        if let Some(word) = self.random_word() {
            return (at(0, word), word.len());
        }
        let start = self.rest.len() - without_scheme(self.rest).len();
        let (value, after) = self.bare(&self.rest[start..]);
        (self.is_literal(value, after).then(|| at(start, value)).flatten(), start + value.len())
    }

    /// In a `.env` file or YAML a generated value runs to the next space, whatever punctuation is in it.
    fn random_word(&self) -> Option<&'a str> {
        // As in a connection string.
        static NEXT_FIELD: LazyLock<Regex> =
            LazyLock::new(|| regex(r#"[\s"'`\\]|;(?:[A-Za-z_ ]{3,24}=|\s|$)"#));
        let is_yaml = self.sign == ": " && matches!(self.kind, Kind::Password | Kind::Key);
        if self.in_query || self.kind == Kind::Cookie || !(is_yaml || self.is_variable()) {
            return None;
        }
        let rest = &self.rest[..self.rest.floor_char_boundary(LONGEST_REREAD)];
        let word = &rest[..NEXT_FIELD.find(rest).map_or(rest.len(), |end| end.start())];
        let word = if self.starts_line && !is_yaml { word } else { word.trim_end_matches(CLOSERS) };
        (word.len() < LONGEST_REREAD / 2 && is_random(word)).then_some(word)
    }

    /// A value without quotes, and what follows it.
    fn bare(&self, text: &'a str) -> (&'a str, &'a str) {
        let stops = match self.kind {
            Kind::Cookie => "",
            _ if self.in_query => " &#,;)<>",
            Kind::Password | Kind::Suffixed if self.is_variable() => " ;",
            Kind::Password => " ,;",
            _ => " &,;",
        };
        let ends = |c: char| c.is_control() || "\"'`\\".contains(c) || stops.contains(c);
        let value = text.split(ends).next().unwrap_or_default();
        text.split_at(value.trim_end_matches(CLOSERS).len())
    }

    fn is_literal(&self, value: &str, after: &str) -> bool {
        // A call, an index, a field, a generic type, or what starts no word.
        static CODE: LazyLock<Regex> = LazyLock::new(|| {
            regex(r"(?-u)^[&*!@]?[A-Za-z_]\w{0,40}(?:(?:\??\.|::|->)[A-Za-z_]\w{0,40})*[(\[<]|^[(\[{=:|>~-]")
        });
        static PATH: LazyLock<Regex> = LazyLock::new(|| {
            regex(r"(?-u)^[&*!@]?[A-Za-z_]\w*(?:(?:\??\.|::|->|\|)[A-Za-z_]\w*)+[!?]?$|^[&*!@][A-Za-z_]+$")
        });
        if CODE.is_match(value) && !(value.starts_with(['~', '-']) && is_generated(value)) {
            return false;
        }
        let ends_line = after.is_empty() || after.starts_with(['\n', '\r', '\\']) || after.starts_with(" #");
        if self.kind == Kind::Cookie || self.in_query {
            return true;
        }
        if PATH.is_match(value) {
            // Passwords and keys have dots too.
            let numbered = value.contains(|c: char| c.is_ascii_digit()) && self.is_variable() && ends_line;
            return numbered || value.len() >= 40 && is_generated(value);
        }
        if is_generated(value) {
            return true;
        }
        // `b"…"` is a prefix, and the others go on as code does.
        let is_code =
            self.sign.contains(['"', '\'']) || after.starts_with([',', ')', ':']) || value.len() < 3;
        let is_name = value.contains('_');
        if is_code {
            false
        } else if self.is_variable() || self.name.starts_with("--") && self.sign == "=" {
            true
        } else if value.contains(|c: char| c.is_ascii_digit()) {
            !is_name
        } else {
            // A plain word could be a variable or a type, except on a line of YAML.
            self.sign == ": " && ends_line && !is_name && !value.starts_with(char::is_uppercase)
        }
    }

    /// As in `DB_PASSWORD=…`.
    fn is_variable(&self) -> bool {
        self.sign == "=" && is_upper(self.name)
    }
}

/// Where the string that `text` starts with has its content, and that content. The quotes may be
/// escaped, and the closing one may have been cut off.
fn quoted(text: &str) -> Option<(usize, &str)> {
    let unprefixed = text.strip_prefix(['b', 'r']).unwrap_or(text);
    let content = unprefixed.trim_start_matches('\\').strip_prefix(['"', '\'', '`'])?;
    let opening = &unprefixed[..unprefixed.len() - content.len()];
    let (quote, escapes) = (opening.chars().next_back()?, opening.len() - 1);
    // Within the string a quote has more backslashes than those around it.
    let backslashes = |at: usize| at - content[..at].trim_end_matches('\\').len();
    let mut stops = content.match_indices([quote, '\n']);
    let stop = stops.find(|&(at, stop)| stop == "\n" || backslashes(at) != 2 * escapes + 1);
    let value = match stop {
        Some((_, "\n")) => "",
        Some((at, _)) => &content[..at - backslashes(at).min(escapes)],
        None => content.split(char::is_whitespace).next().unwrap_or_default(),
    };
    // In `input("Password: ")` the quote closes a string, and code follows it.
    let is_code = value.starts_with([' ', ',', ')', ';', '}', ']', '.', ':']) || value.ends_with('+');
    Some((text.len() - content.len(), if is_code && !is_random(value) { "" } else { value }))
}
