use async_trait::async_trait;
use sqlx::{QueryBuilder, SqliteConnection, query, query_as, query_scalar};

use super::json_array;
use crate::{
    JobState,
    backend::{EntryRow, Finished, InboxTable, KeyBytes, NewRow, Page, Position, Result},
    scope::Scope,
};

#[async_trait]
impl InboxTable for SqliteConnection {
    async fn insert(&mut self, rows: &[&NewRow]) -> Result<Vec<(KeyBytes, KeyBytes)>> {
        let mut insert = QueryBuilder::new(concat!(
            "INSERT INTO sent_webhook_inbox (state, state_at, received_at,
                 event_key, signed_key, namespace, consumer, body, signed_id, event_id)
             SELECT 'pending', ",
            now!(),
            ", ",
            now!(),
            ", * FROM ("
        ));
        insert.push_values(rows, |mut values, row| {
            for bytes in row.byte_columns() {
                values.push_bind(bytes);
            }
            values
                .push_bind(row.signed_id.as_str())
                .push_bind(row.event_id.as_deref());
        });
        insert.push(") WHERE true ON CONFLICT DO NOTHING RETURNING event_key, signed_key");
        let inserted: Vec<(Vec<u8>, Vec<u8>)> = insert.build_query_as().fetch_all(self).await?;
        let keys = |(a, b): (Vec<u8>, Vec<u8>)| Some((a.try_into().ok()?, b.try_into().ok()?));
        Ok(inserted.into_iter().filter_map(keys).collect())
    }

    async fn find_copies(&mut self, rows: &[&NewRow]) -> Result<Vec<Option<i64>>> {
        // `$1` is each row's two keys, end to end.
        const SQL: &str = concat!(
            "WITH RECURSIVE new (at) AS (SELECT 1 UNION ALL SELECT at + 32 FROM new WHERE at + 32 < length($1))
             SELECT ", now!(), " - coalesce(
                 (SELECT received_at FROM sent_webhook_inbox WHERE event_key = substr($1, at, 16)),
                 (SELECT received_at FROM sent_webhook_inbox WHERE signed_key = substr($1, at + 16, 16)))
             FROM new ORDER BY at"
        );
        let keys = rows
            .iter()
            .flat_map(|row| [row.event_key, row.signed_key])
            .flatten();
        Ok(query_scalar(SQL)
            .bind(Vec::from_iter(keys))
            .fetch_all(self)
            .await?)
    }

    /// SQLite never hands out an id at or below the highest in the table.
    async fn advance_ids(&mut self) -> Result<()> {
        Ok(())
    }

    async fn counts(&mut self, scope: &Scope) -> Result<Vec<(String, i64, i64)>> {
        const SQL: &str = concat!(
            "SELECT state, count(*), ",
            earliest!(),
            "
             FROM sent_webhook_inbox INDEXED BY sent_webhook_inbox_by_state
             WHERE ",
            in_scope!(),
            " GROUP BY state"
        );
        Ok(scoped!(query_as(SQL), scope).fetch_all(self).await?)
    }

    async fn ids_by_age(&mut self, page: &Page, window: i64) -> Result<Vec<i64>> {
        const SQL: &str = concat!(
            "SELECT id FROM sent_webhook_inbox NOT INDEXED
             WHERE id < $4 AND id > (SELECT max(id) FROM sent_webhook_inbox WHERE id < $4) - $5
               AND ($6 IS NULL OR state = $6) AND ",
            in_scope!(),
            "
             ORDER BY id DESC LIMIT $7"
        );
        let list = scoped!(query_scalar(SQL), page.scope)
            .bind(page.before)
            .bind(window);
        let list = list.bind(page.state.map(JobState::as_str)).bind(page.limit);
        Ok(list.fetch_all(self).await?)
    }

    async fn ids_by_state(&mut self, page: &Page, state: JobState) -> Result<Vec<i64>> {
        // The inner order has the likeliest rows reach the sort first, and its limit keeps it.
        const SQL: &str = concat!(
            "SELECT id FROM (
                 SELECT id FROM sent_webhook_inbox INDEXED BY sent_webhook_inbox_by_state
                 WHERE state = $4 AND id < $5 AND ",
            in_scope!(),
            " ORDER BY state_at DESC LIMIT -1
             ) ORDER BY id DESC LIMIT $6"
        );
        let list = scoped!(query_scalar(SQL), page.scope).bind(state.as_str());
        Ok(list
            .bind(page.before)
            .bind(page.limit)
            .fetch_all(self)
            .await?)
    }

    async fn entries(&mut self, ids: &[i64]) -> Result<Vec<EntryRow>> {
        const SQL: &str = concat!(
            "SELECT ",
            entry_columns!(),
            " FROM sent_webhook_inbox
             WHERE id IN (SELECT value FROM json_each($1))"
        );
        Ok(query_as(SQL).bind(json_array(ids)).fetch_all(self).await?)
    }

    async fn finished(
        &mut self,
        scope: &Scope,
        rows: Finished,
        (state_at, id): Position,
        limit: i64,
    ) -> Result<Vec<(i64, i64, bool)>> {
        const SQL: &str = concat!(
            "SELECT state_at, id, ",
            in_scope!(),
            "
             FROM sent_webhook_inbox INDEXED BY sent_webhook_inbox_by_state
             WHERE state = $4 AND state_at <= $5 AND state_at >= $6 AND (state_at > $6 OR id > $7)
             ORDER BY state_at, id LIMIT $8"
        );
        let next = scoped!(query_as(SQL), scope)
            .bind(rows.state.as_str())
            .bind(rows.until);
        Ok(next
            .bind(state_at)
            .bind(id)
            .bind(limit)
            .fetch_all(self)
            .await?)
    }

    async fn delete(&mut self, ids: &[i64], rows: Finished) -> Result<u64> {
        const SQL: &str = "
            DELETE FROM sent_webhook_inbox NOT INDEXED
            WHERE id IN (SELECT value FROM json_each($1)) AND state = $2 AND state_at <= $3";
        let delete = query(SQL).bind(json_array(ids)).bind(rows.state.as_str());
        Ok(delete.bind(rows.until).execute(self).await?.rows_affected())
    }

    async fn requeue(&mut self, ids: &[i64], only: Option<Finished>) -> Result<u64> {
        const SQL: &str = concat!(
            "UPDATE sent_webhook_inbox NOT INDEXED
             SET ",
            requeued!(),
            "
             WHERE id IN (SELECT value FROM json_each($1))
               AND ($2 IS NULL OR (state = $2 AND state_at <= $3))"
        );
        let requeue = query(SQL)
            .bind(json_array(ids))
            .bind(only.map(|rows| rows.state.as_str()));
        let requeue = requeue.bind(only.map(|rows| rows.until));
        Ok(requeue.execute(self).await?.rows_affected())
    }
}
