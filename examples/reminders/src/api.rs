//! The routes that your own systems call. They share a port with the webhook, so they need a token.

use std::time::Duration;

use axum::{
    Json, Router,
    extract::{Path, Request, State},
    http::{StatusCode, header::AUTHORIZATION},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{delete, post},
};
use sent_webhook::{event::Channel, ledger::PhoneNumber};
use sent_webhook_sqlx::{Error, ErrorKind, Outgoing, SendState, Withdrawal, jiff::Timestamp};
use serde::Deserialize;
use serde_json::json;
use subtle::ConstantTimeEq;

use crate::App;

pub fn router(app: App, token: &str) -> Router {
    Router::new()
        .route("/reminders", post(remind))
        .route("/reminders/{reference}", delete(withdraw))
        .route_layer(middleware::from_fn_with_state(
            format!("Bearer {token}"),
            authorize,
        ))
        .with_state(app)
}

async fn authorize(
    State(expected): State<String>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let given = request.headers().get(AUTHORIZATION);
    if !given.is_some_and(|given| given.as_bytes().ct_eq(expected.as_bytes()).into()) {
        return Err(Refusal::new(
            StatusCode::UNAUTHORIZED,
            "give API_TOKEN as a bearer token",
        ));
    }
    Ok(next.run(request).await)
}

/// A mistyped `at` must not send a reminder at once.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Reminder {
    to: PhoneNumber,
    /// The contact may have to type it, as in `YES A-42`.
    reference: String,
    at: Option<Timestamp>,
    /// With this many seconds, it goes by WhatsApp first, and then by SMS.
    fallback_after: Option<u64>,
}

/// A caller can repeat this.
async fn remind(
    State(app): State<App>,
    Json(reminder): Json<Reminder>,
) -> Result<Response, Refusal> {
    let reference = reminder.reference.trim();
    if reference.len() > 200 || reference.contains(char::is_control) {
        return Err(Refusal::new(
            StatusCode::UNPROCESSABLE_ENTITY,
            "a reference is 1 to 200 bytes of plain text",
        ));
    }
    // The outbox would never send it. This only tells the caller at once.
    if app.ledger.consent(&reminder.to).await?.is_opted_out() {
        let known = app.outbox.get(reference).await?;
        if known.is_none_or(|send| send.state == SendState::Withdrawn) {
            return Err(Refusal::new(
                StatusCode::CONFLICT,
                "the contact has opted out",
            ));
        }
    }

    let mut message = Outgoing::template(reminder.to, "reminder", [("reference", reference)])
        .reference(reference)
        .timeout(app.timeout);
    if let Some(time) = reminder.at {
        message = message.at(time);
    }
    if let Some(seconds) = reminder.fallback_after {
        message = message
            .via(Channel::WHATSAPP)
            .or_else(Channel::SMS, Duration::from_secs(seconds));
    }
    let send = app.outbox.send(message).await?;
    let status = if send.is_new {
        StatusCode::ACCEPTED
    } else {
        StatusCode::OK
    };
    Ok((status, Json(send)).into_response())
}

async fn withdraw(
    State(app): State<App>,
    Path(reference): Path<String>,
) -> Result<StatusCode, Refusal> {
    match app.outbox.withdraw(reference.trim()).await? {
        Withdrawal::Withdrawn => Ok(StatusCode::NO_CONTENT),
        Withdrawal::TooLate => Err(Refusal::new(
            StatusCode::CONFLICT,
            "the reminder may have left already",
        )),
        Withdrawal::NotFound => Err(Refusal::new(
            StatusCode::NOT_FOUND,
            "no reminder has that reference",
        )),
    }
}

struct Refusal {
    status: StatusCode,
    message: String,
}

impl Refusal {
    fn new(status: StatusCode, message: impl ToString) -> Self {
        let message = message.to_string();
        Self { status, message }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::InvalidSend => Self::new(StatusCode::UNPROCESSABLE_ENTITY, error),
            ErrorKind::ReferenceInUse => Self::new(StatusCode::CONFLICT, error),
            _ => {
                tracing::error!(%error, "the outbox failed");
                Self::new(StatusCode::SERVICE_UNAVAILABLE, "it is safe to try again")
            }
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.status, Json(json!({ "error": self.message }))).into_response()
    }
}
