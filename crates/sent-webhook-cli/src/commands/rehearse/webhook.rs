//! A webhook as Sent sees it, by the emulator's rules for retries and disabling.

use std::{cell::Cell, time::Duration};

use sent_webhook::{Signer, WebhookVersion};
use sent_webhook_emulator::internal::{DEFAULT_RETRY_COUNT, Health, waits};

pub(super) struct Webhook {
    pub(super) version: WebhookVersion,
    pub(super) signer: Signer,
    health: Cell<Health>,
    is_disabled: Cell<bool>,
}

impl Webhook {
    pub(super) fn new(signer: Signer, version: WebhookVersion) -> Self {
        Self {
            version,
            signer: signer.version(version),
            health: Cell::default(),
            is_disabled: Cell::default(),
        }
    }

    pub(super) fn retries(&self) -> impl Iterator<Item = Duration> + use<> {
        waits(self.version, DEFAULT_RETRY_COUNT)
    }

    pub(super) fn record_attempt(&self, succeeded: bool) {
        let mut health = self.health.get();
        if health.record_attempt(self.version, succeeded) {
            self.is_disabled.set(true);
        }
        self.health.set(health);
    }

    pub(super) fn record_exhausted(&self) {
        let mut health = self.health.get();
        health.record_exhausted();
        self.health.set(health);
    }

    /// Whether an event has run out of retries, with no success since.
    pub(super) fn is_exhausted(&self) -> bool {
        self.health.get().is_exhausted()
    }

    pub(super) fn is_disabled(&self) -> bool {
        self.is_disabled.get()
    }
}
