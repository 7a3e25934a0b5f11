//! Starts a receiver, sends it good and bad deliveries, and shows each answer.

use std::{sync::mpsc, time::Duration};

use axum::{Router, routing::post};
use jiff::Timestamp;
use sent_webhook_axum::{
    BoxError, Event, Payload, Receiver, Secret, SentEvent, SentWebhookLayer, Signer,
    WebhookVersion, testing::Sample,
};
use tokio::net::TcpListener;

use crate::Score;

struct Case<'a> {
    label: &'a str,
    signer: &'a Signer,
    /// What is sent, which need not be what was signed.
    sent: &'a Sample,
    status: u16,
    says: &'a str,
}

pub async fn run(score: &mut Score) -> Result<(), BoxError> {
    let secret = Secret::generate()?;
    let (handled, events) = mpsc::channel();
    let on_event = async move |event: SentEvent| {
        handled.send(describe(&event)).ok();
    };
    let layer = SentWebhookLayer::new(Receiver::new(secret.clone()));
    let router = Router::new().route("/webhooks/sent", post(on_event).route_layer(layer));

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/webhooks/sent", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, router).into_future());
    println!("A receiver is listening on {url}, under a fresh secret.");

    let client = reqwest::Client::builder().no_proxy().build()?;
    for (version, name) in [
        (WebhookVersion::V2, "message.delivered"),
        (WebhookVersion::V1, "message.received"),
    ] {
        println!("\nWebhook version {version}, {name}");
        let sample = Sample::new(name)?;
        let signer = Signer::new(secret.clone()).version(version);
        let late = signer
            .clone()
            .at(Timestamp::now() - Duration::from_secs(600));
        let changed = sample.clone().with("channel", "rcs");
        let case = |label, status, says| Case {
            label,
            signer: &signer,
            sent: &sample,
            status,
            says,
        };

        for case in [
            case("valid", 200, ""),
            case("duplicate", 200, "duplicate"),
            Case {
                sent: &changed,
                ..case("tampered", 401, "signature_mismatch")
            },
            Case {
                signer: &late,
                ..case("stale", 401, "timestamp_too_old")
            },
        ] {
            let headers = case.signer.sign(sample.event_id(), &sample.body())?;
            let request = client.post(&url).headers(headers).body(case.sent.body());
            let response = request.send().await?;
            let status = response.status().as_u16();
            let answer = response.text().await?;
            let event = events.try_recv().ok();

            let is_right = status == case.status
                && answer.contains(case.says)
                && event.is_some() == (case.label == "valid");
            let event = event.map(|event| format!("the handler got: {event}"));
            score.show(
                is_right,
                case.label,
                &format!("{status} {answer}{}", event.unwrap_or_default()),
            );
        }
    }
    Ok(())
}

fn describe(event: &Event) -> String {
    match event.payload() {
        Payload::Message(message) => format!("{} is {}", message.message_id, message.status),
        Payload::Inbound(inbound) => {
            let text = inbound.text.as_deref().unwrap_or_default();
            format!("{} wrote {text:?}", inbound.inbound_number)
        }
        _ => event.name().to_owned(),
    }
}
