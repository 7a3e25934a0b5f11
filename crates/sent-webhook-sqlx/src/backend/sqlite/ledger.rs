use std::collections::HashSet;

use async_trait::async_trait;
use sqlx::{QueryBuilder, SqliteConnection, query_scalar};

use crate::backend::{InboxTable, KeyBytes, LedgerPush, NewFact, NewRow, Result, Tables};

// The triggers have just put the new rows, which have the highest ids, in the backlogs.
const CLEAR_BACKLOG: &str = "
    DELETE FROM sent_webhook_ledger_backlog
    WHERE id >= (SELECT id FROM sent_webhook_inbox ORDER BY id DESC LIMIT 1 OFFSET $1 - 1);
    SELECT received_at FROM sent_webhook_inbox ORDER BY id DESC LIMIT 1";
const CLEAR_BOTH_BACKLOGS: &str = "
    DELETE FROM sent_webhook_ledger_backlog
    WHERE id >= (SELECT id FROM sent_webhook_inbox ORDER BY id DESC LIMIT 1 OFFSET $1 - 1);
    DELETE FROM sent_webhook_ledger_backlog_2
    WHERE id >= (SELECT id FROM sent_webhook_inbox ORDER BY id DESC LIMIT 1 OFFSET $1 - 1);
    SELECT received_at FROM sent_webhook_inbox ORDER BY id DESC LIMIT 1";

#[async_trait]
impl LedgerPush for SqliteConnection {
    async fn insert_with_facts(
        &mut self,
        tables: Tables,
        rows: &[&NewRow],
        facts: &[NewFact],
    ) -> Result<Vec<(KeyBytes, KeyBytes)>> {
        let stored = self.insert(rows).await?;
        if stored.is_empty() {
            return Ok(stored);
        }
        let clear = match tables {
            Tables::Reports => CLEAR_BOTH_BACKLOGS,
            Tables::Ledger | Tables::None => CLEAR_BACKLOG,
        };
        let clear = query_scalar(clear).bind(stored.len() as i64);
        let received_at: i64 = clear.fetch_one(&mut *self).await?;

        let keys: HashSet<_> = stored
            .iter()
            .map(|(event, signed)| (&event[..], *signed))
            .collect();
        let mut wanted = Vec::new();
        for NewFact { fact, signed_key } in facts {
            match *signed_key {
                None => wanted.push((fact, fact.received_at)),
                Some(signed) if keys.contains(&(&fact.event_key[..], signed)) => {
                    wanted.push((fact, received_at));
                }
                Some(_) => {}
            }
        }
        if !wanted.is_empty() {
            let mut insert = QueryBuilder::new(
                "INSERT INTO sent_webhook_ledger (key, event_key, received_at, kind, namespace, fact) ",
            );
            insert.push_values(wanted, |mut values, (fact, received_at)| {
                values
                    .push_bind(&fact.key[..])
                    .push_bind(&fact.event_key)
                    .push_bind(received_at)
                    .push_bind(fact.kind.as_str())
                    .push_bind(fact.namespace.as_bytes())
                    .push_bind(&fact.json);
            });
            insert.push(" ON CONFLICT DO NOTHING");
            insert.build().execute(self).await?;
        }
        Ok(stored)
    }
}
