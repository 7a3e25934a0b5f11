//! What the ledger costs a push, what ordering costs a worker, and a read as the ledger grows.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Instant,
};

use futures_util::{StreamExt, future::join_all, stream};
use sent_webhook::{BoxError, ledger::ConsentEvent, testing::Sample};
use sent_webhook_sqlx::{Inbox, Job};
use sent_webhook_tests::race::{Contender, race};
use tokio::sync::Notify;

use crate::{On, deliveries, empty, push};

const HOT: &str = "+15559999999";

fn number(n: usize) -> String {
    format!("+1555{n:07}")
}

async fn store(inbox: &Inbox, samples: impl Iterator<Item = Sample>) {
    stream::iter(samples)
        .for_each_concurrent(1000, |sample| push(inbox.clone(), sample.delivery()))
        .await;
}

fn pusher<'a>(name: &'static str, (runtime, engine): On<'a>, has_ledger: bool) -> Contender<'a> {
    let state = runtime.block_on(empty(engine));
    if has_ledger {
        runtime.block_on(state.1.ledger()).unwrap();
    }
    let run = move || {
        let ((_, inbox), batches) = (&state, Vec::from_iter((0..64).map(|_| deliveries(16))));
        let started = Instant::now();
        let tasks = batches.into_iter().map(|batch| {
            let inbox = inbox.clone();
            runtime
                .spawn(stream::iter(batch).for_each(move |delivery| push(inbox.clone(), delivery)))
        });
        assert!(runtime.block_on(join_all(tasks)).iter().all(Result::is_ok));
        started.elapsed() / (64 * 16)
    };
    (name, Box::new(run))
}

/// Times 3,000 jobs of 1,000 contacts, from the worker's start, so with the time to place them.
fn worker<'a>(
    name: &'static str,
    on: On<'a>,
    concurrency: usize,
    ordered: bool,
    hot: usize,
) -> Contender<'a> {
    const JOBS: usize = 3000;
    let reply = |number: &str| Sample::new("message.received").unwrap().contact(number);
    let (database, inbox) = on.0.block_on(empty(on.1));
    on.0.block_on(store(&inbox, (0..hot).map(|_| reply(HOT))));
    let run = async move || {
        // It owns the files.
        let _ = &database;
        store(&inbox, (0..JOBS).map(|n| reply(&number(n % 1000)))).await;
        let shared = Arc::new((AtomicUsize::new(JOBS), Notify::new()));
        let countdown = Arc::clone(&shared);
        let worker = inbox.worker(move |job: Job| {
            if job.event().unwrap().contact() != Some(HOT)
                && countdown.0.fetch_sub(1, Ordering::Relaxed) == 1
            {
                countdown.1.notify_one();
            }
            async { Ok::<_, BoxError>(()) }
        });
        let worker = if ordered {
            worker.ordered_by_contact()
        } else {
            worker
        };
        let started = Instant::now();
        let run = worker
            .concurrency(concurrency)
            .run(async move { shared.1.notified().await });
        tokio::spawn(run).await.unwrap();
        started.elapsed() / JOBS as u32
    };
    (name, Box::new(move || on.0.block_on(run())))
}

/// Half of the rows are statuses, and half are opt-outs.
fn reader<'a>(name: &'static str, on: On<'a>, rows: usize) -> Contender<'a> {
    let (database, inbox) = on.0.block_on(empty(on.1));
    let ledger = on.0.block_on(async {
        let ledger = inbox.ledger().await.unwrap();
        let opt_outs =
            (0..rows / 2).map(|n| ConsentEvent::opt_out(number(n).parse().unwrap(), "import"));
        ledger.record(opt_outs).await.unwrap();
        store(
            &inbox,
            (0..rows / 2).map(|n| Sample::new("message.sent").unwrap().message_id(&number(n))),
        )
        .await;
        ledger
    });
    let run = async move || {
        let (_files, started) = (&database, Instant::now());
        for key in (0..50).map(|_| number(fastrand::usize(..rows / 2))) {
            assert!(ledger.consent(&key).await.unwrap().is_opted_out());
            assert!(ledger.message(&key).await.unwrap().is_some());
        }
        started.elapsed() / 100
    };
    (name, Box::new(move || on.0.block_on(run())))
}

pub(crate) fn pushes(on: On) {
    let contenders = vec![
        pusher("no ledger", on, false),
        pusher("with the ledger", on, true),
    ];
    race(
        &format!("An event stored in {:?}, 64 at once", on.1),
        30,
        contenders,
    )
    .ratio("no ledger", "with the ledger");
}

pub(crate) fn order(on: On) {
    for concurrency in [4, 64] {
        let contenders = vec![
            worker("unordered", on, concurrency, false, 0),
            worker("ordered", on, concurrency, true, 0),
            worker(
                "beside one contact with 100,000",
                on,
                concurrency,
                true,
                100_000,
            ),
        ];
        let results = race(
            &format!(
                "A job of 1,000 contacts in {:?}, {concurrency} at once",
                on.1
            ),
            11,
            contenders,
        );
        results.ratio("unordered", "ordered");
        results.ratio("beside one contact with 100,000", "ordered");
    }
}

pub(crate) fn reads(on: On) {
    let contenders = vec![
        reader("a thousand rows", on, 1000),
        reader("a million rows", on, 1_000_000),
    ];
    race(
        &format!("A read of the ledger in {:?}", on.1),
        30,
        contenders,
    )
    .ratio("a million rows", "a thousand rows");
}
