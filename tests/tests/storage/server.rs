//! What operators do to a PostgreSQL server: restores, roles, limits and settings.

use std::time::Duration;

use futures_util::future::join_all;
use sent_webhook::Secret;
use sent_webhook_sqlx::{Inbox, Pushed::Stored};
use sent_webhook_tests::{
    database::{Database, Engine},
    eventually,
    program::{Process, program},
    replica::{all_worked_once, deliver, replica},
};

use crate::{connect, counts, inbox_of, newest, sample, succeed};

sent_webhook_tests::on_postgres! {
    a_restore_that_leaves_the_sequence_behind_loses_nothing,
    a_role_that_cannot_mend_the_sequence_is_told_how,
    the_example_runs_under_a_role_that_can_create_nothing,
    a_push_is_durable_whatever_the_servers_defaults,
    claims_read_no_more_than_they_take_whatever_the_statistics,
    pushes_keep_a_connection_when_the_role_has_no_more,
    killed_sessions_fail_no_push,
    missing_tables_are_named,
}

const RESTART_IDS: &str = "ALTER TABLE sent_webhook_events ALTER id RESTART";

async fn a_restore_that_leaves_the_sequence_behind_loses_nothing(database: Database) {
    let inbox = inbox_of(50, &database).await;
    database.execute(RESTART_IDS).await;
    let deliveries: Vec<_> = (0..10).map(|_| sample().delivery()).collect();
    let pushed = join_all(deliveries.iter().map(|delivery| inbox.push(delivery))).await;
    assert!(pushed.into_iter().all(|pushed| pushed.unwrap() == Stored));
    assert_eq!(inbox.worker(succeed).drain().await.unwrap(), 60);

    // With the first rows pruned nothing conflicts, but their ids must not be used again.
    database
        .execute(&format!(
            "DELETE FROM sent_webhook_jobs WHERE id < 20; DELETE FROM sent_webhook_events WHERE id < 20; {RESTART_IDS}"
        ))
        .await;
    let inbox = inbox_of(1, &database).await;
    assert_eq!(newest(&inbox).await.attempts(), 0);
}

async fn a_role_that_cannot_mend_the_sequence_is_told_how(database: Database) {
    inbox_of(50, &database).await;
    database.execute(RESTART_IDS).await;
    let (inbox, delivery) = (
        connect(&database.least_privilege().await).await,
        sample().delivery(),
    );
    let error = inbox.push(&delivery).await.unwrap_err().to_string();
    database
        .execute(error.split('`').nth(1).expect(&error))
        .await;
    assert_eq!(inbox.push(&delivery).await.unwrap(), Stored);
}

async fn the_example_runs_under_a_role_that_can_create_nothing(database: Database) {
    let error = Inbox::connect(&database.least_privilege().await)
        .await
        .unwrap_err();
    assert!(
        error
            .to_string()
            .contains("cannot create the inbox's tables"),
        "{error}"
    );

    let (secret, sample) = (Secret::generate().unwrap(), sample());
    replica("example-inbox", &database, &secret).address().await;
    let mut command = program("example-inbox");
    command.env("DATABASE_URL", database.least_privilege().await);
    let mut server = Process::start(command.env("SENT_DM_WEBHOOK_SECRET", secret.reveal()));
    let address = server.address().await;
    deliver(&sample, &secret, || address).await;
    all_worked_once(&database, &[sample]).await;
}

async fn a_push_is_durable_whatever_the_servers_defaults(_: Database) {
    for pooler in [None, Some("TRANSACTION")] {
        let database = Database::new(Engine::Postgres).await;
        let name = database.name();
        database
            .execute(&format!(
                "ALTER DATABASE {name} SET synchronous_commit = off;
                 ALTER DATABASE {name} SET default_transaction_isolation = serializable"
            ))
            .await;
        let database = pooler.into_iter().fold(database, Database::behind_pooler);
        let inbox = inbox_of(0, &database).await;
        database
            .execute(
                "ALTER TABLE sent_webhook_events ADD settings text DEFAULT
                 current_setting('synchronous_commit') || ', ' || current_setting('transaction_isolation')",
            )
            .await;
        inbox.push(&sample().delivery()).await.unwrap();
        let settings = database
            .texts("SELECT settings FROM sent_webhook_events")
            .await;
        assert_eq!(settings, ["on, read committed"]);
    }
}

async fn claims_read_no_more_than_they_take_whatever_the_statistics(database: Database) {
    inbox_of(0, &database).await.close().await.unwrap();
    database
        .execute("ALTER TABLE sent_webhook_jobs SET (autovacuum_enabled = off); ALTER TABLE sent_webhook_lanes SET (autovacuum_enabled = off)")
        .await;
    database.fill(2000, "done").await;
    database.execute("VACUUM ANALYZE").await;
    for (round, namespace) in [(1, None), (2, Some(""))] {
        database.fill(2000, "pending").await;
        let inbox = inbox_of(0, &database).await;
        let worker = namespace
            .into_iter()
            .fold(inbox.worker(succeed), |worker, name| worker.namespace(name));
        assert_eq!(worker.concurrency(16).drain().await.unwrap(), 2000);
        // A session reports its figures when it ends.
        inbox.close().await.unwrap();
        let reported = format!(
            "pg_stat_user_tables WHERE relname = 'sent_webhook_jobs' AND n_tup_upd >= {}",
            round * 4000
        );
        eventually("they are reported", async || {
            database.count(&reported).await == 1
        })
        .await;
    }
    // Sorting the backlog for each claim would read a quarter of a million rows.
    let wasteful = "pg_stat_user_tables WHERE seq_tup_read + idx_tup_fetch > 40000";
    assert_eq!(database.count(wasteful).await, 0);
}

async fn pushes_keep_a_connection_when_the_role_has_no_more(database: Database) {
    inbox_of(0, &database).await;
    let url = database.least_privilege().await;
    let inbox = connect(&url).await;
    let role = url.split(['/', '@']).nth(2).unwrap();
    database
        .execute(&format!("ALTER ROLE {role} CONNECTION LIMIT 0"))
        .await;
    assert_eq!(inbox.push(&sample().delivery()).await.unwrap(), Stored);
    let error = Inbox::connect(&url).await.unwrap_err();
    assert!(
        error.to_string().contains("too many connections"),
        "{error}"
    );
}

async fn killed_sessions_fail_no_push(database: Database) {
    let inbox = inbox_of(1, &database).await;
    for idle in [Duration::ZERO, Duration::from_millis(1100)] {
        database
            .execute(
                "SELECT count(pg_terminate_backend(pid, 5000)) FROM pg_stat_activity
                 WHERE datname = current_database() AND pid <> pg_backend_pid()",
            )
            .await;
        tokio::time::sleep(idle).await;
        assert_eq!(inbox.push(&sample().delivery()).await.unwrap(), Stored);
        assert_eq!(counts(&inbox).await[1..], [0; 3]);
    }
}

async fn missing_tables_are_named(database: Database) {
    let (inbox, delivery) = (inbox_of(1, &database).await, sample().delivery());
    database
        .execute("ALTER TABLE sent_webhook_events RENAME TO away")
        .await;
    let error = inbox.push(&delivery).await.unwrap_err();
    assert!(error.to_string().contains("tables were dropped"), "{error}");
    database
        .execute("ALTER TABLE away RENAME TO sent_webhook_events")
        .await;
    assert_eq!(inbox.push(&delivery).await.unwrap(), Stored);
}
