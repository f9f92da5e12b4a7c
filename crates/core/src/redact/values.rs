//! What a value looks like.

use std::sync::LazyLock;

use regex::Regex;

pub fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a built-in pattern is valid")
}

/// Whether it stands where a secret would: a variable, a template, a mask, a path, a type, or what
/// people give to a server that needs no key.
pub fn is_stand_in(value: &str) -> bool {
    static STAND_IN: LazyLock<Regex> = LazyLock::new(|| {
        regex(
            r"(?x)
              ^\$(?:[{(] | [A-Za-z_:]+$) | \$\{ | \{\{ | \{[A-Za-z0-9_.]*\}
            | ^[<\[{].*[>\]}]$ | ^[<{][A-Za-z_-]*$ | %[s(] | ^%[A-Z_]+%$
            | \.\.\. | … | \*\*\* | (?:^|[_-])[xX]{3,}$ | ^[^A-Za-z0-9\x{80}-\x{10FFFF}]*$
            | ^[a-z-]+-$ | ^[a-z]+(?:\.[a-z_]+)+[(\[]
            | (?i-u: ^(?:sk-)?(?:your|insert|replace|dummy|placeholder)[a-z_\x20-]*$ | [_-]here$
              | ^(?:sk-)?(?:no-key-required|no-key|not[_-]?(?:needed|required|used|set)|lm-studio|ollama
                  |empty|unused|redacted|hidden|example|test|(?:test|fake)[_-]?key|(?:api[_-]?)?key|token
                  |pass|password|none|null|nil|undefined|true|false|required|optional|default|unknown
                  |str|string|bytes|text|bool|boolean|int|integer|number|object|any|value|bearer|basic)\??$)",
        )
    });
    is_reference(value) || STAND_IN.is_match(value) && !is_random(value)
}

/// A variable, a character class, a path or a URL. Chance hardly ever makes one, however odd its letters are.
fn is_reference(value: &str) -> bool {
    static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
        regex(
            r"(?x)
              ^\$[A-Z_][A-Z0-9_]*$ | ^(?:\$?\{+[A-Za-z0-9_.:-]*\}+[:@/_-]?)+$ | ^\$\{[A-Za-z0-9_.:-]*$
            | ^[A-Z]+(?:_[A-Z]+[0-9]?)+$ | ^\[.*\][+*]$
            | ^(?:~|\.\.?|/[a-z]{3,}|/Users|/Volumes)/ | ^(?:/[A-Za-z0-9_.-][a-z0-9_.-]*)+/?$ | ^[a-z]+://",
        )
    });
    REFERENCE.is_match(value)
}

/// Whether its characters were drawn by lot, so that a `(` or a `%s` among them means nothing. Code and
/// templates are made mostly of words, use few kinds of symbol, and close their brackets.
pub fn is_random(value: &str) -> bool {
    static WORD: LazyLock<Regex> = LazyLock::new(|| regex("[A-Za-z][a-z]{2,}|[A-Z]{3,}|[0-9]{3,}"));
    if value.len() < 12 || !value.bytes().all(|byte| byte.is_ascii_graphic()) || is_reference(value) {
        return false;
    }
    let count = |test: fn(&u8) -> bool| value.bytes().filter(test).count();
    // A line of code may be cut off at an opening bracket.
    let brackets = |kind: [char; 4]| value.trim_end_matches(['(', '[', '{']).matches(kind).count();
    let is_unbalanced = brackets(['(', '[', '{', '<']) != brackets([')', ']', '}', '>']);
    let oddities = "!@#$%^&*~".matches(|symbol| value.contains(symbol)).count() + usize::from(is_unbalanced);
    let is_mixed = count(u8::is_ascii_digit) > 0 || count(u8::is_ascii_uppercase) > 0 || oddities > 1;
    let in_words: usize = WORD.find_iter(value).map(|word| word.len()).sum();
    // Under half may be words, and a sixth more for each oddity, but never all.
    is_mixed && 6 * in_words < (3 + oddities).min(6) * count(u8::is_ascii_alphanumeric)
}

/// Whether a machine is likelier to have made it than a person.
pub fn is_generated(value: &str) -> bool {
    let count = |test: fn(&u8) -> bool| value.bytes().filter(test).count();
    let (digits, upper, lower) =
        (count(u8::is_ascii_digit), count(u8::is_ascii_uppercase), count(u8::is_ascii_lowercase));
    let numbered = value.len() >= 8 && digits >= 3 && upper + lower > 0;
    let scrambled = value.len() >= 16 && 4 * upper.min(lower) >= value.len();
    (numbered || scrambled) && value.is_ascii() && !value.contains(['(', '[', '<']) || is_random(value)
}

/// Whether it is only short words strung together, like `sk-container-id-1` or `YOUR_TOKEN`.
pub fn is_words(value: &str) -> bool {
    static WORD: LazyLock<Regex> = LazyLock::new(|| regex("^(?:[A-Z]?[a-z]{0,15}[0-9]{0,3}|[A-Z]{1,12})$"));
    value.split(['-', '_', '.', '/']).all(|part| WORD.is_match(part))
}

/// Whether several words are about a password, as a label or a description is, and not a passphrase.
/// A capital letter is no sign of that in an environment variable.
pub fn is_sentence(value: &str, in_variable: bool) -> bool {
    let capitalised = value.starts_with(char::is_uppercase) && !value.contains(|c: char| c.is_ascii_digit());
    capitalised && !in_variable
        || value.ends_with(['.', ':', ' ', '\n'])
        || value.to_lowercase().contains("pass")
}

pub fn is_date(value: &str) -> bool {
    static DATE: LazyLock<Regex> = LazyLock::new(|| regex("^[0-9]{4}-[0-9]{2}-[0-9]{2}"));
    DATE.is_match(value)
}

pub fn is_cookie(value: &str) -> bool {
    static COOKIE: LazyLock<Regex> = LazyLock::new(|| regex("^[A-Za-z0-9_.-]+=[A-Za-z0-9%_.+/:-]"));
    value.len() >= 12 && COOKIE.is_match(value)
}

/// Whether it can only be the secret, wherever it turns up. A password of `postgres` cannot.
pub fn is_distinctive(value: &str) -> bool {
    let shortest = if value.bytes().all(|byte| byte.is_ascii_alphabetic()) { 12 } else { 8 };
    value.len() >= shortest && !is_stand_in(value)
}

/// The credential in the value of an `Authorization` header.
pub fn without_scheme(value: &str) -> &str {
    let is_scheme = |word: &str| {
        ["bearer", "basic", "token", "bot", "apikey"].iter().any(|scheme| word.eq_ignore_ascii_case(scheme))
    };
    let space = value.bytes().take(8).position(|byte| byte == b' ');
    space.filter(|&at| is_scheme(&value[..at])).map_or(value, |at| value[at..].trim_start_matches(' '))
}
