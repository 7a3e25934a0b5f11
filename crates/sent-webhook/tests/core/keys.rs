//! Keys are stored. The hashes here were computed apart from this code, and may never change.

use http::HeaderMap;
use sent_webhook::{Receiver, dedupe::Key};
use serde_json::json;

use crate::{event, v1, v2, verifier};

const TIMED: &str =
    r#"{"event":"call.answered","timestamp":"2026-05-04T08:30:00Z","payload":{"call_id":"c-1"}}"#;
const TIMELESS: &str = r#"{"event":"call.answered","value":{"call_id":"c-1"}}"#;

async fn keys(namespace: &str, headers: HeaderMap, body: &'static str) -> String {
    let receiver = Receiver::builder(verifier()).namespace(namespace).build();
    let admitted = receiver.admit("/", &headers, body).await.unwrap();
    let keys = admitted.delivery().keys();
    format!("{} {}", keys.event(), keys.signed())
}

#[tokio::test]
async fn stored_keys_are_format_version_1() {
    assert_eq!(
        keys("", v2("evt_1", TIMED), TIMED).await,
        "61f6a3eddb3b9928f76ddd848430ab0f def9da400673bacd79d83be281357ded"
    );
    assert_eq!(
        keys("billing", v2("evt_1", TIMED), TIMED).await,
        "40c09b70a346c52fe5effe7ff419ad4f 49d7103d4d591c454a48214cb68387ce"
    );
    assert_eq!(
        keys("", v1(Some("evt_1"), TIMELESS), TIMELESS).await,
        "61f6a3eddb3b9928f76ddd848430ab0f f15663bb00fc7330f9bdc0009673fd75"
    );
    assert_eq!(
        keys("", v1(None, TIMELESS), TIMELESS).await,
        "7c1d4a5f0871addf678def4ab900f128 f15663bb00fc7330f9bdc0009673fd75"
    );
    assert_eq!(
        keys("", v1(None, "not json"), "not json").await,
        "deb7f80e27f5f5100e0f03db2ddcc2ca d0922646b15e00b78828bdde7743d5bf"
    );
    let key = Key::of_event_id("", "evt_1");
    assert_eq!(key.as_bytes()[..3], [0x61, 0xf6, 0xa3]);
    assert_eq!(format!("{key:?}"), format!("Key({key})"));
}

#[test]
fn namespace_and_id_do_not_run_together() {
    assert_ne!(Key::of_event_id("ab", "c"), Key::of_event_id("a", "bc"));
    assert_ne!(Key::of_event_id("", "x"), Key::of_event_key("", "x"));
}

#[test]
fn event_keys_are_format_version_1() {
    let payload = json!({
        "message_id": "m", "channel": "SMS", "updated_at": "1970-01-01T00:00:02Z",
        "reason_code": "r", "scheduled_at": "1970-01-01T00:00:03Z", "inbound_number": "1",
        "template_id": "t", "language": "en", "status": "PAUSED", "contact_id": "c",
        "account_id": "a", "country": "GB", "number_type": "n", "call_id": "k",
        "recording_id": "d",
    });
    for (name, fields) in [
        (
            "message.failed",
            r#""m","sms","2000000000","r","3000000000""#,
        ),
        ("message.received", r#""m""#),
        (
            "templates.paused",
            r#""t","sms","en","paused","1000000000""#,
        ),
        ("contact.opt_out", r#""c","m","1000000000""#),
        ("channel.approved", r#""a","GB","sms","n","2000000000""#),
        ("call.completed", r#""k","d","2000000000""#),
    ] {
        let body =
            json!({ "event": name, "timestamp": "1970-01-01T00:00:01Z", "payload": payload });
        assert_eq!(event(body).key(), format!(r#"["{name}",[{fields}]]"#));
    }

    let timed = sent_webhook::Event::from_slice(TIMED.as_bytes()).unwrap();
    let envelopes_time = r#"["call.answered",["c-1",null,"1777883400000000000"]]"#;
    assert_eq!(timed.key(), envelopes_time);
    let link = event(json!({ "event": "link.clicked", "payload": { "record_id": "r-1" } }));
    let hash = "sha256:TGHExNSOslT3ipgdxJAhoQuhfHUDwF8ygyLIVx9IzbQ=";
    assert_eq!(link.key(), hash);
}

#[test]
fn without_its_first_field_an_event_is_known_by_its_body() {
    for (name, first) in [
        ("message.received", "message_id"),
        ("contact.opt_out", "contact_id"),
        ("channel.approved", "account_id"),
    ] {
        for id in [json!(null), json!("")] {
            let payload = json!({ first: id, "from": "1", "channel": "sms" });
            let key = event(json!({ "event": name, "payload": payload })).key();
            assert!(key.starts_with("sha256:"), "{key}");
        }
    }
}

#[tokio::test]
async fn a_text_is_known_by_its_message_id_and_by_the_id_that_it_was_stored_under() {
    const TEXT: &str =
        r#"{"event":"message.received","payload":{"message_id":"m","from":"+15555550142"}}"#;
    let by_message = Key::of_event_key("", r#"["message.received",["m"]]"#);
    for (headers, id) in [
        (v2("evt_1", TEXT), "evt_1"),
        (v1(Some("evt_2"), TEXT), "evt_2"),
    ] {
        assert_eq!(
            keys("", headers, TEXT).await,
            format!("{by_message} {}", Key::of_event_id("", id))
        );
    }
}

#[tokio::test]
async fn with_no_id_and_no_time_an_event_that_comes_round_again_is_handled() {
    let secret = sent_webhook::Secret::generate().unwrap();
    let receiver = Receiver::new(secret.clone());
    let body = r#"{"field":"templates","value":{"template_id":"t","status":"APPROVED"}}"#;
    let now = jiff::Timestamp::now();
    for (seconds_ago, is_new) in [(9, true), (9, false), (1, true)] {
        let signer =
            sent_webhook::Signer::new(secret.clone()).version(sent_webhook::WebhookVersion::V1);
        let signer = signer
            .endpoint_id("w")
            .at(now - std::time::Duration::from_secs(seconds_ago));
        let mut headers = signer.sign("unused", body.as_bytes()).unwrap();
        headers.remove("x-webhook-event-id");
        let admitted = receiver.admit("/", &headers, body).await;
        assert_eq!(admitted.is_ok(), is_new);
        if let Ok(admitted) = admitted {
            admitted.finish(http::StatusCode::OK).await;
        }
    }
}
