//! Keeps a worker's slots full.

use std::{pin::pin, sync::Arc, time::Duration};

use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tracing::Instrument;

use super::{
    Ordering,
    attempt::{self, Attempt},
    handler, order,
    record::Ended,
    run::Run,
};
use crate::{
    Entry, Error, ErrorKind, JobId,
    backend::{Change, Due, EntryRow, Extension, Fault, Lease, Transition},
    executor::{Access, Operation},
    schema,
    time::share_the_lock,
};

const MAX_BATCH_SIZE: usize = 1000;
/// Smaller batches would cost more in commits than overlapping them gains.
const MIN_HALF: usize = 32;
/// How long a worker with a backlog waits for more slots to come free, to share a claim.
const LINGER: Duration = Duration::from_millis(3);
const ERROR_PAUSE: Duration = Duration::from_secs(1);
/// How long a stop waits for a claim that is under way, and then for its jobs to be handed back.
const STOP_PATIENCE: Duration = Duration::from_millis(750);
/// The front of the queue of live jobs.
const FRONT: i64 = 0;

const EXPIRED: &str = "the lease ended with no result: the worker died, or lost the database";

pub(super) struct Claimer {
    run: Arc<Run>,
    results: mpsc::UnboundedSender<Ended>,
    handlers: JoinSet<()>,
    /// The tokens of claims whose answers never came. Their jobs may be leased, and never started.
    unconfirmed: Vec<i64>,
    /// Jobs with expired leases run one at a time, so that a job that crashes the process does
    /// not use up the others' attempts.
    recovered: Option<JobId>,
    next_recovery: Instant,
    /// Until they are vacuumed, PostgreSQL's index keeps the entries of claimed jobs. A busy
    /// worker starts behind them, and goes back to the front once in each poll interval.
    from: i64,
    /// Shrinks when claims time out, in case their bodies are too much to read in time.
    max_batch_size: usize,
    /// Whether the order tables exist, and know of every job from before them.
    is_prepared: bool,
    /// Whether the last claim got all that it asked for.
    has_backlog: bool,
    pub(super) attempts_started: u64,
}

impl Claimer {
    pub(super) fn new(run: Arc<Run>, results: mpsc::UnboundedSender<Ended>) -> Self {
        Self {
            run,
            results,
            handlers: JoinSet::new(),
            unconfirmed: Vec::new(),
            recovered: None,
            next_recovery: Instant::now(),
            from: FRONT,
            max_batch_size: MAX_BATCH_SIZE,
            is_prepared: false,
            has_backlog: false,
            attempts_started: 0,
        }
    }

    pub(super) async fn claim_until(&mut self, stop: impl Future) {
        let run = Arc::clone(&self.run);
        let (mut stop, mut arrivals) = (pin!(stop), run.worker.inbox.arrivals.subscribe());
        let mut pause = Duration::ZERO;
        let mut healthy = true;
        loop {
            let has_room = self.room() > 0;
            tokio::select! {
                biased;
                _ = &mut stop => return,
                () = std::future::ready(()), if has_room && pause.is_zero() => {}
                () = run.attempts.slot_freed.notified(), if healthy => {}
                _ = arrivals.changed(), if has_room && healthy => {}
                () = sleep(pause), if has_room => {}
            }
            arrivals.mark_unchanged();
            let mut fill = pin!(self.fill());
            let filled = tokio::select! {
                biased;
                filled = &mut fill => filled,
                _ = &mut stop => return drop(timeout(STOP_PATIENCE, fill).await),
            };
            let poll_interval = run.worker.poll_interval.max(Duration::from_millis(1));
            (healthy, pause) = match filled {
                Ok(Queue::MayHaveMore) => (true, Duration::ZERO),
                Ok(Queue::Empty) => (true, poll_interval),
                Err(error) => {
                    tracing::warn!(%error, "the worker failed to claim jobs");
                    (false, poll_interval.min(ERROR_PAUSE))
                }
            };
        }
    }

    pub(super) async fn claim_until_idle(&mut self) -> Result<(), Error> {
        loop {
            let was_idle = self.run.attempts.slots_in_use() == 0;
            let (started, looks_for_expired) = (self.attempts_started, self.recovery_is_due());
            let queue = self.fill().await?;
            if queue == Queue::Empty && was_idle && self.attempts_started == started {
                if looks_for_expired {
                    return Ok(());
                }
                self.next_recovery = Instant::now();
            } else if self.room() == 0
                || (queue == Queue::Empty && self.run.attempts.slots_in_use() > 0)
            {
                self.run.attempts.slot_freed.notified().await;
            }
        }
    }

