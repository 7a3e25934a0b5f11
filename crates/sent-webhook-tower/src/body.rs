use std::{
    fmt, mem,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::{Buf, Bytes};
use http_body::{Frame, SizeHint};
use pin_project_lite::pin_project;

pin_project! {
    /// A request's or a response's body on its way through the layer: bytes that the layer
    /// holds, or `B` untouched. The [crate](crate) has an example.
    pub struct Body<B> {
        #[pin]
        kind: Kind<B>,
    }
}

pin_project! {
    #[project = KindProjection]
    enum Kind<B> {
        Buffered { bytes: Bytes },
        Streaming { #[pin] body: B },
    }
}

impl<B> Body<B> {
    pub(crate) fn buffered(bytes: Bytes) -> Self {
        let kind = Kind::Buffered { bytes };
        Self { kind }
    }

    pub(crate) fn streaming(body: B) -> Self {
        let kind = Kind::Streaming { body };
        Self { kind }
    }
}

/// An empty body, which middleware such as a timeout answers with.
impl<B> Default for Body<B> {
    fn default() -> Self {
        Self::buffered(Bytes::new())
    }
}

impl<B: http_body::Body> http_body::Body for Body<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        match self.project().kind.project() {
            KindProjection::Buffered { bytes } if bytes.is_empty() => Poll::Ready(None),
            KindProjection::Buffered { bytes } => {
                Poll::Ready(Some(Ok(Frame::data(mem::take(bytes)))))
            }
            KindProjection::Streaming { body } => body
                .poll_frame(cx)
                .map_ok(|frame| frame.map_data(|mut data| data.copy_to_bytes(data.remaining()))),
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.kind {
            Kind::Buffered { bytes } => bytes.is_empty(),
            Kind::Streaming { body } => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.kind {
            Kind::Buffered { bytes } => SizeHint::with_exact(bytes.len() as u64),
            Kind::Streaming { body } => body.size_hint(),
        }
    }
}

// Without the bytes, which hold one-time codes.
impl<B> fmt::Debug for Body<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").finish_non_exhaustive()
    }
}
