//! A receiver with the ledger, and the worker of `conversations`. With an API key, it sends too.

use std::{env, time::Duration};

use sent_webhook::{BoxError, Receiver, Shutdown};
use sent_webhook_sqlx::{Inbox, Sent};
use sent_webhook_tests::conversations::{self, Texts};
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    tracing_subscriber::fmt().init();
    let inbox = Inbox::connect(&env::var("DATABASE_URL")?).await?;
    let texts = if env::args().any(|argument| argument == "--no-bursts") {
        Texts::Single
    } else {
        Texts::InBursts(Duration::from_millis(100))
    };
    let worker = conversations::worker(&inbox, inbox.ledger().await?, texts);
    let mut worker = worker.lease(Duration::from_secs(5));
    if let Ok(sent) = Sent::from_env() {
        worker = worker.concurrency(8).send_with(sent);
    }
    let app =
        axum::Router::new().route_service("/webhooks/sent", inbox.endpoint(Receiver::from_env()?));

    let listener = TcpListener::bind(env::var("ADDR")?).await?;
    let shutdown = Shutdown::on_signal()?;
    println!(
        "listening on http://{}/webhooks/sent",
        listener.local_addr()?
    );
    let server = axum::serve(listener, app).with_graceful_shutdown(shutdown.requested());
    inbox.serve(server, [worker], &shutdown).await
}
