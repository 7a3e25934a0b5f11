//! What a database must do. All SQL lives in this module, and no decision does.
//!
//! Each operation is a method on a connection, and takes and returns plain data. It applies no
//! deadline and begins no transaction: the [executor](crate::executor) does both. To add one,
//! declare it in its trait here and write it once for each database.

#[macro_use]
mod sql;

#[macro_use]
mod extension;

#[macro_use]
mod survey;

mod data;
mod dialect;
mod driver;
mod erasure;
mod ledger;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
#[cfg(feature = "sqlite")]
pub(crate) mod sqlite;
mod statement;

use std::time::Duration;

use async_trait::async_trait;
use sent_webhook::dedupe::{Claim, Key};

pub use self::dialect::Dialect;
use self::statement::Statements;
pub(crate) use self::{
    data::{
        Change, Depth, Due, EntryRow, Finished, KeyBytes, Lease, NewFact, NewRow, Page, Place,
        Position, REPLAY_MARK, REPLAY_OFFSET, Transition, UnplacedRow,
    },
    driver::{Connection, Driver, Fault, classify},
    erasure::{ERASED_BODY, Erasure},
    extension::{Extension, Installed},
    ledger::{
        Arrears, ChangedKey, ConsentRow, Fact, FactKind, FactRange, Link, MessageRow, OldMessage,
        Pass, Rights, Stage, StoredEvent, Tables,
    },
};
use crate::{Error, JobState, scope::Scope};

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// A connection to either database.
pub(crate) trait Backend:
    Schema
    + Extensions
    + InboxTable
    + JobQueue
    + DedupeTable
    + LedgerPush
    + OrderTables
    + Survey
    + Statements
    + Send
{
}

#[cfg(feature = "postgres")]
impl Backend for sqlx::PgConnection {}
#[cfg(feature = "sqlite")]
impl Backend for sqlx::SqliteConnection {}

#[async_trait]
pub(crate) trait Schema {
    /// The stored format's version, or 0 if there are no tables.
    async fn format_version(&mut self) -> Result<i64>;

    /// Creates format 1 unless another process just has, and returns the version. Needs a
    /// transaction.
    async fn create_tables(&mut self) -> Result<i64>;

    fn dialect(&self) -> Dialect;

    /// Creates an extension's tables, unless another process just has. Needs a transaction.
    async fn install(&mut self, extension: Extension) -> Result<()>;

    /// The database's clock.
    async fn now(&mut self) -> Result<i64>;
}

#[async_trait]
pub(crate) trait InboxTable {
    /// Inserts the rows that conflict with nothing, and returns their event and signed keys.
    async fn insert(&mut self, rows: &[&NewRow]) -> Result<Vec<(KeyBytes, KeyBytes)>>;

    /// For each row, the age in milliseconds of a stored row that has one of its keys.
    async fn find_copies(&mut self, rows: &[&NewRow]) -> Result<Vec<Option<i64>>>;

    /// Moves the source of new ids past the stored ones, if a restore has left it behind.
    async fn advance_ids(&mut self) -> Result<()>;

    /// Each state, with its number of rows and its earliest `state_at`.
    async fn counts(&mut self, scope: &Scope) -> Result<Vec<(String, i64, i64)>>;

    /// The page's ids, found by walking back over at most `window` ids of any state.
    async fn ids_by_age(&mut self, page: &Page, window: i64) -> Result<Vec<i64>>;

    /// The page's ids, found by reading all that the state's index has.
    async fn ids_by_state(&mut self, page: &Page, state: JobState) -> Result<Vec<i64>>;

    async fn entries(&mut self, ids: &[i64]) -> Result<Vec<EntryRow>>;

    /// The next finished rows of every namespace, each with whether `scope` covers it.
    async fn finished(
        &mut self,
        scope: &Scope,
        rows: Finished,
        after: Position,
        limit: i64,
    ) -> Result<Vec<(i64, i64, bool)>>;

    /// Deletes those of `ids` that still match `rows`.
    async fn delete(&mut self, ids: &[i64], rows: Finished) -> Result<u64>;

    /// Makes rows due with no attempts: those of `ids` that match `only`, or all of them. A row that
    /// had finished becomes a replay.
    async fn requeue(&mut self, ids: &[i64], only: Option<Finished>) -> Result<u64>;
}

/// None of these waits for a row that another transaction has locked.
#[async_trait]
pub(crate) trait JobQueue {
    /// Leases pending jobs, oldest first and replays last, and returns each with a `from` for the next claim.
    async fn claim(
        &mut self,
        due: &Due,
        token: i64,
        lease: Duration,
    ) -> Result<Vec<(EntryRow, i64)>>;

