//! How each kind of operation is run. The deadline of every operation is here.

use std::time::Duration;

use crate::backend::{Access, Lane};

/// Which failures the executor answers with another try. It always waits out a busy database.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Retry {
    Never,
    /// A lock, which leaves nothing changed.
    WhenLocked,
    /// Also a lost connection, once: running the operation twice does no harm.
    Idempotent,
}

#[derive(Clone, Copy)]
pub(crate) struct Operation {
    pub(super) lane: Lane,
    pub(super) access: Access,
    pub(super) retry: Retry,
    /// How long a connection may be silent before it is closed.
    pub(super) try_timeout: Duration,
    /// The limit on all tries, with the waits for a connection and for locks.
    pub(super) timeout: Duration,
}

impl Operation {
    /// A read of a bounded number of rows.
    pub(crate) const READ: Self = Self {
        lane: Lane::Maintenance,
        access: Access::Read,
        retry: Retry::Idempotent,
        try_timeout: Duration::from_secs(8),
        timeout: Duration::from_secs(30),
    };

    /// A read that a handler or the application waits for.
    pub(crate) const LOOKUP: Self = Self {
        lane: Lane::Lookup,
        try_timeout: Duration::from_secs(3),
        ..Self::READ
    };

    /// Tracking, which the application waits for. Doing it twice does no harm.
    pub(crate) const TRACK: Self = Self::LOOKUP.access(Access::Write);

    /// A read whose time grows with the table.
    pub(crate) const SCAN: Self = Self {
        try_timeout: Duration::from_secs(300),
        timeout: Duration::from_secs(300),
        ..Self::READ
    };

    pub(crate) const WRITE: Self = Self::READ.access(Access::Write);

    /// A write that is only worth a moment.
    pub(crate) const QUICK: Self = Self {
        timeout: Duration::from_secs(1),
        ..Self::WRITE
    };

    pub(crate) const TRANSACTION: Self = Self::READ.access(Access::Transaction);

    /// What a worker does to jobs that it has claimed.
    pub(crate) const JOBS: Self = Self {
        lane: Lane::Worker,
        try_timeout: Duration::from_secs(3),
        ..Self::WRITE
    };

    /// A read that a worker makes between its claims and results.
    pub(crate) const JOBS_READ: Self = Self::JOBS.access(Access::Read);

    /// A second claim under the same token would lease jobs that nobody starts.
    pub(crate) const CLAIM: Self = Self {
        retry: Retry::WhenLocked,
        ..Self::JOBS
    };

    pub(crate) const ORDERED_CLAIM: Self = Self::CLAIM.access(Access::Transaction);

    /// The dedupe store's work. The receiver has a shorter timeout of its own.
    pub(crate) const DEDUPE: Self = Self {
        lane: Lane::Request,
        try_timeout: Duration::from_secs(3),
        ..Self::WRITE
    };

    /// The writer decides what to try again, since it can split the batch.
    pub(crate) const fn push(try_timeout: Duration, timeout: Duration) -> Self {
        Self {
            lane: Lane::Request,
            access: Access::Write,
            retry: Retry::Never,
            try_timeout,
            timeout,
        }
    }

    /// A readiness check, on the connections that pushes use.
    pub(crate) fn probe(timeout: Duration) -> Self {
        Self {
            try_timeout: timeout / 2,
            timeout,
            ..Self::DEDUPE
        }
    }

    /// A third of the lease, which leaves time for another try before it expires.
    pub(crate) fn renewal(lease: Duration) -> Self {
        Self {
            timeout: Self::JOBS.timeout.min(lease / 3),
            ..Self::JOBS
        }
    }

    pub(crate) const fn access(self, access: Access) -> Self {
        Self { access, ..self }
    }
}
