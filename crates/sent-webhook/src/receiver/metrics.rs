//! The metrics of requests. Every label comes from a closed set, never from a payload.
//!
//! Each metric is looked up when it is used. An exporter can drop one that has been idle, and a
//! handle that was kept would then count into nothing.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use metrics::{Unit, counter, describe_counter, describe_histogram, histogram};

use super::Outcome;
use crate::{Delivery, Payload, RejectionKind};

const REQUESTS: &str = "sent_webhook_requests_total";
const DURATION: &str = "sent_webhook_request_duration_seconds";
const SECRETS: &str = "sent_webhook_secret_matches_total";
const EVENTS: &str = "sent_webhook_events_total";
const UNCHECKED: &str = "sent_webhook_unchecked_requests_total";
const VOICE: &str = "sent_webhook_voice_questions_total";

const POSITIONS: [&str; 4] = ["0", "1", "2", "3+"];

const REFRESH_INTERVAL: Duration = Duration::from_secs(1);

/// Keeps a set of counters at zero or more, since Prometheus would not see the first increase of
/// one that is absent. The recorder may come after this is made, and may drop idle counters.
pub(crate) struct Meter {
    register: fn(),
    refreshed_at: Mutex<Option<Instant>>,
}

impl Default for Meter {
    fn default() -> Self {
        Self::new(register_requests)
    }
}

impl Meter {
    pub(crate) fn for_voice() -> Self {
        Self::new(register_voice)
    }

    fn new(register: fn()) -> Self {
        register();
        let refreshed_at = Mutex::new(None);
        Self {
            register,
            refreshed_at,
        }
    }

    fn refresh(&self, now: Instant) {
        // Whoever has the lock is seeing to it.
        if let Ok(mut refreshed_at) = self.refreshed_at.try_lock()
            && refreshed_at.is_none_or(|at| now - at >= REFRESH_INTERVAL)
        {
            *refreshed_at = Some(now);
            (self.register)();
        }
    }

    pub(super) fn start(&self) -> Measurement {
        let started = Instant::now();
        self.refresh(started);
        Measurement { started }
    }

    pub(crate) fn count_question(&self, outcome: &'static str) {
        self.refresh(Instant::now());
        counter!(VOICE, "outcome" => outcome).increment(1);
    }
}

fn refusals() -> impl Iterator<Item = &'static str> {
    RejectionKind::ALL.iter().map(|kind| kind.code())
}

fn register_requests() {
    describe_counter!(REQUESTS, "Webhook requests, by outcome");
    describe_histogram!(
        DURATION,
        Unit::Seconds,
        "How long a webhook request took to answer"
    );
    describe_counter!(
        SECRETS,
        "Verified requests, by the position of the secret that matched"
    );
    describe_counter!(EVENTS, "Events that were handled or stored, by family");
    describe_counter!(
        UNCHECKED,
        "Requests that were handled while the dedupe store failed"
    );
    for outcome in refusals().chain(["handled", "duplicate", "failed", "abandoned"]) {
        counter!(REQUESTS, "outcome" => outcome).increment(0);
    }
    for position in POSITIONS {
        counter!(SECRETS, "index" => position).increment(0);
    }
    for &family in Payload::FAMILIES {
        counter!(EVENTS, "family" => family).increment(0);
    }
    counter!(UNCHECKED).increment(0);
    let _registered = histogram!(DURATION);
}

fn register_voice() {
    describe_counter!(VOICE, "Voice questions, by outcome");
    for outcome in refusals().chain(["handled", "failed"]) {
        counter!(VOICE, "outcome" => outcome).increment(0);
    }
}

pub(super) struct Measurement {
    started: Instant,
}

impl Measurement {
    /// A request with no outcome was abandoned.
    pub(super) fn end(&self, delivery: Option<&Delivery>, outcome: Option<&Outcome>) {
        counter!(REQUESTS, "outcome" => outcome.map_or("abandoned", Outcome::code)).increment(1);
        histogram!(DURATION).record(self.started.elapsed());
        let Some(delivery) = delivery else {
            return;
        };
        let position = POSITIONS[delivery.secret_index().min(POSITIONS.len() - 1)];
        counter!(SECRETS, "index" => position).increment(1);
        if outcome == Some(&Outcome::Handled) {
            let family = delivery
                .event()
                .map_or("unknown", |event| event.payload().family());
            counter!(EVENTS, "family" => family).increment(1);
        }
        if delivery.store_failed() {
            counter!(UNCHECKED).increment(1);
        }
    }
}
