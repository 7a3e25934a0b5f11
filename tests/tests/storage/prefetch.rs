//! Workers that claim ahead.

use std::{
    collections::HashMap,
    future::pending,
    sync::{Arc, Mutex},
};

use futures_util::future::{join_all, try_join_all};
use sent_webhook::{BoxError, Payload};
use sent_webhook_sqlx::{Inbox, Job, JobError, JobOutcome, JobState, ListFilter, Worker};
use sent_webhook_tests::{database::Database, signal::after_writes};
use tokio::sync::oneshot;

use crate::{
    HOUR, counts, inbox_of,
    order::{A, B, push, reply, time_of},
    succeed,
    worker::steered,
};

sent_webhook_tests::on_both_databases! {
    jobs_start_oldest_first_and_no_more_are_held_than_allowed,
    workers_keep_each_contacts_order,
    a_job_starts_only_once_the_one_before_it_is_recorded,
    a_stop_hands_back_what_has_not_started,
    a_retry_takes_the_rest_of_its_turn_back_and_a_dead_job_does_not,
    a_turn_ends_before_a_job_that_waits_and_before_a_replay,
    slow_jobs_leave_the_rest_to_another_worker,
    a_late_event_waits_for_a_turn_that_was_handed_back_in_part,
    after_a_crash_held_jobs_run_in_order_and_keep_their_attempts,
    a_second_crash_uses_up_only_the_running_jobs_attempt,
    a_long_body_is_read_only_when_its_job_starts,
    recovery_leaves_a_job_that_was_renewed_meanwhile,
    each_row_of_a_shared_commit_gets_its_own_result,
}

sent_webhook_tests::behind_poolers!(workers_keep_each_contacts_order);

pub(crate) const UNTRIED: &str = "sent_webhook_jobs WHERE state = 'pending' AND attempts = 0";

pub(crate) fn ahead(worker: Worker) -> Worker {
    worker
        .ordered_by_contact()
        .prefetch(200)
        .backoff(HOUR, HOUR)
}

/// Drains, and returns the time and the number of each attempt.
pub(crate) async fn drain(
    inbox: &Inbox,
    set_up: impl Fn(Worker) -> Worker,
    handler: fn(i64) -> Result<(), BoxError>,
) -> Vec<(i64, u32)> {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let record = Arc::clone(&seen);
    let worker = inbox.worker(move |job| {
        record.lock().unwrap().push((time_of(&job), job.attempts()));
        std::future::ready(handler(time_of(&job)))
    });
    assert_eq!(
        set_up(worker).drain().await.unwrap(),
        seen.lock().unwrap().len() as u64
    );
    seen.lock().unwrap().clone()
}

pub(crate) fn first_attempts<const N: usize>(times: [i64; N]) -> [(i64, u32); N] {
    times.map(|time| (time, 1))
}

/// Leaves the jobs leased, as a process that is killed does, and has their leases expire.
async fn crash_at_first_job(
    database: &Database,
    inbox: &Inbox,
    set_up: impl Fn(Worker) -> Worker,
) -> i64 {
    let (worker, mut started) = steered(inbox);
    let running = tokio::spawn(set_up(worker).run(pending::<()>()));
    let (job, _result) = started.recv().await.unwrap();
    running.abort();
    running.await.unwrap_err();
    database.expire_leases().await;
    time_of(&job)
}

async fn jobs_start_oldest_first_and_no_more_are_held_than_allowed(database: Database) {
    let inbox = inbox_of(20, &database).await;
    let (worker, mut started) = steered(&inbox);
    let drained = tokio::spawn(worker.concurrency(1).prefetch(5).drain());
    for id in 1..=20 {
        let (job, _result) = started.recv().await.unwrap();
        assert_eq!(job.id(), id.into());
        let running = counts(&inbox).await[1];
        assert!(running <= 6 && (id > 1 || running == 6), "{running}");
        assert!(started.is_empty());
    }
    assert_eq!(drained.await.unwrap().unwrap(), 20);
}

