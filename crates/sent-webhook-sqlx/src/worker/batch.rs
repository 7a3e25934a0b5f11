//! What a claim gives the worker.

use tokio::time::Instant;

use crate::{JobId, backend::ClaimedRow};

/// A longer body is read when its job starts, so that the jobs which wait take little memory.
pub(super) const MAX_WAITING_BODY_BYTES: i64 = 16 * 1024;

/// The jobs of one claim.
pub(super) struct Batch {
    pub(super) turns: Vec<LeasedTurn>,
    pub(super) token: i64,
    /// A time before the leases began.
    pub(super) asked_at: Instant,
    /// Whether another claim may find more at once.
    pub(super) has_more: bool,
}

/// Jobs that run one after another. Without order, each turn has one.
pub(super) struct LeasedTurn {
    pub(super) jobs: Vec<ClaimedRow>,
    /// These follow, and have yet to be leased.
    pub(super) successors: Vec<JobId>,
}

impl LeasedTurn {
    pub(super) fn of_one(job: ClaimedRow) -> Self {
        Self {
            jobs: vec![job],
            successors: Vec::new(),
        }
    }
}
