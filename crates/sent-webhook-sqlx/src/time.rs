//! The database keeps times as Unix milliseconds.

use std::time::Duration;

use jiff::Timestamp;

/// Longer times count as this, so that neither the database's arithmetic nor Tokio's overflows.
pub(crate) const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

pub(crate) const PRUNE_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) fn millis(duration: Duration) -> i64 {
    duration.min(CENTURY).as_millis() as i64
}

pub(crate) fn timestamp(millis: i64) -> Timestamp {
    Timestamp::from_millisecond(millis).unwrap_or(Timestamp::MAX)
}
