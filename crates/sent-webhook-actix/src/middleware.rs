use std::{
    future::{Ready, ready},
    rc::Rc,
};

use actix_web::{
    Error, HttpMessage,
    body::EitherBody,
    dev::{Service, ServiceRequest, ServiceResponse, Transform, forward_ready},
    http::StatusCode,
};
use futures_core::future::LocalBoxFuture;
use sent_webhook::{Delivery, Receiver, receiver::PathFilter};

use crate::convert::{self, ActixHeaders};

/// Lets only verified, first-time deliveries reach a handler. The [crate](crate) has an example.
///
/// Wrap it outside anything that changes the body, and keep user authentication off its route.
#[derive(Clone, Debug)]
pub struct SentWebhook {
    receiver: Receiver,
    paths: PathFilter,
}

impl SentWebhook {
    /// A middleware that verifies every request.
    pub fn new(receiver: Receiver) -> Self {
        Self {
            receiver,
            paths: PathFilter::default(),
        }
    }

    /// Verifies only this path, and passes other requests on unread. Call it again for more paths.
    ///
    /// On a scope, give the path with or without the scopes' prefixes. [`PathFilter`] has the rules.
    #[must_use]
    pub fn only_path(mut self, pattern: &str) -> Self {
        self.paths = self.paths.only(pattern);
        self
    }

    /// Lets each `only_path` match behind a prefix too, such as the name of a gateway's stage.
    #[must_use]
    pub fn allow_path_prefix(mut self) -> Self {
        self.paths = self.paths.allow_prefix();
        self
    }

    fn must_verify(&self, request: &ServiceRequest) -> bool {
        let routing = request.match_info();
        let path = routing.as_str();
        let rest = routing.unprocessed();
        // The pattern may start at any of the scopes that the request has passed.
        let tails = path.match_indices('/').map(|(at, _)| &path[at..]);
        let mut tails = tails
            .take_while(|tail| tail.len() > rest.len())
            .chain([rest]);
        let covered = tails.any(|tail| self.paths.covers(tail));
        if !covered && !request.extensions().contains::<Delivery>() {
            self.paths
                .warn_if_signed(request.path(), &ActixHeaders(request.headers()));
        }
        let admitted = |delivery| self.receiver.has_admitted(delivery);
        covered && !request.extensions().get().is_some_and(admitted)
    }
}

impl<S, B> Transform<S, ServiceRequest> for SentWebhook
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error> + 'static,
{
    type Response = ServiceResponse<EitherBody<B>>;
    type Error = Error;
    type Transform = SentWebhookService<S>;
    type InitError = ();
    type Future = Ready<Result<Self::Transform, ()>>;

    fn new_transform(&self, inner: S) -> Self::Future {
        ready(Ok(SentWebhookService {
            inner: Rc::new(inner),
            settings: Rc::new(self.clone()),
        }))
    }
}

#[derive(Debug)]
pub struct SentWebhookService<S> {
    inner: Rc<S>,
    settings: Rc<SentWebhook>,
}

impl<S, B> Service<ServiceRequest> for SentWebhookService<S>
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error> + 'static,
{
    type Response = ServiceResponse<EitherBody<B>>;
    type Error = Error;
    type Future = LocalBoxFuture<'static, Result<Self::Response, Error>>;

    forward_ready!(inner);

    fn call(&self, mut request: ServiceRequest) -> Self::Future {
        if !self.settings.must_verify(&request) {
            let response = self.inner.call(request);
            return Box::pin(async { Ok(response.await?.map_into_left_body()) });
        }

        let inner = Rc::clone(&self.inner);
        let settings = Rc::clone(&self.settings);
        Box::pin(async move {
            // The raw stream: the `Bytes` extractor has a limit of its own, and decompresses.
            let body = request.take_payload();
            let path = request.path();
            let headers = ActixHeaders(request.headers());
            let admitted = match settings.receiver.admit_stream(path, &headers, body).await {
                Ok(admitted) => admitted,
                Err(reply) => {
                    let response = request.into_response(convert::response(reply));
                    return Ok(response.map_into_right_body());
                }
            };

            let delivery = admitted.delivery();
            request.extensions_mut().insert(delivery.clone());
            request.set_payload(delivery.body().clone().into());
            let result = inner.call(request).await;

            let status = result.as_ref().map(ServiceResponse::status);
            let status = status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
            let outcome = admitted.finish(convert::core_status(status)).await;
            let mut response = result?;
            response.response_mut().extensions_mut().insert(outcome);
            Ok(response.map_into_left_body())
        })
    }
}
