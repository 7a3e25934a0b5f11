//! An inbox that format version 1 wrote. Every later release must open it, whole.
//!
//! Neither the file nor what is expected of it may ever change.

use std::{
    fs,
    sync::{Arc, Mutex},
    time::Duration,
};

use jiff::Timestamp;
use sent_webhook::{
    Delivery, Receiver, Secret, Signer, Verifier,
    dedupe::{Claim, ClaimStatus, DedupeStore},
    testing::Sample,
};
use sent_webhook_sqlx::{Handlers, Inbox, ListFilter, Pushed, SqlStore};
use sent_webhook_tests::database::{Database, Engine};

use crate::{
    counts,
    ledger::consent,
    succeed,
    tables::{assert_consent_rows_agree, rows},
};

const SIGNED_AT: Timestamp = Timestamp::constant(1_790_000_000, 0);

/// The event's id, the namespace, the state, the last error and the body.
type Row = (
    &'static str,
    &'static str,
    &'static str,
    Option<&'static str>,
    &'static [u8],
);

const ROWS: [Row; 4] = [
    (
        "e-1",
        "",
        "done",
        None,
        br#"{"event":"call.answered","timestamp":"2026-05-04T08:30:00Z"}"#,
    ),
    ("e-2", "app/acme", "dead", Some("bad\0luck"), b"\xff\xfe\0"),
    (
        "e-3",
        "app",
        "running",
        None,
        br#"{"event":"contact.opt_out","payload":{"from":"1"}}"#,
    ),
    ("e-4", "app/acme", "pending", None, b"\xef\xbb\xbf{ }\r\n"),
];

async fn delivery(event_id: &str, namespace: &str, body: &'static [u8]) -> Delivery {
    let secret = Secret::generate().unwrap();
    let headers = Signer::new(secret.clone())
        .at(SIGNED_AT)
        .sign(event_id, body)
        .unwrap();
    let receiver = Receiver::builder(Verifier::new(secret).clock(|| SIGNED_AT));
    let admitted = receiver
        .namespace(namespace)
        .build()
        .admit("/", &headers, body)
        .await;
    admitted.unwrap().delivery().clone()
}

#[tokio::test]
async fn format_version_1_opens_whole() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("inbox.db");
    fs::write(
        &file,
        include_bytes!("../../fixtures/format-1/inbox-format-1.db"),
    )
    .unwrap();
    let url = format!("sqlite:{}", file.display());
    let inbox = Inbox::connect(&url).await.unwrap();

    let entries = inbox.list(&ListFilter::default()).await.unwrap();
    assert_eq!(entries.len(), ROWS.len());
    for (entry, (event_id, namespace, state, error, body)) in entries.iter().rev().zip(ROWS) {
        assert_eq!(
            (entry.event_id(), entry.namespace()),
            (Some(event_id), namespace)
        );
        assert_eq!((entry.state().as_str(), entry.last_error()), (state, error));
        assert_eq!(
            (&entry.body()[..], entry.attempts()),
            (body, u32::from(state != "pending"))
        );
        assert_eq!(entry.received_at(), SIGNED_AT);
        let copy = delivery(event_id, namespace, body).await;
        assert_eq!(inbox.push(&copy).await.unwrap(), Pushed::Duplicate);
    }
    assert_eq!(
        inbox
            .worker(succeed)
            .namespace("app")
            .drain()
            .await
            .unwrap(),
        2
    );
    assert_eq!(counts(&inbox).await, [0, 0, 3, 1]);

    let keys = delivery("inline", "", b"{}").await.keys();
    let claim = Claim::new(keys, Duration::MAX, Duration::MAX);
    let status = SqlStore::connect(&url).await.unwrap().claim(&claim).await;
    assert_eq!(status.unwrap(), ClaimStatus::Duplicate);
}

/// Its rows, oldest first: an erased opt-out, a pending replay, a recovered event and a delivery.
/// An earlier row was pruned, and an ordered worker has run.
#[tokio::test]
async fn the_tables_beside_format_1_open_whole() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("inbox.db");
    fs::write(
        &file,
        include_bytes!("../../fixtures/format-1/inbox-extensions-1.db"),
    )
    .unwrap();
    let inbox = Inbox::connect(&format!("sqlite:{}", file.display()))
        .await
        .unwrap();
    let ledger = inbox.ledger().await.unwrap();

    let entries = inbox.list(&ListFilter::default()).await.unwrap();
    let marks = entries.iter().rev().map(|e| {
        (
            e.state().as_str(),
            e.body() == "{}",
            e.is_replay(),
            e.is_recovered(),
            e.last_error(),
        )
    });
    assert_eq!(
        marks.collect::<Vec<_>>(),
        [
            ("done", true, false, false, None),
            ("pending", false, true, false, Some("no luck")),
            ("pending", false, false, true, None),
            ("pending", false, false, false, None),
        ]
    );
    assert!(inbox.pruned_until().await.unwrap().is_some());
    let message = ledger.message("m-1").await.unwrap().unwrap();
    assert_eq!(
        (message.status().as_str(), message.last_failure().is_some()),
        ("DELIVERED", true)
    );
    for erased_or_by_keyword in ["+15555550142", "+15555550143"] {
        assert!(
            ledger
                .consent(erased_or_by_keyword)
                .await
                .unwrap()
                .is_opted_out()
        );
    }
    let erased = sent_webhook::Event::from_slice(br#"{"to":"+15555550142"}"#).unwrap();
    assert_eq!(
        inbox
            .recover(vec![sent_webhook_sqlx::LoggedEvent::new(
                "r", SIGNED_AT, erased
            )])
            .await
            .unwrap(),
        0
    );
    assert_eq!(
        inbox
            .worker(succeed)
            .ordered_by_contact()
            .drain()
            .await
            .unwrap(),
        3
    );
}

