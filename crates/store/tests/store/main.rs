//! Conversations are written as `s:system | u:user | a:reply | c:a call | t:its result`. Calls
//! that differ only in primes, such as `c:ls` and `c:ls'`, differ only in their ids.

#![allow(clippy::unwrap_used, reason = "the helpers of tests may panic as the tests do")]

mod file;
mod merging;
mod rating;
mod searching;
mod threading;

use std::path::PathBuf;

use clotho_core::*;
use clotho_store::*;
use jiff::Timestamp;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;
use tempfile::TempDir;

struct Bench {
    store: Store,
    now: Timestamp,
    dir: TempDir,
}

impl Bench {
    fn new() -> Self {
        let dir = TempDir::new().unwrap();
        let store = Store::open(&dir.path().join("clotho.db")).unwrap().hurried().unwrap();
        Self { store, now: Timestamp::now(), dir }
    }

    fn path(&self) -> PathBuf {
        self.dir.path().join("clotho.db")
    }

    fn record(&mut self, exchange: &Exchange) -> TurnId {
        self.store.record([(exchange, self.now)]).unwrap();
        exchange.answers[0].id
    }

    /// The last message is the reply to the others.
    fn ask(&mut self, text: &str) -> TurnId {
        self.record(&exchange(text))
    }

    fn fail(&mut self, history: &str) -> TurnId {
        let mut failure = exchange(&format!("{history} | a:"));
        failure.answers[0].outcome.finish_reason = Some(Finish::Error);
        self.record(&failure)
    }

    /// A request for each reply.
    fn converse(&mut self, text: &str) -> Vec<TurnId> {
        let parts = Vec::from_iter(text.split(" | "));
        let replies = (0..parts.len()).filter(|index| parts[*index].starts_with(['a', 'c']));
        replies.map(|index| self.ask(&parts[..=index].join(" | "))).collect()
    }

    fn add(&mut self, transcript: Transcript) -> Added {
        self.store.add(vec![transcript], Forgotten::Restore).unwrap()[0]
    }

    fn all(&mut self) -> Vec<Trajectory> {
        let mut all = Vec::new();
        let keep = |trajectory| {
            all.push(trajectory);
            Ok::<_, ()>(())
        };
        self.store.each(&Filter::default(), keep).unwrap().unwrap();
        for it in &all {
            assert_eq!(it.summary.faults, Trajectory::faults_of(&it.turns, &it.tail));
            assert_eq!(it.summary.message_count, it.messages().len() - usize::from(it.system.is_some()));
        }
        all
    }

    fn only(&mut self) -> Trajectory {
        let mut all = self.all();
        assert_eq!(all.len(), 1, "{:?}", Vec::from_iter(all.iter().map(spell)));
        all.remove(0)
    }

    fn lines(&mut self) -> Vec<String> {
        self.all().iter().map(spell).collect()
    }

    fn ids(&mut self, filter: Filter) -> Vec<i64> {
        self.store.list(&filter, 0, 100).unwrap().trajectories.iter().map(|it| it.id.0).collect()
    }

    fn rate(&mut self, id: impl ToString, rating: Verdict, rater: Rater) -> Rating {
        self.store.rate(Feedback { id: id.to_string(), rating, note: None, correction: None, rater }).unwrap()
    }
}

fn seeded() -> Config {
    Config { cases: 64, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() }
}

fn person() -> Rater {
    Rater::Person("page".into())
}

fn judge() -> Rater {
    Rater::Judge("rules".into())
}

fn messages(text: &str) -> Vec<Message> {
    let mut call = String::new();
    let message = |part: &str| match part.split_once(':').unwrap() {
        ("s", text) => Message::new(Role::System, text),
        ("u", text) => Message::new(Role::User, text),
        ("a", text) => Message::new(Role::Assistant, text),
        ("t", text) => Message { tool_call_id: Some(call.clone()), ..Message::new(Role::Tool, text) },
        (_, name) => {
            call = format!("id-{name}");
            let name = name.trim_end_matches('\'');
            let call =
                ToolCall { id: call.clone(), name: name.into(), arguments: json!({ "b": 2.0, "a": 1 }) };
            Message { tool_calls: vec![call], ..Message::new(Role::Assistant, "") }
        }
    };
    text.split(" | ").map(message).collect()
}

fn spell(trajectory: &Trajectory) -> String {
    let part = |message: &Message| match &message.tool_calls[..] {
        [call, ..] => format!("c:{}", call.name),
        [] => format!("{}:{}", &json!(message.role).as_str().unwrap()[..1], message.content),
    };
    Vec::from_iter(trajectory.messages().iter().map(part)).join(" | ")
}

fn exchange(text: &str) -> Exchange {
    let mut messages = messages(text);
    let answer =
        Answer { id: TurnId::fresh(), message: messages.pop().unwrap(), outcome: Outcome::default() };
    Exchange { messages, answers: vec![answer], source: "proxy".into(), ..Exchange::default() }
}

fn entries(text: &str) -> Vec<Entry> {
    messages(text).into_iter().map(Entry::from).collect()
}

fn row(text: &str) -> Transcript {
    Transcript { entries: entries(text), source: "openai".into(), ..Transcript::default() }
}

fn session(origin: &str, text: &str) -> Transcript {
    Transcript { origin: Some(origin.into()), source: "hermes".into(), ..row(text) }
}
