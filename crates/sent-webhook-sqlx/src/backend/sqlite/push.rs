use std::collections::HashSet;

use async_trait::async_trait;
use sqlx::{QueryBuilder, SqliteConnection, query_scalar};

use crate::{
    backend::{Fact, NewFact, NewRow, Result, RowKeys, Tables, push::Inserts, statement::Row},
    scope::consumer,
};

#[async_trait]
impl Inserts for SqliteConnection {
    async fn insert(&mut self, rows: &[&NewRow]) -> Result<Vec<RowKeys>> {
        let mut insert = QueryBuilder::new(
            "INSERT INTO sent_webhook_inbox
                 (state, state_at, received_at, event_key, signed_key, namespace, consumer, body, signed_id, event_id)
             SELECT 'pending', now, now, new.* FROM (SELECT CAST(unixepoch('subsec') * 1000 AS INTEGER) AS now), (",
        );
        insert.push_values(rows, |mut values, row| {
            values
                .push_bind(&row.keys.event[..])
                .push_bind(&row.keys.signed[..])
                .push_bind(row.namespace.as_bytes())
                .push_bind(consumer(&row.namespace).as_bytes())
                .push_bind(&row.body[..])
                .push_bind(row.signed_id.as_str())
                .push_bind(row.event_id.as_deref());
        });
        insert.push(") AS new WHERE true ON CONFLICT DO NOTHING RETURNING event_key, signed_key");
        let inserted = insert.build().fetch_all(self).await?;
        inserted.iter().map(|row| read_keys(row)).collect()
    }

    async fn insert_with_facts(
        &mut self,
        tables: Tables,
        rows: &[&NewRow],
        facts: &[NewFact],
    ) -> Result<Vec<RowKeys>> {
        let stored = self.insert(rows).await?;
        if stored.is_empty() {
            return Ok(stored);
        }
        let received_at = clear_backlogs(self, tables, stored.len()).await?;

        let keys: HashSet<_> = stored
            .iter()
            .map(|keys| (&keys.event[..], keys.signed))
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
            insert_facts(self, wanted).await?;
        }
        Ok(stored)
    }
}

fn read_keys(row: &dyn Row) -> Result<RowKeys> {
    Ok(RowKeys {
        event: row.get("event_key")?,
        signed: row.get("signed_key")?,
    })
}

/// The triggers have just put the new rows, which have the highest ids, in the ledger's backlogs.
/// This takes them out again, and returns the time at which they were stored.
async fn clear_backlogs(db: &mut SqliteConnection, tables: Tables, new_rows: usize) -> Result<i64> {
    const FIRST: &str = "
        DELETE FROM sent_webhook_ledger_backlog
        WHERE id >= (SELECT id FROM sent_webhook_inbox ORDER BY id DESC LIMIT 1 OFFSET $1 - 1);
        SELECT received_at FROM sent_webhook_inbox ORDER BY id DESC LIMIT 1";
    const BOTH: &str = "
        DELETE FROM sent_webhook_ledger_backlog
        WHERE id >= (SELECT id FROM sent_webhook_inbox ORDER BY id DESC LIMIT 1 OFFSET $1 - 1);
        DELETE FROM sent_webhook_ledger_backlog_2
        WHERE id >= (SELECT id FROM sent_webhook_inbox ORDER BY id DESC LIMIT 1 OFFSET $1 - 1);
        SELECT received_at FROM sent_webhook_inbox ORDER BY id DESC LIMIT 1";
    let sql = if tables == Tables::Reports {
        BOTH
    } else {
        FIRST
    };
    Ok(query_scalar(sql)
        .bind(new_rows as i64)
        .fetch_one(db)
        .await?)
}

/// Each fact comes with the time to store for it.
async fn insert_facts(db: &mut SqliteConnection, facts: Vec<(&Fact, i64)>) -> Result<()> {
    let mut insert = QueryBuilder::new(
        "INSERT INTO sent_webhook_ledger (key, event_key, received_at, kind, namespace, fact) ",
    );
    insert.push_values(facts, |mut values, (fact, received_at)| {
        values
            .push_bind(&fact.key[..])
            .push_bind(&fact.event_key)
            .push_bind(received_at)
            .push_bind(fact.kind.as_str())
            .push_bind(fact.namespace.as_bytes())
            .push_bind(&fact.json);
    });
    insert.push(" ON CONFLICT DO NOTHING");
    insert.build().execute(db).await?;
    Ok(())
}
