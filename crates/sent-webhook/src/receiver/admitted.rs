use std::fmt;

use http::StatusCode;

use super::{Outcome, claim::ClaimGuard, trace::Trace};
use crate::{Delivery, Event, Rejection, RejectionKind, dedupe::Settlement, event::InvalidJson};

/// A verified delivery that the handler should now run on.
///
/// Dropping it without [`finish`](Self::finish) releases its claim, so that Sent's retry is
/// handled. [`Receiver`](super::Receiver) has an example.
#[must_use = "dropping this releases the claim: call `finish` with the handler's status"]
pub struct Admitted {
    delivery: Delivery,
    claim: Option<ClaimGuard>,
    trace: Trace,
}

impl Admitted {
    pub(super) fn new(delivery: Delivery, claim: Option<ClaimGuard>, trace: Trace) -> Self {
        Self {
            delivery,
            claim,
            trace,
        }
    }

    /// The delivery.
    pub fn delivery(&self) -> &Delivery {
        &self.delivery
    }

    /// Completes the claim if the handler answered with a 2xx, and releases it otherwise.
    ///
    /// Await it before sending the answer. It cannot fail: a store that does is logged, and the
    /// handler's answer stands.
    pub fn finish(mut self, status: StatusCode) -> impl Future<Output = Outcome> + Send {
        let (settlement, outcome) = match self.delivery.parsed() {
            _ if status.is_success() => (Settlement::Complete, Outcome::Handled),
            Some(Err(error)) if status == RejectionKind::InvalidJson.status() => {
                (Settlement::Release, Outcome::Rejected(invalid_json(error)))
            }
            _ => (Settlement::Release, Outcome::Failed),
        };
        if let Some(claim) = &mut self.claim {
            claim.decide(settlement);
        }
        self.trace.end(Some(&self.delivery), &outcome, status);
        let mut claim = self.claim.take();
        async move {
            if let Some(claim) = &mut claim {
                claim.settle().await;
            }
            outcome
        }
    }
}

impl fmt::Debug for Admitted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Admitted").field(&self.delivery).finish()
    }
}

/// What a framework's extractor gives a handler, from the delivery in the request's extensions.
///
/// ```
/// use sent_webhook::{RejectionKind, receiver::extract};
///
/// let request = http::Request::new(());
/// let rejection = extract(request.extensions().get()).unwrap_err();
/// assert_eq!(rejection.kind(), RejectionKind::LayerMissing);
/// ```
///
/// # Errors
///
/// There is no delivery, or its body is no JSON object.
pub fn extract(delivery: Option<&Delivery>) -> Result<(Delivery, Event), Rejection> {
    let Some(delivery) = delivery else {
        let rejection = Rejection::new(
            RejectionKind::LayerMissing,
            "This route takes a SentEvent but nothing verified the request: add \
             SentWebhookLayer (tower, axum) or SentWebhook (actix-web) to it, and check any \
             only_path.",
        );
        let kind = rejection.kind();
        tracing::error!(
            outcome = kind.code(),
            status = kind.status().as_u16(),
            "{rejection}"
        );
        return Err(rejection);
    };
    let event = delivery.event().map_err(|error| invalid_json(&error))?;
    Ok((delivery.clone(), event.clone()))
}

pub(crate) fn invalid_json(error: &InvalidJson) -> Rejection {
    let message = format!("The signature is good, but {error}.");
    Rejection::new(RejectionKind::InvalidJson, message)
}
