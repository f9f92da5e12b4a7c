//! Compares a reply with a known answer. Thinking earns nothing: only what follows it is scored.

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;

use clotho_datasets::Flaw;
use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;
use unicode_segmentation::UnicodeSegmentation;

use crate::{RewardError, number};

/// The rewards that `--reward` offers. Each gives 1 or 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Rule {
    /// The trimmed reply is the answer.
    Exact,
    /// The reply has the answer in it, other than as part of a longer word or number.
    Contains,
    /// The reply's final number equals the answer.
    Number,
}

impl Rule {
    pub fn reward(self, answer: &str, reply: &str) -> Result<f32, RewardError> {
        Reward::Rule(self).of(answer, reply)
    }
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let mut rules = [Self::Exact, Self::Contains, Self::Number].into_iter();
        let rule = rules.find(|rule| name.trim().eq_ignore_ascii_case(&rule.to_string()));
        rule.ok_or_else(|| format!("there is no reward `{name}`; use exact, contains or number"))
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Exact => "exact",
            Self::Contains => "contains",
            Self::Number => "number",
        })
    }
}

/// What `--reward` says: a rule, or `model:NAME`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum RewardName {
    Rule(Rule),
    Model(String),
}

impl RewardName {
    pub fn rule(&self) -> Option<Rule> {
        if let Self::Rule(rule) = self { Some(*rule) } else { None }
    }

    pub fn model(&self) -> Option<&str> {
        if let Self::Model(name) = self { Some(name) } else { None }
    }
}

impl FromStr for RewardName {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name.trim().strip_prefix("model:").map(str::trim) {
            Some("") => Err("`model:` needs the name of an adapter from `clotho train reward`".into()),
            Some(model) => Ok(Self::Model(model.into())),
            None => name.parse().map(Self::Rule).map_err(|why| format!("{why}, or model:NAME")),
        }
    }
}

impl TryFrom<String> for RewardName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse()
    }
}

