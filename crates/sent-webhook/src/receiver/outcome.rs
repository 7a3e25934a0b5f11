use bytes::Bytes;
use http::{
    HeaderValue, Response, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER},
};

use crate::{Rejection, RejectionKind};

/// What became of a request. Adapters put it in the response's extensions, for metrics and for
/// replies of your own.
///
/// ```
/// use sent_webhook::Outcome;
///
/// fn metric_label<B>(response: &http::Response<B>) -> &'static str {
///     response.extensions().get::<Outcome>().map_or("not_a_webhook", Outcome::code)
/// }
/// # assert_eq!(metric_label(&http::Response::new(())), "not_a_webhook");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// The handler answered with a 2xx, or the endpoint stored the event.
    Handled,
    /// The handler answered with another status, or the endpoint could not store the event.
    Failed,
    /// The event was handled before, and the handler did not run.
    Duplicate,
    /// The request was refused, and the handler did not run.
    Rejected(Rejection),
}

impl Outcome {
    /// `handled`, `failed`, `duplicate`, or the rejection's [code](RejectionKind::code).
    pub fn code(&self) -> &'static str {
        match self {
            Self::Handled => "handled",
            Self::Failed => "failed",
            Self::Duplicate => "duplicate",
            Self::Rejected(rejection) => rejection.kind().code(),
        }
    }
}

/// The answer to a request that no handler sees: a refusal, a duplicate's 200, or an
/// [`Endpoint`](super::Endpoint)'s.
///
/// [`Receiver`](super::Receiver) has an example.
#[derive(Clone, Debug)]
pub struct Reply(pub(super) Outcome);

impl Reply {
    pub(super) fn duplicate() -> Self {
        Self(Outcome::Duplicate)
    }

    /// Why the handler does not run.
    pub fn outcome(&self) -> &Outcome {
        &self.0
    }

    /// The response's status.
    pub fn status(&self) -> StatusCode {
        match &self.0 {
            Outcome::Rejected(rejection) => rejection.kind().status(),
            Outcome::Failed => StatusCode::SERVICE_UNAVAILABLE,
            Outcome::Handled | Outcome::Duplicate => StatusCode::OK,
        }
    }

    /// The response: a JSON body, with the [`Outcome`] in its extensions.
    pub fn into_response(self) -> Response<Bytes> {
        let error = |kind: RejectionKind, message: String| {
            let message = serde_json::Value::from(message);
            Bytes::from(format!(
                r#"{{"error":"{}","message":{message}}}"#,
                kind.code()
            ))
        };
        let mut response = Response::new(match &self.0 {
            Outcome::Handled => Bytes::from_static(br#"{"status":"stored"}"#),
            Outcome::Duplicate => Bytes::from_static(br#"{"status":"duplicate"}"#),
            Outcome::Failed => error(
                RejectionKind::StoreUnavailable,
                "The receiver could not store the event.".to_owned(),
            ),
            Outcome::Rejected(rejection) => error(rejection.kind(), rejection.to_string()),
        });
        *response.status_mut() = self.status();
        let json = HeaderValue::from_static("application/json");
        response.headers_mut().insert(CONTENT_TYPE, json);
        if let StatusCode::CONFLICT | StatusCode::SERVICE_UNAVAILABLE = self.status() {
            response
                .headers_mut()
                .insert(RETRY_AFTER, HeaderValue::from_static("5"));
        }
        response.extensions_mut().insert(self.0);
        response
    }
}

impl From<Rejection> for Reply {
    fn from(rejection: Rejection) -> Self {
        Self(Outcome::Rejected(rejection))
    }
}
