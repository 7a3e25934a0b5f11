//! The inbox's group commit, and the cost of a claim as the table grows.
//!
//! ```sh
//! .ci/with-postgres cargo bench -p sent-webhook-tests --bench storage [-- push|claim]
//! ```

use std::{
    env,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use sent_webhook::{BoxError, Delivery, testing::Sample};
use sent_webhook_sqlx::{Inbox, Pool, Pushed};
use sent_webhook_tests::{
    database::{Database, Engine},
    race::{Contender, race, wanted},
};
use tokio::runtime::Runtime;

const COLUMNS: &str = "sent_webhook_inbox
    (state, state_at, received_at, event_key, signed_key, namespace, consumer, signed_id, body)";

fn deliveries(count: usize) -> Vec<Delivery> {
    (0..count)
        .map(|_| Sample::new("message.delivered").unwrap().delivery())
        .collect()
}

async fn empty(engine: Engine) -> (Database, Inbox) {
    let database = Database::new(engine).await;
    let inbox = Inbox::connect(&database.url).await.unwrap();
    (database, inbox)
}

async fn push(inbox: Inbox, delivery: Delivery) {
    assert_eq!(inbox.push(&delivery).await.unwrap(), Pushed::Stored);
}

/// The same row, by the same pool and settings, in a commit of its own.
async fn insert(inbox: Inbox, delivery: Delivery) {
    let sql = format!(
        "INSERT INTO {COLUMNS} VALUES ('pending', 0, 0, $1, $2, '', '', $3, $4) ON CONFLICT DO NOTHING"
    );
    let keys = delivery.keys();
    macro_rules! insert {
        ($pool:expr, $sql:expr) => {{
            let query =
                sqlx::query(sqlx::AssertSqlSafe($sql)).bind(keys.event().as_bytes().to_vec());
            let query = query
                .bind(keys.signed().as_bytes().to_vec())
                .bind(delivery.signed_id());
            query
                .bind(&delivery.body()[..])
                .execute($pool)
                .await
                .unwrap()
                .rows_affected()
        }};
    }
    let inserted = match inbox.pool() {
        Pool::Sqlite(pool) => insert!(pool, sql.replace("''", "x''")),
        Pool::Postgres(pool) => insert!(pool, sql),
        _ => unreachable!(),
    };
    assert_eq!(inserted, 1);
}

fn pusher<'a, F: Future<Output = ()> + Send + 'static>(
    name: &'static str,
    (runtime, engine): (&'a Runtime, Engine),
    [tasks, each]: [usize; 2],
    store: fn(Inbox, Delivery) -> F,
) -> Contender<'a> {
    let state = runtime.block_on(empty(engine));
    let run = move || {
        let ((_, inbox), batches) = (&state, Vec::from_iter((0..tasks).map(|_| deliveries(each))));
        let started = Instant::now();
        let tasks = batches.into_iter().map(|batch| {
            let inbox = inbox.clone();
            runtime.spawn(async move {
                for delivery in batch {
                    store(inbox.clone(), delivery).await;
                }
            })
        });
        let ended = runtime.block_on(join_all(tasks));
        assert!(ended.iter().all(Result::is_ok));
        started.elapsed() / (ended.len() * each) as u32
    };
    (name, Box::new(run))
}

fn pushes(on: (&Runtime, Engine)) {
    let contenders = vec![
        pusher("64 pushing", on, [64, 16], push),
        pusher("64 with a commit each", on, [64, 16], insert),
        pusher("1 pushing", on, [1, 100], push),
        pusher("1 with a commit each", on, [1, 100], insert),
    ];
    let results = race(&format!("An event stored in {:?}", on.1), 30, contenders);
    results.ratio("64 with a commit each", "64 pushing");
    results.ratio("1 with a commit each", "64 pushing");
    results.ratio("1 pushing", "1 with a commit each");
}

const JOBS: usize = 30;

/// Times a worker's claim and completion, on a table that is filled with `rows` in `state`.
fn claimer<'a>(
    name: &'static str,
    (runtime, engine): (&'a Runtime, Engine),
    rows: usize,
    state: &str,
) -> Contender<'a> {
    let (database, inbox) = runtime.block_on(empty(engine));
    let key = database.either("CAST(printf('%016d', n) AS BLOB)", "int8send(n)");
    let (none, body) = database.either(("x''", "zeroblob(450)"), ("''", "repeat('x', 450)::bytea"));
    let second = jiff::Timestamp::now().as_millisecond() - 1000;
    runtime.block_on(database.execute(&format!(
        "WITH RECURSIVE numbers (n) AS (SELECT CAST(1 AS BIGINT) UNION ALL SELECT n + 1 FROM numbers WHERE n < {rows})
         INSERT INTO {COLUMNS} SELECT '{state}', {second}, 0, {key}, {key}, {none}, {none}, '', {body} FROM numbers"
    )));
    let run = move || {
        // It owns the files.
        let _ = &database;
        runtime.block_on(async {
            join_all(
                deliveries(JOBS)
                    .into_iter()
                    .map(|delivery| push(inbox.clone(), delivery)),
            )
            .await;
            let (starts, enough) = (
                Arc::new(Mutex::new(Vec::new())),
                Arc::new(tokio::sync::Notify::new()),
            );
            let (record, stop) = (Arc::clone(&starts), Arc::clone(&enough));
            let worker = inbox.worker(move |_| {
                let mut starts = record.lock().unwrap();
                starts.push(Instant::now());
                if starts.len() == JOBS {
                    stop.notify_one();
                }
                async { Ok::<_, BoxError>(()) }
            });
            worker.concurrency(1).run(enough.notified()).await;
            let starts = starts.lock().unwrap();
            (starts[JOBS - 1] - starts[0]) / (JOBS - 1) as u32
        })
    };
    (name, Box::new(run) as Box<dyn FnMut() -> Duration>)
}

fn claims(on: (&Runtime, Engine)) {
    let contenders = vec![
        claimer("a thousand done", on, 1000, "done"),
        claimer("a million done", on, 1_000_000, "done"),
        claimer("a thousand pending", on, 1000, "pending"),
        claimer("a million pending", on, 1_000_000, "pending"),
    ];
    let results = race(
        &format!("A job claimed and completed in {:?}", on.1),
        30,
        contenders,
    );
    results.ratio("a million done", "a thousand done");
    results.ratio("a million pending", "a thousand pending");
}

fn main() {
    let runtime = Runtime::new().unwrap();
    let _entered = runtime.enter();
    for engine in [Engine::Sqlite, Engine::Postgres] {
        if engine == Engine::Postgres && env::var_os("TEST_POSTGRES_URL").is_none() {
            println!("\nPostgreSQL was not measured: run this under .ci/with-postgres.");
            continue;
        }
        for (name, section) in [
            ("push", pushes as fn((&Runtime, Engine))),
            ("claim", claims),
        ] {
            if wanted(name) {
                section((&runtime, engine));
            }
        }
    }
}
