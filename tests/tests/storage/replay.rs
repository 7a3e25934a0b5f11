//! Running finished jobs again.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use jiff::Timestamp;
use sent_webhook::{BoxError, testing::Sample};
use sent_webhook_sqlx::{Inbox, Job, JobError, JobState, ReplayFilter, Worker};
use sent_webhook_tests::{behind_poolers, database::Database, on_both_databases};

use crate::{HOUR, connect, counts, delivery_in, fail, inbox_of, newest, sample, succeed};

on_both_databases!(
    each_filter_narrows_the_replay,
    live_jobs_go_before_replays,
    a_replay_stays_one_through_its_retries,
    agent_events_run_by_their_sequence
);
behind_poolers!(live_jobs_go_before_replays);

/// Drains the inbox one job at a time, and gives what `note` made of each.
async fn run<T: Send + 'static>(
    inbox: &Inbox,
    set_up: fn(Worker) -> Worker,
    note: fn(&Job) -> T,
) -> Vec<T> {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let shared = Arc::clone(&seen);
    let worker = inbox.worker(move |job| {
        shared.lock().unwrap().push(note(&job));
        succeed(job)
    });
    set_up(worker.concurrency(1)).drain().await.unwrap();
    std::mem::take(&mut seen.lock().unwrap())
}

async fn each_filter_narrows_the_replay(database: Database) {
    let inbox = connect(&database.url).await;
    for (namespace, name, contact) in [
        ("a", "message.failed", "+15555550101"),
        ("a/tenant", "message.received", "15555550102"),
        ("b", "contact.opt_out", "+15555550102"),
    ] {
        inbox
            .push(&delivery_in(namespace, &Sample::new(name).unwrap().contact(contact)).await)
            .await
            .unwrap();
    }
    let worker = inbox.worker(async |job: Job| match job.namespace() {
        "b" => Err(JobError::permanent("a bug")),
        _ => Ok(()),
    });
    worker.drain().await.unwrap();
    inbox.push(&sample().delivery()).await.unwrap();

    let (all, now) = (ReplayFilter::default, Timestamp::now());
    for (inbox, filter, expected) in [
        (&inbox, all(), &[1, 2, 3][..]),
        (&inbox, all().name("MESSAGE"), &[1, 2]),
        (
            &inbox,
            all().name("message.failed").name("contact.*"),
            &[1, 3],
        ),
        (&inbox, all().state(JobState::Dead), &[3]),
        (&inbox, all().state(JobState::Pending), &[]),
        (
            &inbox,
            all().contact("+1 555 555 0102".parse().unwrap()),
            &[2, 3],
        ),
        (
            &inbox,
            all().since(now - HOUR).until(now + HOUR),
            &[1, 2, 3],
        ),
        (&inbox, all().since(now + HOUR), &[]),
        (&inbox, all().until(now - HOUR), &[]),
        (&inbox.in_namespace("a"), all(), &[1, 2]),
    ] {
        let ids = inbox.replay_dry_run(&filter).await.unwrap();
        assert_eq!(
            ids.into_iter().map(i64::from).collect::<Vec<_>>(),
            expected,
            "{filter:?}"
        );
    }
    assert_eq!(counts(&inbox).await, [1, 0, 2, 1]);
    assert_eq!(
        inbox
            .replay(&all().contact("+15555550102".parse().unwrap()))
            .await
            .unwrap(),
        2
    );
    assert_eq!(counts(&inbox).await, [3, 0, 1, 0]);
    assert!(inbox.counts().await.unwrap().next_due_at.unwrap() > now - HOUR);
    let dead = inbox.get(3.into()).await.unwrap().unwrap();
    assert_eq!((dead.is_replay(), dead.last_error()), (true, Some("a bug")));
    assert!(dead.due_at().unwrap() > now - HOUR);
}

async fn live_jobs_go_before_replays(database: Database) {
    let inbox = inbox_of(0, &database).await;
    let set_ups: [fn(Worker) -> Worker; 3] = [
        |worker| worker,
        |worker| worker.namespace(""),
        Worker::ordered_by_contact,
    ];
    for set_up in set_ups {
        inbox.prune(Duration::ZERO).await.unwrap();
        for contact in 0..6 {
            inbox
                .push(
                    &sample()
                        .contact(&format!("+1555555010{}", contact % 3))
                        .delivery(),
                )
                .await
                .unwrap();
        }
        assert_eq!(run(&inbox, set_up, |job| job.is_replay()).await, [false; 6]);
        assert_eq!(inbox.replay(&ReplayFilter::default()).await.unwrap(), 6);
        for contact in ["+15555550102", "+15555550199"] {
            inbox
                .push(
                    &Sample::new("contact.opt_out")
                        .unwrap()
                        .contact(contact)
                        .delivery(),
                )
                .await
                .unwrap();
        }
        let expected = [false, false, true, true, true, true, true, true];
        assert_eq!(run(&inbox, set_up, |job| job.is_replay()).await, expected);
    }
}

async fn a_replay_stays_one_through_its_retries(database: Database) {
    let inbox = inbox_of(1, &database).await;
    inbox.worker(succeed).drain().await.unwrap();
    inbox.replay(&ReplayFilter::default()).await.unwrap();
    assert_eq!(newest(&inbox).await.last_error(), None);

    // Its backoff holds, though it waits in the replays' own range.
    assert_eq!(
        inbox
            .worker(fail)
            .backoff(HOUR, HOUR)
            .drain()
            .await
            .unwrap(),
        1
    );
    let entry = newest(&inbox).await;
    assert_eq!(
        (entry.is_replay(), entry.last_error()),
        (true, Some("no luck"))
    );
    assert!(entry.due_at().unwrap() > Timestamp::now() + HOUR / 3);

    inbox.retry(entry.id()).await.unwrap();
    let with_nul = async |_| Err::<(), BoxError>("a\0é".into());
    inbox
        .worker(with_nul)
        .max_attempts(1)
        .drain()
        .await
        .unwrap();
    inbox.retry_dead().await.unwrap();
    let noted = run(
        &inbox,
        |worker| worker,
        |job| (job.is_replay(), job.last_error().map(str::to_owned)),
    )
    .await;
    assert_eq!(noted, [(true, Some("a\0é".to_owned()))]);
}

async fn agent_events_run_by_their_sequence(database: Database) {
    let inbox = connect(&database.url).await;
    for (sequence, seconds_ago) in [(30, 9), (-1, 1), (20, 5), (1000, 5)] {
        let time = Timestamp::now() - Duration::from_secs(seconds_ago);
        inbox
            .push(
                &Sample::agent("agent.step")
                    .with("sequence", sequence)
                    .at(time)
                    .delivery(),
            )
            .await
            .unwrap();
    }
    let ids = run(&inbox, Worker::ordered_by_contact, |job| {
        i64::from(job.id())
    })
    .await;
    assert_eq!(ids, [2, 3, 1, 4]);
}
