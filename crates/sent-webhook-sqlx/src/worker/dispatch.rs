//! A worker's one loop. It starts a task for each job, gathers their results, and decides when to
//! exchange those for more jobs.

use std::{collections::BTreeSet, panic::resume_unwind, sync::Arc, time::Duration};

use sent_webhook::dedupe::Key;
use tokio::{
    sync::watch,
    task::{self, JoinError, JoinSet, yield_now},
    time::{Instant, sleep_until},
};
use tracing::Instrument;

use super::{
    Worker, attempt,
    capacity::{Capacity, MAX_WAIT, MIN_BATCH},
    claim::Claim,
    exchange::{Ended, Exchange, Reply},
    held::HeldJobs,
    holding::Holding,
};
use crate::{
    error::{Error, ErrorKind, Fault, Result},
    mutex::lock,
    tables::leases::{Grant, Transition},
    time::CENTURY,
};

/// While other jobs keep the slots busy, a result waits this long for theirs to share its commit.
const LINGER: Duration = Duration::from_millis(2);
/// After this long, the next exchange stops waiting for one that is under way.
const SLOW_EXCHANGE: Duration = Duration::from_millis(250);
/// For this long, a worker that claims ahead goes on with a contact's next jobs, which saves moving their lane.
const TURN: Duration = Duration::from_millis(250);
const MAX_EXCHANGES: usize = 2;
/// How soon it comes back to a lane that was locked.
const LOCKED_PAUSE: Duration = Duration::from_millis(10);
/// How long a worker that is stopping, and holds no job, waits for its last claim.
const LAST_CLAIM: Duration = Duration::from_millis(750);

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Stage {
    Working,
    /// It claims nothing more, and hands back the jobs that have not started.
    Stopping,
    /// It hands back the running ones too.
    Cancelled,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Until {
    Stopped,
    /// No job is due, or a claim has failed.
    Idle,
}

/// An exchange that is under way.
struct Outstanding {
    task: task::Id,
    started: Instant,
    /// How many more jobs the worker may hold after it.
    reserved: usize,
    may_recover: bool,
}

pub(super) struct Dispatcher {
    worker: Arc<Worker>,
    until: Until,
    stage: watch::Receiver<Stage>,
    arrivals: watch::Receiver<()>,
    capacity: Capacity,
    holding: Holding,
    handlers: JoinSet<Ended>,
    exchanges: JoinSet<(Exchange, Result<Reply>)>,
    outstanding: Vec<Outstanding>,
    /// Lanes with an expired lease, which wait for this worker to be free for one.
    expired: BTreeSet<Key>,
    /// Whether a job may be due.
    should_look: bool,
    /// When one may be due at the latest.
    look_at: Instant,
    /// After a failure or a locked lane, no claim starts before this.
    paused_until: Instant,
    /// When to check for jobs that have been held for too long.
    overdue_at: Option<Instant>,
    attempts: u64,
    failure: Option<Error>,
}

/// A handler's own panic has been caught, so this one is the worker's.
fn joined<T>(task: Result<T, JoinError>) -> Option<T> {
    match task.map_err(JoinError::try_into_panic) {
        Ok(value) => Some(value),
        Err(Ok(panic)) => resume_unwind(panic),
        Err(Err(_)) => None,
    }
}

impl Dispatcher {
    pub(super) fn new(
        worker: &Arc<Worker>,
        leases: &Arc<HeldJobs>,
        stage: watch::Receiver<Stage>,
        until: Until,
    ) -> Self {
        let now = Instant::now();
        Self {
            worker: Arc::clone(worker),
            until,
            stage,
            arrivals: worker.arrivals.subscribe(),
            capacity: Capacity::new(worker.concurrency, worker.prefetch),
            holding: Holding::new(Arc::clone(worker), Arc::clone(leases)),
            handlers: JoinSet::new(),
            exchanges: JoinSet::new(),
            outstanding: Vec::new(),
            expired: BTreeSet::new(),
            should_look: true,
            look_at: now,
            paused_until: now,
            overdue_at: None,
            attempts: 0,
            failure: None,
        }
    }

    /// Ends once every job that it claimed is recorded or given up, and returns how many attempts it made.
    pub(super) async fn run(mut self) -> Result<u64> {
        let mut leave_at = None;
        loop {
            let now = Instant::now();
            self.should_look |= self.look_at <= now || self.arrivals.has_changed().unwrap_or(false);
            self.hand_back(now);
            self.start_handlers(now);
            let mut wake_at = self.start_exchanges(now);

            if self.holding.count == 0 && self.is_stopping() {
                let leave_at = *leave_at.get_or_insert(now + LAST_CLAIM);
                if leave_at <= now || self.is_at_rest() {
                    break;
                }
                wake_at = wake_at.min(leave_at);
            } else if self.until == Until::Idle
                && self.is_at_rest()
                && !self.should_look
                && self.expired.is_empty()
            {
                break;
            }
            self.wait(wake_at).await;
        }
        self.failure.map_or(Ok(self.attempts), Err)
    }

    fn is_stopping(&self) -> bool {
        *self.stage.borrow() >= Stage::Stopping || self.failure.is_some()
    }

    fn is_at_rest(&self) -> bool {
        self.holding.count == 0 && self.holding.to_visit.is_empty() && self.outstanding.is_empty()
    }

    /// Waits for anything to happen, and takes in all that has.
    async fn wait(&mut self, mut wake_at: Instant) {
        wake_at = wake_at.min(self.overdue_at.unwrap_or(wake_at));
        if !self.should_look {
            wake_at = wake_at.min(self.look_at);
        }
        tokio::select! {
            biased;
            Some(task) = self.exchanges.join_next_with_id() => {
                if let Some((task, (exchange, reply))) = joined(task) {
                    self.outstanding.retain(|other| other.task != task);
                    self.take_reply(exchange, reply);
                }
            }
            Some(task) = self.handlers.join_next() => self.take_results(task).await,
            Ok(()) = self.stage.changed() => {}
            Ok(()) = self.arrivals.changed(), if !self.should_look => self.should_look = true,
            () = sleep_until(wake_at) => {}
        }
    }

    async fn take_results(&mut self, first: Result<Ended, JoinError>) {
        let mut next = Some(first);
        while let Some(ended) = next.and_then(joined) {
            if let Some(duration) = ended.duration {
                self.attempts += 1;
                self.capacity.note_job(duration);
            }
            self.holding.end(ended);
            next = self.handlers.try_join_next();
            if next.is_none() && self.holding.ready.is_empty() && !self.handlers.is_empty() {
                // Lets the handlers that are about to end join this batch.
                yield_now().await;
                next = self.handlers.try_join_next();
            }
        }
    }

    fn hand_back(&mut self, now: Instant) {
        if self.is_stopping() {
            self.holding.hand_back(|_| true);
        } else if self.overdue_at.is_some_and(|at| at <= now)
            && self
                .holding
                .hand_back(|job| job.is_ahead && job.claimed_at + MAX_WAIT <= now)
        {
            self.capacity.note_long_wait();
        }
        if self.overdue_at.is_some_and(|at| at <= now) {
            // A successor that waits for a commit is in neither list just now.
            let again = (self.holding.count > self.handlers.len()).then_some(now + MAX_WAIT);
            self.overdue_at = self.holding.first_overdue_at().or(again);
        }
    }

    fn start_handlers(&mut self, now: Instant) {
        while self.handlers.len() < self.capacity.concurrency
            && let Some(waiting) = self.holding.ready.pop_front()
        {
            // After a freeze, an outage or a claim that took longer than the lease, another worker may have the job.
            if waiting.job.is_ahead && waiting.job.expires().is_none_or(|at| at <= now) {
                self.capacity.note_long_wait();
                self.holding
                    .end(Ended::new(waiting.job, Transition::Release));
                continue;
            }
            let mut stage = self.stage.clone();
            let cancelled = async move {
                stage
                    .wait_for(|&stage| stage == Stage::Cancelled)
                    .await
                    .map(drop)
            };
            let attempt = attempt::run(Arc::clone(&self.worker), waiting, cancelled);
            self.handlers.spawn(attempt.in_current_span());
        }
    }

    /// Returns when it is next worth calling, if nothing else happens.
    fn start_exchanges(&mut self, now: Instant) -> Instant {
        while self.outstanding.len() < MAX_EXCHANGES {
            let starts_at = self.next_exchange_at();
            if starts_at > now {
                return starts_at;
            }
            let results = self.holding.take_results(self.capacity.batch());
            let claim = self.claim_with(&results, now);
            if results.is_empty() && claim.is_none() {
                return now + LOCKED_PAUSE;
            }
            let reserved = claim
                .as_ref()
                .map_or(0, |claim| claim.room.saturating_sub(results.len()));
            let may_recover = claim.as_ref().is_some_and(|claim| claim.may_recover);
            let exchange = Exchange {
                results,
                claim,
                started: now,
            };
            let database = self.worker.inbox.database.clone();
            let run = async move {
                let reply = exchange.run(&database).await;
                (exchange, reply)
            };
            self.outstanding.push(Outstanding {
                task: self.exchanges.spawn(run.in_current_span()).id(),
                started: now,
                reserved,
                may_recover,
            });
        }
        now + CENTURY
    }

    fn next_exchange_at(&self) -> Instant {
        let never = self.look_at + CENTURY;
        let results = &self.holding.results;
        let mut record_at = results
            .iter()
            .map(|ended| ended.not_before)
            .min()
            .unwrap_or(never);
        if !self.holding.ready.is_empty() && results.len() < self.capacity.batch() {
            record_at += LINGER;
        }
        let room = if self.wants_jobs() { self.room(0) } else { 0 };
        let has_claim = room > 0 || !self.holding.to_visit.is_empty();
        let is_worth_waiting =
            !self.holding.ready.is_empty() && room < MIN_BATCH && !results.is_empty();
        let claim_at = if has_claim && !is_worth_waiting {
            self.paused_until
        } else {
            never
        };

        let at = record_at.min(claim_at);
        match self.outstanding.first() {
            // While a few results are written, the next ones gather for one commit.
            Some(other) if results.len().max(room) < MIN_BATCH => {
                at.max(other.started + SLOW_EXCHANGE)
            }
            _ => at,
        }
    }

    fn may_recover(&self) -> bool {
        !self.holding.is_recovering && !self.outstanding.iter().any(|other| other.may_recover)
    }

    fn wants_jobs(&self) -> bool {
        self.should_look || (!self.expired.is_empty() && self.may_recover())
    }

    /// How many jobs may be claimed with the commit that records this many results.
    fn room(&self, results: usize) -> usize {
        if self.is_stopping() {
            return 0;
        }
        let reserved: usize = self.outstanding.iter().map(|other| other.reserved).sum();
        let room = self
            .capacity
            .total()
            .saturating_sub(self.holding.count - results + reserved);
        room.min(self.capacity.batch())
    }

    /// The claim to make beside these results, if one is needed.
    fn claim_with(&mut self, results: &[Ended], now: Instant) -> Option<Claim> {
        if self.paused_until > now || results.iter().any(|ended| ended.goes_alone) {
            return None;
        }
        let room = self.room(results.len());
        let mut visit = std::mem::take(&mut self.holding.to_visit);
        let last_of_turns = results.iter().filter(|ended| ended.successor.is_none());
        visit.extend(last_of_turns.map(|ended| ended.job.lane));
        if visit.is_empty() && (room == 0 || !self.wants_jobs()) {
            return None;
        }
        let may_recover = room > 0 && self.may_recover();
        if may_recover {
            visit.extend(self.expired.pop_first());
        }
        self.arrivals.mark_unchanged();
        self.should_look = false;
        self.look_at = now + self.worker.poll_pause();
        let ending = || results.iter().filter(|ended| ended.successor.is_none());
        let may_go_on = |ended: &&Ended| ended.job.is_ahead && now < ended.job.turn_began + TURN;
        let going_on = ending()
            .filter(may_go_on)
            .map(|ended| (ended.job.lane, ended.job.turn_began));
        Some(Claim {
            names: self.worker.inbox.names.clone(),
            queues: self.worker.queues,
            order: self.worker.order,
            quiet: self.worker.quiet,
            grant: Grant::new(self.worker.lease, self.capacity.ahead() > 0),
            room,
            sharing: self
                .capacity
                .sharing(self.holding.turns() - ending().count()),
            visit: visit.into_iter().collect(),
            going_on: going_on.collect(),
            may_recover,
            held: Arc::clone(&self.holding.leases),
            attempted: Default::default(),
        })
    }

    fn take_reply(&mut self, exchange: Exchange, reply: Result<Reply>) {
        let mut reply = match reply {
            Ok(reply) => reply,
            Err(error) => return self.take_failure(exchange, &error),
        };
        for ended in exchange.results {
            let is_recorded = reply.recorded.contains(&ended.job.lease.id);
            self.holding
                .let_go(ended, is_recorded, exchange.claim.is_some());
        }
        let Some(claim) = exchange.claim else {
            return;
        };
        let now = Instant::now();
        let claimed = reply.claimed;
        for turn in &claimed.turns {
            self.holding
                .add_turn(turn, claim.grant, exchange.started, &mut reply.entries);
        }
        if claim.grant.is_ahead && !claimed.turns.is_empty() {
            self.overdue_at.get_or_insert(now + MAX_WAIT);
        }
        if !claimed.unvisited.is_empty() && self.outstanding.is_empty() {
            self.paused_until = now + LOCKED_PAUSE;
        }
        self.holding.to_visit.extend(claimed.unvisited);
        self.expired.extend(claimed.expired);
        self.should_look |= claimed.has_more;
        if let Some(wait) = claimed.next_alarm {
            // An alarm that has rung belongs to a lane that was locked.
            self.look_at = self.look_at.min(now + wait.clamp(LOCKED_PAUSE, CENTURY));
        }
        self.capacity.note_claim(false);
    }

    fn take_failure(&mut self, exchange: Exchange, error: &Error) {
        let has_results = !exchange.results.is_empty();
        let may_be_a_result =
            has_results && matches!(error.fault(), Fault::Locked | Fault::Rejected);
        for ended in exchange.results {
            self.holding.try_again(ended, error);
        }
        let Some(claim) = exchange.claim else {
            return;
        };
        self.holding.to_visit.extend(claim.visit);
        self.should_look = true;
        // If its commit took effect all the same, these jobs go back with their attempts.
        if error.fault() == Fault::Unavailable {
            for job in lock(&claim.attempted).iter() {
                self.holding.give_back(job, claim.grant, exchange.started);
            }
        }
        if may_be_a_result {
            return;
        }
        self.capacity
            .note_claim(error.kind() == ErrorKind::TimedOut);
        self.paused_until = Instant::now() + self.worker.error_pause();
        match self.until {
            Until::Idle if !has_results => self.failure = Some(error.clone()),
            _ => tracing::warn!(%error, "the worker failed to claim jobs"),
        }
    }
}
