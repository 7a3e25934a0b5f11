//! Reads a body that is not verified yet, in bounded memory.

use std::{
    future::poll_fn,
    pin::pin,
    sync::atomic::{AtomicUsize, Ordering},
    task::Poll,
    time::Duration,
};

use bytes::{Buf, BufMut, Bytes};
use futures_timer::Delay;
use futures_util::{FutureExt, Stream};

use super::deadline::timer;
use crate::{Rejection, RejectionKind};

/// Sent's deliveries are far smaller. A body up to this size never draws on the budget, so
/// strangers cannot get one refused.
const SMALL_BODY: usize = 64 * 1024;

#[derive(Clone, Copy, Debug)]
pub(crate) struct BodyLimits {
    pub(super) each: usize,
    pub(super) budget: usize,
    pub(super) timeout: Duration,
}

impl Default for BodyLimits {
    fn default() -> Self {
        Self {
            each: 1024 * 1024,
            budget: 32 * 1024 * 1024,
            timeout: Duration::from_secs(10),
        }
    }
}

pub(crate) struct BodyReader {
    pub(super) limits: BodyLimits,
    reserved: AtomicUsize,
}

/// One body's part of the budget. Keep it until the body is verified.
pub(crate) struct Reservation<'a> {
    reader: &'a BodyReader,
    bytes: usize,
}

impl Reservation<'_> {
    fn grow_to(&mut self, bytes: usize) -> Result<(), Rejection> {
        if bytes <= self.bytes.max(SMALL_BODY) {
            return Ok(());
        }
        let BodyReader { limits, reserved } = self.reader;
        // A budget under the body limit still takes one body at a time.
        let grown = |all: usize| {
            all.checked_add(bytes - self.bytes)
                .filter(|&grown| grown <= limits.budget || all == self.bytes)
        };
        reserved
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, grown)
            .map_err(|_| {
                Rejection::new(
                    RejectionKind::Overloaded,
                    "The receiver is reading too many large bodies at once.",
                )
            })?;
        self.bytes = bytes;
        Ok(())
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        if self.bytes > 0 {
            self.reader
                .reserved
                .fetch_sub(self.bytes, Ordering::Relaxed);
        }
    }
}

impl BodyReader {
    pub(crate) fn new(limits: BodyLimits) -> Self {
        Self {
            limits,
            reserved: AtomicUsize::new(0),
        }
    }

    pub(crate) fn check_declared_length(&self, length: u64) -> Result<(), Rejection> {
        match usize::try_from(length) {
            Ok(length) if length <= self.limits.each => Ok(()),
            _ => Err(self.too_large()),
        }
    }

    /// A declared length is reserved at once, so that large bodies do not each get a part and none
    /// finish. Memory still follows only the bytes that arrive.
    pub(crate) async fn read<D: Buf, E>(
        &self,
        declared_length: u64,
        body: impl Stream<Item = Result<D, E>>,
    ) -> Result<(Bytes, Reservation<'_>), Rejection> {
        let mut body = pin!(body);
        let limit = self.limits.each;
        let declared = usize::try_from(declared_length).unwrap_or(limit);
        let mut reservation = Reservation {
            reader: self,
            bytes: 0,
        };
        reservation.grow_to(declared)?;
        let mut deadline = None::<Delay>;
        // Most bodies come in one chunk, which is kept without a copy.
        let mut first = Bytes::new();
        let mut joined = Vec::new();

        loop {
            let next = poll_fn(|cx| {
                if deadline
                    .as_mut()
                    .is_some_and(|deadline| deadline.poll_unpin(cx).is_ready())
                {
                    return Poll::Ready(Err(too_slow()));
                }
                let next = body.as_mut().poll_next(cx);
                if next.is_pending() && reservation.bytes > 0 && deadline.is_none() {
                    deadline = Some(timer(self.limits.timeout));
                    cx.waker().wake_by_ref();
                }
                next.map(Ok)
            });
            let Some(chunk) = next.await? else { break };
            let mut chunk = chunk.map_err(|_| {
                Rejection::new(
                    RejectionKind::BodyUnreadable,
                    "The body broke off before its end.",
                )
            })?;
            let held = first.len() + joined.len();
            if chunk.remaining() > limit - held {
                return Err(self.too_large());
            }
            let needed = held + chunk.remaining();
            if held == 0 {
                reservation.grow_to(needed)?;
                first = chunk.copy_to_bytes(needed);
                continue;
            }
            // Doubling, as `Vec` would, but never past the declared length or the limit.
            let ceiling = if needed <= declared { declared } else { limit };
            let capacity = needed
                .checked_next_power_of_two()
                .unwrap_or(needed)
                .min(ceiling)
                .max(needed);
            reservation.grow_to(capacity)?;
            joined.reserve_exact(capacity - joined.len());
            joined.put(std::mem::take(&mut first));
            joined.put(chunk);
        }
        Ok((
            if joined.is_empty() {
                first
            } else {
                joined.into()
            },
            reservation,
        ))
    }

    fn too_large(&self) -> Rejection {
        let message = format!(
            "The body is over the receiver's limit of {} bytes.",
            self.limits.each
        );
        Rejection::new(RejectionKind::BodyTooLarge, message)
    }
}

fn too_slow() -> Rejection {
    Rejection::new(
        RejectionKind::BodyTooSlow,
        "A large body did not arrive within the receiver's deadline.",
    )
}
