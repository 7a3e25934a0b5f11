use async_trait::async_trait;
use sqlx::{PgConnection, query, query_as};

use super::{QueryAs, inbox::bind_rows};
use crate::{
    backend::{Fact, FactRow, KeyBytes, LedgerTable, NewRow, Result, SourceRow},
    scope::Scope,
};

#[async_trait]
impl LedgerTable for PgConnection {
    async fn insert_with_facts(
        &mut self,
        rows: &[&NewRow],
        facts: &[(KeyBytes, Fact)],
    ) -> Result<Vec<(KeyBytes, KeyBytes)>> {
        const SQL: &str = concat!(
            "WITH stored AS (",
                insert_rows!("AND (SELECT set_config('sent_webhook.has_facts', 'on', true) = 'on')"), "
             ), facts AS (
                 INSERT INTO sent_webhook_ledger (key, event_key, kind, namespace, fact, received_at)
                 SELECT key, event_key, kind, namespace, fact, ", now!(), "
                 FROM unnest($8, $9, $10, $11, $12, $13)
                     AS new (key, event_key, kind, namespace, fact, signed_key)
                 WHERE event_key || signed_key = ANY (ARRAY(SELECT event_key || signed_key FROM stored))
                 ON CONFLICT DO NOTHING
             )
             SELECT event_key, signed_key FROM stored"
        );
        let insert = bind_facts(
            bind_rows(query_as(SQL), rows),
            facts.iter().map(|(_, fact)| fact),
        );
        let insert = insert.bind(Vec::from_iter(
            facts.iter().map(|(signed_key, _)| *signed_key),
        ));
        Ok(insert.fetch_all(self).await?)
    }

    async fn insert_facts(&mut self, facts: &[(i64, Fact)]) -> Result<()> {
        const SQL: &str = "
            INSERT INTO sent_webhook_ledger (key, event_key, kind, namespace, fact, received_at)
            SELECT * FROM unnest($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING";
        let insert = bind_facts(query_as::<_, ()>(SQL), facts.iter().map(|(_, fact)| fact));
        let insert = insert.bind(Vec::from_iter(
            facts.iter().map(|(received_at, _)| *received_at),
        ));
        insert.fetch_all(self).await?;
        Ok(())
    }

    async fn ledger_backlog(&mut self) -> Result<Option<(i64, i64)>> {
        const SQL: &str = "SELECT min(id), max(id) FROM sent_webhook_ledger_backlog";
        let (first, last): (Option<i64>, Option<i64>) = query_as(SQL).fetch_one(self).await?;
        Ok(first.zip(last))
    }

    async fn take_ledger_backlog(&mut self, limit: i64) -> Result<Vec<SourceRow>> {
        const SQL: &str = "
            WITH taken AS (
                DELETE FROM sent_webhook_ledger_backlog
                WHERE id = ANY (ARRAY(SELECT id FROM sent_webhook_ledger_backlog ORDER BY id LIMIT $1))
                RETURNING id
            )
            SELECT event_key, received_at, namespace, event_id, body FROM sent_webhook_inbox
            WHERE id = ANY (ARRAY(SELECT id FROM taken))";
        Ok(query_as(SQL).bind(limit).fetch_all(self).await?)
    }

    async fn facts(&mut self, scope: &Scope, keys: &[KeyBytes]) -> Result<Vec<FactRow>> {
        const SQL: &str = concat!(
            "SELECT key, event_key, received_at, fact FROM sent_webhook_ledger
             WHERE key = ANY ($4) AND ",
            in_scope!()
        );
        let read = scoped!(query_as(SQL), scope).bind(keys);
        Ok(read.fetch_all(self).await?)
    }

    async fn message_facts(
        &mut self,
        scope: &Scope,
        after: &FactRow,
        limit: i64,
    ) -> Result<Vec<FactRow>> {
        const SQL: &str = concat!(
            "SELECT key, event_key, received_at, fact FROM sent_webhook_ledger
             WHERE (key, event_key, received_at) > ($4, $5, $6) AND kind = 'message' AND ",
            in_scope!(),
            "
             ORDER BY key, event_key, received_at LIMIT $7"
        );
        let read = scoped!(query_as(SQL), scope)
            .bind(&after.0)
            .bind(&after.1)
            .bind(after.2);
        Ok(read.bind(limit).fetch_all(self).await?)
    }

    async fn old_messages(
        &mut self,
        until: i64,
        after: &(i64, Vec<u8>),
        limit: i64,
    ) -> Result<Vec<(i64, Vec<u8>)>> {
        const SQL: &str = "
            SELECT received_at, key FROM sent_webhook_ledger
            WHERE kind = 'message' AND received_at <= $1 AND (received_at, key) > ($2, $3)
            ORDER BY received_at, key LIMIT $4";
        let read = query_as(SQL).bind(until).bind(after.0).bind(&after.1);
        Ok(read.bind(limit).fetch_all(self).await?)
    }

    async fn delete_messages(&mut self, keys: &[KeyBytes], until: i64) -> Result<u64> {
        const SQL: &str = "
            DELETE FROM sent_webhook_ledger WHERE key = ANY (ARRAY(
                SELECT key FROM sent_webhook_ledger WHERE key = ANY ($1)
                GROUP BY key HAVING max(received_at) <= $2
            ))";
        Ok(query(SQL)
            .bind(keys)
            .bind(until)
            .execute(self)
            .await?
            .rows_affected())
    }
}

fn bind_facts<'q, T>(
    query: QueryAs<'q, T>,
    facts: impl Iterator<Item = &'q Fact> + Clone,
) -> QueryAs<'q, T> {
    query
        .bind(Vec::from_iter(facts.clone().map(|fact| fact.key)))
        .bind(Vec::from_iter(
            facts.clone().map(|fact| &fact.event_key[..]),
        ))
        .bind(Vec::from_iter(facts.clone().map(|fact| fact.kind.as_str())))
        .bind(Vec::from_iter(
            facts.clone().map(|fact| fact.namespace.as_bytes()),
        ))
        .bind(Vec::from_iter(facts.map(|fact| &fact.json[..])))
}
