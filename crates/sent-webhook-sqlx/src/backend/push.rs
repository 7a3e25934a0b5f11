//! Adds rows to the inbox.

use async_trait::async_trait;
use bytes::Bytes;
use sent_webhook::{Delivery, Event};

use super::{
    Backend, Fact, KeyBytes, Result, Tables,
    statement::{NOTHING, Sql, statement},
};

/// The two keys of a row, each of which is unique in the inbox.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct RowKeys {
    pub(crate) event: KeyBytes,
    pub(crate) signed: KeyBytes,
}

pub(crate) struct NewRow {
    pub(crate) keys: RowKeys,
    pub(crate) namespace: String,
    pub(crate) event_id: Option<String>,
    pub(crate) signed_id: String,
    pub(crate) body: Bytes,
    /// The body, if it is an event.
    pub(crate) event: Option<Event>,
    /// PostgreSQL stores it with the row if it can. Otherwise a worker works it out from the body.
    pub(crate) place: Option<NewPlace>,
}

/// A row's [`Place`](super::Place), before the row has an id.
#[cfg_attr(not(feature = "postgres"), expect(dead_code))]
pub(crate) struct NewPlace {
    pub(crate) contact: KeyBytes,
    /// Its position, up to the id.
    pub(crate) position_prefix: Vec<u8>,
}

impl NewRow {
    pub(crate) fn new(delivery: &Delivery) -> Self {
        let keys = delivery.keys();
        Self {
            keys: RowKeys {
                event: *keys.event().as_bytes(),
                signed: *keys.signed().as_bytes(),
            },
            namespace: delivery.namespace().to_owned(),
            event_id: delivery.event_id().map(str::to_owned),
            signed_id: delivery.signed_id().to_owned(),
            body: delivery.body().clone(),
            event: delivery.event().ok().cloned(),
            place: None,
        }
    }
}

/// A fact that is stored with a push.
pub(crate) struct NewFact {
    pub(crate) fact: Fact,
    /// That of its row. It is stored only if that row is, and with that row's time. A fact that
    /// belongs to no row has none.
    pub(crate) signed_key: Option<KeyBytes>,
}

/// These are written for each database apart, since SQLite would take the bodies in a list as hex.
#[async_trait]
pub(crate) trait Inserts {
    /// Inserts the rows that conflict with nothing, with ids in the order given, and returns their keys.
    async fn insert(&mut self, rows: &[&NewRow]) -> Result<Vec<RowKeys>>;

    /// The same, and with the same commit, the facts of the rows that are new. It needs
    /// [`Access::Atomic`](super::Access).
    async fn insert_with_facts(
        &mut self,
        tables: Tables,
        rows: &[&NewRow],
        facts: &[NewFact],
    ) -> Result<Vec<RowKeys>>;
}

impl dyn Backend + '_ {
    /// For each row, the age in milliseconds of a stored row that has one of its keys.
    pub(crate) async fn find_copies(&mut self, rows: &[&NewRow]) -> Result<Vec<Option<i64>>> {
        const SQL: Sql = Sql {
            postgres: "
                SELECT now_ms() - coalesce(
                    (SELECT received_at FROM sent_webhook_inbox WHERE event_key = new.event_key),
                    (SELECT received_at FROM sent_webhook_inbox WHERE signed_key = new.signed_key)
                ) AS age
                FROM unnest($1, $2) WITH ORDINALITY AS new (event_key, signed_key, n) ORDER BY n",
            sqlite: "
                SELECT now_ms() - coalesce(
                    (SELECT received_at FROM sent_webhook_inbox WHERE event_key = unhex(new.value ->> 0)),
                    (SELECT received_at FROM sent_webhook_inbox WHERE signed_key = unhex(new.value ->> 1))
                ) AS age
                FROM json_each($1) AS new ORDER BY new.key",
        };
        let keys = rows
            .iter()
            .map(|row| [(&row.keys.event).into(), (&row.keys.signed).into()]);
        let find = statement(SQL).bind_rows(keys);
        find.fetch(self, |row| row.optional("age")).await
    }

    /// Moves the source of new ids past the stored ones, if a restore has left it behind.
    pub(crate) async fn advance_ids(&mut self) -> Result<()> {
        const SQL: Sql = Sql {
            postgres: "
                SELECT setval(sequence, highest)
                FROM pg_get_serial_sequence('sent_webhook_inbox', 'id') AS sequence,
                    (SELECT max(id) AS highest FROM sent_webhook_inbox) AS inbox
                WHERE highest > coalesce(pg_sequence_last_value(sequence::regclass), 0)",
            // It never hands out an id at or below the highest in the table.
            sqlite: NOTHING,
        };
        let advanced = statement(SQL).execute(self).await;
        advanced.map(drop).map_err(|error| {
            error.context(
                "the id sequence may be behind the table, as after a restore. As the table's \
                 owner, run `SELECT setval(pg_get_serial_sequence('sent_webhook_inbox', 'id'), \
                 max(id)) FROM sent_webhook_inbox`. This role could not",
            )
        })
    }

    /// Takes the locks and needs the rights that a push does, and stores nothing.
    pub(crate) async fn probe_insert(&mut self) -> Result<()> {
        const SQL: Sql =
            Sql::both("INSERT INTO sent_webhook_inbox (state) SELECT 'pending' WHERE false");
        statement(SQL).execute(self).await.map(drop)
    }
}
