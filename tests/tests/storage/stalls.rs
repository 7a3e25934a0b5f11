//! Connections, jobs and neighbours that stop in the middle of their work.

use std::{future::pending, time::Duration};

use futures_util::{FutureExt, future::join_all};
use sent_webhook::testing::check_store;
use sent_webhook_sqlx::{ErrorKind, Inbox, Job, Pushed::Stored, SqlStore};
use sent_webhook_tests::{
    database::Database,
    eventually,
    relay::{Fault, Relay},
    signal::after_writes,
};
use tokio::sync::oneshot;

use crate::{
    HOUR, connect, counts, inbox_of, sample, succeed,
    worker::{EFFECTS, commit_effect, steered},
};

sent_webhook_tests::on_postgres! {
    a_push_outlives_its_connection,
    a_stalled_push_holds_up_no_other,
    a_stalled_connection_leaves_the_applications_pool,
    only_the_copy_waits_for_a_frozen_neighbour,
    jobs_whose_commits_hang_hold_up_nothing_else,
    a_claim_whose_answer_is_lost_costs_no_attempt,
    a_claim_that_fails_late_leaves_the_next_ones_lease_alone,
    a_stalled_result_or_renewal_is_sent_again,
    a_stalled_prune_ends,
    a_frozen_claim_loses_its_lanes_within_a_pushs_timeout,
    a_stop_does_not_wait_for_a_stalled_claim,
    a_stalled_job_connection_leaves_the_pool,
    the_store_outlives_its_connections,
}

const INSERT: &str = "INSERT INTO sent_webhook_events";
const CLAIM: &str = "state = 'running', state_at";
const APPLY: &str = "token = NULL";
const FAULTS: [Fault; 3] = [Fault::StallRequest, Fault::StallAnswer, Fault::CutAnswer];

async fn relayed(database: &Database) -> (Relay, Inbox) {
    let relay = Relay::to(&database.url).await;
    let inbox = connect(&relay.url).await;
    (relay, inbox)
}

async fn all_closed(relay: &Relay) {
    assert!(relay.has_struck());
    relay.stalled(0).await;
}

async fn a_push_outlives_its_connection(database: Database) {
    let (relay, inbox) = relayed(&database).await;
    let inbox = inbox.push_timeout(Duration::from_secs(8));
    for fault in FAULTS {
        relay.plan(INSERT, fault);
        assert_eq!(
            inbox.push(&sample().delivery()).await.unwrap(),
            Stored,
            "{fault:?}"
        );
    }
    assert_eq!(counts(&inbox).await, [3, 0, 0, 0]);
    all_closed(&relay).await;
}

async fn a_stalled_push_holds_up_no_other(database: Database) {
    let (relay, inbox) = relayed(&database).await;
    let (patient, delivery) = (inbox.clone().push_timeout(HOUR), sample().delivery());
    relay.plan(INSERT, Fault::StallRequest);
    let stalled = tokio::spawn(async move { patient.push(&delivery).await });
    relay.stalled(1).await;

    assert_eq!(inbox.push(&sample().delivery()).await.unwrap(), Stored);
    assert!(!stalled.is_finished());
}

async fn a_stalled_connection_leaves_the_applications_pool(database: Database) {
    let relay = Relay::to(&database.url).await;
    let pool = sqlx::postgres::PgPoolOptions::new().max_connections(1);
    let inbox = Inbox::from_pool(pool.connect(&relay.url).await.unwrap()).await;
    let inbox = inbox.unwrap().push_timeout(Duration::from_secs(8));
    relay.plan(INSERT, Fault::StallAnswer);
    assert_eq!(inbox.push(&sample().delivery()).await.unwrap(), Stored);
    all_closed(&relay).await;
}

