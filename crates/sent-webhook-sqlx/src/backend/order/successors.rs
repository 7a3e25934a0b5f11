//! Completes jobs and leases their successors, in one commit.
//!
//! It needs no lock. Whenever a claim looks, one of the two is running, so it finds their contact busy.

use std::time::Duration;

use crate::{
    JobId,
    backend::{
        Backend, ClaimedRow, Lease, Queue, Result,
        statement::{Sql, statement},
    },
    time::millis,
};

pub(crate) struct Completion {
    pub(crate) lease: Lease,
    pub(crate) queue: Queue,
    /// It gets a lease with the same token.
    pub(crate) successor: Option<JobId>,
}

#[derive(Default)]
pub(crate) struct Completed {
    pub(crate) ids: Vec<JobId>,
    /// In no particular order.
    pub(crate) successors: Vec<ClaimedRow>,
}

impl dyn Backend + '_ {
    /// Completes each job whose lease is still on its row, and leases its successor if that is
    /// pending and due, and has not become a replay. It passes over locked rows.
    /// It needs [`Access::Atomic`](crate::backend::Access).
    pub(crate) async fn complete_and_lease(
        &mut self,
        completions: &[Completion],
        lease: Duration,
        max_body_bytes: i64,
    ) -> Result<Completed> {
        const SQL: Sql = Sql {
            // Each row finds its values by its place in `$3` or `$5`. `|| ''` and `+ 0` keep the
            // planner on the primary key, and a full join keeps it from using a nested loop.
            postgres: "
                WITH completed AS (
                    UPDATE sent_webhook_inbox SET state = 'done', state_at = now_ms(), token = NULL
                    WHERE ctid = ANY (ARRAY(
                        SELECT ctid FROM sent_webhook_inbox WHERE id = ANY ($3) AND token = $4[array_position($3, id)]
                        FOR UPDATE SKIP LOCKED
                    ))
                    RETURNING id, $5[array_position($3, id)] AS successor
                ), leased AS (
                    UPDATE sent_webhook_inbox
                    SET state = 'running', token = $4[array_position($5, id)], state_at = now_ms() + $1, attempts = attempts + 1
                    WHERE ctid = ANY (ARRAY(
                        SELECT ctid FROM sent_webhook_inbox
                        WHERE id = ANY (ARRAY(SELECT successor FROM completed)) AND state || '' = 'pending'
                          AND state_at + 0 BETWEEN $6[array_position($5, id)] AND now_ms()
                        FOR UPDATE SKIP LOCKED
                    ))
                    RETURNING id, state, state_at, attempts, last_error, received_at, namespace, event_id, signed_id, event_key,
                        CASE WHEN length(body) <= $2 THEN body END AS body
                )
                SELECT completed.id AS completed, leased.* FROM completed FULL JOIN leased ON leased.id = successor",
            sqlite: "
                UPDATE sent_webhook_inbox AS job NOT INDEXED
                SET state = 'running', token = completion.value ->> 1, state_at = now_ms() + $1, attempts = attempts + 1
                FROM json_each($3) AS completion
                WHERE job.id = completion.value ->> 2 AND state = 'pending' AND state_at BETWEEN completion.value ->> 3 AND now_ms()
                  AND (SELECT token FROM sent_webhook_inbox WHERE id = completion.value ->> 0) = completion.value ->> 1
                RETURNING NULL AS completed, id, state, state_at, attempts, last_error, received_at, namespace, event_id,
                    signed_id, event_key, CASE WHEN length(body) <= $2 THEN body END AS body;
                UPDATE sent_webhook_inbox AS job NOT INDEXED SET state = 'done', state_at = now_ms(), token = NULL
                FROM json_each($3) AS completion
                WHERE job.id = completion.value ->> 0 AND job.token = completion.value ->> 1
                RETURNING id AS completed, NULL AS id",
        };
        let rows = completions.iter().map(|completion| {
            [
                completion.lease.id.into(),
                completion.lease.token.into(),
                completion.successor.map(i64::from).into(),
                completion.queue.time_shift().into(),
            ]
        });
        let mut completed = Completed::default();
        let complete = statement(SQL)
            .bind(millis(lease))
            .bind(max_body_bytes)
            .bind_rows(rows);
        let complete = complete.fetch(self, |row| {
            completed.ids.extend(row.optional::<JobId>("completed")?);
            if row.optional::<JobId>("id")?.is_some() {
                completed.successors.push(ClaimedRow::read(row)?);
            }
            Ok(())
        });
        complete.await?;
        Ok(completed)
    }
}
