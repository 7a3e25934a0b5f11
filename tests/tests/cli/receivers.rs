//! Receivers to send to: a sound one that records, and one with a flaw to order.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{Router, response::IntoResponse, routing::post};
use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use sent_webhook::{Delivery, Receiver, RejectionKind, Secret, Verifier};
use sent_webhook_axum::SentWebhookLayer;
use serde_json::Value;
use tokio::net::TcpListener;

pub(crate) async fn serve(router: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    url
}

/// A port that is ours for good, and that nothing listens on.
pub(crate) fn dead_url() -> String {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    format!(
        "http://{}",
        Box::leak(Box::new(socket)).local_addr().unwrap()
    )
}

pub(crate) async fn answering(answer: impl IntoResponse + Clone + Send + Sync + 'static) -> String {
    serve(Router::new().fallback(async move || answer)).await
}

#[derive(Clone, Default)]
pub(crate) struct Recorder(Arc<Mutex<Vec<(Delivery, HeaderMap)>>>);

impl Recorder {
    /// It answers 500 to a body that holds `unwelcome`.
    pub(crate) async fn start(secret: &Secret) -> (Self, String) {
        let recorder = Self::default();
        let seen = recorder.clone();
        let handler = post(
            async move |axum::Extension(delivery): axum::Extension<Delivery>, headers| {
                if String::from_utf8_lossy(delivery.body()).contains("unwelcome") {
                    return StatusCode::INTERNAL_SERVER_ERROR;
                }
                seen.0.lock().unwrap().push((delivery, headers));
                StatusCode::OK
            },
        );
        let layer = SentWebhookLayer::new(Receiver::new(secret.clone()));
        (
            recorder,
            serve(Router::new().route("/", handler).layer(layer)).await,
        )
    }

    pub(crate) fn take(&self) -> Vec<(Delivery, HeaderMap)> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Flaw {
    NoCheck,
    SkipsUnsigned,
    WideWindow,
    PastOnly,
    Says400,
    RefusesDuplicates,
    Reserialises,
    Version1Only,
    RefusesUnknown,
    FirstSignatureOnly,
    Slow,
}

pub(crate) async fn flawed(secret: &Secret, flaw: Flaw) -> String {
    let tolerance = Duration::from_secs(if flaw == Flaw::WideWindow { 600 } else { 300 });
    let verifier = Verifier::new(secret.clone()).tolerance(tolerance);
    let seen = Arc::new(Mutex::new(HashSet::new()));
    let handler = async move |mut headers: HeaderMap, mut body: Bytes| {
        let json: Value = serde_json::from_slice(&body).unwrap();
        match flaw {
            Flaw::Reserialises => body = json.to_string().into(),
            Flaw::Version1Only => drop(headers.remove("webhook-id")),
            Flaw::FirstSignatureOnly => {
                for value in headers
                    .values_mut()
                    .filter(|value| value.as_bytes().starts_with(b"v1,"))
                {
                    *value = value.as_bytes()[..47].try_into().unwrap();
                }
            }
            Flaw::Slow => tokio::time::sleep(Duration::from_millis(20)).await,
            _ => {}
        }
        let status = match (
            verifier
                .verify(&headers, body.clone())
                .map_err(|why| why.kind()),
            flaw,
        ) {
            (_, Flaw::NoCheck)
            | (Err(RejectionKind::MissingHeader), Flaw::SkipsUnsigned)
            | (Err(RejectionKind::TimestampInFuture), Flaw::PastOnly) => 200,
            (Err(_), Flaw::Says400) => 400,
            (Err(_), _) => 401,
            (_, Flaw::RefusesDuplicates) if !seen.lock().unwrap().insert(body) => 409,
            (_, Flaw::RefusesUnknown) if json["field"] != "message" => 422,
            _ => 200,
        };
        StatusCode::from_u16(status).unwrap()
    };
    serve(Router::new().route("/", post(handler))).await
}
