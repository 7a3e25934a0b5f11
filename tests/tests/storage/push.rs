use std::time::Duration;

use futures_util::{FutureExt, future::join_all};
use http::StatusCode;
use sent_webhook::{Secret, Signer, Verifier, WebhookVersion};
use sent_webhook_sqlx::{
    ErrorKind, Inbox,
    Pushed::{Duplicate, Stored},
};
use sent_webhook_tests::{
    database::{Database, Engine},
    eventually,
};

use crate::{counts, delivery_in, inbox_of, newest, sample};

sent_webhook_tests::on_both_databases! {
    either_key_makes_a_duplicate,
    copies_in_one_commit_or_in_many_are_stored_once,
    bytes_ids_and_nuls_are_stored_whole,
    one_unstorable_push_fails_alone,
    a_locked_database_fails_the_push_and_stores_the_retry,
    waiting_pushes_are_bounded,
    a_row_that_the_database_discards_is_no_duplicate,
}

sent_webhook_tests::behind_poolers!(copies_in_one_commit_or_in_many_are_stored_once);

async fn either_key_makes_a_duplicate(database: Database) {
    let (inbox, secret) = (inbox_of(0, &database).await, Secret::generate().unwrap());
    let signer = Signer::new(secret.clone()).version(WebhookVersion::V1);
    let [a, b, c] = [(); 3].map(|()| sample().body());
    for (id, body, expected) in [
        ("a", &a, Stored),
        ("b", &b, Stored),
        ("a", &c, Duplicate),
        ("c", &a, Duplicate),
        // Its keys match two different rows.
        ("a", &b, Duplicate),
        // The duplicates above recorded neither of these keys.
        ("c", &c, Stored),
    ] {
        let headers = signer.sign(id, body).unwrap();
        let delivery = Verifier::new(secret.clone()).verify(&headers, body.clone());
        assert_eq!(inbox.push(&delivery.unwrap()).await.unwrap(), expected);
    }
}

async fn copies_in_one_commit_or_in_many_are_stored_once(database: Database) {
    let inboxes = join_all((0..3).map(|_| inbox_of(0, &database))).await;
    let deliveries: Vec<_> = (0..200).map(|_| sample().delivery()).collect();
    let mut pushes: Vec<_> = inboxes
        .iter()
        .flat_map(|inbox| {
            deliveries
                .iter()
                .chain(&deliveries)
                .map(|delivery| inbox.push(delivery))
        })
        .collect();
    fastrand::Rng::with_seed(5).shuffle(&mut pushes);
    let pushed = join_all(pushes).await.into_iter().map(Result::unwrap);
    assert_eq!(pushed.filter(|&pushed| pushed == Stored).count(), 200);
    assert_eq!(counts(&inboxes[0]).await, [200, 0, 0, 0]);
}

async fn bytes_ids_and_nuls_are_stored_whole(database: Database) {
    let (inbox, secret) = (inbox_of(0, &database).await, Secret::generate().unwrap());
    let (signer, verifier) = (Signer::new(secret.clone()), Verifier::new(secret));
    for (id, body) in [
        ("'); --", &b"\xff\xfe\0"[..]),
        ("empty", b""),
        ("bom", b"\xef\xbb\xbf{ }\r\n"),
    ] {
        let delivery = verifier
            .verify(&signer.sign(id, body).unwrap(), body)
            .unwrap();
        inbox.push(&delivery).await.unwrap();
        let entry = newest(&inbox).await;
        assert_eq!(entry.body(), body);
        assert_eq!(entry.event_id(), delivery.event_id());
        assert_eq!(entry.signed_id(), delivery.signed_id());
        assert_eq!(entry.event().is_ok(), id == "bom");
    }

    let sample = sample().with("message_id", "a\0b").with("body", "c\0d");
    inbox
        .push(&delivery_in("e\0f", &sample).await)
        .await
        .unwrap();
    let worker = inbox.worker(async |_| Err("g\0h")).namespace("e\0f");
    assert_eq!(worker.drain().await.unwrap(), 1);
    let entry = newest(&inbox).await;
    assert_eq!(entry.event().unwrap().payload(), sample.event().payload());
    assert_eq!(
        (entry.namespace(), entry.last_error()),
        ("e\0f", Some("g\0h"))
    );
}

