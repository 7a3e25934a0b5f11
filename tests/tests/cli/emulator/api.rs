use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use sent::{
    models::{
        CreateWebhookV3Request, SendMessageV3Request, TestWebhookV3Request,
        ToggleWebhookStatusV3Request, UpdateWebhookV3Request,
    },
    resources::webhooks::WebhooksListEventsParams,
};
use sent_webhook::event::Channel;
use sent_webhook_emulator::{Emulator, Fault};
use serde_json::{Value, json};

use super::{PHONE, Recorder, answer, call, client, request};

fn strings(items: &[&str]) -> Option<Vec<String>> {
    Some(items.iter().map(|&item| item.to_owned()).collect())
}

#[tokio::test]
async fn sents_crate_sends_reads_resends_and_cancels() {
    let sent = Emulator::start().unwrap();
    let receiver = Recorder::of(&sent).await;
    let client = client(&sent);
    let messages = client.messages();
    for number in [PHONE, "+15555550101"] {
        sent.reply_on(Channel::WHATSAPP, number, "hi").unwrap();
    }
    let mut send = SendMessageV3Request {
        to: strings(&[PHONE, "+15555550101"]),
        channel: strings(&["sms", "whatsapp"]),
        text: Some("hello".to_owned()),
        ..Default::default()
    };
    let recipients = messages.send(&send).await.unwrap().recipients.unwrap();
    let ids: Vec<_> = recipients
        .into_iter()
        .filter_map(|recipient| recipient.message_id)
        .collect();
    sent.settled().await.unwrap();
    for (id, status) in ids.iter().zip(["DELIVERED", "READ", "FAILED", "FAILED"]) {
        assert_eq!(
            messages.retrieve_status(id).await.unwrap().status.unwrap(),
            status
        );
        let activities = messages.retrieve_activities(id).await.unwrap().activities;
        assert_eq!(activities.unwrap()[0].status.as_deref(), Some(status));
    }

    let mut id = ids[2].clone();
    for _ in 0..2 {
        let resent = messages.resend(&id, &Default::default()).await.unwrap();
        let second = messages.resend(&id, &Default::default()).await.unwrap_err();
        assert!(second.to_string().contains("still on its way"), "{second}");
        id = resent.recipients.unwrap().remove(0).message_id.unwrap();
        sent.settled().await.unwrap();
        let last: Value = serde_json::from_slice(&receiver.take().pop().unwrap().1).unwrap();
        assert_eq!(
            [
                &last["payload"]["message_id"],
                &last["payload"]["parent_message_id"]
            ],
            [&id, &ids[2]]
        );
    }
    assert!(messages.cancel(&id, &Default::default()).await.is_err());

    send.to = strings(&[PHONE]);
    send.channel = None;
    send.scheduled_at = Some((Timestamp::now() + Duration::from_hours(1)).to_string());
    let held = messages
        .send(&send)
        .await
        .unwrap()
        .recipients
        .unwrap()
        .remove(0);
    assert_eq!((held.channel, held.body), (None, None));
    let held = held.message_id.unwrap();
    for _ in 0..2 {
        let cancelled = messages.cancel(&held, &Default::default()).await.unwrap();
        assert_eq!(cancelled.status.unwrap(), "CANCELLED");
    }
    sent.settled().await.unwrap();
    assert_eq!(receiver.story(), "queued scheduled cancelled");
    assert!(messages.resend(&held, &Default::default()).await.is_err());
}