impl From<RewardName> for String {
    fn from(name: RewardName) -> Self {
        match name {
            RewardName::Rule(rule) => rule.to_string(),
            RewardName::Model(model) => format!("model:{model}"),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Reward {
    Rule(Rule),
    /// The share of the reply that is the answer. It rises as the model learns to say less, long
    /// before any reply is exact.
    Share,
    /// A reward model does the scoring, so a row needs no answer.
    Deferred,
}

impl Reward {
    /// The part of a row's answer that replies are compared with.
    pub fn target(self, answer: &str) -> Result<String, Flaw> {
        let Self::Rule(Rule::Number) = self else { return Ok(answer.into()) };
        number::gold(answer).map(|(text, _)| text.into()).ok_or_else(|| {
            Flaw::new(
                format!("the answer `{}` is not one number", format!("{answer:.40}").replace('\n', " ")),
                "give the number alone, or end the working with `#### NUMBER`",
            )
        })
    }

    pub fn of(self, answer: &str, reply: &str) -> Result<f32, RewardError> {
        let Some(reply) = after_thinking(reply) else { return Ok(0.0) };
        let [answer, reply] = [answer, reply].map(as_seen);
        Ok(match self {
            Self::Rule(Rule::Exact) => f32::from(reply == answer),
            Self::Rule(Rule::Contains) => f32::from(contains_whole(&reply, &answer)),
            Self::Rule(Rule::Number) => {
                let (_, gold) = number::gold(&answer)
                    .ok_or_else(|| RewardError(format!("the answer `{answer}` is not a number")))?;
                f32::from(number::concluded(&reply).is_some_and(|number| number.matches(&gold)))
            }
            Self::Share if reply.contains(&answer) => {
                answer.chars().count() as f32 / reply.chars().count() as f32
            }
            Self::Share | Self::Deferred => 0.0,
        })
    }
}

/// From 0 to 1: the F1 score of the words and marks that two texts share, and of their neighbouring pairs,
/// so that order counts too. Free text seldom matches word for word.
pub fn closeness(answer: &str, reply: &str) -> f32 {
    let Some(reply) = after_thinking(reply) else { return 0.0 };
    let [answer, reply] = [answer, reply].map(as_seen);
    let mut counts = HashMap::<_, [usize; 2]>::new();
    for (side, text) in [&answer, &reply].into_iter().enumerate() {
        let words = Vec::from_iter(text.split_word_bounds().filter(|word| !word.trim().is_empty()));
        let alone = words.iter().map(|word| (*word, ""));
        for gram in alone.chain(words.windows(2).map(|pair| (pair[0], pair[1]))) {
            counts.entry(gram).or_default()[side] += 1;
        }
    }
    let (shared, all) =
        counts.values().fold((0, 0), |(shared, all), [a, b]| (shared + a.min(b), all + a + b));
    (2 * shared) as f32 / all.max(1) as f32
}

/// Nothing, if the thinking never ends.
fn after_thinking(reply: &str) -> Option<&str> {
    reply.rsplit("</think>").next().filter(|rest| !rest.contains("<think>"))
}

/// Drops the differences that nobody can see, and that a model could not learn from the prompt:
/// outer space, no-break spaces, and whether an accented letter is one character or two.
fn as_seen(text: &str) -> String {
    text.trim().replace(['\u{a0}', '\u{202f}'], " ").nfc().collect()
}

/// So that `know` does not earn the reward for `no`, nor `15` or `2.5` that for `5`.
fn contains_whole(reply: &str, answer: &str) -> bool {
    reply.match_indices(answer).any(|(at, _)| {
        !runs_on(answer.chars().next(), reply[..at].chars().rev())
            && !runs_on(answer.chars().next_back(), reply[at + answer.len()..].chars())
    })
}

/// Whether the characters `beyond` the answer's `edge` continue its word or number. Only ASCII
/// counts, since some scripts put no spaces between words.
fn runs_on(edge: Option<char>, mut beyond: impl Iterator<Item = char>) -> bool {
    match (edge, beyond.next(), beyond.next()) {
        (Some('0'..='9'), Some('0'..='9'), _) | (Some('0'..='9'), Some('.'), Some('0'..='9')) => true,
        (Some(edge), Some(next), _) => edge.is_ascii_alphabetic() && next.is_ascii_alphabetic(),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn closeness_is_full_for_the_answer_and_falls_with_each_difference() {
        let replies =
            ["send it today", "send it today, please", "today send it", "send", "no", "<think>send it"];
        let scores = replies.map(|reply| closeness("send it today", reply));
        assert_eq!(scores, [1.0, 10.0 / 14.0, 0.8, 2.0 / 6.0, 0.0, 0.0]);
        assert_eq!(closeness("今天发货", "明天发货"), 10.0 / 14.0);
    }

    fn scores<const N: usize>(reward: Reward, answer: &str, replies: [&str; N]) -> [f32; N] {
        replies.map(|reply| reward.of(answer, reply).unwrap())
    }

    #[test]
    fn exact_forgives_only_what_cannot_be_seen() {
        assert_eq!(scores(Reward::Rule(Rule::Exact), "New\u{a0}York", ["New York"]), [1.0]);
        assert_eq!(
            scores(Reward::Rule(Rule::Exact), "Zoë", [" Zoe\u{308}\n", "zoë", "Zoë.", ""]),
            [1.0, 0.0, 0.0, 0.0]
        );
    }

    #[test]
    fn contains_wants_a_whole_word_or_number() {
        let contains = Reward::Rule(Rule::Contains);
        assert_eq!(scores(contains, "no", ["I know: no.", "I know", "not"]), [1.0, 0.0, 0.0]);
        assert_eq!(scores(contains, "5", ["It is 5.", "5kg", "15", "2.5", "5.2"]), [1.0, 1.0, 0.0, 0.0, 0.0]);
        assert_eq!(scores(contains, "東京", ["首都は東京です"]), [1.0]);
    }

    #[test]
    fn the_share_is_counted_in_characters() {
        assert_eq!(scores(Reward::Share, "Łódź", [" Łódź\n", "In Łódź.", "Riga", ""]), [1.0, 0.5, 0.0, 0.0]);
    }

    #[test]
    fn the_right_number_in_an_unclosed_think_block_fails() {
        let replies = [
            "<think>7</think>\n\n18",
            "7</think>18",
            "<think>18",
            "<think>18</think>",
            "<think></think>18<think>18",
        ];
        for reward in
            [Rule::Exact, Rule::Contains, Rule::Number].map(Reward::Rule).into_iter().chain([Reward::Share])
        {
            assert_eq!(scores(reward, "18", replies), [1.0, 1.0, 0.0, 0.0, 0.0], "{reward:?}");
        }
    }

    #[test]
    fn an_answer_that_cannot_be_compared_is_an_error_and_not_zero() {
        assert!(Reward::Rule(Rule::Number).of("Paris", "3").is_err());
    }

    #[test]
    fn a_rule_has_one_name_in_flags_and_files() {
        for rule in [Rule::Exact, Rule::Contains, Rule::Number] {
            assert_eq!(rule.to_string().to_uppercase().parse(), Ok(rule));
            assert_eq!(serde_json::json!(rule), rule.to_string());
        }
        assert!("regex".parse::<Rule>().unwrap_err().ends_with("use exact, contains or number"));
    }
}
