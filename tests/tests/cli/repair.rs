//! `ledger repair`.

use std::time::{Duration, Instant};

use http::StatusCode;
use sent_webhook::{WebhookVersion, testing::Sample};
use sent_webhook_sqlx::{Inbox, Tracking};
use sent_webhook_tests::{database::Database, eventually, program::Process};
use serde_json::{Value, json};

use crate::{
    run::Shell,
    stand_in::{StandIn, success},
};

sent_webhook_tests::on_both_databases!(
    it_records_what_no_webhook_said,
    an_old_or_odd_answer_undoes_nothing,
    bad_rows_stop_no_other_and_a_refused_key_stops_all,
    a_hold_that_has_moved_puts_the_timeout_off
);

async fn totals(shell: &Shell, flags: &str, status: i32) -> [Value; 4] {
    let ran = shell
        .run(&format!("ledger repair --older-than 0s --json {flags}"))
        .await;
    let totals = ran.exits(status).json();
    ["repaired", "outdated", "unchanged", "not_found"].map(|name| totals[name].clone())
}

async fn it_records_what_no_webhook_said(database: Database) {
    let (sent, shell) = Shell::with_emulator(WebhookVersion::V2);
    let shell = shell.with("DATABASE_URL", &database.url);
    let inbox = Inbox::connect(&database.url).await.unwrap();
    let ledger = inbox.ledger().await.unwrap().in_namespace("north");
    let stopped = "+15555550177";
    sent.reply(stopped, "STOP").unwrap();
    let mut ids = vec![
        "6ba7b810-9dad-11d1-80b4-00c04fd430c8".to_owned(),
        "../webhooks".to_owned(),
        "m-1".to_owned(),
    ];
    for to in ["+15555550142"; 20].into_iter().chain([stopped]) {
        ids.push(sent.send(to, "hello").unwrap());
    }
    let trackings = ids
        .iter()
        .map(|id| Tracking::new(id, "+15555550142".parse().unwrap()));
    ledger.track_all(trackings).await.unwrap();
    sent.settled().await.unwrap();

    assert_eq!(
        shell.run("ledger repair --json").await.json()["unfinished"],
        0
    );
    let started = Instant::now();
    assert_eq!(
        totals(&shell, "--dry-run --rate 20", 0).await,
        [0, 21, 0, 3]
    );
    assert!(started.elapsed().as_secs() >= 1);

    let delivered = "sent_webhook_messages WHERE status = 'DELIVERED' AND namespace = 'north'";
    let interrupted = Process::start(&mut shell.command("ledger repair --older-than 0s --rate 2"));
    eventually("it has begun", async || database.count(delivered).await > 0).await;
    drop(interrupted);
    totals(&shell, "", 0).await;
    assert_eq!(totals(&shell, "", 0).await, [0, 0, 0, 3]);
    assert_eq!(database.count(delivered).await, 20);
    assert!(ledger.consent(stopped).await.unwrap().is_opted_out());
}

async fn an_old_or_odd_answer_undoes_nothing(database: Database) {
    let (sent, shell) = StandIn::start(2).await;
    let shell = shell.with("DATABASE_URL", &database.url);
    let inbox = Inbox::connect(&database.url).await.unwrap();
    let ledger = inbox.ledger().await.unwrap();
    let known = Sample::new("message.sent").unwrap().message_id("m-1");
    inbox
        .push(&known.at("2026-05-04T08:30:00Z".parse().unwrap()).delivery())
        .await
        .unwrap();
    let answer = |status: &str, time: &str| {
        let events = json!([{ "status": status, "timestamp": format!("2026-05-04T{time}+00:00") }]);
        success(json!({ "status": status, "channel": "rcs", "events": events }))
    };
    for cached in [
        answer("FAILED", "08:29:59"),
        answer("FAILED", "08:30:00.900"),
        answer("PROCESSED", "08:31:00"),
        success(json!({ "status": "QUEUED" })),
    ] {
        sent.plan(cached);
        assert_eq!(totals(&shell, "", 0).await, [0, 0, 1, 0]);
    }
    sent.plan(StatusCode::CONFLICT);
    assert_eq!(totals(&shell, "", 1).await, [0, 0, 0, 0]);

    sent.plan((StatusCode::TOO_MANY_REQUESTS, [("retry-after", "0")]));
    sent.plan(answer("FAILED", "08:31:00"));
    assert_eq!(totals(&shell, "", 0).await, [1, 1, 0, 0]);
    sent.plan(answer("DELIVERED", "08:32:00"));
    assert_eq!(totals(&shell, "", 0).await, [1, 1, 0, 0]);
    assert!(
        ledger
            .message("m-1")
            .await
            .unwrap()
            .unwrap()
            .status()
            .is_delivered()
    );
}

