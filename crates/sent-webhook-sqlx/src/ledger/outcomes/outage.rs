//! Notices when nobody has kept the ledger.
//!
//! The receiver was most likely down too, and Sent's retries are still on their way. Without this,
//! each outage would end in a flood of messages that seem to have timed out.

use std::{convert::Infallible, time::Duration};

use jiff::Timestamp;
use tokio::time::sleep;

use super::Tracked;
use crate::{
    Error,
    backend::{Clock, Tables},
    executor::Operation,
    ledger::Keeper,
    time::{millis, timestamp},
};

/// A longer time with nobody keeping the ledger is an outage.
const MAX_GAP: Duration = Duration::from_secs(10);
const HEARTBEAT: Duration = Duration::from_secs(1);

/// The latest outage, in the database's milliseconds.
#[derive(Clone, Copy)]
pub(super) struct Outage {
    from: i64,
    until: i64,
}

impl Outage {
    pub(super) fn latest(clock: &Clock) -> Self {
        if clock.now - clock.kept_at > millis(MAX_GAP) {
            Self {
                from: clock.kept_at,
                until: clock.now,
            }
        } else {
            Self {
                from: clock.outage_from,
                until: clock.outage_until,
            }
        }
    }

    /// When a message's grace ends, if it waited through this outage and has had none before.
    pub(super) fn grace_for(self, tracked: &Tracked) -> Option<Timestamp> {
        let waited = self.until - self.from.max(tracked.at.as_millisecond());
        let is_owed = waited > millis(MAX_GAP) && tracked.put_off_until.is_none();
        is_owed.then(|| timestamp(self.until + millis(tracked.grace)))
    }
}

impl Keeper {
    /// It runs beside the upkeep, which can be busy for longer than the gap.
    pub(super) async fn keep_the_clock(&self) -> Infallible {
        loop {
            sleep(HEARTBEAT).await;
            // Whatever keeps this from the database is logged by the upkeep.
            if self.known_rights().writable == Tables::Reports {
                self.wind_the_clock().await.ok();
            }
        }
    }

    /// Records that the ledger is kept, and returns the clock as it was. It writes only while a
    /// message may be waiting, so an idle database stays idle.
    pub(super) async fn wind_the_clock(&self) -> Result<Clock, Error> {
        let clock = self
            .executor
            .run(Operation::READ, |db| Box::pin(db.clock()));
        let clock = clock.await?;
        if clock.may_have_waiting_messages() && clock.now - clock.kept_at >= millis(HEARTBEAT) {
            let outage = Outage::latest(&clock);
            let set = self.executor.run(Operation::WRITE, |db| {
                Box::pin(db.set_clock(clock.now, outage.from, outage.until))
            });
            set.await?;
        }
        Ok(clock)
    }
}
