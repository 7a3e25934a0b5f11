use std::{collections::BTreeSet, sync::atomic::Ordering};

use futures_util::future::join_all;
use sent_webhook::{Secret, Verifier, WebhookVersion};
use sent_webhook_emulator::Emulator;
use sent_webhook_tests::{eventually, signal::until};
use serde_json::{Value, json};

use super::{PHONE, Recorder, call};

#[tokio::test]
async fn each_special_number_has_its_life() {
    let delivered = "queued routed sent delivered";
    let lives = [
        ("42", delivered, "DELIVERED"),
        ("01", "queued routed sent failed DELIVERY_013", "FAILED"),
        (
            "02",
            "queued routed failed DELIVERY_013 queued routed sent delivered",
            "DELIVERED",
        ),
        ("03", "queued routed sent", "SENT"),
        ("04", "queued blocked BUSINESS_003", "BLOCKED"),
        ("05", delivered, "DELIVERED"),
        ("06", "", "DELIVERED"),
        ("07", "queued scheduled routed sent delivered", "DELIVERED"),
    ];
    join_all(lives.map(async |(digits, story, status)| {
        let sent = Emulator::start().unwrap();
        let receiver = Recorder::of(&sent).await;
        sent.send(&format!("+155555501{digits}"), "hello").unwrap();
        sent.settled().await.unwrap();
        assert_eq!(receiver.story(), story);
        assert_eq!(sent.messages()[0].status, status);
    }))
    .await;
}

#[tokio::test]
async fn a_keyword_raises_its_event_and_a_stop_filters_sends() {
    let sent = Emulator::start().unwrap();
    let receiver = Recorder::of(&sent).await;
    for (text, story) in [
        (" stop\n", "received opt_out queued filtered BUSINESS_004"),
        ("Help", "received help queued filtered BUSINESS_004"),
        ("START", "received opt_in queued routed sent delivered"),
        ("please stop", "received queued routed sent delivered"),
    ] {
        sent.reply("+1 (555) 555-0142", text).unwrap();
        sent.send(PHONE, "hello").unwrap();
        sent.settled().await.unwrap();
        assert_eq!(receiver.story(), story);
    }
}

#[tokio::test]
async fn a_seed_shuffles_the_statuses_and_repeats_its_order() {
    let stories = join_all([1, 1, 2, 3, 4].map(async |seed| {
        let sent = Emulator::builder().shuffle(seed).start().unwrap();
        let receiver = Recorder::of(&sent).await;
        sent.send("+15555550102", "hello").unwrap();
        sent.settled().await.unwrap();
        receiver.story()
    }));
    let stories = stories.await;
    assert_eq!(stories[0], stories[1]);
    assert_eq!(stories.iter().collect::<BTreeSet<_>>().len(), 4);
    assert!(stories.iter().all(|story| story.split(' ').count() == 8));
}

async fn create(sent: &Emulator, receiver: &Recorder, version: u8) -> (String, Secret) {
    let settings = json!({
        "display_name": "Test", "endpoint_url": receiver.url, "webhook_version": version,
        "event_types": ["message"], "event_filters": { "message": ["received"] },
    });
    let (_, webhook) = call(sent, "POST /v3/webhooks", settings).await;
    let path = format!("/v3/webhooks/{}", webhook["id"].as_str().unwrap());
    (
        path,
        webhook["signing_secret"].as_str().unwrap().parse().unwrap(),
    )
}

#[tokio::test]
async fn version_2_signs_with_both_secrets_after_a_rotation_and_version_1_with_the_new() {
    let sent = Emulator::start().unwrap();
    for version in [1, 2] {
        let receiver = Recorder::answering(200).await;
        let (path, old) = create(&sent, &receiver, version).await;
        let (_, rotated) = call(&sent, &format!("POST {path}/rotate-secret"), json!({})).await;
        let new: Secret = rotated["signing_secret"].as_str().unwrap().parse().unwrap();
        sent.send(PHONE, "The filter leaves its statuses out.")
            .unwrap();
        sent.reply(PHONE, "STOP").unwrap();
        sent.settled().await.unwrap();

        let [(headers, body)] = &receiver.take()[..] else {
            panic!("not one delivery");
        };
        let verify = |secret: &Secret| Verifier::new(secret.clone()).verify(headers, body.clone());
        assert_eq!(
            verify(&new).unwrap().version().to_string(),
            version.to_string()
        );
        assert_eq!(verify(&old).is_ok(), version == 2);
        for secret in [old, new].iter().filter(|_| version == 2) {
            let standard = standardwebhooks::Webhook::new(&secret.reveal()).unwrap();
            standard.verify(body, headers).unwrap();
        }
    }
}

