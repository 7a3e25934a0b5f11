//! What the executor needs to know about a kind of database.

use sqlx::Database;

use super::{Backend, Result};

pub(crate) type Connection<D> = <<D as Driver>::Database as Database>::Connection;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum IfMissing {
    Create,
    Refuse,
}

/// A kind of work. Each has its own allowance of connections, so that none can hold up another.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Lane {
    /// Work that a request waits for: pushes, and the dedupe store's claims.
    Request,
    /// Claims, renewals and results.
    Worker,
    /// The ledger's reads.
    Lookup,
    /// Everything else.
    Maintenance,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    Read,
    /// Statements that need not commit together.
    Write,
    /// One statement on PostgreSQL, and several that commit together on SQLite.
    Atomic,
    Transaction,
}

/// What opening a URL gives.
pub(crate) struct Opened<D: Driver> {
    pub(crate) driver: D,
    /// The first of the executor's own connections.
    pub(crate) first: Connection<D>,
    /// The most that it may have, if the URL limits them.
    pub(crate) max_connections: Option<u32>,
    /// For the jobs' transactions.
    pub(crate) pool: sqlx::Pool<D::Database>,
}

pub(crate) trait Driver: Send + Sync + Sized {
    type Database: Database<Connection: Backend>;

    /// Whether a connection can go silent, so that one which is slow has to be closed.
    const NETWORKED: bool;

    /// Opens one of the executor's own connections.
    fn connect(&self) -> impl Future<Output = Result<Connection<Self>>> + Send;

    /// Sets what a write of ours needs on one of the application's connections.
    fn borrow(&self, connection: &mut Connection<Self>) -> impl Future<Output = Result<()>> + Send;

    /// The statement that opens the transaction of an operation, if it needs one.
    fn begin(&self, access: Access) -> Option<&str>;

    /// Says that an operation is under way, over all its tries, until the guard is dropped.
    fn announce(&self, lane: Lane) -> impl Future<Output = impl Send> + Send;

    /// Waits for one try's turn, which lasts until the guard is dropped.
    fn turn(&self, lane: Lane, access: Access) -> impl Future<Output = impl Send> + Send;

    /// Fails if what was just committed may not be where it belongs.
    fn check_storage(&self) -> Result<()>;

    /// Does what the database needs before a connection that was [`Fault::Unavailable`] is closed.
    fn retire(&self, connection: &mut Connection<Self>) -> impl Future<Output = ()> + Send;

    /// Runs after all other connections have closed.
    fn close(&self) -> impl Future<Output = Result<()>> + Send;
}

/// What an error means for the operation and its connection.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    /// The database has no room for a writer or a connection just now. Nothing was changed.
    Busy,
    /// Another transaction holds something that the statement needs. Nothing was changed.
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    Locked,
    /// The connection is of no further use, and the statement may have taken effect.
    Unavailable,
    /// The statement was refused, perhaps for just one of its rows.
    Rejected,
    /// Trying again at once would not help.
    Permanent,
}

/// An error's fault, and advice where the database's own words do not name the cause.
pub(crate) fn classify(error: &sqlx::Error) -> (Fault, Option<&'static str>) {
    use sqlx::Error::{Database, Io, PoolTimedOut, Protocol, WorkerCrashed};
    match error {
        Io(_) | Protocol(_) | WorkerCrashed => (Fault::Unavailable, None),
        PoolTimedOut => (Fault::Busy, None),
        Database(error) => {
            #[cfg(feature = "postgres")]
            if let Some(error) = error.try_downcast_ref() {
                return super::postgres::classify(error);
            }
            #[cfg(feature = "sqlite")]
            if let Some(error) = error.try_downcast_ref() {
                return super::sqlite::classify(error);
            }
            (Fault::Permanent, None)
        }
        _ => (Fault::Permanent, None),
    }
}
