//! How fast the emulator delivers, beside a client like `rehearse`'s, and how soon it answers a large send.
//!
//! ```sh
//! cargo bench -p sent-webhook-tests --bench emulator
//! ```

use std::time::{Duration, Instant};

use axum::{Router, routing::post};
use futures_util::{StreamExt, stream};
use sent_webhook::{Receiver, Secret, Signer, testing::Sample};
use sent_webhook_axum::SentWebhookLayer;
use sent_webhook_emulator::Emulator;
use sent_webhook_tests::race::{Contender, race};
use serde_json::json;
use tokio::{net::TcpListener, runtime};

const SENDS: usize = 3;
const RECIPIENTS: usize = 1000;
/// Each message has four statuses.
const EVENTS: usize = SENDS * RECIPIENTS * 4;

fn client() -> reqwest::Client {
    reqwest::Client::builder()
        .tls_built_in_root_certs(false)
        .build()
        .unwrap()
}

/// As in `rehearse`, the bodies are ready, and 16 are signed and posted at once on one thread.
async fn posted(url: &str, secret: &Secret) -> Duration {
    let samples = (0..EVENTS).map(|_| Sample::new("message.delivered").unwrap());
    let events: Vec<_> = samples
        .map(|sample| (sample.event_id().to_owned(), sample.body()))
        .collect();
    let client = client();
    let signer = Signer::new(secret.clone());
    let started = Instant::now();
    let posts = stream::iter(events).for_each_concurrent(16, async |(id, body)| {
        let request = client.post(url).headers(signer.sign(&id, &body).unwrap());
        let response = request.body(body).send().await.unwrap();
        response.error_for_status().unwrap().bytes().await.unwrap();
    });
    posts.await;
    started.elapsed() / EVENTS as u32
}

/// Also adds how long the first send took to `answers`.
async fn emulated(url: &str, secret: &Secret, answers: &mut Vec<Duration>) -> Duration {
    let sent = Emulator::builder().secret(secret.clone()).start().unwrap();
    sent.deliver_to(url).unwrap();
    let to: Vec<_> = (0..RECIPIENTS).map(|n| format!("+1555000{n:04}")).collect();
    let client = client();
    let started = Instant::now();
    for send in 0..SENDS {
        let request = client
            .post(format!("{}/v3/messages", sent.url()))
            .bearer_auth("any");
        let response = request
            .json(&json!({ "to": to, "text": "hello" }))
            .send()
            .await;
        response
            .unwrap()
            .error_for_status()
            .unwrap()
            .bytes()
            .await
            .unwrap();
        answers.extend((send == 0).then(|| started.elapsed()));
    }
    sent.settled().await.unwrap();
    started.elapsed() / EVENTS as u32
}

fn main() {
    let secret = Secret::generate().unwrap();
    let server = runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
        .unwrap();
    let listener = server.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let layer = SentWebhookLayer::new(Receiver::new(secret.clone()));
    server.spawn(
        axum::serve(
            listener,
            Router::new().route("/", post(async || ())).layer(layer),
        )
        .into_future(),
    );

    let runtime = runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let mut answers = Vec::new();
    let contenders: Vec<Contender> = vec![
        (
            "a plain client",
            Box::new(|| runtime.block_on(posted(&url, &secret))),
        ),
        (
            "the emulator",
            Box::new(|| runtime.block_on(emulated(&url, &secret, &mut answers))),
        ),
    ];
    race("A delivery", 9, contenders).ratio("a plain client", "the emulator");
    answers.sort();
    println!(
        "A send to {RECIPIENTS} recipients was answered in {:.1?}",
        answers[answers.len() / 2]
    );
}
