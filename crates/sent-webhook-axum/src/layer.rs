use std::task::{Context, Poll};

use axum_core::{BoxError, body::Body};
use http::Request;
use sent_webhook::Receiver;
use tower_layer::Layer;
use tower_service::Service;

/// Lets only verified, first-time deliveries reach a handler. The [crate](crate) has an example.
///
/// Put it outside anything that changes the body, and keep user authentication off its route.
#[derive(Clone, Debug)]
pub struct SentWebhookLayer(sent_webhook_tower::SentWebhookLayer);

impl SentWebhookLayer {
    /// A layer that verifies every request.
    pub fn new(receiver: Receiver) -> Self {
        Self(sent_webhook_tower::SentWebhookLayer::new(receiver))
    }

    /// Verifies only this path, and passes other requests on unread. Call it again for more paths.
    ///
    /// Spell it as in `route` on the router that gets the layer: without the prefix that the
    /// router is nested under. [`PathFilter`](sent_webhook::receiver::PathFilter) has the rules.
    #[must_use]
    pub fn only_path(self, pattern: &str) -> Self {
        Self(self.0.only_path(pattern))
    }

    /// Lets each `only_path` match behind a prefix too, such as the name of a gateway's stage.
    #[must_use]
    pub fn allow_path_prefix(self) -> Self {
        Self(self.0.allow_path_prefix())
    }
}

impl<S> Layer<S> for SentWebhookLayer {
    type Service = sent_webhook_tower::SentWebhook<WithAxumBody<S>>;

    fn layer(&self, inner: S) -> Self::Service {
        self.0.layer(WithAxumBody(inner))
    }
}

/// Gives the inner service axum's own body, the only one that `middleware::from_fn` takes.
#[derive(Clone, Debug)]
pub struct WithAxumBody<S>(S);

impl<S, B> Service<Request<sent_webhook_tower::Body<B>>> for WithAxumBody<S>
where
    S: Service<Request<Body>>,
    B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: Request<sent_webhook_tower::Body<B>>) -> Self::Future {
        self.0.call(request.map(Body::new))
    }
}
