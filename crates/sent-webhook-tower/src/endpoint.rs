use std::{
    convert::Infallible,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures_core::future::BoxFuture;
use http::{HeaderValue, Method, Request, Response, StatusCode, header::ALLOW};
use http_body_util::{BodyExt, Full};
use sent_webhook::receiver::Endpoint;
use tower_service::Service;

/// An [`Endpoint`] as a service, for axum's `route_service` or any other tower stack.
///
/// `Inbox::endpoint` in `sent-webhook-sqlx` makes one, and has an example. Each response to a
/// `POST` has its [`Outcome`](crate::Outcome) in its extensions. Other methods get 405.
#[derive(Clone, Debug)]
pub struct SentEndpoint(Endpoint);

impl From<Endpoint> for SentEndpoint {
    fn from(endpoint: Endpoint) -> Self {
        Self(endpoint)
    }
}

impl From<SentEndpoint> for Endpoint {
    fn from(service: SentEndpoint) -> Self {
        service.0
    }
}

impl<B: http_body::Body + Send + 'static> Service<Request<B>> for SentEndpoint {
    type Response = Response<Full<Bytes>>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (endpoint, (parts, body)) = (self.0.clone(), request.into_parts());
        Box::pin(async move {
            if parts.method != Method::POST {
                return Ok(only_post());
            }
            let reply = endpoint.answer(parts.uri.path(), &parts.headers, body.into_data_stream());
            Ok(reply.await.into_response().map(Full::new))
        })
    }
}

pub(crate) fn only_post() -> Response<Full<Bytes>> {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::METHOD_NOT_ALLOWED;
    response
        .headers_mut()
        .insert(ALLOW, HeaderValue::from_static("POST"));
    response
}
