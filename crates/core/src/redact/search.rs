//! From one text to the same text without its secrets. `None` always means that it had none.

use std::ops::Range;

use regex::Regex;

use super::assignments::LONGEST_NAME;
use super::names::Kind;
use super::{Redactor, assignments, json, shapes};

/// JSON inside a string of JSON is unpacked so many times, and then searched as it stands.
const DEEPEST: usize = 8;

pub type Span = Range<usize>;

pub struct Search<'a> {
    pub patterns: &'a [Regex],
    pub keys: &'a [String],
    pub credentials: &'a [String],
}

impl Search<'_> {
    /// Erasing one secret can expose another, so this goes on until it finds nothing.
    pub fn redact(&self, text: &str) -> Option<String> {
        std::iter::successors(self.once(text, 0), |text| self.once(text, 0)).last()
    }

    /// JSON is searched a string at a time, so that its escapes, spacing and order make no difference.
    fn once(&self, text: &str, depth: usize) -> Option<String> {
        if depth == DEEPEST || !json::is_document(text) {
            return erase(text, self.spans(text));
        }
        json::rewrite(text, |name, value| {
            // A key is looked at again for each item of its list.
            let name = name.map(|it| &it[it.ceil_char_boundary(it.len().saturating_sub(LONGEST_NAME))..]);
            let named = name.and_then(|name| Kind::of(name)?.secret_in(name, value));
            erase(value, Vec::from_iter(named)).or_else(|| self.once(value, depth + 1))
        })
    }

    fn spans(&self, text: &str) -> Vec<Span> {
        let known = self.keys.iter().chain(self.credentials).filter(|key| text.contains(*key));
        let known = known.flat_map(|key| text.match_indices(key).map(|(at, key)| at..at + key.len()));
        let patterns = self.patterns.iter().flat_map(|pattern| matches(pattern, text));
        assignments::find(text).chain(shapes::find(text)).chain(known).chain(patterns).collect()
    }
}

/// The groups of each match, or all of it if no group took part.
pub fn matches(regex: &Regex, text: &str) -> Vec<Span> {
    // Nearly every text is clean, and this much needs no allocation.
    if !regex.is_match(text) {
        return Vec::new();
    }
    let groups = regex.captures_iter(text).flat_map(|found| {
        let mut spans = Vec::from_iter(found.iter().flatten().map(|group| group.range()));
        spans.split_off(usize::from(spans.len() > 1))
    });
    groups.collect()
}

/// Spans that touch become one placeholder. One that reaches into a placeholder has been erased before.
fn erase(text: &str, mut spans: Vec<Span>) -> Option<String> {
    if spans.is_empty() {
        return None;
    }
    let erased = Vec::from_iter(text.match_indices(Redactor::PLACEHOLDER).map(|(at, it)| at..at + it.len()));
    spans.retain(|span| {
        let next = erased.get(erased.partition_point(|erased| erased.end <= span.start));
        !span.is_empty() && next.is_none_or(|erased| erased.start >= span.end)
    });
    spans.sort_by_key(|span| span.start);
    let (mut clean, mut copied) = (String::new(), 0);
    for span in spans {
        if span.start > copied || clean.is_empty() {
            clean.extend([&text[copied..span.start], Redactor::PLACEHOLDER]);
        }
        copied = copied.max(span.end);
    }
    (copied > 0).then(|| clean + &text[copied..])
}
