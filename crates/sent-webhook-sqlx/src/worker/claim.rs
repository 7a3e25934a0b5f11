//! Leases jobs, and hands back any that were leased without its knowing.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use tokio::time::Instant;

use super::{
    Ordering,
    batch::{Batch, LeasedTurn, MAX_WAITING_BODY_BYTES},
    order::{self, Ahead, Plan},
    shared::Shared,
    token,
};
use crate::{
    Error, ErrorKind,
    backend::{Change, Claim, ClaimedRow, Expired, Fault, LeaseEnd, Transition},
    executor::Operation,
    time::share_the_lock,
};

const MAX_BATCH_SIZE: usize = 1000;
/// While many contacts wait, one ordered claim in this many queues those that have become free.
const CLAIMS_FOR_EACH_CHOICE: usize = 16;
/// The front of the queue of live jobs.
const FRONT: i64 = 0;

/// A worker has one, so its claims take turns.
pub(super) struct Claimer {
    shared: Arc<Shared>,
    /// The tokens of claims whose answers never came. Their jobs may be leased, and never started.
    unconfirmed: Vec<i64>,
    /// Until they are vacuumed, PostgreSQL's index keeps the entries of claimed jobs. A busy
    /// worker starts behind them, and goes back to the front once in each poll interval.
    from: i64,
    last_at_front: Instant,
    /// Shrinks when claims time out, in case their bodies are too much to read in time.
    max_batch_size: usize,
    /// How many ordered claims in a row have found as many contacts waiting as they could take.
    long_queues: usize,
}

