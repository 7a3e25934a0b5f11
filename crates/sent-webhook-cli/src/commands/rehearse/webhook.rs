//! Sent's rules for retries and for disabling a webhook, on a compressed clock.

use std::{cell::Cell, time::Duration};

use sent_webhook::{Signer, WebhookVersion};

/// Sent's waits between attempts, in seconds.
const V1_RETRIES: [u64; 3] = [60, 120, 240];
const V2_RETRIES: [u64; 4] = [5, 5 * 60, 30 * 60, 2 * 60 * 60];
const V1_MAX_FAILURES: u32 = 10;
pub(super) const V2_GRACE_SECONDS: u64 = 60 * 60;

/// Two minutes pass in a second, and no wait is longer than 3 s.
pub(super) fn compressed(seconds: u64) -> Duration {
    (Duration::from_secs(seconds) / 120).clamp(Duration::from_millis(100), Duration::from_secs(3))
}

/// A webhook as Sent sees it.
pub(super) struct Webhook {
    pub(super) version: WebhookVersion,
    pub(super) signer: Signer,
    failures_in_a_row: Cell<u32>,
    /// Whether an event has run out of retries, with no success since.
    is_exhausted: Cell<bool>,
    is_disabled: Cell<bool>,
}

impl Webhook {
    pub(super) fn new(signer: Signer, version: WebhookVersion) -> Self {
        Self {
            version,
            signer: signer.version(version),
            failures_in_a_row: Cell::default(),
            is_exhausted: Cell::default(),
            is_disabled: Cell::default(),
        }
    }

    pub(super) fn retries(&self) -> impl Iterator<Item = Duration> + use<> {
        let waits: &[u64] = match self.version {
            WebhookVersion::V1 => &V1_RETRIES,
            _ => &V2_RETRIES,
        };
        waits.iter().copied().map(compressed)
    }

    pub(super) fn record_attempt(&self, succeeded: bool) {
        let failures = if succeeded {
            0
        } else {
            self.failures_in_a_row.get() + 1
        };
        self.failures_in_a_row.set(failures);
        self.is_exhausted.set(self.is_exhausted.get() && !succeeded);
        if self.version == WebhookVersion::V1 && failures >= V1_MAX_FAILURES {
            self.is_disabled.set(true);
        }
    }

    pub(super) fn record_exhausted(&self) {
        self.is_exhausted.set(self.version != WebhookVersion::V1);
    }

    /// Whether another failure in an hour's time would disable it.
    pub(super) fn is_exhausted(&self) -> bool {
        self.is_exhausted.get()
    }

    pub(super) fn disable(&self) {
        self.is_disabled.set(true);
    }

    pub(super) fn is_disabled(&self) -> bool {
        self.is_disabled.get()
    }
}
