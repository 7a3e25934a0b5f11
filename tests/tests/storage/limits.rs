//! Databases that are set up unusually, and a worker that fails itself.

use std::{fs, future::pending, time::Duration};

use futures_util::future::join_all;
use sent_webhook::{BoxError, Shutdown};
use sent_webhook_sqlx::{ErrorKind, Inbox, Job};
use sent_webhook_tests::{
    database::{Database, Engine},
    eventually,
    log::Log,
    signal::after_writes,
};

use crate::{
    connect, counts, inbox_of, newest, sample, succeed,
    worker::{EFFECTS, commit_effect},
};

sent_webhook_tests::on_postgres! {
    a_connection_limit_is_named_and_can_be_kept,
    a_stricter_default_isolation_does_not_reach_the_jobs,
}

sent_webhook_tests::on_both_databases!(a_worker_that_panics_stops_the_server);

async fn a_connection_limit_is_named_and_can_be_kept(database: Database) {
    let log = Log::start();
    let owner = inbox_of(0, &database).await;
    owner.ledger().await.unwrap();
    owner
        .worker(succeed)
        .ordered_by_contact()
        .drain()
        .await
        .unwrap();
    database.execute(EFFECTS).await;
    let limited = async |connections| {
        let url = database.least_privilege().await;
        let role = url.split(['/', '@']).nth(2).unwrap();
        database
            .execute(&format!("ALTER ROLE {role} CONNECTION LIMIT {connections}"))
            .await;
        url
    };

    for limit in [2, 3, 5] {
        let inbox = connect(&format!("{}?max-connections={limit}", limited(limit).await)).await;
        let ledger = inbox.ledger().await.unwrap();
        let deliveries: Vec<_> = (0..50).map(|_| sample().delivery()).collect();
        let pushes = async {
            for delivery in &deliveries {
                inbox.push(delivery).await.unwrap();
            }
        };
        let lookups = join_all((0..50).map(|_| ledger.message("m-1")));
        let pool = inbox.pool().clone();
        let worker = inbox.worker(move |job| commit_effect(pool.clone(), job));
        let all_done = async {
            let ((), lookups) = tokio::join!(pushes, lookups);
            assert!(lookups.iter().all(Result::is_ok));
            after_writes("all are done", async || counts(&inbox).await[..2] == [0, 0]).await;
        };
        worker.ordered_by_contact().run(all_done).await;
        inbox.close().await.unwrap();
    }
    assert_eq!(
        (
            database.count("effects").await,
            log.count("CONNECTION LIMIT")
        ),
        (150, 0)
    );

    let inbox = connect(&limited(2).await).await;
    assert_eq!(log.count("CONNECTION LIMIT of this role"), 1);
    let ledger = inbox.ledger().await.unwrap();
    eventually("a third connection is refused", async || {
        let lookups = join_all((0..20).map(|_| ledger.message("m-1"))).await;
        assert!(lookups.iter().all(Result::is_ok));
        log.count("the database refuses another connection") == 1
    })
    .await;

    let error = Inbox::connect(&format!("{}?max-connections=1", database.url)).await;
    assert_eq!(error.unwrap_err().kind(), ErrorKind::InvalidUrl);
}

async fn a_stricter_default_isolation_does_not_reach_the_jobs(database: Database) {
    let name = database.name();
    database
        .execute(&format!(
            "{EFFECTS}; ALTER DATABASE {name} SET default_transaction_isolation = serializable"
        ))
        .await;
    let inbox = inbox_of(1, &database).await;
    let sent_webhook_sqlx::Pool::Postgres(pool) = inbox.pool().clone() else {
        panic!("not PostgreSQL");
    };
    let handle = inbox.clone();
    let worker = inbox.worker(move |job: Job| {
        let (pool, inbox) = (pool.clone(), handle.clone());
        async move {
            let mut transaction = pool.begin().await?;
            sqlx::query("INSERT INTO effects VALUES (1)")
                .execute(&mut *transaction)
                .await?;
            let first_end = newest(&inbox).await.due_at();
            while newest(&inbox).await.due_at() == first_end {}
            Ok::<_, BoxError>(job.commit(transaction).await?)
        }
    });
    worker.lease(Duration::from_secs(3)).drain().await.unwrap();
    assert_eq!(newest(&inbox).await.last_error(), None);
    assert_eq!(database.count("effects").await, 1);
}

async fn a_worker_that_panics_stops_the_server(database: Database) {
    /// The worker catches a handler's panic, and then drops this.
    struct Bomb;

    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("in the worker's own code");
        }
    }

    let inbox = inbox_of(1, &database).await;
    let worker =
        inbox.worker(async |_: Job| -> Result<(), BoxError> { std::panic::panic_any(Bomb) });
    let shutdown = Shutdown::default().grace(Duration::ZERO);
    let served = inbox
        .serve(pending::<std::io::Result<()>>(), [worker], &shutdown)
        .await;
    assert!(served.unwrap_err().to_string().contains("a worker stopped"));
}

#[tokio::test]
async fn the_write_ahead_log_shrinks_again() {
    let database = Database::new(Engine::Sqlite).await;
    let inbox = inbox_of(1, &database).await;
    let log = format!("{}-wal", database.url.trim_start_matches("sqlite:"));
    let megabytes = || fs::metadata(&log).unwrap().len() / 1_000_000;
    database
        .execute(
            "CREATE TABLE import (bytes BLOB); INSERT INTO import VALUES (zeroblob(100000000))",
        )
        .await;
    assert!(megabytes() >= 100);
    for _ in 0..3 {
        inbox.push(&sample().delivery()).await.unwrap();
    }
    assert!(megabytes() < 70);
}
