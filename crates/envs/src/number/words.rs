//! Whole numbers written in English words.

use super::value::Number;

const SMALL: [&str; 20] = [
    "zero",
    "one",
    "two",
    "three",
    "four",
    "five",
    "six",
    "seven",
    "eight",
    "nine",
    "ten",
    "eleven",
    "twelve",
    "thirteen",
    "fourteen",
    "fifteen",
    "sixteen",
    "seventeen",
    "eighteen",
    "nineteen",
];
const TENS: [&str; 8] = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"];
const SCALES: [(&str, u32); 5] =
    [("hundred", 2), ("thousand", 3), ("million", 6), ("billion", 9), ("trillion", 12)];
const SIGNS: [&str; 2] = ["minus", "negative"];
/// After one of these, the words so far are only part of a number.
const UNREAD: [&str; 7] = ["half", "third", "thirds", "fourths", "fifths", "point", "dozen"];

/// Every number, in order. One that is not read, such as `two thirds`, is `None`.
pub(super) fn find(text: &str) -> Vec<Option<Number>> {
    let text = text.to_lowercase();
    let words = split(&text);
    let mut found = Vec::new();
    let mut at = 0;
    while at < words.len() {
        let (value, length) = read(&words[at..]);
        if length > 0 {
            let is_negative = at > 0 && SIGNS.contains(&words[at - 1]);
            let is_part = (at > 0 && words[at - 1] == "point")
                || words[at + length..]
                    .iter()
                    .find(|word| !["and", "a"].contains(word))
                    .is_some_and(|word| UNREAD.contains(word));
            found.push((!is_part).then(|| Number::whole(if is_negative { -value } else { value })));
        }
        at += length.max(1);
    }
    found
}

/// Whether `text` is a number in words and nothing else.
pub(super) fn is_all(text: &str) -> bool {
    let text = text.to_lowercase();
    let words = split(&text);
    let words =
        words.split_first().filter(|(first, _)| SIGNS.contains(first)).map_or(&words[..], |(_, rest)| rest);
    !words.is_empty() && read(words).1 == words.len()
}

pub(super) fn zeros(scale: &str) -> Option<u32> {
    SCALES.into_iter().find(|(name, _)| *name == scale).map(|(_, zeros)| zeros)
}

/// Keeps an empty word where a sentence ends, so that no number spans two.
fn split(text: &str) -> Vec<&str> {
    let sentences = text.trim_end_matches(|c: char| !c.is_alphanumeric()).split(['.', '\n']);
    let words = sentences.flat_map(|sentence| {
        [""].into_iter().chain(sentence.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()))
    });
    words.skip(1).collect()
}

/// The number that `words` start with, and how many of them it takes.
fn read(words: &[&str]) -> (i64, usize) {
    // In "two thousand five hundred six", `total` ends as 2000 and `group` as 506.
    let (mut total, mut group, mut length) = (0, 0, 0);
    // A further word must be worth less than `room`, and a further scale less than `last_scale`.
    let (mut room, mut last_scale) = (100, i64::MAX);
    for (at, &word) in words.iter().enumerate() {
        let small = SMALL.iter().position(|&name| name == word).map(|value| (value as i64, 0));
        let tens = TENS.iter().position(|&name| name == word).map(|index| (20 + 10 * index as i64, 10));
        let count = if at == 0 { 1 } else { group };
        match (small.or(tens), zeros(word).map(|zeros| 10_i64.pow(zeros))) {
            (Some((value, left)), _) if value < room => (group, room) = (group + value, left),
            (_, Some(100)) if (1..100).contains(&count) => (group, room) = (count * 100, 100),
            (_, Some(scale)) if (1000..last_scale).contains(&scale) && count > 0 => {
                (total, group, room, last_scale) = (total + count * scale, 0, 100, scale);
            }
            _ if word == "and" && at > 0 && at == length && room == 100 => continue,
            _ => break,
        }
        length = at + 1;
    }
    (total + group, length)
}
