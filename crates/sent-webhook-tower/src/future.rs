use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use futures_core::future::BoxFuture;
use http::Response;
use pin_project_lite::pin_project;

use crate::Body;

type Answer<B, E> = Result<Response<Body<B>>, E>;

pin_project! {
    /// The future of [`SentWebhook`](crate::SentWebhook). The [crate](crate) has an example.
    pub struct ResponseFuture<F, B, E> {
        #[pin]
        kind: Kind<F, B, E>,
    }
}

pin_project! {
    #[project = KindProjection]
    enum Kind<F, B, E> {
        Passed { #[pin] future: F },
        Verified { future: BoxFuture<'static, Answer<B, E>> },
    }
}

impl<F, B, E> ResponseFuture<F, B, E> {
    pub(crate) fn passed(future: F) -> Self {
        let kind = Kind::Passed { future };
        Self { kind }
    }

    pub(crate) fn verified(future: impl Future<Output = Answer<B, E>> + Send + 'static) -> Self {
        let future = Box::pin(future);
        let kind = Kind::Verified { future };
        Self { kind }
    }
}

impl<F, B, E> Future for ResponseFuture<F, B, E>
where
    F: Future<Output = Result<Response<B>, E>>,
{
    type Output = Answer<B, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match self.project().kind.project() {
            KindProjection::Passed { future } => future
                .poll(cx)
                .map_ok(|response| response.map(Body::streaming)),
            KindProjection::Verified { future } => future.as_mut().poll(cx),
        }
    }
}

impl<F, B, E> fmt::Debug for ResponseFuture<F, B, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
