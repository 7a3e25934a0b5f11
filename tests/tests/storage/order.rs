use std::{
    collections::{HashMap, HashSet},
    fs,
    future::pending,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::future::join_all;
use jiff::Timestamp;
use sent_webhook::{BoxError, Payload, testing::Sample};
use sent_webhook_sqlx::{Inbox, Job, JobError, LoggedEvent};
use sent_webhook_tests::{
    database::Database,
    eventually,
    program::{Process, program},
    signal::after_writes,
};
use tokio::time::{sleep, timeout};

use crate::{HOUR, connect, counts, delivery_in, inbox_of, newest, succeed, worker::steered};

sent_webhook_tests::on_both_databases! {
    a_contacts_jobs_run_by_the_events_own_time,
    a_contact_has_one_job_at_a_time_and_holds_up_no_other,
    a_retry_holds_its_contact_back_and_a_dead_job_does_not,
    a_done_job_that_runs_again_goes_last,
    a_contact_that_keeps_writing_keeps_its_turn,
    a_new_contact_gets_its_turn_while_the_queue_stays_long,
    a_new_job_displaces_the_chosen_one_where_it_must,
    jobs_that_another_worker_has_or_had_are_respected,
    three_processes_keep_order_through_kills,
    pruning_leaves_nothing_behind,
    no_push_is_lost_on_a_lane_that_is_being_put_to_sleep,
    every_spelling_of_a_number_has_one_order,
    jobs_that_a_restore_left_without_lanes_run,
    a_live_job_does_not_wait_for_replays,
    recovered_events_run_in_the_logs_order,
}

sent_webhook_tests::behind_poolers!(a_contacts_jobs_run_by_the_events_own_time);
pub(crate) const A: &str = "+15555550101";
pub(crate) const B: &str = "+15555550102";

/// Its text is its time, in milliseconds.
pub(crate) fn reply(contact: &str, millis: i64) -> Sample {
    let time = Timestamp::from_millisecond(1_790_000_000_000 + millis).unwrap();
    let sample = Sample::new("message.received").unwrap();
    sample
        .contact(contact)
        .text(&millis.to_string())
        .at_exactly(time)
}

pub(crate) async fn push(inbox: &Inbox, replies: &[(&str, i64)]) {
    for &(contact, millis) in replies {
        inbox
            .push(&reply(contact, millis).delivery())
            .await
            .unwrap();
    }
}

pub(crate) fn time_of(job: &Job) -> i64 {
    match job.event().unwrap().payload() {
        Payload::Inbound(reply) => reply.text.as_ref().unwrap().parse().unwrap(),
        _ => -1,
    }
}

/// Drains in order, and returns each attempt's time.
async fn drain(inbox: &Inbox, handler: fn(i64) -> Result<(), BoxError>) -> Vec<i64> {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let record = Arc::clone(&seen);
    let worker = inbox.worker(move |job| {
        record.lock().unwrap().push(time_of(&job));
        std::future::ready(handler(time_of(&job)))
    });
    worker
        .backoff(HOUR, HOUR)
        .ordered_by_contact()
        .drain()
        .await
        .unwrap();
    seen.lock().unwrap().clone()
}

async fn a_contacts_jobs_run_by_the_events_own_time(database: Database) {
    let inbox = inbox_of(0, &database).await;
    // More than one batch, and stored before any worker asked for order.
    let mut times: Vec<_> = (0..30).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut times);
    push(
        &inbox,
        &(times[..15].iter().map(|&time| (A, time))).collect::<Vec<_>>(),
    )
    .await;
    database.fill(2500, "done").await;
    push(
        &inbox,
        &(times[15..].iter().map(|&time| ("1 555 555 0101", time))).collect::<Vec<_>>(),
    )
    .await;
    assert_eq!(drain(&inbox, |_| Ok(())).await, (0..30).collect::<Vec<_>>());

    push(&inbox, &[(A, 4900), (A, 4100), (A, -5)]).await;
    assert_eq!(drain(&inbox, |_| Ok(())).await, [-5, 4100, 4900]);
}

