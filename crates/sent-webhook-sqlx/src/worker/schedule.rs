//! Keeps a worker's slots full.

use std::{collections::HashMap, pin::pin, sync::Arc};

use tokio::{
    task::{self, JoinError, JoinSet},
    time::{Instant, sleep},
};

use super::{Worker, attempt, lease};
use crate::{Error, JobId, JobState};

pub(super) struct Schedule<'a> {
    worker: &'a Arc<Worker>,
    running: JoinSet<()>,
    /// An outage can lapse the leases of these too, but they are alive, and not to be taken over.
    held: HashMap<task::Id, JobId>,
    /// The one running job that was taken over from a lapsed lease. One of those may be what
    /// killed the last process, and if they ran together, it would take the rest to their deaths.
    recovered: Option<task::Id>,
    next_recovery: Instant,
    attempts: u64,
}

impl<'a> Schedule<'a> {
    pub(super) fn new(worker: &'a Arc<Worker>) -> Self {
        Self {
            worker,
            running: JoinSet::new(),
            held: HashMap::new(),
            recovered: None,
            next_recovery: Instant::now(),
            attempts: 0,
        }
    }

    pub(super) async fn run(mut self, stop: impl Future) {
        let mut stop = pin!(stop);
        let mut arrivals = self.worker.inbox.arrivals.subscribe();
        arrivals.mark_changed();
        let mut healthy = true;
        loop {
            let room = self.room() > 0;
            tokio::select! {
                biased;
                _ = &mut stop => break,
                Some(ended) = self.running.join_next_with_id() => self.note(ended),
                _ = arrivals.changed(), if room && healthy => {}
                () = sleep(self.worker.poll_interval), if room => {}
            }
            // Never raced with `stop`: a claim that is dropped costs its jobs an attempt.
            let filled = self.fill().await;
            healthy = filled
                .inspect_err(|error| tracing::warn!(%error, "the worker failed to claim jobs"))
                .is_ok();
        }
        self.finish().await;
    }

    pub(super) async fn drain(mut self) -> Result<u64, Error> {
        loop {
            if let Err(error) = self.fill().await {
                self.finish().await;
                return Err(error);
            }
            match self.running.join_next_with_id().await {
                Some(ended) => self.note(ended),
                None => return Ok(self.attempts),
            }
        }
    }

    async fn finish(mut self) {
        while self.running.join_next().await.is_some() {}
    }

    fn room(&self) -> usize {
        self.worker.concurrency - self.running.len()
    }

    fn note(&mut self, ended: Result<(task::Id, ()), JoinError>) {
        let id = ended.map_or_else(|error| error.id(), |(id, ())| id);
        self.held.remove(&id);
        self.recovered.take_if(|recovered| *recovered == id);
    }

    async fn fill(&mut self) -> Result<(), Error> {
        while let Some(ended) = self.running.try_join_next_with_id() {
            self.note(ended);
        }
        // Lapsed leases are rare, so a busy worker looks for them only once in each interval.
        let due = self.running.is_empty() || self.next_recovery <= Instant::now();
        if due && self.recovered.is_none() && self.room() > 0 {
            lease::bury(self.worker, self.held.values()).await?;
            self.recovered = self.start(JobState::Running, 1).await?;
            if self.recovered.is_none() {
                self.next_recovery = Instant::now() + self.worker.poll_interval;
            }
        }
        if self.room() > 0 {
            self.start(JobState::Pending, self.room()).await?;
        }
        Ok(())
    }

    /// Starts up to `most` jobs that are due in `state`, and returns the last one's task.
    async fn start(&mut self, state: JobState, most: usize) -> Result<Option<task::Id>, Error> {
        let mut last = None;
        for (entry, lease) in lease::claim(self.worker, state, most, self.held.values()).await? {
            let attempt = attempt::run(Arc::clone(self.worker), entry, lease);
            let task = self.running.spawn(attempt).id();
            self.held.insert(task, lease.id);
            last = Some(task);
            self.attempts += 1;
        }
        Ok(last)
    }
}
