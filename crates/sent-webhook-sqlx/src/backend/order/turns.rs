//! Finds the contacts whose turn it is, and leases their next jobs.

use super::{Contact, Place};
use crate::{
    JobId,
    backend::{
        Backend, Claim, ClaimedRow, KeyBytes, Queue, Result,
        statement::{Sql, statement},
    },
    scope::Scope,
    time::millis,
};

/// Some of one contact's jobs, in their order.
pub(crate) struct Turn {
    pub(crate) contact: Contact,
    /// The claim leases these.
    pub(crate) jobs: Vec<JobId>,
    /// Each of these is leased later, by the commit that completes the job before it.
    pub(crate) successors: Vec<JobId>,
}

const OF_EVERY_NAMESPACE: Sql = Sql::both(
    "SELECT * FROM (
         SELECT contact, namespace, job FROM sent_webhook_order_contacts
         WHERE due_at >= 0 AND due_at <= now_ms() ORDER BY due_at, job LIMIT $6
     ) AS live
     UNION ALL SELECT * FROM (
         SELECT contact, namespace, job FROM sent_webhook_order_contacts
         WHERE due_at <= now_ms() + $5 ORDER BY due_at, job LIMIT $6
     ) AS replays
     LIMIT $6",
);

const OF_ONE_NAMESPACE: Sql = Sql {
    // Unlike `=`, `ANY` leaves the consumer in the order, which only its own index gives.
    postgres: "
        (
            SELECT contact, namespace, job FROM sent_webhook_order_contacts
            WHERE consumer = ANY (ARRAY[$4, $4]) AND (namespace = $1 OR (namespace >= $2 AND namespace < $3))
              AND due_at >= 0 AND due_at <= now_ms()
            ORDER BY consumer, due_at, job LIMIT $6
        ) UNION ALL (
            SELECT contact, namespace, job FROM sent_webhook_order_contacts
            WHERE consumer = ANY (ARRAY[$4, $4]) AND (namespace = $1 OR (namespace >= $2 AND namespace < $3))
              AND due_at <= now_ms() + $5
            ORDER BY consumer, due_at, job LIMIT $6
        )
        LIMIT $6",
    sqlite: "
        SELECT * FROM (
            SELECT contact, namespace, job FROM sent_webhook_order_contacts INDEXED BY sent_webhook_order_contacts_by_consumer
            WHERE consumer = $4 AND (namespace = $1 OR (namespace >= $2 AND namespace < $3))
              AND due_at >= 0 AND due_at <= now_ms()
            ORDER BY due_at, job LIMIT $6
        ) UNION ALL SELECT * FROM (
            SELECT contact, namespace, job FROM sent_webhook_order_contacts INDEXED BY sent_webhook_order_contacts_by_consumer
            WHERE consumer = $4 AND (namespace = $1 OR (namespace >= $2 AND namespace < $3))
              AND due_at <= now_ms() + $5
            ORDER BY due_at, job LIMIT $6
        )
        LIMIT $6",
};