async fn bad_rows_stop_no_other_and_a_refused_key_stops_all(database: Database) {
    let (sent, shell) = StandIn::start(2).await;
    let shell = shell.with("DATABASE_URL", &database.url);
    let ledger = Inbox::connect(&database.url)
        .await
        .unwrap()
        .ledger()
        .await
        .unwrap();
    let tracking = |n| Tracking::new(&format!("m-{n}"), "+15555550142".parse().unwrap());
    ledger.track_all((0..30).map(tracking)).await.unwrap();
    for (calls, refusal) in [(1, StatusCode::UNAUTHORIZED), (2, StatusCode::FORBIDDEN)] {
        sent.plan(refusal);
        shell
            .run("ledger repair --older-than 0s")
            .await
            .fails(3, "SENT_API_KEY");
        assert_eq!(sent.account().calls.len(), calls);
    }

    let answer = async |axum::extract::Path(id): axum::extract::Path<String>| {
        if id[2..].parse::<u8>().unwrap() < 25 {
            return Err((StatusCode::INTERNAL_SERVER_ERROR, [("retry-after", "0")]));
        }
        Ok(success(json!({ "status": "DELIVERED" })))
    };
    let api = axum::Router::new().route("/v3/messages/{id}", axum::routing::get(answer));
    let shell = shell.with("SENT_BASE_URL", crate::receivers::serve(api).await);
    assert_eq!(totals(&shell, "", 1).await, [5, 5, 0, 0]);

    // Failures that could be an outage do end the run, but only after the newest have had their turn.
    ledger.track(tracking(30)).await.unwrap();
    let answer = async |axum::extract::Path(id): axum::extract::Path<String>| match &*id {
        "m-30" => Ok(success(json!({ "status": "DELIVERED" }))),
        _ => Err(StatusCode::UNPROCESSABLE_ENTITY),
    };
    let api = axum::Router::new().route("/v3/messages/{id}", axum::routing::get(answer));
    let shell = shell.with("SENT_BASE_URL", crate::receivers::serve(api).await);
    let run = shell.run("ledger repair --older-than 0s").await;
    run.exits(3).says("stopped after repairing 1 message");
}

async fn a_hold_that_has_moved_puts_the_timeout_off(database: Database) {
    let (sent, shell) = StandIn::start(2).await;
    let shell = shell.with("DATABASE_URL", &database.url);
    let inbox = Inbox::connect(&database.url).await.unwrap();
    let ledger = inbox.ledger().await.unwrap();
    let tracking = Tracking::new("m-1", "+15555550142".parse().unwrap());
    inbox
        .push(
            &Sample::new("message.scheduled")
                .unwrap()
                .message_id("m-1")
                .delivery(),
        )
        .await
        .unwrap();

    let moved = jiff::Timestamp::now() + Duration::from_hours(8);
    for expected in [[1, 1, 0, 0], [0, 0, 1, 0]] {
        sent.plan(success(
            json!({ "status": "SCHEDULED", "scheduled_at": moved }),
        ));
        assert_eq!(totals(&shell, "", 0).await, expected);
    }
    ledger
        .track(tracking.timeout(Duration::ZERO))
        .await
        .unwrap();
    inbox
        .worker(async |_| Ok::<_, String>(()))
        .drain()
        .await
        .unwrap();
    assert_eq!(ledger.tracked("m-1").await.unwrap().unwrap().verdict, None);
}
