use std::pin::pin;

use bytes::{Buf, BufMut, Bytes};
use futures_util::{Stream, StreamExt};

use crate::{Rejection, RejectionKind};

#[inline]
pub(super) fn check_declared_length(length: u64, limit: usize) -> Result<(), Rejection> {
    match usize::try_from(length) {
        Ok(length) if length <= limit => Ok(()),
        _ => Err(too_large(limit)),
    }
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
