//! The inbox's group commit, a push's latency, and costs as the table grows.
//!
//! ```sh
//! .ci/with-postgres cargo bench -p sent-webhook-tests --bench storage [-- SECTION]
//! ```
//!
//! The sections are push, latency, facts, burst, lookups, lists, order, prefetch, lone, growth, outcomes,
//! waiting, flood, passes, sending, campaign, scheduled and upgrade.

mod growth;
mod latency;
mod ledger;
mod order;
mod outcomes;
mod sends;
mod upgrade;

use std::{
    env,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, future::join_all, stream};
use sent_webhook::{Delivery, testing::Sample};
use sent_webhook_sqlx::{Inbox, Pool, Pushed};
use sent_webhook_tests::{
    database::{Database, Engine},
    race::{Contender, race, wanted},
};
use tokio::runtime::Runtime;

type On<'a> = (&'a Runtime, Engine);

const COLUMNS: &str =
    "sent_webhook_events (received_at, origin, event_key, signed_key, namespace, signed_id, body)";

fn deliveries(count: usize) -> Vec<Delivery> {
    (0..count)
        .map(|_| Sample::new("message.delivered").unwrap().delivery())
        .collect()
}

async fn empty(engine: Engine) -> (Database, Inbox) {
    let database = Database::new(engine).await;
    let inbox = Inbox::connect(&database.url).await.unwrap();
    (database, inbox.push_timeout(Duration::from_secs(60)))
}

async fn push(inbox: Inbox, delivery: Delivery) {
    assert_eq!(inbox.push(&delivery).await.unwrap(), Pushed::Stored);
}

/// A figure of this process's memory, in MB, where Linux gives it.
fn memory(figure: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let line = status.lines().find(|line| line.starts_with(figure));
    line.and_then(|line| line.split_whitespace().nth(1)?.parse().ok())
        .map_or(0, |kilobytes: u64| kilobytes / 1000)
}

fn number(n: usize) -> String {
    format!("+1555{n:07}")
}

async fn store(inbox: &Inbox, samples: impl Iterator<Item = Sample>) {
    stream::iter(samples)
        .for_each_concurrent(1000, |sample| push(inbox.clone(), sample.delivery()))
        .await;
}

/// The event alone, by the same pool and settings, in a commit of its own.
async fn insert(inbox: Inbox, delivery: Delivery) {
    let sql = format!(
        "INSERT INTO {COLUMNS} VALUES (0, 'delivery', $1, $2, '', $3, $4) ON CONFLICT DO NOTHING"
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
        let ((_, inbox), batches) = (
            &state,
            (0..tasks).map(|_| deliveries(each)).collect::<Vec<_>>(),
        );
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

fn main() {
    let runtime = Runtime::new().unwrap();
    let _entered = runtime.enter();
    for engine in [Engine::Sqlite, Engine::Postgres] {
        if engine == Engine::Postgres && env::var_os("TEST_POSTGRES_URL").is_none() {
            println!("\nPostgreSQL was not measured: run this under .ci/with-postgres.");
            continue;
        }
        for (name, section) in [
            ("push", pushes as fn(On)),
            ("latency", latency::run),
            ("facts", ledger::pushes),
            ("burst", ledger::burst),
            ("lookups", ledger::lookups),
            ("lists", ledger::lists),
            ("order", order::run),
            ("prefetch", order::prefetch),
            ("lone", order::lone),
            ("growth", growth::run),
            ("outcomes", |(runtime, engine)| {
                runtime.block_on(outcomes::latency(engine));
            }),
            ("waiting", outcomes::waiting),
            ("flood", |(runtime, engine)| {
                runtime.block_on(outcomes::flood(engine));
            }),
            ("passes", outcomes::passes),
            ("sending", sends::rate),
            ("campaign", sends::behind_a_campaign),
            ("scheduled", sends::beside_scheduled),
            ("upgrade", |(runtime, engine)| {
                runtime.block_on(upgrade::run(engine));
            }),
        ] {
            if wanted(&format!("{name}-{engine:?}")) {
                section((&runtime, engine));
            }
        }
    }
}
