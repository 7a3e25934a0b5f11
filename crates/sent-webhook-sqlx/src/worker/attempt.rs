//! One attempt at a job: reads its row, runs the handler, and decides what the result means.

use std::{
    any::Any,
    collections::HashMap,
    panic::AssertUnwindSafe,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::FutureExt;
use tokio::time::{Instant, timeout};
use tracing::{Instrument, Span};

use super::{
    Job, Worker,
    capacity::MAX_WAIT,
    error::{Failure, Next},
    exchange::Ended,
    held::Held,
    result::masked,
};
use crate::{
    database::Operation,
    error::Result,
    model::{Entry, JobId, JobState},
    mutex::lock,
    tables::{entries, leases::Transition},
};

const MAX_ERROR_BYTES: usize = 64 * 1024;

/// A job that is held, and has yet to start.
pub(super) struct Waiting {
    pub(super) job: Arc<Held>,
    /// `None` if its row has yet to be read.
    pub(super) entry: Option<Arc<Entry>>,
}

/// How far the handler got with [`Job::commit`].
#[derive(Clone)]
pub(super) enum Commit {
    NotAsked,
    Started,
    /// The handler has ended the lease in this way.
    Succeeded(Transition),
}

pub(super) struct Attempt {
    pub(super) job: Arc<Held>,
    pub(super) entry: Arc<Entry>,
    pub(super) span: Span,
    commit: Mutex<Commit>,
}

impl Attempt {
    pub(super) fn commit(&self) -> Commit {
        lock(&self.commit).clone()
    }

    pub(super) fn set_commit(&self, commit: Commit) {
        *lock(&self.commit) = commit;
    }
}

pub(super) type Entries = HashMap<JobId, Box<Entry>>;

pub(super) fn by_id(entries: Vec<Entry>) -> Entries {
    entries
        .into_iter()
        .map(|entry| (entry.id(), Box::new(entry)))
        .collect()
}

/// Takes a job's row from among these, with the rest of its burst. Gives `None` unless all are running.
pub(super) fn take_entry(job: &Held, rows: &mut Entries) -> Option<Arc<Entry>> {
    let mut take = |id| {
        rows.remove(&id)
            .filter(|row| row.state() == JobState::Running)
    };
    let mut entry = take(job.lease.id)?;
    for lease in &job.leases[1..] {
        entry.followers.push(*take(lease.id)?);
    }
    Some(entry.into())
}

async fn read_entry(worker: &Worker, waiting: Waiting) -> Result<Option<Arc<Entry>>> {
    let Waiting { job, entry } = waiting;
    // An outcome that has waited for its slot is read again, since its contact may have been erased.
    if let Some(entry) = entry.filter(|entry| !job.is_ahead || entry.outcome().is_none()) {
        return Ok(Some(entry));
    }
    let ids: Vec<_> = job.leases.iter().map(|lease| lease.id).collect();
    let rows = worker
        .inbox
        .database
        .run(Operation::JOBS_READ, |db| Box::pin(entries::read(db, &ids)));
    // Boxed, since it is rare and would make every job's task large.
    let mut rows = by_id(Box::pin(rows).await?);
    Ok(take_entry(&job, &mut rows))
}

pub(super) async fn run(worker: Arc<Worker>, waiting: Waiting, cancelled: impl Future) -> Ended {
    let job = Arc::clone(&waiting.job);
    let entry = match read_entry(&worker, waiting).await {
        Ok(Some(entry)) => entry,
        Ok(None) => return Ended::new(job, Transition::Release),
        Err(error) => {
            tracing::warn!(%error, job = job.lease.id.0, "the worker failed to read a job");
            let error = error.to_string().into();
            return Ended::new(
                job,
                Transition::Postpone {
                    delay: MAX_WAIT,
                    error: Some(error),
                },
            );
        }
    };
    let attempt = Arc::new(Attempt {
        job: Arc::clone(&job),
        span: span(&entry),
        entry,
        commit: Mutex::new(Commit::NotAsked),
    });
    let mut transition = Transition::Expire;
    let mut duration = None;
    if !job.is_recovered || attempt.entry.attempts() <= worker.max_attempts {
        let started = Instant::now();
        transition = handle(&worker, &attempt, cancelled)
            .instrument(attempt.span.clone())
            .await;
        duration = Some(started.elapsed());
    }
    Ended {
        attempt: Some(attempt),
        duration,
        ..Ended::new(job, transition)
    }
}

/// The request's log line has the same `event_id`, or the same `event_key` if there is no id.
fn span(entry: &Entry) -> Span {
    tracing::info_span!(
        "job",
        job = entry.id().0,
        attempt = entry.attempts(),
        event_id = entry.event_id(),
        event_key = entry
            .event_id()
            .is_none()
            .then(|| tracing::field::display(entry.event_key())),
        replay = entry.is_replay().then_some(true),
    )
}

async fn handle(worker: &Worker, attempt: &Arc<Attempt>, cancelled: impl Future) -> Transition {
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

    let failure = match (attempt.commit(), handled) {
        (Commit::Succeeded(transition), Some(Err(failure))) => {
            let error = masked(&failure.text, &attempt.entry);
            tracing::warn!(error, "a job failed after its commit, and stays done");
            return transition;
        }
        (Commit::Succeeded(transition), _) => return transition,
        (Commit::NotAsked, Some(Ok(()))) => return Transition::Complete,
        (_, None) => return Transition::Release,
        // Completing it now would lose the effects that were rolled back.
        (Commit::Started, Some(Ok(()))) => "the job's commit failed".to_owned().into(),
        (_, Some(Err(failure))) => failure,
    };
    after_failure(worker, &attempt.entry, failure)
}

fn after_failure(worker: &Worker, entry: &Entry, failure: Failure) -> Transition {
    let Failure { mut text, next } = failure;
    text.truncate(text.floor_char_boundary(MAX_ERROR_BYTES));
    let error = text.into();
    let limit = worker.retry_after_limit;
    let age = jiff::Timestamp::now().duration_since(entry.received_at());
    match (next, worker.delay_after(entry.attempts())) {
        (Next::RetryAfter(delay), _) if age.try_into().unwrap_or(Duration::ZERO) < limit => {
            let delay = delay.min(limit);
            Transition::Postpone {
                delay,
                error: Some(error),
            }
        }
        (Next::DeadLetter, _) | (_, None) => Transition::DeadLetter { error },
        (Next::RetryAfter(delay), Some(_)) => Transition::Retry {
            delay: delay.min(limit),
            error,
        },
        (Next::Backoff, Some(delay)) => Transition::Retry { delay, error },
    }
}

fn panic_text(panic: &(dyn Any + Send)) -> String {
    let owned = panic.downcast_ref().map(String::as_str);
    let text = owned.or(panic.downcast_ref().copied());
    format!("the job panicked: {}", text.unwrap_or("with no message"))
}
