//! What a worker does to jobs.

use std::{collections::HashMap, sync::Arc, time::Duration};

use sent_webhook::dedupe::Key;

use crate::{
    database::{Db, Row, Rows, Statement, sql},
    error::Result,
    model::{JobId, JobState, Lease, Queue},
    time::millis,
};

pub(crate) const EXPIRED: &str =
    "the lease ended with no result: the worker died, or lost the database";

/// The condition of the index `sent_webhook_jobs_under_way`.
pub(super) const UNDER_WAY: &str =
    "(state = 'running' OR (state = 'pending' AND burst IS NOT NULL))";

/// What a claim needs to know of a job that has not finished.
#[derive(Clone, Debug)]
pub(crate) struct OpenJob {
    pub(crate) id: JobId,
    pub(crate) lane: Key,
    pub(crate) state: JobState,
    /// When it is due, or when its lease ends.
    pub(crate) state_at: i64,
    pub(crate) received_at: i64,
    pub(crate) queue: Queue,
    pub(crate) position: Vec<u8>,
    pub(crate) bytes: u64,
    pub(crate) thread: Option<Key>,
    pub(crate) burst: Option<JobId>,
}

/// Which of a lane's pending jobs come first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Order {
    /// Those that have been due for the longest. Any number of them can run at once.
    None,
    /// By the events' own times, and one at a time.
    ByContact,
}

/// In each lane, the jobs that are running or in a burst, and the first `limit` that are pending. With
/// no order, that is `limit` of the live jobs and as many of the others. A job may be given twice.
pub(crate) async fn open_jobs(
    db: &mut Db<'_>,
    lanes: &[Key],
    order: Order,
    limit: usize,
) -> Result<Vec<OpenJob>> {
    const COLUMNS: &str =
        "id, lane, state, state_at, received_at, queue, position, bytes, thread, burst";
    let first = |index: &str, queues: &str, column: &str| {
        format!(
            "FROM sent_webhook_jobs /* INDEXED BY sent_webhook_jobs_{index} */
             WHERE lane = asked.key AND state = 'pending' AND {queues} ORDER BY queue, {column}, id LIMIT :limit"
        )
    };
    let windows = match order {
        Order::ByContact => vec![first("by_position", "true", "position")],
        Order::None => vec![
            first("by_due", "queue = 0", "state_at"),
            first("by_due", "queue > 0", "state_at"),
        ],
    };
    let mut postgres = format!(
        "SELECT {COLUMNS} FROM sent_webhook_jobs /* INDEXED BY sent_webhook_jobs_under_way */
         WHERE lane = ANY (:lanes) AND {UNDER_WAY}"
    );
    let mut sqlite = postgres.clone();
    for window in windows {
        postgres += &format!(
            " UNION ALL SELECT jobs.* FROM :asked, LATERAL (SELECT {COLUMNS} {window}) AS jobs"
        );
        sqlite += &format!(
            " UNION ALL SELECT {COLUMNS} FROM :asked CROSS JOIN sent_webhook_jobs NOT INDEXED WHERE id IN (SELECT id {window})"
        );
    }
    sql(postgres)
        .on_sqlite(sqlite)
        .list("lanes", lanes)
        .table("asked", Rows::default().column("key", lanes))
        .bind("limit", limit)
        .fetch(db, open_job)
        .await
}

fn open_job(row: &dyn Row) -> Result<OpenJob> {
    Ok(OpenJob {
        id: row.get("id")?,
        lane: row.get("lane")?,
        state: row.get("state")?,
        state_at: row.get("state_at")?,
        received_at: row.get("received_at")?,
        queue: row.get("queue")?,
        position: row.get("position")?,
        bytes: row.get("bytes")?,
        thread: row.get("thread")?,
        burst: row.get("burst")?,
    })
}

/// The terms on which one claim leases jobs.
#[derive(Clone, Copy)]
pub(crate) struct Grant {
    seed: i64,
    pub(crate) duration: Duration,
    /// Whether the jobs may wait before they start.
    pub(crate) is_ahead: bool,
}

