//! Secrets, found by name, by shape, by value and by the user's patterns.
//!
//! What is left becomes training data, so a false alarm costs something too: code that only handles
//! a secret must come through untouched. Redacting twice is the same as redacting once.

mod assignments;
mod cache;
mod json;
mod names;
mod search;
mod shapes;
mod values;

use std::borrow::Cow;
use std::sync::Arc;

use regex::Regex;
use serde_json::Value;

use self::cache::Cache;
use self::names::Kind;
use self::search::Search;
use crate::{Exchange, Message, Outcome, Tools, Transcript};

const ROWS_CACHED: usize = 256;

pub struct Redactor {
    patterns: Vec<Regex>,
    keys: Vec<String>,
    cache: Cache,
}

impl Redactor {
    pub const PLACEHOLDER: &str = "[REDACTED]";

    /// `patterns` are the user's regular expressions, and `keys` the names and values of their `.env`.
    pub fn new(
        patterns: &[String],
        keys: impl IntoIterator<Item = (String, String)>,
    ) -> Result<Self, String> {
        let keys = keys.into_iter().filter(|(name, value)| match Kind::of(name) {
            Some(kind @ (Kind::Unsure | Kind::Suffixed)) => kind.secret_in(name, value.trim()).is_some(),
            kind => kind.is_some(),
        });
        Ok(Self {
            patterns: patterns.iter().map(|pattern| compile(pattern)).collect::<Result<_, _>>()?,
            keys: distinctive(keys.map(|(_, value)| value)),
            cache: Cache::default(),
        })
    }

    /// Borrowed if it has no secret. JSON stays valid, and keeps its layout.
    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.pass(&[]).redacted(text).map_or(text.into(), |clean| clean.to_string().into())
    }

    pub fn messages(&self, messages: &[Message]) -> Vec<Message> {
        let (pass, mut clean) = (self.pass(&[]), messages.to_vec());
        clean.iter_mut().for_each(|message| pass.message(message));
        clean
    }

    /// Also takes its credentials away.
    pub fn exchange(&self, exchange: &mut Exchange) {
        let Exchange { messages, tools, answers, tags, credentials, follows: _, source: _ } = exchange;
        let credentials = distinctive(std::mem::take(credentials));
        let pass = self.pass(&credentials);
        messages.iter_mut().for_each(|message| pass.message(message));
        for answer in answers {
            pass.message(&mut answer.message);
            pass.outcome(&mut answer.outcome);
        }
        pass.tools(tools);
        pass.texts(tags);
    }

    pub fn transcript(&self, transcript: &mut Transcript) {
        let Transcript { title, tags, tools, entries, abandoned, rejected, origin: _, source: _, verdict: _ } =
            transcript;
        let pass = self.pass(&[]);
        for entry in [entries].into_iter().chain(abandoned).chain(rejected).flatten() {
            pass.message(&mut entry.message);
            pass.outcome(&mut entry.outcome);
        }
        pass.tools(tools);
        pass.texts(tags.iter_mut().chain(title));
    }

    /// For a job that is done with a row for good. Its texts will not recur, and would only fill the cache.
    pub fn move_past(&self, rows_done: usize) {
        if rows_done.is_multiple_of(ROWS_CACHED) {
            self.cache.clear();
        }
    }

    fn pass<'a>(&'a self, credentials: &'a [String]) -> Pass<'a> {
        Pass {
            search: Search { patterns: &self.patterns, keys: &self.keys, credentials },
            cache: &self.cache,
        }
    }
}

/// The redaction of one conversation. Ids are left alone, since calls and results are joined by them.
struct Pass<'a> {
    search: Search<'a>,
    cache: &'a Cache,
}

impl Pass<'_> {
    fn redacted(&self, text: &str) -> Option<Arc<str>> {
        self.cache.recall(text, self.search.credentials, || self.search.redact(text).map(Arc::from))
    }

    fn texts<'t>(&self, texts: impl IntoIterator<Item = &'t mut String>) {
        for text in texts {
            if let Some(clean) = self.redacted(text) {
                *text = clean.to_string();
            }
        }
    }

    fn message(&self, Message { content, reasoning, tool_calls, role: _, tool_call_id: _ }: &mut Message) {
        self.texts([content].into_iter().chain(reasoning));
        for call in tool_calls {
            self.texts([&mut call.name]);
            if let Value::String(garbled) = &mut call.arguments {
                self.texts([garbled]);
            } else if let Some(clean) = self.redacted(&call.arguments.to_string()) {
                call.arguments = serde_json::from_str(&clean).unwrap_or_else(|_| Value::from(&*clean));
            }
        }
    }

    fn outcome(&self, outcome: &mut Outcome) {
        self.texts(outcome.error.iter_mut().chain(&mut outcome.model));
    }

    fn tools(&self, tools: &mut Option<Tools>) {
        if let Some(clean) = tools.as_ref().and_then(|tools| self.redacted(tools.json())) {
            *tools = Some(Tools(clean));
        }
    }
}

/// The values that can be erased wherever they turn up without taking ordinary words with them.
fn distinctive(values: impl IntoIterator<Item = String>) -> Vec<String> {
    let bare = values.into_iter().map(|value| values::without_scheme(value.trim()).to_owned());
    bare.filter(|value| values::is_distinctive(value)).collect()
}

fn compile(pattern: &str) -> Result<Regex, String> {
    let regex = Regex::new(pattern).map_err(|error| {
        let error = error.to_string();
        let cause = error.rsplit("error: ").next().unwrap_or_default().trim_end_matches('.');
        format!(
            "`{pattern}` is not a usable regular expression: {cause}. Put it in single quotes, with a \
             backslash before any punctuation that is meant literally; in place of look-around, put a \
             group round the secret"
        )
    })?;
    if regex_syntax::parse(pattern).is_ok_and(|parsed| parsed.properties().minimum_len() == Some(0)) {
        return Err(format!(
            "`{pattern}` matches empty text; make it need a character, with `+` in place of `*`"
        ));
    }
    Ok(regex)
}
