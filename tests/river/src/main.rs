//! The inbox beside River and `graphile_worker`, on the same database and settings.
//!
//! ```sh
//! .ci/with-postgres cargo run --release --manifest-path tests/river/Cargo.toml [-- work|store|sqlite|postgres|graphile]
//! ```

#[allow(dead_code, unused_macros)]
#[path = "../../src/database.rs"]
mod database;
mod graphile;
#[allow(dead_code)]
#[path = "../../src/race.rs"]
mod race;

use std::{
    env,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use futures_util::{StreamExt, future::join_all, stream};
use riverqueue::{
    Client, JobArgs, QueueConfig, WorkContext, WorkOutcome, Workers,
    migrate::{PostgresMigrator, SqliteMigrator},
};
use sent_webhook::{BoxError, Delivery, Event, testing::Sample};
use sent_webhook_sqlx::{Inbox, Job, Pool};
use serde::{Deserialize, Serialize};
use tokio::{runtime::Runtime, sync::Notify};

use crate::{
    database::{Database, Engine},
    race::{Contender, race, wanted},
};

const ROUNDS: usize = 5;

#[derive(Clone, Debug, Deserialize, JobArgs, Serialize)]
#[river(kind = "sent_event")]
struct SentEvent {
    event_id: String,
    body: String,
}

/// Only storing pays for uniqueness, which would also slow River's workers.
#[derive(Clone, Debug, Deserialize, JobArgs, Serialize)]
#[river(kind = "unique_sent_event", unique(by_args))]
struct UniqueEvent {
    #[river(unique)]
    event_id: String,
    body: String,
}

impl From<&Delivery> for SentEvent {
    fn from(delivery: &Delivery) -> Self {
        Self {
            event_id: delivery.signed_id().to_owned(),
            body: String::from_utf8_lossy(delivery.body()).into_owned(),
        }
    }
}

#[derive(Clone, Copy)]
struct Work {
    jobs: usize,
    concurrency: usize,
    own_transaction: bool,
}

#[derive(Clone, Copy)]
enum Connections {
    /// `Inbox::connect`, which has connections of its own beside the jobs' pool.
    Own,
    /// `Inbox::from_pool`, on the pool that River gets.
    Pool,
}

fn deliveries(count: usize) -> Vec<Delivery> {
    let sample = |_| Sample::new("message.delivered").unwrap().delivery();
    (0..count).map(sample).collect()
}

/// Ten connections with sqlx's defaults. On SQLite, the settings are those of `Inbox::connect`.
async fn pool(database: &Database) -> Pool {
    match Inbox::connect(&database.url).await.unwrap().pool() {
        Pool::Sqlite(pool) => {
            let options = sqlx::sqlite::SqlitePoolOptions::new().test_before_acquire(false);
            options
                .connect_lazy_with((*pool.connect_options()).clone())
                .into()
        }
        _ => sqlx::PgPool::connect(&database.url).await.unwrap().into(),
    }
}

async fn inbox(database: &Database, connections: Connections) -> Inbox {
    let inbox = match connections {
        Connections::Own => Inbox::connect(&database.url).await,
        Connections::Pool => Inbox::from_pool(pool(database).await).await,
    };
    inbox.unwrap().push_timeout(Duration::from_secs(60))
}

async fn river(pool: &Pool) -> riverqueue::ClientBuilder {
    match pool.clone() {
        Pool::Sqlite(pool) => {
            SqliteMigrator::new(pool.clone())
                .migrate_up()
                .await
                .unwrap();
            Client::builder(pool)
        }
        Pool::Postgres(pool) => {
            PostgresMigrator::new(pool.clone())
                .migrate_up()
                .await
                .unwrap();
            Client::builder(pool)
        }
        _ => unreachable!(),
    }
}

/// Says when the last handler has run.
struct Countdown(AtomicUsize, Notify);

impl Countdown {
    fn tick(&self) {
        if self.0.fetch_sub(1, Ordering::Relaxed) == 1 {
            self.1.notify_one();
        }
    }
}

/// The time for each job, from the worker's start until it has stopped with every result recorded.
async fn ours_works(engine: Engine, work: Work, connections: Connections) -> Duration {
    let database = Database::new(engine).await;
    let inbox = inbox(&database, connections).await;
    let push = async |delivery| inbox.push(&delivery).await.map(drop).unwrap();
    stream::iter(deliveries(work.jobs))
        .for_each_concurrent(1000, push)
        .await;

    let left = Arc::new(Countdown(work.jobs.into(), Notify::new()));
    let (pool, countdown) = (inbox.pool().clone(), Arc::clone(&left));
    let worker = inbox.worker(move |job: Job| {
        let (pool, left) = (pool.clone(), Arc::clone(&countdown));
        async move {
            job.event()?;
            match pool {
                _ if !work.own_transaction => {}
                Pool::Sqlite(pool) => {
                    job.commit(pool.begin_with("BEGIN IMMEDIATE").await?)
                        .await?
                }
                Pool::Postgres(pool) => job.commit(pool.begin().await?).await?,
                _ => unreachable!(),
            }
            left.tick();
            Ok::<_, BoxError>(())
        }
    });
    let started = Instant::now();
    let run = worker
        .concurrency(work.concurrency)
        .run(async move { left.1.notified().await });
    tokio::spawn(run).await.unwrap();
    let took = started.elapsed();
    assert_eq!(
        database
            .count("sent_webhook_jobs WHERE state = 'done'")
            .await,
        work.jobs
    );
    took / work.jobs as u32
}

async fn river_works(engine: Engine, work: Work) -> Duration {
    let database = Database::new(engine).await;
    let pool = pool(&database).await;
    let left = Arc::new(Countdown(work.jobs.into(), Notify::new()));
    let (mut workers, shared) = (Workers::new(), (pool.clone(), Arc::clone(&left)));
    let handler = move |context: WorkContext, job: riverqueue::Job<SentEvent>| {
        let (pool, left) = shared.clone();
        async move {
            Event::from_slice(job.args.body.as_bytes()).unwrap();
            match pool {
                _ if !work.own_transaction => {}
                Pool::Sqlite(pool) => {
                    let mut transaction = pool.begin_with("BEGIN IMMEDIATE").await?;
                    context.job_complete_tx(&mut transaction).await?;
                    transaction.commit().await?;
                }
                Pool::Postgres(pool) => {
                    let mut transaction = pool.begin().await?;
                    context.job_complete_tx(&mut transaction).await?;
                    transaction.commit().await?;
                }
                _ => unreachable!(),
            }
            left.tick();
            Ok::<_, riverqueue::Error>(WorkOutcome::Complete)
        }
    };
    workers.add_fn(handler).unwrap();
    let client = river(&pool).await.workers(workers);
    let client = client.fetch_cooldown(Duration::from_millis(1));
    let client = client
        .queue("default", QueueConfig::new(work.concurrency))
        .build()
        .unwrap();
    for batch in deliveries(work.jobs).chunks(500) {
        client
            .insert_many(batch.iter().map(SentEvent::from))
            .await
            .unwrap();
    }

    let started = Instant::now();
    let mut run = client.start().unwrap();
    left.1.notified().await;
    run.stop().await.unwrap();
    let took = started.elapsed();
    assert_eq!(
        database.count("river_job WHERE state = 'completed'").await,
        work.jobs
    );
    took / work.jobs as u32
}

/// The time for each event, with 64 requests that store one after another.
async fn stores<F>(each: usize, store: impl Fn(Delivery) -> F + Clone + Send + 'static) -> Duration
where
    F: Future<Output = ()> + Send,
{
    let batches: Vec<_> = (0..64).map(|_| deliveries(each)).collect();
    let started = Instant::now();
    let tasks = batches.into_iter().map(|batch| {
        let store = store.clone();
        tokio::spawn(async move {
            for delivery in batch {
                store(delivery).await;
            }
        })
    });
    assert!(join_all(tasks).await.iter().all(Result::is_ok));
    started.elapsed() / (64 * each) as u32
}

async fn ours_stores(engine: Engine, connections: Connections) -> Duration {
    let database = Database::new(engine).await;
    let inbox = inbox(&database, connections).await;
    let store = move |delivery| {
        let inbox = inbox.clone();
        async move { inbox.push(&delivery).await.map(drop).unwrap() }
    };
    stores(40, store).await
}

async fn river_stores(engine: Engine) -> Duration {
    let database = Database::new(engine).await;
    let client = river(&pool(&database).await).await.build().unwrap();
    let store = move |delivery| {
        let (client, SentEvent { event_id, body }) = (client.clone(), SentEvent::from(&delivery));
        async move {
            client
                .insert(UniqueEvent { event_id, body })
                .await
                .map(drop)
                .unwrap()
        }
    };
    stores(40, store).await
}

fn compare(
    runtime: &Runtime,
    title: String,
    ours: impl AsyncFn(Connections) -> Duration,
    river: impl AsyncFn() -> Duration,
) {
    let contenders: Vec<Contender> = vec![
        (
            "connect",
            Box::new(|| runtime.block_on(ours(Connections::Own))),
        ),
        (
            "from_pool",
            Box::new(|| runtime.block_on(ours(Connections::Pool))),
        ),
        ("River", Box::new(|| runtime.block_on(river()))),
    ];
    let results = race(&title, ROUNDS, contenders);
    results.ratio("River", "connect");
    results.ratio("River", "from_pool");
}

fn main() {
    let runtime = Runtime::new().unwrap();
    if env::var_os("TEST_POSTGRES_URL").is_some() {
        graphile::compare(&runtime);
    }
    for (engine, name) in [(Engine::Postgres, "postgres"), (Engine::Sqlite, "sqlite")] {
        if engine == Engine::Postgres && env::var_os("TEST_POSTGRES_URL").is_none() {
            println!("\nPostgreSQL was not measured: run this under .ci/with-postgres.");
            continue;
        }
        for (jobs, concurrency, own_transaction) in [
            (1500, 4, false),
            (10_000, 64, false),
            (20_000, 500, false),
            (1500, 8, true),
        ] {
            let work = Work {
                jobs,
                concurrency,
                own_transaction,
            };
            if wanted(&format!("{name}-work-{concurrency}.")) {
                let how = if own_transaction {
                    ", each in its own transaction"
                } else {
                    ""
                };
                compare(
                    &runtime,
                    format!("A job on {engine:?}, {concurrency} at once{how}"),
                    async |connections| ours_works(engine, work, connections).await,
                    async || river_works(engine, work).await,
                );
            }
        }
        if wanted(&format!("{name}-store")) {
            compare(
                &runtime,
                format!("An event stored in {engine:?}, 64 at once"),
                async |connections| ours_stores(engine, connections).await,
                async || river_stores(engine).await,
            );
        }
    }
}
