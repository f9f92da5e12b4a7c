//! Results that clients come back for.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::Result;
use crate::lock;

/// How long a result is kept. It may be asked for twice, if an answer went astray.
const KEPT: Duration = Duration::from_secs(600);

#[derive(Debug)]
pub enum Outcome {
    Json(Value),
    Protobuf(Vec<u8>),
}

type Watcher = Box<dyn FnOnce(Arc<Outcome>) + Send>;

#[derive(Default)]
pub(super) struct Futures(Mutex<Book>);

#[derive(Default)]
struct Book {
    entries: HashMap<String, Entry>,
    /// Oldest first.
    settled: VecDeque<(Instant, String)>,
}

enum Entry {
    Pending(Vec<Watcher>),
    Settled(Arc<Outcome>),
}

/// The duty to settle a future. If it is dropped, the future expires, so nobody waits for ever.
pub(super) struct Promise {
    futures: Arc<Futures>,
    id: String,
}

impl Futures {
    /// `None` if that future exists already.
    pub fn promise(self: &Arc<Self>, id: &str) -> Option<Promise> {
        let Book { entries, settled } = &mut *lock(&self.0);
        while let Some((_, old)) = settled.pop_front_if(|(time, _)| time.elapsed() > KEPT) {
            entries.remove(&old);
        }
        (!entries.contains_key(id)).then(|| {
            entries.insert(id.into(), Entry::Pending(Vec::new()));
            Promise { futures: Arc::clone(self), id: id.into() }
        })
    }

    /// The reply to a request whose result is known at once.
    pub fn settled(self: &Arc<Self>, id: &str, result: Value) -> Value {
        if let Some(promise) = self.promise(id) {
            promise.settle(Ok(Outcome::Json(result)));
        }
        json!({ "request_id": id })
    }

    pub fn watch(&self, id: &str, watcher: Watcher) {
        match lock(&self.0).entries.get_mut(id) {
            Some(Entry::Pending(watchers)) => watchers.push(watcher),
            Some(Entry::Settled(outcome)) => watcher(Arc::clone(outcome)),
            None => {}
        }
    }
}

impl Promise {
    pub fn settle(self, outcome: Result<Outcome>) {
        let outcome = Arc::new(outcome.unwrap_or_else(|error| {
            let category = if error.is_input() { "user" } else { "server" };
            Outcome::Json(json!({ "error": error.to_string(), "category": category }))
        }));
        let mut book = lock(&self.futures.0);
        book.settled.push_back((Instant::now(), self.id.clone()));
        if let Some(Entry::Pending(watchers)) =
            book.entries.insert(self.id.clone(), Entry::Settled(Arc::clone(&outcome)))
        {
            watchers.into_iter().for_each(|watcher| watcher(Arc::clone(&outcome)));
        }
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        let mut book = lock(&self.futures.0);
        if let Some(Entry::Pending(_)) = book.entries.get(&self.id) {
            book.entries.remove(&self.id);
        }
    }
}
