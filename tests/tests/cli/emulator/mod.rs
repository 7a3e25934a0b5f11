//! The local Sent, through Sent's own crate and over plain HTTP.

mod api;
mod deliveries;

use std::sync::{
    Arc,
    atomic::{AtomicU16, Ordering},
};

use axum::Router;
use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode};
use sent_webhook::{Event, Payload};
use sent_webhook_emulator::Emulator;
use serde_json::Value;
use tokio::{net::TcpListener, sync::watch};

const PHONE: &str = "+15555550142";

fn client(sent: &Emulator) -> sent::Client {
    sent::Client::builder("any")
        .base_url(sent.url())
        .build()
        .unwrap()
}

fn request(sent: &Emulator, line: &str) -> reqwest::RequestBuilder {
    let (method, path) = line.split_once(' ').unwrap();
    let client = reqwest::Client::builder()
        .tls_built_in_root_certs(false)
        .build()
        .unwrap();
    client.request(
        method.parse::<Method>().unwrap(),
        format!("{}{path}", sent.url()),
    )
}

/// The status, with the error's code if there is one, and the data.
async fn answer(request: reqwest::RequestBuilder) -> (String, Value) {
    let response = request.send().await.unwrap();
    let status = response.status();
    let mut body: Value = response.json().await.unwrap();
    assert_eq!(body["success"], status.is_success());
    assert!(body["meta"]["request_id"].is_string());
    let code = body["error"]["code"].as_str().unwrap_or_default();
    (
        format!("{} {code}", status.as_u16()).trim().to_owned(),
        body["data"].take(),
    )
}

async fn call(sent: &Emulator, line: &str, body: Value) -> (String, Value) {
    answer(request(sent, line).header("x-api-key", "any").json(&body)).await
}

/// Records each request, and answers with a status that can be changed. With 0, it never answers.
#[derive(Clone)]
struct Recorder {
    url: String,
    requests: watch::Sender<Vec<(HeaderMap, Bytes)>>,
    status: Arc<AtomicU16>,
}

impl Recorder {
    async fn answering(status: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let recorder = Self {
            url: format!("http://{}/", listener.local_addr().unwrap()),
            requests: watch::Sender::default(),
            status: Arc::new(status.into()),
        };
        let own = recorder.clone();
        let record = async move |headers, body| {
            own.requests
                .send_modify(|requests| requests.push((headers, body)));
            match StatusCode::from_u16(own.status.load(Ordering::SeqCst)) {
                Ok(status) => status,
                Err(_) => std::future::pending().await,
            }
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(record)).into_future());
        recorder
    }

    async fn of(sent: &Emulator) -> Self {
        let recorder = Self::answering(200).await;
        sent.deliver_to(&recorder.url).unwrap();
        recorder
    }

    fn take(&self) -> Vec<(HeaderMap, Bytes)> {
        self.requests.send_replace(Vec::new())
    }

    /// The events since the last call, each as its bare name and any reason code.
    fn story(&self) -> String {
        let mut story = Vec::new();
        for (_, body) in self.take() {
            let event = Event::from_slice(&body).unwrap();
            story.push(event.name().split_once('.').unwrap().1.to_owned());
            if let Payload::Message(message) = event.payload() {
                story.extend(message.reason_code.clone());
            }
        }
        story.join(" ")
    }
}
