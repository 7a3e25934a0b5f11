//! Readiness, the results hook, recovery, and migrations that users run themselves.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use jiff::Timestamp;
use sent_webhook::{BoxError, testing::Sample};
use sent_webhook_sqlx::{Dialect, Inbox, Job, JobError, LoggedEvent, Pushed, sqlx};
use sent_webhook_tests::{
    behind_poolers,
    database::{Database, Engine},
    eventually, on_both_databases, on_postgres,
};

use crate::{HOUR, connect, counts, delivery_in, inbox_of, newest, sample, succeed};

on_both_databases!(
    readiness_follows_the_database,
    the_hook_hears_each_result,
    a_recovered_event_is_stored_once_and_marked,
    pruning_is_recorded_for_its_namespace,
    a_database_made_from_the_migrations_needs_no_right_to_create,
);
on_postgres!(a_role_that_cannot_insert_is_not_ready);
behind_poolers!(readiness_follows_the_database);

async fn readiness_follows_the_database(database: Database) {
    let inbox = inbox_of(0, &database).await;
    inbox.ready().await.unwrap();
    assert_eq!(counts(&inbox).await, [0; 4]);

    let mut holder = database.pool.acquire().await.unwrap();
    let lock = database.either(
        "BEGIN IMMEDIATE",
        "BEGIN; LOCK sent_webhook_events IN EXCLUSIVE MODE",
    );
    sqlx::raw_sql(lock).execute(&mut *holder).await.unwrap();
    assert!(
        inbox
            .clone()
            .push_timeout(Duration::from_millis(400))
            .ready()
            .await
            .is_err()
    );
    sqlx::raw_sql("ROLLBACK")
        .execute(&mut *holder)
        .await
        .unwrap();
    inbox.ready().await.unwrap();

    // Only a real row meets this one.
    database.execute(database.either(
        "CREATE TRIGGER full BEFORE INSERT ON sent_webhook_events BEGIN SELECT RAISE(ABORT, 'no_room'); END",
        "ALTER TABLE sent_webhook_events ADD CONSTRAINT no_room CHECK (false)",
    )).await;
    inbox.push(&sample().delivery()).await.unwrap_err();
    assert!(
        inbox
            .ready()
            .await
            .unwrap_err()
            .to_string()
            .contains("no_room")
    );
    eventually("the failure is forgotten", async || {
        inbox.ready().await.is_ok()
    })
    .await;

    inbox.close().await.unwrap();
    assert!(inbox.ready().await.is_err());
}

async fn a_role_that_cannot_insert_is_not_ready(database: Database) {
    connect(&database.url).await;
    let url = database.least_privilege().await;
    let inbox = connect(&url).await;
    inbox.ready().await.unwrap();
    database
        .execute(&format!(
            "REVOKE INSERT ON sent_webhook_events FROM {}",
            url.split(['/', '@']).nth(2).unwrap()
        ))
        .await;
    assert!(
        inbox
            .ready()
            .await
            .unwrap_err()
            .to_string()
            .contains("permission denied")
    );
}

async fn the_hook_hears_each_result(database: Database) {
    let (inbox, heard) = (
        inbox_of(5, &database).await,
        Arc::new(Mutex::new(Vec::new())),
    );
    database
        .set_jobs("state = 'running', attempts = 12, token = 1 WHERE id = 5")
        .await;
    let worker = inbox.worker(async |job: Job| match i64::from(job.id()) {
        1 => Ok(()),
        2 => Err(BoxError::from("no luck")),
        3 => Err(JobError::permanent("hopeless").into()),
        _ => Err(JobError::retry_after(HOUR, "busy").into()),
    });
    let shared = Arc::clone(&heard);
    let worker = worker.on_result(move |result| {
        let error = result.error.map_or("-", |error| &error[..4]);
        let line = format!(
            "{} {} {error} {}",
            result.entry.id(),
            result.outcome.as_str(),
            result.duration.is_some()
        );
        shared.lock().unwrap().push(line);
        panic!("this must not stop the worker");
    });
    worker.backoff(HOUR, HOUR).drain().await.unwrap();
    heard.lock().unwrap().sort();
    assert_eq!(
        *heard.lock().unwrap(),
        [
            "1 done - true",
            "2 retrying no l true",
            "3 dead hope true",
            "4 postponed busy true",
            "5 dead the  false"
        ]
    );
}

