//! Changes the jobs that a worker has leased.

use std::{sync::Arc, time::Duration};

use super::{
    Backend, Lease, Queue, Result,
    statement::{Sql, statement},
};
use crate::{JobId, JobState, time::millis};

#[derive(Clone)]
pub(crate) enum Transition {
    Renew(Duration),
    Complete,
    Retry {
        delay: Duration,
        error: Arc<str>,
    },
    /// A retry that does not use up the attempt.
    Postpone {
        delay: Duration,
        error: Arc<str>,
    },
    DeadLetter {
        error: Arc<str>,
    },
    /// Gives the job back, with its attempt and its place in the queue.
    Release,
    /// Gives a text back with its attempt, until more of its burst may have come.
    Wait(Duration),
}

impl Transition {
    pub(crate) fn state(&self) -> JobState {
        match self {
            Self::Renew(_) => JobState::Running,
            Self::Complete => JobState::Done,
            Self::Retry { .. } | Self::Postpone { .. } | Self::Release | Self::Wait(_) => {
                JobState::Pending
            }
            Self::DeadLetter { .. } => JobState::Dead,
        }
    }

    /// The new `state_at`, in milliseconds from now. `None` stands for the row's `received_at`.
    fn delay(&self) -> Option<i64> {
        match self {
            Self::Renew(delay)
            | Self::Wait(delay)
            | Self::Retry { delay, .. }
            | Self::Postpone { delay, .. } => Some(millis(*delay)),
            Self::Complete | Self::DeadLetter { .. } => Some(0),
            Self::Release => None,
        }
    }

    /// How many attempts the job gets back.
    fn refund(&self) -> i64 {
        matches!(self, Self::Release | Self::Wait(_) | Self::Postpone { .. }).into()
    }