async fn a_contact_has_one_job_at_a_time_and_holds_up_no_other(database: Database) {
    let inbox = inbox_of(0, &database).await;
    push(&inbox, &[(A, 2), (A, 3), (B, 4)]).await;
    let link = || Sample::new("link.clicked").unwrap().delivery();
    for delivery in [link(), link(), delivery_in("other", &reply(A, 5)).await] {
        inbox.push(&delivery).await.unwrap();
    }
    let (worker, mut started) = steered(&inbox);
    let running = tokio::spawn(
        worker
            .concurrency(10)
            .ordered_by_contact()
            .run(pending::<()>()),
    );
    let mut jobs = Vec::new();
    while jobs.len() < 5 {
        jobs.push(started.recv().await.unwrap());
    }
    jobs.sort_by_key(|(job, _)| time_of(job));
    assert_eq!(
        jobs.iter().map(|(job, _)| time_of(job)).collect::<Vec<_>>(),
        [-1, -1, 2, 4, 5]
    );

    // A late event waits for the running job, and then goes first.
    push(&inbox, &[(A, 1)]).await;
    assert!(
        timeout(Duration::from_millis(200), started.recv())
            .await
            .is_err()
    );
    jobs.clear();
    for expected in [1, 3] {
        assert_eq!(time_of(&started.recv().await.unwrap().0), expected);
    }
    running.abort();
}

async fn a_retry_holds_its_contact_back_and_a_dead_job_does_not(database: Database) {
    let inbox = inbox_of(0, &database).await;
    push(&inbox, &[(A, 1), (A, 2), (A, 3)]).await;
    assert_eq!(drain(&inbox, |_| Err("later".into())).await, [1]);
    assert_eq!(drain(&inbox, |_| Ok(())).await, [0; 0]);

    inbox.retry(1.into()).await.unwrap();
    assert_eq!(
        drain(&inbox, |_| Err(JobError::permanent("never").into())).await,
        [1, 2, 3]
    );
    inbox.retry_dead().await.unwrap();
    assert_eq!(drain(&inbox, |_| Ok(())).await, [1, 2, 3]);
}

async fn a_done_job_that_runs_again_goes_last(database: Database) {
    let inbox = inbox_of(0, &database).await;
    push(&inbox, &[(A, 1)]).await;
    drain(&inbox, |_| Ok(())).await;
    inbox.retry(1.into()).await.unwrap();
    push(&inbox, &[(A, 3), (A, 2)]).await;
    assert_eq!(drain(&inbox, |_| Ok(())).await, [2, 3, 1]);
}

async fn a_contact_that_keeps_writing_keeps_its_turn(database: Database) {
    let inbox = inbox_of(0, &database).await;
    for reply in [(A, 1), (B, 2), (A, 3)] {
        push(&inbox, &[reply]).await;
        // Turns are kept in milliseconds.
        sleep(Duration::from_millis(2)).await;
    }
    let (worker, mut started) = steered(&inbox);
    let worker = worker.concurrency(1).ordered_by_contact();
    let running = tokio::spawn(worker.run(pending::<()>()));
    for expected in [1, 2, 3] {
        assert_eq!(time_of(&started.recv().await.unwrap().0), expected);
    }
    running.abort();
}

async fn a_new_contact_gets_its_turn_while_the_queue_stays_long(database: Database) {
    const CONTACTS: i64 = 40;
    const NEWCOMER: i64 = 1000;
    let inbox = inbox_of(0, &database).await;
    for contact in 0..CONTACTS {
        let number = format!("+15555551{contact:03}");
        push(&inbox, &[(&number, 1), (&number, 2), (&number, 3)]).await;
    }
    let (worker, mut started) = steered(&inbox);
    let worker = worker.concurrency(1).ordered_by_contact();
    let running = tokio::spawn(worker.run(pending::<()>()));

    let first = started.recv().await.unwrap();
    push(&inbox, &[(A, NEWCOMER)]).await;
    drop(first);
    let mut before = Vec::new();
    loop {
        let time = time_of(&started.recv().await.unwrap().0);
        if time == NEWCOMER {
            break;
        }
        before.push(time);
    }
    // It joins the queue while the first round still runs, so before most contacts' second jobs.
    let later_jobs = before.iter().filter(|&&time| time > 1).count();
    assert!(later_jobs < CONTACTS as usize / 2, "{before:?}");
    running.abort();
}

