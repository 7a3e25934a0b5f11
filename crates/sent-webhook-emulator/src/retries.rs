//! Sent's rules for retries and for disabling a webhook, on a compressed clock. `rehearse` plays by them too.

use std::time::{Duration, Instant};

use sent_webhook::WebhookVersion;

/// How many retries a version 1 webhook has, unless it asks for another number.
pub const DEFAULT_RETRY_COUNT: u32 = 3;

/// Version 2 is disabled once it has failed for this long after an event ran out of retries.
pub const V2_GRACE: Duration = Duration::from_secs(60 * 60);

const V1_WAIT_SECONDS: [u64; 5] = [60, 2 * 60, 4 * 60, 8 * 60, 16 * 60];
const V2_WAIT_SECONDS: [u64; 4] = [5, 5 * 60, 30 * 60, 2 * 60 * 60];
const V1_MAX_FAILURES: u32 = 10;

/// Two minutes pass in a second, and no wait is under 100 ms or over 3 s.
pub fn compressed(time: Duration) -> Duration {
    (time / 120).clamp(Duration::from_millis(100), Duration::from_secs(3))
}

/// The wait before each retry. Only version 1 has a `retry_count`.
pub fn waits(version: WebhookVersion, retry_count: u32) -> impl Iterator<Item = Duration> {
    let seconds = if version == WebhookVersion::V1 {
        V1_WAIT_SECONDS.iter().take(retry_count as usize)
    } else {
        V2_WAIT_SECONDS.iter().take(usize::MAX)
    };
    seconds.map(|&seconds| compressed(Duration::from_secs(seconds)))
}

/// How a webhook has fared since its last success.
#[derive(Clone, Copy, Debug, Default)]
pub struct Health {
    failures_in_a_row: u32,
    /// When an event first ran out of retries.
    exhausted_at: Option<Instant>,
}

impl Health {
    /// Returns whether this attempt gets the webhook disabled.
    pub fn record_attempt(&mut self, version: WebhookVersion, succeeded: bool) -> bool {
        if succeeded {
            *self = Self::default();
            return false;
        }
        self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
        if version == WebhookVersion::V1 {
            self.failures_in_a_row >= V1_MAX_FAILURES
        } else {
            let grace = compressed(V2_GRACE);
            self.exhausted_at.is_some_and(|at| at.elapsed() >= grace)
        }
    }

    /// Notes that an event has run out of retries.
    pub fn record_exhausted(&mut self) {
        self.exhausted_at.get_or_insert_with(Instant::now);
    }

    /// Whether an event has run out of retries.
    pub fn is_exhausted(self) -> bool {
        self.exhausted_at.is_some()
    }

    pub(crate) fn failures_in_a_row(self) -> u32 {
        self.failures_in_a_row
    }
}
