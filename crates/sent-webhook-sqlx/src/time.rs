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

const MAX_PAUSE: Duration = Duration::from_millis(100);

/// Pauses between two batches. Other processes poll for SQLite's lock, so it has to be free for
/// about half of the time.
pub(crate) async fn share_the_lock(batch_started: tokio::time::Instant) {
    tokio::time::sleep(batch_started.elapsed().min(MAX_PAUSE)).await;
}

/// The same for batches that every job waits for. They leave the lock free for a quarter of the time.
pub(crate) async fn share_the_lock_briefly(batch_started: tokio::time::Instant) {
    tokio::time::sleep((batch_started.elapsed() / 3).min(MAX_PAUSE)).await;
}
