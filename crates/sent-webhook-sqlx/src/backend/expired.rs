//! Finds the jobs whose leases have expired, and takes them from their workers.

use std::time::Duration;

use super::{
    Backend, Lease, Queue, Result,
    statement::{Sql, statement},
};
use crate::{JobState, scope::Scope, time::millis};

pub(crate) struct Expired {
    pub(crate) lease: Lease,
    pub(crate) queue: Queue,
    pub(crate) attempts: i64,
}

/// What becomes of a job whose lease has expired.
#[derive(Clone, Copy)]
pub(crate) enum LeaseEnd {
    TakeOver {
        token: i64,
        lease: Duration,
        /// The job's attempts, with the new one.
        attempts: i64,
    },
    /// It becomes pending, and gets its attempt back.
    HandBack,
    DeadLetter,
}

impl dyn Backend + '_ {
    /// Those in the scope that expired first.
    pub(crate) async fn expired(&mut self, scope: &Scope, limit: i64) -> Result<Vec<Expired>> {
        const SQL: Sql = Sql {
            postgres: "
                SELECT id, token, attempts, substr(last_error, 1, 1) AS last_error FROM sent_webhook_inbox
                WHERE state = 'running' AND state_at <= now_ms()
                  AND ($1 IS NULL OR namespace = $1 OR (namespace >= $2 AND namespace < $3))
                ORDER BY state_at, id LIMIT $4",
            sqlite: "
                SELECT id, token, attempts, substr(last_error, 1, 1) AS last_error
                FROM sent_webhook_inbox INDEXED BY sent_webhook_inbox_by_state
                WHERE state = 'running' AND state_at <= now_ms()
                  AND ($1 IS NULL OR namespace = $1 OR (namespace >= $2 AND namespace < $3))
                ORDER BY state_at, id LIMIT $4",
        };
        let find = statement(SQL)
            .bind_scope(scope)
            .bind(limit)
            .fetch(self, |row| {
                Ok(Expired {
                    lease: Lease {
                        id: row.get("id")?,
                        token: row.optional("token")?.unwrap_or(0),
                    },
                    queue: Queue::read(row)?,
                    attempts: row.get("attempts")?,
                })
            });
        find.await
    }

    /// Returns whether it did, which it does only if the expired lease is still on the row and has
    /// not been renewed.
    pub(crate) async fn end_lease(
        &mut self,
        expired: &Expired,
        ending: LeaseEnd,
        error: &str,
    ) -> Result<bool> {
        const SQL: Sql = Sql {
            // `|| ''` and `+ 0` keep the planner on the primary key.
            postgres: "
                UPDATE sent_webhook_inbox SET state = $3, token = $4, state_at = now_ms() + $5, attempts = $6, last_error = $7
                WHERE id = (
                    SELECT id FROM sent_webhook_inbox
                    WHERE id = $1 AND coalesce(token, 0) = $2 AND state || '' = 'running' AND state_at + 0 <= now_ms()
                    FOR UPDATE SKIP LOCKED
                )",
            sqlite: "
                UPDATE sent_webhook_inbox SET state = $3, token = $4, state_at = now_ms() + $5, attempts = $6, last_error = $7
                WHERE id = $1 AND coalesce(token, 0) = $2 AND state = 'running' AND state_at <= now_ms()",
        };
        let end = statement(SQL)
            .bind(expired.lease.id)
            .bind(expired.lease.token);
        let end = match ending {
            LeaseEnd::TakeOver {
                token,
                lease,
                attempts,
            } => end
                .bind(JobState::Running.as_str())
                .bind(token)
                .bind(millis(lease))
                .bind(attempts),
            LeaseEnd::HandBack => end
                .bind(JobState::Pending.as_str())
                .bind(None::<i64>)
                .bind(expired.queue.time_shift())
                .bind(expired.attempts - 1),
            LeaseEnd::DeadLetter => end
                .bind(JobState::Dead.as_str())
                .bind(None::<i64>)
                .bind(0)
                .bind(expired.attempts),
        };
        let error = expired.queue.stored_error(error);
        Ok(end.bind(&error[..]).execute(self).await? > 0)
    }
}
