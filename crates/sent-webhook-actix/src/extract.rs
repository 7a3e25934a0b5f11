use std::{
    fmt,
    future::{Ready, ready},
    ops::Deref,
};

use actix_web::{
    FromRequest, HttpMessage, HttpRequest, HttpResponse, ResponseError, dev, http::StatusCode,
};
use sent_webhook::{Delivery, Event, Rejection, RejectionKind, receiver::extract};

use crate::convert;

/// A verified event, as a handler's argument. The [crate](crate) has an example.
///
/// It derefs to [`Event`], and leaves the body for a later extractor. The route needs the
/// [`SentWebhook`](crate::SentWebhook) middleware. With the `testing` feature, one can be made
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

impl FromRequest for SentEvent {
    type Error = SentEventRejection;
    type Future = Ready<Result<Self, SentEventRejection>>;

    fn from_request(request: &HttpRequest, _: &mut dev::Payload) -> Self::Future {
        let found = extract(request.extensions().get()).map_err(SentEventRejection);
        ready(found.map(|(delivery, event)| Self(delivery, event)))
    }
}

#[cfg(feature = "testing")]
impl From<sent_webhook::testing::Sample> for SentEvent {
    fn from(sample: sent_webhook::testing::Sample) -> Self {
        Self(sample.delivery(), sample.event())
    }
}

/// Why there is no [`SentEvent`]: the middleware did not run, or the body is no JSON object.
///
/// ```
/// use actix_web::{HttpResponse, ResponseError};
/// use sent_webhook_actix::{SentEvent, SentEventRejection};
///
/// async fn on_event(event: Result<SentEvent, SentEventRejection>) -> HttpResponse {
///     match event {
///         Ok(_) => HttpResponse::Ok().finish(),
///         Err(rejection) => HttpResponse::new(rejection.status_code()),
///     }
/// }
/// # actix_web::web::post().to(on_event);
/// ```
#[derive(Clone, Debug)]
pub struct SentEventRejection(Rejection);

impl SentEventRejection {
    /// The cause, to match on.
    pub fn kind(&self) -> RejectionKind {
        self.0.kind()
    }
}

impl ResponseError for SentEventRejection {
    fn status_code(&self) -> StatusCode {
        convert::actix_status(self.kind().status())
    }

    fn error_response(&self) -> HttpResponse {
        convert::response(self.0.clone().into())
    }
}

impl fmt::Display for SentEventRejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for SentEventRejection {}
