//! `reconcile`, against a log that has its own ids, respells each body, and grows while it is read.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use http::StatusCode;
use jiff::Timestamp;
use sent_webhook::{
    BoxError, Signer,
    testing::{Rehearsal, Sample},
};
use sent_webhook_sqlx::{Inbox, Job, ListFilter};
use sent_webhook_tests::{
    client::Request,
    database::Database,
    eventually, on_both_databases,
    program::{Process, program},
};
use serde_json::{Value, json};

use crate::{run::Shell, stand_in::StandIn};

on_both_databases!(
    after_an_outage_and_a_restore_each_event_is_worked_once,
    rows_are_matched_by_value_and_counted,
    it_stops_where_pruning_or_erasure_did,
    another_contacts_event_is_recovered_without_an_erased_number,
    an_equal_event_from_before_the_window_is_not_counted,
    an_error_is_never_taken_for_nothing_missing,
    with_every_it_outlives_an_outage,
    by_default_it_goes_back_to_the_inboxs_first_row,
    another_tenants_webhook_is_refused,
    an_unknown_name_is_refused_when_all_rows_are_pruned,
    a_stop_is_missing_though_it_has_just_failed_or_its_contact_is_erased,
    a_text_is_recovered_once_however_many_rows_have_it,
    each_run_ends_in_one_of_three_states,
    a_retry_that_never_comes_and_a_late_first_answer_are_recovered,
    a_bad_page_is_read_again_and_a_refused_key_ends_it,
);

const HOUR: Duration = Duration::from_secs(3600);

/// Other spacing, escapes and order of keys than the delivered body had.
fn respelled(value: &Value) -> String {
    match value {
        Value::Object(members) => {
            let members = members
                .iter()
                .rev()
                .map(|(key, value)| format!("{key:?} : {}", respelled(value)));
            format!("{{ {} }}", members.collect::<Vec<_>>().join(", "))
        }
        other => other.to_string().replace('+', r"\u002B"),
    }
}

fn row(sample: &Sample, status: &str, at: Timestamp, answer: &str) -> String {
    let data = respelled(&serde_json::from_slice(&sample.body()).unwrap());
    let row = json!({
        "id": format!("row-{}", fastrand::u64(..)), "event_type": sample.event().name(), "event_data": "DATA",
        "delivery_status": status, "http_status_code": 200, "response_body": answer, "created_at": at.to_string(),
    });
    row.to_string().replace("\"DATA\"", &data)
}

fn log(sent: &StandIn, sample: &Sample, status: &str) {
    sent.account()
        .log
        .insert(0, row(sample, status, Timestamp::now() - HOUR, ""));
}

fn sample() -> Sample {
    Sample::new("message.delivered").unwrap()
}

async fn start(database: &Database) -> (StandIn, Shell, Inbox) {
    let (sent, shell) = StandIn::start(2).await;
    (
        sent,
        shell.with("DATABASE_URL", &database.url),
        Inbox::connect(&database.url).await.unwrap(),
    )
}

async fn totals(shell: &Shell, flags: &str, status: i32) -> Value {
    shell
        .run(&format!("reconcile w1 --json {flags}"))
        .await
        .exits(status)
        .json()
}

