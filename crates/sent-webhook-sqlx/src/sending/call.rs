//! One call to Sent, and what its answer means.

use std::time::Duration;

use http::{Method, StatusCode, header::CONTENT_TYPE};
use reqwest::RequestBuilder;
use sent_webhook::{Event, internal::usual_spelling, ledger::PhoneNumber};
use serde_json::Value;

use crate::{
    api::{
        http::{Answer, cause},
        message::{Reading, message_path, reading},
        transport::Transport,
    },
    model::{Request, SendReason},
};

const MAX_ANSWER_BYTES: usize = 1024 * 1024;

pub(super) struct Response {
    pub(super) meaning: Meaning,
    /// For the log and the job's error. Sent's own words are left out, since they can quote the message.
    pub(super) summary: String,
}

#[derive(Debug)]
pub(super) enum Meaning {
    Accepted {
        message_id: String,
    },
    /// The event for a message's status, if a webhook reports that status.
    Read(Option<Event>),
    /// The same request would be refused again.
    Refused(SendReason),
    /// Something else was sent under the idempotency key.
    KeyConflict,
    KeyRefused,
    /// The key is known, and may not act as this profile.
    Forbidden,
    RateLimited(Option<Duration>),
    /// Sent has certainly not accepted this call.
    Failed,
    /// It may have.
    Unanswered,
}

impl Meaning {
    /// The label of the metric.
    pub(super) fn as_str(&self) -> &'static str {
        match self {
            Self::Accepted { .. } => "accepted",
            Self::Read(_) => "read",
            Self::Refused(_) | Self::KeyConflict => "refused",
            Self::KeyRefused | Self::Forbidden => "key_refused",
            Self::RateLimited(_) => "rate_limited",
            Self::Failed => "failed",
            Self::Unanswered => "unanswered",
        }
    }
}

impl Response {
    pub(super) fn not_made(why: &str) -> Self {
        Self {
            meaning: Meaning::Failed,
            summary: why.to_owned(),
        }
    }
}

pub(super) async fn send(transport: &Transport, request: &Request, to: &PhoneNumber) -> Response {
    let call = transport
        .request(Method::POST, "/messages")
        .header("idempotency-key", &request.idempotency_key)
        .header(CONTENT_TYPE, "application/json")
        .body(request.body.clone());
    make(call, |data| acceptance(data, to)).await
}

pub(super) async fn read(transport: &Transport, message_id: &str) -> Response {
    let Some(path) = message_path(message_id) else {
        return Response::not_made("the message's id cannot be looked up");
    };
    let status = |data: &Value| match reading(message_id, data)? {
        Reading::Status(event) => Some(Meaning::Read(Some(event))),
        Reading::NoStatus | Reading::NotFound => Some(Meaning::Read(None)),
    };
    make(transport.request(Method::GET, &path), status).await
}

/// `success` reads the `data` of a 2xx.
async fn make(call: RequestBuilder, success: impl Fn(&Value) -> Option<Meaning>) -> Response {
    let answer = match Answer::to(call, MAX_ANSWER_BYTES).await {
        Ok(answer) => answer,
        Err(error) => {
            return Response {
                meaning: if error.is_connect() {
                    Meaning::Failed
                } else {
                    Meaning::Unanswered
                },
                summary: format!("no answer from Sent: {}", cause(&error)),
            };
        }
    };
    let body: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
    let code = body["error"]["code"].as_str().filter(|code| is_word(code));
    let request_id = answer
        .headers
        .get("x-request-id")
        .and_then(|id| id.to_str().ok());
    let mut summary = format!("Sent answered {}", answer.status.as_u16());
    if let Some(code) = code {
        summary += &format!(" {code}");
    }
    if let Some(id) = request_id.filter(|id| is_word(id)) {
        summary += &format!(" (request {id})");
    }
    let meaning = match answer.status {
        StatusCode::TOO_MANY_REQUESTS => Meaning::RateLimited(answer.retry_after()),
        status if status.is_success() => success(&body["data"]).unwrap_or(Meaning::Unanswered),
        status => failure(status.as_u16(), code),
    };
    Response { meaning, summary }
}

fn is_word(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    (1..=255).contains(&text.len()) && text.chars().all(is_plain)
}

/// Sent may replay the first answer under a key without comparing the requests.
fn acceptance(data: &Value, to: &PhoneNumber) -> Option<Meaning> {
    let recipient = &data["recipients"][0];
    let id = recipient["message_id"].as_str().filter(|id| is_word(id))?;
    let number = recipient["to"].as_str().and_then(PhoneNumber::from_payload);
    if number.is_some_and(|number| usual_spelling(&number) != usual_spelling(to)) {
        return Some(Meaning::KeyConflict);
    }
    Some(Meaning::Accepted {
        message_id: id.to_owned(),
    })
}

fn failure(status: u16, code: Option<&str>) -> Meaning {
    let is_about_the_message =
        code.is_some_and(|code| code.starts_with("BUSINESS_") || code.starts_with("VALIDATION_"));
    match (status, code) {
        (_, Some("CONFLICT_005")) => Meaning::KeyConflict,
        (401, _) => Meaning::KeyRefused,
        (403, _) if !is_about_the_message => Meaning::Forbidden,
        (409, _) if !is_about_the_message => Meaning::Unanswered,
        (408, _) => Meaning::Unanswered,
        (400 | 413 | 422, _) | (400..500, Some(_)) => Meaning::Refused(SendReason::of_code(
            code.map(str::to_owned),
            SendReason::Refused,
        )),
        // With no code of Sent's, it is most likely a proxy's answer, or the base URL is wrong.
        (300..500, _) | (503, Some(_)) => Meaning::Failed,
        _ => Meaning::Unanswered,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_failure_says_whether_the_message_may_have_left() {
        for (status, code, expected) in [
            (400, None, "Refused(Refused(None))"),
            (
                404,
                Some("RESOURCE_002"),
                r#"Refused(Refused(Some("RESOURCE_002")))"#,
            ),
            (
                403,
                Some("BUSINESS_011"),
                r#"Refused(Refused(Some("BUSINESS_011")))"#,
            ),
            (422, Some("BUSINESS_003"), "Refused(Balance)"),
            (422, Some("BUSINESS_004"), "Refused(OptedOut)"),
            (422, Some("CONFLICT_005"), "KeyConflict"),
            (409, Some("CONFLICT_005"), "KeyConflict"),
            (401, None, "KeyRefused"),
            (403, None, "Forbidden"),
            (307, None, "Failed"),
            (404, None, "Failed"),
            (503, Some("SERVICE_001"), "Failed"),
            (503, None, "Unanswered"),
            (409, Some("CONFLICT_001"), "Unanswered"),
            (500, Some("INTERNAL_001"), "Unanswered"),
            (504, None, "Unanswered"),
        ] {
            assert_eq!(
                format!("{:?}", failure(status, code)),
                expected,
                "{status} {code:?}"
            );
        }
    }

    #[test]
    fn an_answer_for_another_recipient_is_no_acceptance() {
        let to = "+15555550142".parse().unwrap();
        let answer =
            |number: &str| json!({ "recipients": [{ "message_id": "m-1", "to": number }] });
        assert!(matches!(
            acceptance(&answer("+15555550142"), &to),
            Some(Meaning::Accepted { .. })
        ));
        assert!(matches!(
            acceptance(&answer("+15555550177"), &to),
            Some(Meaning::KeyConflict)
        ));
        assert!(acceptance(&json!({ "recipients": [] }), &to).is_none());
    }
}
