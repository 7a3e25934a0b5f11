//! What a running worker's loops and its jobs' tasks share.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64},
};

use tokio::sync::{OnceCell, watch};

use super::{Worker, capacity::Capacity, held::HeldJobs};
use crate::{Error, executor::Executor};

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Stage {
    Working,
    /// It claims nothing more, and hands back the jobs that have not started.
    Stopping,
    /// It hands back the running ones too.
    Cancelled,
}

pub(super) struct Shared {
    pub(super) worker: Worker,
    pub(super) capacity: Capacity,
    pub(super) held: Arc<HeldJobs>,
    pub(super) attempts_started: AtomicU64,
    /// Whether the last handler to end had called [`Job::commit`](crate::Job::commit). It stands
    /// for what the next ones will do.
    pub(super) latest_job_committed: AtomicBool,
    stage: watch::Sender<Stage>,
    installed: OnceCell<()>,
}

impl Shared {
    pub(super) fn new(worker: Worker) -> Self {
        Self {
            capacity: Capacity::new(worker.concurrency, worker.prefetch),
            worker,
            held: Arc::default(),
            attempts_started: AtomicU64::new(0),
            latest_job_committed: AtomicBool::new(false),
            stage: watch::Sender::new(Stage::Working),
            installed: OnceCell::new(),
        }
    }

    pub(super) fn executor(&self) -> &Executor {
        &self.worker.inbox.executor
    }

    /// Creates the worker's tables, unless an earlier call has.
    pub(super) async fn install(&self) -> Result<(), Error> {
        self.installed
            .get_or_try_init(|| self.worker.install())
            .await?;
        Ok(())
    }

    /// How many more jobs it may claim.
    pub(super) fn room(&self) -> usize {
        self.capacity.total().saturating_sub(self.held.count().jobs)
    }

    pub(super) async fn wait_for_room(&self) {
        self.held
            .wait_for(|held| held < self.capacity.total())
            .await;
    }

    pub(super) fn advance_to(&self, stage: Stage) {
        if *self.stage.borrow() < stage {
            self.stage.send_replace(stage);
        }
    }

    pub(super) fn is_stopping(&self) -> bool {
        *self.stage.borrow() >= Stage::Stopping
    }

    pub(super) async fn reaches(&self, stage: Stage) {
        self.stage
            .subscribe()
            .wait_for(|&now| now >= stage)
            .await
            .ok();
    }

    /// Gives `None`, and drops the work, once the worker is stopping.
    pub(super) async fn unless_stopping<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.reaches(Stage::Stopping) => None,
            value = work => Some(value),
        }
    }
}
