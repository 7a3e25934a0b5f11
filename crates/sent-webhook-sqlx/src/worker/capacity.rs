//! How many jobs a worker may run and hold. It holds fewer while its jobs are slow.

use std::time::Duration;

use super::claim::Sharing;

/// A job that has been held for this long without starting goes back, for another worker to take.
pub(super) const MAX_WAIT: Duration = Duration::from_secs(1);

/// Smaller batches cost more in commits than writing two side by side gains.
pub(super) const MIN_BATCH: usize = 32;
const MAX_BATCH: usize = 1000;

pub(super) struct Capacity {
    pub(super) concurrency: usize,
    prefetch: usize,
    /// A moving average of the handlers' times.
    job_time: Duration,
    /// It shrinks when claims time out, in case they are too large to end in time.
    max_batch: usize,
}

impl Capacity {
    pub(super) fn new(concurrency: usize, prefetch: usize) -> Self {
        Self {
            concurrency,
            prefetch,
            job_time: Duration::ZERO,
            max_batch: MAX_BATCH,
        }
    }

    /// How many jobs it may hold beyond those that can run: as many as would start in half of `MAX_WAIT`.
    pub(super) fn ahead(&self) -> usize {
        let jobs_for_each_slot = (MAX_WAIT / 2).div_duration_f64(self.job_time);
        self.prefetch
            .min((jobs_for_each_slot * self.concurrency as f64) as usize)
    }

    /// How many jobs it may hold in all.
    pub(super) fn total(&self) -> usize {
        self.concurrency.saturating_add(self.ahead())
    }

    /// The size of a batch that leaves room for another one beside it.
    pub(super) fn batch(&self) -> usize {
        self.total().div_ceil(2).max(MIN_BATCH).min(self.max_batch)
    }

    pub(super) fn sharing(&self, turns_held: usize) -> Sharing {
        Sharing {
            // With nothing held ahead, each turn has one job.
            capacity: if self.ahead() > 0 { self.total() } else { 0 },
            turns_held,
        }
    }

    pub(super) fn note_job(&mut self, time: Duration) {
        self.job_time = self.job_time - self.job_time / 8 + time / 8;
    }

    /// The jobs that are running have yet to show how slow they are. Until some quick ones have
    /// ended, nothing is claimed ahead.
    pub(super) fn note_long_wait(&mut self) {
        let slots = self.concurrency.try_into().unwrap_or(u32::MAX);
        self.job_time = self.job_time.max(MAX_WAIT * slots);
    }

    pub(super) fn note_claim(&mut self, has_timed_out: bool) {
        let size = if has_timed_out {
            self.batch() / 2
        } else {
            self.max_batch * 2
        };
        self.max_batch = size.clamp(1, MAX_BATCH);
    }
}