/// The same events, stored by `443decd` and by the first build with the `reports` migration. The
/// rows of the first two were pruned, one person was erased, and two jobs are pending.
#[tokio::test]
async fn a_ledger_from_before_and_after_the_reports_migration_opens_whole() {
    for fixture in [
        &include_bytes!("../../fixtures/format-1/inbox-443decd.db")[..],
        include_bytes!("../../fixtures/format-1/inbox-reports-1.db"),
    ] {
        let database = Database::new(Engine::Sqlite).await;
        fs::write(database.url.trim_start_matches("sqlite:"), fixture).unwrap();
        let inbox = Inbox::connect(&database.url).await.unwrap();
        let ledger = inbox.ledger().await.unwrap();
        for (tenant, number, expected) in [
            ("north", "+15555550101", "opted_out"),
            ("north", "+15555550102", "opted_out"),
            ("north", "+15555550103", "opted_in"),
            ("south", "+15555550103", "opted_out"),
            ("south", "+15555550104", "opted_out"),
            ("south", "+15555550105", "opted_out"),
            ("south", "+447700900142", "opted_out"),
        ] {
            let tenant = ledger.in_namespace("app").for_tenant(tenant);
            assert_eq!(consent(&tenant, number).await, expected, "{number}");
        }
        assert_eq!(ledger.resends("m-2").await.unwrap()[0].message_id(), "m-3");

        let messages = "SELECT message_id, status, template_name, status_at FROM sent_webhook_messages ORDER BY 1";
        assert_eq!(
            rows(&database, messages).await,
            [
                "m-1 FILTERED - 2026-05-04 08:10:00.000",
                "m-2 FAILED reminder 2026-05-04 08:11:00.000",
                "m-3 DELIVERED reminder 2026-05-04 08:12:00.000",
            ]
        );
        assert_eq!(assert_consent_rows_agree(&database, &ledger).await.len(), 7);
        let worker = inbox
            .worker(succeed)
            .ordered_by_contact()
            .retention(Duration::MAX);
        assert_eq!(worker.drain().await.unwrap(), 2);
    }
}

/// Three tracked messages: one whose outcome was handled, one whose outcome's job waits for its
/// second attempt, and one with no verdict. A burst of two texts also waits for a second attempt.
#[tokio::test]
async fn outcomes_and_bursts_open_whole() {
    const WAITING: &str = "e6c33d53-cf88-4f6b-88ae-5bbde56995dd";
    let database = Database::new(Engine::Sqlite).await;
    let fixture = include_bytes!("../../fixtures/format-1/inbox-outcomes-1.db");
    fs::write(database.url.trim_start_matches("sqlite:"), fixture).unwrap();
    let migrated = Inbox::connect(&database.url).await.unwrap();
    migrated.close().await.unwrap();
    let inbox = Inbox::open(&database.url).await.unwrap();

    let tracked = "SELECT reference, status, verdict FROM sent_webhook_messages WHERE tracked_at IS NOT NULL ORDER BY 1";
    assert_eq!(
        rows(&database, tracked).await,
        [
            "done DELIVERED delivered",
            "pending BLOCKED undelivered",
            "waiting SENT -"
        ]
    );

    let delivered = Sample::new("message.delivered").unwrap();
    let delivered = delivered.message_id(WAITING).contact("+15555550103");
    inbox.push(&delivered.delivery()).await.unwrap();
    for job in ["9", "13"] {
        assert!(inbox.retry(job.parse().unwrap()).await.unwrap());
    }
    let seen = Arc::new(Mutex::new(Vec::new()));
    let handlers = Handlers::with_state(Arc::clone(&seen))
        .on_outcome(async |outcome, _, seen| {
            let line = format!("{} {}", outcome.reference().unwrap(), outcome.verdict());
            seen.lock().unwrap().push(line);
            Ok(())
        })
        .on_burst(Duration::ZERO, async |texts, _, seen| {
            let texts: Vec<_> = texts.into_iter().filter_map(|text| text.text).collect();
            seen.lock().unwrap().push(texts.join(" "));
            Ok(())
        });
    let worker = inbox.worker_with(handlers).retention(Duration::MAX);
    worker.drain().await.unwrap();
    let mut seen = seen.lock().unwrap();
    seen.sort();
    assert_eq!(
        *seen,
        ["hi YES", "pending undelivered", "waiting delivered"]
    );
}
