//! Sent's rate limits. Their clock is not compressed.

use std::time::{Duration, Instant};

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct RequestCounts {
    any: Window,
    rotations: Window,
    tests: Window,
}

pub(crate) struct TooMany {
    /// Requests a minute.
    pub(crate) limit: u32,
    pub(crate) wait: Duration,
}

impl RequestCounts {
    pub(crate) fn count_any(&mut self) -> Result<(), TooMany> {
        self.any.count(10_000)
    }

    pub(crate) fn count_rotation(&mut self) -> Result<(), TooMany> {
        self.rotations.count(10)
    }

    pub(crate) fn count_test(&mut self) -> Result<(), TooMany> {
        self.tests.count(10)
    }
}

/// A minute, from its first request.
#[derive(Default)]
struct Window {
    started: Option<Instant>,
    requests: u32,
}

impl Window {
    fn count(&mut self, limit: u32) -> Result<(), TooMany> {
        if self.started.is_some_and(|at| at.elapsed() >= MINUTE) {
            *self = Self::default();
        }
        let started = *self.started.get_or_insert_with(Instant::now);
        if self.requests == limit {
            let wait = MINUTE.saturating_sub(started.elapsed());
            return Err(TooMany { limit, wait });
        }
        self.requests += 1;
        Ok(())
    }
}