async fn only_the_copy_waits_for_a_frozen_neighbour(database: Database) {
    let inbox = inbox_of(0, &database).await;
    let copies: Vec<_> = (0..20).map(|_| sample().delivery()).collect();
    let mut neighbour = database.pool.begin().await.unwrap();
    for copy in &copies {
        let insert = sqlx::query(
            "INSERT INTO sent_webhook_events (received_at, origin, event_key, signed_key, namespace, signed_id, body)
             VALUES (0, 'delivery', $1, $1, '', '', '')",
        );
        let key = copy.keys().event().as_bytes().to_vec();
        insert.bind(key).execute(&mut *neighbour).await.unwrap();
    }

    let hasty = inbox.clone().push_timeout(Duration::from_secs(3));
    let error = hasty.push(&copies[0]).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut);
    assert!(error.to_string().contains("another transaction"), "{error}");

    // On this one thread, the copies and the others start in one batch.
    let others: Vec<_> = (0..20).map(|_| sample().delivery()).collect();
    let (copies, ()) = tokio::join!(
        join_all(copies.iter().map(|copy| inbox.push(copy))),
        async {
            let pushed = join_all(others.iter().map(|other| inbox.push(other))).await;
            assert!(pushed.into_iter().all(|pushed| pushed.unwrap() == Stored));
            neighbour.rollback().await.unwrap();
        }
    );
    assert!(copies.into_iter().all(|pushed| pushed.unwrap() == Stored));
}

async fn jobs_whose_commits_hang_hold_up_nothing_else(database: Database) {
    // So many that they have every connection of the jobs' pool.
    let inbox = inbox_of(10, &database).await;
    database
        .execute(&format!(
            "{EFFECTS};
             CREATE FUNCTION hang() RETURNS trigger LANGUAGE plpgsql
                 AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(7); RETURN NULL; END';
             CREATE CONSTRAINT TRIGGER hang AFTER INSERT ON effects DEFERRABLE INITIALLY DEFERRED
                 FOR EACH ROW EXECUTE FUNCTION hang()"
        ))
        .await;
    let hold = database
        .pool
        .begin_with("BEGIN; SELECT pg_advisory_xact_lock(7)")
        .await;
    let pool = inbox.pool().clone();
    let worker = inbox.worker(move |job: Job| {
        let pool = pool.clone();
        async move {
            match i64::from(job.id()) {
                ..=10 => commit_effect(pool, job).await,
                // Long enough to need renewals, which share a statement with the locked rows.
                _ => {
                    tokio::time::sleep(Duration::from_secs(4)).await;
                    Ok(())
                }
            }
        }
    });
    let running = tokio::spawn(
        worker
            .concurrency(12)
            .lease(Duration::from_secs(3))
            .run(pending::<()>()),
    );
    let waiting = format!(
        "pg_stat_activity WHERE datname = '{}' AND wait_event_type = 'Lock'",
        database.name()
    );
    eventually("they hang", async || database.count(&waiting).await == 10).await;

    inbox.push(&sample().delivery()).await.unwrap();
    after_writes("another job is done", async || {
        counts(&inbox).await == [0, 10, 1, 0]
    })
    .await;
    assert_eq!(database.count(&waiting).await, 10);
    hold.unwrap().rollback().await.unwrap();
    after_writes("all are done", async || {
        counts(&inbox).await == [0, 0, 11, 0]
    })
    .await;
    assert_eq!(
        database.count("sent_webhook_jobs WHERE attempts = 1").await,
        11
    );
    running.abort();
}

async fn a_claim_whose_answer_is_lost_costs_no_attempt(database: Database) {
    let (relay, inbox) = relayed(&database).await;
    for (round, fault) in (1..).zip(FAULTS) {
        inbox.push(&sample().delivery()).await.unwrap();
        relay.plan(CLAIM, fault);
        let running = tokio::spawn(inbox.worker(succeed).lease(HOUR).run(pending::<()>()));
        let done = "sent_webhook_jobs WHERE state = 'done' AND attempts = 1";
        after_writes("it is done", async || database.count(done).await == round).await;
        running.abort();
    }
    all_closed(&relay).await;
}

