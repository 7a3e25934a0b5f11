//! How each kind of operation is run. The deadline of every operation is here.

use std::time::Duration;

use super::driver::{Access, Workload};

/// Which failures the engine answers with another try. It always waits out a busy database.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Retry {
    Never,
    /// A lock, which leaves nothing changed.
    WhenLocked,
    /// Also a lost connection, once: running the operation twice does no harm.
    Idempotent,
}

#[derive(Clone, Copy)]
pub(crate) struct Operation {
    pub(super) workload: Workload,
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
        workload: Workload::Maintenance,
        access: Access::Read,
        retry: Retry::Idempotent,
        try_timeout: Duration::from_secs(8),
        timeout: Duration::from_secs(30),
    };

    /// A read that a handler or the application waits for.
    pub(crate) const LOOKUP: Self = Self {
        workload: Workload::Lookup,
        try_timeout: Duration::from_secs(3),
        ..Self::READ
    };

    /// Tracking, which the application waits for. Doing it twice does no harm.
    pub(crate) const TRACK: Self = Self::LOOKUP.access(Access::Write);

    /// Storing or withdrawing sends, which the application waits for. Doing it twice does no harm.
    pub(crate) const OUTBOX: Self = Self {
        workload: Workload::Lookup,
        ..Self::TRANSACTION
    };

    /// One move of a send. If it is made twice, a step is at worst in doubt.
    pub(crate) const SEND: Self = Self {
        workload: Workload::Sending,
        ..Self::LOOKUP.access(Access::Transaction)
    };

    /// The moves of many sends. If it fails, each is made alone.
    pub(crate) const SHARED_SEND: Self = Self {
        retry: Retry::Never,
        ..Self::SEND
    };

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

    /// A change to the schema, which builds indexes on tables of any size.
    pub(crate) const MIGRATION: Self = Self::SCAN.access(Access::Transaction);

    /// A worker's claims and results. It decides itself what to try again.
    pub(crate) const JOBS: Self = Self {
        workload: Workload::Worker,
        retry: Retry::Never,
        try_timeout: Duration::from_secs(3),
        ..Self::WRITE
    };

    /// A claim with no results beside it. A second one after a lost connection would lease jobs that nobody starts.
    pub(crate) const CLAIM: Self = Self {
        retry: Retry::WhenLocked,
        ..Self::JOBS.access(Access::Transaction)
    };

    /// A worker's read of the jobs that it has claimed.
    pub(crate) const JOBS_READ: Self = Self {
        retry: Retry::Idempotent,
        ..Self::JOBS.access(Access::Read)
    };

    /// The dedupe store's work. The receiver has a shorter timeout of its own.
    pub(crate) const DEDUPE: Self = Self {
        workload: Workload::Request,
        try_timeout: Duration::from_secs(3),
        ..Self::WRITE
    };

    /// The writer decides what to try again, since it can split the batch.
    pub(crate) const fn push(try_timeout: Duration, timeout: Duration) -> Self {
        Self {
            workload: Workload::Request,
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
            retry: Retry::Idempotent,
            ..Self::JOBS
        }
    }

    pub(crate) const fn access(self, access: Access) -> Self {
        Self { access, ..self }
    }
}
