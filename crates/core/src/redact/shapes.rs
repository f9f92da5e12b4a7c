//! Secrets that need no name, because of how they are written.

use std::sync::LazyLock;

use regex::Regex;

use super::search::{Span, matches};
use super::values::{is_stand_in, is_words, regex};

/// Keys whose issuers gave them a prefix so that they could be found. `\w` is ASCII here.
const KEYS: &[&str] = &[
    r"sk-[\w-]{16,}",                                  // OpenAI, Anthropic, OpenRouter, DeepSeek
    r"(?:[sr]k_(?:live|test)|whsec)_[[:alnum:]]{16,}", // Stripe
    r"gh[pousr]_[[:alnum:]]{20,}|github_pat_\w{22,}",  // GitHub
    r"glpat-[\w-]{20,}",                               // GitLab
    r"(?:AKIA|ASIA)[A-Z0-9]{16,}",                     // AWS
    r"AIza[\w-]{30,}|ya29\.[\w-]{20,}|GOCSPX-[\w-]{20,}", // Google
    r"(?:xox[abeprs]|xapp)-[\w-]{10,}",                // Slack
    r"SG\.[\w-]{20,}\.[\w-]{20,}",                     // SendGrid
    r"pypi-AgE[\w-]{30,}",                             // PyPI
    r"AGE-SECRET-KEY-1[A-Z0-9]{50,}",                  // age
    r"[0-9]{8,10}:AA[\w-]{30,}",                       // Telegram
    // Hugging Face, Groq, npm, Replicate, DigitalOcean
    r"(?:hf|gsk|npm|r8|dop_v1)_[[:alnum:]]{30,}",
    // xAI, Perplexity, Tavily, NVIDIA, Tinker
    r"(?:xai|pplx|tvly|nvapi|tml)-[\w-]{24,}",
];

/// A word's start, also after an escape, a percent code or a terminal's colour, which end in a letter.
const START: &str = r"\b|_|\\[nrt]|%[0-9A-F]{2}|\[[0-9;]*m|/bot";

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let keys = KEYS.join("|");
    let bearer = r"(?i:bearer) +([\w.~+/-]{12,}=*)";
    let webhook = r"(?:hooks\.slack\.com/services|discord\.com/api/webhooks)/([\w/-]{24,})";
    regex(&format!("(?-u)(?:{START})({keys})|{bearer}|{webhook}"))
});

/// JSON Web Tokens and private keys, each after a mark that it must have. They may fail a long way from their
/// start, and as part of [`TOKEN`] that way would be read again for every key found on it.
static LONG_TOKENS: LazyLock<[(&str, Regex); 2]> = LazyLock::new(|| {
    let web_token = format!(r"(?:{START})(eyJ[\w-]{{8,}}\.[\w-]{{8,}}\.[\w-]*)");
    [("eyJ", web_token), ("-----BEGIN", private_key())].map(|(mark, it)| (mark, regex(&format!("(?-u){it}"))))
});

/// The password in `scheme://user:password@host`, and in `curl -u user:password`.
static LOGIN: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r#"(?x) ://[A-Za-z0-9_.%+@-]*:([^\x00-\x20/"'`\\,<>]+)@[A-Za-z0-9\[$\{]
            | curl\x20(?:[^\n|;]{0,100}?\x20)?(?:-u|--user)\x20\\?["']?[A-Za-z0-9_.@-]+:([^\x00-\x20"'`\\]+)"#,
    )
});

pub fn find(text: &str) -> impl Iterator<Item = Span> {
    let long = LONG_TOKENS.iter().filter(|(mark, _)| text.contains(mark)).map(|(_, regex)| regex);
    let tokens = long.chain([&*TOKEN]).flat_map(|regex| matches(regex, text));
    let tokens = tokens.filter(|span| !is_words(&text[span.clone()]));
    tokens.chain(matches(&LOGIN, text).into_iter().filter(|span| !is_stand_in(&text[span.clone()])))
}

/// The body of a PEM block, whole or cut off. Code that only names the first line has no body.
fn private_key() -> String {
    let begin = "-----BEGIN [A-Z ]*PRIVATE KEY(?: BLOCK)?-----";
    let header = r"(?:Proc-Type|DEK-Info|Version|Comment): [\w ,.-]{1,64}";
    let base64 = r"(?:[[:alnum:]+/=]|\\/)";
    // Between its lines may stand escapes, quotes, line numbers and the marks of a diff.
    let gap = r#"(?:\\+[nr"]|\n-|[\s0-9|:"',+>#])"#;
    let whole = format!(r"({base64}{{20,}}(?:{base64}|{gap})*?){gap}*-----END");
    let cut_off = format!("({base64}{{20,}}(?:{gap}+{base64}{{16,}})*)");
    format!("{begin}(?:{gap}|{header})*?(?:{whole}|{cut_off})")
}