impl dyn Backend + '_ {
    /// The contacts that have waited longest, each with its chosen job. Those whose job is a replay
    /// come last, if `last_queue` lets them come at all.
    pub(crate) async fn due_turns(
        &mut self,
        scope: &Scope,
        last_queue: Queue,
        limit: usize,
    ) -> Result<Vec<Turn>> {
        let sql = if scope.is_everything() {
            OF_EVERY_NAMESPACE
        } else {
            OF_ONE_NAMESPACE
        };
        // No time is at or before null.
        let replays = (last_queue == Queue::Replays).then(|| Queue::Replays.time_shift());
        let read = statement(sql)
            .bind_scope(scope)
            .bind(scope.consumer())
            .bind(replays)
            .bind(limit as i64);
        let read = read.fetch(self, |row| {
            Ok(Turn {
                contact: Contact::read(row)?,
                jobs: vec![row.get("job")?],
                successors: Vec::new(),
            })
        });
        read.await
    }

    /// The first `depth` places of each of these contacts, by contact and then in their order. It
    /// stops at `limit` places in all.
    pub(crate) async fn first_places(
        &mut self,
        contacts: &[KeyBytes],
        depth: usize,
        limit: usize,
    ) -> Result<Vec<Place>> {
        const SQL: Sql = Sql {
            // A lateral subquery is always the inner loop, which gives the order.
            postgres: "
                SELECT place.* FROM unnest($1) AS wanted, LATERAL (
                    SELECT * FROM sent_webhook_order WHERE contact = wanted ORDER BY position LIMIT $2
                ) AS place
                LIMIT $3",
            sqlite: "
                SELECT place.* FROM json_each($1) AS wanted CROSS JOIN sent_webhook_order AS place ON place.id IN (
                    SELECT id FROM sent_webhook_order INDEXED BY sent_webhook_order_by_contact
                    WHERE contact = unhex(wanted.value) ORDER BY position LIMIT $2
                )
                ORDER BY wanted.key, position LIMIT $3",
        };
        let read = statement(SQL)
            .bind_keys(contacts)
            .bind(depth as i64)
            .bind(limit as i64);
        let read = read.fetch(self, |row| {
            Ok(Place {
                id: row.get("id")?,
                contact: row.get("contact")?,
                position: row.get("position")?,
            })
        });
        read.await
    }

    /// Takes the contacts out of the queue, and leases those of their jobs that are pending, due
    /// and not locked. It returns them in no particular order.
    pub(crate) async fn claim_turns(
        &mut self,
        claim: &Claim<'_>,
        turns: &[Turn],
    ) -> Result<Vec<ClaimedRow>> {
        const SQL: Sql = Sql {
            // Each contact's row is there. Inserting it again finds it with no join.
            // `|| ''` and `+ 0` keep the planner on the primary key.
            postgres: "
                WITH busy AS (
                    INSERT INTO sent_webhook_order_contacts SELECT * FROM unnest($5, $6, $7, $8)
                    ON CONFLICT (contact) DO UPDATE SET job = excluded.job, due_at = NULL
                )
                UPDATE sent_webhook_inbox SET state = 'running', token = $1, state_at = now_ms() + $2, attempts = attempts + 1
                WHERE ctid = ANY (ARRAY(
                    SELECT ctid FROM sent_webhook_inbox
                    WHERE id = ANY ($4) AND state || '' = 'pending' AND state_at + 0 <= now_ms() FOR UPDATE SKIP LOCKED
                ))
                RETURNING id, state, state_at, attempts, last_error, received_at, namespace, event_id, signed_id, event_key,
                    CASE WHEN length(body) <= $3 THEN body END AS body",
            sqlite: "
                INSERT OR REPLACE INTO sent_webhook_order_contacts
                SELECT unhex(value ->> 0), unhex(value ->> 1), unhex(value ->> 2), value ->> 3, NULL FROM json_each($5);
                UPDATE sent_webhook_inbox NOT INDEXED SET state = 'running', token = $1, state_at = now_ms() + $2, attempts = attempts + 1
                WHERE id IN (SELECT value FROM json_each($4)) AND state = 'pending' AND state_at <= now_ms()
                RETURNING id, state, state_at, attempts, last_error, received_at, namespace, event_id, signed_id, event_key,
                    CASE WHEN length(body) <= $3 THEN body END AS body",
        };
        let ids: Vec<i64> = turns
            .iter()
            .flat_map(|turn| &turn.jobs)
            .map(|id| id.0)
            .collect();
        let contacts = turns.iter().map(|turn| {
            let [contact, namespace, consumer] = turn.contact.columns();
            let last_job = turn.successors.last().or(turn.jobs.last());
            let last_job = last_job.map_or(0, |id| id.0);
            [contact, namespace, consumer, last_job.into()]
        });
        let lease = statement(SQL)
            .bind(claim.token)
            .bind(millis(claim.lease))
            .bind(claim.max_body_bytes)
            .bind_ids(&ids)
            .bind_rows(contacts);
        lease.fetch(self, ClaimedRow::read).await
    }
}
