//! Starts a receiver on loopback, sends it good and bad deliveries, and shows each answer.
//!
//! ```sh
//! cargo run -p demo
//! ```

use std::{sync::mpsc, time::Duration};

use axum::{Router, routing::post};
use jiff::Timestamp;
use sent_webhook_axum::{
    BoxError, Event, Payload, Receiver, Secret, SentEvent, SentWebhookLayer, Signer,
    WebhookVersion, testing::Sample,
};
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let secret = Secret::generate()?;
    let (handled, events) = mpsc::channel();
    let on_event = async move |event: SentEvent| drop(handled.send(describe(&event)));
    let layer = SentWebhookLayer::new(Receiver::new(secret.clone()));
    let router = Router::new().route("/webhooks/sent", post(on_event).route_layer(layer));

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/webhooks/sent", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, router).into_future());
    println!("A receiver is listening on {url}, under a fresh secret.");

    let client = reqwest::Client::builder().no_proxy().build()?;
    let mut wrong = 0;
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

        for (label, signer, sent, status, says, runs) in [
            ("valid", &signer, &sample, 200, "", true),
            ("duplicate", &signer, &sample, 200, "duplicate", false),
            (
                "tampered",
                &signer,
                &changed,
                401,
                "signature_mismatch",
                false,
            ),
            ("stale", &late, &sample, 401, "timestamp_too_old", false),
        ] {
            let headers = signer.sign(sample.event_id(), &sample.body())?;
            let response = client
                .post(&url)
                .headers(headers)
                .body(sent.body())
                .send()
                .await?;
            let (got, answer) = (response.status().as_u16(), response.text().await?);
            let event = events.try_recv().ok();

            let right = got == status && answer.contains(says) && event.is_some() == runs;
            wrong += usize::from(!right);
            let verdict = if right { "ok" } else { "WRONG" };
            let event = event.map(|event| format!("the handler got: {event}"));
            println!(
                "  {verdict:<5} {label:<9} {got} {answer}{}",
                event.unwrap_or_default()
            );
        }
    }
    if wrong > 0 {
        return Err(format!("{wrong} answers were wrong").into());
    }
    println!("\nEvery answer was right.");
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
