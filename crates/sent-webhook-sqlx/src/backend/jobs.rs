//! Leases pending jobs, oldest first. It never waits for a row that another transaction has locked.

use std::time::Duration;

use super::{
    Backend, EntryRow, Queue, Result,
    statement::{Row, Sql, statement},
};
use crate::{JobId, scope::Scope, time::millis};

/// A worker's hold on a row. Every change after the claim is fenced by the token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Lease {
    pub(crate) id: JobId,
    pub(crate) token: i64,
}

/// What a worker asks for.
pub(crate) struct Claim<'a> {
    pub(crate) scope: &'a Scope,
    pub(crate) token: i64,
    pub(crate) lease: Duration,
    /// The most jobs.
    pub(crate) limit: usize,
    /// A row with a longer body comes without its contents.
    pub(crate) max_body_bytes: i64,
}

pub(crate) struct ClaimedRow {
    pub(crate) id: JobId,
    pub(crate) queue: Queue,
    /// `None` if it has yet to be read.
    pub(crate) contents: Option<EntryRow>,
}

impl ClaimedRow {
    pub(super) fn read(row: &dyn Row) -> Result<Self> {
        let body = row.optional("body")?;
        Ok(Self {
            id: row.get("id")?,
            queue: Queue::read(row)?,
            contents: body
                .map(|body| EntryRow::with_body(row, body))
                .transpose()?,
        })
    }
}

pub(crate) struct Claimed {
    /// In no particular order.
    pub(crate) rows: Vec<ClaimedRow>,
    /// A `from` for the next claim, which is 0 unless live jobs filled this one.
    pub(crate) next_from: i64,
}

// SQLite removes an index entry at once, so it has no need to start further on.
const OF_EVERY_NAMESPACE: Sql = Sql {
    postgres: "
        WITH live AS MATERIALIZED (
            SELECT id, state_at FROM sent_webhook_inbox
            WHERE state = 'pending' AND state_at >= $5 AND state_at <= now_ms()
            ORDER BY state_at, id LIMIT $7 FOR UPDATE SKIP LOCKED
        ), replays AS MATERIALIZED (
            SELECT id FROM sent_webhook_inbox
            WHERE state = 'pending' AND state_at <= now_ms() + $6
            ORDER BY state_at, id LIMIT $7 - (SELECT count(*) FROM live) FOR UPDATE SKIP LOCKED
        )
        UPDATE sent_webhook_inbox SET state = 'running', token = $8, state_at = now_ms() + $9, attempts = attempts + 1
        WHERE id = ANY (ARRAY(SELECT id FROM live UNION ALL SELECT id FROM replays))
        RETURNING id, state, state_at, attempts, last_error, received_at, namespace, event_id, signed_id, event_key,
            CASE WHEN length(body) <= $10 THEN body END AS body,
            (SELECT CASE count(*) WHEN $7 THEN max(state_at) ELSE 0 END FROM live) AS next_from",
    sqlite: "
        WITH live AS (
            SELECT id FROM sent_webhook_inbox INDEXED BY sent_webhook_inbox_by_state
            WHERE state = 'pending' AND state_at >= 0 AND state_at <= now_ms()
            ORDER BY state_at, id LIMIT $7
        ), replays AS (
            SELECT id FROM sent_webhook_inbox INDEXED BY sent_webhook_inbox_by_state
            WHERE state = 'pending' AND state_at <= now_ms() + $6
            ORDER BY state_at, id LIMIT $7
        )
        UPDATE sent_webhook_inbox SET state = 'running', token = $8, state_at = now_ms() + $9, attempts = attempts + 1
        WHERE id IN (SELECT id FROM live UNION ALL SELECT id FROM replays LIMIT $7)
        RETURNING id, state, state_at, attempts, last_error, received_at, namespace, event_id, signed_id, event_key,
            CASE WHEN length(body) <= $10 THEN body END AS body, 0 AS next_from",
};

const OF_ONE_NAMESPACE: Sql = Sql {
    // Unlike `=`, `ANY` leaves the consumer in the order, which only its own index gives.
    postgres: "
        WITH live AS MATERIALIZED (
            SELECT id, state_at FROM sent_webhook_inbox
            WHERE consumer = ANY (ARRAY[$4, $4]) AND (namespace = $1 OR (namespace >= $2 AND namespace < $3))
              AND state = 'pending' AND state_at >= $5 AND state_at <= now_ms()
            ORDER BY consumer, state, state_at, id LIMIT $7 FOR UPDATE SKIP LOCKED
        ), replays AS MATERIALIZED (
            SELECT id FROM sent_webhook_inbox
            WHERE consumer = ANY (ARRAY[$4, $4]) AND (namespace = $1 OR (namespace >= $2 AND namespace < $3))
              AND state = 'pending' AND state_at <= now_ms() + $6
            ORDER BY consumer, state, state_at, id LIMIT $7 - (SELECT count(*) FROM live) FOR UPDATE SKIP LOCKED
        )
        UPDATE sent_webhook_inbox SET state = 'running', token = $8, state_at = now_ms() + $9, attempts = attempts + 1
        WHERE id = ANY (ARRAY(SELECT id FROM live UNION ALL SELECT id FROM replays))
        RETURNING id, state, state_at, attempts, last_error, received_at, namespace, event_id, signed_id, event_key,
            CASE WHEN length(body) <= $10 THEN body END AS body,
            (SELECT CASE count(*) WHEN $7 THEN max(state_at) ELSE 0 END FROM live) AS next_from",
    sqlite: "
        WITH live AS (
            SELECT id FROM sent_webhook_inbox INDEXED BY sent_webhook_inbox_by_consumer
            WHERE consumer = $4 AND (namespace = $1 OR (namespace >= $2 AND namespace < $3))
              AND state = 'pending' AND state_at >= 0 AND state_at <= now_ms()
            ORDER BY state_at, id LIMIT $7
        ), replays AS (
            SELECT id FROM sent_webhook_inbox INDEXED BY sent_webhook_inbox_by_consumer
            WHERE consumer = $4 AND (namespace = $1 OR (namespace >= $2 AND namespace < $3))
              AND state = 'pending' AND state_at <= now_ms() + $6
            ORDER BY state_at, id LIMIT $7
        )
        UPDATE sent_webhook_inbox SET state = 'running', token = $8, state_at = now_ms() + $9, attempts = attempts + 1
        WHERE id IN (SELECT id FROM live UNION ALL SELECT id FROM replays LIMIT $7)
        RETURNING id, state, state_at, attempts, last_error, received_at, namespace, event_id, signed_id, event_key,
            CASE WHEN length(body) <= $10 THEN body END AS body, 0 AS next_from",
};

impl dyn Backend + '_ {
    /// Takes live jobs, and then replays. It may pass over the live jobs that were due before `from`.
    pub(crate) async fn claim(&mut self, claim: &Claim<'_>, from: i64) -> Result<Claimed> {
        let sql = if claim.scope.is_everything() {
            OF_EVERY_NAMESPACE
        } else {
            OF_ONE_NAMESPACE
        };
        let lease = statement(sql)
            .bind_scope(claim.scope)
            .bind(claim.scope.consumer())
            .bind(from)
            .bind(Queue::Replays.time_shift())
            .bind(claim.limit as i64)
            .bind(claim.token)
            .bind(millis(claim.lease))
            .bind(claim.max_body_bytes);
        let mut next_from = 0;
        let rows = lease.fetch(self, |row| {
            next_from = row.get("next_from")?;
            ClaimedRow::read(row)
        });
        let rows = rows.await?;
        Ok(Claimed { rows, next_from })
    }
}