async fn after_an_outage_and_a_restore_each_event_is_worked_once(database: Database) {
    let (sent, shell, inbox) = start(&database).await;
    let (day, signer) = (Rehearsal::new(3), Signer::new(shell.secret.clone()));
    let [backed_up, lost, refused] = [0, 1, 2].map(|part| {
        day.events()
            .iter()
            .skip(part)
            .step_by(3)
            .collect::<Vec<_>>()
    });
    let tables = [
        "events",
        "jobs",
        "lanes",
        "message_updates",
        "messages",
        "consent_events",
        "consent",
    ]
    .map(|name| format!("sent_webhook_{name}"));

    let mut receiver = Process::start(program("example-app").envs(shell.variables.clone()));
    let address = receiver.address().await;
    for (part, samples) in [&backed_up, &lost].into_iter().enumerate() {
        for sample in samples {
            assert_eq!(
                Request::of(sample, &signer)
                    .send(address)
                    .await
                    .unwrap()
                    .status,
                200
            );
            log(&sent, sample, "DELIVERED");
        }
        for table in tables.iter().filter(|_| part == 0) {
            let is_done = async || inbox.counts().await.unwrap().done == samples.len() as u64;
            eventually("the jobs are done", is_done).await;
            database
                .execute(&format!(
                    "CREATE TABLE backup_{table} AS SELECT * FROM {table}"
                ))
                .await;
        }
    }
    drop(receiver);
    for sample in &refused {
        log(&sent, sample, "FAILED");
    }
    for table in tables {
        database
            .execute(&format!(
                "DELETE FROM {table}; INSERT INTO {table} SELECT * FROM backup_{table}"
            ))
            .await;
    }
    // Each request moves the rows under every reader. A log that went on growing by a third of a
    // page each time could outrun the slower of two runs.
    let grow_by = |mut rows: usize| {
        sent.account().on_page = Some(Box::new(move |log| {
            if rows > 0 {
                rows -= 1;
                log.insert(0, row(&sample(), "PENDING", Timestamp::now(), ""));
            }
        }));
    };
    grow_by(20);

    let missing = lost.len() + refused.len();
    let dry = totals(&shell, "--dry-run", 1).await;
    assert_eq!(
        (&dry["missing"], &dry["recovered"]),
        (&json!(missing), &json!(0))
    );
    // Two runs at once store nothing twice.
    grow_by(20);
    tokio::join!(totals(&shell, "", 0), totals(&shell, "", 0));
    assert_eq!(totals(&shell, "--dry-run", 0).await["missing"], 0);

    let worked = Arc::new(Mutex::new(0));
    let shared = Arc::clone(&worked);
    let worker = inbox.worker(move |job: Job| {
        *shared.lock().unwrap() += usize::from(job.is_recovered());
        async { Ok::<_, BoxError>(()) }
    });
    assert_eq!(
        worker.ordered_by_contact().drain().await.unwrap(),
        missing as u64
    );
    assert_eq!(*worked.lock().unwrap(), missing);
    let tally = |bodies: Vec<bytes::Bytes>| {
        let mut counts = BTreeMap::new();
        for body in bodies {
            let mut value: Value = serde_json::from_slice(&body).unwrap();
            value.sort_all_objects();
            *counts.entry(value.to_string()).or_insert(0) += 1;
        }
        counts
    };
    let stored = inbox
        .list(&ListFilter::default().limit(1000))
        .await
        .unwrap();
    assert_eq!(
        tally(stored.iter().map(|entry| entry.body().clone()).collect()),
        tally(day.events().iter().map(Sample::body).collect())
    );

    let ledger = inbox.ledger().await.unwrap();
    for (id, status) in day.messages() {
        assert_eq!(ledger.message(id).await.unwrap().unwrap().status(), status);
    }
    for (number, status) in day.consents() {
        assert_eq!(ledger.consent(number).await.unwrap().status, *status);
    }
}

