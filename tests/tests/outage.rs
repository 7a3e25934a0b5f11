//! Stops and reconfigures the PostgreSQL server, so it has a binary to itself.

use std::env;

use futures_util::{StreamExt, future::join_all, stream};
use sent_webhook::{Secret, Signer, testing::Sample};
use sent_webhook_tests::{
    client::Request,
    database::{Database, Engine},
    eventually,
    program::Process,
    replica::{all_worked_once, deliver, replica},
    signal::until,
};
use tokio::{
    process::Command,
    sync::{Mutex, watch},
};

/// Each test here changes the whole server.
static SERVER: Mutex<()> = Mutex::const_new(());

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
    let _server = SERVER.lock().await;
    let (database, secret) = (
        Database::new(Engine::Postgres).await,
        Secret::generate().unwrap(),
    );
    let mut servers = [(); 3].map(|()| replica("example-inbox", &database, &secret));
    let addresses = join_all(servers.iter_mut().map(Process::address)).await;
    let samples: Vec<_> = (0..600)
        .map(|_| Sample::new("message.sent").unwrap())
        .collect();
    let acknowledged = watch::Sender::new(0);

    let senders = stream::iter(&samples).for_each_concurrent(8, async |sample| {
        join_all(
            addresses
                .iter()
                .map(|&address| deliver(sample, &secret, move || address)),
        )
        .await;
        acknowledged.send_modify(|count| *count += 1);
    });
    let outage = async {
        until("some are acknowledged", &acknowledged, |&count| {
            count >= 200
        })
        .await;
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
    assert!(
        servers[0].log().contains("refused"),
        "the log names the cause"
    );
    assert!(servers.iter_mut().all(|server| server.ended().is_none()));
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run it under .ci/with-postgres"]
async fn sessions_that_turn_read_only_are_replaced() {
    let _server = SERVER.lock().await;
    for pooler in [None, Some("SESSION"), Some("TRANSACTION")] {
        let database = pooler.into_iter().fold(
            Database::new(Engine::Postgres).await,
            Database::behind_pooler,
        );
        let secret = Secret::generate().unwrap();
        let mut server = replica("example-inbox", &database, &secret);
        let (address, signer) = (server.address().await, Signer::new(secret));
        let samples: Vec<_> = (0..40)
            .map(|_| Sample::new("message.sent").unwrap())
            .collect();
        // With no second try: not one request may fail.
        let send = async |sample| {
            Request::of(sample, &signer)
                .send(address)
                .await
                .unwrap()
                .status
        };
        assert_eq!(join_all(samples[..20].iter().map(send)).await, [200; 20]);
        all_worked_once(&database, &samples[..20]).await;

        // The database's own setting reaches only new sessions, and the server's reaches the rest.
        let set = async |value| {
            let read_only = format!("SET default_transaction_read_only = {value}");
            database.execute(&format!("ALTER SYSTEM {read_only}")).await;
            database.execute("SELECT pg_reload_conf()").await;
            eventually("the server has reloaded", async || {
                database.texts("SHOW default_transaction_read_only").await == [value]
            })
            .await;
        };
        let name = database.name();
        database
            .execute(&format!(
                "ALTER DATABASE {name} SET default_transaction_read_only = off"
            ))
            .await;
        set("on").await;
        let statuses = join_all(samples[20..].iter().map(send)).await;
        all_worked_once(&database, &samples).await;
        set("off").await;
        assert_eq!(statuses, [200; 20], "{pooler:?}");
    }
}
