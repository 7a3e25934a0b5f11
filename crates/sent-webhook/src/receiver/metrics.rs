//! The metrics of requests. Every label comes from a closed set, never from a payload.

use std::{
    sync::{Arc, OnceLock},
    time::Instant,
};

use metrics::{Counter, Histogram, Unit, counter, describe_counter, describe_histogram, histogram};

use super::Outcome;
use crate::{Delivery, Payload, RejectionKind};

const REQUESTS: &str = "sent_webhook_requests_total";
const DURATION: &str = "sent_webhook_request_duration_seconds";
const SECRETS: &str = "sent_webhook_secret_matches_total";
const EVENTS: &str = "sent_webhook_events_total";
const STORE_FAILURES: &str = "sent_webhook_unchecked_requests_total";

/// Looking a metric up costs more than the rest of its use, so a receiver does it once. That is on
/// its first request, by when the application has installed its recorder.
pub(super) struct Meter(OnceLock<Arc<Handles>>);

impl Default for Meter {
    fn default() -> Self {
        // If there is a recorder already, the counters start at zero and their first increase shows.
        drop(Handles::register());
        Self(OnceLock::new())
    }
}

impl Meter {
    pub(super) fn start(&self) -> Measurement {
        let handles = Arc::clone(self.0.get_or_init(|| Arc::new(Handles::register())));
        Measurement {
            handles,
            started: Instant::now(),
        }
    }
}

struct Handles {
    requests: Labelled,
    duration: Histogram,
    secrets: Labelled,
    events: Labelled,
    unchecked: Counter,
}

/// A counter for each value of one label.
struct Labelled(Vec<(&'static str, Counter)>);

impl Labelled {
    fn new(
        name: &'static str,
        label: &'static str,
        values: impl IntoIterator<Item = &'static str>,
    ) -> Self {
        Self(
            values
                .into_iter()
                .map(|value| (value, counter!(name, label => value)))
                .collect(),
        )
    }

    fn increment(&self, value: &str) {
        if let Some((_, counter)) = self.0.iter().find(|(own, _)| *own == value) {
            counter.increment(1);
        }
    }
}

const POSITIONS: [&str; 4] = ["0", "1", "2", "3+"];

impl Handles {
    fn register() -> Self {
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
            STORE_FAILURES,
            "Requests that were handled while the dedupe store failed"
        );
        let refusals = RejectionKind::ALL.iter().map(|kind| kind.code());
        let outcomes = ["handled", "duplicate", "failed", "abandoned"]
            .into_iter()
            .chain(refusals);
        Self {
            requests: Labelled::new(REQUESTS, "outcome", outcomes),
            duration: histogram!(DURATION),
            secrets: Labelled::new(SECRETS, "index", POSITIONS),
            events: Labelled::new(EVENTS, "family", Payload::FAMILIES.iter().copied()),
            unchecked: counter!(STORE_FAILURES),
        }
    }
}

pub(super) struct Measurement {
    handles: Arc<Handles>,
    started: Instant,
}

impl Measurement {
    /// A request with no outcome was abandoned.
    pub(super) fn end(&self, delivery: Option<&Delivery>, outcome: Option<&Outcome>) {
        let handles = &*self.handles;
        handles
            .requests
            .increment(outcome.map_or("abandoned", Outcome::code));
        handles.duration.record(self.started.elapsed());
        let Some(delivery) = delivery else { return };
        handles
            .secrets
            .increment(POSITIONS[delivery.secret_index().min(POSITIONS.len() - 1)]);
        if outcome == Some(&Outcome::Handled) {
            handles.events.increment(
                delivery
                    .event()
                    .map_or("unknown", |event| event.payload().family()),
            );
        }
        if delivery.store_failed() {
            handles.unchecked.increment(1);
        }
    }
}
