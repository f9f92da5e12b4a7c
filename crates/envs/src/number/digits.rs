//! Numbers written in digits, in prose or LaTeX.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use unicode_normalization::UnicodeNormalization;

use super::value::Number;
use super::words;

/// Applied in order, these leave one way to write a sign, a fraction and a power.
static REWRITES: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
    let rewrites = [
        (r"[−–‐]", "-"),
        (r"⁄", "/"),
        (r"\\[,;: ]|~", " "),
        (r"\\(?:text|math)[a-z]*\s*\{([^{}]*)\}", "$1"),
        (r"\\!|\\?\p{Sc}|\*\*", ""),
        (r"\\%", "%"),
        (r"\{([,.])\}", "$1"),
        (r"([0-9])(\\[dt]?frac)", "$1 $2"),
        (r"\\[dt]?frac\s*\{\s*([^{}]*?)\s*\}\s*\{\s*([^{}]*?)\s*\}", "$1/$2"),
        (r"\\[dt]?frac\s*([0-9])\s*([0-9])", "$1/$2"),
        (r"\^\{\s*([+-]?[0-9]+)\s*\}", "^$1"),
        (r"([0-9]) ?(?:\\times|\\cdot|[×x*·]) ?10\^", "${1}e"),
        // The power of a unit, as in cm^2, is not a number of its own.
        (r"(\p{L})\^-?[0-9]+", "$1"),
        (r"(?i)\bnegative +", "-"),
    ];
    rewrites.into_iter().map(|(pattern, to)| (regex(pattern), to)).collect()
});

static SPACED_THOUSANDS: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(^|[^0-9.,/^])([0-9]{1,3}(?:[ '’_][0-9]{3})+)\b"));

static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"(?xi)
        (?: (?<whole>[0-9]+) \x20 (?<part>[0-9]+) / (?<of>[0-9]+)
          | (?<digits>[0-9]+ (?:[.,][0-9]+)* | \.[0-9]+)
            (?: \x20?/\x20? (?<minus>-)? (?<divisor>[0-9]+ (?:[.,][0-9]+)*)
              | e (?<exponent>[+-]?[0-9]+)
              | \^ (?<power>[+-]?[0-9]+) )? )
        (?: \x20* (?: (?<percent>% | per\x20?cent\b) | (?<scale>hundred|thousand|million|billion|trillion)\b ) )?",
    )
});

static LEADING: LazyLock<Regex> = LazyLock::new(|| regex(r"^[\W_]*(?:[A-Z]{3} )?[0-9]"));

/// `text` in the one spelling that the other functions here read.
pub(super) fn plain(text: &str) -> String {
    let mut marked = String::new();
    for (before, c) in " ".chars().chain(text.chars()).zip(text.chars()) {
        // Normalising turns ½ into 1⁄2 and ² into 2, which must not join the digits before them.
        let is_raised = |c| "⁻⁰¹²³⁴⁵⁶⁷⁸⁹".contains(c);
        if is_raised(c) && !is_raised(before) {
            marked.push('^');
        } else if matches!(c, '¼'..='¾' | '⅐'..='⅞') && before.is_ascii_digit() {
            marked.push(' ');
        }
        marked.push(c);
    }
    let text = REWRITES
        .iter()
        .fold(marked.nfkc().collect::<String>(), |text, (from, to)| from.replace_all(&text, *to).into());
    let join = |found: &Captures| found[1].to_owned() + &found[2].replace(|c: char| !c.is_ascii_digit(), "");
    SPACED_THOUSANDS.replace_all(&text, join).into()
}

/// Whether no word but a currency's code comes before the first digit.
pub(super) fn is_leading(plain: &str) -> bool {
    LEADING.is_match(plain)
}

/// Every number, in order. One without a value, such as `1/0` or `1.2.3`, is `None`.
pub(super) fn find(plain: &str) -> Vec<Option<Number>> {
    NUMBER.captures_iter(plain).map(|found| read(&found, &plain[..found.get_match().start()])).collect()
}

fn read(found: &Captures, before: &str) -> Option<Number> {
    let text = |name| found.name(name).map(|group| group.as_str());
    let mut number = match text("digits") {
        // In `so.5` and `...5` the point belongs to the sentence.
        Some(digits) if before.ends_with(|c: char| c.is_alphabetic() || c == '.') => {
            decimal(digits.trim_start_matches('.'))?
        }
        Some(digits) => decimal(digits)?,
        None => decimal(&found["part"])?.over(&decimal(&found["of"])?)?.plus(&decimal(&found["whole"])?),
    };
    if let Some(divisor) = text("divisor") {
        number = number.over(&decimal(divisor)?)?;
    } else if let Some(exponent) = text("exponent") {
        number = number.shifted(exponent.parse().ok()?)?;
    } else if let Some(power) = text("power") {
        number = number.raised(power.parse().ok()?)?;
    }
    if let Some(scale) = text("scale") {
        number = number.shifted(words::zeros(&scale.to_lowercase())? as i32)?;
    }
    number.is_percent = text("percent").is_some();
    Some(if ends_with_sign(before) != text("minus").is_some() { number.negated() } else { number })
}

/// A dash that follows a word or a number, as in `3-5`, joins or subtracts.
fn ends_with_sign(before: &str) -> bool {
    let is_operand = |c: char| c.is_ascii_alphanumeric() || ")%-".contains(c);
    before.strip_suffix('-').is_some_and(|earlier| !earlier.ends_with(is_operand))
}

/// Digits with separators. English usage wins where both fit: `1,234` is whole and `1.234` is not.
fn decimal(text: &str) -> Option<Number> {
    [('.', ','), (',', '.')].into_iter().find_map(|(point, thousands)| {
        let (whole, fraction) = text.split_once(point).unwrap_or((text, ""));
        let is_grouped = match whole.split(thousands).collect::<Vec<_>>()[..] {
            // India groups by two above the thousands: 12,34,567.
            [first, ref middle @ .., last] => {
                let is_even = |size| middle.iter().all(|group| group.len() == size);
                first.len() <= 3 && !first.starts_with('0') && (is_even(3) || is_even(2)) && last.len() == 3
            }
            _ => true,
        };
        is_grouped.then(|| Number::decimal(&whole.replace(thousands, ""), fraction))?
    })
}

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the patterns in this file are valid")
}