impl Grant {
    pub(crate) fn new(duration: Duration, is_ahead: bool) -> Self {
        Self {
            // Adding an id cannot overflow.
            seed: rand::random_range(i64::MIN..0),
            duration,
            is_ahead,
        }
    }

    pub(crate) fn lease(self, id: JobId) -> Lease {
        Lease {
            id,
            token: self.seed.wrapping_add(id.0),
        }
    }
}

/// Leases those of the jobs that are pending or have an expired lease, and returns their ids.
///
/// It passes over a row that is locked, since whoever holds a lane must never wait for a job. Taking
/// over a job that was claimed ahead costs it no attempt, since it may never have started.
pub(crate) async fn take(db: &mut Db<'_>, grant: Grant, ids: &[JobId]) -> Result<Vec<JobId>> {
    sql("UPDATE sent_webhook_jobs SET
             state = 'running', state_at = now_ms() + :duration, token = :seed + id, is_ahead = :is_ahead AND state = 'pending',
             attempts = CASE WHEN state = 'running' AND is_ahead THEN attempts ELSE attempts + 1 END,
             last_error = CASE WHEN state = 'running' THEN :expired ELSE last_error END
         WHERE ctid = ANY (ARRAY(
             SELECT ctid FROM sent_webhook_jobs
             WHERE id = ANY (:ids) AND (state || '' = 'pending' OR (state || '' = 'running' AND state_at <= now_ms()))
             FOR UPDATE SKIP LOCKED
         ))
         RETURNING id")
    .list("ids", ids.iter().copied())
    .bind("duration", millis(grant.duration))
    .bind("seed", grant.seed)
    .bind("is_ahead", grant.is_ahead)
    .bind("expired", EXPIRED.as_bytes())
    .fetch(db, |row| row.get("id"))
    .await
}

/// Gives back those of the jobs that were claimed ahead and have an expired lease, with their attempts.
pub(crate) async fn free_unstarted(db: &mut Db<'_>, ids: &[JobId]) -> Result<()> {
    sql("UPDATE sent_webhook_jobs SET state = 'pending', state_at = received_at, attempts = attempts - 1, token = NULL
         WHERE id = ANY (ARRAY(
             SELECT id FROM sent_webhook_jobs
             WHERE id = ANY (:ids) AND is_ahead AND state || '' = 'running' AND state_at <= now_ms()
             FOR UPDATE SKIP LOCKED
         ))")
    .list("ids", ids.iter().copied())
    .run(db)
    .await
}

/// Makes these texts one burst, for every attempt and every replay. This transaction must have leased them.
pub(crate) async fn fix_burst(db: &mut Db<'_>, first: JobId, texts: &[JobId]) -> Result<()> {
    sql("UPDATE sent_webhook_jobs SET burst = :first WHERE id = ANY (:ids)")
        .bind("first", first)
        .list("ids", texts.iter().copied())
        .run(db)
        .await
}

/// How a lease ends.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Transition {
    Complete,
    Retry {
        delay: Duration,
        error: Arc<str>,
    },
    /// The same, but the job gets its attempt back. A send that waits for its next step has no error.
    Postpone {
        delay: Duration,
        error: Option<Arc<str>>,
    },
    DeadLetter {
        error: Arc<str>,
    },
    /// Dead-letters a job whose last attempt never reported back. Taking it over was no attempt.
    Expire,
    /// Gives the job back, with its attempt and its place in the queue.
    Release,
}

impl Transition {
    pub(crate) fn state(&self) -> JobState {
        match self {
            Self::Complete => JobState::Done,
            Self::Retry { .. } | Self::Postpone { .. } | Self::Release => JobState::Pending,
            Self::DeadLetter { .. } | Self::Expire => JobState::Dead,
        }
    }

    /// The new `state_at`, in milliseconds from now. `None` stands for the job's `received_at`.
    fn delay(&self) -> Option<i64> {
        match self {
            Self::Retry { delay, .. } | Self::Postpone { delay, .. } => Some(millis(*delay)),
            Self::Complete | Self::DeadLetter { .. } | Self::Expire => Some(0),
            Self::Release => None,
        }
    }

    /// How many attempts the job gets back.
    fn refund(&self) -> i64 {
        matches!(self, Self::Postpone { .. } | Self::Expire | Self::Release).into()
    }

    pub(crate) fn error(&self) -> Option<&str> {
        match self {
            Self::Retry { error, .. } | Self::DeadLetter { error } => Some(error),
            Self::Postpone { error, .. } => error.as_deref(),
            Self::Expire => Some(EXPIRED),
            Self::Complete | Self::Release => None,
        }
    }
}

const IS_HELD: &str = "id = ANY (:ids) AND token = ANY (:tokens)";

fn with_leases<'a>(text: String, leases: &[Lease]) -> Statement<'a> {
    sql(text)
        .list("ids", leases.iter().map(|lease| lease.id))
        .list("tokens", leases.iter().map(|lease| lease.token))
}

/// Ends each lease that is still on its row, and returns those leases. The caller must then see to
/// it that a claim visits their lanes, or those sleep until the leases would have ended.
pub(crate) async fn end(
    db: &mut Db<'_>,
    leases: &[Lease],
    transition: &Transition,
) -> Result<Vec<JobId>> {
    let text = format!(
        "UPDATE sent_webhook_jobs SET
             state = :state, state_at = coalesce(now_ms() + :delay, received_at), attempts = attempts - :refund,
             token = NULL, last_error = coalesce(:error, last_error)
         WHERE {IS_HELD} RETURNING id"
    );
    with_leases(text, leases)
        .bind("state", transition.state().as_str())
        .bind("delay", transition.delay())
        .bind("refund", transition.refund())
        .bind("error", transition.error().map(str::as_bytes))
        .fetch(db, |row| row.get("id"))
        .await
}

/// Leases that are to end, gathered so that those which end alike share a statement.
#[derive(Default)]
pub(crate) struct Endings<'a>(HashMap<&'a Transition, Vec<Lease>>);

