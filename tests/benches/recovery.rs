//! `reconcile` and erasure as the inbox grows to a million rows.
//!
//! ```sh
//! cargo build --release -p sent-webhook-cli
//! .ci/with-postgres cargo bench -p sent-webhook-tests --bench recovery [-- reconcile|erase]
//! ```
//!
//! `TEST_OTHER_COMMAND` can give the full path of another build of the command, to compare with.

use std::{
    collections::HashMap,
    env, fs,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use axum::{Router, extract::Query, routing::get};
use jiff::Timestamp;
use sent_webhook::testing::Sample;
use sent_webhook_sqlx::Inbox;
use sent_webhook_tests::{
    database::{Database, Engine},
    program::{Process, program},
    race::wanted,
};

/// A body of about 400 bytes has its row's number between these.
const BODY: [&str; 2] = [
    r#"{"field":"message","event":"message.delivered","timestamp":"2026-05-04T08:30:00Z","payload":{"account_id":"00000000-0000-4000-8000-000000000001","template_id":"00000000-0000-4000-8000-000000000002","template_name":"parcel_on_its_way","channel":"sms","message_status":"DELIVERED","updated_at":"2026-05-04T08:30:00Z","body":"Your parcel is on its way.","outbound_number":"+1555"#,
    r#""}}"#,
];

/// The inbox lacks one row in a hundred, and each thousandth row is the same contact's.
async fn filled(engine: Engine, rows: usize) -> (Database, Inbox) {
    let database = Database::new(engine).await;
    let inbox = Inbox::connect(&database.url).await.unwrap();
    database.fill(rows, "done").await;
    let body = format!(
        "'{}' || (5550000 + id % 1000) || '\",\"message_id\":\"m' || id || '{}'",
        BODY[0], BODY[1]
    );
    let body = database.either(
        format!("CAST({body} AS BLOB)"),
        format!("convert_to({body}, 'UTF8')"),
    );
    database.execute(&format!("DELETE FROM sent_webhook_jobs WHERE id % 100 = 0; DELETE FROM sent_webhook_events WHERE id % 100 = 0; UPDATE sent_webhook_events SET body = {body}")).await;
    database
        .execute(database.either("ANALYZE", "VACUUM ANALYZE"))
        .await;
    (database, inbox)
}

async fn stand_in(rows: usize) -> String {
    let at = Timestamp::now() - Duration::from_secs(3600);
    let page = async move |Query(query): Query<HashMap<String, usize>>| {
        let (page, size, [start, end]) = (query["page"], query["page_size"], BODY);
        let events = ((page - 1) * size + 1..=rows.min(page * size)).map(|n| {
            let data = format!(r#"{start}{}","message_id":"m{n}{end}"#, 5_550_000 + n % 1000);
            format!(r#"{{"id":"r{n}","delivery_status":"DELIVERED","created_at":"{at}","event_data":{data}}}"#)
        });
        let (events, has_more) = (events.collect::<Vec<_>>().join(","), page * size < rows);
        format!(r#"{{"data":{{"events":[{events}],"pagination":{{"has_more":{has_more}}}}}}}"#)
    };
    let router = Router::new()
        .route("/v3/webhooks/w/events", get(page))
        .fallback(async || r#"{"data":{"id":"w"}}"#);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    url
}

/// It first takes out what an earlier run has recovered.
async fn reconcile(command: &Path, database: &Database, rows: usize) -> Duration {
    database
        .execute("DELETE FROM sent_webhook_jobs WHERE state = 'pending'; DELETE FROM sent_webhook_events WHERE origin = 'log'")
        .await;
    let mut command = program(command.to_str().unwrap());
    command
        .args(["reconcile", "w", "--json"])
        .env("SENT_API_KEY", "benchmark");
    command
        .env("SENT_BASE_URL", stand_in(rows).await)
        .env("DATABASE_URL", &database.url);
    let (started, mut running, mut peak) =
        (Instant::now(), Process::start(&mut command), String::new());
    while running.ended().is_none() {
        let status =
            fs::read_to_string(format!("/proc/{}/status", running.id())).unwrap_or_default();
        peak = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:"))
            .map_or(peak, str::to_owned);
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    assert!(
        running
            .log()
            .contains(&format!(r#""recovered":{}"#, rows / 100)),
        "{}",
        running.log()
    );
    println!(
        "  {rows} rows: {:.1?}, and at most {}",
        started.elapsed(),
        peak.trim()
    );
    started.elapsed()
}

/// The 99th percentile and the longest of the pushes that are made until `work` ends.
async fn pushes_during(inbox: &Inbox, work: impl Future) -> [Duration; 2] {
    let (inbox, is_over) = (inbox.clone(), Arc::new(AtomicBool::new(false)));
    let stop = Arc::clone(&is_over);
    let pusher = tokio::spawn(async move {
        let mut times = Vec::new();
        while !stop.load(Ordering::Relaxed) {
            let (delivery, started) = (
                Sample::new("message.sent").unwrap().delivery(),
                Instant::now(),
            );
            inbox.push(&delivery).await.unwrap();
            times.push(started.elapsed());
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        times.sort();
        [times[times.len() * 99 / 100], times[times.len() - 1]]
    });
    work.await;
    is_over.store(true, Ordering::Relaxed);
    pusher.await.unwrap()
}

async fn erase(database: &Database, inbox: &Inbox) {
    let quiet = pushes_during(inbox, tokio::time::sleep(Duration::from_secs(10))).await;
    let (tool, started) = (Inbox::open(&database.url).await.unwrap(), Instant::now());
    let erase = async {
        assert_eq!(
            tool.erase(&"+15555550142".parse().unwrap())
                .await
                .unwrap()
                .rows,
            1000
        );
    };
    let busy = pushes_during(inbox, erase).await;
    println!(
        "  erasing 1,000 rows of a million: {:.1?}",
        started.elapsed()
    );
    let ratio = busy[0].div_duration_f64(quiet[0]);
    println!(
        "  a push's 99th percentile and longest: {busy:.1?} meanwhile, {quiet:.1?} before ({ratio:.2} times)"
    );
    #[cfg(feature = "metrics")]
    {
        database
            .execute("UPDATE sent_webhook_jobs SET state = 'pending' WHERE id % 2 = 0")
            .await;
        let started = Instant::now();
        inbox.counts().await.unwrap();
        let (counts, started) = (started.elapsed(), Instant::now());
        inbox.update_gauges().await.unwrap();
        println!(
            "  with half of them pending, gauges take {:.1?} and counts {counts:.1?}",
            started.elapsed()
        );
    }
}

#[tokio::main]
async fn main() {
    for engine in [Engine::Sqlite, Engine::Postgres] {
        if engine == Engine::Postgres && env::var_os("TEST_POSTGRES_URL").is_none() {
            println!("\nPostgreSQL was not measured: run this under .ci/with-postgres.");
            continue;
        }
        println!("\n{engine:?}");
        let (database, inbox) = filled(engine, 1_000_000).await;
        if wanted("reconcile") {
            let benchmark = env::current_exe().unwrap();
            let command = benchmark.parent().unwrap().with_file_name("sent-webhook");
            let tenth = reconcile(&command, &filled(engine, 100_000).await.0, 100_000).await;
            let whole = reconcile(&command, &database, 1_000_000).await;
            let ratio = whole.div_duration_f64(tenth);
            println!("  ten times the rows took {ratio:.1} times as long");
            if let Some(other) = env::var_os("TEST_OTHER_COMMAND") {
                let ratio =
                    whole.div_duration_f64(reconcile(other.as_ref(), &database, 1_000_000).await);
                println!("  this build took {ratio:.2} of that other one's time");
            }
        }
        if wanted("erase") {
            erase(&database, &inbox).await;
        }
    }
}
