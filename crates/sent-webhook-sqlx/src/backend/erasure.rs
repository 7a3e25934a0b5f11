//! The records of erasures, and the changes that an erasure makes to the inbox.

use super::{
    Backend, Fact, KeyBytes, Queue, Result,
    statement::{Sql, statement},
};
use crate::scope::Scope;

/// The body of a row whose contact was erased.
pub(crate) const ERASED_BODY: &[u8] = b"{}";

/// The hash of a number, a message id or a contact id that was erased.
pub(crate) struct Erasure {
    pub(crate) key: KeyBytes,
    pub(crate) scope: Scope,
    pub(crate) erased_at: i64,
}

impl dyn Backend + '_ {
    /// No key may appear twice.
    pub(crate) async fn record_erasure(
        &mut self,
        scope: &Scope,
        person: KeyBytes,
        keys: &[KeyBytes],
        at: i64,
    ) -> Result<()> {
        const SQL: Sql = Sql {
            postgres: "
                INSERT INTO sent_webhook_erasures AS known SELECT unnest($4), $1, $2, $3
                ON CONFLICT (key, scope) DO UPDATE SET erased_at = $3 WHERE known.erased_at < $3",
            sqlite: "
                INSERT INTO sent_webhook_erasures AS known SELECT unhex(value), $1, $2, $3 FROM json_each($4) WHERE true
                ON CONFLICT (key, scope) DO UPDATE SET erased_at = $3 WHERE known.erased_at < $3",
        };
        let scope = scope.to_stored();
        let record = statement(SQL).bind(&scope[..]).bind(&person).bind(at);
        record.bind_keys(keys).execute(self).await.map(drop)
    }

    pub(crate) async fn erasures(&mut self, keys: &[KeyBytes]) -> Result<Vec<Erasure>> {
        const SQL: Sql = Sql {
            postgres: "SELECT key, scope, erased_at FROM sent_webhook_erasures WHERE key = ANY ($1)",
            sqlite: "
                SELECT key, scope, erased_at FROM sent_webhook_erasures
                WHERE key IN (SELECT unhex(value) FROM json_each($1))",
        };
        let read = statement(SQL).bind_keys(keys).fetch(self, |row| {
            Ok(Erasure {
                key: row.get("key")?,
                scope: Scope::from_stored(&row.get::<Vec<u8>>("scope")?),
                erased_at: row.get("erased_at")?,
            })
        });
        read.await
    }

    /// Every key that was erased with one of these numbers.
    pub(crate) async fn erased_keys(&mut self, numbers: &[KeyBytes]) -> Result<Vec<KeyBytes>> {
        const SQL: Sql = Sql {
            postgres: "SELECT key FROM sent_webhook_erasures WHERE person = ANY ($1)",
            sqlite: "SELECT key FROM sent_webhook_erasures WHERE person IN (SELECT unhex(value) FROM json_each($1))",
        };
        let read = statement(SQL).bind_keys(numbers);
        read.fetch(self, |row| row.get("key")).await
    }

    pub(crate) async fn erased_opt_outs(
        &mut self,
        scope: &Scope,
        numbers: &[KeyBytes],
    ) -> Result<Vec<Fact>> {
        const SQL: Sql = Sql {
            postgres: "
                SELECT *, 'consent' AS kind FROM sent_webhook_erased_opt_outs
                WHERE key = ANY ($4) AND ($1 IS NULL OR namespace = $1 OR (namespace >= $2 AND namespace < $3))",
            sqlite: "
                SELECT *, 'consent' AS kind FROM sent_webhook_erased_opt_outs
                WHERE key IN (SELECT unhex(value) FROM json_each($4))
                  AND ($1 IS NULL OR namespace = $1 OR (namespace >= $2 AND namespace < $3))",
        };
        let read = statement(SQL).bind_scope(scope).bind_keys(numbers);
        read.fetch(self, Fact::read).await
    }

    /// Needs a transaction.
    pub(crate) async fn replace_erased_opt_outs(
        &mut self,
        scope: &Scope,
        numbers: &[KeyBytes],
        facts: &[Fact],
    ) -> Result<()> {
        const DELETE: Sql = Sql {
            postgres: "
                DELETE FROM sent_webhook_erased_opt_outs
                WHERE key = ANY ($4) AND ($1 IS NULL OR namespace = $1 OR (namespace >= $2 AND namespace < $3))",
            sqlite: "
                DELETE FROM sent_webhook_erased_opt_outs
                WHERE key IN (SELECT unhex(value) FROM json_each($4))
                  AND ($1 IS NULL OR namespace = $1 OR (namespace >= $2 AND namespace < $3))",
        };
        // The fourth column of a fact is its kind, which this table does not have.
        const INSERT: Sql = Sql {
            postgres: "
                INSERT INTO sent_webhook_erased_opt_outs (key, event_key, received_at, namespace, fact)
                SELECT * FROM unnest($1, $2, $3, $5, $6) ON CONFLICT DO NOTHING",
            sqlite: "
                INSERT INTO sent_webhook_erased_opt_outs (key, event_key, received_at, namespace, fact)
                SELECT unhex(value ->> 0), unhex(value ->> 1), value ->> 2, unhex(value ->> 4), unhex(value ->> 5)
                FROM json_each($1) WHERE true ON CONFLICT DO NOTHING",
        };
        let delete = statement(DELETE).bind_scope(scope).bind_keys(numbers);
        delete.execute(self).await?;
        let rows = facts.iter().map(Fact::columns);
        statement(INSERT)
            .bind_rows(rows)
            .execute(self)
            .await
            .map(drop)
    }

    /// The erased opt-outs that are not in the ledger, because it is newer than their erasure.
    pub(crate) async fn erased_opt_outs_not_in_ledger(&mut self) -> Result<Vec<Fact>> {
        const SQL: Sql = Sql::both(
            "SELECT *, 'consent' AS kind FROM sent_webhook_erased_opt_outs AS erased WHERE (
                 SELECT 1 FROM sent_webhook_ledger
                 WHERE (key, event_key, received_at) = (erased.key, erased.event_key, erased.received_at)
             ) IS NULL",
        );
        statement(SQL).fetch(self, Fact::read).await
    }

    pub(crate) async fn ids_with_event_keys(&mut self, keys: &[KeyBytes]) -> Result<Vec<i64>> {
        const SQL: Sql = Sql {
            postgres: "SELECT id FROM sent_webhook_inbox WHERE event_key = ANY ($1)",
            sqlite: "SELECT id FROM sent_webhook_inbox WHERE event_key IN (SELECT unhex(value) FROM json_each($1))",
        };
        let read = statement(SQL).bind_keys(keys);
        read.fetch(self, |row| row.get("id")).await
    }

    /// Makes rows done, with the body `{}`, no error and no lease.
    pub(crate) async fn erase_rows(&mut self, ids: &[i64]) -> Result<()> {
        const SQL: Sql = Sql {
            postgres: "
                UPDATE sent_webhook_inbox
                SET state = 'done', token = NULL, last_error = NULL, body = $2, state_at = CASE state
                    WHEN 'done' THEN state_at ELSE now_ms() END
                WHERE id = ANY ($1)",
            sqlite: "
                UPDATE sent_webhook_inbox
                SET state = 'done', token = NULL, last_error = NULL, body = $2, state_at = CASE state
                    WHEN 'done' THEN state_at ELSE now_ms() END
                WHERE id IN (SELECT value FROM json_each($1))",
        };
        let erase = statement(SQL).bind_ids(ids).bind(ERASED_BODY);
        erase.execute(self).await.map(drop)
    }

    /// Replaces a row's body, and its error if one is given, unless the row has been erased.
    pub(crate) async fn rewrite_row(
        &mut self,
        id: i64,
        body: &[u8],
        error: Option<&[u8]>,
    ) -> Result<()> {
        // The mark of a replay has to stay.
        const SQL: Sql = Sql {
            postgres: "
                UPDATE sent_webhook_inbox SET body = $2, last_error = coalesce(
                    CASE substr(last_error, 1, 1) WHEN $5 THEN $5 || $3 ELSE $3 END, last_error)
                WHERE id = $1 AND body <> $4",
            sqlite: "
                UPDATE sent_webhook_inbox SET body = $2, last_error = coalesce(
                    CASE substr(last_error, 1, 1) WHEN $5 THEN CAST($5 || $3 AS BLOB) ELSE $3 END, last_error)
                WHERE id = $1 AND body <> $4",
        };
        let rewrite = statement(SQL).bind(id).bind(body).bind(error);
        rewrite
            .bind(ERASED_BODY)
            .bind(Queue::MARK)
            .execute(self)
            .await
            .map(drop)
    }
}
