//! `trigger` and `listen`.

use http::StatusCode;
use sent_webhook::{Signer, WebhookVersion, testing::Sample};
use sent_webhook_tests::{client::Request, program::Process};
use serde_json::{Value, json};

use crate::{
    receivers::{Recorder, answering, dead_url},
    run::Shell,
};

#[tokio::test]
async fn trigger_sends_every_sample_on_either_version() {
    let shell = Shell::new();
    let (recorder, url) = Recorder::start(&shell.secret).await;
    let names = shell.run("trigger --list").await.stdout;
    assert_eq!(names.lines().count(), 40);
    for (name, version) in names.lines().zip(["1", "2"].into_iter().cycle()) {
        shell
            .run(&format!(
                "trigger {name} --to {url} --webhook-version {version}"
            ))
            .await
            .exits(0);
        let (delivery, _) = recorder.take().remove(0);
        assert_eq!(
            (
                delivery.event().unwrap().name(),
                &*delivery.version().to_string()
            ),
            (name, version)
        );
    }
}

#[tokio::test]
async fn trigger_sends_a_file_unchanged_or_with_fields_set() {
    let shell = Shell::new();
    let (recorder, url) = Recorder::start(&shell.secret).await;
    for body in [&b"\xef\xbb\xbf{ \"a\": 1.0 }\r\n"[..], b"\xff\xfe", b""] {
        shell.write("body", body);
        shell
            .run(&format!("trigger --file body --to {url}"))
            .await
            .exits(0);
        assert_eq!(recorder.take()[0].0.body(), body);
    }

    shell.write(
        "body",
        "\u{feff}{\"value\":{\"opt_out\":true,\"to\":\"1\"}}",
    );
    let set = "--set opt_out=false --set payload.to=2 --set a.b:=[1] --set envelope.event=x=y";
    let trigger = format!("trigger --file body --to {url} {set} --event-id same");
    shell.run(&trigger).await.exits(0);
    let sent: Value = serde_json::from_slice(recorder.take()[0].0.body()).unwrap();
    assert_eq!(
        sent,
        json!({ "value": { "opt_out": false, "to": "2", "a": { "b": [1] } }, "event": "x=y" })
    );
    shell.run(&trigger).await.exits(0).says("duplicate");
}

#[tokio::test]
async fn trigger_says_what_went_wrong() {
    let shell = Shell::new();
    let (_, others) = Recorder::start(&Shell::new().secret).await;
    let run = async |arguments: &str, url: &str| {
        shell.run(&format!("trigger {arguments} --to {url}")).await
    };
    run("message.sent", &others)
        .await
        .exits(1)
        .says("another secret");
    run("message.sent", &dead_url()).await.fails(1, "refused");
    run("message.snet", &others).await.fails(3, "message.sent,");
    run("event.json", &others).await.fails(3, "--file");
    run("--file nothing", &others)
        .await
        .fails(3, "cannot read nothing");
    run("message.sent --set channel.x=1", &others)
        .await
        .fails(3, "channel is no object");
    run("message.sent", "localhost:3000")
        .await
        .exits(3)
        .says("starts with http://");

    let echo = format!("\x1b[2J\r\nkey {}", &shell.secret.reveal()[6..]);
    let url = answering((StatusCode::BAD_GATEWAY, echo)).await;
    run("message.sent", &url)
        .await
        .exits(1)
        .says(r"502 \u{1b}[2J\r\nkey [redacted]");
    run("message.sent --json", &url).await.exits(1);
}

#[tokio::test]
async fn a_redirect_is_reported_and_not_followed() {
    let shell = Shell::new();
    let (recorder, target) = Recorder::start(&shell.secret).await;
    for status in [301, 307, 308] {
        let url = answering((
            StatusCode::from_u16(status).unwrap(),
            [("location", target.clone())],
        ))
        .await;
        for command in ["trigger message.sent --to", "check"] {
            shell
                .run(&format!("{command} {url}"))
                .await
                .exits(1)
                .says(&format!("{status} redirect to {target}"));
        }
    }
    assert!(recorder.take().is_empty());
}

#[tokio::test]
async fn listen_prints_each_request_and_forwards_the_exact_one() {
    let shell = Shell::new();
    let (recorder, url) = Recorder::start(&shell.secret).await;
    let mut listen =
        Process::start(&mut shell.command(&format!("listen --port 0 --forward {url}")));
    let address = listen.address().await;
    assert!(address.ip().is_loopback());

    let signer = Signer::new(shell.secret.clone()).version(WebhookVersion::V1);
    let body = "{\r\n\"event\":\"message.received\",\"text\":\"\u{9b}2J\"}";
    let request = Request::signed(&signer, "e-1", body).plus("x-webhook-attempt", "2");
    let unwelcome = Request::signed(&signer, "e-2", "\x1b[2J unwelcome");
    for (request, verdict) in [
        (&request, "200"),
        (&request, "200 duplicate"),
        (&request.clone().with_body("{}"), "401 signature_mismatch"),
        (&unwelcome, "500"),
        (&unwelcome, "500"),
    ] {
        assert_eq!(request.send(address).await.unwrap().verdict(), verdict);
    }

    let [(delivery, headers)] = &recorder.take()[..] else {
        panic!("not forwarded exactly once");
    };
    assert_eq!(delivery.body(), body);
    assert!(
        request
            .headers
            .iter()
            .all(|(name, value)| headers[name] == value[..])
    );
    let log = listen.log();
    for text in [
        "200 message.received e-1",
        "200 duplicate",
        "No signature matches",
        "forwarded: 500",
    ] {
        assert!(log.contains(text), "{log}");
    }
    assert!(!log.contains(['\x1b', '\r', '\u{9b}']));
    shell
        .run(&format!("listen --port {}", address.port()))
        .await
        .fails(3, "cannot listen");
}

#[tokio::test]
async fn listen_answers_502_while_its_target_is_down() {
    let shell = Shell::new();
    let arguments = format!("listen --json --port 0 --forward {}", dead_url());
    let mut listen = Process::start(&mut shell.command(&arguments));
    let request = Request::of(
        &Sample::new("contact.help").unwrap(),
        &Signer::new(shell.secret.clone()),
    );
    assert_eq!(
        request.send(listen.address().await).await.unwrap().status,
        502
    );
    let line: Value = listen.log().lines().last().unwrap().parse().unwrap();
    assert_eq!(
        (&line["outcome"], &line["event"]["payload"]["text"]),
        (&json!("failed"), &json!("HELP"))
    );
}
