//! A push's 99th percentile, with and without a worker that drains a backlog.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use sent_webhook::BoxError;
use sent_webhook_sqlx::{Inbox, Job, Pool};
use sent_webhook_tests::race::{Contender, race};
use tokio::sync::oneshot;

use crate::{On, deliveries, empty, push};

#[derive(Clone, Copy, PartialEq)]
enum Load {
    None,
    Worker(usize),
    /// On a second `Inbox`, which shares only the database, as another process would.
    Neighbour(usize),
    Transactions(usize),
}

async fn work(pool: Option<Pool>, job: Job) -> Result<(), BoxError> {
    job.event().ok();
    match pool {
        Some(Pool::Sqlite(pool)) => {
            job.commit(pool.begin_with("BEGIN IMMEDIATE").await?)
                .await?;
        }
        Some(Pool::Postgres(pool)) => job.commit(pool.begin().await?).await?,
        _ => {}
    }
    Ok(())
}

async fn percentile(inbox: &Inbox, requests: usize) -> Duration {
    let tasks: Vec<_> = (0..requests)
        .map(|_| (inbox.clone(), deliveries(2400 / requests)))
        .collect();
    let tasks = tasks.into_iter().map(|(inbox, batch)| {
        tokio::spawn(async move {
            let mut times = Vec::new();
            for delivery in batch {
                let started = Instant::now();
                push(inbox.clone(), delivery).await;
                times.push(started.elapsed());
            }
            times
        })
    });
    let mut times: Vec<_> = join_all(tasks)
        .await
        .into_iter()
        .flat_map(Result::unwrap)
        .collect();
    times.sort_unstable();
    times[times.len() * 99 / 100]
}

fn pusher<'a>(
    name: &'static str,
    (runtime, engine): On<'a>,
    requests: usize,
    load: Load,
) -> Contender<'a> {
    let (database, inbox) = runtime.block_on(empty(engine));
    let run = async move || {
        let backlog = inbox.counts().await.unwrap().pending as usize;
        database
            .fill(100_000_usize.saturating_sub(backlog).max(1), "pending")
            .await;
        let (owner, concurrency) = match load {
            Load::None => return percentile(&inbox, requests).await,
            Load::Worker(jobs) | Load::Transactions(jobs) => (inbox.clone(), jobs),
            Load::Neighbour(jobs) => (Inbox::connect(&database.url).await.unwrap(), jobs),
        };
        let pool = matches!(load, Load::Transactions(_)).then(|| owner.pool().clone());
        let worker = owner
            .worker(move |job| work(pool.clone(), job))
            .concurrency(concurrency);
        let (stop, stopped) = oneshot::channel::<()>();
        let running = tokio::spawn(worker.run(stopped));
        let time = percentile(&inbox, requests).await;
        drop(stop);
        running.await.unwrap();
        assert!(
            inbox.counts().await.unwrap().pending > 2400,
            "the backlog ran out"
        );
        time
    };
    (name, Box::new(move || runtime.block_on(run())))
}

pub(crate) fn run(on: On) {
    let loads = [
        ("no worker", Load::None),
        ("4 jobs at once", Load::Worker(4)),
        ("64 jobs at once", Load::Worker(64)),
        ("64 at once, in another inbox", Load::Neighbour(64)),
        (
            "4 at once, in their own transactions",
            Load::Transactions(4),
        ),
    ];
    for requests in [4, 32] {
        let contenders = loads.map(|(name, load)| pusher(name, on, requests, load));
        let title = format!(
            "A push's 99th percentile in {:?}, with {requests} requests at once",
            on.1
        );
        let results = race(&title, 5, contenders.into());
        loads[1..]
            .iter()
            .for_each(|(name, _)| results.ratio(name, "no worker"));
    }
}