    /// Waits for the handlers that have started.
    pub(super) async fn finish(mut self) {
        timeout(STOP_PATIENCE, self.release_unconfirmed())
            .await
            .ok();
        while self.handlers.join_next().await.is_some() {}
    }

    fn room(&self) -> usize {
        (self.run.worker.concurrency).saturating_sub(self.run.attempts.slots_in_use())
    }

    fn recovery_is_due(&self) -> bool {
        self.next_recovery <= Instant::now()
    }

    /// An ordered claim costs more than a result does, so it also waits for the slots of handlers
    /// that have ended.
    fn should_linger(&mut self) -> bool {
        while self.handlers.try_join_next().is_some() {}
        let is_recording = self.run.attempts.slots_in_use() > self.handlers.len();
        self.room() * 2 < self.run.worker.concurrency
            || (is_recording && self.run.worker.ordering != Ordering::None)
    }

    async fn fill(&mut self) -> Result<Queue, Error> {
        while self.handlers.try_join_next().is_some() {}
        if self.has_backlog {
            let run = Arc::clone(&self.run);
            let worth_a_claim = async {
                while self.should_linger() {
                    run.attempts.slot_freed.notified().await;
                }
            };
            timeout(LINGER, worth_a_claim).await.ok();
        }
        self.release_unconfirmed().await?;
        self.recovered
            .take_if(|id| !self.run.attempts.contains(*id));
        // Expired leases are rare, so a busy worker looks for them only once in each interval.
        if self.recovery_is_due() && self.room() > 0 {
            self.from = FRONT;
            if self.recovered.is_none() {
                self.recover().await?;
            }
        }
        // In halves, so that one half's results are written while the other is being claimed. An
        // ordered claim takes too many statements for that to pay.
        let half = (self.run.worker.concurrency / 2).max(MIN_HALF);
        match self.room().min(self.max_batch_size) {
            0 => Ok(Queue::MayHaveMore),
            limit if self.run.worker.ordering == Ordering::None => {
                self.claim(limit.min(half)).await
            }
            limit => self.claim_in_order(limit).await,
        }
    }

    async fn claim(&mut self, limit: usize) -> Result<Queue, Error> {
        let run = Arc::clone(&self.run);
        let (inbox, lease) = (&run.worker.inbox, run.worker.lease);
        let due = &Due {
            scope: inbox.scope.clone(),
            from: self.from,
            limit: limit as i64,
        };
        let (token, started) = self.new_token();
        let claimed = inbox
            .executor
            .run(Operation::CLAIM, |db| db.claim(due, token, lease));
        let mut claimed = self.confirm(claimed.await)?;
        self.max_batch_size = (self.max_batch_size * 2).min(MAX_BATCH_SIZE);

        let is_full = claimed.len() == limit;
        self.has_backlog = is_full;
        self.from = claimed
            .last()
            .filter(|_| is_full)
            .map_or(FRONT, |(_, from)| *from);
        claimed.sort_unstable_by_key(|(row, _)| row.0);
        for (row, _) in claimed {
            self.start(row, token, started)?;
        }
        Ok(match is_full || due.from != FRONT {
            true => Queue::MayHaveMore,
            false => Queue::Empty,
        })
    }

    async fn claim_in_order(&mut self, limit: usize) -> Result<Queue, Error> {
        let run = Arc::clone(&self.run);
        let (inbox, lease) = (&run.worker.inbox, run.worker.lease);
        if !self.is_prepared {
            run.worker.install().await?;
            while schema::backfill(&inbox.executor, Extension::Order).await? == Some(true) {}
            self.is_prepared = true;
        }
        let due = &Due {
            scope: inbox.scope.clone(),
            from: FRONT,
            limit: limit as i64,
        };
        let ((token, started), batch_size) = (self.new_token(), self.max_batch_size);
        let claimed = inbox
            .executor
            .run(Operation::CLAIM.access(Access::Transaction), |db| {
                Box::pin(order::claim(db, due, (token, lease), batch_size))
            });
        let claimed = self.confirm(claimed.await)?;
        self.max_batch_size = (self.max_batch_size * 2).min(MAX_BATCH_SIZE);
        let order::Claimed::Jobs { rows, has_more } = claimed else {
            inbox.executor.give_way(started).await;
            return Ok(Queue::MayHaveMore);
        };
        self.has_backlog = rows.len() == limit;
        if has_more && rows.is_empty() {
            share_the_lock(started).await;
        }
        for row in rows {
            self.start(row, token, started)?;
        }
        Ok(if has_more {
            Queue::MayHaveMore
        } else {
            Queue::Empty
        })
    }

