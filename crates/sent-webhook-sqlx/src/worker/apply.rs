//! Changes many held jobs at once, and finds out what became of each.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use super::{Worker, batch::MAX_WAITING_BODY_BYTES, held::HeldJob};
use crate::{
    Error, JobId, JobState,
    backend::{Access, Backend, Change, ClaimedRow, Completion, Lease, Queue, Transition},
    executor::Operation,
};

pub(super) const MAX_BATCH_SIZE: usize = 1000;

#[expect(clippy::large_enum_variant, reason = "the large one is the usual one")]
pub(super) enum Applied {
    Yes {
        /// The job that the same commit has leased.
        successor: Option<ClaimedRow>,
    },
    /// The lease is still ours, but another transaction has the row: most often the job's own.
    Locked,
    LeaseLost,
}

/// Its answers are in the order of the jobs.
pub(super) async fn apply(
    worker: &Worker,
    operation: Operation,
    jobs: &[(&HeldJob, &Transition)],
) -> Result<Vec<Applied>, Error> {
    let executor = &worker.inbox.executor;
    let ours = jobs.iter().filter(|(job, _)| job.expires().is_some());
    let ours: Vec<_> = ours.copied().collect();
    let writes = &Writes::new(&ours);
    let written = executor.run(operation.access(writes.access()), |db| {
        Box::pin(writes.run(db, worker.lease))
    });
    let mut written = written.await?;
    let leases = ours.iter().map(|(job, _)| job.lease);
    let (changed, skipped): (HashSet<_>, HashSet<_>) =
        leases.partition(|lease| written.changed.contains(&lease.id));

    let mut leased = HashMap::new();
    if !skipped.is_empty() {
        let tokens: Vec<_> = skipped.iter().map(|lease| lease.token).collect();
        let rows = executor.run(operation.access(Access::Read), |db| {
            Box::pin(db.leased(&tokens))
        });
        leased.extend(rows.await?.into_iter().map(|row| (row.lease, row.queue)));
    }

    let mut answers = Vec::with_capacity(jobs.len());
    for (job, _) in jobs {
        answers.push(if changed.contains(&job.lease) {
            let successor = job
                .successor()
                .and_then(|id| written.successors.remove(&id));
            Applied::Yes { successor }
        } else {
            explain_skipped(job, &leased)
        });
    }
    Ok(answers)
}

/// `leased` has the leases that the database still has under the job's token.
fn explain_skipped(job: &HeldJob, leased: &HashMap<Lease, Queue>) -> Applied {
    if leased.contains_key(&job.lease) {
        return Applied::Locked;
    }
    // An earlier try has committed, though its answer never came.
    if let Some(id) = job.successor()
        && let Some(&queue) = leased.get(&Lease { id, ..job.lease })
    {
        let successor = ClaimedRow {
            id,
            queue,
            contents: None,
        };
        return Applied::Yes {
            successor: Some(successor),
        };
    }
    Applied::LeaseLost
}

/// The changes, sorted by the statement that makes them.
#[derive(Default)]
struct Writes<'a> {
    changes: Vec<Change>,
    /// Empty unless one of them has a successor. The others then share its statement.
    completions: Vec<Completion>,
    /// Those of the jobs that end, and have followers.
    bursts: Vec<&'a HeldJob>,
}

struct Written {
    changed: HashSet<JobId>,
    successors: HashMap<JobId, ClaimedRow>,
}

impl<'a> Writes<'a> {
    fn new(jobs: &[(&'a HeldJob, &Transition)]) -> Self {
        let has_successors = jobs.iter().any(|(job, _)| job.successor().is_some());
        let mut writes = Self::default();
        for &(job, transition) in jobs {
            let state = transition.state();
            if has_successors && state == JobState::Done {
                writes.completions.push(Completion {
                    lease: job.lease,
                    queue: job.queue,
                    successor: job.successor(),
                });
            } else {
                writes.changes.push(job.change(transition.clone()));
            }
            if matches!(state, JobState::Done | JobState::Dead) && !job.followers().is_empty() {
                writes.bursts.push(job);
            }
        }
        writes
    }

    fn access(&self) -> Access {
        if self.bursts.is_empty() && self.completions.is_empty() {
            Access::Write
        } else if self.bursts.is_empty() && self.changes.is_empty() {
            Access::Atomic
        } else {
            Access::Transaction
        }
    }

    async fn run(&self, db: &mut (dyn Backend + '_), lease: Duration) -> Result<Written, Error> {
        let mut changed: HashSet<_> = db.apply(&self.changes).await?.into_iter().collect();
        let completed = db.complete_and_lease(&self.completions, lease, MAX_WAITING_BODY_BYTES);
        let completed = completed.await?;
        changed.extend(completed.ids);
        for first in &self.bursts {
            if changed.contains(&first.lease.id) {
                db.end_followers(first.lease.id, first.followers()).await?;
            }
        }
        let successors = completed.successors.into_iter().map(|row| (row.id, row));
        Ok(Written {
            changed,
            successors: successors.collect(),
        })
    }
}
