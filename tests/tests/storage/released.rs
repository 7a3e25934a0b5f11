//! The released `example-inbox` and today's, on one database, as in a deploy and a rollback.

use futures_util::{StreamExt, future::join_all, stream};
use sent_webhook::{Secret, testing::Sample};
use sent_webhook_tests::{
    database::{Database, Engine},
    program::Process,
    replica::{all_worked_once, deliver, replica},
};

use crate::sample;

#[tokio::test]
#[ignore = "needs PostgreSQL and the released build: .ci/run has the command"]
async fn the_builds_take_turns_and_run_together() {
    const OLD: &str = "released-inbox";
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
