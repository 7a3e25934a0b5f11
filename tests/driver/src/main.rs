//! Lets a test use a released build as a program of a user's would. It reads one request a line,
//! as JSON, and answers each with a line.

#[cfg(feature = "ledger")]
mod ledger;

use std::{env, io, time::Duration};

use sent_webhook::{BoxError, Receiver, Secret, Signer};
use sent_webhook_sqlx::{Inbox, Job};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Request {
    Push {
        namespace: String,
        event_id: String,
        body: String,
    },
    /// Works every job, and deletes its row.
    Prune,
    /// Does nothing, once the driver has connected.
    Ready,
    #[cfg(feature = "ledger")]
    WorkInOrder,
    #[cfg(feature = "ledger")]
    Ledger(ledger::Request),
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let inbox = Inbox::connect(&env::var("DATABASE_URL")?).await?;
    #[cfg(feature = "ledger")]
    let mut ledger = ledger::Session::new(inbox.clone());
    for line in io::stdin().lines() {
        let answer = match serde_json::from_str(&line?)? {
            Request::Push {
                namespace,
                event_id,
                body,
            } => push(&inbox, &namespace, &event_id, body).await?,
            Request::Ready => Value::Null,
            #[cfg(feature = "ledger")]
            Request::WorkInOrder => {
                let worker = inbox.worker(async |_: Job| Ok::<_, BoxError>(()));
                json!(worker.ordered_by_contact().drain().await?)
            }
            Request::Prune => {
                let worker = inbox.worker(async |_: Job| Ok::<_, BoxError>(()));
                json!(worker.retention(Duration::ZERO).drain().await?)
            }
            #[cfg(feature = "ledger")]
            Request::Ledger(request) => ledger.answer(request).await?,
        };
        println!("{answer}");
    }
    Ok(())
}

async fn push(
    inbox: &Inbox,
    namespace: &str,
    event_id: &str,
    body: String,
) -> Result<Value, BoxError> {
    let secret = Secret::generate()?;
    let headers = Signer::new(secret.clone()).sign(event_id, body.as_bytes())?;
    let receiver = Receiver::builder(secret).namespace(namespace).build();
    let admitted = receiver.admit("/", &headers, body).await;
    let admitted = admitted.map_err(|_| "the delivery was refused")?;
    Ok(json!(format!(
        "{:?}",
        inbox.push(admitted.delivery()).await?
    )))
}