async fn workers_keep_each_contacts_order(database: Database) {
    let inboxes = join_all((0..3).map(|_| inbox_of(0, &database))).await;
    let mut replies = Vec::new();
    for contact in 10..40 {
        replies.extend((0..40).map(|time| reply(&format!("+155555501{contact}"), time).delivery()));
    }
    fastrand::Rng::with_seed(3).shuffle(&mut replies);
    join_all(replies.iter().map(|reply| inboxes[0].push(reply))).await;

    let seen = Arc::new(Mutex::new(HashMap::<String, Vec<i64>>::new()));
    let drained = inboxes.iter().map(|inbox| {
        let seen = Arc::clone(&seen);
        let worker = inbox.worker(move |job: Job| {
            let contact = job.event().unwrap().contact().unwrap().to_owned();
            seen.lock()
                .unwrap()
                .entry(contact)
                .or_default()
                .push(time_of(&job));
            succeed(job)
        });
        ahead(worker).drain()
    });
    let attempts = join_all(drained).await.into_iter().map(Result::unwrap);
    assert_eq!(attempts.sum::<u64>(), 1200);
    let in_order: Vec<_> = (0..40).collect();
    assert!(
        seen.lock()
            .unwrap()
            .values()
            .all(|times| *times == in_order)
    );
}

async fn a_job_starts_only_once_the_one_before_it_is_recorded(database: Database) {
    let inbox = inbox_of(0, &database).await;
    push(&inbox, &[(A, 1), (A, 2), (A, 3)]).await;
    let (worker, mut started) = steered(&inbox);
    let drained = tokio::spawn(ahead(worker).drain());
    let first = started.recv().await;
    assert_eq!(counts(&inbox).await, [0, 3, 0, 0]);
    drop(first);

    // An operator takes the second from its worker, whose result then does not count.
    let (second, result) = started.recv().await.unwrap();
    assert_eq!(counts(&inbox).await[2], 1);
    inbox.retry(second.id()).await.unwrap();
    drop(result);
    for expected in [2, 3] {
        assert_eq!(time_of(&started.recv().await.unwrap().0), expected);
    }
    assert_eq!(drained.await.unwrap().unwrap(), 4);
}

async fn a_stop_hands_back_what_has_not_started(database: Database) {
    let inbox = inbox_of(0, &database).await;
    push(&inbox, &[(A, 1), (A, 2), (B, 3), (B, 4)]).await;
    let (worker, mut started) = steered(&inbox);
    let outcomes = Arc::new(Mutex::new(Vec::new()));
    let record = Arc::clone(&outcomes);
    let worker = worker.on_result(move |result| record.lock().unwrap().push(result.outcome));
    let (stop, stopped) = oneshot::channel::<()>();
    let running = tokio::spawn(ahead(worker).concurrency(1).run(stopped));
    let first = started.recv().await;
    drop(stop);
    after_writes("the others are back", async || {
        database.count(UNTRIED).await == 3
    })
    .await;
    drop(first);
    running.await.unwrap();
    assert_eq!(*outcomes.lock().unwrap(), [JobOutcome::Done]);
    assert_eq!(counts(&inbox).await, [3, 0, 1, 0]);
}

async fn a_retry_takes_the_rest_of_its_turn_back_and_a_dead_job_does_not(database: Database) {
    let inbox = inbox_of(0, &database).await;
    push(&inbox, &[(A, 1), (A, 2), (A, 3), (A, 4), (A, 5)]).await;
    let attempts = drain(&inbox, ahead, |time| match time {
        1 => Err(JobError::permanent("never").into()),
        3 => Err("later".into()),
        _ => Ok(()),
    });
    assert_eq!(attempts.await, first_attempts([1, 2, 3]));
    assert_eq!(database.count(UNTRIED).await, 2);
}

async fn a_turn_ends_before_a_job_that_waits_and_before_a_replay(database: Database) {
    let inbox = inbox_of(0, &database).await;
    push(&inbox, &[(A, 3)]).await;
    drain(&inbox, ahead, |_| Err("later".into())).await;
    push(&inbox, &[(A, 1), (A, 2), (A, 4)]).await;
    assert_eq!(
        drain(&inbox, ahead, |_| Ok(())).await,
        first_attempts([1, 2])
    );
    assert_eq!(database.count(UNTRIED).await, 1);

    push(&inbox, &[(B, 5)]).await;
    drain(&inbox, ahead, |_| Ok(())).await;
    inbox.retry(crate::newest(&inbox).await.id()).await.unwrap();
    push(&inbox, &[(B, 6)]).await;
    let (worker, mut started) = steered(&inbox);
    let running = tokio::spawn(ahead(worker).run(pending::<()>()));
    let (job, _result) = started.recv().await.unwrap();
    assert_eq!((time_of(&job), counts(&inbox).await[1]), (6, 1));
    running.abort();
}

async fn slow_jobs_leave_the_rest_to_another_worker(database: Database) {
    let inbox = inbox_of(30, &database).await;
    let (worker, mut started) = steered(&inbox);
    let running = tokio::spawn(
        worker
            .concurrency(2)
            .prefetch(200)
            .lease(HOUR)
            .run(pending::<()>()),
    );
    let _slow = [started.recv().await, started.recv().await];
    after_writes("the rest are back", async || {
        database.count(UNTRIED).await == 28
    })
    .await;

    // The arrival wakes the slow worker, which must not take them again.
    inbox.push(&crate::sample().delivery()).await.unwrap();
    assert_eq!(inbox.worker(succeed).drain().await.unwrap(), 29);
    running.abort();
}

