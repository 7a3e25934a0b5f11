//! Where each of a worker's jobs stands, from its claim until its result is recorded.
//!
//! ```text
//! claim ─▶ behind ─▶ ready ─▶ (a handler's task) ─▶ results ─▶ (an exchange) ─▶ its lane is visited
//! ```

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use sent_webhook::dedupe::Key;
use tokio::time::Instant;

use super::{
    Worker,
    attempt::{Commit, Entries, Waiting, take_entry},
    capacity::MAX_WAIT,
    claim::Leased,
    exchange::Ended,
    held::{Held, HeldJobs},
};
use crate::{
    error::{Error, Fault},
    model::{JobState, Lease},
    tables::leases::{Grant, Transition},
};

pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Holding {
    worker: Arc<Worker>,
    pub(super) leases: Arc<HeldJobs>,
    /// How many there are in all. A crash repeats no more jobs than this.
    pub(super) count: usize,
    /// Whether one of them had an expired lease. Those run one at a time, so that a job which crashes
    /// the process does not use up the others' attempts.
    pub(super) is_recovering: bool,
    /// They start as slots become free.
    pub(super) ready: VecDeque<Waiting>,
    /// Each starts once the job with this lease is recorded as finished. Otherwise a crash could run that
    /// one again behind it.
    behind: HashMap<Lease, Waiting>,
    pub(super) results: Vec<Ended>,
    /// Lanes that sleep until a lease would have ended, though it has ended already.
    pub(super) to_visit: BTreeSet<Key>,
}

impl Holding {
    pub(super) fn new(worker: Arc<Worker>, leases: Arc<HeldJobs>) -> Self {
        Self {
            worker,
            leases,
            count: 0,
            is_recovering: false,
            ready: VecDeque::new(),
            behind: HashMap::new(),
            results: Vec::new(),
            to_visit: BTreeSet::new(),
        }
    }

    pub(super) fn turns(&self) -> usize {
        self.count - self.behind.len()
    }

    fn hold(&mut self, job: &Leased, grant: Grant, claimed_at: Instant) -> Arc<Held> {
        let job = Arc::new(Held::new(job, grant, claimed_at));
        self.count += 1;
        self.is_recovering |= job.is_recovered;
        job
    }

    /// Gives back a job whose claim may or may not have committed. A later claim of ours may have it by
    /// now, so this lease is not renewed in place of that one's.
    pub(super) fn give_back(&mut self, job: &Leased, grant: Grant, claimed_at: Instant) {
        let job = self.hold(job, grant, claimed_at);
        self.end(Ended::new(job, Transition::Release));
    }

    pub(super) fn add_turn(
        &mut self,
        turn: &[Leased],
        grant: Grant,
        claimed_at: Instant,
        rows: &mut Entries,
    ) {
        let mut previous = None;
        for job in turn {
            let job = self.hold(job, grant, claimed_at);
            self.leases.insert(&job);
            let lease = job.lease;
            let entry = take_entry(&job, rows);
            let waiting = Waiting { job, entry };
            match previous.replace(lease) {
                Some(previous) => drop(self.behind.insert(previous, waiting)),
                // Its attempt has been counted, so it must not be waiting when another job crashes the process.
                None if waiting.job.is_recovered => self.ready.push_front(waiting),
                None => self.ready.push_back(waiting),
            }
        }
    }

    /// When the first job that is held ahead will have waited for too long.
    pub(super) fn first_overdue_at(&self) -> Option<Instant> {
        let waiting = self.ready.iter().chain(self.behind.values());
        let ahead = waiting.filter(|waiting| waiting.job.is_ahead);
        ahead.map(|waiting| waiting.job.claimed_at + MAX_WAIT).min()
    }

    /// Hands back these of the jobs that have not started. Returns whether there were any.
    pub(super) fn hand_back(&mut self, is_unwanted: impl Fn(&Held) -> bool) -> bool {
        let ready = std::mem::take(&mut self.ready).into_iter();
        let (mut unwanted, wanted): (VecDeque<_>, _) =
            ready.partition(|waiting| is_unwanted(&waiting.job));
        self.ready = wanted;
        let behind = self
            .behind
            .extract_if(|_, waiting| is_unwanted(&waiting.job));
        unwanted.extend(behind.map(|(_, waiting)| waiting));
        let has_any = !unwanted.is_empty();
        for waiting in unwanted {
            self.end(Ended::new(waiting.job, Transition::Release));
        }
        has_any
    }

    /// Takes a result. Unless the job has finished, the rest of its turn goes back.
    pub(super) fn end(&mut self, mut ended: Ended) {
        ended.successor = self.behind.remove(&ended.job.lease);
        if ended.transition.state() == JobState::Pending
            && let Some(successor) = ended.successor.take()
        {
            self.end(Ended::new(successor.job, Transition::Release));
        }
        if ended
            .attempt
            .as_ref()
            .is_some_and(|attempt| matches!(attempt.commit(), Commit::Succeeded(_)))
        {
            self.let_go(ended, true, false);
        } else {
            self.results.push(ended);
        }
    }

    /// The results for the next exchange.
    pub(super) fn take_results(&mut self, limit: usize) -> Vec<Ended> {
        let now = Instant::now();
        let is_due = |ended: &Ended| ended.not_before <= now;
        let shared = self
            .results
            .extract_if(.., |ended| is_due(ended) && !ended.goes_alone);
        let shared: Vec<_> = shared.take(limit).collect();
        if !shared.is_empty() {
            return shared;
        }
        self.results
            .extract_if(.., |ended| is_due(ended))
            .take(1)
            .collect()
    }

    /// Reports a result, and lets the next job of its turn start if it was recorded.
    pub(super) fn let_go(&mut self, ended: Ended, is_recorded: bool, is_visited: bool) {
        if let Some(attempt) = &ended.attempt {
            let _entered = attempt.span.enter();
            let recorded = is_recorded.then_some(&ended.transition);
            self.worker.report(&attempt.entry, recorded, ended.duration);
        }
        self.leases.remove(&ended.job);
        self.count -= 1;
        self.is_recovering &= !ended.job.is_recovered;
        match ended.successor {
            Some(successor) if is_recorded => self.ready.push_back(successor),
            Some(successor) => self.end(Ended::new(successor.job, Transition::Release)),
            None if is_visited => {}
            None => drop(self.to_visit.insert(ended.job.lane)),
        }
    }

    /// A short outage need not repeat a job. After a lease's time it is repeated anyway.
    pub(super) fn try_again(&mut self, mut ended: Ended, error: &Error) {
        if ended.at.elapsed() >= self.worker.lease {
            tracing::warn!(%error, job = ended.job.lease.id.0, "the worker failed to record a result");
            return self.let_go(ended, false, true);
        }
        if ended.goes_alone || !matches!(error.fault(), Fault::Rejected | Fault::Locked) {
            ended.not_before = Instant::now() + RETRY_PAUSE;
        } else {
            ended.goes_alone = true;
        }
        self.results.push(ended);
    }
}
