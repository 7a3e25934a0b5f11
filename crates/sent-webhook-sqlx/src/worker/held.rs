//! The leases that a worker holds, and renewing them.

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    sync::{Arc, Mutex},
    time::Duration,
};

use sent_webhook::dedupe::Key;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout_at},
};

use super::claim::Leased;
use crate::{
    database::{Access, Database, Operation},
    error::Result,
    model::{JobId, Lease},
    mutex::lock,
    tables::{
        BATCH_SIZE,
        leases::{self, Grant},
    },
};

/// A job or a burst, from its claim until its result is in the database.
pub(super) struct Held {
    pub(super) lane: Key,
    /// The job's own, or that of a burst's first text.
    pub(super) lease: Lease,
    /// That one, and those of a burst's other texts.
    pub(super) leases: Vec<Lease>,
    pub(super) is_ahead: bool,
    pub(super) is_recovered: bool,
    pub(super) claimed_at: Instant,
    pub(super) turn_began: Instant,
    /// The earliest that the lease can expire, or `None` once the row is known to be another's.
    expires: watch::Sender<Option<Instant>>,
}

impl Held {
    /// `claimed_at` is a time before the lease began.
    pub(super) fn new(job: &Leased, grant: Grant, claimed_at: Instant) -> Self {
        Self {
            lane: job.lane,
            lease: grant.lease(job.ids[0]),
            leases: job.ids.iter().map(|&id| grant.lease(id)).collect(),
            is_ahead: grant.is_ahead && !job.is_recovered,
            is_recovered: job.is_recovered,
            claimed_at,
            turn_began: job.turn_began.unwrap_or(claimed_at),
            expires: watch::Sender::new(Some(claimed_at + grant.duration)),
        }
    }

    pub(super) fn expires(&self) -> Option<Instant> {
        *self.expires.borrow()
    }

    fn extend(&self, until: Instant) {
        self.expires
            .send_modify(|expires| *expires = expires.and(Some(until)));
    }

    fn lose(&self) {
        self.expires.send_replace(None);
    }

    pub(super) async fn lost(&self) {
        let mut changes = self.expires.subscribe();
        while let Some(expires) = self.expires()
            && timeout_at(expires, changes.changed()).await.is_ok()
        {}
    }
}

/// The latest lease on each job.
#[derive(Default)]
pub(super) struct HeldJobs(Mutex<HashMap<JobId, Arc<Held>>>);

impl HeldJobs {
    pub(super) fn insert(&self, job: &Arc<Held>) {
        // Someone has made the job due again while we held it.
        if let Some(earlier) = lock(&self.0).insert(job.lease.id, Arc::clone(job)) {
            earlier.lose();
        }
    }

    pub(super) fn remove(&self, job: &Held) {
        let mut all = lock(&self.0);
        if all
            .get(&job.lease.id)
            .is_some_and(|latest| latest.lease == job.lease)
        {
            all.remove(&job.lease.id);
        }
    }

    pub(super) fn contains(&self, id: JobId) -> bool {
        lock(&self.0).contains_key(&id)
    }

    pub(super) fn len(&self) -> usize {
        lock(&self.0).len()
    }

    pub(super) async fn keep_renewing(&self, database: &Database, lease: Duration) -> Infallible {
        let mut pause = lease / 3;
        loop {
            sleep(pause).await;
            // Most jobs end long before they need it.
            let threshold = Instant::now() + lease - lease / 6;
            let mut jobs: Vec<_> = lock(&self.0).values().cloned().collect();
            jobs.retain(|job| job.expires().is_some_and(|at| at < threshold));

            pause = lease / 3;
            for jobs in jobs.chunks(BATCH_SIZE) {
                match renew(database, jobs, lease).await {
                    Ok(true) => {}
                    Ok(false) => pause = pause.min(lease / 12),
                    Err(error) => {
                        tracing::warn!(%error, "the worker failed to renew its leases");
                        pause = (lease / 30).min(Duration::from_millis(500));
                    }
                }
            }
        }
    }
}

/// Returns whether it has dealt with all of them. It passes over a row that is locked.
async fn renew(database: &Database, jobs: &[Arc<Held>], duration: Duration) -> Result<bool> {
    let started = Instant::now();
    let operation = Operation::renewal(duration);
    let all: Vec<_> = jobs
        .iter()
        .flat_map(|job| job.leases.iter().copied())
        .collect();
    let renewed = database.run(operation, |db| Box::pin(leases::renew(db, &all, duration)));
    let renewed: HashSet<_> = renewed.await?.into_iter().collect();
    let (renewed, skipped): (Vec<_>, Vec<_>) =
        jobs.iter().partition(|job| renewed.contains(&job.lease.id));
    for job in renewed {
        job.extend(started + duration);
    }
    if skipped.is_empty() {
        return Ok(true);
    }
    let asked: Vec<_> = skipped.iter().map(|job| job.lease).collect();
    let locked = database.run(operation.access(Access::Read), |db| {
        Box::pin(leases::held(db, &asked))
    });
    let locked = locked.await?;
    for job in skipped.iter().filter(|job| !locked.contains(&job.lease.id)) {
        // The handler runs on, and its token fences it.
        job.lose();
    }
    Ok(locked.is_empty())
}
