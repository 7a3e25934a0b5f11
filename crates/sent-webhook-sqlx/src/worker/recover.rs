//! Deals with the jobs whose leases have expired.
//!
//! It runs them one at a time, so that a job which crashes the process does not use up the others' attempts.

use std::sync::Arc;

use tokio::{
    sync::{Mutex, watch},
    time::{sleep, timeout},
};

use super::{Ordering, attempt, claim::Claimer, shared::Shared, start::Starter, token};
use crate::{
    Error, JobState,
    backend::{Access, Expired, LeaseEnd, Transition},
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
        while !shared.is_stopping() {
            let pause = match self.round().await {
                Ok(true) => continue,
                Ok(false) => shared.worker.poll_pause(),
                Err(error) => {
                    // The claims fail too, and say so.
                    tracing::debug!(%error, "the worker failed to recover expired leases");
                    shared.worker.error_pause()
                }
            };
            shared.unless_stopping(sleep(pause)).await;
        }
    }

    /// Ends when a round finds nothing after the claims have ended. Returns whether any round did something.
    pub(super) async fn until_idle(
        &mut self,
        mut claims_have_ended: watch::Receiver<bool>,
    ) -> Result<bool, Error> {
        let mut has_ended_any = false;
        loop {
            let is_last = *claims_have_ended.borrow_and_update();
            if self.round().await? {
                has_ended_any = true;
            } else if is_last {
                return Ok(has_ended_any);
            } else {
                timeout(self.shared.worker.poll_pause(), claims_have_ended.changed())
                    .await
                    .ok();
            }
        }
    }

    /// Goes once through the leases that have expired, and returns whether it ended any.
    async fn round(&mut self) -> Result<bool, Error> {
        let shared = self.shared;
        shared.install().await?;
        let scope = &shared.worker.inbox.scope;
        // Between claims, so that it needs no connection of its own.
        let claimer = self.claimer.lock().await;
        let expired = shared.executor().run(Operation::JOBS_READ, |db| {
            Box::pin(db.expired(scope, MAX_EXPIRED))
        });
        let expired = expired.await?;
        drop(claimer);

        let mut has_ended_any = false;
        for job in expired {
            // An outage can expire the leases of our own jobs too, but those are alive.
            if !shared.held.contains(job.lease.id) && !shared.is_stopping() {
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
            self.end_lease(job, LeaseEnd::HandBack).await
        } else {
            self.run_again(job, job.attempts).await
        }
    }

    /// Returns when its result is recorded, which the next job of its turn has to see.
    async fn run_again(&mut self, job: &Expired, attempts: i64) -> Result<bool, Error> {
        let shared = self.shared;
        // Other claims wait meanwhile. The slot comes first, so that the attempt starts at once.
        let make_room = async {
            let claimer = self.claimer.lock().await;
            shared.wait_for_room().await;
            (claimer, shared.capacity.queue_for_slot().await)
        };
        let Some((mut claimer, slot)) = shared.unless_stopping(make_room).await else {
            return Ok(false);
        };
        let Some(batch) = claimer.take_over(job, attempts, EXPIRED).await? else {
            return Ok(false);
        };
        self.starter.start_in(slot, batch);
        drop(claimer);

        let recorded = shared
            .held
            .wait_for(|_| !shared.held.contains(job.lease.id));
        shared.unless_stopping(recorded).await;
        self.starter.forget_ended();
        Ok(true)
    }

    /// Returns whether it did.
    async fn end_lease(&self, job: &Expired, ending: LeaseEnd) -> Result<bool, Error> {
        let has_bursts = self.shared.worker.bursts.is_some();
        let end =
            self.shared
                .executor()
                .run(Operation::JOBS.access(Access::Transaction), move |db| {
                    Box::pin(async move {
                        let has_ended = db.end_lease(job, ending, EXPIRED).await?;
                        if has_ended && has_bursts {
                            let followers = db.followers(job.lease.id).await?;
                            db.end_followers(job.lease.id, &followers).await?;
                        }
                        Ok(has_ended)
                    })
                });
        let has_ended = end.await?;
        self.shared.held.turn_ended.notify_one();
        Ok(has_ended)
    }

    /// For a job whose last attempt never reported back.
    async fn dead_letter(&self, job: &Expired) -> Result<bool, Error> {
        let worker = &self.shared.worker;
        if !self.end_lease(job, LeaseEnd::DeadLetter).await? {
            return Ok(false);
        }
        if let Some(entry) = worker.inbox.get(job.lease.id).await? {
            let dead = Transition::DeadLetter {
                error: EXPIRED.into(),
            };
            attempt::span(&entry).in_scope(|| worker.report(&entry, Some(&dead), None));
        }
        Ok(true)
    }
}
