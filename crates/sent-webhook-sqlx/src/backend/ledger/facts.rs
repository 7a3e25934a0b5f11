//! `sent_webhook_ledger`, and its settings.

use crate::{
    backend::{
        Backend, KeyBytes, Result,
        statement::{NOTHING, Row, Sql, Value, statement},
    },
    scope::Scope,
};

/// A row of the ledger. Its key, event key and time identify it.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Fact {
    pub(crate) key: KeyBytes,
    pub(crate) event_key: Vec<u8>,
    pub(crate) received_at: i64,
    pub(crate) kind: FactKind,
    pub(crate) namespace: String,
    pub(crate) json: Vec<u8>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum FactKind {
    Message,
    Consent,
    /// A namespace has had events from an account.
    Account,
    /// A later release wrote it.
    #[default]
    Unknown,
}

impl FactKind {
    pub(in crate::backend) fn as_str(self) -> &'static str {
        match self {
            Self::Message => "message",
            Self::Consent => "consent",
            Self::Account => "account",
            Self::Unknown => "unknown",
        }
    }

    pub(super) fn read(row: &dyn Row) -> Result<Self> {
        let name: String = row.get("kind")?;
        let mut known = [Self::Message, Self::Consent, Self::Account].into_iter();
        Ok(known.find(|kind| kind.as_str() == name).unwrap_or_default())
    }
}

impl Fact {
    pub(in crate::backend) fn read(row: &dyn Row) -> Result<Self> {
        Ok(Self {
            key: row.get("key")?,
            event_key: row.get("event_key")?,
            received_at: row.get("received_at")?,
            kind: FactKind::read(row)?,
            namespace: row.utf8("namespace")?,
            json: row.get("fact")?,
        })
    }

    pub(crate) fn id(&self) -> (KeyBytes, &[u8], i64) {
        (self.key, &self.event_key, self.received_at)
    }

    pub(super) fn id_columns(&self) -> [Value<'_>; 3] {
        [
            (&self.key).into(),
            self.event_key[..].into(),
            self.received_at.into(),
        ]
    }

    pub(in crate::backend) fn columns(&self) -> [Value<'_>; 6] {
        [
            (&self.key).into(),
            self.event_key[..].into(),
            self.received_at.into(),
            self.kind.as_str().into(),
            self.namespace.as_bytes().into(),
            self.json[..].into(),
        ]
    }
}

/// The facts under one key whose event keys are in a half-open range.
pub(crate) struct FactRange {
    pub(crate) key: KeyBytes,
    pub(crate) from: Vec<u8>,
    pub(crate) to: Vec<u8>,
}

/// A place in the index of messages by age.
#[derive(Clone, Copy)]
pub(crate) struct OldMessage {
    pub(crate) received_at: i64,
    pub(crate) key: KeyBytes,
}

