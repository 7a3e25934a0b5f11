//! A receiver on a shared dedupe store, whose handler takes a while.

use std::{env, time::Duration};

use axum::{Router, routing::post};
use sent_webhook_axum::{BoxError, Receiver, SentWebhookLayer, Verifier};
use sent_webhook_sqlx::SqlStore;
use tokio::{net::TcpListener, time::sleep};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let patience = Duration::from_secs(60);
    let receiver = Receiver::builder(Verifier::from_env()?)
        .store(SqlStore::connect(&env::var("DATABASE_URL")?).await?)
        .store_timeout(patience)
        .wait_for_copy(patience);
    let handler = post(async || {
        sleep(Duration::from_millis(300)).await;
        println!("succeeded");
    });
    let layer = SentWebhookLayer::new(receiver.build());
    let app = Router::new().route("/webhooks/sent", handler).layer(layer);
    let listener = TcpListener::bind(env::var("ADDR")?).await?;
    println!("listening on http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}
