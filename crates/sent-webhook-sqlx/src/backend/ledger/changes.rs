//! The notes of keys whose facts have changed, and the walk over the facts that have no notes.

use super::{Fact, FactKind};
use crate::backend::{
    Backend, KeyBytes, Result,
    statement::{Sql, statement},
};

/// A note that a key's rows have to be made again.
pub(crate) struct ChangedKey {
    pub(crate) id: i64,
    pub(crate) key: KeyBytes,
    pub(crate) kind: FactKind,
    /// Whether a fact was deleted.
    pub(crate) is_removal: bool,
}

impl dyn Backend + '_ {
    /// Deletes and returns the first notes with ids after `after`, up to `last`.
    pub(crate) async fn take_changes(
        &mut self,
        after: i64,
        last: i64,
        limit: i64,
    ) -> Result<Vec<ChangedKey>> {
        const SQL: Sql = Sql {
            postgres: "
                DELETE FROM sent_webhook_ledger_changes WHERE id > $1 AND id <= (
                    SELECT max(id) FROM (
                        SELECT id FROM sent_webhook_ledger_changes WHERE id > $1 AND id <= $2 ORDER BY id LIMIT $3
                    ) AS batch
                )
                RETURNING id, key, kind, is_removal",
            sqlite: "
                DELETE FROM sent_webhook_ledger_changes WHERE id IN (
                    SELECT id FROM sent_webhook_ledger_changes WHERE id > $1 AND id <= $2 ORDER BY id LIMIT $3
                )
                RETURNING id, key, kind, is_removal",
        };
        let take = statement(SQL).bind(after).bind(last).bind(limit);
        let take = take.fetch(self, |row| {
            Ok(ChangedKey {
                id: row.get("id")?,
                key: row.get("key")?,
                kind: FactKind::read(row)?,
                is_removal: row.get("is_removal")?,
            })
        });
        take.await
    }

    /// Notes each number whose rows depend on one of these keys.
    pub(crate) async fn note_linked_numbers(&mut self, keys: &[KeyBytes]) -> Result<()> {
        const SQL: Sql = Sql {
            postgres: "
                INSERT INTO sent_webhook_ledger_changes (key, kind, is_removal)
                SELECT number_key, 'consent', false FROM sent_webhook_ledger_links WHERE source_key = ANY ($1)",
            sqlite: "
                INSERT INTO sent_webhook_ledger_changes (key, kind, is_removal)
                SELECT number_key, 'consent', false FROM sent_webhook_ledger_links
                WHERE source_key IN (SELECT unhex(value) FROM json_each($1))",
        };
        statement(SQL).bind_keys(keys).execute(self).await.map(drop)
    }

    /// The key of the `facts`th fact after `after`, or `None` if there are fewer.
    pub(crate) async fn key_after(&mut self, after: &[u8], facts: i64) -> Result<Option<Vec<u8>>> {
        const SQL: Sql = Sql::both(
            "SELECT key FROM sent_webhook_ledger WHERE key > $1 ORDER BY key LIMIT 1 OFFSET $2",
        );
        let read = statement(SQL).bind(after).bind(facts);
        Ok(read.fetch(self, |row| row.get("key")).await?.pop())
    }

    /// Does for the facts in a range of keys what the triggers do for new ones. Returns how many keys there are.
    pub(crate) async fn note_facts(&mut self, after: &[u8], last: &[u8]) -> Result<u64> {
        const LATEST: Sql = Sql::both(
            "INSERT INTO sent_webhook_ledger_latest
             SELECT key, event_key, received_at FROM sent_webhook_ledger
             WHERE key > $1 AND key <= $2 AND kind = 'consent' ON CONFLICT DO NOTHING",
        );
        const CHANGES: Sql = Sql::both(
            "INSERT INTO sent_webhook_ledger_changes (key, kind, is_removal)
             SELECT key, min(kind), false FROM sent_webhook_ledger WHERE key > $1 AND key <= $2 GROUP BY key",
        );
        statement(LATEST)
            .bind(after)
            .bind(last)
            .execute(self)
            .await?;
        statement(CHANGES)
            .bind(after)
            .bind(last)
            .execute(self)
            .await
    }

    /// The facts in a range of keys that are about consent, or have `text` in them.
    pub(crate) async fn consent_or_containing(
        &mut self,
        text: &str,
        after: &[u8],
        last: &[u8],
    ) -> Result<Vec<Fact>> {
        const SQL: Sql = Sql {
            postgres: "
                SELECT * FROM sent_webhook_ledger
                WHERE key > $2 AND key <= $3 AND (kind = 'consent' OR position($1 IN fact) > 0)",
            sqlite: "
                SELECT * FROM sent_webhook_ledger
                WHERE key > $2 AND key <= $3 AND (kind = 'consent' OR instr(fact, $1) > 0)",
        };
        let read = statement(SQL).bind(text.as_bytes()).bind(after).bind(last);
        read.fetch(self, Fact::read).await
    }

    /// Records how far the upgrade has read. `None` ends it.
    pub(crate) async fn move_upgrade(&mut self, to: Option<&[u8]>) -> Result<()> {
        const MOVE: Sql = Sql::both("UPDATE sent_webhook_ledger_upgrade SET after_key = $1");
        const END: Sql = Sql::both("DELETE FROM sent_webhook_ledger_upgrade");
        match to {
            Some(key) => statement(MOVE).bind(key).execute(self).await?,
            None => statement(END).execute(self).await?,
        };
        Ok(())
    }
}
