//! A job whose handler has started.

use std::sync::{Arc, Mutex};

use tracing::Span;

use super::held::HeldJob;
use crate::{Entry, mutex::lock};

/// How far the handler got with [`Job::commit`](crate::Job::commit).
#[derive(Clone, Copy)]
pub(super) enum Commit {
    NotAsked,
    Started,
    Succeeded,
}

pub(super) struct Attempt {
    pub(super) job: Arc<HeldJob>,
    pub(super) entry: Arc<Entry>,
    pub(super) span: Span,
    commit: Mutex<Commit>,
}

impl Attempt {
    pub(super) fn new(job: Arc<HeldJob>, entry: Entry) -> Self {
        Self {
            job,
            span: span(&entry),
            entry: Arc::new(entry),
            commit: Mutex::new(Commit::NotAsked),
        }
    }

    pub(super) fn commit(&self) -> Commit {
        *lock(&self.commit)
    }

    pub(super) fn set_commit(&self, commit: Commit) {
        *lock(&self.commit) = commit;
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
