//! Puts a worker's loops together.

use std::{
    convert::Infallible,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::{
    sync::{Mutex, watch},
    time::{sleep, timeout},
};

use super::{
    Worker,
    claim::Claimer,
    record,
    recover::Recovery,
    renew::keep_renewing,
    shared::{Shared, Stage},
    start::Starter,
    supply::Supply,
};
use crate::{Error, deadline, metrics, time::PRUNE_INTERVAL};

const PRUNE_RETRY_PAUSE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
enum Until {
    Stopped,
    Idle,
}

impl Worker {
    /// Claims jobs until `stop`. Those still running at `grace_over` are cancelled and handed back.
    pub(crate) async fn run_with_grace(
        self,
        stop: impl Future,
        grace_over: impl Future<Output = ()>,
    ) {
        let shared = Arc::new(Shared::new(self));
        let wind_down = async {
            stop.await;
            shared.advance_to(Stage::Stopping);
            grace_over.await;
            shared.advance_to(Stage::Cancelled);
            sleep(deadline::HAND_BACK).await;
        };
        tokio::select! {
            biased;
            () = wind_down => {
                let jobs = shared.held.count().jobs;
                tracing::warn!(jobs, "could not hand back some jobs, which run again when their leases expire");
            }
            _ = work(&shared, Until::Stopped) => {}
            never = keep_pruning(&shared.worker) => match never {},
            never = keep_raising(&shared.worker) => match never {},
            never = metrics::keep_gauges(&shared.worker.inbox) => match never {},
        }
    }

    pub(super) async fn run_until_idle(self) -> Result<u64, Error> {
        let shared = Arc::new(Shared::new(self));
        raise_outcomes(&shared.worker).await?;
        loop {
            work(&shared, Until::Idle).await?;
            if raise_outcomes(&shared.worker).await? == 0 {
                break;
            }
        }
        shared.worker.inbox.prune(shared.worker.retention).await?;
        Ok(shared.attempts_started.load(Relaxed))
    }
}

/// Claims jobs, and then waits until every one of them is recorded.
async fn work(shared: &Arc<Shared>, until: Until) -> Result<(), Error> {
    metrics::register();
    let (recorder, results) = record::channel();
    let mut fresh = Starter::new(Arc::clone(shared), recorder.clone());
    let mut recovered = Starter::new(Arc::clone(shared), recorder);
    let claim = async move {
        let claimer = Mutex::new(Claimer::new(Arc::clone(shared)));
        let supply = Supply::new(shared, &claimer, &mut fresh);
        let recovery = Recovery {
            shared,
            claimer: &claimer,
            starter: &mut recovered,
        };
        let claimed = match until {
            Until::Stopped => {
                claim_until_stopped(shared, supply, recovery).await;
                Ok(())
            }
            Until::Idle => claim_until_idle(supply, recovery).await,
        };
        let mut claimer = claimer.into_inner();
        timeout(deadline::LAST_CLAIM, claimer.release_unconfirmed())
            .await
            .ok();
        fresh.wait_for_all().await;
        recovered.wait_for_all().await;
        claimed
    };
    let claim_and_record = async { tokio::join!(results.write_all(shared), claim) };
    tokio::select! {
        ((), claimed) = claim_and_record => claimed,
        never = keep_renewing(shared) => match never {},
    }
}

async fn claim_until_stopped(shared: &Shared, mut supply: Supply<'_>, mut recovery: Recovery<'_>) {
    let out_of_patience = async {
        shared.reaches(Stage::Stopping).await;
        sleep(deadline::LAST_CLAIM).await;
    };
    tokio::select! {
        _ = async { tokio::join!(recovery.until_stopped(), supply.until_stopped()) } => {}
        () = out_of_patience => {}
    }
}

async fn claim_until_idle(mut supply: Supply<'_>, mut recovery: Recovery<'_>) -> Result<(), Error> {
    loop {
        let (has_ended, claims_have_ended) = watch::channel(false);
        let claim = async {
            let claimed = supply.until_idle().await;
            has_ended.send_replace(true);
            claimed
        };
        let (recovered, claimed) = tokio::join!(recovery.until_idle(claims_have_ended), claim);
        claimed?;
        // A job that was recovered may need a retry, or may have held others back.
        if !recovered? {
            return Ok(());
        }
    }
}

async fn keep_raising(worker: &Worker) -> Infallible {
    if !worker.raises_outcomes {
        return std::future::pending().await;
    }
    worker.inbox.keeper.keep_raising(worker.poll_pause()).await
}

/// A worker that may not write what that takes still works the jobs that are there.
async fn raise_outcomes(worker: &Worker) -> Result<usize, Error> {
    match worker.inbox.keeper.raise_outcomes().await {
        Err(error) if !worker.raises_outcomes && !error.is_transient() => {
            tracing::warn!(%error, "the ledger failed to raise outcomes");
            Ok(0)
        }
        raised => raised,
    }
}

async fn keep_pruning(worker: &Worker) -> Infallible {
    loop {
        let pause = match worker.inbox.prune(worker.retention).await {
            Ok(_) => PRUNE_INTERVAL,
            Err(error) => {
                tracing::warn!(%error, "the worker failed to prune");
                PRUNE_RETRY_PAUSE
            }
        };
        sleep(pause).await;
    }
}