async fn a_late_event_waits_for_a_turn_that_was_handed_back_in_part(database: Database) {
    let inbox = inbox_of(0, &database).await;
    push(&inbox, &[(A, 2), (A, 3), (A, 4)]).await;
    let (worker, mut started) = steered(&inbox);
    let (stop, stopped) = oneshot::channel::<()>();
    let running = tokio::spawn(ahead(worker).run(stopped));
    let slow = started.recv().await;
    drop(stop);
    after_writes("the rest are back", async || {
        database.count(UNTRIED).await == 2
    })
    .await;

    push(&inbox, &[(A, 1)]).await;
    assert_eq!(drain(&inbox, ahead, |_| Ok(())).await, []);
    drop(slow);
    running.await.unwrap();
    assert_eq!(
        drain(&inbox, ahead, |_| Ok(())).await,
        first_attempts([1, 3, 4])
    );
}

async fn after_a_crash_held_jobs_run_in_order_and_keep_their_attempts(database: Database) {
    let inbox = inbox_of(0, &database).await;
    // Their ids are in the opposite order.
    push(&inbox, &[(A, 5), (A, 4), (A, 3), (A, 2), (A, 1)]).await;
    assert_eq!(crash_at_first_job(&database, &inbox, ahead).await, 1);
    assert_eq!(counts(&inbox).await, [0, 5, 0, 0]);

    let worker = |worker| ahead(worker).max_attempts(2);
    let attempts = drain(&inbox, worker, |time| {
        if time == 3 {
            Err("later".into())
        } else {
            Ok(())
        }
    });
    assert_eq!(attempts.await, first_attempts([1, 2, 3]));
    assert_eq!(database.count(UNTRIED).await, 2);
}

async fn a_second_crash_uses_up_only_the_running_jobs_attempt(database: Database) {
    let inbox = inbox_of(0, &database).await;
    push(&inbox, &[(A, 1), (A, 2), (A, 3)]).await;
    let worker = |worker| ahead(worker).max_attempts(1);
    for _ in 0..2 {
        assert_eq!(crash_at_first_job(&database, &inbox, worker).await, 1);
    }
    assert_eq!(
        drain(&inbox, worker, |_| Ok(())).await,
        first_attempts([2, 3])
    );
    assert_eq!(counts(&inbox).await, [0, 0, 2, 1]);
}

async fn a_long_body_is_read_only_when_its_job_starts(database: Database) {
    let inbox = inbox_of(0, &database).await;
    let long = |time| reply(A, time).with("padding", "x".repeat(100_000));
    for time in [2, 1] {
        inbox.push(&long(time).delivery()).await.unwrap();
    }
    let (worker, mut started) = steered(&inbox);
    let drained = tokio::spawn(ahead(worker).drain());
    let (first, result) = started.recv().await.unwrap();
    assert_eq!(
        (time_of(&first), first.body().len()),
        (1, long(1).body().len())
    );
    assert_eq!(counts(&inbox).await[1], 2);

    database
        .execute("UPDATE sent_webhook_events SET signed_id = 'changed'")
        .await;
    drop(result);
    assert_eq!(started.recv().await.unwrap().0.signed_id(), "changed");
    drained.await.unwrap().unwrap();
}

async fn recovery_leaves_a_job_that_was_renewed_meanwhile(database: Database) {
    let inbox = inbox_of(0, &database).await;
    push(&inbox, &[(A, 1), (B, 3)]).await;
    crash_at_first_job(&database, &inbox, ahead).await;
    let (worker, mut started) = steered(&inbox);
    let drained = tokio::spawn(ahead(worker).drain());
    let recovered = started.recv().await.unwrap();
    assert_eq!(time_of(&recovered.0), 1);

    // The second job's worker turns out to be alive, and its contact has a late event.
    database
        .execute("UPDATE sent_webhook_jobs SET state_at = received_at * 2 WHERE id = 2")
        .await;
    push(&inbox, &[(B, 2)]).await;
    assert_eq!(
        drain(
            &inbox,
            |worker| ahead(worker).namespace("other"),
            |_| Ok(())
        )
        .await,
        []
    );
    drop(recovered);
    assert_eq!(drained.await.unwrap().unwrap(), 1);
    assert_eq!(counts(&inbox).await, [1, 1, 1, 0]);
}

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
