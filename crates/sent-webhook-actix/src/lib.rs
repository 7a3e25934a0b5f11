//! Receive webhooks from [Sent](https://sent.dm) in [actix-web](https://docs.rs/actix-web).
//!
//! [`SentWebhook`] verifies each request and drops duplicates. [`SentEvent`] hands the typed event
//! to a handler. All of `sent-webhook` is re-exported here.
//!
//! ```no_run
//! use actix_web::{App, HttpResponse, HttpServer, web};
//! use sent_webhook_actix::{Receiver, SentEvent, SentWebhook};
//!
//! async fn on_event(event: SentEvent) -> HttpResponse {
//!     println!("{}", event.name());
//!     HttpResponse::Ok().finish()
//! }
//!
//! let receiver = Receiver::from_env()?; // clones share one store, across actix's workers too
//! HttpServer::new(move || {
//!     App::new().service(
//!         web::resource("/webhooks/sent").wrap(SentWebhook::new(receiver.clone())).post(on_event),
//!     )
//! })
//! # ;
//! # Ok::<(), sent_webhook_actix::SecretError>(())
//! ```
//!
//! Make the [`Receiver`] outside the closure, or each worker has a dedupe store of its own.
//!
//! A handler's 2xx marks the event as handled. After any other answer, or a panic, Sent's retry
//! runs the handler again.

mod convert;
mod endpoint;
mod extract;
mod middleware;

#[doc(no_inline)]
pub use sent_webhook::*;

pub use self::{
    endpoint::{endpoint, voice_endpoint},
    extract::{SentEvent, SentEventRejection},
    middleware::SentWebhook,
};
