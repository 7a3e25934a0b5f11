use std::time::Duration;

use async_trait::async_trait;
use sqlx::{PgConnection, query, query_as, query_scalar};

use crate::{
    backend::{Due, EntryRow, OrderTables, Place, Result, UnplacedRow},
    scope::consumer,
    time::millis,
};

#[async_trait]
impl OrderTables for PgConnection {
    async fn lock_order(&mut self) -> Result<bool> {
        // The number is "sent-ord" in ASCII.
        const SQL: &str = "
            SELECT (SELECT is_replay FROM sent_webhook_order_backlog ORDER BY is_replay LIMIT 1) IS NOT NULL
            FROM pg_advisory_xact_lock(8315173732267029092)";
        Ok(query_scalar(SQL).fetch_one(self).await?)
    }

    async fn take_order_backlog(&mut self, limit: i64) -> Result<Vec<UnplacedRow>> {
        const SQL: &str = "
            WITH taken AS (
                DELETE FROM sent_webhook_order_backlog
                WHERE id = ANY (ARRAY(SELECT id FROM sent_webhook_order_backlog ORDER BY is_replay LIMIT $1))
                RETURNING id, is_replay
            )
            SELECT id, is_replay OR (state_at < 0) IS TRUE, state, received_at, namespace, body FROM taken LEFT JOIN LATERAL (
                SELECT state, state_at, received_at, namespace, body FROM sent_webhook_inbox
                WHERE id = taken.id AND state || '' IN ('pending', 'running') OFFSET 0
            ) AS job ON true";
        Ok(query_as(SQL).bind(limit).fetch_all(self).await?)
    }

    async fn place(&mut self, places: &[Place]) -> Result<()> {
        // A running job stays its contact's, and otherwise `advance_contacts` chooses anew.
        const SQL: &str = concat!(
            "WITH placed AS (
                INSERT INTO sent_webhook_order SELECT * FROM unnest($1, $2, $3)
                ON CONFLICT (id) DO UPDATE SET contact = excluded.contact, position = excluded.position
            )
            INSERT INTO sent_webhook_order_contacts AS known (job, contact, namespace, consumer)
            SELECT DISTINCT ON (contact) CASE WHEN is_running THEN id ELSE 0 END, contact, namespace, consumer
            FROM unnest($1, $2, $3, $4, $5, $6) AS new (id, contact, position, namespace, consumer, is_running)
            WHERE ", changes_the_choice!(), "
            ORDER BY contact, is_running DESC
            ON CONFLICT (contact) DO UPDATE SET due_at = NULL, job = coalesce(nullif(excluded.job, 0), known.job)"
        );
        let place = query(SQL)
            .bind(Vec::from_iter(places.iter().map(|place| place.id)))
            .bind(Vec::from_iter(places.iter().map(|place| place.contact)))
            .bind(Vec::from_iter(
                places.iter().map(|place| &place.position[..]),
            ))
            .bind(Vec::from_iter(
                places.iter().map(|place| place.namespace.as_bytes()),
            ))
            .bind(Vec::from_iter(
                places
                    .iter()
                    .map(|place| consumer(&place.namespace).as_bytes()),
            ))
            .bind(Vec::from_iter(places.iter().map(|place| place.is_running)));
        place.execute(self).await?;
        Ok(())
    }

    async fn advance_contacts(&mut self) -> Result<u64> {
        // Each lateral subquery has a LIMIT or an OFFSET, so that it stays one index lookup.
        const SQL: &str = concat!(
            "WITH free AS MATERIALIZED (
                 SELECT contact, namespace, consumer, next.* FROM (
                     SELECT * FROM sent_webhook_order_contacts AS busy WHERE due_at IS NULL
                     AND (SELECT state FROM sent_webhook_inbox WHERE id = busy.job) IS DISTINCT FROM 'running'
                     ORDER BY due_at, job OFFSET 0
                 ) AS busy LEFT JOIN LATERAL (
                     SELECT id, position, state, state_at FROM sent_webhook_order AS place, LATERAL (
                         SELECT state, state_at FROM sent_webhook_inbox
                         WHERE id = place.id AND state || '' IN ('pending', 'running') OFFSET 0
                     ) AS job
                     WHERE contact = busy.contact ORDER BY position LIMIT 1
                 ) AS next ON true
             ), finished AS (
                 DELETE FROM sent_webhook_order WHERE id = ANY (ARRAY(
                     SELECT earlier.id FROM free, LATERAL (
                         SELECT id FROM sent_webhook_order
                         WHERE contact = free.contact AND position < coalesce(free.position, '\\xff') OFFSET 0
                     ) AS earlier
                 ))
             ), idle AS (
                 DELETE FROM sent_webhook_order_contacts
                 WHERE contact = ANY (ARRAY(SELECT contact FROM free WHERE id IS NULL))
             )
             INSERT INTO sent_webhook_order_contacts
             SELECT contact, namespace, consumer, id,
                    CASE state WHEN 'pending' THEN greatest(state_at, ", turn!(), ") END
             FROM free WHERE id IS NOT NULL
             ON CONFLICT (contact) DO UPDATE SET job = excluded.job, due_at = excluded.due_at"
        );
        Ok(query(SQL).execute(self).await?.rows_affected())
    }

    async fn claim_in_order(
        &mut self,
        due: &Due,
        token: i64,
        lease: Duration,
    ) -> Result<Vec<EntryRow>> {
        macro_rules! claim {
            ($condition:expr, $order:literal) => {
                concat!(
                    "WITH chosen AS (
                         UPDATE sent_webhook_order_contacts SET due_at = NULL WHERE contact = ANY (ARRAY(
                             (SELECT contact FROM sent_webhook_order_contacts
                              WHERE ", $condition, " AND due_at >= 0 AND due_at <= ", now!(), " ORDER BY ", $order, " LIMIT $5)
                             UNION ALL
                             (SELECT contact FROM sent_webhook_order_contacts
                              WHERE ", $condition, " AND due_at <= ", now!(), " - ", replay_offset!(), " ORDER BY ", $order, " LIMIT $5)
                             LIMIT $5
                         ))
                         RETURNING job
                     )
                     UPDATE sent_webhook_inbox
                     SET state = 'running', state_at = ", now!(), " + $7, attempts = attempts + 1, token = $6
                     WHERE id = ANY (ARRAY(
                         SELECT id FROM sent_webhook_inbox WHERE id = ANY (ARRAY(SELECT job FROM chosen))
                         AND state || '' = 'pending' AND state_at + 0 <= ", now!(), " FOR UPDATE SKIP LOCKED
                     ))
                     RETURNING ", entry_columns!()
                )
            };
        }
        let sql = match due.scope.namespace() {
            None => claim!("true", "due_at, job"),
            Some(_) => claim!(
                concat!("consumer = ANY (ARRAY[$4, $4]) AND ", in_scope!()),
                "consumer, due_at, job"
            ),
        };
        let claim = scoped!(query_as(sql), due.scope).bind(due.scope.consumer());
        Ok(claim
            .bind(due.limit)
            .bind(token)
            .bind(millis(lease))
            .fetch_all(self)
            .await?)
    }
}