    /// Dead-letters the jobs whose last attempt never reported back, and takes over one other.
    async fn recover(&mut self) -> Result<(), Error> {
        let run = Arc::clone(&self.run);
        let (worker, inbox) = (&run.worker, &run.worker.inbox);
        // An outage can expire the leases of our own jobs too, but those are alive.
        let held = &Vec::from_iter(run.attempts.all().iter().map(|attempt| attempt.lease.id.0));
        let read = Operation::JOBS.access(Access::Read);
        let expired = inbox
            .executor
            .run(read, |db| db.expired(&inbox.scope, held, 100));

        for (id, token, attempts) in expired.await? {
            let expired = Lease {
                id: JobId(id),
                token,
            };
            if attempts >= i64::from(worker.max_attempts) {
                let ended = inbox
                    .executor
                    .run(Operation::JOBS, |db| db.dead_letter(expired, EXPIRED));
                if ended.await?
                    && let Some(entry) = inbox.get(expired.id).await?
                {
                    let dead = Transition::DeadLetter {
                        error: EXPIRED.into(),
                    };
                    attempt::span(&entry).in_scope(|| worker.report(&entry, Some(&dead), None));
                }
                continue;
            }
            let (token, started) = self.new_token();
            let taken = inbox.executor.run(Operation::CLAIM, |db| {
                db.take_over(expired, token, worker.lease, EXPIRED)
            });
            if let Some(row) = self.confirm(taken.await)? {
                self.recovered = Some(expired.id);
                return self.start(row, token, started);
            }
        }
        self.next_recovery = Instant::now() + worker.poll_interval;
        Ok(())
    }

    /// The token counts as unconfirmed from here, in case the claim is dropped midway.
    fn new_token(&mut self) -> (i64, Instant) {
        let token = rand::random();
        self.unconfirmed.push(token);
        (token, Instant::now())
    }

    fn confirm<T>(&mut self, claimed: Result<T, Error>) -> Result<T, Error> {
        match &claimed {
            Err(error) if error.fault() == Fault::Unavailable => {
                if error.kind() == ErrorKind::TimedOut {
                    self.max_batch_size = (self.max_batch_size.min(self.room()) / 2).max(1);
                }
            }
            _ => drop(self.unconfirmed.pop()),
        }
        claimed
    }

    /// Hands back, with their attempts, the jobs that were leased to us without our knowing.
    async fn release_unconfirmed(&mut self) -> Result<(), Error> {
        if self.unconfirmed.is_empty() {
            return Ok(());
        }
        let (executor, tokens) = (&self.run.worker.inbox.executor, &self.unconfirmed);
        let read = Operation::JOBS.access(Access::Read);
        let leased = executor.run(read, |db| db.leased(tokens)).await?;
        let changes = &Vec::from_iter(leased.into_iter().map(|(id, token)| Change {
            lease: Lease {
                id: JobId(id),
                token,
            },
            transition: Transition::Release,
        }));
        executor
            .run(Operation::JOBS, |db| db.apply(changes))
            .await?;
        self.unconfirmed.clear();
        self.from = FRONT;
        Ok(())
    }

    fn start(&mut self, row: EntryRow, token: i64, claimed_at: Instant) -> Result<(), Error> {
        let (run, results, entry) = (
            Arc::clone(&self.run),
            self.results.clone(),
            Entry::read(row)?,
        );
        let attempt = Arc::new(Attempt::new(entry, token, claimed_at + run.worker.lease));
        run.attempts.insert(&attempt);
        self.attempts_started += 1;
        let span = attempt.span.clone();
        let task = async move {
            let started = Instant::now();
            let transition = handler::run(&run.worker, &attempt, run.cancelled()).await;
            let duration = started.elapsed();
            match transition {
                None => {
                    run.worker
                        .report(&attempt.entry, Some(&Transition::Complete), Some(duration));
                    run.attempts.remove(attempt.lease);
                }
                Some(transition) => {
                    let give_up_at = Instant::now() + run.worker.lease;
                    results
                        .send(Ended {
                            attempt,
                            transition,
                            duration,
                            give_up_at,
                        })
                        .ok();
                }
            }
        };
        self.handlers.spawn(task.instrument(span));
        Ok(())
    }
}

#[derive(PartialEq)]
enum Queue {
    MayHaveMore,
    Empty,
}
