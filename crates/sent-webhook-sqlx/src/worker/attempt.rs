//! One run of the handler, from its claim to its recorded result.

use std::{
    any::Any, convert::Infallible, error::Error, future::pending, iter, sync::Arc, time::Duration,
};

use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tracing::Instrument;

use super::{
    Job, Worker,
    job::{Commit, Shared},
    lease::Lease,
};
use crate::Entry;

const MAX_ERROR_BYTES: usize = 64 * 1024;
const TRY_AGAIN: Duration = Duration::from_millis(500);

pub(super) async fn run(worker: Arc<Worker>, entry: Entry, lease: Lease) {
    let (job, attempt) = (lease.id.0, entry.attempts());
    let span = tracing::info_span!("job", job, attempt, event_id = entry.event_id());
    async move {
        let commit = Shared::default();
        let handled = tokio::select! {
            handled = handle(&worker, Job::new(entry, lease, commit.clone())) => handled,
            never = renew(&worker, lease) => match never {},
        };
        let result = match (commit.get(), handled) {
            (Commit::Succeeded, Ok(())) => return tracing::debug!("completed a job"),
            (Commit::Succeeded, Err(error)) => {
                return tracing::warn!(error, "a job failed after its commit, and stays done");
            }
            // Completing it now would lose the effects that were rolled back.
            (Commit::Started, Ok(())) => Err("the job's commit failed".to_owned()),
            (_, handled) => handled,
        };
        record(&worker, lease, attempt, result).await;
    }
    .instrument(span)
    .await;
}

async fn handle(worker: &Arc<Worker>, job: Job) -> Result<(), String> {
    // In a task of its own, which contains a panic. The set cancels it when it is dropped.
    let (mut task, shared) = (JoinSet::new(), Arc::clone(worker));
    task.spawn(async move { (shared.handler)(job).await }.in_current_span());
    let mut error = match timeout(worker.job_timeout, task.join_next()).await {
        Ok(Some(Ok(Ok(())))) => return Ok(()),
        Ok(Some(Ok(Err(error)))) => with_causes(&*error),
        Ok(Some(Err(error))) if error.is_panic() => panic_text(&*error.into_panic()),
        Ok(_) => "the job was cancelled".to_owned(),
        Err(_) => format!("the job took over {:?}", worker.job_timeout),
    };
    error.truncate(error.floor_char_boundary(MAX_ERROR_BYTES));
    Err(error)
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

async fn renew(worker: &Worker, lease: Lease) -> Infallible {
    let mut pause = worker.lease / 3;
    loop {
        sleep(pause).await;
        match lease.renew(worker.inbox.pool(), worker.lease).await {
            Ok(true) => pause = worker.lease / 3,
            // It is committed, or another's. The handler runs on, and the token fences it.
            Ok(false) => return pending().await,
            Err(error) => {
                tracing::warn!(%error, "the worker failed to renew a lease");
                pause = pause.min(TRY_AGAIN);
            }
        }
    }
}

async fn record(worker: &Worker, lease: Lease, attempt: u32, result: Result<(), String>) {
    let (pool, delay) = (worker.inbox.pool(), worker.delay_after(attempt));
    // A short outage need not repeat a job. After a lease's time it is repeated anyway.
    let give_up = Instant::now() + worker.lease;
    let held = loop {
        let recorded = match &result {
            Ok(()) => lease.complete(pool).await,
            Err(error) => lease.fail(pool, error, delay).await,
        };
        match recorded {
            Ok(held) => break held,
            Err(_) if Instant::now() < give_up => sleep(TRY_AGAIN).await,
            Err(error) => return tracing::warn!(%error, "the worker failed to record a result"),
        }
    };
    // As a string, the error is escaped: it may quote the event.
    match (held, result, delay) {
        (false, ..) => tracing::warn!("a job ended after its lease was lost"),
        (true, Ok(()), _) => tracing::debug!("completed a job"),
        (true, Err(error), Some(delay)) => tracing::warn!(error, ?delay, "a job failed"),
        (true, Err(error), None) => tracing::error!(error, "a job is dead"),
    }
}