impl dyn Backend + '_ {
    /// Leaves a fact that is already stored as it is.
    pub(crate) async fn insert_facts(&mut self, facts: &[Fact]) -> Result<u64> {
        const SQL: Sql = Sql {
            postgres: "
                INSERT INTO sent_webhook_ledger (key, event_key, received_at, kind, namespace, fact)
                SELECT * FROM unnest($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING",
            sqlite: "
                INSERT INTO sent_webhook_ledger (key, event_key, received_at, kind, namespace, fact)
                SELECT unhex(value ->> 0), unhex(value ->> 1), value ->> 2, value ->> 3, unhex(value ->> 4), unhex(value ->> 5)
                FROM json_each($1) WHERE true ON CONFLICT DO NOTHING",
        };
        let rows = facts.iter().map(Fact::columns);
        statement(SQL).bind_rows(rows).execute(self).await
    }

    /// No fact may appear twice.
    pub(crate) async fn insert_or_replace_facts(&mut self, facts: &[Fact]) -> Result<u64> {
        const SQL: Sql = Sql {
            postgres: "
                INSERT INTO sent_webhook_ledger (key, event_key, received_at, kind, namespace, fact)
                SELECT * FROM unnest($1, $2, $3, $4, $5, $6)
                ON CONFLICT (key, event_key, received_at) DO UPDATE SET fact = excluded.fact",
            sqlite: "
                INSERT INTO sent_webhook_ledger (key, event_key, received_at, kind, namespace, fact)
                SELECT unhex(value ->> 0), unhex(value ->> 1), value ->> 2, value ->> 3, unhex(value ->> 4), unhex(value ->> 5)
                FROM json_each($1) WHERE true
                ON CONFLICT (key, event_key, received_at) DO UPDATE SET fact = excluded.fact",
        };
        let rows = facts.iter().map(Fact::columns);
        statement(SQL).bind_rows(rows).execute(self).await
    }

    pub(crate) async fn delete_facts(&mut self, facts: &[Fact]) -> Result<u64> {
        const SQL: Sql = Sql {
            // `OFFSET 0` keeps the planner from making a join of it, which could read the whole table.
            postgres: "
                DELETE FROM sent_webhook_ledger WHERE ctid = ANY (ARRAY(
                    SELECT stored.ctid FROM unnest($1, $2, $3) AS wanted (key, event_key, received_at), LATERAL (
                        SELECT ctid FROM sent_webhook_ledger
                        WHERE (key, event_key, received_at) = (wanted.key, wanted.event_key, wanted.received_at) OFFSET 0
                    ) AS stored
                ))",
            sqlite: "
                DELETE FROM sent_webhook_ledger WHERE rowid IN (
                    SELECT stored.rowid FROM json_each($1) AS wanted CROSS JOIN sent_webhook_ledger AS stored
                    ON (stored.key, event_key, received_at) = (unhex(value ->> 0), unhex(value ->> 1), value ->> 2)
                )",
        };
        let ids = facts.iter().map(Fact::id_columns);
        statement(SQL).bind_rows(ids).execute(self).await
    }

    /// The stored facts that have the same ids as these.
    pub(crate) async fn stored_versions(&mut self, facts: &[Fact]) -> Result<Vec<Fact>> {
        const SQL: Sql = Sql {
            postgres: "
                SELECT stored.* FROM unnest($1, $2, $3) AS wanted (key, event_key, received_at), LATERAL (
                    SELECT * FROM sent_webhook_ledger
                    WHERE (key, event_key, received_at) = (wanted.key, wanted.event_key, wanted.received_at) OFFSET 0
                ) AS stored",
            sqlite: "
                SELECT stored.* FROM json_each($1) AS wanted CROSS JOIN sent_webhook_ledger AS stored
                ON (stored.key, event_key, received_at) = (unhex(value ->> 0), unhex(value ->> 1), value ->> 2)",
        };
        let ids = facts.iter().map(Fact::id_columns);
        statement(SQL).bind_rows(ids).fetch(self, Fact::read).await
    }

    pub(crate) async fn facts(&mut self, scope: &Scope, keys: &[KeyBytes]) -> Result<Vec<Fact>> {
        const SQL: Sql = Sql {
            postgres: "
                SELECT * FROM sent_webhook_ledger
                WHERE key = ANY ($4) AND ($1 IS NULL OR namespace = $1 OR (namespace >= $2 AND namespace < $3))",
            sqlite: "
                SELECT * FROM sent_webhook_ledger
                WHERE key IN (SELECT unhex(value) FROM json_each($4))
                  AND ($1 IS NULL OR namespace = $1 OR (namespace >= $2 AND namespace < $3))",
        };
        let read = statement(SQL).bind_scope(scope).bind_keys(keys);
        read.fetch(self, Fact::read).await
    }

    /// The next facts of one kind, by key. The first page comes after the default fact.
    pub(crate) async fn facts_after(
        &mut self,
        scope: &Scope,
        kind: FactKind,
        after: &Fact,
        limit: i64,
    ) -> Result<Vec<Fact>> {
        // `kind || ''` keeps the planner off the index of messages by age.
        const SQL: Sql = Sql::both(
            "SELECT * FROM sent_webhook_ledger
             WHERE (key, event_key, received_at) > ($5, $6, $7) AND kind || '' = $4
               AND ($1 IS NULL OR namespace = $1 OR (namespace >= $2 AND namespace < $3))
             ORDER BY key, event_key, received_at LIMIT $8",
        );
        let [key, event_key, received_at] = after.id_columns();
        let read = statement(SQL).bind_scope(scope).bind(kind.as_str());
        let read = read.bind(key).bind(event_key).bind(received_at).bind(limit);
        read.fetch(self, Fact::read).await
    }

    pub(crate) async fn facts_in_range(
        &mut self,
        scope: &Scope,
        range: &FactRange,
        limit: i64,
    ) -> Result<Vec<Fact>> {
        const SQL: Sql = Sql::both(
            "SELECT * FROM sent_webhook_ledger
             WHERE key = $4 AND event_key >= $5 AND event_key < $6
               AND ($1 IS NULL OR namespace = $1 OR (namespace >= $2 AND namespace < $3))
             ORDER BY event_key LIMIT $7",
        );
        let read = statement(SQL).bind_scope(scope).bind(&range.key);
        let read = read.bind(&range.from[..]).bind(&range.to[..]).bind(limit);
        read.fetch(self, Fact::read).await
    }

    /// The next facts about messages that were received by `until`.
    pub(crate) async fn old_messages(
        &mut self,
        until: i64,
        after: OldMessage,
        limit: i64,
    ) -> Result<Vec<OldMessage>> {
        const SQL: Sql = Sql {
            postgres: "
                SELECT received_at, key FROM sent_webhook_ledger
                WHERE kind = 'message' AND received_at <= $1 AND (received_at, key) > ($2, $3)
                ORDER BY received_at, key LIMIT $4",
            sqlite: "
                SELECT received_at, key FROM sent_webhook_ledger INDEXED BY sent_webhook_ledger_by_age
                WHERE kind = 'message' AND received_at <= $1 AND (received_at, key) > ($2, $3)
                ORDER BY received_at, key LIMIT $4",
        };
        let read = statement(SQL).bind(until).bind(after.received_at);
        let read = read.bind(&after.key).bind(limit).fetch(self, |row| {
            Ok(OldMessage {
                received_at: row.get("received_at")?,
                key: row.get("key")?,
            })
        });
        read.await
    }

    /// Deletes all the facts of each key that has none from after `until`.
    pub(crate) async fn delete_messages(&mut self, keys: &[KeyBytes], until: i64) -> Result<u64> {
        const SQL: Sql = Sql {
            postgres: "
                DELETE FROM sent_webhook_ledger WHERE key = ANY (ARRAY(
                    SELECT key FROM sent_webhook_ledger WHERE key = ANY ($1)
                    GROUP BY key HAVING max(received_at) <= $2
                ))",
            sqlite: "
                DELETE FROM sent_webhook_ledger WHERE key IN (
                    SELECT key FROM sent_webhook_ledger WHERE key IN (SELECT unhex(value) FROM json_each($1))
                    GROUP BY key HAVING max(received_at) <= $2
                )",
        };
        let delete = statement(SQL).bind_keys(keys).bind(until);
        delete.execute(self).await
    }

    pub(crate) async fn settings(&mut self) -> Result<Vec<Vec<u8>>> {
        const SQL: Sql = Sql::both("SELECT value FROM sent_webhook_ledger_settings");
        statement(SQL).fetch(self, |row| row.get("value")).await
    }

    /// Returns whether that changed anything.
    pub(crate) async fn set_setting(&mut self, name: &str, value: &[u8]) -> Result<bool> {
        const SQL: Sql = Sql::both(
            "INSERT INTO sent_webhook_ledger_settings AS known VALUES ($1, $2)
             ON CONFLICT (name) DO UPDATE SET value = $2 WHERE known.value <> $2",
        );
        let changed = statement(SQL).bind(name).bind(value).execute(self).await?;
        Ok(changed > 0)
    }

    /// Waits for the transactions that have read the settings, and keeps new ones out until this one ends.
    pub(crate) async fn lock_settings(&mut self) -> Result<()> {
        const SQL: Sql = Sql {
            postgres: "LOCK sent_webhook_ledger_settings",
            // The write lock has done that.
            sqlite: NOTHING,
        };
        statement(SQL).execute(self).await.map(drop)
    }
}
