use serde_json::json;

use crate::{
    receivers::{Recorder, dead_url},
    run::{Shell, column},
    stand_in::{StandIn, row},
};

/// Fields that no SDK knows, and spellings that parsing would change.
const ODD: &str =
    r#"{"field":"agent","new":[1.10,1e999,123456789012345678901234567890],"t":"\u002B\ud83d"}"#;

fn fill_log(sent: &StandIn) {
    let statuses = [
        "FAILED",
        "failed",
        "DELIVERED",
        "FAILED",
        "RETRYING",
        "pending",
        "FAILED",
        "FAILED",
    ];
    let mut rows: Vec<_> = (1..)
        .zip(statuses)
        .map(|(n, status)| row(n, status, Some(500), ""))
        .collect();
    // Sent is still at work on this one, and gave up on the one before it long ago.
    rows[5]["created_at"] = json!(jiff::Timestamp::now());
    rows[1]["event_data"] = "ODD".into();
    rows[3]["event_data"] = json!({ "valueKind": "Undefined" });
    rows[6]["event_data"] = json!(null);
    rows[7]["id"] = json!(null);
    sent.account().log = rows
        .iter()
        .rev()
        .map(|row| row.to_string().replace("\"ODD\"", ODD))
        .collect();
}

async fn results(shell: &Shell, flags: &str, status: i32) -> String {
    let ran = shell.run(&format!("backfill w1 --json {flags}")).await;
    column(
        &ran.exits(status).says("never logged").json()["rows"],
        "result",
    )
}

#[tokio::test]
async fn failed_events_go_again_oldest_first_and_a_second_run_is_all_duplicates() {
    for version in [1, 2] {
        let (sent, shell) = StandIn::start(version).await;
        let (recorder, url) = Recorder::start(&shell.secret).await;
        fill_log(&sent);
        shell
            .run(&format!("backfill w1 --to {url}"))
            .await
            .fails(3, "give --since");
        let to = format!("--to {url} --since 2026-05-04");
        let planned = results(&shell, &format!("{to} --dry-run"), 0).await;
        assert_eq!(
            planned,
            "would_send would_send skipped would_send skipped would_send"
        );
        assert!(recorder.take().is_empty());

        assert_eq!(
            results(&shell, &to, 0).await,
            "delivered delivered skipped delivered skipped delivered"
        );
        let received = recorder.take();
        assert_eq!(received[0].0.event_id(), Some("row-1"));
        assert_eq!(received[0].0.version().to_string(), version.to_string());
        assert_eq!(received[1].0.body(), ODD);

        let again = shell.run(&format!("backfill w1 {to}")).await;
        again
            .exits(0)
            .says("4 duplicate, 2 skipped")
            .says("Left out 1 row that Sent may still be retrying")
            .says("row-4 message.failed the row holds no event");
        let stuck = results(
            &shell,
            &format!("--to {url} --include-stuck --since 2026-05-04T08:05Z"),
            0,
        )
        .await;
        assert_eq!(stuck, "duplicate skipped duplicate delivered");
    }
}

#[tokio::test]
async fn one_refused_event_holds_up_no_other_but_a_wrong_secret_stops_the_run() {
    let (sent, shell) = StandIn::start(2).await;
    fill_log(&sent);
    let oldest = sent.account().log.pop().unwrap();
    sent.account()
        .log
        .push(oldest.replace("\"n\"", "\"unwelcome\""));
    let (_, url) = Recorder::start(&shell.secret).await;
    assert_eq!(
        results(&shell, &format!("--to {url} --since 2026-05-04"), 1).await,
        "failed delivered skipped delivered skipped delivered"
    );

    let (_, others) = Recorder::start(&Shell::new().secret).await;
    for url in [others, dead_url()] {
        assert_eq!(
            results(&shell, &format!("--to {url} --since 2026-05-04"), 1).await,
            "failed not_sent skipped not_sent skipped not_sent"
        );
    }
}
