use sent_webhook::Secret;
use serde_json::{Value, json};

use crate::{
    run::{Shell, column},
    stand_in::{StandIn, row},
};

/// Sets the log, oldest first: `.` is a delivery, `r` and `f` a failure that is retrying or final.
fn log(sent: &StandIn, history: &str, status: Option<u16>, said: &str) {
    let rows = history.chars().enumerate().map(|(n, mark)| match mark {
        '.' => row(n, "DELIVERED", Some(200), ""),
        'r' => row(n, "retrying", status, said),
        _ => row(n, "FAILED", status, said),
    });
    sent.account().log = rows.map(|row| row.to_string()).collect();
    sent.account().log.reverse();
}

fn ours(code: &str) -> String {
    json!({ "error": code, "message": "Its own words." }).to_string()
}

/// The exit status and the codes. Every finding must have its evidence and a next command.
async fn diagnosis(shell: &Shell, flags: &str) -> String {
    let ran = shell.run(&format!("doctor w1 --json {flags}")).await;
    for finding in ran.json()["findings"].as_array().unwrap() {
        assert!(finding["evidence"][0].is_string());
        assert!(
            finding["next"]
                .as_str()
                .unwrap()
                .starts_with("sent-webhook ")
        );
    }
    format!("{} {}", ran.status, column(&ran.json()["findings"], "code"))
}

#[tokio::test]
async fn each_cause_is_named_on_both_versions() {
    for version in [1, 2] {
        let (sent, shell) = StandIn::start(version).await;
        let mismatch = &*ours("signature_mismatch");
        for (history, status, said, expected) in [
            ("...", None, "", "0 "),
            ("", None, "", "0 empty_log"),
            ("rr", Some(401), mismatch, "1 signature_mismatch"),
            ("..rr", Some(401), mismatch, "1 wrong_secret"),
            (".r...rrrr", Some(401), mismatch, "1 wrong_secret"),
            ("r.r.r.", Some(401), mismatch, "1 changed_body"),
            (
                ".r",
                Some(401),
                &ours("timestamp_too_old"),
                "1 timestamp_too_old",
            ),
            (".r", Some(500), &ours("layer_missing"), "1 layer_missing"),
            (
                ".r",
                Some(401),
                r#"{"error":"login required"}"#,
                "1 other_middleware",
            ),
            (".r", Some(403), "\x1b[2J\n<html>", "1 other_middleware"),
            (".r", Some(308), "", "1 redirect"),
            (".r", Some(404), "", "1 no_route"),
            (".r", Some(502), "", "1 server_error"),
            (".r", None, "The request Timed Out", "1 timeout"),
            (".r", Some(0), "", "1 no_connection"),
            ("ff...", Some(500), "", "0 server_error undelivered"),
            ("f....f...", Some(500), "", "1 server_error undelivered"),
        ] {
            log(&sent, history, status, said);
            assert_eq!(diagnosis(&shell, "").await, expected, "{history} {said}");
            shell.run("doctor w1").await.says("fault");
        }
        assert!(sent.changes().is_empty());
    }
}

#[tokio::test]
async fn a_secret_that_sent_shows_tells_the_secret_from_the_body() {
    let (sent, shell) = StandIn::start(2).await;
    log(&sent, "rr", Some(401), &ours("signature_mismatch"));
    sent.set("signing_secret", shell.secret.reveal());
    assert_eq!(diagnosis(&shell, "").await, "1 changed_body");
    // The file was rotated, and the receiver was not.
    log(&sent, "..rr", Some(401), &ours("signature_mismatch"));
    assert_eq!(diagnosis(&shell, "").await, "1 wrong_secret");
    log(&sent, "r.r", Some(401), &ours("signature_mismatch"));
    sent.set("signing_secret", Secret::generate().unwrap().reveal());
    assert_eq!(diagnosis(&shell, "").await, "1 wrong_secret");
    log(&sent, ".", None, "");
    assert_eq!(diagnosis(&shell, "").await, "0 other_secret");
}

#[tokio::test]
async fn the_next_commands_keep_the_flags_that_were_given() {
    let (sent, shell) = StandIn::start(2).await;
    log(&sent, "f", Some(500), "");
    let ran = shell
        .run("doctor w1 --profile-id p --secret-env SENT_DM_WEBHOOK_SECRET")
        .await;
    ran.says("endpoints test w1 --profile-id p")
        .says("--webhook-version 2 --secret-env SENT_DM");
}

