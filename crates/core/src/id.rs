//! Ids. Both are text in JSON, because JavaScript's numbers cannot hold 64 bits.

use std::fmt;
use std::str::FromStr;
use std::sync::atomic::{AtomicI64, Ordering};

use serde::{Serialize, Serializer};

/// Counts up from 1 in each store, and is never given twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TrajectoryId(pub i64);

/// Made without asking the store, since a streamed reply names its turn before it is recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TurnId(pub i64);

impl TurnId {
    /// The time in milliseconds, then 21 random bits that keep processes apart. Within one process,
    /// each id is larger than the last. It is odd.
    pub fn fresh() -> Self {
        static LAST: AtomicI64 = AtomicI64::new(0);
        let noise = getrandom::u32().unwrap_or_else(|_| std::process::id()) & 0x1f_ffff;
        let drawn = jiff::Timestamp::now().as_millisecond() << 21 | i64::from(noise) | 1;
        let next = |last: i64| drawn.max(last + 2);
        let (Ok(last) | Err(last)) =
            LAST.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |last| Some(next(last)));
        Self(next(last))
    }

    /// For a turn that no client was told of. It is even, so that the thousands that an import makes
    /// each second cannot take the id of a reply that is still on its way.
    pub fn unseen() -> Self {
        Self(Self::fresh().0 + 1)
    }
}

impl fmt::Display for TrajectoryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for TurnId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "turn_{:016x}", self.0)
    }
}

impl FromStr for TrajectoryId {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self)
    }
}

impl FromStr for TurnId {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        i64::from_str_radix(text.strip_prefix("turn_").unwrap_or_default(), 16).map(Self)
    }
}

impl Serialize for TrajectoryId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl Serialize for TurnId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fresh_ids_rise_and_read_back() {
        let ids = Vec::from_iter((0..1000).map(|_| TurnId::fresh()));
        assert!(ids.is_sorted_by(|a, b| a < b));
        assert_eq!(ids[0].to_string().parse(), Ok(ids[0]));
        assert!("17".parse::<TurnId>().is_err());
    }
}
