use async_trait::async_trait;
use sqlx::{
    PgConnection, Postgres, Row,
    postgres::{PgArguments, PgRow},
    query::Query,
};

use crate::{
    backend::{NewFact, NewRow, Result, RowKeys, Tables, push::Inserts},
    scope::consumer,
};

// In each statement, the condition on `synchronous_commit` makes this one commit durable on a
// server whose commits are not. The setting `sent_webhook.places` is for the order's trigger.
#[async_trait]
impl Inserts for PgConnection {
    async fn insert(&mut self, rows: &[&NewRow]) -> Result<Vec<RowKeys>> {
        const SQL: &str = "
            INSERT INTO sent_webhook_inbox
                (state, state_at, received_at, event_key, signed_key, namespace, consumer, body, signed_id, event_id)
            SELECT 'pending', now, now, new.*
            FROM CAST(extract(epoch FROM statement_timestamp()) * 1000 AS bigint) AS now,
                unnest($1, $2, $3, $4, $5, $6, $7) AS new
            WHERE (SELECT CASE current_setting('synchronous_commit')
                WHEN 'off' THEN set_config('synchronous_commit', 'on', true) = 'on' ELSE true END)
              AND (SELECT set_config('sent_webhook.places', $8, true) IS NOT NULL)
            ON CONFLICT DO NOTHING RETURNING event_key, signed_key";
        Ok(with_rows(SQL, rows)
            .try_map(read_keys)
            .fetch_all(self)
            .await?)
    }

    async fn insert_with_facts(
        &mut self,
        _: Tables,
        rows: &[&NewRow],
        facts: &[NewFact],
    ) -> Result<Vec<RowKeys>> {
        // Two more settings tell the triggers to keep these rows out of the ledger's backlogs.
        const SQL: &str = "
            WITH clock AS MATERIALIZED (
                SELECT CAST(extract(epoch FROM statement_timestamp()) * 1000 AS bigint) AS now
            ), stored AS (
                INSERT INTO sent_webhook_inbox
                    (state, state_at, received_at, event_key, signed_key, namespace, consumer, body, signed_id, event_id)
                SELECT 'pending', now, now, new.* FROM clock, unnest($1, $2, $3, $4, $5, $6, $7) AS new
                WHERE (SELECT CASE current_setting('synchronous_commit')
                    WHEN 'off' THEN set_config('synchronous_commit', 'on', true) = 'on' ELSE true END)
                  AND (SELECT set_config('sent_webhook.places', $8, true) IS NOT NULL)
                  AND (SELECT set_config('sent_webhook.has_facts', 'on', true)
                    = set_config('sent_webhook.has_all_facts', 'on', true))
                ON CONFLICT DO NOTHING RETURNING event_key, signed_key
            ), facts AS (
                INSERT INTO sent_webhook_ledger (key, event_key, kind, namespace, fact, received_at)
                SELECT key, event_key, kind, namespace, fact, CASE WHEN signed_key IS NULL THEN 0 ELSE now END
                FROM clock, unnest($9, $10, $11, $12, $13, $14) AS new (key, event_key, kind, namespace, fact, signed_key)
                WHERE signed_key IS NULL
                   OR event_key || signed_key = ANY (ARRAY(SELECT event_key || signed_key FROM stored))
                ON CONFLICT DO NOTHING
            )
            SELECT event_key, signed_key FROM stored";
        let insert = with_rows(SQL, rows)
            .bind(column(facts, |new| new.fact.key))
            .bind(column(facts, |new| &new.fact.event_key[..]))
            .bind(column(facts, |new| new.fact.kind.as_str()))
            .bind(column(facts, |new| new.fact.namespace.as_bytes()))
            .bind(column(facts, |new| &new.fact.json[..]))
            .bind(column(facts, |new| new.signed_key));
        Ok(insert.try_map(read_keys).fetch_all(self).await?)
    }
}

/// Binds the rows as `$1` to `$7`, and their places as `$8`.
fn with_rows(sql: &'static str, rows: &[&NewRow]) -> Query<'static, Postgres, PgArguments> {
    sqlx::query(sql)
        .bind(column(rows, |row| row.keys.event))
        .bind(column(rows, |row| row.keys.signed))
        .bind(column(rows, |row| row.namespace.as_bytes()))
        .bind(column(rows, |row| consumer(&row.namespace).as_bytes()))
        .bind(column(rows, |row| &row.body[..]))
        .bind(column(rows, |row| row.signed_id.as_str()))
        .bind(column(rows, |row| row.event_id.as_deref()))
        .bind(places(rows))
}

/// A JSON object from each row's signed key to its contact and position prefix, all in hex.
fn places(rows: &[&NewRow]) -> String {
    let mut places = serde_json::Map::new();
    for row in rows {
        if let Some(place) = &row.place {
            let bytes = [&place.contact[..], &place.position_prefix].concat();
            places.insert(hex::encode(row.keys.signed), hex::encode(bytes).into());
        }
    }
    serde_json::Value::Object(places).to_string()
}

fn column<'a, R, T>(rows: &'a [R], read: impl Fn(&'a R) -> T) -> Vec<T> {
    rows.iter().map(read).collect()
}

fn read_keys(row: PgRow) -> sqlx::Result<RowKeys> {
    Ok(RowKeys {
        event: row.try_get("event_key")?,
        signed: row.try_get("signed_key")?,
    })
}