#[tokio::test]
async fn sents_crate_manages_a_webhook_and_pages_through_its_log() {
    let sent = Emulator::start().unwrap();
    let receiver = Recorder::answering(200).await;
    let client = client(&sent);
    let webhooks = client.webhooks();
    let create = CreateWebhookV3Request {
        display_name: "Test".to_owned(),
        endpoint_url: Some(receiver.url.clone()),
        event_types: strings(&["message"]),
        webhook_version: Some(1),
        ..Default::default()
    };
    let id = webhooks.create(&create).await.unwrap().id.unwrap();
    let test = TestWebhookV3Request {
        sandbox: None,
        event_type: "link.clicked".to_owned(),
    };
    assert_eq!(webhooks.test(&id, &test).await.unwrap().success, Some(true));
    assert_eq!(receiver.story(), "clicked");
    for _ in 0..24 {
        sent.reply(PHONE, "hello").unwrap();
    }
    sent.settled().await.unwrap();
    let pages = WebhooksListEventsParams {
        page_size: Some(10),
        ..Default::default()
    };
    let rows = webhooks.list_events_all(&id, &pages).await.unwrap();
    assert_eq!(
        rows.iter()
            .map(|row| &row.id)
            .collect::<BTreeSet<_>>()
            .len(),
        25
    );
    assert_eq!(rows[24].event_type.as_deref(), Some("link.clicked"));

    let update = UpdateWebhookV3Request {
        display_name: "Other".to_owned(),
        endpoint_url: Some(receiver.url.clone()),
        ..Default::default()
    };
    assert_eq!(
        webhooks.update(&id, &update).await.unwrap().event_types,
        Some(Vec::new())
    );
    let off = ToggleWebhookStatusV3Request {
        sandbox: None,
        is_active: false,
    };
    assert_eq!(
        webhooks.toggle_status(&id, &off).await.unwrap().is_active,
        Some(false)
    );
    assert_eq!(webhooks.retrieve(&id).await.unwrap().signing_secret, None);
    assert_eq!(
        webhooks
            .list_event_types()
            .await
            .unwrap()
            .event_types
            .unwrap()
            .len(),
        7
    );
    for attempt in 1..=11 {
        let (status, _) = call(
            &sent,
            &format!("POST /v3/webhooks/{id}/rotate-secret"),
            json!({}),
        )
        .await;
        assert_eq!(
            status,
            if attempt <= 10 {
                "200"
            } else {
                "429 BUSINESS_002"
            }
        );
    }
    webhooks.delete(&id).await.unwrap();
    assert!(
        webhooks
            .list_all(&Default::default())
            .await
            .unwrap()
            .is_empty()
    );
}

#[tokio::test]
async fn a_key_sends_once_and_the_sandbox_never_does() {
    let sent = Emulator::start().unwrap();
    let send = async |key: &str, body: Value| {
        let request = request(&sent, "POST /v3/messages").bearer_auth("any");
        answer(request.header("idempotency-key", key).json(&body)).await
    };
    let message = json!({ "to": ["+15555550105"], "template": { "name": "reminder", "parameters": { "day": "Friday" } } });
    assert_eq!(send("k", json!({})).await.0, "400 VALIDATION_004");
    let (first, copy) = tokio::join!(send("k", message.clone()), send("k", message.clone()));
    assert!(first.0 == "202" && first == copy);
    assert_eq!(
        send("k", json!({ "to": [PHONE], "text": "other" })).await.0,
        "422 CONFLICT_005"
    );
    assert_eq!(send("k!", message).await.0, "400 VALIDATION_007");

    let (status, data) = send(
        "s",
        json!({ "to": [PHONE], "text": "hello", "sandbox": true }),
    )
    .await;
    let read = format!(
        "GET /v3/messages/{}",
        data["recipients"][0]["message_id"].as_str().unwrap()
    );
    assert_eq!(
        [status, call(&sent, &read, Value::Null).await.0],
        ["202", "404 RESOURCE_003"]
    );
    let [only] = &sent.messages()[..] else {
        panic!("not one message");
    };
    assert_eq!(only.parameters["day"], "Friday");
}

