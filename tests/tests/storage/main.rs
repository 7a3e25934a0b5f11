//! The inbox and the shared store, on real SQLite and real PostgreSQL.

mod admin;
mod bursts;
mod consent;
mod consent_model;
mod defaults;
mod endpoint;
mod erasure;
mod files;
mod fixture;
mod handlers;
mod ledger;
mod ledger_model;
mod limits;
mod operations;
mod order;
mod outbox;
mod outcomes;
mod prefetch;
mod processes;
mod push;
mod replay;
mod schema;
mod server;
mod shutdown;
mod stalls;
mod store;
mod sweep;
mod tables;
mod tenants;
mod upgrade;
mod worker;

use std::time::Duration;

use sent_webhook::{BoxError, Delivery, Receiver, Secret, Signer, testing::Sample};
use sent_webhook_sqlx::{Entry, Inbox, Job, ListFilter};
use sent_webhook_tests::database::Database;

fn sample() -> Sample {
    Sample::new("message.delivered").unwrap()
}

async fn delivery_in(namespace: &str, sample: &Sample) -> Delivery {
    let secret = Secret::generate().unwrap();
    let headers = Signer::new(secret.clone())
        .sign(sample.event_id(), &sample.body())
        .unwrap();
    let receiver = Receiver::builder(secret).namespace(namespace).build();
    receiver
        .admit("/", &headers, sample.body())
        .await
        .unwrap()
        .delivery()
        .clone()
}

const HOUR: Duration = Duration::from_secs(3600);

/// Its pushes are patient, since the tests share the machine.
async fn connect(url: &str) -> Inbox {
    let inbox = Inbox::connect(url).await.unwrap();
    inbox.push_timeout(Duration::from_secs(40))
}

/// An inbox with this many new events in it.
async fn inbox_of(events: usize, database: &Database) -> Inbox {
    let inbox = connect(&database.url).await;
    for _ in 0..events {
        inbox.push(&sample().delivery()).await.unwrap();
    }
    inbox
}

/// Pending, running, done and dead.
async fn counts(inbox: &Inbox) -> [u64; 4] {
    let counts = inbox.counts().await.unwrap();
    [counts.pending, counts.running, counts.done, counts.dead]
}

async fn newest(inbox: &Inbox) -> Entry {
    inbox
        .list(&ListFilter::default().limit(1))
        .await
        .unwrap()
        .remove(0)
}

async fn succeed(_: Job) -> Result<(), BoxError> {
    Ok(())
}

async fn fail(_: Job) -> Result<(), BoxError> {
    Err("no luck".into())
}
