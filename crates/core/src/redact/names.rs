//! What a name says about its value.

use std::sync::LazyLock;

use regex::Regex;

use super::search::Span;
use super::values;

/// The last word, before any suffix, of every name that [`Kind::of`] knows, as a regular expression.
pub const ENDINGS: &str = "pass(?:word|wd|phrase)?|pwd|secret|token|(?:api |secret |access )?key(?:_base)?\
    |credentials?|auth(?:orization)?|cookie|sig(?:nature)?";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Chosen by a person, so it may be any word or phrase.
    Password,
    /// Issued by a service: one word, and not a short one.
    Key,
    /// `token` and its like are as often something else, so the value must look generated.
    Unsure,
    /// `API_KEY_PROD` is a key and `password_hasher` is not, so it must look generated, and be no words.
    Suffixed,
    Cookie,
}

/// How names end, in lower case and without punctuation. The first row that fits decides.
const KINDS: [(Option<Kind>, &str); 5] = [
    (None, "pagetoken nexttoken continuationtoken synctoken publickey pubkey cachekey idempotencykey gpgkey"),
    (
        Some(Kind::Password),
        "password passwd passphrase dbpass smtppass password1 password2 passwordconfirm passwordconfirmation",
    ),
    (
        Some(Kind::Key),
        "secret apikey accesskey secretkey privatekey accountkey masterkey signingkey encryptionkey \
         subscriptionkey secretkeybase accesstoken refreshtoken authtoken apitoken bottoken bearertoken \
         sessiontoken privatetoken authorization",
    ),
    (Some(Kind::Unsure), "token pass pwd auth credential credentials amzsignature googsignature"),
    (Some(Kind::Cookie), "cookie"),
];

/// How the names of public facts about a secret end.
const FACTS: &str = "id ids name arn ref version prefix digest fingerprint sha256 address";

impl Kind {
    pub fn of(name: &str) -> Option<Self> {
        static ENDING: LazyLock<Regex> = LazyLock::new(|| values::regex(&format!("(?i-u){ENDINGS}")));
        let is_stem = |end: usize| {
            let (stem, suffix) = name.split_at(end);
            let is_secret = match Self::by_ending(stem) {
                Some(Self::Unsure) => stem.ends_with("_KEY"),
                kind => matches!(kind, Some(Self::Password | Self::Key)),
            };
            // A plural or a new word, and not the rest of `secretary`.
            let suffix = suffix
                .strip_prefix(['s', 'S'])
                .filter(|rest| !rest.starts_with(char::is_alphabetic))
                .unwrap_or(suffix);
            let goes_on = if is_upper(stem) { char::is_alphabetic } else { char::is_lowercase };
            let is_fact = FACTS.split(' ').any(|fact| ends_with(suffix, fact));
            is_secret && !suffix.starts_with(goes_on) && !is_fact
        };
        let suffixed = || ENDING.find_iter(name).any(|word| is_stem(word.end())).then_some(Self::Suffixed);
        Self::by_ending(name).or_else(suffixed)
    }

    fn by_ending(name: &str) -> Option<Self> {
        let fits = |ending: &str| ends_with(name, ending);
        match KINDS.iter().find(|(_, endings)| endings.split(' ').any(fits)) {
            // As environment variables, these are seldom anything else.
            Some((Some(Self::Unsure), _)) if name.ends_with("_TOKEN") => Some(Self::Key),
            Some((Some(Self::Unsure), _)) if name.ends_with("_PASS") => Some(Self::Password),
            Some((kind, _)) => *kind,
            None => name.ends_with("_KEY").then_some(Self::Unsure),
        }
    }

    /// A query has some short names of its own.
    pub fn of_parameter(name: &str) -> Option<Self> {
        Self::of(name).or(matches!(name, "key" | "sig" | "signature").then_some(Self::Unsure))
    }

    /// The part of a literal value that is secret: all of it, or what follows `Bearer`.
    pub fn secret_in(self, name: &str, whole: &str) -> Option<Span> {
        let value = if self == Self::Password { whole } else { values::without_scheme(whole) };
        let one_word = !value.contains(char::is_whitespace);
        let fits = match self {
            Self::Password => value.len() >= 4 && (one_word || !values::is_sentence(value, is_upper(name))),
            Self::Key => value.len() >= 6 && one_word,
            Self::Unsure => one_word && values::is_generated(value),
            Self::Suffixed => {
                let is_label = values::is_words(value) || values::is_date(value);
                let is_numbered = value.contains(|c: char| c.is_ascii_digit()) && values::is_generated(value);
                one_word && !is_label && (is_numbered || values::is_random(value))
            }
            Self::Cookie => values::is_cookie(value),
        };
        // `ACCESS_TOKEN = "access_token"` only spells a name.
        let secret = fits && !values::is_stand_in(value) && !ends_with(name, value);
        secret.then(|| whole.len() - value.len()..whole.len())
    }
}

/// As an environment variable's name is. An escaped `\n` or `\t` before it leaves its letter there.
pub fn is_upper(name: &str) -> bool {
    !name.trim_start_matches(['n', 't']).contains(char::is_lowercase)
}

/// Whatever their case and punctuation.
fn ends_with(name: &str, ending: &str) -> bool {
    fn backwards(text: &str) -> impl Iterator<Item = u8> {
        text.bytes().rev().filter(|byte| !b"_-. ".contains(byte)).map(|byte| byte.to_ascii_lowercase())
    }
    let mut name = backwards(name);
    backwards(ending).all(|byte| name.next() == Some(byte))
}