    /// Running jobs whose leases have expired, other than `held`, with their tokens and attempts.
    async fn expired(
        &mut self,
        scope: &Scope,
        held: &[i64],
        limit: i64,
    ) -> Result<Vec<(i64, i64, i64)>>;

    /// Leases a job anew, if the `expired` lease is still on it and has not been renewed.
    async fn take_over(
        &mut self,
        expired: Lease,
        token: i64,
        lease: Duration,
        error: &str,
    ) -> Result<Option<EntryRow>>;

    /// Ends a job as dead, on the same condition.
    async fn dead_letter(&mut self, expired: Lease, error: &str) -> Result<bool>;

    /// Applies each change whose lease is still on its row, and returns those rows' ids. No id
    /// may appear twice.
    async fn apply(&mut self, changes: &[Change]) -> Result<Vec<i64>>;

    /// The rows that are leased under one of `tokens`, each with its token.
    async fn leased(&mut self, tokens: &[i64]) -> Result<Vec<(i64, i64)>>;

    /// Completes a job inside its handler's transaction. This one does wait for the row.
    async fn complete(&mut self, lease: Lease) -> Result<bool>;
}

#[async_trait]
pub(crate) trait DedupeTable {
    /// Whether a live key of the claim is completed. `None` if neither key is live.
    async fn keys_completed(&mut self, claim: &Claim) -> Result<Option<bool>>;

    /// Takes each key that is free or already this claim's, and returns how many.
    async fn take_keys(&mut self, claim: &Claim) -> Result<u64>;

    async fn complete_keys(&mut self, claim: &Claim) -> Result<()>;

    async fn release_keys(&mut self, claim: &Claim) -> Result<()>;

    /// Deletes a completed key, and the one that was completed with it.
    async fn forget_key(&mut self, key: Key) -> Result<bool>;

    async fn prune_keys(&mut self, limit: i64) -> Result<u64>;
}

#[async_trait]
pub(crate) trait Extensions {
    async fn installed(&mut self, extension: Extension) -> Result<Option<Installed>>;

    /// Adds the `rows` ids below `before` to the extension's backlog. Needs a transaction.
    async fn backfill(&mut self, extension: Extension, before: i64, rows: i64) -> Result<()>;
}

#[async_trait]
pub(crate) trait LedgerPush {
    /// As [`InboxTable::insert`], and with the same commit, the facts of the rows that are new.
    /// Needs [`Access::Atomic`](crate::executor::Access).
    async fn insert_with_facts(
        &mut self,
        tables: Tables,
        rows: &[&NewRow],
        facts: &[NewFact],
    ) -> Result<Vec<(KeyBytes, KeyBytes)>>;
}

/// All of these need a transaction that began with `lock_order`.
#[async_trait]
pub(crate) trait OrderTables {
    /// Keeps other ordered claims out, and returns whether any job has yet to be placed.
    async fn lock_order(&mut self) -> Result<bool>;

    /// Removes up to `limit` ids from the backlog, and returns them with their unfinished jobs.
    async fn take_order_backlog(&mut self, limit: i64) -> Result<Vec<UnplacedRow>>;

    /// Records the places, and marks for `advance_contacts` the contacts whose next job may change.
    async fn place(&mut self, places: &[Place]) -> Result<()>;

    /// Chooses the next job of each contact that is marked or was claimed, and has none running.
    /// Such a contact goes to the back of the queue. Returns how many of them have a job.
    async fn advance_contacts(&mut self) -> Result<u64>;

    /// Leases the chosen jobs of the contacts that have waited longest.
    async fn claim_in_order(
        &mut self,
        due: &Due,
        token: i64,
        lease: Duration,
    ) -> Result<Vec<EntryRow>>;
}

/// Looks over the whole inbox, and keeps the record of pruning.
#[async_trait]
pub(crate) trait Survey {
    /// The next rows, by id.
    async fn scan(&mut self, scope: &Scope, after: i64, limit: i64) -> Result<Vec<EntryRow>>;

    /// Counts no further than `limit` in each state.
    #[cfg_attr(not(feature = "metrics"), expect(dead_code))]
    async fn depth(&mut self, limit: i64) -> Result<Depth>;

    /// Takes the locks and needs the rights that a push does, and stores nothing.
    async fn probe_insert(&mut self) -> Result<()>;

    async fn record_prune(&mut self, scope: &Scope, until: i64) -> Result<()>;

    /// Each [stored scope](Scope::to_stored) that was pruned, and how far.
    async fn prunes(&mut self) -> Result<Vec<(Vec<u8>, i64)>>;
}
