//! The jobs that a worker has claimed and not yet recorded.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use tokio::{
    sync::{Notify, oneshot, watch},
    time::{Instant, sleep, timeout_at},
};

use crate::{
    JobId,
    backend::{Change, ClaimedRow, EntryRow, Lease, Queue, Transition},
    mutex::lock,
};

/// One job's lease, as far as this worker knows.
pub(super) struct HeldJob {
    pub(super) lease: Lease,
    pub(super) queue: Queue,
    /// The other texts of its burst, which end with it.
    followers: OnceLock<Vec<i64>>,
    /// The job to lease with the commit that completes this one.
    successor: OnceLock<JobId>,
    /// The earliest that the lease can expire, or `None` once the row is known to be another's.
    expires: watch::Sender<Option<Instant>>,
}

impl HeldJob {
    pub(super) fn new(lease: Lease, queue: Queue, expires: Instant) -> Self {
        let expires = watch::Sender::new(Some(expires));
        Self {
            lease,
            queue,
            followers: OnceLock::new(),
            successor: OnceLock::new(),
            expires,
        }
    }

    pub(super) fn lead(&self, followers: Vec<i64>) {
        self.followers.set(followers).ok();
    }

    pub(super) fn followers(&self) -> &[i64] {
        self.followers.get().map_or(&[], Vec::as_slice)
    }

    pub(super) fn precede(&self, successor: JobId) {
        self.successor.set(successor).ok();
    }

    pub(super) fn successor(&self) -> Option<JobId> {
        self.successor.get().copied()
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

    pub(super) fn change(&self, transition: Transition) -> Change {
        Change {
            lease: self.lease,
            queue: self.queue,
            transition,
        }
    }
}

/// A job is held until its result is in the database, so a crash repeats no more jobs than this has.
#[derive(Default)]
pub(super) struct HeldJobs {
    /// The latest lease on each job.
    by_id: Mutex<HashMap<JobId, Arc<HeldJob>>>,
    count: watch::Sender<Count>,
    /// A job has ended, and this worker has no later one of its contact to go on with.
    pub(super) turn_ended: Notify,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Count {
    pub(super) jobs: usize,
    /// Those of the jobs that are the last of their turns.
    pub(super) turns: usize,
}

impl HeldJobs {
    /// `next` starts the following job of the same turn.
    pub(super) fn hold(self: &Arc<Self>, job: HeldJob, next: Option<oneshot::Sender<()>>) -> Hold {
        let job = self.remember(job);
        let is_last = next.is_none();
        self.count.send_modify(|count| {
            count.jobs += 1;
            count.turns += usize::from(is_last);
        });
        Hold {
            all: Arc::clone(self),
            job,
            next,
            is_last,
            has_passed_on: false,
        }
    }

    fn remember(&self, job: HeldJob) -> Arc<HeldJob> {
        let job = Arc::new(job);
        // Someone has made the job due again while we held it.
        if let Some(earlier) = lock(&self.by_id).insert(job.lease.id, Arc::clone(&job)) {
            earlier.lose();
        }
        job
    }

    fn forget(&self, lease: Lease) {
        let mut by_id = lock(&self.by_id);
        if by_id
            .get(&lease.id)
            .is_some_and(|latest| latest.lease == lease)
        {
            by_id.remove(&lease.id);
        }
    }

    /// Has the worker claim when a burst's wait ends, and not only at its next poll.
    pub(super) fn look_again_after(self: &Arc<Self>, wait: Duration) {
        let held = Arc::downgrade(self);
        tokio::spawn(async move {
            sleep(wait).await;
            if let Some(held) = held.upgrade() {
                held.turn_ended.notify_one();
            }
        });
    }

    pub(super) fn count(&self) -> Count {
        *self.count.borrow()
    }

    /// Waits until `is_enough` accepts the number of jobs that are held.
    pub(super) async fn wait_for(&self, is_enough: impl Fn(usize) -> bool) {
        let mut count = self.count.subscribe();
        count.wait_for(|count| is_enough(count.jobs)).await.ok();
    }

    pub(super) fn contains(&self, id: JobId) -> bool {
        lock(&self.by_id).contains_key(&id)
    }

    pub(super) fn all(&self) -> Vec<Arc<HeldJob>> {
        lock(&self.by_id).values().cloned().collect()
    }
}

/// A job that is held, and has yet to start.
pub(super) struct Ready {
    pub(super) hold: Hold,
    /// `None` if its row has yet to be read.
    pub(super) contents: Option<EntryRow>,
}

/// Keeps a job among the held ones. Dropping it has the rest of its turn handed back.
pub(super) struct Hold {
    all: Arc<HeldJobs>,
    pub(super) job: Arc<HeldJob>,
    next: Option<oneshot::Sender<()>>,
    is_last: bool,
    has_passed_on: bool,
}

impl Hold {
    /// Lets the next job of the turn start. This one must be recorded as finished, or a crash
    /// could run it again behind that one.
    pub(super) fn pass_on(mut self) {
        self.has_passed_on = self.next.take().is_some_and(|next| next.send(()).is_ok());
    }

    /// Holds the job's successor in its place.
    pub(super) fn pass_to(mut self, successor: &ClaimedRow, expires: Instant) -> Self {
        let lease = Lease {
            id: successor.id,
            token: self.job.lease.token,
        };
        self.all.forget(self.job.lease);
        self.job = self
            .all
            .remember(HeldJob::new(lease, successor.queue, expires));
        self
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.all.forget(self.job.lease);
        self.all.count.send_modify(|count| {
            count.jobs -= 1;
            count.turns -= usize::from(self.is_last);
        });
        // The next job may have ended already.
        if !self.has_passed_on || self.all.count().jobs == 0 {
            self.all.turn_ended.notify_one();
        }
    }
}
