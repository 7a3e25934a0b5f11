//! A receiver that follows a secret file, so that a rotation needs no restart.
//!
//! ```sh
//! SECRET_FILE=webhook.secret cargo run -p example-rotation
//! ```
//!
//! The file holds one secret a line, the newest first, as `sent-webhook endpoints rotate` writes it.

use std::{env, io};

use axum::{Router, routing::post};
use sent_webhook_axum::{BoxError, Receiver, SentEvent, SentWebhookLayer, Shutdown, Verifier};
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    // With internal errors on, a log that cannot be written would panic the request.
    let log = tracing_subscriber::fmt().log_internal_errors(false);
    log.with_writer(io::stderr).init();
    let path = env::var_os("SECRET_FILE").unwrap_or("webhook.secret".into());
    let layer = SentWebhookLayer::new(Receiver::new(Verifier::follow_file(path)?));
    let router = Router::new().route("/webhooks/sent", post(on_event).route_layer(layer));

    let address = env::var("ADDR").unwrap_or_else(|_| "127.0.0.1:3000".to_owned());
    let listener = TcpListener::bind(address).await?;
    let shutdown = Shutdown::on_signal()?;
    println!(
        "listening on http://{}/webhooks/sent",
        listener.local_addr()?
    );
    let server = axum::serve(listener, router).with_graceful_shutdown(shutdown.requested());
    Ok(shutdown.serve(server).await?)
}

async fn on_event(event: SentEvent) {
    // Once the old secret no longer appears here, remove it from the file.
    let delivery = event.delivery();
    let index = delivery.secret_index();
    let fingerprint = delivery.secret_fingerprint();
    println!("{:?} matched secret {index} ({fingerprint})", event.name());
}