async fn a_new_job_displaces_the_chosen_one_where_it_must(database: Database) {
    let inbox = inbox_of(0, &database).await;
    // It is earlier.
    push(&inbox, &[(A, 2)]).await;
    push(&inbox, &[(A, 3), (A, 1)]).await;
    assert_eq!(drain(&inbox, |_| Ok(())).await, [1, 2, 3]);

    // The chosen job was waiting for a retry, and has ended in another way.
    push(&inbox, &[(A, 4)]).await;
    assert_eq!(drain(&inbox, |_| Err("later".into())).await, [4]);
    inbox.erase(&A.parse().unwrap()).await.unwrap();
    let after_the_erasure = reply(A, 5).at(Timestamp::now() + HOUR);
    inbox.push(&after_the_erasure.delivery()).await.unwrap();
    assert_eq!(drain(&inbox, |_| Ok(())).await, [5]);

    // The chosen job was run by a worker that keeps no order, and is back as a replay.
    push(&inbox, &[(B, 6)]).await;
    inbox.worker(succeed).drain().await.unwrap();
    inbox.retry(newest(&inbox).await.id()).await.unwrap();
    push(&inbox, &[(B, 7)]).await;
    assert_eq!(drain(&inbox, |_| Ok(())).await, [7, 6]);
}

async fn jobs_that_another_worker_has_or_had_are_respected(database: Database) {
    let inbox = inbox_of(0, &database).await;
    push(&inbox, &[(A, 9), (A, 1), (A, 2), (A, 3)]).await;
    let set = async |state, ids| {
        let at = if state == "running" {
            "state_at * 2"
        } else {
            "state_at"
        };
        database
            .set_jobs(&format!(
                "state = '{state}', state_at = {at} WHERE id IN ({ids})"
            ))
            .await;
    };
    set("running", "1").await;
    assert_eq!(drain(&inbox, |_| Ok(())).await, [0; 0]);
    set("done", "1").await;
    set("done", "2, 3").await;
    assert_eq!(drain(&inbox.in_namespace(""), |_| Ok(())).await, [3]);
}

async fn three_processes_keep_order_through_kills(database: Database) {
    let inbox = inbox_of(0, &database).await;
    let contacts: Vec<_> = (10..30).map(|n| format!("+155555501{n}")).collect();
    let mut replies: Vec<_> = contacts
        .iter()
        .flat_map(|contact| (0..30).map(|n| reply(contact, n).delivery()))
        .collect();
    fastrand::Rng::with_seed(2).shuffle(&mut replies);
    join_all(replies.iter().map(|reply| inbox.push(reply))).await;

    let journal = tempfile::NamedTempFile::new().unwrap();
    let start = || {
        Process::start(
            program("ordered-worker")
                .env("DATABASE_URL", &database.url)
                .env("JOURNAL", journal.path()),
        )
    };
    let (mut workers, mut killed) = ([(); 3].map(|()| start()), HashSet::new());
    for round in 1..=5 {
        eventually("more are done", async || {
            counts(&inbox).await[2] >= round * 60
        })
        .await;
        let victim = std::mem::replace(&mut workers[round as usize % 3], start());
        killed.insert(victim.id().to_string());
    }
    eventually("all are done", async || {
        counts(&inbox).await == [0, 0, 600, 0]
    })
    .await;

    let journal = fs::read_to_string(journal.path()).unwrap();
    let mut last = HashMap::new();
    for line in journal.lines() {
        let [contact, time, what, process] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{line}");
        };
        let time: i64 = time.parse().unwrap();
        let fits = match (last.insert(contact, (time, what, process)), what) {
            (None, "start") => time == 0,
            (Some((before, "end", _)), "start") => time == before || time == before + 1,
            (Some((before, "start", owner)), "start") => time == before && killed.contains(owner),
            (before, _) => before == Some((time, "start", process)),
        };
        assert!(fits, "{line} is out of order");
    }
    assert!(last.len() == 20 && last.values().all(|last| last.0 == 29));
}

