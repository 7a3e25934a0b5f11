//! Answers and errors, in Sent's envelope.

use std::{fmt, time::Duration};

use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER},
};
use jiff::Timestamp;
use serde_json::{Value, json};

const ERROR_CATALOGUE: &str = "https://docs.sent.dm/reference/api/error-catalog";

/// A time as the API writes it.
pub(super) fn time(time: Timestamp) -> String {
    time.strftime("%Y-%m-%dT%H:%M:%S+00:00").to_string()
}

#[derive(Clone)]
pub(super) struct Answer {
    status: StatusCode,
    headers: HeaderMap,
    body: Bytes,
}

impl Answer {
    pub(super) fn ok(data: Value) -> Self {
        Self::new(StatusCode::OK, data)
    }

    pub(super) fn new(status: StatusCode, data: Value) -> Self {
        Self::envelope(status, data, Value::Null)
    }

    pub(super) fn empty() -> Self {
        Self {
            status: StatusCode::NO_CONTENT,
            headers: HeaderMap::new(),
            body: Bytes::new(),
        }
    }

    fn envelope(status: StatusCode, data: Value, error: Value) -> Self {
        let request_id: String = std::iter::repeat_with(fastrand::alphanumeric)
            .take(10)
            .collect();
        let mut body = json!({
            "success": status.is_success(),
            "data": null,
            "error": error,
            "meta": {
                "request_id": format!("req_{request_id}"),
                "timestamp": time(Timestamp::now()),
                "version": "v3",
            },
        });
        body["data"] = data;
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        Self {
            status,
            headers,
            body: body.to_string().into(),
        }
    }

    /// Says that nothing was really done.
    pub(super) fn sandboxed(self) -> Self {
        self.flagged("x-sandbox")
    }

    pub(super) fn replayed(self) -> Self {
        self.flagged("idempotent-replayed")
    }

    fn flagged(mut self, header: &'static str) -> Self {
        self.headers
            .insert(header, HeaderValue::from_static("true"));
        self
    }

    pub(super) fn body_bytes(&self) -> usize {
        self.body.len()
    }
}

impl IntoResponse for Answer {
    fn into_response(self) -> Response {
        (self.status, self.headers, self.body).into_response()
    }
}

/// What is wrong with one field of a request.
struct Detail {
    field: &'static str,
    problem: String,
}

pub(super) struct Refusal {
    status: StatusCode,
    code: &'static str,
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
    pub(super) fn new(status: StatusCode, code: &'static str, message: impl fmt::Display) -> Self {
        Self {
            status,
            code,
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
            answer.headers.insert(RETRY_AFTER, seconds.into());
        }
        answer.into_response()
    }
}
