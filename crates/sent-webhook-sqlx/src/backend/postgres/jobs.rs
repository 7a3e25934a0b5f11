use std::time::Duration;

use async_trait::async_trait;
use sqlx::{FromRow, PgConnection, Row, postgres::PgRow, query, query_as, query_scalar};

use crate::{
    backend::{Change, Due, EntryRow, JobQueue, Lease, Result},
    scope::Scope,
    time::millis,
};

#[async_trait]
impl JobQueue for PgConnection {
    async fn claim(
        &mut self,
        due: &Due,
        token: i64,
        lease: Duration,
    ) -> Result<Vec<(EntryRow, i64)>> {
        macro_rules! claim {
            ($condition:expr, $order:literal) => {
                concat!(
                    "WITH live AS MATERIALIZED (
                         SELECT id, state_at FROM sent_webhook_inbox
                         WHERE ", $condition, " AND state = 'pending' AND state_at >= $5 AND state_at <= ", now!(), "
                         ORDER BY ", $order, " LIMIT $6 FOR UPDATE SKIP LOCKED
                     ), replays AS MATERIALIZED (
                         SELECT id FROM sent_webhook_inbox
                         WHERE ", $condition, " AND state = 'pending' AND state_at <= ", now!(), " - ", replay_offset!(), "
                         ORDER BY ", $order, " LIMIT $6 - (SELECT count(*) FROM live) FOR UPDATE SKIP LOCKED
                     )
                     UPDATE sent_webhook_inbox
                     SET state = 'running', state_at = ", now!(), " + $8, attempts = attempts + 1, token = $7
                     WHERE id = ANY (ARRAY(SELECT id FROM live UNION ALL SELECT id FROM replays))
                     RETURNING ", entry_columns!(), ",
                         (SELECT CASE count(*) WHEN $6 THEN max(state_at) ELSE 0 END FROM live) AS next_from"
                )
            };
        }
        let sql = match due.scope.namespace() {
            None => claim!("true", "state_at, id"),
            // Unlike `=`, `ANY` leaves the consumer in the order, which only its own index gives.
            Some(_) => claim!(
                concat!("consumer = ANY (ARRAY[$4, $4]) AND ", in_scope!()),
                "consumer, state, state_at, id"
            ),
        };
        let claim = scoped!(query(sql), due.scope).bind(due.scope.consumer());
        let claim = claim
            .bind(due.from)
            .bind(due.limit)
            .bind(token)
            .bind(millis(lease));
        let read = |row: PgRow| Ok((EntryRow::from_row(&row)?, row.try_get(11)?));
        Ok(claim.try_map(read).fetch_all(self).await?)
    }

    async fn expired(
        &mut self,
        scope: &Scope,
        held: &[i64],
        limit: i64,
    ) -> Result<Vec<(i64, i64, i64)>> {
        const SQL: &str = concat!(
            "SELECT id, coalesce(token, 0), attempts FROM sent_webhook_inbox
             WHERE state = 'running' AND state_at <= ",
            now!(),
            "
               AND ",
            in_scope!(),
            " AND id <> ALL ($4)
             ORDER BY state_at, id LIMIT $5"
        );
        let find = scoped!(query_as(SQL), scope).bind(held).bind(limit);
        Ok(find.fetch_all(self).await?)
    }

    async fn take_over(
        &mut self,
        expired: Lease,
        token: i64,
        lease: Duration,
        error: &str,
    ) -> Result<Option<EntryRow>> {
        const SQL: &str = concat!(
            "UPDATE sent_webhook_inbox
             SET state_at = ",
            now!(),
            " + $4, attempts = attempts + 1, token = $3, last_error = ",
            with_mark!("$5"),
            "
             WHERE id = (
                 SELECT id FROM sent_webhook_inbox
                 WHERE id = $1 AND state || '' = 'running' AND coalesce(token, 0) = $2
                   AND state_at + 0 <= ",
            now!(),
            " FOR UPDATE SKIP LOCKED
             )
             RETURNING ",
            entry_columns!()
        );
        let take = query_as(SQL)
            .bind(expired.id.0)
            .bind(expired.token)
            .bind(token);
        let take = take.bind(millis(lease)).bind(error.as_bytes());
        Ok(take.fetch_all(self).await?.pop())
    }

    async fn dead_letter(&mut self, expired: Lease, error: &str) -> Result<bool> {
        const SQL: &str = concat!(
            "UPDATE sent_webhook_inbox
             SET state = 'dead', state_at = ",
            now!(),
            ", token = NULL, last_error = ",
            with_mark!("$3"),
            "
             WHERE id = (
                 SELECT id FROM sent_webhook_inbox
                 WHERE id = $1 AND state || '' = 'running' AND coalesce(token, 0) = $2
                   AND state_at + 0 <= ",
            now!(),
            " FOR UPDATE SKIP LOCKED
             )"
        );
        let end = query(SQL)
            .bind(expired.id.0)
            .bind(expired.token)
            .bind(error.as_bytes());
        Ok(end.execute(self).await?.rows_affected() > 0)
    }

    async fn apply(&mut self, changes: &[Change]) -> Result<Vec<i64>> {
        // Each row finds its values by its place in `$1`, where a join could scan the table.
        const SQL: &str = concat!(
            "UPDATE sent_webhook_inbox SET (state, state_at, attempts, token, last_error) = (
                 SELECT $3[n], coalesce(",
            now!(),
            " + $4[n], received_at) - CASE WHEN $3[n] = 'pending' AND ",
            is_replay!(),
            " THEN ",
            replay_offset!(),
            " ELSE 0 END,
                     attempts - $5[n],
                        CASE $3[n] WHEN 'running' THEN token END, coalesce(",
            with_mark!("$6[n]"),
            ", last_error)
                 FROM array_position($1, id) AS n
             )
             WHERE id = ANY (ARRAY(
                 SELECT id FROM sent_webhook_inbox
                 WHERE id = ANY ($1) AND token = $2[array_position($1, id)]
                 FOR UPDATE SKIP LOCKED
             ))
             RETURNING id"
        );
        let transitions = || changes.iter().map(|change| &change.transition);
        let apply = query_scalar(SQL)
            .bind(Vec::from_iter(
                changes.iter().map(|change| change.lease.id.0),
            ))
            .bind(Vec::from_iter(
                changes.iter().map(|change| change.lease.token),
            ))
            .bind(Vec::from_iter(transitions().map(|to| to.state().as_str())))
            .bind(Vec::from_iter(transitions().map(|to| to.delay())))
            .bind(Vec::from_iter(transitions().map(|to| to.refund())))
            .bind(Vec::from_iter(transitions().map(|to| to.error())));
        Ok(apply.fetch_all(self).await?)
    }

    async fn leased(&mut self, tokens: &[i64]) -> Result<Vec<(i64, i64)>> {
        const SQL: &str = "
            SELECT id, token FROM sent_webhook_inbox
            WHERE state = 'running' AND token = ANY ($1) ORDER BY state_at";
        Ok(query_as(SQL).bind(tokens).fetch_all(self).await?)
    }

    async fn complete(&mut self, lease: Lease) -> Result<bool> {
        const SQL: &str = concat!(
            "UPDATE sent_webhook_inbox SET state = 'done', state_at = ",
            now!(),
            ", token = NULL
             WHERE id = $1 AND token = $2"
        );
        let complete = query(SQL).bind(lease.id.0).bind(lease.token);
        Ok(complete.execute(self).await?.rows_affected() > 0)
    }
}
