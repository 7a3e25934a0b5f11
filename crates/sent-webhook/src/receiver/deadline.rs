use std::{future::poll_fn, pin::Pin, task::Poll, time::Duration};

use futures_timer::Delay;
use futures_util::FutureExt;

use crate::BoxError;

/// Fails `work` if it takes longer than `limit`, on any runtime.
///
/// The timer is made only once the work has to wait.
pub(crate) fn within<T>(
    limit: Duration,
    mut work: Pin<Box<dyn Future<Output = Result<T, BoxError>> + Send + '_>>,
) -> impl Future<Output = Result<T, BoxError>> {
    let mut deadline = None;
    poll_fn(move |cx| {
        if let Poll::Ready(result) = work.as_mut().poll(cx) {
            return Poll::Ready(result);
        }
        deadline
            .get_or_insert_with(|| timer(limit))
            .poll_unpin(cx)
            .map(|()| Err(format!("no answer in {limit:?}").into()))
    })
}

/// `Delay` adds its duration to the present instant, which can overflow.
pub(super) fn timer(duration: Duration) -> Delay {
    Delay::new(duration.min(Duration::from_secs(86_400)))
}