async fn rows_are_matched_by_value_and_counted(database: Database) {
    let (sent, shell, inbox) = start(&database).await;
    let (thrice, late, now) = (sample(), sample(), Timestamp::now());
    for delivery in [thrice.delivery(), late.delivery()] {
        inbox.push(&delivery).await.unwrap();
    }
    sent.account().log = vec![
        row(&sample(), "DELIVERED", now, ""),
        row(&sample(), "RETRYING", now - HOUR, ""),
        row(&late, "FAILED", now - HOUR, ""),
        row(
            &thrice,
            "DELIVERED",
            now - HOUR,
            r#"{"status":"duplicate"}"#,
        ),
        row(&thrice, "DELIVERED", now - HOUR, ""),
        row(&thrice, "FAILED", now - HOUR, ""),
        row(&sample(), "DELIVERED", now - 30 * HOUR, ""),
    ];
    let found = totals(&shell, "--dry-run --since 1d", 1).await;
    assert_eq!(
        ["missing", "in_flight", "duplicates", "compared"].map(|name| &found[name]),
        [1, 1, 1, 3]
    );
    assert_eq!(totals(&shell, "--dry-run", 1).await["missing"], 2);
    assert_eq!(
        totals(&shell, "--dry-run --since 2d --until 20h", 1).await["missing"],
        1
    );
    shell
        .run("reconcile w1 --namespace typo")
        .await
        .exits(3)
        .says("--namespace");

    sent.set("is_active", false);
    shell
        .run("reconcile w1")
        .await
        .exits(0)
        .says("2 recovered")
        .says("the webhook is disabled")
        .says("It cannot tell whether more are missing.");
    assert_eq!(
        totals(&shell, "--dry-run", 1).await["doubts"],
        json!(["webhook_disabled"])
    );
    sent.set("is_active", true);
    shell
        .run("reconcile w1")
        .await
        .exits(0)
        .says("Nothing is missing.");
    shell
        .run("inbox show 3 --json")
        .await
        .says(r#""recovered":true"#);
}

async fn it_stops_where_pruning_or_erasure_did(database: Database) {
    let (sent, shell, inbox) = start(&database).await;
    let (erased, pruned) = (sample().contact("+15555550142"), sample());
    for sample in [&erased, &pruned] {
        inbox.push(&sample.delivery()).await.unwrap();
        log(&sent, sample, "DELIVERED");
    }
    shell.run("inbox erase +15555550142 --yes").await.exits(0);
    let found = totals(&shell, "", 0).await;
    assert_eq!(["missing", "erased"].map(|name| &found[name]), [0, 1]);

    let missed = Sample::new("message.received")
        .unwrap()
        .contact("+15555550142")
        .text("STOP");
    log(&sent, &missed, "FAILED");
    assert_eq!(totals(&shell, "", 0).await["recovered"], 1);
    assert_eq!(totals(&shell, "", 0).await["erased"], 2);
    assert!(
        inbox
            .ledger()
            .await
            .unwrap()
            .consent("+15555550142")
            .await
            .unwrap()
            .is_opted_out()
    );

    inbox
        .worker(async |_| Ok::<_, BoxError>(()))
        .retention(Duration::ZERO)
        .drain()
        .await
        .unwrap();
    let found = totals(&shell, "--since 1d", 0).await;
    assert_eq!(
        (&found["missing"], &found["limited_by_pruning"]),
        (&json!(0), &json!(true))
    );
    shell
        .run("reconcile w1")
        .await
        .exits(0)
        .says("warning: events may be missing");
    assert_eq!(
        totals(&shell, "--dry-run --since 1d", 1).await["doubts"],
        json!(["nothing_compared", "pruned"])
    );
}

async fn another_contacts_event_is_recovered_without_an_erased_number(database: Database) {
    let (sent, shell, inbox) = start(&database).await;
    let [stored, lost] = [(); 2].map(|()| {
        let reply = Sample::new("message.received")
            .unwrap()
            .contact("+15555550199");
        reply.with("text", "Ring my friend on +1 555 555 0142")
    });
    inbox.push(&stored.delivery()).await.unwrap();
    log(&sent, &stored, "DELIVERED");
    log(&sent, &lost, "FAILED");
    shell.run("inbox erase +15555550142 --yes").await.exits(0);
    for recovered in [1, 0] {
        assert_eq!(totals(&shell, "", 0).await["recovered"], recovered);
    }
    let entries = inbox.list(&ListFilter::default()).await.unwrap();
    assert_eq!(entries.len(), 2);
    for entry in entries {
        let body: Value = serde_json::from_slice(entry.body()).unwrap();
        assert_eq!(body["payload"]["text"], "Ring my friend on +0");
    }
}

async fn an_equal_event_from_before_the_window_is_not_counted(database: Database) {
    let (sent, shell, inbox) = start(&database).await;
    let (twice, now) = (sample(), Timestamp::now());
    inbox.push(&twice.delivery()).await.unwrap();
    sent.account().log =
        Vec::from([HOUR, 30 * HOUR].map(|age| row(&twice, "DELIVERED", now - age, "")));
    assert_eq!(
        totals(&shell, "--dry-run --since 1d", 0).await["missing"],
        0
    );
}

async fn an_error_is_never_taken_for_nothing_missing(database: Database) {
    let (sent, shell, _inbox) = start(&database).await;
    (0..7).for_each(|_| log(&sent, &sample(), "FAILED"));
    let refusal = json!({ "success": false, "error": { "message": "Broken", "doc_url": "https://example.com/e" }, "meta": { "request_id": "req_7" } });
    for (status, body, says) in [
        (
            StatusCode::BAD_REQUEST,
            refusal.to_string(),
            "request_id req_7; see https://example.com/e",
        ),
        (StatusCode::OK, "<html>".to_owned(), "not JSON"),
        (
            StatusCode::OK,
            r#"{"success":true,"data":{}}"#.to_owned(),
            "no list of events",
        ),
    ] {
        sent.account().planned.extend([None, None]);
        sent.plan((status, body));
        let ran = shell.run("reconcile w1").await.exits(3).says(says);
        assert_eq!(ran.stdout, "");
    }
    sent.account().planned.push_back(None);
    sent.plan((StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1")]));
    shell
        .run("reconcile w1 --dry-run")
        .await
        .exits(1)
        .says("trying again in 1 s")
        .says("7 events missing");

    database
        .execute("ALTER TABLE sent_webhook_events RENAME TO gone")
        .await;
    assert_eq!(
        shell
            .run("reconcile w1")
            .await
            .exits(3)
            .says("sent_webhook_events")
            .stdout,
        ""
    );
}

async fn with_every_it_outlives_an_outage(database: Database) {
    let (sent, shell, inbox) = start(&database).await;
    sent.account().log = (0..30)
        .map(|_| row(&sample(), "DELIVERED", Timestamp::now() - HOUR, ""))
        .collect::<Vec<_>>();
    sent.plan(StatusCode::NOT_IMPLEMENTED);
    let mut running = Process::start(&mut shell.command("reconcile w1 --every 1s --settle 0s"));
    running.printed("this round compared nothing").await;
    let holds = async |rows| {
        eventually("they are recovered", async || {
            inbox.counts().await.unwrap().pending == rows
        })
        .await;
    };
    holds(30).await;

    // A later round reads only the head of the log.
    running.printed("Nothing is missing.").await;
    sent.account().calls.clear();
    eventually("two rounds start", async || {
        sent.account()
            .calls
            .iter()
            .filter(|call| call.line.ends_with("w1"))
            .count()
            >= 2
    })
    .await;
    assert!(sent.account().calls.len() <= 5);

    database
        .execute("ALTER TABLE sent_webhook_events RENAME TO gone")
        .await;
    sent.account()
        .log
        .insert(0, row(&sample(), "FAILED", Timestamp::now(), ""));
    running.printed("cannot read the inbox").await;
    // It comes back from an older backup.
    database
        .execute("DELETE FROM gone WHERE id > 10; DELETE FROM sent_webhook_jobs WHERE id > 10; ALTER TABLE gone RENAME TO sent_webhook_events")
        .await;
    holds(31).await;
}

async fn each_run_ends_in_one_of_three_states(database: Database) {
    let (sent, shell, _inbox) = start(&database).await;
    let ending = async |flags, status| totals(&shell, flags, status).await["result"].clone();
    // A quiet night.
    assert_eq!(ending("--dry-run", 0).await, "nothing_missing");
    log(&sent, &sample(), "FAILED");
    assert_eq!(ending("--dry-run", 1).await, "missing");
    assert_eq!(ending("", 0).await, "missing");
    assert_eq!(ending("--dry-run", 0).await, "nothing_missing");

    log(&sent, &sample(), "MISLAID");
    assert_eq!(ending("--dry-run", 1).await, "unsure");
    let ran = shell
        .run("reconcile w1")
        .await
        .exits(0)
        .says("could not be read");
    assert!(
        ran.stdout
            .ends_with("It cannot tell whether anything is missing.\n")
    );
}

async fn a_retry_that_never_comes_and_a_late_first_answer_are_recovered(database: Database) {
    let (sent, shell, inbox) = start(&database).await;
    let at = Timestamp::now() - 20 * HOUR;
    let samples = [(); 4].map(|()| sample());
    let duplicate = |sample, attempts| {
        let row = row(sample, "DELIVERED", at, r#"{"status":"duplicate"}"#);
        row.replacen('{', &format!(r#"{{"delivery_attempts":{attempts},"#), 1)
    };
    inbox.push(&samples[0].delivery()).await.unwrap();
    sent.account().log = vec![
        duplicate(&samples[0], 2),
        duplicate(&samples[1], 1),
        duplicate(&samples[2], 2),
        row(&samples[3], "RETRYING", at, ""),
    ];
    let found = totals(&shell, "", 0).await;
    assert_eq!(
        ["recovered", "duplicates", "in_flight"].map(|name| &found[name]),
        [2, 2, 0]
    );

    // They are of one time, and are queued in the log's order.
    let entries = inbox.list(&ListFilter::default()).await.unwrap();
    let keys: Vec<_> = entries
        .iter()
        .map(|entry| entry.event().unwrap().key())
        .collect();
    assert_eq!(keys, [2, 3, 0].map(|index| samples[index].event().key()));
    assert_eq!(
        totals(&shell, "--dry-run --since 1d", 0).await["missing"],
        0
    );
}

async fn a_bad_page_is_read_again_and_a_refused_key_ends_it(database: Database) {
    let (sent, shell, _inbox) = start(&database).await;
    for _ in 0..7 {
        log(&sent, &sample(), "FAILED");
    }
    for status in [
        StatusCode::INTERNAL_SERVER_ERROR,
        StatusCode::BAD_GATEWAY,
        StatusCode::GATEWAY_TIMEOUT,
    ] {
        sent.account().planned.push_back(None);
        sent.plan((status, [("retry-after", "0")]));
    }
    assert_eq!(totals(&shell, "", 0).await["recovered"], 7);

    sent.account().calls.clear();
    let shell = shell.with("SENT_API_KEY", "another");
    shell
        .run("reconcile w1 --every 1s")
        .await
        .exits(3)
        .says("check SENT_API_KEY");
    assert_eq!(sent.account().calls.len(), 1);
}

async fn by_default_it_goes_back_to_the_inboxs_first_row(database: Database) {
    let (sent, shell, inbox) = start(&database).await;
    let failed = |days: u32| row(&sample(), "FAILED", Timestamp::now() - 24 * days * HOUR, "");
    sent.account().log = vec![failed(2), failed(10), failed(30)];
    assert_eq!(totals(&shell, "--dry-run", 1).await["missing"], 1);
    for _ in 0..5 {
        inbox.push(&sample().delivery()).await.unwrap();
    }
    database
        .set_jobs("received_at = received_at - 20 * 86400000 WHERE id = 1")
        .await;
    assert_eq!(totals(&shell, "--dry-run", 1).await["missing"], 2);
}

async fn another_tenants_webhook_is_refused(database: Database) {
    let (sent, shell, inbox) = start(&database).await;
    let north = sample().namespace("north");
    for sample in [
        &north,
        &sample().namespace("south"),
        &sample().namespace("west").account_id("west"),
    ] {
        inbox.push(&sample.delivery()).await.unwrap();
    }
    // A tenant whose deliveries have all failed has an account that nobody knows.
    log(&sent, &sample().account_id("east"), "FAILED");
    shell
        .run("reconcile w1 --namespace south")
        .await
        .fails(3, "another Sent account");
    sent.account().log.clear();
    log(&sent, &sample(), "FAILED");
    shell
        .run("reconcile w1 --namespace west")
        .await
        .fails(3, "another Sent account");
    log(&sent, &north, "DELIVERED");
    shell
        .run("reconcile w1 --namespace south")
        .await
        .fails(3, r#"stored under the namespace "north""#);
    assert_eq!(inbox.counts().await.unwrap().pending, 3);
    assert_eq!(totals(&shell, "--namespace north", 0).await["recovered"], 1);
}

async fn a_text_is_recovered_once_however_many_rows_have_it(database: Database) {
    let (sent, shell, inbox) = start(&database).await;
    let text = Sample::new("message.received").unwrap();
    log(&sent, &text, "FAILED");
    log(
        &sent,
        &text.clone().with("provider", "another body"),
        "FAILED",
    );
    assert_eq!(totals(&shell, "", 0).await["recovered"], 1);
    assert_eq!(totals(&shell, "--dry-run", 0).await["missing"], 0);
    assert_eq!(
        inbox.push(&text.delivery()).await.unwrap(),
        sent_webhook_sqlx::Pushed::Duplicate
    );
}

async fn an_unknown_name_is_refused_when_all_rows_are_pruned(database: Database) {
    let (sent, shell, inbox) = start(&database).await;
    inbox
        .push(&sample().namespace("north").delivery())
        .await
        .unwrap();
    let worker = inbox.worker(async |_| Ok::<_, BoxError>(()));
    worker.retention(Duration::ZERO).drain().await.unwrap();
    log(&sent, &sample(), "FAILED");
    for name in ["North", "south"] {
        let run = shell.run(&format!("reconcile w1 --namespace {name}")).await;
        run.fails(3, "has had no events, while others have");
    }
}

async fn a_stop_is_missing_though_it_has_just_failed_or_its_contact_is_erased(database: Database) {
    let (sent, shell, inbox) = start(&database).await;
    let text = |number, text, at| {
        Sample::new("message.received")
            .unwrap()
            .contact(number)
            .text(text)
            .at(at)
    };
    let (now, before) = (Timestamp::now(), Timestamp::now() - HOUR);
    let [recent, erased, returned] = ["+15555550141", "+15555550142", "+15555550143"];
    log(&sent, &text(erased, "STOP", before), "FAILED");
    log(&sent, &text(returned, "STOP", before - HOUR), "FAILED");
    log(&sent, &text(returned, "START", before), "FAILED");
    let just_failed = row(&text(recent, "STOP", now), "FAILED", now, "");
    sent.account().log.insert(0, just_failed);
    for number in [erased, returned] {
        inbox.erase(&number.parse().unwrap()).await.unwrap();
    }

    assert_eq!(totals(&shell, "--dry-run", 1).await["missing"], 2);
    assert_eq!(totals(&shell, "", 0).await["recovered"], 2);
    assert_eq!(totals(&shell, "--dry-run", 0).await["missing"], 0);
    let ledger = inbox.ledger().await.unwrap();
    for number in [recent, erased, returned] {
        let consent = ledger.consent(number).await.unwrap();
        assert_eq!(consent.is_opted_out(), number != returned, "{number}");
    }
}
