//! Upgrades a million events in format 1, none of which its ledger has read yet.

use std::time::Instant;

use sent_webhook::testing::Sample;
use sent_webhook_sqlx::Inbox;
use sent_webhook_tests::{
    database::{Database, Engine},
    fixtures::{OLD_INSERT, load},
};

use crate::memory;

pub(crate) async fn run(engine: Engine) {
    let database = Database::new(engine).await;
    load(&database, "format-1/with-ledger").await;
    let sample = Sample::new("message.delivered")
        .unwrap()
        .message_id("MESSAGE")
        .contact("CONTACT");
    let body = String::from_utf8(sample.body().to_vec()).unwrap();
    let body = format!(
        "replace(replace('{body}', 'MESSAGE', 'id-' || (n / 3)), 'CONTACT', '+1555' || (1000000 + n / 10))"
    );
    let body = database.either(
        format!("CAST({body} AS BLOB)"),
        format!("convert_to({body}, 'UTF8')"),
    );
    let (key, name) = database.either(
        ("randomblob(16)", "x''"),
        ("uuid_send(gen_random_uuid())", "''"),
    );
    let now = jiff::Timestamp::now().as_millisecond();
    database.execute(&format!(
        "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 1000000)
         {OLD_INSERT} SELECT CASE WHEN n > 990000 THEN 'pending' ELSE 'done' END, {now}, {now}, {key}, {key}, {name}, {name}, '', {body}
         FROM numbers"
    )).await;

    let before = memory("VmHWM");
    let started = Instant::now();
    let inbox = Inbox::connect(&database.url).await.unwrap();
    inbox.push(&sample.delivery()).await.unwrap();
    let first_step = started.elapsed();
    inbox.close().await.unwrap();
    Inbox::upgrade(&database.url, |_| {}).await.unwrap();
    println!("\nA million events upgraded in {engine:?}");
    println!(
        "  {first_step:.1?} until the first push, and {:.0?} in all",
        started.elapsed()
    );
    println!(
        "  the peak of memory went from {before} to {} MB",
        memory("VmHWM")
    );
    assert!(database.count("sent_webhook_events").await > 1_000_000);
}
