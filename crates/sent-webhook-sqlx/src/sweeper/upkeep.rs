//! When the sweeper works: in the background, and when it is asked to.

use std::{convert::Infallible, time::Duration};

use tokio::time::sleep;

use super::{Sweeper, outage::HEARTBEAT};
use crate::{
    error::{Error, Fault, Result},
    time::PRUNE_INTERVAL,
};

const ROUND: Duration = Duration::from_secs(1);

impl Sweeper {
    /// What a service runs from when it first opens the ledger. Each loop can be busy for long, and holds up no other.
    pub(crate) async fn keep(self) {
        tokio::join!(
            self.keep_raising(ROUND, ROUND),
            self.every(
                ROUND,
                ROUND,
                "the ledger failed to catch up with the inbox",
                || self.if_permitted(self.read_consent())
            ),
            self.every(
                PRUNE_INTERVAL,
                PRUNE_INTERVAL,
                "the ledger failed to prune",
                || self.if_permitted(self.prune())
            ),
        );
    }

    /// Merges updates and raises outcomes at each `interval`, and shows that the ledger is kept.
    pub(crate) async fn keep_raising(&self, delay: Duration, interval: Duration) -> Infallible {
        const FAILED: &str = "the ledger failed to raise outcomes";
        tokio::select! {
            never = self.every(delay, interval, FAILED, || self.raise_outcomes()) => never,
            never = self.every(Duration::ZERO, HEARTBEAT, FAILED, || self.wind_the_clock()) => never,
        }
    }

    async fn every<T, F: Future<Output = Result<T>>>(
        &self,
        delay: Duration,
        interval: Duration,
        failure: &str,
        round: impl Fn() -> F,
    ) -> Infallible {
        sleep(delay).await;
        loop {
            let next_round = sleep(interval);
            if let Err(error) = round().await {
                self.warn(&error, failure);
            }
            next_round.await;
        }
    }

    async fn read_consent(&self) -> Result<()> {
        self.finish_refold().await?;
        self.update_consent().await
    }

    /// Brings the tables for SQL up to date with everything that is stored now.
    pub(crate) async fn catch_up(&self) -> Result<()> {
        if !self.work().await?.may_write {
            return Err(Error::database(
                "this role may not write the ledger's tables",
            ));
        }
        self.read_consent().await?;
        self.merge_updates().await
    }

    /// Does some upkeep, unless there is no ledger to keep, or this process may only read.
    pub(crate) async fn if_permitted<T>(
        &self,
        upkeep: impl Future<Output = Result<T>>,
    ) -> Result<()> {
        let settings = self.settings().await?;
        if !settings.has_ledger || settings.is_upgrading || !self.work().await?.may_write {
            return Ok(());
        }
        match upkeep.await {
            // SQLite says that a file is read-only only when a write fails.
            Err(error) if error.fault() == Fault::Permanent => {
                self.warn(&error, "could not bring the ledger up to date");
                Ok(())
            }
            done => done.map(drop),
        }
    }
}