async fn a_recovered_event_is_stored_once_and_marked(database: Database) {
    let inbox = connect(&database.url).await;
    let (ledger, stop) = (
        inbox.ledger().await.unwrap(),
        Sample::new("contact.opt_out").unwrap(),
    );
    // Two equal rows are two events.
    let rows = || {
        Vec::from_iter(
            [stop.event_id(), "a\0b"]
                .map(|id| LoggedEvent::new(id, Timestamp::now(), stop.event())),
        )
    };
    let scoped = inbox.in_namespace("app");
    assert_eq!(
        (
            scoped.recover(rows()).await.unwrap(),
            scoped.recover(rows()).await.unwrap()
        ),
        (2, 0)
    );
    let entry = newest(&inbox).await;
    assert_eq!((entry.is_recovered(), entry.namespace()), (true, "app"));
    assert!(
        ledger
            .consent(stop.event().contact().unwrap())
            .await
            .unwrap()
            .is_opted_out()
    );
    // If the row's id is the event's, Sent's own late delivery is a duplicate.
    assert_eq!(
        inbox.push(&delivery_in("app", &stop).await).await.unwrap(),
        Pushed::Duplicate
    );
    inbox.push(&sample().delivery()).await.unwrap();
    assert!(!newest(&inbox).await.is_recovered());
}

async fn pruning_is_recorded_for_its_namespace(database: Database) {
    let inbox = connect(&database.url).await;
    for namespace in ["a/tenant", "b"] {
        inbox
            .push(&delivery_in(namespace, &sample()).await)
            .await
            .unwrap();
    }
    inbox.worker(succeed).drain().await.unwrap();
    let received_at = inbox.get(1.into()).await.unwrap().unwrap().received_at();
    assert_eq!(inbox.pruned_until().await.unwrap(), None);
    assert_eq!(
        inbox.in_namespace("a").prune(Duration::ZERO).await.unwrap(),
        1
    );
    assert_eq!(
        inbox.in_namespace("a/tenant").pruned_until().await.unwrap(),
        Some(received_at)
    );
    assert_eq!(inbox.in_namespace("b").pruned_until().await.unwrap(), None);
}

async fn a_database_made_from_the_migrations_needs_no_right_to_create(database: Database) {
    if database.engine == Engine::Sqlite {
        std::fs::write(database.url.trim_start_matches("sqlite:"), "").unwrap();
    }
    for (_, sql) in database
        .either(Dialect::Sqlite, Dialect::Postgres)
        .migrations()
    {
        database.execute(sql).await;
    }
    let url = match database.engine {
        Engine::Sqlite => database.url.clone(),
        Engine::Postgres => database.least_privilege().await,
    };
    let inbox = Inbox::open(&url).await.unwrap();
    let (ledger, stop) = (
        inbox.ledger().await.unwrap(),
        Sample::new("contact.opt_out")
            .unwrap()
            .contact("+15555550142"),
    );
    inbox.push(&stop.delivery()).await.unwrap();
    assert_eq!(
        inbox
            .worker(succeed)
            .ordered_by_contact()
            .drain()
            .await
            .unwrap(),
        1
    );
    assert_eq!(
        inbox
            .erase(&"+15555550142".parse().unwrap())
            .await
            .unwrap()
            .rows,
        1
    );
    assert!(ledger.consent("+15555550142").await.unwrap().is_opted_out());
    assert_eq!(inbox.prune(Duration::ZERO).await.unwrap(), 1);
    assert!(connect(&url).await.pruned_until().await.unwrap().is_some());
}
