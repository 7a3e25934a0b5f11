use std::{error::Error, fmt, ops::Deref};

use axum_core::{
    body::Body,
    extract::FromRequestParts,
    response::{IntoResponse, Response},
};
use http::{StatusCode, request::Parts};
use sent_webhook::{
    Delivery, Event, Rejection, RejectionKind,
    receiver::{Reply, extract},
};

/// A verified event, as a handler's argument. The [crate](crate) has an example.
///
/// It derefs to [`Event`], and leaves the body for a later extractor. The route needs a
/// [`SentWebhookLayer`](crate::SentWebhookLayer). With the `testing` feature, one can be made
/// `From` a `Sample`, to call a handler directly.
#[derive(Clone, Debug)]
pub struct SentEvent(Delivery, Event);

impl SentEvent {
    /// The request that brought the event: its bytes, ids and namespace.
    pub fn delivery(&self) -> &Delivery {
        &self.0
    }
}

impl Deref for SentEvent {
    type Target = Event;

    fn deref(&self) -> &Event {
        &self.1
    }
}

impl<S: Sync> FromRequestParts<S> for SentEvent {
    type Rejection = SentEventRejection;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Self::Rejection> {
        let (delivery, event) = extract(parts.extensions.get()).map_err(SentEventRejection)?;
        Ok(Self(delivery, event))
    }
}

#[cfg(feature = "testing")]
impl From<sent_webhook::testing::Sample> for SentEvent {
    fn from(sample: sent_webhook::testing::Sample) -> Self {
        Self(sample.delivery(), sample.event())
    }
}

/// Why there is no [`SentEvent`]: the layer did not run, or the body is no JSON object.
///
/// ```
/// use axum::http::StatusCode;
/// use sent_webhook_axum::{SentEvent, SentEventRejection};
///
/// async fn on_event(event: Result<SentEvent, SentEventRejection>) -> StatusCode {
///     event.map_or_else(|rejection| rejection.status(), |_| StatusCode::OK)
/// }
/// # let _: axum::routing::MethodRouter = axum::routing::post(on_event);
/// ```
#[derive(Clone, Debug)]
pub struct SentEventRejection(Rejection);

impl SentEventRejection {
    /// The cause, to match on.
    pub fn kind(&self) -> RejectionKind {
        self.0.kind()
    }

    /// The status of the answer.
    pub fn status(&self) -> StatusCode {
        self.kind().status()
    }
}

impl IntoResponse for SentEventRejection {
    fn into_response(self) -> Response {
        Reply::from(self.0).into_response().map(Body::from)
    }
}

impl fmt::Display for SentEventRejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Error for SentEventRejection {}
