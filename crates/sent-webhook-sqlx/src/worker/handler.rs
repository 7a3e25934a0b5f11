//! Runs the handler once, and decides what its result means for the job.

use std::{any::Any, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::FutureExt;
use tokio::time::timeout;

use super::{
    Job, Worker,
    attempt::{Attempt, Commit},
    error::{Failure, Next},
    result::masked,
};
use crate::backend::Transition;

const MAX_ERROR_BYTES: usize = 64 * 1024;

/// Returns the change to record, or `None` if the handler has committed the job itself.
pub(super) async fn run(
    worker: &Worker,
    attempt: &Arc<Attempt>,
    cancelled: impl Future,
) -> Option<Transition> {
    let received_at = attempt.entry.received_at();
    let handled = async {
        let work = (worker.handler)(Job::new(Arc::clone(attempt)));
        tokio::select! {
            biased;
            handled = timeout(worker.job_timeout, work) => Some(match handled {
                Ok(handled) => handled.map_err(Failure::from),
                Err(_) => Err(format!("the job took over {:?}", worker.job_timeout).into()),
            }),
            _ = cancelled => None,
        }
    };
    let handled = AssertUnwindSafe(handled).catch_unwind().await;
    let handled = handled.unwrap_or_else(|panic| Some(Err(panic_text(&*panic).into())));

    let Failure { mut text, next } = match (attempt.commit(), handled) {
        (Commit::Succeeded, Some(Err(failure))) => {
            tracing::warn!(
                error = masked(&failure.text, &attempt.entry),
                "a job failed after its commit, and stays done"
            );
            return None;
        }
        (Commit::Succeeded, _) => return None,
        (_, None) => return Some(Transition::Release),
        (Commit::NotAsked, Some(Ok(()))) => return Some(Transition::Complete),
        // Completing it now would lose the effects that were rolled back.
        (Commit::Started, Some(Ok(()))) => "the job's commit failed".to_owned().into(),
        (_, Some(Err(failure))) => failure,
    };
    text.truncate(text.floor_char_boundary(MAX_ERROR_BYTES));
    let error = text.into();
    let limit = worker.retry_after_limit;
    let age = jiff::Timestamp::now().duration_since(received_at);
    Some(match (next, worker.delay_after(attempt.entry.attempts())) {
        (Next::RetryAfter(delay), _) if age.try_into().unwrap_or(Duration::ZERO) < limit => {
            let delay = delay.min(limit);
            Transition::Postpone { delay, error }
        }
        (Next::DeadLetter, _) | (_, None) => Transition::DeadLetter { error },
        (Next::RetryAfter(delay), Some(_)) => Transition::Retry {
            delay: delay.min(limit),
            error,
        },
        (Next::Backoff, Some(delay)) => Transition::Retry { delay, error },
    })
}

fn panic_text(panic: &(dyn Any + Send)) -> String {
    let owned = panic.downcast_ref().map(String::as_str);
    let text = owned.or(panic.downcast_ref().copied());
    format!("the job panicked: {}", text.unwrap_or("with no message"))
}