async fn pruning_leaves_nothing_behind(database: Database) {
    let inbox = inbox_of(0, &database).await;
    push(&inbox, &[(A, 1), (A, 2), (B, 3)]).await;
    push(&inbox, &[(A, 4)]).await;
    assert_eq!(
        inbox
            .worker(succeed)
            .retention(Duration::ZERO)
            .drain()
            .await
            .unwrap(),
        4
    );
    assert_eq!(database.count("sent_webhook_lanes").await, 0);
}

async fn a_live_job_does_not_wait_for_replays(database: Database) {
    let inbox = inbox_of(0, &database).await;
    database.fill(5000, "dead").await;
    inbox.retry_dead().await.unwrap();
    push(&inbox, &[(A, 1)]).await;

    let (worker, mut started) = steered(&inbox);
    let running = tokio::spawn(
        worker
            .concurrency(1)
            .ordered_by_contact()
            .run(pending::<()>()),
    );
    let (job, _result) = started.recv().await.unwrap();
    assert_eq!(time_of(&job), 1);
    running.abort();
}

async fn recovered_events_run_in_the_logs_order(database: Database) {
    let inbox = inbox_of(0, &database).await;
    let logged = |n: i64| {
        let event = reply(A, 0).text(&n.to_string()).event();
        LoggedEvent::new(format!("row-{n}"), Timestamp::UNIX_EPOCH, event)
    };
    inbox.recover((0..100).map(logged).collect()).await.unwrap();
    assert_eq!(
        drain(&inbox, |_| Ok(())).await,
        (0..100).collect::<Vec<_>>()
    );
}

async fn every_spelling_of_a_number_has_one_order(database: Database) {
    let inbox = inbox_of(0, &database).await;
    push(&inbox, &[("+5215555550142", 2), ("+525555550142", 1)]).await;
    assert_eq!(drain(&inbox, |_| Err("later".into())).await, [1]);
}

async fn jobs_that_a_restore_left_without_lanes_run(database: Database) {
    let inbox = inbox_of(0, &database).await;
    push(&inbox, &[(A, 2), (A, 1)]).await;
    database.execute("DELETE FROM sent_webhook_lanes").await;
    assert_eq!(drain(&inbox, |_| Ok(())).await, [1, 2]);

    push(&inbox, &[(A, 3)]).await;
    database.execute("DELETE FROM sent_webhook_lanes").await;
    let (worker, mut started) = steered(&inbox);
    let running = tokio::spawn(worker.run(pending::<()>()));
    assert_eq!(time_of(&started.recv().await.unwrap().0), 3);
    running.abort();
}

/// A lost wake-up would leave a job waiting for a lease's end, or for ever.
async fn no_push_is_lost_on_a_lane_that_is_being_put_to_sleep(database: Database) {
    const PUSHES: u64 = 300;
    let receiver = inbox_of(0, &database).await;
    let mut workers = tokio::task::JoinSet::new();
    for _ in 0..2 {
        let worker = connect(&database.url)
            .await
            .worker(succeed)
            .ordered_by_contact();
        workers.spawn(
            worker
                .lease(HOUR)
                .poll_interval(Duration::from_millis(1))
                .run(pending::<()>()),
        );
    }
    // Each contact's last push races the claim that finds the lane empty, or its job running.
    let mut rng = fastrand::Rng::with_seed(4);
    for index in 0..PUSHES {
        push(&receiver, &[(&format!("+15555551{:03}", index / 2), 1)]).await;
        sleep(Duration::from_micros(rng.u64(..3000))).await;
    }
    after_writes("all are done", async || {
        counts(&receiver).await == [0, 0, PUSHES, 0]
    })
    .await;
    after_writes("no lane is left", async || {
        database.count("sent_webhook_lanes").await == 0
    })
    .await;
}