impl<'a> Endings<'a> {
    pub(crate) fn add(&mut self, leases: &[Lease], transition: &'a Transition) {
        self.0.entry(transition).or_default().extend(leases);
    }

    pub(crate) fn statements(&self) -> usize {
        self.0.len()
    }

    /// Does [`end`] for them all.
    pub(crate) async fn write(&self, db: &mut Db<'_>) -> Result<Vec<JobId>> {
        let mut ended = Vec::new();
        for (transition, leases) in &self.0 {
            ended.extend(end(db, leases, transition).await?);
        }
        Ok(ended)
    }
}

/// Returns the ids of those that it has renewed. It passes over a row that is locked, most often by
/// the job's own transaction.
pub(crate) async fn renew(
    db: &mut Db<'_>,
    leases: &[Lease],
    duration: Duration,
) -> Result<Vec<JobId>> {
    let text = format!(
        "UPDATE sent_webhook_jobs SET state_at = now_ms() + :duration
         WHERE id = ANY (ARRAY(SELECT id FROM sent_webhook_jobs WHERE {IS_HELD} FOR UPDATE SKIP LOCKED)) RETURNING id"
    );
    let renew = with_leases(text, leases).bind("duration", millis(duration));
    renew.fetch(db, |row| row.get("id")).await
}

/// Locks the rows of the leases that are still on them, and returns those leases.
pub(crate) async fn lock(db: &mut Db<'_>, leases: &[Lease]) -> Result<Vec<Lease>> {
    let text = format!("SELECT id, token FROM sent_webhook_jobs WHERE {IS_HELD} FOR UPDATE");
    let lease = |row: &dyn Row| {
        Ok(Lease {
            id: row.get("id")?,
            token: row.get("token")?,
        })
    };
    with_leases(text, leases).fetch(db, lease).await
}

/// The ids of those that are still on their rows.
pub(crate) async fn held(db: &mut Db<'_>, leases: &[Lease]) -> Result<Vec<JobId>> {
    let read = with_leases(
        format!("SELECT id FROM sent_webhook_jobs WHERE {IS_HELD}"),
        leases,
    );
    read.fetch(db, |row| row.get("id")).await
}
