//! The jobs of a turn that are leased one at a time, each by the commit that completes the one before it.

use std::{
    future::pending,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::future::try_join_all;
use sent_webhook::Payload;
use sent_webhook_sqlx::{Inbox, Job, JobError, JobOutcome, JobState, ListFilter, Worker};
use sent_webhook_tests::{
    database::Database,
    eventually,
    relay::{Fault, Relay},
};
use tokio::{sync::oneshot, time::sleep};

use crate::{
    HOUR, connect, counts, inbox_of,
    order::{A, B, push, reply, time_of},
    prefetch::{UNTRIED, ahead, drain, first_attempts},
    worker::{Started, steered},
};

sent_webhook_tests::on_both_databases! {
    one_claim_serves_more_jobs_than_the_worker_may_hold,
    a_late_event_waits_for_the_turn,
    a_retry_holds_the_successors_back_and_a_dead_job_does_not,
    a_successor_that_is_not_due_is_left,
    a_result_that_does_not_count_leases_nothing,
    a_successor_that_is_placed_again_keeps_its_contact_busy,
    a_successor_that_has_become_a_replay_is_left,
    replays_have_successors_too,
    a_stop_leases_no_successor,
    a_slow_turn_ends_and_lets_another_contact_in,
    after_a_crash_a_successor_keeps_its_attempt_and_its_place,
    a_successors_long_body_is_read_when_it_starts,
    each_row_of_a_shared_commit_gets_its_own_result,
}

sent_webhook_tests::behind_poolers!(one_claim_serves_more_jobs_than_the_worker_may_hold);
sent_webhook_tests::on_postgres! {
    a_locked_successor_holds_up_no_result,
    no_cut_strands_or_repeats_a_job,
}

const FIVE: [(&str, i64); 5] = [(A, 1), (A, 2), (A, 3), (A, 4), (A, 5)];
/// The jobs of one claim share a token.
const TOKENS: &str =
    "SELECT DISTINCT CAST(token AS TEXT) FROM sent_webhook_inbox WHERE state = 'running'";

/// It holds two jobs, so the third of a lone contact is the first successor.
fn narrow(worker: Worker) -> Worker {
    let worker = worker.ordered_by_contact().concurrency(1).prefetch(1);
    worker.lease(HOUR).backoff(HOUR, HOUR)
}

/// Lets the earlier jobs succeed. Dropping what it gives lets this one succeed.
async fn run_up_to(time: i64, started: &mut Started) -> (Job, impl Sized + use<>) {
    loop {
        let (job, result) = started.recv().await.unwrap();
        if time_of(&job) == time {
            return (job, result);
        }
    }
}

async fn five_jobs(database: &Database) -> Inbox {
    let inbox = inbox_of(0, database).await;
    push(&inbox, &FIVE).await;
    inbox
}

async fn one_claim_serves_more_jobs_than_the_worker_may_hold(database: Database) {
    let inbox = five_jobs(&database).await;
    let (worker, mut started) = steered(&inbox);
    let drained = tokio::spawn(narrow(worker).drain());
    let first = started.recv().await;
    let first_token = database.texts(TOKENS).await;
    drop(first);

    for time in 2..=5 {
        let (job, _result) = started.recv().await.unwrap();
        assert_eq!((time_of(&job), job.attempts()), (time, 1));
        let time = time as u64;
        assert_eq!(counts(&inbox).await, [5 - time, 1, time - 1, 0]);
        assert_eq!(database.texts(TOKENS).await, first_token);
    }
    assert_eq!(drained.await.unwrap().unwrap(), 5);
}

async fn a_late_event_waits_for_the_turn(database: Database) {
    let inbox = five_jobs(&database).await;
    let (worker, mut started) = steered(&inbox);
    let drained = tokio::spawn(narrow(worker).drain());
    let mut running = run_up_to(2, &mut started).await;
    push(&inbox, &[(A, 0)]).await;
    for next in 3..=4 {
        assert_eq!(drain(&inbox, narrow, |_| Ok(())).await, []);
        drop(running);
        running = run_up_to(next, &mut started).await;
    }
    assert_eq!(drain(&inbox, narrow, |_| Ok(())).await, []);
    drop(running);
    run_up_to(0, &mut started).await;
    drop(started);
    drained.await.unwrap().unwrap();
    assert_eq!(
        database
            .count("sent_webhook_inbox WHERE attempts = 1")
            .await,
        6
    );
}

async fn a_retry_holds_the_successors_back_and_a_dead_job_does_not(database: Database) {
    let inbox = five_jobs(&database).await;
    push(&inbox, &[(A, 6), (A, 7), (A, 8)]).await;
    let attempts = drain(&inbox, narrow, |time| match time {
        3 => Err(JobError::permanent("never").into()),
        6 => Err("later".into()),
        _ => Ok(()),
    });
    assert_eq!(attempts.await, first_attempts([1, 2, 3, 4, 5, 6]));
    assert_eq!(database.count(UNTRIED).await, 2);
}

/// The results come in another order than their ids, and their successors' ids in a third.
async fn each_row_of_a_shared_commit_gets_its_own_result(database: Database) {
    let inbox = inbox_of(0, &database).await;
    let mut replies: Vec<_> = (0..1500)
        .map(|time| reply(&format!("+15555550{:03}", time % 300), time).delivery())
        .collect();
    fastrand::Rng::with_seed(5).shuffle(&mut replies);
    try_join_all(replies.iter().map(|reply| inbox.push(reply)))
        .await
        .unwrap();

    let attempts = drain(&inbox, ahead, |time| match time % 7 {
        0 => Err(JobError::permanent(format!("at {time}")).into()),
        _ => Ok(()),
    });
    assert_eq!(attempts.await.len(), 1500);

    let entries = inbox
        .list(&ListFilter::default().limit(1500))
        .await
        .unwrap();
    assert_eq!(entries.len(), 1500);
    for entry in entries {
        let Payload::Inbound(text) = entry.event().unwrap().payload() else {
            panic!("{entry:?} is not a text");
        };
        let time: i64 = text.text.as_ref().unwrap().parse().unwrap();
        let error = format!("at {time}");
        let expected = match time % 7 {
            0 => (JobState::Dead, Some(error.as_str()), 1),
            _ => (JobState::Done, None, 1),
        };
        assert_eq!(
            (entry.state(), entry.last_error(), entry.attempts()),
            expected
        );
    }
}

async fn a_successor_that_is_not_due_is_left(database: Database) {
    let inbox = five_jobs(&database).await;
    database
        .execute("UPDATE sent_webhook_inbox SET state_at = state_at * 2 WHERE id = 4")
        .await;
    let attempts = drain(&inbox, narrow, |_| Ok(())).await;
    assert_eq!(attempts, first_attempts([1, 2, 3]));
    assert_eq!(database.count(UNTRIED).await, 2);
}

async fn a_result_that_does_not_count_leases_nothing(database: Database) {
    let inbox = five_jobs(&database).await;
    let (worker, mut started) = steered(&inbox);
    let drained = tokio::spawn(narrow(worker).drain());
    let third = run_up_to(3, &mut started).await;
    // Another worker has taken it over.
    database
        .execute("UPDATE sent_webhook_inbox SET token = 7 WHERE id = 3")
        .await;
    drop(third);
    assert_eq!(drained.await.unwrap().unwrap(), 3);
    assert_eq!(counts(&inbox).await, [2, 1, 2, 0]);
}

async fn a_successor_that_is_placed_again_keeps_its_contact_busy(database: Database) {
    let inbox = five_jobs(&database).await;
    let (worker, mut started) = steered(&inbox);
    let running = tokio::spawn(narrow(worker).run(pending::<()>()));
    let third = run_up_to(3, &mut started).await;
    // As when the inbox is gone through again after a restore.
    database
        .execute("INSERT INTO sent_webhook_order_backlog (id) VALUES (3)")
        .await;
    push(&inbox, &[(A, 0)]).await;
    assert_eq!(drain(&inbox, narrow, |_| Ok(())).await, []);
    drop(third);
    let next = started.recv().await;
    assert_eq!(drain(&inbox, narrow, |_| Ok(())).await, []);
    assert!(started.is_empty());
    running.abort();
    drop(next);
}

async fn a_successor_that_has_become_a_replay_is_left(database: Database) {
    let inbox = five_jobs(&database).await;
    let (worker, mut started) = steered(&inbox);
    let drained = tokio::spawn(narrow(worker).drain());
    let third = run_up_to(3, &mut started).await;
    database
        .execute("UPDATE sent_webhook_inbox SET state = 'done' WHERE id = 4")
        .await;
    inbox.retry(4.into()).await.unwrap();
    drop(third);
    for time in [5, 4] {
        assert_eq!(time_of(&started.recv().await.unwrap().0), time);
    }
    drained.await.unwrap().unwrap();
}

async fn replays_have_successors_too(database: Database) {
    let inbox = five_jobs(&database).await;
    drain(&inbox, narrow, |_| Err(JobError::permanent("never").into())).await;
    assert_eq!(inbox.retry_dead().await.unwrap(), 5);
    let (worker, mut started) = steered(&inbox);
    let running = tokio::spawn(narrow(worker).run(pending::<()>()));
    let second = run_up_to(2, &mut started).await;
    let token = database.texts(TOKENS).await;
    drop(second);
    let (third, _result) = started.recv().await.unwrap();
    assert!(time_of(&third) == 3 && third.is_replay());
    assert_eq!(database.texts(TOKENS).await, token);
    running.abort();
}

async fn a_stop_leases_no_successor(database: Database) {
    let inbox = five_jobs(&database).await;
    let (worker, mut started) = steered(&inbox);
    let (stop, stopped) = oneshot::channel::<()>();
    let running = tokio::spawn(narrow(worker).run(stopped));
    let third = run_up_to(3, &mut started).await;
    drop(stop);
    assert_eq!(counts(&inbox).await, [2, 1, 2, 0]);
    drop(third);
    running.await.unwrap();
    assert_eq!(counts(&inbox).await, [2, 0, 3, 0]);
    assert_eq!(database.count(UNTRIED).await, 2);
}

async fn a_slow_turn_ends_and_lets_another_contact_in(database: Database) {
    let inbox = five_jobs(&database).await;
    let (worker, mut started) = steered(&inbox);
    let drained = tokio::spawn(narrow(worker).drain());
    let third = run_up_to(3, &mut started).await;
    push(&inbox, &[(B, 9)]).await;
    sleep(Duration::from_millis(1100)).await;
    drop(third);
    for time in [9, 4, 5] {
        assert_eq!(time_of(&started.recv().await.unwrap().0), time);
    }
    drained.await.unwrap().unwrap();
}

async fn after_a_crash_a_successor_keeps_its_attempt_and_its_place(database: Database) {
    let inbox = five_jobs(&database).await;
    let (worker, mut started) = steered(&inbox);
    let running = tokio::spawn(narrow(worker).run(pending::<()>()));
    let _third = run_up_to(3, &mut started).await;
    running.abort();
    running.await.unwrap_err();
    database
        .execute("UPDATE sent_webhook_inbox SET state_at = 0 WHERE state = 'running'")
        .await;
    let attempts = drain(&inbox, |worker| narrow(worker).max_attempts(1), |_| Ok(()));
    assert_eq!(attempts.await, first_attempts([3, 4, 5]));
}

async fn a_successors_long_body_is_read_when_it_starts(database: Database) {
    let inbox = inbox_of(0, &database).await;
    for time in 1..=4 {
        let long = reply(A, time).with("padding", "x".repeat(100_000));
        inbox.push(&long.delivery()).await.unwrap();
    }
    let attempts = drain(&inbox, narrow, |_| Ok(())).await;
    assert_eq!(attempts, first_attempts([1, 2, 3, 4]));
}

async fn a_locked_successor_holds_up_no_result(database: Database) {
    let inbox = five_jobs(&database).await;
    let (worker, mut started) = steered(&inbox);
    let running = tokio::spawn(narrow(worker).run(pending::<()>()));
    let third = run_up_to(3, &mut started).await;
    let lock = "BEGIN; SELECT FROM sent_webhook_inbox WHERE id = 4 FOR UPDATE";
    let lock = database.pool.begin_with(lock).await.unwrap();
    drop(third);
    eventually("the third is done", async || counts(&inbox).await[2] == 3).await;
    assert!(started.is_empty());

    lock.rollback().await.unwrap();
    for time in [4, 5] {
        let (job, _) = started.recv().await.unwrap();
        assert_eq!((time_of(&job), job.attempts()), (time, 1));
    }
    running.abort();
}

/// No lease expires here, so a successor that was leased without the worker's knowing would never run.
async fn no_cut_strands_or_repeats_a_job(database: Database) {
    let direct = inbox_of(0, &database).await;
    let relay = Relay::to(&database.url).await;
    let inbox = connect(&relay.url).await;
    let mut times = 0..;
    for fault in [Fault::CutRequest, Fault::CutAnswer] {
        for completions in 0..3 {
            let jobs: Vec<_> = times.by_ref().take(5).map(|time| (A, time)).collect();
            push(&direct, &jobs).await;
            let results = Arc::new(Mutex::new(Vec::new()));
            let record = Arc::clone(&results);
            let (worker, mut started) = steered(&inbox);
            let worker =
                worker.on_result(move |result| record.lock().unwrap().push(result.outcome));
            let drained = tokio::spawn(narrow(worker).drain());
            for (index, &(_, time)) in jobs.iter().enumerate() {
                let (job, _result) = started.recv().await.unwrap();
                assert_eq!((time_of(&job), job.attempts()), (time, 1));
                if index == completions + 1 {
                    relay.plan("WITH completed AS", fault);
                }
            }
            assert_eq!(drained.await.unwrap().unwrap(), 5);
            assert!(relay.has_struck());
            assert_eq!(*results.lock().unwrap(), [JobOutcome::Done; 5]);
        }
    }
}
