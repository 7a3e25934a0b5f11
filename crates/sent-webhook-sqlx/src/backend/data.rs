//! What the operations take and return.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use sent_webhook::{Delivery, Event};

use super::Fact;
use crate::{
    JobId, JobState,
    scope::{Scope, consumer},
    time::millis,
};

/// A row of the inbox, as [`entry_columns!`] lists it.
pub(crate) type EntryRow = (
    i64,
    String,
    i64,
    i64,
    Option<Vec<u8>>,
    i64,
    Vec<u8>,
    Option<String>,
    String,
    Vec<u8>,
    Vec<u8>,
);

/// Subtracted from the `state_at` of a pending replay, which makes it negative. Replays then have
/// a range of their own in format 1's indexes, so a claim reaches the live jobs without passing them.
pub(crate) const REPLAY_OFFSET: i64 = 10_000_000_000_000;

/// The first byte of a replay's `last_error`, in every state. No UTF-8 text has it.
pub(crate) const REPLAY_MARK: u8 = 0xff;

/// The pending, running and dead rows, and how many milliseconds ago the first live job was due.
pub(crate) type Depth = (i64, i64, i64, Option<i64>);

pub(crate) type KeyBytes = [u8; 16];

pub(crate) struct NewRow {
    pub(crate) event_key: KeyBytes,
    pub(crate) signed_key: KeyBytes,
    pub(crate) namespace: String,
    pub(crate) event_id: Option<String>,
    pub(crate) signed_id: String,
    pub(crate) body: Bytes,
    /// The body, if it is an event.
    pub(crate) event: Option<Event>,
}

impl NewRow {
    pub(crate) fn new(delivery: &Delivery) -> Self {
        let keys = delivery.keys();
        Self {
            event_key: *keys.event().as_bytes(),
            signed_key: *keys.signed().as_bytes(),
            namespace: delivery.namespace().to_owned(),
            event_id: delivery.event_id().map(str::to_owned),
            signed_id: delivery.signed_id().to_owned(),
            body: delivery.body().clone(),
            event: delivery.event().ok().cloned(),
        }
    }

    /// `event_key`, `signed_key`, `namespace`, `consumer` and `body`.
    pub(super) fn byte_columns(&self) -> [&[u8]; 5] {
        [
            &self.event_key,
            &self.signed_key,
            self.namespace.as_bytes(),
            consumer(&self.namespace).as_bytes(),
            &self.body,
        ]
    }
}

/// One page of a listing, newest first.
#[derive(Clone, Debug)]
pub(crate) struct Page {
    pub(crate) scope: Scope,
    pub(crate) state: Option<JobState>,
    pub(crate) before: i64,
    pub(crate) limit: i64,
}

/// The rows that reached `state` no later than `until`.
#[derive(Clone, Copy)]
pub(crate) struct Finished {
    pub(crate) state: JobState,
    pub(crate) until: i64,
}

/// A place in the index of states: `state_at` and `id`.
pub(crate) type Position = (i64, i64);

/// The pending jobs that a claim may take.
pub(crate) struct Due {
    pub(crate) scope: Scope,
    /// Live jobs that were due before this time are passed over. It is never negative.
    pub(crate) from: i64,
    pub(crate) limit: i64,
}

/// One attempt's hold on a row. Every change after the claim is fenced by the token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Lease {
    pub(crate) id: JobId,
    pub(crate) token: i64,
}

#[derive(Clone)]
pub(crate) struct Change {
    pub(crate) lease: Lease,
    pub(crate) transition: Transition,
}

#[derive(Clone)]
pub(crate) enum Transition {
    Renew(Duration),
    Complete,
    Retry {
        delay: Duration,
        error: Arc<str>,
    },
    /// A retry that does not use up the attempt.
    Postpone {
        delay: Duration,
        error: Arc<str>,
    },
    DeadLetter {
        error: Arc<str>,
    },
    /// Gives the job back, with its attempt and its place in the queue.
    Release,
}

impl Transition {
    pub(super) fn state(&self) -> JobState {
        match self {
            Self::Renew(_) => JobState::Running,
            Self::Complete => JobState::Done,
            Self::Retry { .. } | Self::Postpone { .. } | Self::Release => JobState::Pending,
            Self::DeadLetter { .. } => JobState::Dead,
        }
    }

    /// The new `state_at`, in milliseconds from now. `None` stands for the row's `received_at`.
    pub(super) fn delay(&self) -> Option<i64> {
        match self {
            Self::Renew(delay) | Self::Retry { delay, .. } | Self::Postpone { delay, .. } => {
                Some(millis(*delay))
            }
            Self::Complete | Self::DeadLetter { .. } => Some(0),
            Self::Release => None,
        }
    }

    /// How many attempts the job gets back.
    pub(super) fn refund(&self) -> i64 {
        matches!(self, Self::Release | Self::Postpone { .. }).into()
    }

    pub(super) fn error(&self) -> Option<&[u8]> {
        match self {
            Self::Retry { error, .. }
            | Self::Postpone { error, .. }
            | Self::DeadLetter { error } => Some(error.as_bytes()),
            _ => None,
        }
    }
}

/// A fact that is stored with a push.
pub(crate) struct NewFact {
    pub(crate) fact: Fact,
    /// That of its row. It is stored only if that row is, and with that row's time. A fact that
    /// belongs to no row has none.
    pub(crate) signed_key: Option<KeyBytes>,
}

/// A job to place: its id and whether it is a replay, and unless it has finished, its `state`,
/// `received_at`, `namespace` and `body`.
pub(crate) type UnplacedRow = (
    i64,
    bool,
    Option<String>,
    Option<i64>,
    Option<Vec<u8>>,
    Option<Vec<u8>>,
);

/// A job's place among its contact's jobs.
pub(crate) struct Place {
    pub(crate) id: i64,
    pub(crate) contact: KeyBytes,
    pub(crate) position: Vec<u8>,
    pub(crate) namespace: String,
    pub(crate) is_running: bool,
}
