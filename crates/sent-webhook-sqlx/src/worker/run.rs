//! Runs the dispatcher, and the slow loops beside it.

use std::{convert::Infallible, future::pending, sync::Arc, time::Duration};

use tokio::{sync::watch, time::sleep};

use super::{
    Worker,
    dispatch::{Dispatcher, Stage, Until},
    held::HeldJobs,
    stranded::Search,
};
use crate::{error::Result, gate::Need, metrics, time::PRUNE_INTERVAL};

const PRUNE_RETRY_PAUSE: Duration = Duration::from_secs(5);
/// How long a worker may take to hand its jobs back, once the grace period is over.
const HAND_BACK: Duration = Duration::from_secs(2);

impl Worker {
    /// Claims jobs until `stop`. Those still running at `grace_over` are cancelled and handed back.
    pub(crate) async fn run_with_grace(
        self,
        stop: impl Future,
        grace_over: impl Future<Output = ()>,
    ) {
        let sender = self.sender().map(Arc::new);
        let worker = Arc::new(self);
        let leases = Arc::<HeldJobs>::default();
        let (advance, mut stage) = watch::channel(Stage::Working);
        let wind_down = async {
            stop.await;
            advance.send_replace(Stage::Stopping);
            grace_over.await;
            advance.send_replace(Stage::Cancelled);
            sleep(HAND_BACK).await;
        };
        let work = async {
            tokio::select! {
                biased;
                _ = stage.changed() => return,
                () = worker.wait_for_upgrade() => {}
            }
            tokio::select! {
                _ = dispatch(&worker, sender.as_ref(), &leases, &stage, Until::Stopped) => {}
                never = worker.keep_pruning() => match never {},
                never = Search::new(&worker.inbox).keep_going() => match never {},
            }
        };
        tokio::select! {
            biased;
            () = wind_down => {
                let jobs = leases.len();
                tracing::warn!(jobs, "could not hand back some jobs, which run again when their leases expire");
            }
            () = work => {}
            never = worker.keep_raising() => match never {},
            never = worker.keep_gauges() => match never {},
        }
    }

    pub(super) async fn run_until_idle(self) -> Result<u64> {
        let sender = self.sender().map(Arc::new);
        let worker = Arc::new(self);
        worker.inbox.gate.wait(Need::Inbox).await?;
        let leases = Arc::default();
        let (_advance, stage) = watch::channel(Stage::Working);
        let mut attempts = 0;
        worker.raise_outcomes().await?;
        loop {
            let before = attempts;
            attempts += dispatch(&worker, sender.as_ref(), &leases, &stage, Until::Idle).await?;
            let woken =
                worker.raise_outcomes().await? + Search::new(&worker.inbox).whole_pass().await?;
            // A handler may have stored a send, and a send an outcome.
            if woken == 0 && (sender.is_none() || attempts == before) {
                break;
            }
        }
        worker.inbox.prune(worker.retention).await?;
        Ok(attempts)
    }

    async fn wait_for_upgrade(&self) {
        while let Err(error) = self.inbox.gate.wait(Need::Inbox).await {
            tracing::warn!(%error, "the worker cannot start yet");
            sleep(Duration::from_secs(1)).await;
        }
    }

    async fn keep_raising(&self) -> Infallible {
        if !self.raises_outcomes {
            return pending().await;
        }
        self.inbox
            .sweeper
            .keep_raising(Duration::ZERO, self.poll_pause())
            .await
    }

    /// A worker that may not write what that takes still works the jobs that are there.
    async fn raise_outcomes(&self) -> Result<usize> {
        match self.inbox.sweeper.raise_outcomes().await {
            Err(error) if !self.raises_outcomes && !error.is_transient() => {
                tracing::warn!(%error, "the ledger failed to raise outcomes");
                Ok(0)
            }
            raised => raised,
        }
    }

    async fn keep_pruning(&self) -> Infallible {
        loop {
            let pause = match self.inbox.prune(self.retention).await {
                Ok(_) => PRUNE_INTERVAL,
                Err(error) => {
                    tracing::warn!(%error, "the worker failed to prune");
                    PRUNE_RETRY_PAUSE
                }
            };
            sleep(pause).await;
        }
    }

    async fn keep_gauges(&self) -> Infallible {
        #[cfg(feature = "metrics")]
        return self.inbox.keep_gauges().await;
        #[cfg(not(feature = "metrics"))]
        pending().await
    }
}

/// Runs the handlers' loop and, if the worker sends, that loop beside it. Returns how many attempts they made.
async fn dispatch(
    worker: &Arc<Worker>,
    sender: Option<&Arc<Worker>>,
    leases: &Arc<HeldJobs>,
    stage: &watch::Receiver<Stage>,
    until: Until,
) -> Result<u64> {
    metrics::register();
    let run = |worker| Dispatcher::new(worker, leases, stage.clone(), until).run();
    let sends = async {
        match sender {
            Some(sender) => run(sender).await,
            None => Ok(0),
        }
    };
    tokio::select! {
        (handled, sent) = async { tokio::join!(run(worker), sends) } => Ok(handled? + sent?),
        never = leases.keep_renewing(&worker.inbox.database, worker.lease) => match never {},
    }
}