impl Claimer {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            unconfirmed: Vec::new(),
            from: FRONT,
            last_at_front: Instant::now(),
            max_batch_size: MAX_BATCH_SIZE,
            long_queues: 0,
        }
    }

    /// Claims as many jobs as the worker has room for, or fewer.
    pub(super) async fn claim(&mut self) -> Result<Batch, Error> {
        let shared = Arc::clone(&self.shared);
        shared.install().await?;
        self.release_unconfirmed().await?;

        let is_ahead = shared.capacity.ahead() > 0;
        let is_ordered = shared.worker.ordering == Ordering::ByContact;
        let mut limit = shared.room().min(self.max_batch_size);
        // In halves, so that one half is being worked and recorded while the other is being
        // claimed. An ordered claim takes too many statements for that to pay on a few jobs.
        if is_ahead || !is_ordered {
            limit = limit.min(shared.capacity.half());
        }
        let claim = Claim {
            scope: &shared.worker.inbox.scope,
            token: if is_ahead {
                token::for_claiming_ahead()
            } else {
                token::for_starting()
            },
            lease: shared.worker.lease,
            limit,
            // An ordered claim must not send much while it holds its lock.
            max_body_bytes: if is_ahead || is_ordered {
                MAX_WAITING_BODY_BYTES
            } else {
                i64::MAX
            },
        };
        let mut batch = Batch {
            turns: Vec::new(),
            token: claim.token,
            asked_at: Instant::now(),
            has_more: true,
        };
        if limit == 0 {
            return Ok(batch);
        }
        if is_ordered {
            self.claim_in_order(&claim, &mut batch).await?;
        } else {
            self.claim_oldest(&claim, &mut batch).await?;
        }
        self.max_batch_size = (self.max_batch_size * 2).min(MAX_BATCH_SIZE);
        Ok(batch)
    }

    async fn claim_oldest(&mut self, claim: &Claim<'_>, batch: &mut Batch) -> Result<(), Error> {
        let shared = Arc::clone(&self.shared);
        if self.from == FRONT || self.last_at_front.elapsed() >= shared.worker.poll_interval {
            self.from = FRONT;
            self.last_at_front = Instant::now();
        }
        let from = self.from;
        let request = shared
            .executor()
            .run(Operation::CLAIM, move |db| Box::pin(db.claim(claim, from)));
        let mut claimed = self.confirmed(claim.token, request).await?;

        self.from = claimed.next_from;
        batch.has_more = claimed.rows.len() == claim.limit || from != FRONT;
        claimed.rows.sort_unstable_by_key(|row| row.id);
        batch.turns = claimed.rows.into_iter().map(LeasedTurn::of_one).collect();
        Ok(())
    }

    async fn claim_in_order(&mut self, claim: &Claim<'_>, batch: &mut Batch) -> Result<(), Error> {
        let shared = Arc::clone(&self.shared);
        let ahead = token::is_ahead(claim.token).then(|| Ahead {
            capacity: shared.capacity.total(),
            concurrency: shared.worker.concurrency,
            turns_held: shared.held.count().turns,
            // Only a claim can gather a burst, and only the worker's own commit can lease a successor.
            uses_successors: shared.worker.bursts.is_none()
                && !shared.latest_job_committed.load(Relaxed),
        });
        let plan = Plan {
            ahead,
            bursts: shared.worker.bursts.as_ref(),
            batch_size: self.max_batch_size,
            expects_long_queue: !self.long_queues.is_multiple_of(CLAIMS_FOR_EACH_CHOICE),
        };
        let request = shared.executor().run(Operation::ORDERED_CLAIM, move |db| {
            Box::pin(order::claim(db, claim, plan))
        });
        let Some(claimed) = self.confirmed(claim.token, request).await? else {
            shared.executor().give_way_briefly(batch.asked_at).await;
            return Ok(());
        };
        self.long_queues = if claimed.found_long_queue {
            self.long_queues.wrapping_add(1)
        } else {
            0
        };
        for wait in claimed.waits {
            shared.held.look_again_after(wait);
        }
        if claimed.has_more && claimed.turns.is_empty() {
            share_the_lock(batch.asked_at).await;
        }
        batch.turns = claimed.turns;
        batch.has_more = claimed.has_more;
        Ok(())
    }

    /// Leases a job whose lease has expired, for an attempt with this number. Gives `None` if
    /// another worker was first.
    pub(super) async fn take_over(
        &mut self,
        job: &Expired,
        attempts: i64,
        error: &str,
    ) -> Result<Option<Batch>, Error> {
        let shared = Arc::clone(&self.shared);
        self.release_unconfirmed().await?;
        let token = token::for_starting();
        let takeover = LeaseEnd::TakeOver {
            token,
            lease: shared.worker.lease,
            attempts,
        };
        let asked_at = Instant::now();
        let request = shared.executor().run(Operation::CLAIM, move |db| {
            Box::pin(db.end_lease(job, takeover, error))
        });
        if !self.confirmed(token, request).await? {
            return Ok(None);
        }
        let row = ClaimedRow {
            id: job.lease.id,
            queue: job.queue,
            contents: None,
        };
        Ok(Some(Batch {
            turns: vec![LeasedTurn::of_one(row)],
            token,
            asked_at,
            has_more: false,
        }))
    }

    /// Awaits a request that leases jobs. Its token counts as unconfirmed until an answer comes, so
    /// also if this is dropped midway.
    async fn confirmed<T>(
        &mut self,
        token: i64,
        request: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        self.unconfirmed.push(token);
        let answer = request.await;
        match &answer {
            Err(error) if error.kind() == ErrorKind::TimedOut => {
                self.max_batch_size = (self.max_batch_size.min(self.shared.room()) / 2).max(1);
            }
            Err(error) if error.fault() == Fault::Unavailable => {}
            _ => {
                self.unconfirmed.pop();
            }
        }
        answer
    }

    /// Hands back, with their attempts, the jobs that were leased to us without our knowing.
    pub(super) async fn release_unconfirmed(&mut self) -> Result<(), Error> {
        if self.unconfirmed.is_empty() {
            return Ok(());
        }
        let executor = self.shared.executor();
        let leased = executor.run(Operation::JOBS_READ, |db| {
            Box::pin(db.leased(&self.unconfirmed))
        });
        let mut changes = Vec::new();
        for row in leased.await? {
            changes.push(Change {
                lease: row.lease,
                queue: row.queue,
                transition: Transition::Release,
            });
        }
        executor
            .run(Operation::JOBS, |db| Box::pin(db.apply(&changes)))
            .await?;
        self.unconfirmed.clear();
        self.from = FRONT;
        Ok(())
    }
}
