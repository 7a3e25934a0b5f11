use std::{
    convert::Infallible,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures_core::future::BoxFuture;
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Full};
use sent_webhook::voice::Responder;
use tower_service::Service;

use crate::endpoint::only_post;

/// A voice [`Responder`] as a service, for axum's `route_service` or any other tower stack.
///
/// Keep it outside any [`SentWebhookLayer`](crate::SentWebhookLayer), which has the webhook's
/// secret and would drop a repeated question. The [`voice`](crate::voice) module has an example.
#[derive(Clone, Debug)]
pub struct SentVoice(Responder);

impl SentVoice {
    /// Serves this responder to `POST` requests. Other methods get 405.
    pub fn new(responder: Responder) -> Self {
        Self(responder)
    }
}

impl<B: http_body::Body + Send + 'static> Service<Request<B>> for SentVoice {
    type Response = Response<Full<Bytes>>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (responder, (parts, body)) = (self.0.clone(), request.into_parts());
        Box::pin(async move {
            Ok(match parts.method {
                Method::POST => responder
                    .answer(&parts.headers, body.into_data_stream())
                    .await
                    .map(Full::new),
                _ => only_post(),
            })
        })
    }
}
