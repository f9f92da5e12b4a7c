//! What a name says about its value.

use super::search::Span;
use super::values;

/// The last word of every name that [`Kind::of`] knows, as a regular expression.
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
    Cookie,
}

/// How names end, in lower case and without punctuation. The first row that fits decides.
const KINDS: [(Option<Kind>, &str); 5] = [
    (None, "pagetoken nexttoken continuationtoken synctoken publickey pubkey cachekey idempotencykey gpgkey"),
    (Some(Kind::Password), "password passwd passphrase dbpass smtppass"),
    (
        Some(Kind::Key),
        "secret apikey accesskey secretkey privatekey accountkey masterkey signingkey encryptionkey \
         subscriptionkey secretkeybase accesstoken refreshtoken authtoken apitoken bottoken bearertoken \
         sessiontoken privatetoken authorization",
    ),
    (Some(Kind::Unsure), "token pass pwd auth credential credentials amzsignature googsignature"),
    (Some(Kind::Cookie), "cookie"),
];

impl Kind {
    pub fn of(name: &str) -> Option<Self> {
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
            Self::Password => value.len() >= 4 && (one_word || !values::is_sentence(value)),
            Self::Key => value.len() >= 6 && one_word,
            Self::Unsure => one_word && values::is_generated(value),
            Self::Cookie => values::is_cookie(value),
        };
        // `ACCESS_TOKEN = "access_token"` only spells a name.
        let secret = fits && !values::is_stand_in(value) && !ends_with(name, value);
        secret.then(|| whole.len() - value.len()..whole.len())
    }
}

/// Whatever their case and punctuation.
fn ends_with(name: &str, ending: &str) -> bool {
    fn backwards(text: &str) -> impl Iterator<Item = u8> {
        text.bytes().rev().filter(|byte| !b"_-. ".contains(byte)).map(|byte| byte.to_ascii_lowercase())
    }
    let mut name = backwards(name);
    backwards(ending).all(|byte| name.next() == Some(byte))
}
