//! Stops the PostgreSQL server, so it has a binary to itself.

use std::{cell::Cell, env};

use futures_util::{StreamExt, future::join_all, stream};
use sent_webhook::{Secret, Signer, testing::Sample};
use sent_webhook_tests::{
    client::Request,
    database::{Database, Engine},
    eventually,
    program::Process,
    replica::{all_worked_once, deliver, replica},
};
use tokio::process::Command;

async fn postgres(action: &str) {
    let control = env::var("TEST_POSTGRES_CTL").expect("run this under .ci/with-postgres");
    assert!(
        Command::new(control)
            .arg(action)
            .status()
            .await
            .unwrap()
            .success()
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run it under .ci/with-postgres"]
async fn three_replicas_ride_out_a_crash_of_the_database() {
    let (database, secret) = (
        Database::new(Engine::Postgres).await,
        Secret::generate().unwrap(),
    );
    let mut servers = [(); 3].map(|()| replica("example-inbox", &database, &secret));
    let addresses = join_all(servers.iter_mut().map(Process::address)).await;
    let samples = Vec::from_iter((0..600).map(|_| Sample::new("message.sent").unwrap()));
    let acknowledged = Cell::new(0);

    let senders = stream::iter(&samples).for_each_concurrent(8, async |sample| {
        join_all(
            addresses
                .iter()
                .map(|&address| deliver(sample, &secret, move || address)),
        )
        .await;
        acknowledged.set(acknowledged.get() + 1);
    });
    let outage = async {
        eventually("some are acknowledged", async || acknowledged.get() >= 200).await;
        postgres("stop").await;
        let request = Request::of(&samples[599], &Signer::new(secret.clone()));
        let answers = join_all(addresses.iter().map(|&address| request.send(address))).await;
        postgres("start").await;
        assert!(
            answers
                .into_iter()
                .all(|answer| answer.unwrap().status == 503)
        );
    };
    tokio::join!(senders, outage);

    all_worked_once(&database, &samples).await;
    assert!(servers.iter_mut().all(|server| server.ended().is_none()));
}
