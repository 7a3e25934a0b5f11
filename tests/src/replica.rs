//! Plays Sent against receivers on a database.

use std::net::SocketAddr;

use sent_webhook::{Secret, Signer, testing::Sample};

use crate::{
    client::Request,
    database::Database,
    eventually,
    program::{Process, program},
};

/// Starts a receiver on the database.
pub fn replica(name: &str, database: &Database, secret: &Secret) -> Process {
    let mut command = program(name);
    command.env("DATABASE_URL", &database.url);
    Process::start(command.env("SENT_DM_WEBHOOK_SECRET", secret.reveal()))
}

/// Sends a sample, signed anew each time, until it is acknowledged.
pub async fn deliver(sample: &Sample, secret: &Secret, address: impl Fn() -> SocketAddr) {
    let signer = Signer::new(secret.clone());
    eventually("it is acknowledged", async || {
        let answer = Request::of(sample, &signer).send(address()).await;
        answer.is_ok_and(|answer| answer.status == 200)
    })
    .await;
}

/// Waits for `example-inbox` to finish, and checks that each sample had its effect exactly once.
pub async fn all_worked_once(database: &Database, samples: &[Sample]) {
    let unfinished = "sent_webhook_jobs WHERE state <> 'done'";
    eventually("every job is done", async || {
        database.count(unfinished).await == 0
    })
    .await;
    let mut effects = database.texts("SELECT event_id FROM event_log").await;
    let mut sent: Vec<_> = samples.iter().map(Sample::event_id).collect();
    effects.sort();
    sent.sort_unstable();
    assert_eq!(effects, sent);
}
