//! A reminder service: it sends, learns each reminder's outcome, and answers replies.
//!
//! ```sh
//! export SENT_DM_WEBHOOK_SECRET=$(sent-webhook secret) API_TOKEN=$(sent-webhook secret)
//! export SENT_BASE_URL=http://127.0.0.1:8788 SENT_API_KEY=local
//! sent-webhook emulate --to http://127.0.0.1:3000/webhooks/sent &
//! cargo run -p example-reminders &
//! echo "authorization: Bearer $API_TOKEN" | curl -H @- 127.0.0.1:3000/reminders \
//!     -H 'content-type: application/json' -d '{"to": "+15555550142", "reference": "A-42"}'
//! ```

mod api;
mod replies;
mod tables;
#[cfg(test)]
mod tests;

use std::{env, time::Duration};

use axum::Router;
use sent_webhook::{BoxError, Receiver, Shutdown};
use sent_webhook_sqlx::{Handlers, Inbox, Job, Ledger, Outbox, SendOutcome, Sent, Worker};
use tokio::net::TcpListener;

/// How long a contact has to pause before their texts are answered.
const QUIET: Duration = Duration::from_secs(2);

#[derive(Clone)]
struct App {
    inbox: Inbox,
    ledger: Ledger,
    outbox: Outbox,
    timeout: Duration,
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    // With internal errors on, a log that cannot be written would panic the request.
    let log = tracing_subscriber::fmt().log_internal_errors(false);
    log.with_writer(std::io::stderr).init();
    let url = env::var("DATABASE_URL").unwrap_or_else(|_| "sqlite:reminders.db".to_owned());
    let seconds = env::var("REMINDER_TIMEOUT_SECONDS").map_or(Ok(900), |text| text.trim().parse());
    let seconds = seconds.map_err(|_| "REMINDER_TIMEOUT_SECONDS is a whole number of seconds")?;
    let token = env::var("API_TOKEN").unwrap_or_default();
    if token.trim().is_empty() {
        return Err(
            "set API_TOKEN to a long random text, which callers of /reminders must show".into(),
        );
    }
    let receiver = Receiver::from_env()?;
    let sent = Sent::from_env()?;
    let app = App::open(&url, Duration::from_secs(seconds)).await?;

    let address = env::var("ADDR").unwrap_or_else(|_| "127.0.0.1:3000".to_owned());
    let listener = TcpListener::bind(address).await?;
    let shutdown = Shutdown::on_signal()?;
    println!(
        "listening on http://{}/webhooks/sent",
        listener.local_addr()?
    );
    let server = axum::serve(listener, app.router(receiver, token.trim()));
    let server = server.with_graceful_shutdown(shutdown.requested());
    app.inbox
        .serve(server, [app.worker(sent, QUIET)], &shutdown)
        .await
}

impl App {
    async fn open(database_url: &str, timeout: Duration) -> Result<Self, BoxError> {
        let inbox = Inbox::connect(database_url).await?;
        tables::create(inbox.pool()).await?;
        Ok(Self {
            ledger: inbox.ledger().await?,
            outbox: inbox.outbox().await?,
            inbox,
            timeout,
        })
    }

    fn router(&self, receiver: Receiver, token: &str) -> Router {
        api::router(self.clone(), token)
            .route_service("/webhooks/sent", self.inbox.endpoint(receiver))
    }

    fn worker(&self, sent: Sent, quiet: Duration) -> Worker {
        let handlers = Handlers::with_state(self.clone())
            .on_outcome(record_outcome)
            .on_burst(quiet, replies::answer);
        self.inbox
            .worker_with(handlers)
            .prefetch(200)
            .send_with(sent)
    }
}

/// A real service would also fall back to email here, unless the verdict is `Delivered`.
async fn record_outcome(outcome: SendOutcome, job: Job, app: App) -> Result<(), BoxError> {
    // A reminder that never left can be withdrawn and sent again under its reference.
    const SQL: &str = "INSERT INTO reminder_outcomes AS known (reference, verdict) VALUES ($1, $2)
        ON CONFLICT (reference) DO UPDATE SET verdict = $2 WHERE known.verdict = 'undelivered'";
    if outcome.is_reply() {
        return Ok(());
    }
    let row = [
        outcome.reference().unwrap_or_default(),
        outcome.verdict().as_str(),
    ];
    tables::commit_with(job, app.inbox.pool(), SQL, &row).await
}