#[tokio::test]
async fn bad_input_gets_sents_error_shape() {
    let sent = Emulator::start().unwrap();
    let id = sent.deliver_to("http://localhost:1/").unwrap();
    let message = |field: &str, value: Value| {
        let mut message = json!({ "to": [PHONE], "text": "hello" });
        message[field] = value;
        ("POST /v3/messages".to_owned(), message)
    };
    let webhook = |field: &str, value: Value| {
        let mut webhook = json!({ "display_name": "Test", "endpoint_url": "http://localhost:1/" });
        webhook[field] = value;
        ("POST /v3/webhooks".to_owned(), webhook)
    };
    let plain = |line: &str| (line.replace("ID", &id), json!({}));
    let tabbed = json!({ "to": [PHONE], "template": { "name": "t", "parameters": { "a": "\r" } } });
    for ((line, body), expected) in [
        (message("to", json!([])), "400 VALIDATION_004"),
        (message("to", json!(PHONE)), "400 VALIDATION_001"),
        (
            message("to", json!(["+1 555 555 0142"])),
            "400 VALIDATION_002",
        ),
        (
            message("to", json!(vec![PHONE; 1001])),
            "400 VALIDATION_001",
        ),
        (message("text", json!(" ")), "400 VALIDATION_004"),
        (
            message("text", json!("x".repeat(300_000))),
            "413 VALIDATION_001",
        ),
        (message("text", json!("a\nb")), "400 VALIDATION_008"),
        (webhook("endpoint_url", Value::Null), "400 VALIDATION_004"),
        (message("channel", json!(["fax"])), "400 VALIDATION_006"),
        (message("channel", json!(["mms"])), "400 VALIDATION_001"),
        (message("sandbox", json!("yes")), "400 VALIDATION_001"),
        (
            message("scheduled_at", json!("9999-12-30T00:00:00Z")),
            "400 VALIDATION_001",
        ),
        (
            ("POST /v3/messages".to_owned(), tabbed),
            "400 VALIDATION_008",
        ),
        (
            ("POST /v3/messages".to_owned(), json!([[PHONE]])),
            "400 VALIDATION_004",
        ),
        (webhook("display_name", Value::Null), "400 VALIDATION_004"),
        (
            webhook("event_types", json!(["message.failed"])),
            "400 VALIDATION_006",
        ),
        (webhook("retry_count", json!(-1)), "400 VALIDATION_001"),
        (
            webhook("endpoint_url", json!("file:///etc/hosts")),
            "400 VALIDATION_001",
        ),
        (
            webhook("endpoint_url", json!("http://127.0.0.1.invalid/")),
            "400 VALIDATION_001",
        ),
        (plain("GET /v3/messages/%ff"), "400 VALIDATION_003"),
        (plain("GET /v3/messages/ID"), "404 RESOURCE_003"),
        (
            plain("GET /v3/webhooks/ID/events?page=1"),
            "400 VALIDATION_004",
        ),
        (
            plain("GET /v3/webhooks/ID/events?page=0&page_size=1"),
            "400 VALIDATION_001",
        ),
        (
            plain("GET /v3/webhooks/ID/events?page=2147483647&page_size=100"),
            "200",
        ),
        (plain("POST /emulator/inbound"), "400 VALIDATION_001"),
        (plain("GET /v3/templates"), "501 EMULATOR_001"),
        (plain("DELETE /v3/messages/ID"), "501 EMULATOR_001"),
    ] {
        assert_eq!(call(&sent, &line, body).await.0, expected, "{line}");
    }
    assert_eq!(
        answer(request(&sent, "GET /v3/webhooks")).await.0,
        "401 AUTH_001"
    );
    assert_eq!(sent.messages(), []);
}

#[tokio::test]
async fn it_refuses_what_a_web_page_could_send() {
    let sent = Emulator::start().unwrap();
    let receiver = Recorder::of(&sent).await;
    for (header, value, expected) in [
        ("origin", "null", "403 EMULATOR_002"),
        ("sec-fetch-site", "same-origin", "403 EMULATOR_002"),
        ("host", "rebound.invalid", "403 EMULATOR_002"),
        ("content-type", "text/plain", "415 VALIDATION_001"),
        ("sec-fetch-mode", "cors", "202"),
    ] {
        let inbound = request(&sent, "POST /emulator/inbound").header(header, value);
        assert_eq!(
            answer(inbound.json(&json!({ "from": PHONE, "text": "hi" })))
                .await
                .0,
            expected
        );
    }
    sent.settled().await.unwrap();
    assert_eq!(receiver.story(), "received");

    // No event is raised, so nothing goes there.
    let remote = Emulator::builder()
        .allow_remote_receivers()
        .start()
        .unwrap();
    assert!(remote.deliver_to("https://receiver.invalid/").is_ok());
    assert!(sent.deliver_to("https://receiver.invalid/").is_err());
}

