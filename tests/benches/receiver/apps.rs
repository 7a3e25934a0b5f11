//! The contenders. Each reads a message's id and status, and answers 204. A duplicate gets 200,
//! so the benchmarks can tell that they measure the path that they name.

use std::hint::black_box;

use bytes::Bytes;
use sent_webhook::{Event, Payload, Receiver, Secret};
use serde::Deserialize;
use serde_json::Value;
use standardwebhooks::Webhook;

pub(crate) const OURS: &str = "layer";
pub(crate) const NO_DEDUPE: &str = "layer, dedupe off";
pub(crate) const PEER: &str = "standardwebhooks + Value";
pub(crate) const UNVERIFIED: &str = "unverified Json<T>";
pub(crate) const ALL: [&str; 4] = [OURS, NO_DEDUPE, PEER, UNVERIFIED];

#[derive(Deserialize)]
#[expect(dead_code, reason = "parsing them is the work")]
struct Typed {
    field: String,
    event: String,
    timestamp: String,
    payload: TypedPayload,
}

#[derive(Deserialize)]
#[expect(dead_code, reason = "parsing them is the work")]
struct TypedPayload {
    message_id: String,
    message_status: String,
    account_id: Option<String>,
    channel: Option<String>,
    outbound_number: Option<String>,
    template_id: Option<String>,
    template_name: Option<String>,
    updated_at: Option<String>,
    body: Option<String>,
}

fn read_event(event: &Event) {
    let Payload::Message(message) = event.payload() else {
        panic!("not a message");
    };
    black_box((&message.message_id, &message.status));
}

fn read_typed(event: &Typed) {
    black_box((&event.payload.message_id, &event.payload.message_status));
}

fn read_value(peer: &Webhook, headers: &http::HeaderMap, body: &[u8]) {
    peer.verify(body, headers).unwrap();
    let event: Value = serde_json::from_slice(body).unwrap();
    black_box((
        event["payload"]["message_id"].as_str(),
        event["payload"]["message_status"].as_str(),
    ));
}

fn receiver(name: &str, secret: &Secret) -> Receiver {
    let builder = Receiver::builder(secret.clone());
    if name == NO_DEDUPE {
        builder.without_dedupe()
    } else {
        builder
    }
    .build()
}

fn peer(secret: &Secret) -> &'static Webhook {
    Box::leak(Box::new(Webhook::new(&secret.reveal()).unwrap()))
}

pub(crate) fn axum(name: &str, secret: &Secret) -> axum::Router {
    use axum::{Json, extract::Request, routing::post};
    use http::StatusCode;
    use sent_webhook_axum::{SentEvent, SentWebhookLayer};

    let peer = peer(secret);
    let route = match name {
        // By `Request`, since the `HeaderMap` extractor would make it pay for a copy.
        PEER => post(async move |request: Request| {
            let (parts, body) = request.into_parts();
            read_value(
                peer,
                &parts.headers,
                &axum::body::to_bytes(body, 1 << 20).await.unwrap(),
            );
            StatusCode::NO_CONTENT
        }),
        UNVERIFIED => post(async |Json(event): Json<Typed>| {
            read_typed(&event);
            StatusCode::NO_CONTENT
        }),
        _ => post(async |event: SentEvent| {
            read_event(&event);
            StatusCode::NO_CONTENT
        })
        .route_layer(SentWebhookLayer::new(receiver(name, secret))),
    };
    axum::Router::new()
        .route("/webhooks/sent", route)
        .with_state(())
}

pub(crate) fn actix(name: &str, secret: &Secret, app: &mut actix_web::web::ServiceConfig) {
    use actix_web::{HttpRequest, HttpResponse, web};
    use sent_webhook_actix::{SentEvent, SentWebhook};

    let (peer, resource) = (peer(secret), web::resource("/webhooks/sent"));
    match name {
        PEER => app.service(
            resource.post(async move |request: HttpRequest, body: Bytes| {
                // It takes the headers of `http` 1, and actix-web has those of 0.2.
                let headers =
                    ["webhook-id", "webhook-timestamp", "webhook-signature"].map(|name| {
                        let value = request.headers().get(name).unwrap().as_bytes();
                        (
                            http::HeaderName::from_static(name),
                            value.try_into().unwrap(),
                        )
                    });
                read_value(peer, &http::HeaderMap::from_iter(headers), &body);
                HttpResponse::NoContent().finish()
            }),
        ),
        UNVERIFIED => app.service(resource.post(async |event: web::Json<Typed>| {
            read_typed(&event);
            HttpResponse::NoContent().finish()
        })),
        _ => app.service(
            resource
                .wrap(SentWebhook::new(receiver(name, secret)))
                .post(async |event: SentEvent| {
                    read_event(&event);
                    HttpResponse::NoContent().finish()
                }),
        ),
    };
}
