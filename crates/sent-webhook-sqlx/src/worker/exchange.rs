//! One round with the database: records some results and claims more jobs, with one commit.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use super::{
    attempt::{Attempt, Entries, Waiting, by_id},
    claim::{Claim, Claimed},
    held::Held,
};
use crate::{
    database::{Access, Database, Db, Operation},
    error::Result,
    model::JobId,
    tables::{
        entries,
        leases::{Endings, Transition},
    },
};

/// A longer body is read when its job starts, so that the jobs which wait take little memory.
const MAX_WAITING_BYTES: u64 = 16 * 1024;

/// A lease that is to be ended.
pub(super) struct Ended {
    pub(super) job: Arc<Held>,
    pub(super) transition: Transition,
    /// What to report once that is done. A job that never started has none.
    pub(super) attempt: Option<Arc<Attempt>>,
    /// How long its handler ran.
    pub(super) duration: Option<Duration>,
    /// The job of the same turn that may start then.
    pub(super) successor: Option<Waiting>,
    pub(super) at: Instant,
    pub(super) not_before: Instant,
    /// It was in a batch that the database refused, so it may be to blame.
    pub(super) goes_alone: bool,
}

impl Ended {
    pub(super) fn new(job: Arc<Held>, transition: Transition) -> Self {
        let now = Instant::now();
        Self {
            job,
            transition,
            attempt: None,
            duration: None,
            successor: None,
            at: now,
            not_before: now,
            goes_alone: false,
        }
    }
}

pub(super) struct Exchange {
    pub(super) results: Vec<Ended>,
    pub(super) claim: Option<Claim>,
    pub(super) started: Instant,
}

pub(super) struct Reply {
    /// The jobs whose leases were still ours.
    pub(super) recorded: HashSet<JobId>,
    pub(super) claimed: Claimed,
    /// Those of the claimed rows that have been read.
    pub(super) entries: Entries,
}

impl Exchange {
    pub(super) async fn run(&self, database: &Database) -> Result<Reply> {
        let mut endings = Endings::default();
        for ended in &self.results {
            endings.add(&ended.job.leases, &ended.transition);
        }
        let operation = match (&self.claim, endings.statements()) {
            (None, 1) => Operation::JOBS,
            (_, 0) => Operation::CLAIM,
            _ => Operation::JOBS.access(Access::Transaction),
        };
        let mut reply = database
            .run(operation, |db| Box::pin(self.write(db, &endings)))
            .await?;

        // After the commit, since a process that froze while bodies were sent to it would keep its lanes.
        let jobs = reply.claimed.turns.iter().flatten();
        let short = jobs.filter(|job| job.bytes <= MAX_WAITING_BYTES);
        let ids: Vec<_> = short.flat_map(|job| job.ids.iter().copied()).collect();
        if !ids.is_empty() {
            // If this fails, each is read when it starts.
            let read = database.run(Operation::JOBS_READ, |db| Box::pin(entries::read(db, &ids)));
            reply.entries = by_id(read.await.unwrap_or_default());
        }
        Ok(reply)
    }

    /// The results come first, since they can wait for a job's row, and whoever holds a lane must not.
    async fn write(&self, db: &mut Db<'_>, endings: &Endings<'_>) -> Result<Reply> {
        let recorded = endings.write(db).await?.into_iter().collect();
        let claimed = match &self.claim {
            Some(claim) => claim.run(db).await?,
            None => Claimed::default(),
        };
        Ok(Reply {
            recorded,
            claimed,
            entries: HashMap::new(),
        })
    }
}