async fn a_stalled_result_or_renewal_is_sent_again(database: Database) {
    let (relay, inbox) = relayed(&database).await;
    inbox.push(&sample().delivery()).await.unwrap();
    let (worker, mut started) = steered(&inbox);
    let drained = tokio::spawn(worker.lease(Duration::from_secs(9)).drain());
    let (job, result) = started.recv().await.unwrap();

    relay.plan("SET state_at =", Fault::StallRequest);
    let renewed = format!(
        "sent_webhook_jobs WHERE state_at > {}",
        job.due_at().unwrap().as_millisecond()
    );
    after_writes("it is renewed", async || {
        database.count(&renewed).await == 1
    })
    .await;
    relay.plan(APPLY, Fault::StallRequest);
    drop(result);
    assert_eq!(drained.await.unwrap().unwrap(), 1);
    assert_eq!(counts(&inbox).await, [0, 0, 1, 0]);
    all_closed(&relay).await;
}

async fn a_stalled_prune_ends(database: Database) {
    let (relay, inbox) = relayed(&database).await;
    database.fill(600, "done").await;
    relay.plan("DELETE FROM", Fault::StallRequest);
    assert_eq!(inbox.prune(Duration::ZERO).await.unwrap(), 600);
    all_closed(&relay).await;
}

async fn a_stop_does_not_wait_for_a_stalled_claim(database: Database) {
    let (relay, inbox) = relayed(&database).await;
    inbox.push(&sample().delivery()).await.unwrap();
    relay.plan(CLAIM, Fault::StallAnswer);
    let (stop, stopped) = oneshot::channel::<()>();
    let running = tokio::spawn(inbox.worker(succeed).lease(HOUR).run(stopped));
    relay.struck().await;
    drop(stop);
    running.await.unwrap();
    // Had it waited, it would have claimed the job again and run it.
    assert_eq!(counts(&inbox).await[2], 0);
    all_closed(&relay).await;
}

async fn a_stalled_job_connection_leaves_the_pool(database: Database) {
    let (relay, inbox) = relayed(&database).await;
    database.execute(EFFECTS).await;
    inbox.push(&sample().delivery()).await.unwrap();
    // The server has the job's row locked until this connection closes.
    relay.plan(APPLY, Fault::StallAnswer);
    let pool = inbox.pool().clone();
    let worker = inbox.worker(move |job| commit_effect(pool.clone(), job));
    let worker = worker
        .job_timeout(Duration::from_secs(3))
        .backoff(Duration::ZERO, Duration::ZERO);
    assert!(worker.lease(HOUR).drain().await.unwrap() >= 2);
    assert_eq!(database.count("effects").await, 1);
    all_closed(&relay).await;
}

async fn the_store_outlives_its_connections(database: Database) {
    let relay = Relay::to(&database.url).await;
    let store = SqlStore::connect(&relay.url).await.unwrap();
    relay.plan("SELECT token IS NULL", Fault::StallAnswer);
    relay.plan("COMMIT", Fault::CutAnswer);
    check_store(&store).await;
    all_closed(&relay).await;
}

async fn a_frozen_claim_loses_its_lanes_within_a_pushs_timeout(database: Database) {
    let (relay, frozen) = relayed(&database).await;
    let receiver = Inbox::connect(&database.url).await.unwrap();
    let text = || crate::order::reply(crate::order::A, 1).delivery();
    receiver.push(&text()).await.unwrap();
    relay.plan(CLAIM, Fault::StallAnswer);
    let running = tokio::spawn(frozen.worker(succeed).run(std::future::pending::<()>()));
    relay.struck().await;

    receiver.push(&text()).await.unwrap();
    running.abort();
    assert_eq!(receiver.worker(succeed).drain().await.unwrap(), 2);
}

async fn a_claim_that_fails_late_leaves_the_next_ones_lease_alone(database: Database) {
    let (relay, inbox) = relayed(&database).await;
    inbox.push(&sample().delivery()).await.unwrap();
    // The server rolls it back after a second, and the worker gives it up after three.
    relay.plan(CLAIM, Fault::StallAnswer);
    let (worker, mut started) = steered(&inbox);
    let worker = worker
        .prefetch(200)
        .lease(HOUR)
        .poll_interval(Duration::from_millis(50));
    let running = tokio::spawn(worker.run(pending::<()>()));
    let (job, _result) = started.recv().await.unwrap();
    all_closed(&relay).await;

    inbox.push(&sample().delivery()).await.unwrap();
    assert_ne!(started.recv().await.unwrap().0.id(), job.id());
    assert!(job.lease_lost().now_or_never().is_none());
    running.abort();
}
