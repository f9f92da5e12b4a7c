//! An agent resends its tools and its whole history with every request, and hashing a text is much
//! quicker than searching it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// A shorter text is searched about as fast as it is looked up.
const SHORTEST: usize = 32;
const MOST_BYTES: usize = 8 << 20;
/// What an entry takes in the table, with its share of the free slots.
const ENTRY_BYTES: usize = 128;

/// What each text became, or `None` if it was clean. It holds no secret.
#[derive(Default)]
pub struct Cache(Mutex<Seen>);

#[derive(Default)]
struct Seen {
    results: HashMap<blake3::Hash, Option<Arc<str>>>,
    bytes: usize,
}

impl Cache {
    pub fn recall(
        &self,
        text: &str,
        credentials: &[String],
        redact: impl FnOnce() -> Option<Arc<str>>,
    ) -> Option<Arc<str>> {
        if text.len() < SHORTEST {
            return redact();
        }
        let mut hasher = blake3::Hasher::new();
        for part in [text].into_iter().chain(credentials.iter().map(String::as_str)) {
            // UTF-8 never has this byte, so it keeps the parts apart.
            hasher.update(part.as_bytes()).update(&[0xff]);
        }
        let digest = hasher.finalize();
        if let Some(known) = self.seen().results.get(&digest) {
            return known.clone();
        }
        let result = redact();
        self.seen().keep(digest, result.clone());
        result
    }

    pub fn clear(&self) {
        *self.seen() = Seen::default();
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Seen {
    /// Starts afresh when it is full: what is still in use comes back with the next request.
    fn keep(&mut self, digest: blake3::Hash, result: Option<Arc<str>>) {
        let bytes = ENTRY_BYTES + result.as_deref().map_or(0, str::len);
        if bytes > MOST_BYTES {
            return;
        }
        if self.bytes + bytes > MOST_BYTES {
            *self = Self::default();
        }
        self.bytes += bytes;
        self.results.insert(digest, result);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_text_is_searched_once_until_others_crowd_it_out() {
        let (cache, text) = (Cache::default(), |n: usize| format!("{n:SHORTEST$}"));
        cache.recall(&text(0), &[], || Some("first".into()));
        assert_eq!(cache.recall(&text(0), &[], || None), Some("first".into()));
        for n in 1..=4 {
            cache.recall(&text(n), &[], || Some(" ".repeat(MOST_BYTES / 3).into()));
            assert!(cache.seen().bytes <= MOST_BYTES);
        }
        assert_eq!(cache.recall(&text(0), &[], || None), None);
    }
}
