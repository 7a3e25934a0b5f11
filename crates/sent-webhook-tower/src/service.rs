use std::{
    mem,
    task::{Context, Poll},
};

use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use sent_webhook::{Receiver, receiver::PathFilter};
use tower_service::Service;

use crate::{Body, ResponseFuture};

/// The service that [`SentWebhookLayer`](crate::SentWebhookLayer) makes. The [crate](crate) has
/// an example.
#[derive(Clone, Debug)]
pub struct SentWebhook<S> {
    pub(crate) inner: S,
    pub(crate) receiver: Receiver,
    pub(crate) paths: PathFilter,
}

impl<S, ReqBody, ResBody> Service<Request<ReqBody>> for SentWebhook<S>
where
    S: Service<Request<Body<ReqBody>>, Response = Response<ResBody>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Send,
    ReqBody: http_body::Body + Send + 'static,
    ResBody: Send,
{
    type Response = Response<Body<ResBody>>;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future, ResBody, S::Error>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<ReqBody>) -> Self::Future {
        let admitted = request.extensions().get();
        let is_covered = self.paths.covers(request.uri().path());
        if !is_covered && admitted.is_none() {
            self.paths
                .warn_if_signed(request.uri().path(), request.headers());
        }
        if !is_covered || admitted.is_some_and(|delivery| self.receiver.has_admitted(delivery)) {
            return ResponseFuture::passed(self.inner.call(request.map(Body::streaming)));
        }

        // Only the service that was polled is ready, so it is the one that goes with the request.
        let clone = self.inner.clone();
        let mut inner = mem::replace(&mut self.inner, clone);
        let receiver = self.receiver.clone();
        let (mut parts, body) = request.into_parts();
        ResponseFuture::verified(async move {
            let body = body.into_data_stream();
            let admission = receiver.admit_stream(parts.uri.path(), &parts.headers, body);
            let admitted = match admission.await {
                Ok(admitted) => admitted,
                Err(reply) => return Ok(reply.into_response().map(Body::buffered)),
            };

            let delivery = admitted.delivery();
            parts.extensions.insert(delivery.clone());
            let body = Body::buffered(delivery.body().clone());
            let result = inner.call(Request::from_parts(parts, body)).await;

            let status = result.as_ref().map(Response::status);
            let status = status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
            let outcome = admitted.finish(status).await;
            let mut response = result?.map(Body::streaming);
            response.extensions_mut().insert(outcome);
            Ok(response)
        })
    }
}
