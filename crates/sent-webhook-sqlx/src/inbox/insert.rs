//! Stores many deliveries with one statement, and so with one commit.

use std::collections::HashSet;

use sent_webhook::{Delivery, dedupe::Key};

use super::scope::consumer;
use crate::{
    Error, Pool,
    database::{on_pool, query},
};

const INSERT: &str = "INSERT INTO sent_webhook_inbox (state, state_at, received_at,
    event_key, signed_key, namespace, consumer, body, signed_id, event_id)";

/// Returns the keys of the rows that are new.
pub(super) async fn insert(
    pool: &Pool,
    rows: &[(&Delivery, [Key; 2])],
) -> Result<HashSet<[Key; 2]>, Error> {
    let now = pool.dialect().now;
    // The usual case needs no list of keys back, and is faster without.
    if let [row] = rows {
        let inserted = on_pool!(pool, |pool| {
            let insert = query!(
                "{INSERT} VALUES ('pending', {now}, {now}, $1, $2, $3, $4, $5, $6, $7)
                 ON CONFLICT DO NOTHING"
            );
            let insert = byte_columns(row)
                .into_iter()
                .fold(insert, |insert, bytes| insert.bind(bytes));
            let insert = insert.bind(row.0.signed_id()).bind(row.0.event_id());
            insert.execute(pool).await?.rows_affected()
        });
        return Ok(HashSet::from_iter((inserted > 0).then_some(row.1)));
    }

    let head = format!("{INSERT} SELECT 'pending', {now}, {now}, * FROM ");
    let tail = " WHERE TRUE ON CONFLICT DO NOTHING RETURNING event_key, signed_key";

    let inserted: Vec<(Vec<u8>, Vec<u8>)> = match pool {
        #[cfg(feature = "sqlite")]
        Pool::Sqlite(pool) => {
            let mut insert = sqlx::QueryBuilder::new(head + "(");
            insert.push_values(rows, |mut values, row| {
                for bytes in byte_columns(row) {
                    values.push_bind(bytes);
                }
                values
                    .push_bind(row.0.signed_id())
                    .push_bind(row.0.event_id());
            });
            insert
                .push(")")
                .push(tail)
                .build_query_as()
                .fetch_all(pool)
                .await?
        }
        // As arrays, so that the server prepares one statement and not one for each size.
        #[cfg(feature = "postgres")]
        Pool::Postgres(pool) => {
            let sql = format!("{head} unnest($1, $2, $3, $4, $5, $6, $7) {tail}");
            let column =
                |index: usize| Vec::from_iter(rows.iter().map(|row| byte_columns(row)[index]));
            (0..5)
                .fold(sqlx::query_as(sqlx::AssertSqlSafe(sql)), |insert, index| {
                    insert.bind(column(index))
                })
                .bind(Vec::from_iter(rows.iter().map(|row| row.0.signed_id())))
                .bind(Vec::from_iter(rows.iter().map(|row| row.0.event_id())))
                .fetch_all(pool)
                .await?
        }
    };

    let key = |bytes: Vec<u8>| bytes.try_into().ok().map(Key::from_bytes);
    let keys = |(event, signed)| Some([key(event)?, key(signed)?]);
    Ok(inserted.into_iter().filter_map(keys).collect())
}

fn byte_columns<'a>((delivery, [event, signed]): &'a (&Delivery, [Key; 2])) -> [&'a [u8]; 5] {
    let namespace = delivery.namespace();
    [
        event.as_bytes(),
        signed.as_bytes(),
        namespace.as_bytes(),
        consumer(namespace).as_bytes(),
        delivery.body(),
    ]
}
