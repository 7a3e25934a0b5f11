//! Receive webhooks from [Sent](https://sent.dm) in [axum](https://docs.rs/axum).
//!
//! [`SentWebhookLayer`] verifies each request and drops duplicates. [`SentEvent`] hands the typed
//! event to a handler. All of `sent-webhook` is re-exported here.
//!
//! ```no_run
//! use axum::{Router, routing::{get, post}};
//! use sent_webhook_axum::{Payload, Receiver, SentEvent, SentWebhookLayer};
//!
//! async fn on_event(event: SentEvent) {
//!     match event.payload() {
//!         Payload::Message(message) => println!("{} is {}", message.message_id, message.status),
//!         Payload::Inbound(inbound) => println!("reply: {:?}", inbound.text),
//!         _ => println!("not handled: {}", event.name()),
//!     }
//! }
//!
//! let layer = SentWebhookLayer::new(Receiver::from_env()?);
//!
//! // One route: its neighbours, 404s and 405s stay as they were.
//! let app: Router = Router::new()
//!     .route("/health", get(|| async { "ok" }))
//!     .route("/webhooks/sent", post(on_event).route_layer(layer.clone()));
//!
//! # let existing_router: Router = Router::new();
//! // Or a whole existing router. Without `only_path`, every request to it is verified.
//! let app = existing_router.layer(layer.only_path("/webhooks/sent"));
//! # Ok::<(), sent_webhook_axum::SecretError>(())
//! ```
//!
//! A handler's 2xx marks the event as handled. After any other answer, or a panic, Sent's retry
//! runs the handler again.

mod extract;
mod layer;

#[doc(no_inline)]
pub use sent_webhook::*;
pub use sent_webhook_tower::SentVoice;

pub use self::{
    extract::{SentEvent, SentEventRejection},
    layer::SentWebhookLayer,
};
