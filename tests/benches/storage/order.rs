//! What ordering costs a worker.

use std::{
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use sent_webhook::{BoxError, testing::Sample};
use sent_webhook_sqlx::Job;
use sent_webhook_tests::race::{Contender, race};
use tokio::{
    sync::{Notify, mpsc},
    task::JoinSet,
    time::sleep,
};

use crate::{On, empty, number, push, store};

const HOT: &str = "+15559999999";

/// Times 3,000 jobs of 1,000 contacts, from the worker's start.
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

/// Times `drain` on 6,000 jobs of 1,000 contacts: with `prefetch(200)` and without.
pub(crate) fn prefetch((runtime, engine): On) {
    const JOBS: usize = 6000;
    let backlog = async || {
        let (database, inbox) = empty(engine).await;
        let reply = |n| {
            Sample::new("message.received")
                .unwrap()
                .contact(&number(n % 1000))
        };
        store(&inbox, (0..JOBS).map(reply)).await;
        (database, inbox)
    };
    let ours = |jobs_ahead| {
        let (_database, inbox) = runtime.block_on(backlog());
        let worker = inbox.worker(async |_: Job| Ok::<_, BoxError>(()));
        let drain = worker.ordered_by_contact().prefetch(jobs_ahead).drain();
        let started = Instant::now();
        assert_eq!(runtime.block_on(drain).unwrap(), JOBS as u64);
        started.elapsed() / JOBS as u32
    };
    let contenders: Vec<Contender> = vec![
        ("prefetch(200)", Box::new(|| ours(200))),
        ("no prefetch", Box::new(|| ours(0))),
    ];
    let results = race(
        &format!("An ordered job in {engine:?}, 4 at once"),
        5,
        contenders,
    );
    results.ratio("no prefetch", "prefetch(200)");
}

/// Times one event from the start of its push until an idle worker starts its job.
fn idle_worker<'a>(name: &'static str, (runtime, engine): On<'a>, ahead: usize) -> Contender<'a> {
    let (database, inbox) = runtime.block_on(empty(engine));
    let (sender, mut starts) = mpsc::unbounded_channel();
    let worker = inbox.worker(move |_: Job| {
        sender.send(Instant::now()).unwrap();
        async { Ok::<_, BoxError>(()) }
    });
    let worker = worker.ordered_by_contact().prefetch(ahead);
    let mut running = JoinSet::new();
    running.spawn(worker.run(pending::<()>()));
    let mut run = async move || {
        // These own the worker and the files.
        let _ = (&running, &database);
        let delivery = Sample::new("message.received").unwrap().delivery();
        let pushed = Instant::now();
        push(inbox.clone(), delivery).await;
        let took = starts.recv().await.unwrap() - pushed;
        // The worker records the result, and is idle again.
        sleep(Duration::from_millis(20)).await;
        took
    };
    (name, Box::new(move || runtime.block_on(run())))
}

pub(crate) fn lone(on: On) {
    let contenders = vec![
        idle_worker("prefetch(200)", on, 200),
        idle_worker("no prefetch", on, 0),
    ];
    let title = format!("A lone event in {:?}, until its job starts", on.1);
    race(&title, 200, contenders).ratio("prefetch(200)", "no prefetch");
}

pub(crate) fn run(on: On) {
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
