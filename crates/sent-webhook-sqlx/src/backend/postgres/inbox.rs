use async_trait::async_trait;
use sqlx::{PgConnection, query, query_as, query_scalar};

use super::QueryAs;
use crate::{
    Error, JobState,
    backend::{EntryRow, Finished, InboxTable, KeyBytes, NewRow, Page, Position, Result},
    scope::Scope,
};

fn byte_column<'a>(rows: &[&'a NewRow], index: usize) -> Vec<&'a [u8]> {
    rows.iter().map(|row| row.byte_columns()[index]).collect()
}

pub(super) fn bind_rows<'q, T>(query: QueryAs<'q, T>, rows: &[&'q NewRow]) -> QueryAs<'q, T> {
    (0..5)
        .fold(query, |query, index| query.bind(byte_column(rows, index)))
        .bind(Vec::from_iter(
            rows.iter().map(|row| row.signed_id.as_str()),
        ))
        .bind(Vec::from_iter(
            rows.iter().map(|row| row.event_id.as_deref()),
        ))
}

#[async_trait]
impl InboxTable for PgConnection {
    async fn insert(&mut self, rows: &[&NewRow]) -> Result<Vec<(KeyBytes, KeyBytes)>> {
        Ok(bind_rows(query_as(insert_rows!("")), rows)
            .fetch_all(self)
            .await?)
    }

    async fn find_copies(&mut self, rows: &[&NewRow]) -> Result<Vec<Option<i64>>> {
        const SQL: &str = concat!(
            "SELECT ",
            now!(),
            " - coalesce(
                 (SELECT received_at FROM sent_webhook_inbox WHERE event_key = new.event_key),
                 (SELECT received_at FROM sent_webhook_inbox WHERE signed_key = new.signed_key))
             FROM unnest($1, $2) WITH ORDINALITY AS new (event_key, signed_key, n) ORDER BY n"
        );
        let find = query_scalar(SQL)
            .bind(byte_column(rows, 0))
            .bind(byte_column(rows, 1));
        Ok(find.fetch_all(self).await?)
    }

    async fn advance_ids(&mut self) -> Result<()> {
        const SQL: &str = "
            SELECT setval(sequence, highest)
            FROM pg_get_serial_sequence('sent_webhook_inbox', 'id') AS sequence,
                 (SELECT max(id) AS highest FROM sent_webhook_inbox) AS inbox
            WHERE highest > coalesce(pg_sequence_last_value(sequence::regclass), 0)";
        let advanced = query(SQL).execute(self).await.map_err(Error::from);
        advanced.map(drop).map_err(|error| {
            error.context(
                "the id sequence may be behind the table, as after a restore. As the table's \
                 owner, run `SELECT setval(pg_get_serial_sequence('sent_webhook_inbox', 'id'), \
                 max(id)) FROM sent_webhook_inbox`. This role could not",
            )
        })
    }

    async fn counts(&mut self, scope: &Scope) -> Result<Vec<(String, i64, i64)>> {
        // Without the namespace, the index alone answers.
        const ALL: &str = concat!(
            "SELECT state, count(*), ",
            earliest!(),
            " FROM sent_webhook_inbox GROUP BY state"
        );
        const SCOPED: &str = concat!(
            "SELECT state, count(*), ",
            earliest!(),
            " FROM sent_webhook_inbox
             WHERE ",
            in_scope!(),
            " GROUP BY state"
        );
        let count = match scope.namespace() {
            Some(_) => scoped!(query_as(SCOPED), scope),
            None => query_as(ALL),
        };
        Ok(count.fetch_all(self).await?)
    }

    async fn ids_by_age(&mut self, page: &Page, window: i64) -> Result<Vec<i64>> {
        const SQL: &str = concat!(
            "SELECT id FROM sent_webhook_inbox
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
        macro_rules! list {
            ($condition:expr) => {
                // `id + 0` keeps the planner off the primary key, and the inner order has the
                // likeliest rows reach the sort first.
                concat!(
                    "SELECT id FROM (
                         SELECT id FROM sent_webhook_inbox
                         WHERE state = $4 AND id + 0 < $5 AND ",
                    $condition,
                    " ORDER BY state_at DESC
                     ) AS rows ORDER BY id DESC LIMIT $6"
                )
            };
        }
        let sql = page
            .scope
            .namespace()
            .map_or(list!("true"), |_| list!(in_scope!()));
        let list = scoped!(query_scalar(sql), page.scope).bind(state.as_str());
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
            " FROM sent_webhook_inbox WHERE id = ANY ($1)"
        );
        Ok(query_as(SQL).bind(ids).fetch_all(self).await?)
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
            " FROM sent_webhook_inbox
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
        // The casts and sums keep the planner on the primary key.
        const SQL: &str = "
            DELETE FROM sent_webhook_inbox WHERE id = ANY (ARRAY(
                SELECT id FROM sent_webhook_inbox
                WHERE id = ANY ($1) AND state || '' = $2 AND state_at + 0 <= $3
                FOR UPDATE SKIP LOCKED
            ))";
        let delete = query(SQL)
            .bind(ids)
            .bind(rows.state.as_str())
            .bind(rows.until);
        Ok(delete.execute(self).await?.rows_affected())
    }

    async fn requeue(&mut self, ids: &[i64], only: Option<Finished>) -> Result<u64> {
        const SQL: &str = concat!(
            "UPDATE sent_webhook_inbox
             SET ",
            requeued!(),
            "
             WHERE id = ANY ($1) AND ($2 IS NULL OR (state = $2 AND state_at <= $3))"
        );
        let requeue = query(SQL)
            .bind(ids)
            .bind(only.map(|rows| rows.state.as_str()));
        let requeue = requeue.bind(only.map(|rows| rows.until));
        Ok(requeue.execute(self).await?.rows_affected())
    }
}
