//! Waits until a job may start, and runs its handler. Then it does the same for each of its successors.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    vec,
};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::time::{Instant, sleep};
use tracing::Instrument;

use super::{
    attempt::Attempt,
    capacity::{MAX_WAIT, Slot},
    handler,
    held::{HeldJob, Ready},
    record::{Ran, Recorder},
    shared::{Shared, Stage},
    token,
};
use crate::{
    Entry, Error, JobId, JobState,
    backend::{EntryRow, Lease, Transition},
    executor::Operation,
};

/// Ends when a job may start. It gives no slot if an earlier job of its contact has to wait.
pub(super) type Permission = BoxFuture<'static, Option<Slot>>;

pub(super) struct JobTask {
    shared: Arc<Shared>,
    recorder: Recorder,
    successors: vec::IntoIter<JobId>,
    /// No successor is leased after this, so that slow jobs do not keep other contacts waiting.
    turn_ends: Instant,
}

impl JobTask {
    pub(super) fn new(shared: Arc<Shared>, recorder: Recorder, successors: Vec<JobId>) -> Self {
        Self {
            shared,
            recorder,
            successors: successors.into_iter(),
            turn_ends: Instant::now() + MAX_WAIT,
        }
    }

    pub(super) async fn run(mut self, mut job: Ready, mut permission: Permission) {
        while let Some(successor) = self.run_one(job, permission).await {
            job = successor;
            permission = self.shared.capacity.queue_for_slot().boxed();
        }
    }

    /// Gives the job's successor, if that has been leased.
    async fn run_one(&mut self, job: Ready, permission: Permission) -> Option<Ready> {
        let Ready { hold, contents } = job;
        let Some(slot) = self.wait_for(&hold.job, permission).await else {
            self.recorder.record(hold, Transition::Release, None);
            return None;
        };
        let entry = match self.entry(&hold.job, contents).await {
            Ok(entry) => entry,
            Err(transition) => {
                self.recorder.record(hold, transition, None);
                return None;
            }
        };

        let shared = &self.shared;
        shared.attempts_started.fetch_add(1, Relaxed);
        let attempt = Arc::new(Attempt::new(Arc::clone(&hold.job), entry));
        let started = Instant::now();
        let handled = handler::run(&shared.worker, &attempt, shared.reaches(Stage::Cancelled));
        let transition = handled.instrument(attempt.span.clone()).await;
        let duration = started.elapsed();
        shared.capacity.note_job(duration);
        shared
            .latest_job_committed
            .store(transition.is_none(), Relaxed);
        drop(slot);

        let ran = Ran { attempt, duration };
        let Some(transition) = transition else {
            ran.report(&shared.worker, Some(&Transition::Complete));
            hold.pass_on();
            return None;
        };
        let Some(successor) = self.successor_after(&transition) else {
            self.recorder.record(hold, transition, Some(ran));
            return None;
        };
        hold.job.precede(successor);
        self.recorder.record(hold, transition, Some(ran)).await.ok()
    }

    /// Gives `None` if the turn ends here.
    fn successor_after(&mut self, transition: &Transition) -> Option<JobId> {
        let successor = self.successors.next()?;
        let goes_on = transition.state() == JobState::Done
            && Instant::now() < self.turn_ends
            && !self.shared.is_stopping();
        goes_on.then_some(successor)
    }

    /// Gives `None` if the job is to be handed back.
    async fn wait_for(&self, job: &HeldJob, permission: Permission) -> Option<Slot> {
        if !token::is_ahead(job.lease.token) {
            return permission.await;
        }
        let slot = tokio::select! {
            biased;
            () = self.shared.reaches(Stage::Stopping) => None,
            slot = permission => slot,
            () = sleep(MAX_WAIT) => {
                self.shared.capacity.note_long_wait();
                None
            }
        };
        // After a freeze, an outage or a claim that took longer than the lease, another worker may have the job.
        if job.expires().is_none_or(|at| at <= Instant::now()) {
            self.shared.capacity.note_long_wait();
            return None;
        }
        slot
    }

    /// The job's row, with the rest of its burst. Otherwise it gives the change that hands the job back.
    async fn entry(&self, job: &HeldJob, contents: Option<EntryRow>) -> Result<Entry, Transition> {
        match self.read_entry(job, contents).await {
            Ok(Some(entry)) => Ok(entry),
            Ok(None) => Err(Transition::Release),
            Err(error) => {
                tracing::warn!(%error, job = job.lease.id.0, "the worker failed to read a job");
                Err(Transition::Postpone {
                    delay: MAX_WAIT,
                    error: error.to_string().into(),
                })
            }
        }
    }

    async fn read_entry(
        &self,
        job: &HeldJob,
        contents: Option<EntryRow>,
    ) -> Result<Option<Entry>, Error> {
        let Lease { id, token } = job.lease;
        // An outcome that has waited for its slot is read again, since its contact may have been erased.
        let may_be_stale = |entry: &Entry| token::is_ahead(token) && entry.outcome().is_some();
        let entry = match contents.map(Entry::new) {
            Some(entry) if !may_be_stale(&entry) => Some(entry),
            _ => self.read_rows(&[id.0]).await?.pop().map(Entry::new),
        };
        let Some(mut entry) = entry.filter(|entry| entry.state() == JobState::Running) else {
            return Ok(None);
        };
        if let Some(bursts) = &self.shared.worker.bursts
            && entry.event().is_ok_and(&bursts.takes)
        {
            let ids = self
                .shared
                .executor()
                .run(Operation::JOBS_READ, move |db| Box::pin(db.followers(id)));
            let ids = ids.await?;
            let mut rows = self.read_rows(&ids).await?;
            rows.sort_by_key(|row| ids.iter().position(|&id| id == row.id.0));
            entry.followers = rows.into_iter().map(Entry::new).collect();
            job.lead(ids);
        }
        Ok(Some(entry))
    }

    async fn read_rows(&self, ids: &[i64]) -> Result<Vec<EntryRow>, Error> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let executor = self.shared.executor();
        executor
            .run(Operation::JOBS_READ, |db| Box::pin(db.entries(ids)))
            .await
    }
}
