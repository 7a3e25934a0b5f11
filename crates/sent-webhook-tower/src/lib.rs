//! A [tower](https://docs.rs/tower) layer for webhooks from [Sent](https://sent.dm).
//!
//! [`SentWebhookLayer`] buffers a request, verifies it, drops duplicates, and calls the inner
//! service with the same bytes and a [`Delivery`] in the extensions. It answers refusals itself.
//! For axum, use `sent-webhook-axum`. All of `sent-webhook` is re-exported here.
//!
//! ```
//! use std::convert::Infallible;
//! use http::{Request, Response};
//! use sent_webhook_tower::{Body, Delivery, Receiver, Secret, SentWebhookLayer, Signer};
//! use tower::{ServiceBuilder, ServiceExt};
//!
//! async fn on_event(request: Request<Body<String>>) -> Result<Response<String>, Infallible> {
//!     let event_id = request.extensions().get().and_then(Delivery::event_id);
//!     Ok(Response::new(format!("handled {event_id:?}")))
//! }
//!
//! # #[tokio::main] async fn main() -> Result<(), sent_webhook::BoxError> {
//! let secret = Secret::generate()?;
//! let service = ServiceBuilder::new()
//!     .layer(SentWebhookLayer::new(Receiver::new(secret.clone())))
//!     .service_fn(on_event);
//!
//! let mut request = Request::new("{}".to_owned());
//! assert_eq!(service.clone().oneshot(request.clone()).await?.status(), 401);
//!
//! *request.headers_mut() = Signer::new(secret).sign("msg_1", b"{}")?;
//! assert_eq!(service.oneshot(request).await?.status(), 200);
//! # Ok(()) }
//! ```

mod body;
mod endpoint;
mod future;
mod layer;
mod service;
mod voice_service;

#[doc(no_inline)]
pub use sent_webhook::*;

pub use self::{
    body::Body, endpoint::SentEndpoint, future::ResponseFuture, layer::SentWebhookLayer,
    service::SentWebhook, voice_service::SentVoice,
};
