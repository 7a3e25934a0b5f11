//! Gives each claimed job a task, and chains those of one turn.

use std::{panic::resume_unwind, sync::Arc};

use futures_util::FutureExt;
use tokio::{
    sync::oneshot,
    task::{JoinError, JoinSet},
};
use tracing::Instrument;

use super::{
    batch::Batch,
    capacity::Slot,
    held::{HeldJob, Ready},
    record::Recorder,
    shared::Shared,
    task::{JobTask, Permission},
};
use crate::{JobId, backend::Lease};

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
            let mut rows = turn.jobs.into_iter();
            while let Some(row) = rows.next() {
                let lease = Lease {
                    id: row.id,
                    token: batch.token,
                };
                let job = HeldJob::new(lease, row.queue, expires);
                let ready = |next| Ready {
                    hold: self.shared.held.hold(job, next),
                    contents: row.contents,
                };
                if rows.len() == 0 {
                    self.spawn(ready(None), permission, turn.successors);
                    break;
                }
                let (next, passed_on) = oneshot::channel();
                self.spawn(ready(Some(next)), permission, Vec::new());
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

    fn spawn(&mut self, job: Ready, permission: Permission, successors: Vec<JobId>) {
        let task = JobTask::new(Arc::clone(&self.shared), self.recorder.clone(), successors);
        self.tasks
            .spawn(task.run(job, permission).in_current_span());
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