#[tokio::test]
async fn free_text_needs_an_open_conversation() {
    let sent = Emulator::start().unwrap();
    let receiver = Recorder::of(&sent).await;
    let story = async |to: &str, channel: &str| {
        sent.settled().await.unwrap();
        receiver.take();
        call(
            &sent,
            "POST /v3/messages",
            json!({ "to": [to], "channel": [channel], "text": "hello" }),
        )
        .await;
        sent.settled().await.unwrap();
        receiver.story()
    };
    let delivered = "queued routed sent delivered";
    assert_eq!(
        story(PHONE, "sent").await,
        "queued blocked CONVERSATION_TEMPLATE_REQUIRED"
    );
    let template = json!({ "to": [PHONE], "channel": ["mms"], "template": { "name": "picture" } });
    assert_eq!(call(&sent, "POST /v3/messages", template).await.0, "202");
    assert_eq!(story(PHONE, "sms").await, delivered);

    let fails_on_whatsapp = "+15555550108";
    sent.reply(fails_on_whatsapp, "hi").unwrap();
    assert_eq!(story(fails_on_whatsapp, "sms").await, delivered);
    assert_eq!(
        story(fails_on_whatsapp, "whatsapp").await,
        "queued blocked WHATSAPP_TEMPLATE_REQUIRED"
    );
    sent.reply_on(Channel::WHATSAPP, fails_on_whatsapp, "hi")
        .unwrap();
    assert_eq!(
        story(fails_on_whatsapp, "whatsapp").await,
        "queued routed sent failed DELIVERY_013"
    );
}

#[tokio::test]
async fn faults_strike_in_turn_and_a_lost_answer_is_replayed_for_the_same_bytes() {
    let sent = Emulator::start().unwrap();
    let body = format!(r#"{{"to":["{PHONE}"],"template":{{"name":"t"}}}}"#);
    let send = |body: &str| {
        let request = request(&sent, "POST /v3/messages")
            .bearer_auth("any")
            .header("idempotency-key", "k");
        request
            .header("content-type", "application/json")
            .body(body.to_owned())
    };
    sent.fail_next_send(Fault::refusal(404, "RESOURCE_002"));
    sent.fail_next_send(Fault::server_error(503));
    sent.fail_next_send(Fault::rate_limit(Duration::from_secs(45)));
    sent.fail_next_send(Fault::lost_answer());
    assert_eq!(answer(send(&body)).await.0, "404 RESOURCE_002");
    assert_eq!(answer(send(&body)).await.0, "503 SERVICE_001");
    assert_eq!(
        send(&body).send().await.unwrap().headers()["retry-after"],
        "45"
    );
    assert_eq!(sent.messages().len(), 0);
    assert!(
        async { send(&body).send().await?.bytes().await }
            .await
            .is_err()
    );
    assert_eq!(sent.messages().len(), 1);

    let replay = send(&body).send().await.unwrap();
    let headers = replay.headers().clone();
    let replay: Value = replay.json().await.unwrap();
    assert_eq!(
        replay["meta"]["request_id"],
        headers["x-original-request-id"].to_str().unwrap()
    );
    assert_ne!(headers["x-request-id"], headers["x-original-request-id"]);
    assert_eq!(
        answer(send(&format!("{body} "))).await.0,
        "422 CONFLICT_005"
    );

    let read = format!("GET /v3/messages/{}", sent.messages()[0].id);
    sent.fail_next_read(Fault::server_error(500));
    assert_eq!(call(&sent, &read, Value::Null).await.0, "500 INTERNAL_001");
    assert_eq!(call(&sent, &read, Value::Null).await.0, "200");
    sent.idle(Duration::from_millis(10)).await.unwrap();
    assert_eq!(sent.messages()[0].status, "DELIVERED");
}

#[tokio::test]
async fn an_event_type_is_listed_under_its_whole_name() {
    let sent = Emulator::start().unwrap();
    let (_, data) = call(&sent, "GET /v3/webhooks/event-types", Value::Null).await;
    let families = data["event_types"].as_array().unwrap();
    let mut all = families
        .iter()
        .flat_map(|family| family["sub_types"].as_array().unwrap());
    assert!(all.any(|one| one["name"] == "message.delivered" && one["event_type"] == "message"));
}
