//! Answers and errors, in Sent's envelope.

use std::{fmt, time::Duration};

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use http::{HeaderValue, StatusCode, header::RETRY_AFTER};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::limits::TooMany;

const REQUEST_ID: &str = "x-request-id";
const ERROR_CATALOGUE: &str = "https://docs.sent.dm/reference/api/error-catalog";

/// A time as the API writes it.
pub(super) fn time(time: Timestamp) -> String {
    time.strftime("%Y-%m-%dT%H:%M:%S+00:00").to_string()
}

pub(super) struct Answer(pub(super) http::Response<Bytes>);

impl Answer {
    pub(super) fn ok(data: Value) -> Self {
        Self::new(StatusCode::OK, data)
    }

    pub(super) fn new(status: StatusCode, data: Value) -> Self {
        Self::envelope(status, data, Value::Null)
    }

    pub(super) fn empty() -> Self {
        Self::with_body(StatusCode::NO_CONTENT, &request_id(), Bytes::new())
    }

    fn envelope(status: StatusCode, data: Value, error: Value) -> Self {
        let request_id = request_id();
        let mut body = json!({
            "success": status.is_success(),
            "data": null,
            "error": error,
            "meta": { "request_id": request_id, "timestamp": time(Timestamp::now()), "version": "v3" },
        });
        body["data"] = data;
        Self::with_body(status, &request_id, body.to_string().into())
            .header("content-type", "application/json")
    }

    fn with_body(status: StatusCode, request_id: &str, body: Bytes) -> Self {
        let mut response = http::Response::new(body);
        *response.status_mut() = status;
        Self(response).header(REQUEST_ID, request_id)
    }

    /// Says that nothing was really done.
    pub(super) fn sandboxed(self) -> Self {
        self.header("x-sandbox", "true")
    }

    pub(super) fn replayed(mut self) -> Self {
        let headers = self.0.headers_mut();
        if let Some(original) = headers.remove(REQUEST_ID) {
            headers.insert("x-original-request-id", original);
        }
        self.header(REQUEST_ID, &request_id())
            .header("idempotent-replayed", "true")
    }

    fn header(mut self, name: &'static str, value: &str) -> Self {
        if let Ok(value) = HeaderValue::from_str(value) {
            self.0.headers_mut().insert(name, value);
        }
        self
    }
}

fn request_id() -> String {
    let random: String = std::iter::repeat_with(fastrand::alphanumeric)
        .take(10)
        .collect();
    format!("req_{random}")
}

impl IntoResponse for Answer {
    fn into_response(self) -> Response {
        self.0.map(Body::from)
    }
}

/// What is wrong with one field of a request.
struct Detail {
    field: &'static str,
    problem: String,
}

pub(super) struct Refusal {
    status: StatusCode,
    code: String,
    message: String,
    details: Vec<Detail>,
    retry_after: Option<Duration>,
}

/// The kinds of a 400.
#[derive(Clone, Copy)]
pub(super) enum Invalid {
    General,
    PhoneNumber,
    Uuid,
    Missing,
    NotAChoice,
    IdempotencyKey,
    Parameter,
}

impl Invalid {
    fn code(self) -> &'static str {
        match self {
            Self::General => "VALIDATION_001",
            Self::PhoneNumber => "VALIDATION_002",
            Self::Uuid => "VALIDATION_003",
            Self::Missing => "VALIDATION_004",
            Self::NotAChoice => "VALIDATION_006",
            Self::IdempotencyKey => "VALIDATION_007",
            Self::Parameter => "VALIDATION_008",
        }
    }

    pub(super) fn refusal(self, field: &'static str, problem: impl fmt::Display) -> Refusal {
        let message = "The request is not valid";
        Refusal::new(StatusCode::BAD_REQUEST, self.code(), message).and(field, problem)
    }

    /// Refuses the request unless `is_valid`.
    pub(super) fn unless(
        self,
        is_valid: bool,
        field: &'static str,
        problem: &str,
    ) -> Result<(), Refusal> {
        if is_valid {
            Ok(())
        } else {
            Err(self.refusal(field, problem))
        }
    }
}

impl Refusal {
    pub(super) fn new(status: StatusCode, code: &str, message: impl fmt::Display) -> Self {
        Self {
            status,
            code: code.to_owned(),
            message: message.to_string(),
            details: Vec::new(),
            retry_after: None,
        }
    }

    pub(super) fn too_many(message: impl fmt::Display, retry_after: Duration) -> Self {
        Self {
            retry_after: Some(retry_after),
            ..Self::new(StatusCode::TOO_MANY_REQUESTS, "BUSINESS_002", message)
        }
    }

    pub(super) fn internal(error: impl fmt::Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "EMULATOR_003", error)
    }

    pub(super) fn not_emulated(what: &str) -> Self {
        let message = format!(
            "This is sent-webhook's emulator, which does not implement {what}. It serves /v3/messages, \
             /v3/webhooks and POST /emulator/inbound."
        );
        Self::new(StatusCode::NOT_IMPLEMENTED, "EMULATOR_001", message)
    }

    /// Names a field that is wrong.
    pub(super) fn and(mut self, field: &'static str, problem: impl fmt::Display) -> Self {
        let problem = problem.to_string();
        self.details.push(Detail { field, problem });
        self
    }

    pub(super) fn status(&self) -> StatusCode {
        self.status
    }
}

impl From<TooMany> for Refusal {
    fn from(TooMany { limit, wait }: TooMany) -> Self {
        Self::too_many(
            format!("Too many requests: the limit is {limit} a minute"),
            wait,
        )
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        for detail in &self.details {
            write!(f, "; {}: {}", detail.field, detail.problem)?;
        }
        Ok(())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut details = Value::Null;
        for detail in self.details {
            details[detail.field] = json!([detail.problem]);
        }
        let error = json!({
            "code": self.code,
            "message": self.message,
            "details": details,
            "doc_url": ERROR_CATALOGUE,
        });
        let mut answer = Answer::envelope(self.status, Value::Null, error);
        if let Some(wait) = self.retry_after {
            let seconds = wait.as_secs_f64().ceil() as u64;
            answer.0.headers_mut().insert(RETRY_AFTER, seconds.into());
        }
        answer.into_response()
    }
}
