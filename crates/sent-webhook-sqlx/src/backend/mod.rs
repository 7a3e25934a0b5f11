//! All the SQL, and what each database's errors mean. No decision is made here.
//!
//! Each operation is a method on `dyn Backend`, which is a connection to either database. It has
//! its statement in its body, written once if both databases spell it alike, and takes and returns
//! plain data. It applies no deadline and begins no transaction: the executor does both.
//!
//! A queue's statistics are always stale, so the statements leave the planner no choice:
//!
//! - SQLite's name their indexes, and `CROSS JOIN` fixes the order of a join.
//! - PostgreSQL's run with the settings in `postgres/driver.rs`, and avoid joins, which would let
//!   it read a whole table for a few rows. They use `= ANY (ARRAY(…))`, or a lateral subquery with
//!   a `LIMIT` or an `OFFSET`, which stays one index lookup for each outer row.

mod dedupe;
mod dialect;
mod driver;
mod entries;
mod erasure;
mod expired;
mod extension;
mod finished;
mod jobs;
mod ledger;
mod order;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
mod push;
mod queue;
mod results;
mod schema;
#[cfg(feature = "sqlite")]
pub(crate) mod sqlite;
mod statement;
mod triggers;

pub use self::dialect::Dialect;
pub(crate) use self::{
    driver::{Access, Connection, Driver, Fault, IfMissing, Lane, Opened, classify},
    entries::{EntryRow, Page},
    erasure::{ERASED_BODY, Erasure},
    expired::{Expired, LeaseEnd},
    extension::Extension,
    finished::{Finished, Position},
    jobs::{Claim, ClaimedRow, Lease},
    ledger::{
        Arrears, ChangedKey, Clock, ConsentRow, Due, Fact, FactKind, FactRange, Link, MessageRow,
        OldMessage, Pass, Rights, Stage, StoredEvent, Tables,
    },
    order::{Choice, Completion, Contact, FreeContact, NewJobs, Place, Turn, UnplacedJob},
    push::{NewFact, NewPlace, NewRow, RowKeys},
    queue::Queue,
    results::{Change, Transition},
    triggers::Triggers,
};
use self::{push::Inserts, statement::Statements};
use crate::Error;

pub(crate) type Result<T> = std::result::Result<T, Error>;

pub(crate) type KeyBytes = [u8; 16];

/// A connection to either database.
pub(crate) trait Backend: Statements + Inserts + Send {}

#[cfg(feature = "postgres")]
impl Backend for sqlx::PgConnection {}
#[cfg(feature = "sqlite")]
impl Backend for sqlx::SqliteConnection {}
