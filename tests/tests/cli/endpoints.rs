//! The commands that call the API, apart from those that make a secret.

use http::StatusCode;
use sent_webhook::WebhookVersion;
use serde_json::json;

use crate::{
    receivers::{Recorder, dead_url},
    run::{Shell, column},
    stand_in::{StandIn, row, success, webhook},
};

#[tokio::test]
async fn list_follows_pages_and_no_view_shows_a_secret() {
    let (sent, shell) = StandIn::start(2).await;
    sent.account()
        .webhooks
        .extend((2..=7).map(|n| webhook(&format!("w{n}"), 1)));
    sent.set("signing_secret", "a-secret-of-no-known-form");
    sent.set("display_name", "\x1b[2J\nwhsec_b3RoZXIgc2VjcmV0");
    assert_eq!(
        column(&shell.run("endpoints list --json").await.json(), "id"),
        "w1 w2 w3 w4 w5 w6 w7"
    );
    for command in [
        "list",
        "list --json",
        "show w1",
        "show w1 --json",
        "disable w1 --json",
    ] {
        let shown = shell
            .run(&format!("endpoints {command}"))
            .await
            .exits(0)
            .says("w1")
            .all();
        assert!(
            !shown.contains("no-known-form") && !shown.contains("b3RoZXI"),
            "{shown}"
        );
    }
    shell
        .run("endpoints show w1")
        .await
        .says("contact,message.delivered,message.failed");
    shell
        .run("endpoints event-types")
        .await
        .says("message.failed")
        .says("It did not arrive");
}

#[tokio::test]
async fn update_keeps_what_was_not_named() {
    for flags in [
        "--webhook-version 1 --retry-count 2 --profile-events channel",
        "--inheritable",
    ] {
        let (_sent, shell) = Shell::with_emulator(WebhookVersion::V2);
        let run = async |arguments: String| {
            let mut webhook = shell
                .run(&format!("endpoints {arguments} --json"))
                .await
                .exits(0)
                .json();
            for changing in ["updated_at", "signing_secret"] {
                webhook[changing].take();
            }
            webhook
        };
        let settings = "--name Parcels --url http://localhost:1/ --events message.failed,contact";
        let mut expected = run(format!("create {settings} --secret-file s {flags}")).await;
        let id = expected["id"].as_str().unwrap().to_owned();
        expected["display_name"] = "Post".into();
        assert_eq!(run(format!("update {id} --name Post")).await, expected);

        expected["event_types"] = json!(["link"]);
        expected["event_filters"] = json!({});
        assert_eq!(run(format!("update {id} --events link")).await, expected);
    }
}

#[tokio::test]
async fn settings_are_checked_before_anything_is_sent() {
    let (sent, shell) = StandIn::start(2).await;
    for (flags, says) in [
        ("", "required"),
        ("--retry-count 6", "1..=5"),
        ("--timeout-seconds 4", "5..=120"),
        ("--retry-count 2", "is for version 1"),
        ("--url example.com", "starts with http"),
        ("--events message.", "neither a family"),
    ] {
        shell
            .run(&format!("endpoints update w1 {flags}"))
            .await
            .exits(3)
            .says(says);
    }
    shell
        .run("endpoints delete ../contacts --yes")
        .await
        .exits(3);
    for command in [
        "endpoints update w1 --url http://example.com",
        "endpoints create --name n --events message --secret-file s --url http://10.0.0.1",
        "voice set +15555550100 http://example.com",
        "backfill w1 --since 1d --to http://example.com",
        "listen --port 0 --forward http://example.com",
    ] {
        shell.run(command).await.fails(3, "use https://");
    }
    assert!(sent.changes().is_empty());

    let risky = shell
        .run("endpoints update w1 --url https://10.0.0.1/ --events message,contact.stop")
        .await;
    risky
        .exits(0)
        .says("private address")
        .says("contact.stop is not known");
    let sound = shell
        .run("endpoints update w1 --url https://example.com --events message.read")
        .await;
    assert_eq!(sound.stderr, "");
}

#[tokio::test]
async fn delete_asks_first_and_the_switches_switch() {
    let (sent, shell) = Shell::with_emulator(WebhookVersion::V1);
    let id = sent.deliver_to(&dead_url()).unwrap();
    let listed = async || {
        column(
            &shell.run("endpoints list --json").await.json(),
            "is_active",
        )
    };
    for (command, is_active) in [("disable", "false"), ("enable", "true")] {
        shell
            .run(&format!("endpoints {command} {id}"))
            .await
            .exits(0);
        assert_eq!(listed().await, is_active);
    }
    let delete = format!("endpoints delete {id}");
    for answer in ["", "n\n"] {
        shell
            .run_with(&delete, answer)
            .await
            .exits(3)
            .says("\"Every event\"");
    }
    shell.run_with(&delete, "yes\n").await.exits(0);
    assert_eq!(listed().await, "");
}