async fn one_unstorable_push_fails_alone(database: Database) {
    let inbox = inbox_of(0, &database).await;
    let mut deliveries: Vec<_> = (0..63).map(|_| sample().delivery()).collect();
    deliveries.insert(40, sample().with("body", "481516 ".repeat(1000)).delivery());
    database
        .execute(database.either(
            "CREATE TRIGGER small BEFORE INSERT ON sent_webhook_events WHEN length(NEW.body) > 5000
             BEGIN SELECT RAISE(ABORT, 'small'); END",
            "ALTER TABLE sent_webhook_events ADD CONSTRAINT small CHECK (length(body) <= 5000)",
        ))
        .await;

    // On this one thread, all are waiting before the writer wakes, so they share a commit.
    let mut pushed = join_all(deliveries.iter().map(|delivery| inbox.push(delivery))).await;
    let error = pushed.remove(40).unwrap_err();
    assert!(pushed.into_iter().all(|pushed| pushed.unwrap() == Stored));
    assert_eq!(counts(&inbox).await, [63, 0, 0, 0]);
    let shown = format!("{error} {error:?}");
    assert!(
        shown.contains("small") && !shown.contains("Failing row"),
        "{shown}"
    );
}

async fn lock(database: &Database) -> sqlx::Transaction<'static, sqlx::Any> {
    let lock = database.either("BEGIN IMMEDIATE", "BEGIN; LOCK sent_webhook_events");
    database.pool.begin_with(lock).await.unwrap()
}

async fn a_locked_database_fails_the_push_and_stores_the_retry(database: Database) {
    let (inbox, delivery) = (inbox_of(0, &database).await, sample().delivery());
    let locked = lock(&database).await;
    let hasty = inbox.clone().push_timeout(Duration::from_millis(100));
    let error = hasty.push(&delivery).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut);
    assert_eq!(StatusCode::from(error), 503);

    locked.rollback().await.unwrap();
    inbox.push(&delivery).await.unwrap();
    assert_eq!(counts(&inbox).await, [1, 0, 0, 0]);
}

async fn waiting_pushes_are_bounded(database: Database) {
    let inbox = inbox_of(0, &database).await;
    for (padding, room) in [(0, 3900..4096), (1 << 20, 60..64)] {
        let locked = lock(&database).await;
        let delivery = sample().with("body", " ".repeat(padding)).delivery();
        // Each is abandoned at once, and keeps its place all the same.
        let refusal = |_: &usize| inbox.push(&delivery).now_or_never().is_some();
        let accepted = (0..5000).find(refusal).unwrap();
        assert!(room.contains(&accepted), "{accepted}");
        assert_eq!(
            inbox.push(&delivery).await.unwrap_err().kind(),
            ErrorKind::Overloaded
        );

        locked.rollback().await.unwrap();
        eventually("there is room", async || {
            inbox.push(&delivery).await.is_ok()
        })
        .await;
    }
}

#[tokio::test]
async fn a_full_database_fails_the_push_and_stores_the_retry() {
    let database = Database::new(Engine::Sqlite).await;
    inbox_of(0, &database).await;
    let pool = sqlx::sqlite::SqlitePoolOptions::new().max_connections(1);
    let pool = pool.connect(&database.url).await.unwrap();
    let inbox = Inbox::from_pool(pool.clone()).await.unwrap();
    let delivery = sample().with("body", "x".repeat(100_000)).delivery();

    sqlx::raw_sql("PRAGMA max_page_count = 1")
        .execute(&pool)
        .await
        .unwrap();
    let error = inbox.push(&delivery).await.unwrap_err();
    assert!(error.to_string().contains("full"), "{error}");
    sqlx::raw_sql("PRAGMA max_page_count = 100000")
        .execute(&pool)
        .await
        .unwrap();
    assert_eq!(inbox.push(&delivery).await.unwrap(), Stored);
}

async fn a_row_that_the_database_discards_is_no_duplicate(database: Database) {
    let inbox = inbox_of(1, &database).await;
    database
        .execute("CREATE UNIQUE INDEX added ON sent_webhook_events (namespace)")
        .await;
    let error = inbox.push(&sample().delivery()).await.unwrap_err();
    assert!(error.to_string().contains("unique index"), "{error}");
}
