//! Deals with the jobs whose leases have expired.
//!
//! It runs them one at a time, so that a job which crashes the process does not use up the others' attempts.

use std::sync::Arc;

use tokio::{sync::Mutex, time::sleep};

use super::{Ordering, attempt, claim::Claimer, shared::Shared, start::Starter, token};
use crate::{
    Error, JobState,
    backend::{Change, Expired, Transition},
    executor::Operation,
};

/// More than any claim takes, so the first job of a turn is among them.
const MAX_EXPIRED: i64 = 10_000;

const EXPIRED: &str = "the lease ended with no result: the worker died, or lost the database";

pub(super) struct Recovery<'a> {
    pub(super) shared: &'a Arc<Shared>,
    pub(super) claimer: &'a Mutex<Claimer>,
    pub(super) starter: &'a mut Starter,
}

impl Recovery<'_> {
    pub(super) async fn until_stopped(&mut self) {
        let shared = self.shared;
        let rounds = async {
            loop {
                match self.round().await {
                    Ok(true) => {}
                    Ok(false) => sleep(shared.worker.poll_pause()).await,
                    Err(error) => {
                        // The claims fail too, and say so.
                        tracing::debug!(%error, "the worker failed to recover expired leases");
                        sleep(shared.worker.error_pause()).await;
                    }
                }
            }
        };
        shared.unless_stopping(rounds).await;
    }

    /// Goes once through the leases that have expired, and returns whether it ended any.
    pub(super) async fn round(&mut self) -> Result<bool, Error> {
        let shared = self.shared;
        shared.install().await?;
        let scope = &shared.worker.inbox.scope;
        let expired = shared.executor().run(Operation::JOBS_READ, |db| {
            Box::pin(db.expired(scope, MAX_EXPIRED))
        });
        let mut has_ended_any = false;
        for job in expired.await? {
            // An outage can expire the leases of our own jobs too, but those are alive.
            if !shared.held.contains(job.lease.id) {
                has_ended_any |= self.recover(&job).await?;
            }
        }
        Ok(has_ended_any)
    }

    async fn recover(&mut self, job: &Expired) -> Result<bool, Error> {
        let worker = &self.shared.worker;
        if !token::is_ahead(job.lease.token) {
            if job.attempts >= i64::from(worker.max_attempts) {
                return self.dead_letter(job).await;
            }
            return self.run_again(job, job.attempts + 1).await;
        }

        // It may never have started, so it keeps its attempt, and its place in its turn.
        let mut earlier = Vec::new();
        if worker.ordering == Ordering::ByContact {
            let read = self.shared.executor().run(Operation::JOBS_READ, |db| {
                Box::pin(db.states_before(job.lease.id))
            });
            earlier = read.await?;
        }
        if earlier.contains(&JobState::Running) {
            Ok(false)
        } else if earlier.contains(&JobState::Pending) {
            self.hand_back(job).await
        } else {
            self.run_again(job, job.attempts).await
        }
    }

    /// Returns when the handler has ended.
    async fn run_again(&mut self, job: &Expired, attempts: i64) -> Result<bool, Error> {
        // Other claims wait meanwhile. The slot comes first, so that the attempt starts at once.
        let mut claimer = self.claimer.lock().await;
        self.shared.wait_for_room().await;
        let slot = self.shared.capacity.queue_for_slot().await;
        let Some(batch) = claimer.take_over(job, attempts, EXPIRED).await? else {
            return Ok(false);
        };
        self.starter.start_in(slot, batch);
        drop(claimer);

        self.starter.wait_for_all().await;
        // The next job of its turn has to see its result.
        let held = &self.shared.held;
        held.wait_for(|_| !held.contains(job.lease.id)).await;
        Ok(true)
    }

    async fn hand_back(&self, job: &Expired) -> Result<bool, Error> {
        let change = [Change {
            lease: job.lease,
            queue: job.queue,
            transition: Transition::Release,
        }];
        let released = self
            .shared
            .executor()
            .run(Operation::JOBS, |db| Box::pin(db.apply(&change)));
        let is_released = !released.await?.is_empty();
        self.shared.held.turn_ended.notify_one();
        Ok(is_released)
    }

    /// For a job whose last attempt never reported back.
    async fn dead_letter(&self, job: &Expired) -> Result<bool, Error> {
        let worker = &self.shared.worker;
        let end = self.shared.executor().run(Operation::JOBS, |db| {
            Box::pin(db.end_lease(job, None, EXPIRED))
        });
        if !end.await? {
            return Ok(false);
        }
        self.shared.held.turn_ended.notify_one();
        if let Some(entry) = worker.inbox.get(job.lease.id).await? {
            let dead = Transition::DeadLetter {
                error: EXPIRED.into(),
            };
            attempt::span(&entry).in_scope(|| worker.report(&entry, Some(&dead), None));
        }
        Ok(true)
    }
}
