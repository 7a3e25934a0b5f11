//! Completes jobs and leases their successors, in one commit.
//!
//! It needs no lock. Whenever a claim looks, one of the two is running, so it finds their contact busy.

use std::{collections::BTreeMap, time::Duration};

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
            // Each row finds its values by its place among the sorted ids in `$3` or `$7`. `|| ''` and
            // `+ 0` keep the planner on the primary key, and a full join keeps it from using a nested loop.
            postgres: "
                WITH completed AS (
                    UPDATE sent_webhook_inbox SET state = 'done', state_at = now_ms(), token = NULL
                    WHERE ctid = ANY (ARRAY(
                        SELECT ctid FROM sent_webhook_inbox WHERE id = ANY ($7) AND token = $8[width_bucket(id, $7)]
                        FOR UPDATE SKIP LOCKED
                    ))
                    RETURNING id, $9[width_bucket(id, $7)] AS successor
                ), leased AS (
                    UPDATE sent_webhook_inbox
                    SET state = 'running', token = $4[width_bucket(id, $3)], state_at = now_ms() + $1, attempts = attempts + 1
                    WHERE ctid = ANY (ARRAY(
                        SELECT ctid FROM sent_webhook_inbox
                        WHERE id = ANY (ARRAY(SELECT successor FROM completed)) AND state || '' = 'pending'
                          AND state_at + 0 BETWEEN $5[width_bucket(id, $3)] AND now_ms()
                        FOR UPDATE SKIP LOCKED
                    ))
                    RETURNING id, state, state_at, attempts, last_error, received_at, namespace, event_id, signed_id, event_key,
                        CASE WHEN length(body) <= $2 THEN body END AS body
                )
                SELECT completed.id AS completed, leased.* FROM completed FULL JOIN leased ON leased.id = successor",
            sqlite: "
                UPDATE sent_webhook_inbox AS job NOT INDEXED
                SET state = 'running', token = successor.value ->> 1, state_at = now_ms() + $1, attempts = attempts + 1
                FROM json_each($3) AS successor
                WHERE job.id = successor.value ->> 0 AND state = 'pending' AND state_at BETWEEN successor.value ->> 2 AND now_ms()
                  AND (SELECT token FROM sent_webhook_inbox WHERE id = successor.value ->> 3) = successor.value ->> 1
                RETURNING NULL AS completed, id, state, state_at, attempts, last_error, received_at, namespace, event_id,
                    signed_id, event_key, CASE WHEN length(body) <= $2 THEN body END AS body;
                UPDATE sent_webhook_inbox AS job NOT INDEXED SET state = 'done', state_at = now_ms(), token = NULL
                FROM json_each($4) AS completion
                WHERE job.id = completion.value ->> 0 AND job.token = completion.value ->> 1
                RETURNING id AS completed, NULL AS id",
        };
        let mut by_id = BTreeMap::new();
        let mut by_successor = BTreeMap::new();
        for completion in completions {
            let Lease { id, token } = completion.lease;
            let successor = completion.successor.map(i64::from);
            by_id.insert(id, [id.into(), token.into(), successor.into()]);
            if let Some(successor) = successor {
                let earliest = completion.queue.time_shift();
                let row = [successor.into(), token.into(), earliest.into(), id.into()];
                by_successor.insert(successor, row);
            }
        }
        let mut completed = Completed::default();
        let complete = statement(SQL)
            .bind(millis(lease))
            .bind(max_body_bytes)
            .bind_rows(by_successor.into_values())
            .bind_rows(by_id.into_values());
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
