use std::{
    collections::HashSet,
    future::pending,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::future::join_all;
use sent_webhook::BoxError;
use sent_webhook_sqlx::{Error, ErrorKind, Inbox, Job, JobState, ListFilter, Pool, Worker};
use sent_webhook_tests::{database::Database, signal::after_writes};
use tokio::{
    sync::{mpsc, oneshot},
    time::{sleep, timeout},
};

use crate::{HOUR, counts, delivery_in, fail, inbox_of, newest, sample, succeed};

sent_webhook_tests::on_both_databases! {
    workers_share_jobs_and_each_runs_once,
    a_job_that_always_fails_ends_dead_and_holds_up_no_other,
    the_delay_doubles_with_jitter_up_to_its_limit,
    concurrency_is_limited_and_a_stop_finishes_what_has_started,
    a_long_job_keeps_its_lease,
    a_worker_never_takes_over_its_own_job,
    a_stale_holder_can_neither_complete_nor_fail_the_job,
    a_commit_decides_the_job_whatever_the_handler_returns,
    a_worker_takes_its_namespace_and_its_tenants,
    a_job_learns_that_its_lease_is_lost,
    a_recovered_job_holds_up_no_other,
    a_result_that_the_database_refuses_holds_up_no_other,
    a_job_made_due_again_while_it_runs_belongs_to_the_new_attempt,
}

sent_webhook_tests::behind_poolers! {
    workers_share_jobs_and_each_runs_once,
    a_worker_takes_its_namespace_and_its_tenants,
}

pub(crate) const EFFECTS: &str = "CREATE TABLE effects (id BIGINT)";

pub(crate) async fn commit_effect(pool: Pool, job: Job) -> Result<(), Error> {
    const EFFECT: &str = "INSERT INTO effects VALUES ($1)";
    let id = i64::from(job.id());
    match pool {
        Pool::Sqlite(pool) => {
            let mut transaction = pool.begin_with("BEGIN IMMEDIATE").await?;
            sqlx::query(EFFECT)
                .bind(id)
                .execute(&mut *transaction)
                .await?;
            job.commit(transaction).await
        }
        Pool::Postgres(pool) => {
            let mut transaction = pool.begin().await?;
            sqlx::query(EFFECT)
                .bind(id)
                .execute(&mut *transaction)
                .await?;
            job.commit(transaction).await
        }
        _ => unreachable!(),
    }
}

pub(crate) type Started = mpsc::UnboundedReceiver<(Job, oneshot::Sender<Result<(), &'static str>>)>;

/// A worker that hands each job to the test, and waits to be told its result.
pub(crate) fn steered(inbox: &Inbox) -> (Worker, Started) {
    let (jobs, started) = mpsc::unbounded_channel();
    let worker = inbox.worker(move |job| {
        let (sender, result) = oneshot::channel();
        jobs.send((job, sender)).unwrap();
        async { result.await.unwrap_or(Ok(())) }
    });
    (worker, started)
}

async fn workers_share_jobs_and_each_runs_once(database: Database) {
    let inboxes = join_all((0..3).map(|_| inbox_of(40, &database))).await;
    database.execute(EFFECTS).await;
    let drained = inboxes.iter().map(|inbox| {
        let pool = inbox.pool().clone();
        inbox
            .worker(move |job| commit_effect(pool.clone(), job))
            .drain()
    });
    let attempts = join_all(drained).await.into_iter().map(Result::unwrap);
    assert_eq!(attempts.sum::<u64>(), 120);
    assert_eq!(database.count("effects").await, 120);
    assert_eq!(counts(&inboxes[0]).await, [0, 0, 120, 0]);
}

async fn a_job_that_always_fails_ends_dead_and_holds_up_no_other(database: Database) {
    let inbox = inbox_of(8, &database).await;
    let worker = inbox.worker(async |job: Job| match i64::from(job.id()) {
        1 => Err(BoxError::from(format!("attempt {}", job.attempts()))),
        2 => panic!("at attempt {}", job.attempts()),
        3 => pending().await,
        4 => Err("é".repeat(100_000).into()),
        _ => Ok(()),
    });
    let worker = worker
        .concurrency(1)
        .max_attempts(3)
        .job_timeout(Duration::from_millis(200));
    let attempts = worker.backoff(Duration::ZERO, Duration::ZERO).drain().await;
    assert_eq!(attempts.unwrap(), 4 * 3 + 4);
    assert_eq!(counts(&inbox).await, [0, 0, 4, 4]);

    let dead = inbox
        .list(&ListFilter::default().state(JobState::Dead))
        .await
        .unwrap();
    let errors: Vec<_> = dead
        .iter()
        .rev()
        .map(|entry| entry.last_error().unwrap())
        .collect();
    let panic = "the job panicked: at attempt 3";
    assert_eq!(errors[..3], ["attempt 3", panic, "the job took over 200ms"]);
    assert_eq!(errors[3].len(), 65_536);
}

async fn the_delay_doubles_with_jitter_up_to_its_limit(database: Database) {
    let inbox = inbox_of(10, &database).await;
    for hours in [1, 2, 4, 5, 5] {
        database.set_jobs("state_at = 0").await;
        let before = jiff::Timestamp::now() - Duration::from_secs(1);
        let worker = inbox.worker(fail).backoff(HOUR, 5 * HOUR);
        assert_eq!(worker.drain().await.unwrap(), 10);

        let allowed = before + hours * HOUR / 2..jiff::Timestamp::now() + hours * HOUR;
        let entries = inbox.list(&ListFilter::default()).await.unwrap();
        let due: Vec<_> = entries
            .iter()
            .map(|entry| entry.due_at().unwrap())
            .collect();
        assert!(due.iter().all(|due| allowed.contains(due)), "{due:?}");
        assert!(
            due.iter()
                .map(|due| due.as_second())
                .collect::<HashSet<i64>>()
                .len()
                > 5
        );
    }
}

async fn concurrency_is_limited_and_a_stop_finishes_what_has_started(database: Database) {
    let inbox = inbox_of(0, &database).await;
    let ((worker, mut started), (stop, stopped)) = (steered(&inbox), oneshot::channel::<()>());
    // Only a push can wake it.
    let mut running = tokio::spawn(worker.concurrency(2).poll_interval(HOUR).run(stopped));
    for _ in 0..4 {
        inbox.push(&sample().delivery()).await.unwrap();
    }
    let (first, second) = (started.recv().await, started.recv().await);
    assert!(
        timeout(Duration::from_millis(100), started.recv())
            .await
            .is_err()
    );
    drop(first);
    let third = started.recv().await;

    drop(stop);
    assert!(
        timeout(Duration::from_millis(100), &mut running)
            .await
            .is_err()
    );
    drop((second, third));
    running.await.unwrap();
    assert_eq!(counts(&inbox).await, [1, 0, 3, 0]);
}

async fn a_long_job_keeps_its_lease(database: Database) {
    let inbox = inbox_of(1, &database).await;
    let (worker, mut started) = steered(&inbox);
    let drained = tokio::spawn(worker.lease(Duration::from_millis(300)).drain());
    let (job, result) = started.recv().await.unwrap();
    let long_after = job.due_at().unwrap() + Duration::from_millis(600);
    let renewed = async || newest(&inbox).await.due_at().unwrap() > long_after;
    after_writes("the lease is renewed", renewed).await;
    drop(result);
    assert_eq!(drained.await.unwrap().unwrap(), 1);
}

async fn a_worker_never_takes_over_its_own_job(database: Database) {
    let inbox = inbox_of(0, &database).await;
    for attempts in [1, 2] {
        let ((worker, mut started), (stop, stopped)) = (steered(&inbox), oneshot::channel::<()>());
        let worker = worker
            .max_attempts(attempts)
            .lease(HOUR)
            .poll_interval(Duration::from_millis(5));
        let running = tokio::spawn(worker.run(stopped));
        inbox.push(&sample().delivery()).await.unwrap();
        let job = started.recv().await;
        database.expire_leases().await;
        assert!(
            timeout(Duration::from_millis(200), started.recv())
                .await
                .is_err()
        );
        drop((job, stop));
        running.await.unwrap();
        assert_eq!(newest(&inbox).await.state(), JobState::Done);
    }
}

async fn a_stale_holder_can_neither_complete_nor_fail_the_job(database: Database) {
    let inbox = inbox_of(0, &database).await;
    database.execute(EFFECTS).await;
    for (round, ending) in [None, Some(Ok(())), Some(Err("late"))]
        .into_iter()
        .enumerate()
    {
        inbox.push(&sample().delivery()).await.unwrap();
        let claim = async || {
            let (worker, mut started) = steered(&inbox);
            let drained = tokio::spawn(worker.lease(HOUR).drain());
            (started.recv().await.unwrap(), drained)
        };
        let ((stale, stale_result), stale_worker) = claim().await;
        assert_eq!(inbox.worker(succeed).drain().await.unwrap(), 0);
        database.expire_leases().await;
        let ((holder, holder_result), holder_worker) = claim().await;
        assert_eq!(holder.attempts(), 2);

        if ending.is_none() {
            let error = commit_effect(inbox.pool().clone(), stale)
                .await
                .unwrap_err();
            assert_eq!(error.kind(), ErrorKind::LeaseLost);
        }
        stale_result.send(ending.unwrap_or(Ok(()))).unwrap();
        stale_worker.await.unwrap().unwrap();
        assert_eq!(newest(&inbox).await.state(), JobState::Running);

        commit_effect(inbox.pool().clone(), holder).await.unwrap();
        drop(holder_result);
        holder_worker.await.unwrap().unwrap();
        assert_eq!(database.count("effects").await, round + 1);
    }
}

async fn a_commit_decides_the_job_whatever_the_handler_returns(database: Database) {
    let inbox = inbox_of(2, &database).await;
    // Job 2's effect breaks a constraint, which is checked only at the commit.
    database
        .execute(
            "CREATE TABLE allowed (id BIGINT PRIMARY KEY); INSERT INTO allowed VALUES (1);
             CREATE TABLE effects (id BIGINT REFERENCES allowed DEFERRABLE INITIALLY DEFERRED)",
        )
        .await;
    let pool = inbox.pool().clone();
    let contrary = inbox.worker(move |job| {
        let committed = commit_effect(pool.clone(), job);
        async { committed.await.map_or(Ok(()), |()| Err("after the commit")) }
    });
    assert_eq!(contrary.backoff(HOUR, HOUR).drain().await.unwrap(), 2);
    assert_eq!(counts(&inbox).await, [1, 0, 1, 0]);
    assert_eq!(
        newest(&inbox).await.last_error(),
        Some("the job's commit failed")
    );
    assert_eq!(database.count("effects").await, 1);
}

async fn a_worker_takes_its_namespace_and_its_tenants(database: Database) {
    let (inbox, sample) = (inbox_of(0, &database).await, sample());
    for namespace in [
        "", "app", "app/a", "app/ab", "app/a/x", "app-2", "apps/a", "%",
    ] {
        inbox
            .push(&delivery_in(namespace, &sample).await)
            .await
            .unwrap();
    }
    for (namespace, expected) in [
        ("app/a", &["app/a", "app/a/x"][..]),
        ("app", &["app", "app/ab"]),
        ("%", &["%"]),
        ("", &[""]),
    ] {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let record = Arc::clone(&seen);
        let worker = inbox.worker(move |job| {
            record.lock().unwrap().push(job.namespace().to_owned());
            succeed(job)
        });
        worker
            .namespace(namespace)
            .concurrency(1)
            .drain()
            .await
            .unwrap();
        assert_eq!(*seen.lock().unwrap(), expected);
    }

    // Nor does it prune what is another's.
    sleep(Duration::from_millis(5)).await;
    inbox
        .worker(succeed)
        .namespace("app")
        .retention(Duration::ZERO)
        .drain()
        .await
        .unwrap();
    assert_eq!(counts(&inbox).await, [2, 0, 2, 0]);
    assert_eq!(
        inbox
            .list(&ListFilter::default().namespace("apps"))
            .await
            .unwrap()
            .len(),
        1
    );
}

async fn a_job_learns_that_its_lease_is_lost(database: Database) {
    let inbox = inbox_of(1, &database).await;
    let (worker, mut started) = steered(&inbox);
    let running = tokio::spawn(worker.lease(Duration::from_secs(6)).run(pending::<()>()));
    let (job, _result) = started.recv().await.unwrap();
    assert!(
        timeout(Duration::from_millis(100), job.lease_lost())
            .await
            .is_err()
    );
    database
        .execute("UPDATE sent_webhook_jobs SET token = 1")
        .await;
    timeout(HOUR / 60, job.lease_lost()).await.unwrap();
    running.abort();
}

async fn a_result_that_the_database_refuses_holds_up_no_other(database: Database) {
    let inbox = inbox_of(16, &database).await;
    database
        .execute(database.either(
            "CREATE TRIGGER never BEFORE UPDATE ON sent_webhook_jobs
             WHEN NEW.id = 5 AND NEW.state = 'done' BEGIN SELECT RAISE(ABORT, 'never'); END",
            "ALTER TABLE sent_webhook_jobs ADD CHECK (id <> 5 OR state <> 'done')",
        ))
        .await;
    let worker = inbox.worker(succeed).concurrency(16).lease(HOUR);
    let running = tokio::spawn(worker.run(pending::<()>()));
    after_writes("the others are done", async || {
        counts(&inbox).await == [0, 1, 15, 0]
    })
    .await;
    running.abort();
}

async fn a_job_made_due_again_while_it_runs_belongs_to_the_new_attempt(database: Database) {
    let inbox = inbox_of(1, &database).await;
    let ((worker, mut started), (stop, stopped)) = (steered(&inbox), oneshot::channel::<()>());
    let running = tokio::spawn(worker.lease(HOUR).run(stopped));
    let (first, first_result) = started.recv().await.unwrap();
    inbox.retry(first.id()).await.unwrap();
    let (_second, second_result) = started.recv().await.unwrap();
    first.lease_lost().await;

    first_result.send(Ok(())).unwrap();
    second_result.send(Err("second")).unwrap();
    drop(stop);
    running.await.unwrap();
    let entry = newest(&inbox).await;
    assert_eq!(
        (entry.state(), entry.last_error()),
        (JobState::Pending, Some("second"))
    );
}

async fn a_recovered_job_holds_up_no_other(database: Database) {
    let inbox = inbox_of(2, &database).await;
    database
        .set_jobs("state = 'running', state_at = 0, attempts = 1 WHERE id = 1")
        .await;
    let (worker, mut started) = steered(&inbox);
    let drained = tokio::spawn(worker.drain());
    drop([started.recv().await, started.recv().await]);
    assert_eq!(drained.await.unwrap().unwrap(), 2);
}
