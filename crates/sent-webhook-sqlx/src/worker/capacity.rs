//! How many jobs a worker may run and hold. It holds fewer while its jobs are slow.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::{FutureExt, future::maybe_done};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    task::unconstrained,
};

use crate::mutex::lock;

/// A job that has been held for this long without starting goes back, for another worker to take.
pub(super) const MAX_WAIT: Duration = Duration::from_secs(1);

/// Smaller batches would cost more in commits than overlapping them gains.
const MIN_HALF: usize = 32;

/// The right to run a handler.
pub(super) type Slot = OwnedSemaphorePermit;

pub(super) struct Capacity {
    concurrency: usize,
    prefetch: usize,
    slots: Arc<Semaphore>,
    /// A moving average of the handlers' times.
    job_time: Mutex<Duration>,
}

impl Capacity {
    pub(super) fn new(concurrency: usize, prefetch: usize) -> Self {
        let concurrency = concurrency.min(Semaphore::MAX_PERMITS);
        Self {
            concurrency,
            prefetch,
            slots: Arc::new(Semaphore::new(concurrency)),
            job_time: Mutex::default(),
        }
    }

    /// How many jobs it may hold beyond those that can run: as many as would start in half of `MAX_WAIT`.
    pub(super) fn ahead(&self) -> usize {
        let jobs_for_each_slot = (MAX_WAIT / 2).div_duration_f64(*lock(&self.job_time));
        self.prefetch
            .min((jobs_for_each_slot * self.concurrency as f64) as usize)
    }

    /// How many jobs it may hold in all.
    pub(super) fn total(&self) -> usize {
        self.concurrency + self.ahead()
    }

    /// The size of a batch that leaves room for another one beside it.
    pub(super) fn half(&self) -> usize {
        (self.total() / 2).max(MIN_HALF)
    }

    pub(super) fn running(&self) -> usize {
        self.concurrency - self.slots.available_permits()
    }

    /// Joins the queue for a slot now, and not when the future is first polled. So jobs start in
    /// the order of these calls, whatever order their tasks run in.
    pub(super) fn queue_for_slot(&self) -> impl Future<Output = Option<Slot>> + use<> {
        let mut slot = Box::pin(maybe_done(Arc::clone(&self.slots).acquire_owned()));
        unconstrained(slot.as_mut()).now_or_never();
        async move {
            slot.as_mut().await;
            slot.as_mut().take_output()?.ok()
        }
    }

    pub(super) fn note_job(&self, time: Duration) {
        let mut average = lock(&self.job_time);
        *average = *average - *average / 8 + time / 8;
    }

    /// The jobs that are running have yet to show how slow they are. Until some quick ones have
    /// ended, nothing is claimed ahead.
    pub(super) fn note_long_wait(&self) {
        let slots = self.concurrency.try_into().unwrap_or(u32::MAX);
        let mut average = lock(&self.job_time);
        *average = (*average).max(MAX_WAIT * slots);
    }
}
