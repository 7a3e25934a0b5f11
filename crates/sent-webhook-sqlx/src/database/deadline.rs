//! How long connecting and stopping may take. `operation.rs` has the operations' deadlines.

use std::time::Duration;

pub(crate) const CONNECT: Duration = Duration::from_secs(30);

/// For the test of one of our connections that has been idle.
pub(crate) const PING: Duration = Duration::from_millis(500);

/// For the test of a connection in the jobs' pool.
#[cfg(feature = "postgres")]
pub(crate) const JOB_CONNECTION_TEST: Duration = Duration::from_secs(2);

/// For a job to get a connection from that pool.
#[cfg(feature = "postgres")]
pub(crate) const JOB_CONNECTION: Duration = Duration::from_secs(5);

/// For a job's transaction to get SQLite's write lock.
#[cfg(feature = "sqlite")]
pub(crate) const JOB_WRITE_LOCK: Duration = Duration::from_secs(30);

/// How long closing waits for pushes, and then for connections that are in use.
pub(crate) const CLOSE: Duration = Duration::from_millis(750);
