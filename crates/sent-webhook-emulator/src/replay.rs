//! What is kept under an idempotency key.

use std::time::Instant;

use bytes::Bytes;
use http::Response;
use uuid::Uuid;

pub(crate) struct Replay {
    /// A hash of the request's method, path, query and bytes.
    pub(crate) request: Uuid,
    pub(crate) at: Instant,
    /// `None` while the request is running.
    pub(crate) answer: Option<Response<Bytes>>,
}