#[tokio::test]
async fn a_test_is_reported_as_what_it_proves() {
    let (sent, shell) = Shell::with_emulator(WebhookVersion::V1);
    let (recorder, url) = Recorder::start(&shell.secret).await;
    let id = sent.deliver_to(&url).unwrap();
    shell
        .run(&format!("endpoints update {id} --events message.delivered"))
        .await
        .exits(0);
    shell
        .run(&format!("endpoints test {id}"))
        .await
        .exits(0)
        .says("delivered message.delivered");
    assert_eq!(
        recorder.take()[0].0.event().unwrap().name(),
        "message.delivered"
    );
    let id = sent.deliver_to(&dead_url()).unwrap();
    shell
        .run(&format!("endpoints test {id}"))
        .await
        .exits(1)
        .says(&format!("sent-webhook doctor {id}"));

    let (sent, shell) = Shell::with_emulator(WebhookVersion::V2);
    let id = sent.deliver_to(&dead_url()).unwrap();
    shell
        .run(&format!("endpoints test {id}"))
        .await
        .exits(0)
        .says("does not say that it arrived");
}

#[tokio::test]
async fn the_log_is_filtered_and_read_past_empty_and_shifting_pages() {
    let (sent, shell) = StandIn::start(2).await;
    shell.run("endpoints log w1").await.exits(0);
    let status = |n: usize| ["FAILED", "delivered"][n % 2];
    let rows = [7, 6, 5, 5, 4, 3, 2, 1].map(|n| row(n, status(n), Some(500), "\x1b[2J\nline"));
    sent.account().log = rows.map(|row| row.to_string()).into();
    let ids = async |flags: &str| {
        let ran = shell.run(&format!("endpoints log w1 --json {flags}")).await;
        column(&ran.exits(0).json(), "id").replace("row-", "")
    };
    assert_eq!(ids("").await, "7 6 5 4 3 2 1");
    assert_eq!(ids("--status failed --limit 2").await, "6 4");
    assert_eq!(ids("--since 2026-05-04T08:05Z").await, "7 6 5");
    shell
        .run("endpoints log w1")
        .await
        .says(r"500 \u{1b}[2J\nline");

    let empty = || success(json!({ "events": [], "pagination": { "has_more": true } }));
    sent.plan(empty());
    assert_eq!(ids("--all").await, "5 4 3 2 1");
    (0..10).for_each(|_| sent.plan(empty()));
    shell
        .run("endpoints log w1")
        .await
        .fails(3, "10 pages in a row");
}

#[tokio::test]
async fn retry_after_is_waited_out_under_one_idempotency_key() {
    let (sent, shell) = StandIn::start(2).await;
    sent.plan((StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1")]));
    sent.plan((
        StatusCode::SERVICE_UNAVAILABLE,
        [("retry-after", "Thu, 01 Jan 2015 00:00:00 GMT")],
    ));
    let started = std::time::Instant::now();
    shell
        .run("endpoints disable w1 --profile-id p1")
        .await
        .exits(0)
        .says("429; trying again in 1 s");
    assert!(started.elapsed().as_secs() >= 1);
    let keys: Vec<_> = sent
        .account()
        .calls
        .iter()
        .map(|call| call.headers["idempotency-key"].clone())
        .collect();
    assert_eq!(keys, vec![keys[0].clone(); 3]);
    assert_eq!(sent.account().calls[0].headers["x-profile-id"], "p1");

    (0..5).for_each(|_| sent.plan((StatusCode::SERVICE_UNAVAILABLE, [("retry-after", "0")])));
    shell.run("endpoints list").await.exits(3).says("503");
    sent.plan((StatusCode::TOO_MANY_REQUESTS, [("retry-after", "86400")]));
    shell.run("endpoints list").await.fails(3, "86400 s");
}

#[tokio::test]
async fn each_failure_of_the_api_is_one_line() {
    let (sent, mut shell) = StandIn::start(2).await;
    shell
        .run("endpoints show w9")
        .await
        .fails(3, "404 Not Found: No such webhook");
    sent.plan("<html>\n\x1b[2J");
    shell.run("endpoints list").await.fails(3, "not JSON");
    sent.plan("{}");
    shell
        .run("endpoints list")
        .await
        .fails(3, "no list of webhooks");
    sent.plan("{}");
    shell.run("endpoints show w1").await.fails(3, "no webhook");
    let (_, elsewhere) = Recorder::start(&shell.secret).await;
    sent.plan((StatusCode::TEMPORARY_REDIRECT, [("location", elsewhere)]));
    shell.run("endpoints list").await.fails(3, "not followed");

    for (name, value, says) in [
        ("SENT_API_KEY", "", "set SENT_API_KEY"),
        ("SENT_API_KEY", "wrong", "check SENT_API_KEY"),
        ("SENT_BASE_URL", &dead_url(), "refused"),
    ] {
        shell = shell.with(name, value);
        shell.run("endpoints list").await.fails(3, says);
    }
}
