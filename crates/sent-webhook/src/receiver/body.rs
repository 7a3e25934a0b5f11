use std::pin::pin;

use bytes::{Buf, BufMut, Bytes};
use futures_util::{Stream, StreamExt};

use crate::{Headers, Rejection, RejectionKind, headers};

pub(super) fn check_declared_length(
    headers: &(impl Headers + ?Sized),
    limit: usize,
) -> Result<(), Rejection> {
    let mut declared = headers::values(headers, "content-length").filter_map(headers::integer);
    if declared.any(|length: u64| length > limit as u64) {
        return Err(too_large(limit));
    }
    Ok(())
}

/// Memory follows the bytes that arrive, never the length that was declared.
pub(super) async fn read<D: Buf, E>(
    body: impl Stream<Item = Result<D, E>>,
    limit: usize,
) -> Result<Bytes, Rejection> {
    let mut body = pin!(body);
    // Most bodies come in one chunk, which is kept without a copy.
    let mut first = Bytes::new();
    let mut joined = Vec::new();
    while let Some(chunk) = body.next().await {
        let mut chunk = chunk.map_err(|_| {
            Rejection::new(
                RejectionKind::BodyUnreadable,
                "The body broke off before its end.",
            )
        })?;
        let held = first.len() + joined.len();
        if chunk.remaining() > limit - held {
            return Err(too_large(limit));
        }
        if held == 0 {
            first = chunk.copy_to_bytes(chunk.remaining());
            continue;
        }
        // Doubling, as `Vec` would, but never past the limit.
        let needed = held + chunk.remaining();
        let capacity = needed.checked_next_power_of_two().unwrap_or(needed);
        joined.reserve_exact(capacity.min(limit) - joined.len());
        joined.put(std::mem::take(&mut first));
        joined.put(chunk);
    }
    Ok(if joined.is_empty() {
        first
    } else {
        joined.into()
    })
}

#[cold]
fn too_large(limit: usize) -> Rejection {
    let message = format!("The body is over the receiver's limit of {limit} bytes.");
    Rejection::new(RejectionKind::BodyTooLarge, message)
}
