//! The statements, by table. Each takes and returns plain data, and makes no decision. The caller
//! gives it a deadline and a transaction.
//!
//! A queue's statistics are always stale, so the statements leave the planner no choice. SQLite's
//! name their indexes. PostgreSQL's run with the settings in `database/postgres/driver.rs`, and use
//! `= ANY`, `ON CONFLICT` or a lateral subquery where a join would let it read a whole table.

pub(crate) mod accounts;
pub(crate) mod consent;
pub(crate) mod consent_events;
pub(crate) mod dedupe;
pub(crate) mod entries;
pub(crate) mod erasures;
pub(crate) mod events;
#[cfg(feature = "metrics")]
pub(crate) mod gauges;
pub(crate) mod jobs;
pub(crate) mod lanes;
pub(crate) mod leases;
pub(crate) mod message_lists;
pub(crate) mod messages;
pub(crate) mod sends;
pub(crate) mod settings;
pub(crate) mod sweeping;

/// How many keys or rows go into one statement, so that it never runs past its deadline.
pub(crate) const BATCH_SIZE: usize = 1000;

/// Where a walk by key goes on from. No bytes at all sort before every key.
fn after(key: Option<sent_webhook::dedupe::Key>) -> Vec<u8> {
    key.map_or(Vec::new(), |key| key.as_bytes().to_vec())
}
