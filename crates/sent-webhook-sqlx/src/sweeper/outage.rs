//! Notices when nobody has kept the ledger.
//!
//! The receiver was most likely down too, and Sent's retries are still on their way. Without this,
//! each outage would end in a flood of messages that seem to have timed out.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use jiff::Timestamp;

use super::Sweeper;
use crate::{
    database::Operation,
    error::Result,
    model::{Clock, Outage, Setting, Tracked},
    tables::{settings, sweeping::Work},
    time::{millis, timestamp},
};

/// A longer time with nobody keeping the ledger is an outage.
const MAX_GAP: Duration = Duration::from_secs(10);
pub(super) const HEARTBEAT: Duration = Duration::from_secs(2);

/// When a message's grace ends, if it waited through this outage and has had none before.
pub(super) fn grace_for(outage: Outage, tracked: &Tracked) -> Option<Timestamp> {
    let waited = outage.until - outage.from.max(tracked.at.as_millisecond());
    let is_owed = waited > millis(MAX_GAP) && tracked.put_off_until.is_none();
    is_owed.then(|| timestamp(outage.until + millis(tracked.grace)))
}

impl Sweeper {
    /// Records that the ledger is kept, and returns the latest outage and the work that waits. Gives
    /// `None` if there is no ledger that this process can keep.
    ///
    /// It writes only while a message may be waiting, so that an idle database stays idle. Meanwhile the
    /// process remembers for itself that it has been there.
    pub(super) async fn wind_the_clock(&self) -> Result<Option<(Outage, Work)>> {
        let settings = self.settings().await?;
        if !settings.has_ledger || settings.is_upgrading {
            return Ok(None);
        }
        let work = self.work().await?;
        if !work.may_write {
            return Ok(None);
        }
        let stored = settings.clock;
        let kept_at = stored.kept_at.max(self.shared.kept_at.load(Relaxed));
        let mut clock = Clock {
            kept_at: work.now,
            outage: stored.outage,
        };
        if work.now - kept_at > millis(MAX_GAP) {
            clock.outage = Outage {
                from: kept_at,
                until: work.now,
            };
        }
        let may_be_waiting = work.has_updates || work.first_due_at.is_some();
        if may_be_waiting && work.now - stored.kept_at >= millis(HEARTBEAT) {
            let setting = Setting::Clock(clock);
            let write = self.database.run(Operation::WRITE, |db| {
                Box::pin(settings::write(db, &setting))
            });
            write.await?;
        }
        self.shared.kept_at.fetch_max(work.now, Relaxed);
        Ok(Some((clock.outage, work)))
    }
}
