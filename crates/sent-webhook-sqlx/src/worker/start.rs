//! Gives each claimed job a task, which waits until the job may start and then runs its handler.

use std::{
    panic::resume_unwind,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::{
    sync::oneshot,
    task::{JoinError, JoinSet},
    time::{Instant, sleep},
};
use tracing::Instrument;

use super::{
    attempt::Attempt,
    capacity::{MAX_WAIT, Slot},
    claim::Batch,
    handler,
    held::{HeldJob, Hold},
    record::{Ran, Recorder},
    shared::{Shared, Stage},
    token,
};
use crate::{
    Entry, Error, JobState,
    backend::{ClaimedRow, EntryRow, Lease, Transition},
    executor::Operation,
};

/// Ends when a job may start. It gives no slot if an earlier job of its contact has to wait.
type Permission = BoxFuture<'static, Option<Slot>>;

pub(super) struct Starter {
    shared: Arc<Shared>,
    recorder: Recorder,
    tasks: JoinSet<()>,
}

impl Starter {
    pub(super) fn new(shared: Arc<Shared>, recorder: Recorder) -> Self {
        let tasks = JoinSet::new();
        Self {
            shared,
            recorder,
            tasks,
        }
    }

    pub(super) fn start(&mut self, batch: Batch) {
        self.start_in(None, batch);
    }

    /// The first job gets `slot`, if there is one.
    pub(super) fn start_in(&mut self, mut slot: Option<Slot>, batch: Batch) {
        let expires = batch.asked_at + self.shared.worker.lease;
        for turn in batch.turns {
            let mut permission = match slot.take() {
                Some(slot) => std::future::ready(Some(slot)).boxed(),
                None => self.shared.capacity.queue_for_slot().boxed(),
            };
            let mut rows = turn.into_iter();
            while let Some(row) = rows.next() {
                let lease = Lease {
                    id: row.id,
                    token: batch.token,
                };
                let job = HeldJob::new(lease, row.queue, expires);
                if rows.len() == 0 {
                    self.spawn(self.shared.held.hold(job, None), row, permission);
                    break;
                }
                let (next, passed_on) = oneshot::channel();
                self.spawn(self.shared.held.hold(job, Some(next)), row, permission);
                permission = self.after(passed_on);
            }
        }
    }

    fn after(&self, passed_on: oneshot::Receiver<()>) -> Permission {
        let shared = Arc::clone(&self.shared);
        Box::pin(async move {
            passed_on.await.ok()?;
            shared.capacity.queue_for_slot().await
        })
    }

    fn spawn(&mut self, hold: Hold, row: ClaimedRow, permission: Permission) {
        let task = JobTask {
            shared: Arc::clone(&self.shared),
            recorder: self.recorder.clone(),
            hold,
        };
        self.tasks
            .spawn(task.run(row.contents, permission).in_current_span());
    }

    pub(super) fn forget_ended(&mut self) {
        while let Some(ended) = self.tasks.try_join_next() {
            pass_on_panic(ended);
        }
    }

    pub(super) async fn wait_for_all(&mut self) {
        while let Some(ended) = self.tasks.join_next().await {
            pass_on_panic(ended);
        }
    }
}

/// A handler's own panic has been caught, so this one is the worker's.
fn pass_on_panic(ended: Result<(), JoinError>) {
    if let Err(Ok(panic)) = ended.map_err(JoinError::try_into_panic) {
        resume_unwind(panic);
    }
}

struct JobTask {
    shared: Arc<Shared>,
    recorder: Recorder,
    hold: Hold,
}

impl JobTask {
    async fn run(self, contents: Option<EntryRow>, permission: Permission) {
        let Some(slot) = self.wait_for(permission).await else {
            return self.recorder.record(self.hold, Transition::Release, None);
        };
        let entry = match self.entry(contents).await {
            Ok(entry) => entry,
            Err(transition) => return self.recorder.record(self.hold, transition, None),
        };

        let Self {
            shared,
            recorder,
            hold,
        } = self;
        shared.attempts_started.fetch_add(1, Relaxed);
        let attempt = Arc::new(Attempt::new(Arc::clone(&hold.job), entry));
        let started = Instant::now();
        let handled = handler::run(&shared.worker, &attempt, shared.reaches(Stage::Cancelled));
        let transition = handled.instrument(attempt.span.clone()).await;
        let duration = started.elapsed();
        shared.capacity.note_job(duration);
        drop(slot);

        let ran = Ran { attempt, duration };
        if let Some(transition) = transition {
            recorder.record(hold, transition, Some(ran));
        } else {
            ran.report(&shared.worker, Some(&Transition::Complete));
            hold.pass_on();
        }
    }

    /// Gives `None` if the job is to be handed back.
    async fn wait_for(&self, permission: Permission) -> Option<Slot> {
        let job = &self.hold.job;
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
    async fn entry(&self, contents: Option<EntryRow>) -> Result<Entry, Transition> {
        match self.read_entry(contents).await {
            Ok(Some(entry)) => Ok(entry),
            Ok(None) => Err(Transition::Release),
            Err(error) => {
                tracing::warn!(%error, job = self.hold.job.lease.id.0, "the worker failed to read a job");
                Err(Transition::Postpone {
                    delay: MAX_WAIT,
                    error: error.to_string().into(),
                })
            }
        }
    }

    async fn read_entry(&self, contents: Option<EntryRow>) -> Result<Option<Entry>, Error> {
        let Lease { id, token } = self.hold.job.lease;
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
            self.hold.job.lead(ids);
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
