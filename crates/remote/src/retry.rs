//! The one policy for trying again, shared by every client.

use std::error::Error;
use std::time::{Duration, Instant};

use clotho_core::Interrupt;
use jiff::Timestamp;
use reqwest::StatusCode;
use reqwest::header::{HeaderMap, RETRY_AFTER};

/// A server that asks for more than this is down, as far as someone at a terminal is concerned.
pub(crate) const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// How often a wait looks at the interrupt.
pub(crate) const POLL: Duration = Duration::from_millis(50);

/// Exponential backoff, unless the server names its own delay.
#[derive(Clone, Copy, Debug)]
pub struct Retry {
    /// Tries after the first.
    pub retries: u32,
    pub first_delay: Duration,
}

impl Default for Retry {
    fn default() -> Self {
        Self { retries: 3, first_delay: Duration::from_millis(500) }
    }
}

/// Why one try failed, and whether another could do better.
pub(crate) enum Failure<E> {
    Transient { error: E, retry_after: Option<Duration> },
    Final(E),
}

pub(crate) struct Interrupted;

impl Retry {
    pub const NEVER: Self = Self { retries: 0, first_delay: Duration::ZERO };

    pub(crate) fn run<T, E: From<Interrupted>>(
        self,
        interrupt: &Interrupt,
        mut attempt: impl FnMut() -> Result<T, Failure<E>>,
    ) -> Result<T, E> {
        let (mut failures, mut delay) = (0, Duration::ZERO);
        loop {
            pause(delay, interrupt)?;
            match attempt() {
                Ok(value) => return Ok(value),
                Err(Failure::Transient { retry_after, .. }) if failures < self.retries => {
                    delay = self.delay(failures, retry_after);
                    failures += 1;
                }
                Err(failure) => return Err(failure.into_error()),
            }
        }
    }

    fn delay(self, failures: u32, retry_after: Option<Duration>) -> Duration {
        let backoff = self.first_delay.saturating_mul(2u32.saturating_pow(failures));
        retry_after.unwrap_or(backoff).min(LONGEST_WAIT)
    }
}

impl<E> Failure<E> {
    pub fn transient(error: E) -> Self {
        Self::Transient { error, retry_after: None }
    }

    pub fn of_response(error: E, status: StatusCode, headers: &HeaderMap) -> Self {
        if is_transient(status) {
            Self::Transient { error, retry_after: retry_after(headers, Timestamp::now()) }
        } else {
            Self::Final(error)
        }
    }

    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Transient { .. })
    }

    pub fn into_error(self) -> E {
        let (Self::Transient { error, .. } | Self::Final(error)) = self;
        error
    }
}

impl<E> From<E> for Failure<E> {
    fn from(error: E) -> Self {
        Self::Final(error)
    }
}

/// Sleeps, but wakes early for the interrupt.
pub(crate) fn pause(duration: Duration, interrupt: &Interrupt) -> Result<(), Interrupted> {
    let start = Instant::now();
    while !interrupt.is_raised() {
        match duration.saturating_sub(start.elapsed()) {
            Duration::ZERO => return Ok(()),
            left => std::thread::sleep(left.min(POLL)),
        }
    }
    Err(Interrupted)
}

/// The outer errors only say that a request failed.
pub(crate) fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

fn is_transient(status: StatusCode) -> bool {
    matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS) || status.is_server_error()
}

/// The header holds either seconds or a date.
fn retry_after(headers: &HeaderMap, now: Timestamp) -> Option<Duration> {
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?;
    if let Ok(seconds) = value.parse() {
        return Some(Duration::from_secs(seconds));
    }
    let date = jiff::fmt::rfc2822::parse(value).ok()?;
    Some(now.duration_until(date.timestamp()).try_into().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_a_ceiling_and_yield_to_the_server() {
        let retry = Retry { retries: 99, first_delay: Duration::from_secs(1) };
        assert_eq!([0, 1, 2, 98].map(|failures| retry.delay(failures, None).as_secs()), [1, 2, 4, 60]);
        assert_eq!(retry.delay(0, Some(Duration::from_secs(7))).as_secs(), 7);
        assert_eq!(retry.delay(0, Some(Duration::MAX)), LONGEST_WAIT);
    }

    #[test]
    fn retry_after_is_read_as_seconds_or_as_a_date() {
        let now = "2015-10-21T07:28:00Z".parse().unwrap();
        let seconds = |value: &str| {
            let headers = HeaderMap::from_iter([(RETRY_AFTER, value.parse().unwrap())]);
            retry_after(&headers, now).map(|delay| delay.as_secs())
        };
        assert_eq!(seconds("12"), Some(12));
        assert_eq!(seconds("Wed, 21 Oct 2015 07:28:30 GMT"), Some(30));
        assert_eq!(seconds("Wed, 21 Oct 2015 07:00:00 GMT"), Some(0));
        assert_eq!(seconds("soon"), None);
    }
}
