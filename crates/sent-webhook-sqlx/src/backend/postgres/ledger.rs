use async_trait::async_trait;
use sqlx::{PgConnection, query_as};

use super::inbox::bind_rows;
use crate::backend::{KeyBytes, LedgerPush, NewFact, NewRow, Result, Tables};

#[async_trait]
impl LedgerPush for PgConnection {
    async fn insert_with_facts(
        &mut self,
        _: Tables,
        rows: &[&NewRow],
        facts: &[NewFact],
    ) -> Result<Vec<(KeyBytes, KeyBytes)>> {
        // The two settings tell the triggers to keep these rows out of the backlogs.
        const SQL: &str = concat!(
            "WITH stored AS (",
                insert_rows!(
                    "AND (SELECT set_config('sent_webhook.has_facts', 'on', true)
                               = set_config('sent_webhook.has_all_facts', 'on', true))"
                ), "
             ), facts AS (
                 INSERT INTO sent_webhook_ledger (key, event_key, kind, namespace, fact, received_at)
                 SELECT key, event_key, kind, namespace, fact, CASE WHEN signed_key IS NULL THEN 0 ELSE ", now!(), " END
                 FROM unnest($8, $9, $10, $11, $12, $13)
                     AS new (key, event_key, kind, namespace, fact, signed_key)
                 WHERE signed_key IS NULL
                    OR event_key || signed_key = ANY (ARRAY(SELECT event_key || signed_key FROM stored))
                 ON CONFLICT DO NOTHING
             )
             SELECT event_key, signed_key FROM stored"
        );
        fn column<'a, T>(facts: &'a [NewFact], read: fn(&'a NewFact) -> T) -> Vec<T> {
            facts.iter().map(read).collect()
        }
        let insert = bind_rows(query_as(SQL), rows)
            .bind(column(facts, |new| new.fact.key))
            .bind(column(facts, |new| &new.fact.event_key[..]))
            .bind(column(facts, |new| new.fact.kind.as_str()))
            .bind(column(facts, |new| new.fact.namespace.as_bytes()))
            .bind(column(facts, |new| &new.fact.json[..]))
            .bind(column(facts, |new| new.signed_key));
        Ok(insert.fetch_all(self).await?)
    }
}
