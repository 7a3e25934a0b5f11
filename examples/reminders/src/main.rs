//! A reminder service: it sends, learns each reminder's outcome, and answers replies.
//!
//! ```sh
//! export SENT_DM_WEBHOOK_SECRET=$(sent-webhook secret) SENT_BASE_URL=http://127.0.0.1:8788 SENT_API_KEY=local
//! sent-webhook emulate --to http://127.0.0.1:3000/webhooks/sent &
//! cargo run -p example-reminders &
//! curl 127.0.0.1:3000/reminders -H 'content-type: application/json' -d '{"to": "+15555550142", "reference": "A-42"}'
//! ```
//!
//! `/reminders` has no authentication, so let only your own systems reach it.

mod replies;
mod sent;
mod tables;
#[cfg(test)]
mod tests;

use std::{env, time::Duration};

use axum::{Json, Router, extract::State, http::StatusCode, routing::post};
use sent_webhook::{BoxError, Receiver, Shutdown, ledger::PhoneNumber};
use sent_webhook_sqlx::{Handlers, Inbox, Job, Ledger, SendOutcome, Tracking, Worker};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::sent::Sent;

/// How long a contact has to pause before their texts are answered.
const QUIET: Duration = Duration::from_secs(2);

#[derive(Clone)]
struct App {
    inbox: Inbox,
    ledger: Ledger,
    sent: Sent,
    timeout: Duration,
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .init();
    let url = env::var("DATABASE_URL").unwrap_or_else(|_| "sqlite:reminders.db".to_owned());
    let seconds = env::var("REMINDER_TIMEOUT_SECONDS").map_or(Ok(900), |text| text.trim().parse());
    let seconds = seconds.map_err(|_| "REMINDER_TIMEOUT_SECONDS is a whole number of seconds")?;
    let receiver = Receiver::from_env()?;
    let app = App::open(&url, Sent::from_env()?, Duration::from_secs(seconds)).await?;

    let address = env::var("ADDR").unwrap_or_else(|_| "127.0.0.1:3000".to_owned());
    let listener = TcpListener::bind(address).await?;
    let shutdown = Shutdown::on_signal()?;
    println!(
        "listening on http://{}/webhooks/sent",
        listener.local_addr()?
    );
    let server = axum::serve(listener, app.router(receiver));
    let server = server.with_graceful_shutdown(shutdown.requested());
    app.inbox.serve(server, [app.worker()], &shutdown).await
}

impl App {
    async fn open(database_url: &str, sent: Sent, timeout: Duration) -> Result<Self, BoxError> {
        let inbox = Inbox::connect(database_url).await?;
        let ledger = inbox.ledger().await?;
        tables::create(inbox.pool()).await?;
        Ok(Self {
            inbox,
            ledger,
            sent,
            timeout,
        })
    }

    fn router(&self, receiver: Receiver) -> Router {
        Router::new()
            .route("/reminders", post(post_reminder))
            .route_service("/webhooks/sent", self.inbox.endpoint(receiver))
            .with_state(self.clone())
    }

    fn worker(&self) -> Worker {
        let handlers = Handlers::with_state(self.clone())
            .on_outcome(record_outcome)
            .on_burst(QUIET, replies::answer);
        self.inbox.worker_with(handlers).prefetch(200)
    }
}

#[derive(Deserialize)]
struct Reminder {
    to: PhoneNumber,
    /// The contact may have to type it, as in `YES A-42`.
    reference: String,
}

type Answer = (StatusCode, Json<Value>);

fn refusal(status: StatusCode, message: &str) -> Answer {
    (status, Json(json!({ "error": message })))
}

async fn post_reminder(State(app): State<App>, Json(reminder): Json<Reminder>) -> Answer {
    let reference = &reminder.reference;
    if reference.trim().is_empty() || reference.len() > 200 || reference.contains(char::is_control)
    {
        let message = "a reference is 1 to 200 bytes of plain text";
        return refusal(StatusCode::UNPROCESSABLE_ENTITY, message);
    }
    remind(&app, reminder).await.unwrap_or_else(|error| {
        tracing::error!(error, "could not send a reminder");
        refusal(StatusCode::SERVICE_UNAVAILABLE, "it is safe to try again")
    })
}

/// A caller can repeat this. After a crash between the send and the tracking, Sent knows the key,
/// and gives the same message again.
async fn remind(app: &App, Reminder { to, reference }: Reminder) -> Result<Answer, BoxError> {
    if let Some(known) = app.ledger.tracked_by_reference(&reference).await?.pop() {
        if known.state.recipient() != Some(to.as_str()) {
            return Ok(refusal(
                StatusCode::CONFLICT,
                "that reference is another contact's",
            ));
        }
        let id = known.state.message_id();
        return Ok((StatusCode::OK, Json(json!({ "message_id": id }))));
    }
    if app.ledger.consent(&to).await?.is_opted_out() {
        return Ok(refusal(StatusCode::CONFLICT, "the contact has opted out"));
    }

    let key = app.ledger.idempotency_key(&reference);
    let id = app.sent.remind(&to, &reference, &key).await?;
    let tracking = Tracking::new(&id, to).reference(&reference);
    app.ledger.track(tracking.timeout(app.timeout)).await?;
    Ok((StatusCode::ACCEPTED, Json(json!({ "message_id": id }))))
}

/// A real service would also fall back to email here, unless the verdict is `Delivered`.
async fn record_outcome(outcome: SendOutcome, job: Job, app: App) -> Result<(), BoxError> {
    const SQL: &str =
        "INSERT INTO reminder_outcomes (reference, verdict) VALUES ($1, $2) ON CONFLICT DO NOTHING";
    let row = [
        outcome.reference().unwrap_or_default(),
        outcome.verdict().as_str(),
    ];
    tables::commit_with(job, app.inbox.pool(), SQL, &row).await
}
