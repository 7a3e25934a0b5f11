//! Runs the handler once, and decides what its result means for the job.

use std::{any::Any, error::Error, iter, panic::AssertUnwindSafe, sync::Arc};

use futures_util::FutureExt;
use tokio::time::timeout;

use super::{
    Job, Worker,
    attempt::{Attempt, Commit},
};
use crate::{Entry, backend::Transition};

const MAX_ERROR_BYTES: usize = 64 * 1024;

/// Returns the change to record, or `None` if the handler has committed the job itself.
pub(super) async fn run(
    worker: &Worker,
    entry: Entry,
    attempt: &Arc<Attempt>,
    cancelled: impl Future,
) -> Option<Transition> {
    let handled = async {
        let work = (worker.handler)(Job::new(entry, Arc::clone(attempt)));
        tokio::select! {
            biased;
            handled = timeout(worker.job_timeout, work) => Some(match handled {
                Ok(handled) => handled.map_err(|error| with_causes(&*error)),
                Err(_) => Err(format!("the job took over {:?}", worker.job_timeout)),
            }),
            _ = cancelled => None,
        }
    };
    let handled = AssertUnwindSafe(handled).catch_unwind().await;
    let handled = handled.unwrap_or_else(|panic| Some(Err(panic_text(&*panic))));

    let mut error = match (attempt.commit(), handled) {
        (Commit::Succeeded, Some(Err(error))) => {
            tracing::warn!(error, "a job failed after its commit, and stays done");
            return None;
        }
        (Commit::Succeeded, _) => {
            tracing::debug!("completed a job");
            return None;
        }
        (_, None) => return Some(Transition::Release),
        (Commit::NotAsked, Some(Ok(()))) => return Some(Transition::Complete),
        // Completing it now would lose the effects that were rolled back.
        (Commit::Started, Some(Ok(()))) => "the job's commit failed".to_owned(),
        (_, Some(Err(error))) => error,
    };
    error.truncate(error.floor_char_boundary(MAX_ERROR_BYTES));
    let error = error.into();
    Some(match worker.delay_after(attempt.number) {
        Some(delay) => Transition::Retry { delay, error },
        None => Transition::DeadLetter { error },
    })
}

fn with_causes(error: &(dyn Error + 'static)) -> String {
    let chain = iter::successors(Some(error), |&error| error.source());
    chain
        .map(ToString::to_string)
        .fold(String::new(), |text, cause| match text.as_str() {
            "" => cause,
            _ if text.contains(&cause) => text,
            _ => format!("{text}: {cause}"),
        })
}

fn panic_text(panic: &(dyn Any + Send)) -> String {
    let owned = panic.downcast_ref().map(String::as_str);
    let text = owned.or(panic.downcast_ref().copied());
    format!("the job panicked: {}", text.unwrap_or("with no message"))
}