    fn error(&self) -> Option<&str> {
        match self {
            Self::Retry { error, .. }
            | Self::Postpone { error, .. }
            | Self::DeadLetter { error } => Some(error),
            Self::Renew(_) | Self::Complete | Self::Release | Self::Wait(_) => None,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Change {
    pub(crate) lease: Lease,
    pub(crate) queue: Queue,
    pub(crate) transition: Transition,
}

impl Change {
    fn time_shift(&self) -> i64 {
        if self.transition.state() == JobState::Pending {
            self.queue.time_shift()
        } else {
            0
        }
    }

    fn stored_error(&self) -> Option<Vec<u8>> {
        Some(self.queue.stored_error(self.transition.error()?))
    }
}

pub(crate) struct LeasedRow {
    pub(crate) lease: Lease,
    pub(crate) queue: Queue,
}

impl dyn Backend + '_ {
    /// Applies each change whose lease is still on its row, and returns those rows' ids. It passes
    /// over a row that another transaction has locked. No id may appear twice.
    pub(crate) async fn apply(&mut self, changes: &[Change]) -> Result<Vec<JobId>> {
        const SQL: Sql = Sql {
            // Each row finds its values by its place among the sorted ids in `$1`.
            postgres: "
                UPDATE sent_webhook_inbox SET (state, state_at, attempts, token, last_error) = (
                    SELECT $3[n], coalesce(now_ms() + $4[n], received_at) + $5[n], attempts - $6[n],
                        CASE $3[n] WHEN 'running' THEN token END, coalesce($7[n], last_error)
                    FROM width_bucket(id, $1) AS n
                )
                WHERE id = ANY (ARRAY(
                    SELECT id FROM sent_webhook_inbox WHERE id = ANY ($1) AND token = $2[width_bucket(id, $1)]
                    FOR UPDATE SKIP LOCKED
                ))
                RETURNING id",
            sqlite: "
                UPDATE sent_webhook_inbox AS job NOT INDEXED SET
                    state = change.value ->> 2,
                    state_at = coalesce(now_ms() + (change.value ->> 3), received_at) + (change.value ->> 4),
                    attempts = attempts - (change.value ->> 5),
                    token = CASE change.value ->> 2 WHEN 'running' THEN token END,
                    last_error = coalesce(unhex(change.value ->> 6), last_error)
                FROM json_each($1) AS change
                WHERE job.id = change.value ->> 0 AND job.token = change.value ->> 1
                RETURNING id",
        };
        let mut changes: Vec<_> = changes.iter().collect();
        changes.sort_unstable_by_key(|change| change.lease.id);
        let errors: Vec<_> = changes.iter().map(|change| change.stored_error()).collect();
        let rows = changes.iter().zip(&errors).map(|(change, error)| {
            [
                change.lease.id.into(),
                change.lease.token.into(),
                change.transition.state().as_str().into(),
                change.transition.delay().into(),
                change.time_shift().into(),
                change.transition.refund().into(),
                error.as_deref().into(),
            ]
        });
        statement(SQL)
            .bind_rows(rows)
            .fetch(self, |row| row.get("id"))
            .await
    }

    /// The rows that are leased under one of `tokens`.
    pub(crate) async fn leased(&mut self, tokens: &[i64]) -> Result<Vec<LeasedRow>> {
        const SQL: Sql = Sql {
            // The `ORDER BY` keeps the planner on the index of states.
            postgres: "
                SELECT id, token, substr(last_error, 1, 1) AS last_error FROM sent_webhook_inbox
                WHERE state = 'running' AND token = ANY ($1) ORDER BY state_at",
            sqlite: "
                SELECT id, token, substr(last_error, 1, 1) AS last_error
                FROM sent_webhook_inbox INDEXED BY sent_webhook_inbox_by_state
                WHERE state = 'running' AND token IN (SELECT value FROM json_each($1))",
        };
        let read = statement(SQL).bind_ids(tokens).fetch(self, |row| {
            Ok(LeasedRow {
                lease: Lease {
                    id: row.get("id")?,
                    token: row.get("token")?,
                },
                queue: Queue::read(row)?,
            })
        });
        read.await
    }

    /// Gives the other texts of a burst the ending of its first, which they have shared. It does nothing
    /// unless that is done or dead.
    pub(crate) async fn end_followers(&mut self, first: JobId, followers: &[i64]) -> Result<()> {
        const SQL: Sql = Sql {
            // `|| ''` keeps the planner on the primary key.
            postgres: "
                UPDATE sent_webhook_inbox SET (state, state_at, attempts, last_error) = (
                    SELECT state, state_at, attempts, last_error FROM sent_webhook_inbox WHERE id = $1
                )
                WHERE id = ANY ($2) AND state || '' = 'pending'
                  AND (SELECT state FROM sent_webhook_inbox WHERE id = $1) IN ('done', 'dead')",
            sqlite: "
                UPDATE sent_webhook_inbox NOT INDEXED SET (state, state_at, attempts, last_error) = (
                    SELECT state, state_at, attempts, last_error FROM sent_webhook_inbox WHERE id = $1
                )
                WHERE id IN (SELECT value FROM json_each($2)) AND state = 'pending'
                  AND (SELECT state FROM sent_webhook_inbox WHERE id = $1) IN ('done', 'dead')",
        };
        if !followers.is_empty() {
            statement(SQL)
                .bind(first)
                .bind_ids(followers)
                .execute(self)
                .await?;
        }
        Ok(())
    }

    /// Completes a job inside its handler's transaction. This one does wait for the row.
    pub(crate) async fn complete(&mut self, lease: Lease) -> Result<bool> {
        const SQL: Sql = Sql {
            postgres: "
                UPDATE sent_webhook_inbox SET state = 'done', state_at = now_ms(), token = NULL
                WHERE id = $1 AND token = $2",
            // The connection may be the application's, which would leave the old row in free space.
            sqlite: "
                PRAGMA secure_delete = ON;
                UPDATE sent_webhook_inbox SET state = 'done', state_at = now_ms(), token = NULL
                WHERE id = $1 AND token = $2",
        };
        let complete = statement(SQL).bind(lease.id).bind(lease.token);
        Ok(complete.execute(self).await? > 0)
    }
}
