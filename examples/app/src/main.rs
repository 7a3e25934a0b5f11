//! A two-way messaging service: it answers each contact in order, and checks consent first.
//!
//! ```sh
//! SENT_DM_WEBHOOK_SECRET=whsec_... DATABASE_URL=sqlite:inbox.db cargo run -p example-app
//! ```

mod operations;

use std::{
    env,
    io::{self, Write},
};

use axum::{Router, routing::get};
use sent_webhook::{BoxError, Event, Receiver, Shutdown, event::Inbound, ledger::PhoneNumber};
use sent_webhook_sqlx::{Handlers, Inbox, Job, Ledger};
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    // With internal errors on, a log that cannot be written would panic the request.
    let log = tracing_subscriber::fmt().log_internal_errors(false);
    log.with_writer(io::stderr).init();
    let metrics = operations::install_recorder()?;
    let receiver = Receiver::from_env()?;
    let url = env::var("DATABASE_URL").unwrap_or_else(|_| "sqlite:inbox.db".to_owned());
    let inbox = Inbox::connect(&url).await?;
    let ledger = inbox.ledger().await?;

    let handlers = Handlers::with_state(ledger)
        .on_inbound(answer)
        .fallback(note);
    // Most events are statuses with nothing to do. Claiming ahead keeps replies from queueing behind them.
    let worker = inbox
        .worker_with(handlers)
        .ordered_by_contact()
        .prefetch(200);
    let app = Router::new()
        .route_service("/webhooks/sent", inbox.endpoint(receiver))
        .route("/ready", get(operations::ready).with_state(inbox.clone()));
    let metrics_address = operations::serve_metrics(inbox.clone(), metrics).await?;

    let address = env::var("ADDR").unwrap_or_else(|_| "127.0.0.1:3000".to_owned());
    let listener = TcpListener::bind(address).await?;
    let address = listener.local_addr()?;
    let shutdown = Shutdown::on_signal()?;
    print(&format!("metrics are at http://{metrics_address}/metrics"));
    print(&format!("listening on http://{address}/webhooks/sent"));
    let server = axum::serve(listener, app).with_graceful_shutdown(shutdown.requested());
    inbox.serve(server, [worker], &shutdown).await
}

async fn answer(reply: Inbound, job: Job, ledger: Ledger) -> Result<(), BoxError> {
    let ledger = ledger.for_job(&job);
    let text = reply.text.unwrap_or_default();
    // Sent answers STOP, START and HELP itself. The ledger knows of a STOP as soon as it is stored,
    // even one that came after this reply.
    if let Some(number) = job.contact()
        && !ledger.is_keyword(&text).await?
        && !ledger.consent(&number).await?.is_opted_out()
    {
        // `{:?}` escapes the text, which anyone with a phone can choose.
        send(&number, &format!("You wrote {text:?}"));
    }
    handled(&job);
    Ok(())
}

/// The ledger keeps statuses and consent by itself, so other events need nothing done.
async fn note(_: Event, job: Job, _: Ledger) -> Result<(), BoxError> {
    handled(&job);
    Ok(())
}

/// It stands in for sending. A real service uses the outbox, which answers each text once and logs none,
/// as `example-reminders` does.
fn send(to: &PhoneNumber, text: &str) {
    print(&format!("sending to {to}: {text}"));
}

fn handled(job: &Job) {
    let id = job.event_id().unwrap_or("an event with no id");
    print(&format!("handled {id}"));
}

/// Unlike `println!`, this does not fail the job when the output is closed.
fn print(line: &str) {
    writeln!(io::stdout(), "{line}").ok();
}
