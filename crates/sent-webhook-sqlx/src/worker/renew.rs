//! Renews the leases of the jobs that a worker holds.

use std::{convert::Infallible, time::Duration};

use tokio::time::{Instant, sleep};

use super::{
    apply::{Applied, MAX_BATCH_SIZE, apply},
    shared::Shared,
};
use crate::{backend::Transition, executor::Operation};

pub(super) async fn keep_renewing(shared: &Shared) -> Infallible {
    let mut pause = shared.worker.lease / 3;
    loop {
        sleep(pause).await;
        pause = renew(shared).await;
    }
}

/// Returns how soon to do it again.
async fn renew(shared: &Shared) -> Duration {
    let lease = shared.worker.lease;
    let started = Instant::now();
    let mut jobs = shared.held.all();
    // Most jobs end long before they need it.
    let threshold = started + lease - lease / 6;
    jobs.retain(|job| job.expires().is_some_and(|at| at < threshold));

    let renewal = Transition::Renew(lease);
    let mut pause = lease / 3;
    for jobs in jobs.chunks(MAX_BATCH_SIZE) {
        let changes: Vec<_> = jobs.iter().map(|job| (&**job, &renewal)).collect();
        let answers = match apply(&shared.worker, Operation::renewal(lease), &changes).await {
            Ok(answers) => answers,
            Err(error) => {
                tracing::warn!(%error, "the worker failed to renew its leases");
                pause = (lease / 30).min(Duration::from_millis(500));
                continue;
            }
        };
        for (job, applied) in jobs.iter().zip(answers) {
            match applied {
                Applied::Yes { .. } => job.extend(started + lease),
                Applied::Locked => pause = pause.min(lease / 12),
                // The handler runs on, and its token fences it.
                Applied::LeaseLost => job.lose(),
            }
        }
    }
    pause
}
