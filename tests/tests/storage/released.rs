//! The released `example-inbox` and today's, on one database, as in a deploy and a rollback.

use futures_util::{StreamExt, future::join_all, stream};
use sent_webhook::{Secret, ledger::Consent, testing::Sample};
use sent_webhook_tests::{
    database::{Database, Engine},
    eventually,
    program::Process,
    replica::{all_worked_once, deliver, replica},
};

use crate::{connect, ledger::says, sample, succeed};

#[tokio::test]
#[ignore = "needs PostgreSQL and the released build: .ci/run has the command"]
async fn the_builds_take_turns_and_run_together() {
    const OLD: &str = "cd0c486/example-inbox";
    const NEW: &str = "example-inbox";
    for (engine, turns) in [Engine::Sqlite, Engine::Postgres]
        .into_iter()
        .flat_map(|engine| {
            [
                [&[OLD][..], &[NEW], &[OLD], &[OLD, NEW]],
                [&[NEW], &[OLD], &[NEW], &[NEW, OLD]],
            ]
            .map(|turns| (engine, turns))
        })
    {
        let (database, secret) = (Database::new(engine).await, Secret::generate().unwrap());
        let (mut samples, mut servers) = (Vec::<Sample>::new(), Vec::new());
        for builds in turns {
            // Killed, so that the next build inherits jobs in every state.
            servers.clear();
            servers.extend(
                builds
                    .iter()
                    .map(|build| replica(build, &database, &secret)),
            );
            let addresses = join_all(servers.iter_mut().map(Process::address)).await;
            // Each build gets the last turn's events again, and new ones.
            let again = samples.len().saturating_sub(100);
            samples.extend((0..100).map(|_| sample()));
            let sent = stream::iter(&samples[again..]).for_each_concurrent(16, async |sample| {
                join_all(
                    addresses
                        .iter()
                        .map(|&address| deliver(sample, &secret, move || address)),
                )
                .await;
            });
            sent.await;
        }
        all_worked_once(&database, &samples).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and the released build: .ci/run has the command"]
async fn a_released_database_gains_a_ledger_and_order_while_that_build_pushes() {
    for engine in [Engine::Sqlite, Engine::Postgres] {
        let (database, secret) = (Database::new(engine).await, Secret::generate().unwrap());
        let mut server = replica("cd0c486/example-inbox", &database, &secret);
        let address = server.address().await;
        let numbers: Vec<_> = (0..300).map(|n| format!("+1555000{n:04}")).collect();
        let samples: Vec<_> = numbers
            .iter()
            .map(|number| says(number, "STOP", 1))
            .collect();
        let send = |samples| {
            stream::iter(samples)
                .for_each_concurrent(8, |sample| deliver(sample, &secret, || address))
        };
        send(&samples[..100]).await;

        let inbox = connect(&database.url).await;
        let upgrade = async {
            let ledger = inbox.ledger().await.unwrap();
            assert!(
                ledger
                    .consents(&numbers[..100])
                    .await
                    .unwrap()
                    .iter()
                    .all(Consent::is_opted_out)
            );
            inbox
                .worker(succeed)
                .namespace("other")
                .ordered_by_contact()
                .drain()
                .await
                .unwrap();
            ledger
        };
        let (ledger, ()) = tokio::join!(upgrade, send(&samples[100..200]));
        // The released build also starts on what has been added.
        all_worked_once(&database, &samples[..200]).await;
        let mut restarted = replica("cd0c486/example-inbox", &database, &secret);
        let address = restarted.address().await;
        join_all(
            samples[200..]
                .iter()
                .map(|sample| deliver(sample, &secret, || address)),
        )
        .await;

        let all_known = async || {
            ledger
                .consents(&numbers)
                .await
                .unwrap()
                .iter()
                .all(Consent::is_opted_out)
        };
        eventually("the ledger is whole", all_known).await;
        all_worked_once(&database, &samples).await;
    }
}
