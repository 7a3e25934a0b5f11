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
    /// The handler answered with a 2xx.
    Handled,
    /// The handler answered with another status, so a retry will run it again.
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

/// The answer to a request that no handler sees: a refusal, or a duplicate's 200.
///
/// [`Receiver`](super::Receiver) has an example.
#[derive(Clone, Debug)]
pub struct Reply(Outcome);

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
            _ => StatusCode::OK,
        }
    }

    /// The response: a JSON body, with the [`Outcome`] in its extensions.
    pub fn into_response(self) -> Response<Bytes> {
        let mut response = Response::new(Bytes::from_static(br#"{"status":"duplicate"}"#));
        *response.status_mut() = self.status();
        let json = HeaderValue::from_static("application/json");
        response.headers_mut().insert(CONTENT_TYPE, json);
        if let Outcome::Rejected(rejection) = &self.0 {
            let kind = rejection.kind();
            let message = serde_json::Value::from(rejection.to_string());
            let body = format!(r#"{{"error":"{}","message":{message}}}"#, kind.code());
            *response.body_mut() = body.into();
            if kind == RejectionKind::InProgress || kind.status() == StatusCode::SERVICE_UNAVAILABLE
            {
                let seconds = HeaderValue::from_static("5");
                response.headers_mut().insert(RETRY_AFTER, seconds);
            }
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
