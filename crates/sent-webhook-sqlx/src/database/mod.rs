//! What differs between the two databases. Every query is written once, against this.

mod connect;
mod schema;

use std::time::Duration;

use tokio::time::{Instant, sleep};

pub(crate) use self::schema::IfMissing;
use crate::Error;

/// A pool of connections to either database. It is made `From` a pool of sqlx's.
///
/// [`Job::commit`](crate::Job::commit) has an example.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Pool {
    /// With the `sqlite` feature.
    #[cfg(feature = "sqlite")]
    Sqlite(sqlx::SqlitePool),
    /// With the `postgres` feature.
    #[cfg(feature = "postgres")]
    Postgres(sqlx::PgPool),
}

#[cfg(feature = "sqlite")]
impl From<sqlx::SqlitePool> for Pool {
    fn from(pool: sqlx::SqlitePool) -> Self {
        Self::Sqlite(pool)
    }
}

#[cfg(feature = "postgres")]
impl From<sqlx::PgPool> for Pool {
    fn from(pool: sqlx::PgPool) -> Self {
        Self::Postgres(pool)
    }
}

/// Compiles an expression once for each database's pool.
macro_rules! on_pool {
    ($either:expr, |$pool:ident| $body:expr) => {
        match $either {
            #[cfg(feature = "sqlite")]
            $crate::Pool::Sqlite($pool) => $body,
            #[cfg(feature = "postgres")]
            $crate::Pool::Postgres($pool) => $body,
        }
    };
}

/// A query whose text is formatted from this crate's constants. Values are always bound.
macro_rules! query {
    ($($text:tt)*) => {
        sqlx::query(sqlx::AssertSqlSafe(format!($($text)*)))
    };
}
pub(crate) use {on_pool, query};

pub(crate) struct Dialect {
    /// The database's clock, in Unix milliseconds.
    pub(crate) now: &'static str,
    /// Starts a transaction that will write.
    pub(crate) begin: &'static str,
    among: [&'static str; 2],
    schema: schema::Statements,
}

impl Dialect {
    #[cfg(feature = "sqlite")]
    pub(crate) const SQLITE: Self = Self {
        now: "CAST(unixepoch('subsec') * 1000 AS INTEGER)",
        // A deferred transaction fails at once, with no wait, if another writes before it does.
        begin: "BEGIN IMMEDIATE",
        among: ["IN (", ")"],
        schema: schema::SQLITE,
    };

    #[cfg(feature = "postgres")]
    pub(crate) const POSTGRES: Self = Self {
        now: "(extract(epoch FROM statement_timestamp()) * 1000)::bigint",
        begin: "BEGIN ISOLATION LEVEL READ COMMITTED",
        // As an array it is evaluated once, and never becomes a join over the whole table.
        among: ["= ANY (ARRAY(", " FOR UPDATE SKIP LOCKED))"],
        schema: schema::POSTGRES,
    };

    /// Tests a column against the rows of `select` that no other transaction has locked.
    pub(crate) fn among(&self, select: &str) -> String {
        format!("{}{select}{}", self.among[0], self.among[1])
    }
}

impl Pool {
    pub(crate) fn dialect(&self) -> &'static Dialect {
        match self {
            #[cfg(feature = "sqlite")]
            Self::Sqlite(_) => &Dialect::SQLITE,
            #[cfg(feature = "postgres")]
            Self::Postgres(_) => &Dialect::POSTGRES,
        }
    }

    /// Repeats a statement that changes at most [`BATCH`] rows until none are left, and returns
    /// how many it changed.
    pub(crate) async fn in_batches(
        &self,
        statement: &str,
        values: &[Vec<u8>],
    ) -> Result<u64, Error> {
        let mut total = 0;
        loop {
            let started = Instant::now();
            let changed = on_pool!(self, |pool| {
                let query = values
                    .iter()
                    .fold(query!("{statement}"), |query, value| query.bind(value));
                query.execute(pool).await?.rows_affected()
            });
            total += changed;
            if changed < BATCH {
                return Ok(total);
            }
            // SQLite's writers poll for the lock, so it has to be free for a fair share of the time.
            sleep(started.elapsed()).await;
        }
    }
}

/// Rows changed by one statement, so that pruning never holds SQLite's one lock for long.
pub(crate) const BATCH: u64 = 1000;
pub(crate) const PRUNE_EVERY: Duration = Duration::from_secs(60);

/// Longer times count as this, so that neither the database's arithmetic nor Tokio's overflows.
pub(crate) const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

pub(crate) fn millis(duration: Duration) -> i64 {
    duration.min(CENTURY).as_millis() as i64
}
