//! Acknowledges each event once it is stored, and keeps tables up to date from a worker.
//!
//! ```sh
//! SENT_DM_WEBHOOK_SECRET=whsec_... cargo run -p example-inbox
//! ```
//!
//! `DATABASE_URL` is `sqlite:inbox.db` unless set. On PostgreSQL, run as many copies as you like.
//! If you need no tables of your own, start from `example-app`, which uses the ledger.

mod tables;

use std::{
    env,
    io::{self, Write},
    time::Duration,
};

use axum::{Router, extract::State, http::StatusCode, routing::post};
use sent_webhook_axum::{BoxError, Receiver, SentEvent, SentWebhookLayer, Shutdown, Verifier};
use sent_webhook_sqlx::{Inbox, Job, Pushed};
use tokio::net::TcpListener;

use crate::tables::Tables;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    // With internal errors on, a log that cannot be written would panic the request.
    let log = tracing_subscriber::fmt().log_internal_errors(false);
    log.with_writer(io::stderr).init();
    // The inbox drops duplicates itself.
    let receiver = Receiver::builder(Verifier::from_env()?)
        .without_dedupe()
        .build();
    let url = env::var("DATABASE_URL").unwrap_or_else(|_| "sqlite:inbox.db".to_owned());
    let inbox = Inbox::connect(&url).await?;
    let tables = Tables::create(inbox.pool().clone()).await?;

    let webhook = post(on_event).route_layer(SentWebhookLayer::new(receiver));
    let router = Router::new()
        .route("/webhooks/sent", webhook)
        .with_state(inbox.clone());
    let address = env::var("ADDR").unwrap_or_else(|_| "127.0.0.1:3000".to_owned());
    let listener = TcpListener::bind(address).await?;
    let shutdown = Shutdown::on_signal()?;

    let worker = inbox.worker(move |job| {
        let tables = tables.clone();
        async move { tables.apply(job).await }
    });
    // A short lease picks up a crashed process's jobs sooner.
    let worker = worker.lease(Duration::from_secs(5));

    println!(
        "listening on http://{}/webhooks/sent",
        listener.local_addr()?
    );
    let server = axum::serve(listener, router).with_graceful_shutdown(shutdown.requested());
    inbox.serve(server, [worker], &shutdown).await
}

async fn on_event(
    State(inbox): State<Inbox>,
    event: SentEvent,
) -> Result<&'static str, StatusCode> {
    // Either is a 200, and an error is a 503. The body shows in Sent's log, and to `backfill`.
    Ok(match inbox.push(event.delivery()).await? {
        Pushed::Duplicate => r#"{"status":"duplicate"}"#,
        _ => "",
    })
}

/// A crash can repeat this line, but not the job's writes. Unlike `println!`, it does not fail the
/// job when the output is closed.
fn handled(job: &Job) {
    let id = job.event_id().unwrap_or("an event with no id");
    writeln!(io::stdout(), "handled {id}").ok();
}
