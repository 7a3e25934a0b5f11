//! Logs and counts each request.

use std::sync::Arc;

use http::StatusCode;

#[cfg(feature = "metrics")]
use super::metrics::{Measurement, Meter};
use super::{Outcome, Reply};
use crate::Delivery;

/// Starts the traces of one receiver's requests.
#[derive(Default)]
pub(super) struct Tracer {
    #[cfg(feature = "metrics")]
    meter: Meter,
}

impl Tracer {
    pub(super) fn start(&self) -> Trace {
        Trace {
            ended: false,
            tenant: None,
            #[cfg(feature = "metrics")]
            measurement: self.meter.start(),
        }
    }
}

/// Leaves one `tracing` event for a request, even one that is dropped.
pub(super) struct Trace {
    ended: bool,
    /// The namespace of the tenant that the request is for, even if it is then refused.
    pub(super) tenant: Option<Arc<str>>,
    #[cfg(feature = "metrics")]
    measurement: Measurement,
}

impl Trace {
    pub(super) fn reply(&mut self, delivery: Option<&Delivery>, reply: Reply) -> Reply {
        self.end(delivery, reply.outcome(), reply.status());
        reply
    }

    pub(super) fn end(
        &mut self,
        delivery: Option<&Delivery>,
        outcome: &Outcome,
        status: StatusCode,
    ) {
        self.ended = true;
        #[cfg(feature = "metrics")]
        self.measurement.end(delivery, Some(outcome));
        let namespace = delivery.map(Delivery::namespace).or(self.tenant.as_deref());
        macro_rules! log {
            ($level:ident, $($message:tt)*) => {
                tracing::$level!(
                    outcome = outcome.code(),
                    status = status.as_u16(),
                    event = delivery.and_then(|d| Some(d.event().ok()?.name())),
                    event_id = delivery.and_then(Delivery::event_id),
                    // With no id, this is what joins the request to its job.
                    event_key = delivery
                        .filter(|d| d.event_id().is_none())
                        .map(|d| tracing::field::display(d.keys().event())),
                    namespace = namespace.filter(|n| !n.is_empty()),
                    store_failed = delivery.is_some_and(Delivery::store_failed).then_some(true),
                    $($message)*
                )
            };
        }
        match outcome {
            Outcome::Handled => log!(info, "handled a delivery"),
            Outcome::Duplicate => log!(info, "dropped a duplicate"),
            Outcome::Failed => log!(warn, "the handler did not accept a delivery"),
            Outcome::Rejected(rejection) => log!(warn, "{rejection}"),
        }
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        if !self.ended {
            #[cfg(feature = "metrics")]
            self.measurement.end(None, None);
            tracing::warn!(
                outcome = "abandoned",
                "a request ended with no answer: the client left, or the handler panicked, \
                 failed or timed out"
            );
        }
    }
}
