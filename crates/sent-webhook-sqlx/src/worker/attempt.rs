//! What a worker knows about the jobs that it has claimed and not yet recorded.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout_at},
};
use tracing::Span;

use crate::{Entry, JobId, backend::Lease};

/// How far the handler got with [`Job::commit`](crate::Job::commit).
#[derive(Clone, Copy)]
pub(super) enum Commit {
    NotAsked,
    Started,
    Succeeded,
}

pub(super) struct Attempt {
    pub(super) lease: Lease,
    pub(super) entry: Arc<Entry>,
    pub(super) span: Span,
    /// The earliest that the lease can expire, or `None` once the row is known to be another's.
    expires: watch::Sender<Option<Instant>>,
    commit: Mutex<Commit>,
}

impl Attempt {
    pub(super) fn new(entry: Entry, token: i64, expires: Instant) -> Self {
        Self {
            lease: Lease {
                id: entry.id(),
                token,
            },

            span: span(&entry),
            entry: Arc::new(entry),
            expires: watch::Sender::new(Some(expires)),
            commit: Mutex::new(Commit::NotAsked),
        }
    }

    pub(super) fn expires(&self) -> Option<Instant> {
        *self.expires.borrow()
    }

    pub(super) fn extend(&self, until: Instant) {
        self.expires
            .send_modify(|expires| *expires = expires.and(Some(until)));
    }

    pub(super) fn lose(&self) {
        self.expires.send_replace(None);
    }

    pub(super) async fn lost(&self) {
        let mut changes = self.expires.subscribe();
        while let Some(expires) = self.expires()
            && timeout_at(expires, changes.changed()).await.is_ok()
        {}
    }

    pub(super) fn commit(&self) -> Commit {
        *self.commit.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn set_commit(&self, commit: Commit) {
        *self.commit.lock().unwrap_or_else(PoisonError::into_inner) = commit;
    }
}

/// The request's log line has the same `event_id`, or the same `event_key` if there is no id.
pub(super) fn span(entry: &Entry) -> Span {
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

/// An attempt takes up one of the worker's slots until its result is in the database, so a crash
/// repeats no more jobs than the worker's concurrency.
#[derive(Default)]
pub(super) struct Attempts {
    state: Mutex<State>,
    pub(super) slot_freed: Notify,
}

#[derive(Default)]
struct State {
    /// The latest attempt at each job.
    by_job: HashMap<JobId, Arc<Attempt>>,
    slots_in_use: usize,
}

impl Attempts {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn insert(&self, attempt: &Arc<Attempt>) {
        let mut state = self.state();
        state.slots_in_use += 1;
        // Someone has made the job due again while it ran.
        if let Some(earlier) = state.by_job.insert(attempt.lease.id, Arc::clone(attempt)) {
            earlier.lose();
        }
    }

    pub(super) fn remove(&self, lease: Lease) {
        let mut state = self.state();
        state.slots_in_use -= 1;
        if state
            .by_job
            .get(&lease.id)
            .is_some_and(|latest| latest.lease == lease)
        {
            state.by_job.remove(&lease.id);
        }
        self.slot_freed.notify_one();
    }

    pub(super) fn slots_in_use(&self) -> usize {
        self.state().slots_in_use
    }

    pub(super) fn contains(&self, id: JobId) -> bool {
        self.state().by_job.contains_key(&id)
    }

    pub(super) fn all(&self) -> Vec<Arc<Attempt>> {
        self.state().by_job.values().cloned().collect()
    }
}