#[tokio::test]
async fn an_endpoint_near_or_past_disabling_is_noticed() {
    for (version, history, field, value, expected) in [
        (1, ".", "consecutive_failures", json!(1), "0 near_disabling"),
        (1, ".", "consecutive_failures", json!(8), "1 near_disabling"),
        (1, ".", "is_active", json!(false), "1 disabled"),
        (
            2,
            ".fr",
            "is_active",
            json!(true),
            "1 server_error near_disabling undelivered",
        ),
        (
            2,
            "",
            "endpoint_url",
            json!("https://10.0.0.1/"),
            "1 private_address empty_log",
        ),
        (
            2,
            ".",
            "endpoint_url",
            json!("http://example.com/"),
            "0 plain_http",
        ),
        (2, ".", "event_types", Value::Null, "1 no_subscription"),
    ] {
        let (sent, shell) = StandIn::start(version).await;
        log(&sent, history, Some(500), "");
        sent.set(field, value);
        assert_eq!(diagnosis(&shell, "").await, expected);
    }
}

#[tokio::test]
async fn findings_come_in_sents_order_of_triage() {
    let (sent, shell) = StandIn::start(1).await;
    sent.set("is_active", false);
    let rows = [
        row(3, "PENDING", None, ""),
        row(2, "FAILED", Some(401), &ours("timestamp_in_future")),
        row(1, "FAILED", Some(401), &ours("signature_mismatch")),
    ];
    sent.account().log = rows.map(|row| row.to_string()).into();
    assert_eq!(
        diagnosis(&shell, "--handles message,contact").await,
        "1 signature_mismatch timestamp_in_future disabled stuck not_subscribed undelivered"
    );
}

#[tokio::test]
async fn the_subscription_is_compared_with_the_handler() {
    let (sent, shell) = StandIn::start(2).await;
    log(&sent, ".", None, "");
    for (handles, expected) in [
        ("message.delivered,message.failed,contact", "0 "),
        ("message.delivered,contact", "0 not_handled"),
        (
            "message.delivered,message.failed,contact.stop",
            "0 unknown_event",
        ),
    ] {
        assert_eq!(
            diagnosis(&shell, &format!("--handles {handles}")).await,
            expected
        );
    }

    // The command that it offers does mend the fault.
    let doctor = "doctor w1 --json --handles message.received";
    let next = shell.run(doctor).await.exits(1).json()["findings"][0]["next"].clone();
    shell
        .run(
            &next
                .as_str()
                .unwrap()
                .replace("sent-webhook", "")
                .replace('\'', ""),
        )
        .await
        .exits(0);
    shell.run(doctor).await.exits(0);
}

#[tokio::test]
async fn a_retry_with_an_old_timestamp_is_told_from_a_wrong_clock() {
    let (sent, shell) = StandIn::start(1).await;
    for (history, expected) in [(".r.r", "1 stale_retry"), ("..rr", "1 timestamp_too_old")] {
        log(&sent, history, Some(401), &ours("timestamp_too_old"));
        for row in sent
            .account()
            .log
            .iter_mut()
            .filter(|row| row.contains("retrying"))
        {
            *row = row.replace(r#""delivery_attempts":1"#, r#""delivery_attempts":4"#);
        }
        assert_eq!(diagnosis(&shell, "").await, expected);
    }
}

#[tokio::test]
async fn a_ledger_needs_all_of_message_and_contact() {
    let (sent, shell) = StandIn::start(2).await;
    log(&sent, "...", None, "");
    assert_eq!(diagnosis(&shell, "").await, "0 ");
    let mistyped = diagnosis(&shell, "--database-url sqlite:typo.db").await;
    assert_eq!(mistyped, "0 ledger_unknown");
    let url = format!("sqlite:{}", shell.path("inbox.db").display());
    let inbox = sent_webhook_sqlx::Inbox::connect(&url).await.unwrap();
    assert_eq!(diagnosis(&shell, "").await, "0 ");
    inbox.ledger().await.unwrap();
    assert_eq!(diagnosis(&shell, "").await, "1 ledger_not_subscribed");
    shell
        .run("doctor w1")
        .await
        .says("needs all of message")
        .says("--events 'contact,message'");

    // It never advises subscribing to less than the ledger needs.
    sent.set("event_filters", json!({}));
    assert_eq!(diagnosis(&shell, "--handles message.failed").await, "0 ");
}
