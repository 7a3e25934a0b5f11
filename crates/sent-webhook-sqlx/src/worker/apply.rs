//! Changes many held jobs with one statement, and finds out what became of each.

use std::collections::HashSet;

use super::held::HeldJob;
use crate::{
    Error, JobId, JobState,
    backend::{Access, Backend, Change, Transition},
    executor::{Executor, Operation},
};

pub(super) const MAX_BATCH_SIZE: usize = 1000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Applied {
    Yes,
    /// The lease is still ours, but another transaction has the row: most often the job's own.
    Locked,
    LeaseLost,
}

/// Its answers are in the order of the jobs.
pub(super) async fn apply(
    executor: &Executor,
    operation: Operation,
    jobs: &[(&HeldJob, &Transition)],
) -> Result<Vec<Applied>, Error> {
    let ours = jobs.iter().filter(|(job, _)| job.expires().is_some());
    let changes: Vec<Change> = ours.map(|&(job, to)| job.change(to.clone())).collect();
    let ending = jobs
        .iter()
        .filter(|(_, to)| matches!(to.state(), JobState::Done | JobState::Dead));
    let bursts: Vec<_> = ending
        .map(|&(job, _)| job)
        .filter(|job| !job.followers().is_empty())
        .collect();
    let access = if bursts.is_empty() {
        Access::Write
    } else {
        Access::Transaction
    };
    let changed_ids = executor.run(operation.access(access), |db| {
        Box::pin(write(db, &changes, &bursts))
    });
    let changed_ids = changed_ids.await?;
    let leases = changes.iter().map(|change| change.lease);
    let (changed, skipped): (HashSet<_>, HashSet<_>) =
        leases.partition(|lease| changed_ids.contains(&lease.id));

    let mut locked = HashSet::new();
    if !skipped.is_empty() {
        let tokens: Vec<_> = skipped.iter().map(|lease| lease.token).collect();
        let leased = executor.run(operation.access(Access::Read), |db| {
            Box::pin(db.leased(&tokens))
        });
        locked.extend(leased.await?.into_iter().map(|row| row.lease));
    }

    let mut answers = Vec::with_capacity(jobs.len());
    for (job, _) in jobs {
        answers.push(if changed.contains(&job.lease) {
            Applied::Yes
        } else if locked.contains(&job.lease) {
            Applied::Locked
        } else {
            Applied::LeaseLost
        });
    }
    Ok(answers)
}

/// `bursts` are those of the jobs that end, and have followers. Returns the ids of the jobs that changed.
async fn write(
    db: &mut (dyn Backend + '_),
    changes: &[Change],
    bursts: &[&HeldJob],
) -> Result<HashSet<JobId>, Error> {
    let changed: HashSet<_> = db.apply(changes).await?.into_iter().collect();
    for first in bursts {
        if changed.contains(&first.lease.id) {
            db.end_followers(first.lease.id, first.followers()).await?;
        }
    }
    Ok(changed)
}