#[tokio::test]
async fn retries_are_signed_anew_until_they_run_out() {
    let sent = Emulator::builder()
        .webhook_version(WebhookVersion::V1)
        .start()
        .unwrap();
    let receiver = Recorder::answering(500).await;
    sent.deliver_to(&receiver.url).unwrap();
    sent.reply(PHONE, "hello").unwrap();
    let lost = sent.settled().await.unwrap_err().to_string();
    assert!(
        lost.contains("1 event was lost, since the receiver answered 500"),
        "{lost}"
    );

    let requests = receiver.take();
    let distinct = |name: &str| {
        let values = requests.iter().map(|(headers, _)| headers[name].as_bytes());
        values.collect::<BTreeSet<_>>().len()
    };
    assert_eq!(
        [
            distinct("x-webhook-attempt"),
            distinct("x-webhook-event-id")
        ],
        [4, 1]
    );
    assert!(distinct("x-webhook-signature") >= 3);
    for (headers, body) in requests {
        Verifier::new(sent.secret()).verify(&headers, body).unwrap();
    }
    sent.settled().await.unwrap();
}

#[tokio::test]
async fn a_webhook_that_keeps_failing_is_switched_off_and_its_events_are_lost() {
    join_all([1, 2].map(async |version| {
        let sent = Emulator::start().unwrap();
        let receiver = Recorder::answering(503).await;
        let (path, _) = create(&sent, &receiver, version).await;
        let get = async |rest: &str| {
            call(&sent, &format!("GET {path}{rest}"), Value::Null)
                .await
                .1
        };
        eventually("it is disabled", async || {
            sent.reply(PHONE, "refused").unwrap();
            sent.settled().await.unwrap_err();
            get("").await["is_active"] == false
        })
        .await;
        let failures = if version == 1 { 10 } else { 0 };
        assert_eq!(get("").await["consecutive_failures"], failures);

        receiver.status.store(200, Ordering::SeqCst);
        receiver.take();
        let logged = get("/events?page=1&page_size=100").await["events"].clone();
        sent.reply(PHONE, "never logged").unwrap();
        assert!(
            sent.settled()
                .await
                .unwrap_err()
                .to_string()
                .contains("switched off")
        );
        call(
            &sent,
            &format!("PATCH {path}/toggle-status"),
            json!({ "is_active": true }),
        )
        .await;
        sent.reply(PHONE, "delivered").unwrap();
        sent.settled().await.unwrap();

        assert_eq!(receiver.take().len(), 1);
        let log = get("/events?page=1&page_size=100").await;
        let rows = log["events"].as_array().unwrap();
        assert_eq!(rows[0]["event_data"]["payload"]["text"], "delivered");
        assert_eq!(json!(rows[1..]), logged);
        assert!(
            rows[1..]
                .iter()
                .all(|row| row["delivery_status"] == "FAILED")
        );
    }))
    .await;
}

#[tokio::test]
async fn a_receiver_that_never_answers_holds_up_no_other() {
    let sent = Emulator::start().unwrap();
    let stuck = Recorder::answering(0).await;
    sent.deliver_to(&stuck.url).unwrap();
    let receiver = Recorder::of(&sent).await;
    let to: Vec<_> = (1000..1200).map(|n| format!("+1555555{n}")).collect();
    call(
        &sent,
        "POST /v3/messages",
        json!({ "to": to, "template": { "name": "t" } }),
    )
    .await;
    until("all arrive", &receiver.requests, |all| all.len() == 800).await;
    assert!(stuck.take().len() < 100);
}

#[tokio::test]
async fn the_early_number_is_delivered_before_its_202_and_a_dropped_emulator_stops() {
    let sent = Emulator::start().unwrap();
    let receiver = Recorder::of(&sent).await;
    let message =
        json!({ "to": ["+15555550105"], "channel": ["rcs"], "template": { "name": "t" } });
    call(&sent, "POST /v3/messages", message).await;
    assert_eq!(receiver.story(), "queued routed sent delivered read");

    let address = sent.url().trim_start_matches("http://").to_owned();
    let mut connection = tokio::net::TcpStream::connect(address).await.unwrap();
    drop(sent);
    let read = tokio::io::AsyncReadExt::read(&mut connection, &mut [0]).await;
    assert_eq!(read.unwrap_or(0), 0);
}
