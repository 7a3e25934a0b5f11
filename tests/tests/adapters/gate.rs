//! Sent's release gate, replays, and events that must each be handled.

use std::time::Duration;

use jiff::Timestamp;
use sent_webhook::{Secret, Signer, testing::Sample};
use sent_webhook_tests::client::Request;

use crate::server::{Server, Stack, sample};

crate::on_every_stack! {
    the_release_gate,
    a_replay_under_other_names_is_a_duplicate,
    every_event_under_one_endpoint_id_is_handled,
    schema_drift_reaches_the_handler,
}

async fn the_release_gate(stack: Stack) {
    let server = Server::start(stack);
    for (signer, _) in server.versions() {
        let sample = sample();
        let valid = Request::of(&sample, signer);
        let at = |time| Request::of(&sample, &signer.clone().at(time));
        let (now, gap) = (Timestamp::now(), Duration::from_secs(600));

        let tampered = valid
            .clone()
            .with_body(sample.clone().with("channel", "rcs").body());
        let refusal = server.expect(&tampered, "401 signature_mismatch").await;
        assert!(!refusal.body.contains("v1,") && !refusal.body.contains("rcs"));
        let forged = Request::of(&sample, &Signer::new(Secret::generate().unwrap()));
        server.expect(&forged, "401 signature_mismatch").await;
        server.expect(&at(now - gap), "401 timestamp_too_old").await;
        server
            .expect(&at(now + gap), "401 timestamp_in_future")
            .await;

        let handled = server.expect(&valid, "200").await;
        assert_eq!(handled.headers["x-outcome"], "handled");
        assert_eq!(server.last().0.unwrap().event_id(), Some(sample.event_id()));
        // Several times, so that each of actix-web's workers gets one.
        for retry in [&valid, &valid, &at(now + gap / 10)] {
            let duplicate = server.expect(retry, "200 duplicate").await;
            assert_eq!(duplicate.body, r#"{"status":"duplicate"}"#);
        }
        let reworded = sample.clone().with("added_on_retry", true);
        server
            .expect(&Request::of(&reworded, signer), "200 duplicate")
            .await;
    }
}

async fn a_replay_under_other_names_is_a_duplicate(stack: Stack) {
    let server = Server::start(stack);
    for (signer, prefix) in server.versions() {
        let captured = Request::of(&sample(), signer);
        server.expect(&captured, "200").await;
        for other in ["x-webhook", "webhook", "svix"] {
            let mut replay = captured.clone().without("x-webhook-event-id");
            for (name, _) in &mut replay.headers {
                *name = name.replace(prefix, other);
            }
            server.expect(&replay, "200 duplicate").await;
            server
                .expect(&replay.plus("x-webhook-event-id", "new"), "200 duplicate")
                .await;
        }
    }
}

async fn every_event_under_one_endpoint_id_is_handled(stack: Stack) {
    let server = Server::start(stack);
    let without_id =
        |sample: &Sample| Request::of(sample, &server.v1).without("x-webhook-event-id");
    for name in Sample::names() {
        server
            .expect(&without_id(&Sample::new(name).unwrap()), "200")
            .await;
        assert_eq!(server.last().0.unwrap().event().unwrap().name(), name);
    }

    let queued = Sample::new("message.queued").unwrap();
    let rerouted = queued.clone().at(Timestamp::now() + Duration::from_secs(9));
    server.expect(&without_id(&queued), "200").await;
    server.expect(&without_id(&rerouted), "200").await;
    server
        .expect(&without_id(&rerouted.with("reworded", 1)), "200 duplicate")
        .await;
}

async fn schema_drift_reaches_the_handler(stack: Stack) {
    let server = Server::start(stack);
    for body in [
        r#"{"field":"agent","event":"agent.woke","payload":{"data":[1]}}"#,
        r#"{"field":"message","event":"message.expired","payload":{"message_id":"m"}}"#,
        r#"{"field":"message","payload":{"message_id":"m","message_status":"X","channel":"fax"}}"#,
        r#"{"event":"contact.opt_out","extra":1,"payload":{"from":null,"source":{},"text":7}}"#,
        "{}",
    ] {
        let request = Request::signed(&server.v2, sample().event_id(), body);
        server.expect(&request, "200").await;
        assert_eq!(server.last().0.unwrap().event().unwrap().json(), body);
    }
}
