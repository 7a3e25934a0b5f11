//! Puts a worker's loops together.

use std::{convert::Infallible, sync::Arc, time::Duration};

use tokio::{
    sync::{mpsc, watch},
    time::sleep,
};

use super::{Worker, attempt::Attempts, claim::Claimer};
use crate::{Error, metrics, time::PRUNE_INTERVAL};

/// How long a worker may take to hand its jobs back, once the grace period is over.
const HAND_BACK_TIMEOUT: Duration = Duration::from_secs(2);
const PRUNE_RETRY_PAUSE: Duration = Duration::from_secs(5);

/// What the loops and the handlers' tasks share.
pub(super) struct Run {
    pub(super) worker: Worker,
    pub(super) attempts: Attempts,
    cancelled: watch::Sender<bool>,
}

impl Run {
    fn new(worker: Worker) -> Arc<Self> {
        metrics::register_jobs();
        Arc::new(Self {
            worker,
            attempts: Attempts::default(),
            cancelled: watch::Sender::new(false),
        })
    }

    pub(super) async fn cancelled(&self) {
        self.cancelled.subscribe().wait_for(|&is| is).await.ok();
    }

    /// Runs `claim`, and then waits until every job that it started is recorded.
    async fn work<T>(self: &Arc<Self>, claim: impl AsyncFnOnce(&mut Claimer) -> T) -> T {
        let (results, receiver) = mpsc::unbounded_channel();
        let mut claimer = Claimer::new(Arc::clone(self), results);
        let claim = async move {
            let value = claim(&mut claimer).await;
            claimer.finish().await;
            value
        };
        tokio::select! {
            ((), value) = async { tokio::join!(self.record_results(receiver), claim) } => value,
            never = self.renew_leases() => match never {},
        }
    }

    async fn prune(&self) -> Infallible {
        loop {
            let pruned = self.worker.inbox.prune(self.worker.retention).await;
            if let Err(error) = &pruned {
                tracing::warn!(%error, "the worker failed to prune");
            }
            sleep(pruned.map_or(PRUNE_RETRY_PAUSE, |_| PRUNE_INTERVAL)).await;
        }
    }
}

impl Worker {
    /// Claims jobs until `stop`. Those still running at `grace_over` are cancelled and handed back.
    pub(crate) async fn run_with_grace(
        self,
        stop: impl Future,
        grace_over: impl Future<Output = ()>,
    ) {
        let run = Run::new(self);
        let give_up = async {
            grace_over.await;
            run.cancelled.send_replace(true);
            sleep(HAND_BACK_TIMEOUT).await;
        };
        tokio::select! {
            () = run.work(async |claimer| claimer.claim_until(stop).await) => {}
            () = give_up => {
                let jobs = run.attempts.slots_in_use();
                tracing::warn!(jobs, "could not hand back some jobs, which run again when their leases expire");
            }
            never = run.prune() => match never {},
            never = metrics::keep_gauges(&run.worker.inbox) => match never {},
        }
    }

    pub(super) async fn run_until_idle(self) -> Result<u64, Error> {
        let run = Run::new(self);
        let attempts = run.work(async |claimer| {
            claimer.claim_until_idle().await?;
            Ok::<_, Error>(claimer.attempts_started)
        });
        let attempts = attempts.await?;
        run.worker.inbox.prune(run.worker.retention).await?;
        Ok(attempts)
    }
}
