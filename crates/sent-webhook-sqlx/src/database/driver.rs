//! What the engine needs to know about a kind of database.

use sqlx::Database;

use super::statement::Statements;
use crate::error::Result;

pub(crate) type ConnectionOf<D> = <<D as Driver>::Database as Database>::Connection;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum IfMissing {
    Create,
    Refuse,
}

/// A kind of work. Each has its own allowance of connections, so that none can hold up another.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Workload {
    /// Work that a request waits for: pushes, and the dedupe store's claims.
    Request,
    /// Claims, renewals and results.
    Worker,
    /// The ledger's reads.
    Lookup,
    /// The commits before and after each call to Sent.
    Sending,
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
    /// The first of our own connections.
    pub(crate) first: ConnectionOf<D>,
    /// The most that it may have, if the URL limits them.
    pub(crate) max_connections: Option<u32>,
    /// For the jobs' transactions.
    pub(crate) pool: sqlx::Pool<D::Database>,
}

pub(crate) trait Driver: Send + Sync + Sized {
    type Database: Database<Connection: Statements>;

    /// Whether a connection can go silent, so that one which is slow has to be closed.
    const NETWORKED: bool;

    /// Opens one of our own connections.
    fn connect(&self) -> impl Future<Output = Result<ConnectionOf<Self>>> + Send;

    /// Sets what a write of ours needs on one of the application's connections.
    fn borrow(
        &self,
        connection: &mut ConnectionOf<Self>,
    ) -> impl Future<Output = Result<()>> + Send;

    /// The statement that opens the transaction of an operation, if it needs one.
    fn begin(&self, access: Access) -> Option<&str>;

    /// Says that an operation is under way, over all its tries, until the guard is dropped.
    fn announce(&self, workload: Workload) -> impl Future<Output = impl Send> + Send;

    /// Waits for one try's turn, which lasts until the guard is dropped.
    fn turn(&self, workload: Workload, access: Access) -> impl Future<Output = impl Send> + Send;

    /// Fails if what was just committed may not be where it belongs.
    fn check_storage(&self) -> Result<()>;

    /// Does what the database needs before a connection that was [`Fault::Unavailable`] is closed.
    fn retire(&self, connection: &mut ConnectionOf<Self>) -> impl Future<Output = ()> + Send;

    /// Runs after all other connections have closed.
    fn close(&self) -> impl Future<Output = Result<()>> + Send;
}
