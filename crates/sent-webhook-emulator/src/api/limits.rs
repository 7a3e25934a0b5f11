//! Sent's rate limits. Their clock is not compressed.

use std::time::{Duration, Instant};

use super::answer::Refusal;

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct RequestCounts {
    any: Window,
    rotations: Window,
    tests: Window,
}

impl RequestCounts {
    pub(super) fn count_any(&mut self) -> Result<(), Refusal> {
        self.any.count(10_000)
    }

    pub(super) fn count_rotation(&mut self) -> Result<(), Refusal> {
        self.rotations.count(10)
    }

    pub(super) fn count_test(&mut self) -> Result<(), Refusal> {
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
    fn count(&mut self, limit: u32) -> Result<(), Refusal> {
        if self.started.is_some_and(|at| at.elapsed() >= MINUTE) {
            *self = Self::default();
        }
        let started = *self.started.get_or_insert_with(Instant::now);
        if self.requests == limit {
            let message = format!("Too many requests: the limit is {limit} a minute");
            let wait = MINUTE.saturating_sub(started.elapsed());
            return Err(Refusal::too_many(message, wait));
        }
        self.requests += 1;
        Ok(())
    }
}
