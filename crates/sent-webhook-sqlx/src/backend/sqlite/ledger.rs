use async_trait::async_trait;
use sqlx::{QueryBuilder, SqliteConnection, query, query_as, query_scalar};

use super::key_list;
use crate::{
    backend::{Fact, FactRow, InboxTable, KeyBytes, LedgerTable, NewRow, Result, SourceRow},
    scope::Scope,
};

#[async_trait]
impl LedgerTable for SqliteConnection {
    async fn insert_with_facts(
        &mut self,
        rows: &[&NewRow],
        facts: &[(KeyBytes, Fact)],
    ) -> Result<Vec<(KeyBytes, KeyBytes)>> {
        // The trigger has just noted the new rows, which have the highest ids.
        const UNNOTE: &str = "
            DELETE FROM sent_webhook_ledger_backlog
            WHERE id IN (SELECT id FROM sent_webhook_inbox ORDER BY id DESC LIMIT $1)
            RETURNING (SELECT received_at FROM sent_webhook_inbox ORDER BY id DESC LIMIT 1)";
        let stored = self.insert(rows).await?;
        let unnote = query_scalar(UNNOTE).bind(stored.len() as i64);
        if let Some(received_at) = unnote.fetch_all(&mut *self).await?.pop() {
            let is_stored = |(signed_key, fact): &&(KeyBytes, Fact)| {
                stored
                    .iter()
                    .any(|keys| keys.1 == *signed_key && keys.0[..] == fact.event_key)
            };
            let facts = facts
                .iter()
                .filter(is_stored)
                .map(|(_, fact)| (received_at, fact));
            insert_facts(self, facts.collect()).await?;
        }
        Ok(stored)
    }

    async fn insert_facts(&mut self, facts: &[(i64, Fact)]) -> Result<()> {
        insert_facts(self, facts.iter().map(|(at, fact)| (*at, fact)).collect()).await
    }

    async fn ledger_backlog(&mut self) -> Result<Option<(i64, i64)>> {
        const SQL: &str = "SELECT (SELECT min(id) FROM sent_webhook_ledger_backlog),
                                  (SELECT max(id) FROM sent_webhook_ledger_backlog)";
        let (first, last): (Option<i64>, Option<i64>) = query_as(SQL).fetch_one(self).await?;
        Ok(first.zip(last))
    }

    async fn take_ledger_backlog(&mut self, limit: i64) -> Result<Vec<SourceRow>> {
        const SQL: &str = "
            SELECT event_key, received_at, namespace, event_id, body FROM sent_webhook_inbox
            WHERE id IN (SELECT id FROM sent_webhook_ledger_backlog ORDER BY id LIMIT $1);
            DELETE FROM sent_webhook_ledger_backlog
            WHERE id IN (SELECT id FROM sent_webhook_ledger_backlog ORDER BY id LIMIT $1)";
        Ok(query_as(SQL).bind(limit).fetch_all(self).await?)
    }

    async fn facts(&mut self, scope: &Scope, keys: &[KeyBytes]) -> Result<Vec<FactRow>> {
        const SQL: &str = concat!(
            "SELECT key, event_key, received_at, fact FROM sent_webhook_ledger
             WHERE key IN (SELECT unhex(value) FROM json_each($4)) AND ",
            in_scope!()
        );
        Ok(scoped!(query_as(SQL), scope)
            .bind(key_list(keys))
            .fetch_all(self)
            .await?)
    }

    async fn message_facts(
        &mut self,
        scope: &Scope,
        after: &FactRow,
        limit: i64,
    ) -> Result<Vec<FactRow>> {
        const SQL: &str = concat!(
            "SELECT key, event_key, received_at, fact FROM sent_webhook_ledger
             WHERE (key, event_key, received_at) > ($4, $5, $6) AND +kind = 'message' AND ",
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
            SELECT received_at, key FROM sent_webhook_ledger INDEXED BY sent_webhook_ledger_by_age
            WHERE kind = 'message' AND received_at <= $1 AND (received_at, key) > ($2, $3)
            ORDER BY received_at, key LIMIT $4";
        let read = query_as(SQL).bind(until).bind(after.0).bind(&after.1);
        Ok(read.bind(limit).fetch_all(self).await?)
    }

    async fn delete_messages(&mut self, keys: &[KeyBytes], until: i64) -> Result<u64> {
        const SQL: &str = "
            DELETE FROM sent_webhook_ledger WHERE key IN (
                SELECT key FROM sent_webhook_ledger WHERE key IN (SELECT unhex(value) FROM json_each($1))
                GROUP BY key HAVING max(received_at) <= $2
            )";
        Ok(query(SQL)
            .bind(key_list(keys))
            .bind(until)
            .execute(self)
            .await?
            .rows_affected())
    }
}

async fn insert_facts(connection: &mut SqliteConnection, facts: Vec<(i64, &Fact)>) -> Result<()> {
    for batch in facts.chunks(1000) {
        let mut insert = QueryBuilder::new(
            "INSERT INTO sent_webhook_ledger (key, event_key, received_at, kind, namespace, fact) ",
        );
        insert.push_values(batch, |mut values, (received_at, fact)| {
            values
                .push_bind(&fact.key[..])
                .push_bind(&fact.event_key)
                .push_bind(received_at);
            values
                .push_bind(fact.kind.as_str())
                .push_bind(fact.namespace.as_bytes())
                .push_bind(&fact.json);
        });
        insert
            .push(" ON CONFLICT DO NOTHING")
            .build()
            .execute(&mut *connection)
            .await?;
    }
    Ok(())
}
