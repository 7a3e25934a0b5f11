use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Value, json};
use sqlx::{FromRow, SqliteConnection, query, query_as, query_scalar, sqlite::SqliteRow};

use super::json_array;
use crate::{
    backend::{Change, Due, EntryRow, JobQueue, Lease, Result},
    scope::Scope,
    time::millis,
};

#[async_trait]
impl JobQueue for SqliteConnection {
    /// SQLite removes an index entry at once, so a claim has no need to start further on.
    async fn claim(
        &mut self,
        due: &Due,
        token: i64,
        lease: Duration,
    ) -> Result<Vec<(EntryRow, i64)>> {
        macro_rules! claim {
            ($index:literal, $condition:expr) => {
                concat!(
                    "UPDATE sent_webhook_inbox
                     SET state = 'running', state_at = ",
                    now!(),
                    " + $8, attempts = attempts + 1, token = $7
                     WHERE id IN (
                         SELECT id FROM (
                             SELECT id FROM sent_webhook_inbox INDEXED BY ",
                    $index,
                    "
                             WHERE ",
                    $condition,
                    " AND state = 'pending' AND state_at >= $5 AND state_at <= ",
                    now!(),
                    "
                             ORDER BY state_at, id LIMIT $6
                         ) UNION ALL SELECT id FROM (
                             SELECT id FROM sent_webhook_inbox INDEXED BY ",
                    $index,
                    "
                             WHERE ",
                    $condition,
                    " AND state = 'pending' AND state_at <= ",
                    now!(),
                    " - ",
                    replay_offset!(),
                    "
                             ORDER BY state_at, id LIMIT $6
                         ) LIMIT $6
                     )
                     RETURNING ",
                    entry_columns!()
                )
            };
        }
        let sql = match due.scope.namespace() {
            None => claim!("sent_webhook_inbox_by_state", "true"),
            Some(_) => claim!(
                "sent_webhook_inbox_by_consumer",
                concat!("consumer = $4 AND ", in_scope!())
            ),
        };
        let claim = scoped!(query(sql), due.scope).bind(due.scope.consumer());
        let claim = claim
            .bind(due.from)
            .bind(due.limit)
            .bind(token)
            .bind(millis(lease));
        let read = |row: SqliteRow| Ok((EntryRow::from_row(&row)?, due.from));
        Ok(claim.try_map(read).fetch_all(self).await?)
    }

    async fn expired(
        &mut self,
        scope: &Scope,
        held: &[i64],
        limit: i64,
    ) -> Result<Vec<(i64, i64, i64)>> {
        const SQL: &str = concat!(
            "SELECT id, coalesce(token, 0), attempts
             FROM sent_webhook_inbox INDEXED BY sent_webhook_inbox_by_state
             WHERE state = 'running' AND state_at <= ",
            now!(),
            "
               AND ",
            in_scope!(),
            " AND id NOT IN (SELECT value FROM json_each($4))
             ORDER BY state_at, id LIMIT $5"
        );
        let find = scoped!(query_as(SQL), scope)
            .bind(json_array(held))
            .bind(limit);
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
             WHERE id = $1 AND state = 'running' AND coalesce(token, 0) = $2
               AND state_at <= ",
            now!(),
            "
             RETURNING ",
            entry_columns!()
        );
        let take = query_as(SQL)
            .bind(expired.id.0)
            .bind(expired.token)
            .bind(token);
        let take = take.bind(millis(lease)).bind(error.as_bytes());
        // Only the step after the last row commits, and so reports a commit that fails.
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
             WHERE id = $1 AND state = 'running' AND coalesce(token, 0) = $2
               AND state_at <= ",
            now!()
        );
        let end = query(SQL)
            .bind(expired.id.0)
            .bind(expired.token)
            .bind(error.as_bytes());
        Ok(end.execute(self).await?.rows_affected() > 0)
    }

    async fn apply(&mut self, changes: &[Change]) -> Result<Vec<i64>> {
        // The errors are end to end in `$2`, since JSON text cannot carry every byte.
        const SQL: &str = concat!(
            "UPDATE sent_webhook_inbox AS job NOT INDEXED
             SET state = change.value ->> 2,
                 state_at = coalesce(",
            now!(),
            " + (change.value ->> 3), received_at)
                     - CASE WHEN change.value ->> 2 = 'pending' AND ",
            is_replay!(),
            " THEN ",
            replay_offset!(),
            " ELSE 0 END,
                 attempts = attempts - (change.value ->> 4),
                 token = CASE change.value ->> 2 WHEN 'running' THEN token END,
                 last_error = coalesce(",
            with_mark!("substr($2, change.value ->> 5, change.value ->> 6)"),
            ", last_error)
             FROM json_each($1) AS change
             WHERE job.id = change.value ->> 0 AND job.token = change.value ->> 1
             RETURNING id"
        );
        // Never empty, because `substr` of an empty blob is null.
        let mut errors = vec![0];
        let rows = Value::from_iter(changes.iter().map(|Change { lease, transition }| {
            let (start, error) = (errors.len() + 1, transition.error());
            errors.extend(error.unwrap_or_default());
            json!([
                lease.id.0,
                lease.token,
                transition.state().as_str(),
                transition.delay(),
                transition.refund(),
                start,
                error.map(<[u8]>::len),
            ])
        }));
        Ok(query_scalar(SQL)
            .bind(rows.to_string())
            .bind(errors)
            .fetch_all(self)
            .await?)
    }

    async fn leased(&mut self, tokens: &[i64]) -> Result<Vec<(i64, i64)>> {
        const SQL: &str = "
            SELECT id, token FROM sent_webhook_inbox INDEXED BY sent_webhook_inbox_by_state
            WHERE state = 'running' AND token IN (SELECT value FROM json_each($1))";
        Ok(query_as(SQL)
            .bind(json_array(tokens))
            .fetch_all(self)
            .await?)
    }

    async fn complete(&mut self, lease: Lease) -> Result<bool> {
        // The connection may be the application's, which would leave the old row in free space.
        const SQL: &str = concat!(
            "PRAGMA secure_delete = ON;
             UPDATE sent_webhook_inbox SET state = 'done', state_at = ",
            now!(),
            ", token = NULL
             WHERE id = $1 AND token = $2"
        );
        let complete = query(SQL).bind(lease.id.0).bind(lease.token);
        Ok(complete.execute(self).await?.rows_affected() > 0)
    }
}
