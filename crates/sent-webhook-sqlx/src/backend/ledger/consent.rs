//! `sent_webhook_consent`, and the two tables that keep it right and lookups quick.

use jiff::Timestamp;

use super::Fact;
use crate::{
    backend::{
        Backend, KeyBytes, Result,
        statement::{Sql, Value, statement},
    },
    scope::Scope,
};

/// The columns of `sent_webhook_consent`, which its migration describes.
pub(crate) struct ConsentRow {
    pub(crate) namespace: String,
    pub(crate) contact: String,
    pub(crate) consent: &'static str,
    pub(crate) since: Option<Timestamp>,
    pub(crate) event: Option<String>,
    pub(crate) event_id: Option<String>,
    pub(crate) source: Option<String>,
    pub(crate) account_id: Option<String>,
    pub(crate) evidence_namespace: String,
    pub(crate) ledger_key: KeyBytes,
    pub(crate) ledger_namespace: String,
}

impl ConsentRow {
    fn columns(&self) -> [Value<'_>; 11] {
        [
            self.namespace.as_str().into(),
            self.contact.as_str().into(),
            self.consent.into(),
            self.since.into(),
            self.event.as_deref().into(),
            self.event_id.as_deref().into(),
            self.source.as_deref().into(),
            self.account_id.as_deref().into(),
            self.evidence_namespace.as_str().into(),
            (&self.ledger_key).into(),
            self.ledger_namespace.as_bytes().into(),
        ]
    }
}

/// A number's rows have to be made again when the facts of `source_key` change.
pub(crate) struct Link {
    pub(crate) source_key: KeyBytes,
    pub(crate) number_key: KeyBytes,
}

impl dyn Backend + '_ {
    /// A row that would not change keeps its `updated_at`.
    pub(crate) async fn save_consent_rows(&mut self, rows: &[ConsentRow]) -> Result<()> {
        const SQL: Sql = Sql {
            postgres: "
                INSERT INTO sent_webhook_consent AS known (
                    namespace, contact, consent, since, event, event_id, source, account_id, evidence_namespace,
                    ledger_key, ledger_namespace, updated_at
                )
                SELECT unnest($1), unnest($2), unnest($3), to_timestamp(unnest($4)), unnest($5), unnest($6),
                    unnest($7), unnest($8), unnest($9), unnest($10), unnest($11), statement_timestamp()
                ON CONFLICT (contact, namespace) DO UPDATE SET
                    consent = excluded.consent, since = excluded.since, event = excluded.event,
                    event_id = excluded.event_id, source = excluded.source, account_id = excluded.account_id,
                    evidence_namespace = excluded.evidence_namespace, ledger_key = excluded.ledger_key,
                    updated_at = excluded.updated_at
                WHERE (known.consent, known.since, known.event, known.event_id, known.source, known.account_id,
                       known.evidence_namespace, known.ledger_key)
                    IS DISTINCT FROM (excluded.consent, excluded.since, excluded.event, excluded.event_id,
                       excluded.source, excluded.account_id, excluded.evidence_namespace, excluded.ledger_key)",
            sqlite: "
                INSERT INTO sent_webhook_consent AS known (
                    namespace, contact, consent, since, event, event_id, source, account_id, evidence_namespace,
                    ledger_key, ledger_namespace, updated_at
                )
                SELECT value ->> 0, value ->> 1, value ->> 2, value ->> 3, value ->> 4, value ->> 5, value ->> 6,
                    value ->> 7, value ->> 8, unhex(value ->> 9), unhex(value ->> 10), datetime('now', 'subsec')
                FROM json_each($1) WHERE true
                ON CONFLICT (contact, namespace) DO UPDATE SET
                    consent = excluded.consent, since = excluded.since, event = excluded.event,
                    event_id = excluded.event_id, source = excluded.source, account_id = excluded.account_id,
                    evidence_namespace = excluded.evidence_namespace, ledger_key = excluded.ledger_key,
                    updated_at = excluded.updated_at
                WHERE (known.consent, known.since, known.event, known.event_id, known.source, known.account_id,
                       known.evidence_namespace, known.ledger_key)
                    IS NOT (excluded.consent, excluded.since, excluded.event, excluded.event_id,
                       excluded.source, excluded.account_id, excluded.evidence_namespace, excluded.ledger_key)",
        };
        let rows = rows.iter().map(ConsentRow::columns);
        statement(SQL).bind_rows(rows).execute(self).await.map(drop)
    }

    /// Deletes the rows that were made from these keys, but for those in `kept`.
    pub(crate) async fn delete_other_consent_rows(
        &mut self,
        keys: &[KeyBytes],
        kept: &[ConsentRow],
    ) -> Result<()> {
        const ALL: Sql = Sql {
            postgres: "DELETE FROM sent_webhook_consent WHERE ledger_key = ANY ($1)",
            sqlite: "DELETE FROM sent_webhook_consent WHERE ledger_key IN (SELECT unhex(value) FROM json_each($1))",
        };
        const OTHERS: Sql = Sql {
            postgres: "
                DELETE FROM sent_webhook_consent
                WHERE ledger_key = ANY ($1) AND (contact, namespace) NOT IN (SELECT unnest($2), unnest($3))",
            sqlite: "
                DELETE FROM sent_webhook_consent
                WHERE ledger_key IN (SELECT unhex(value) FROM json_each($1))
                  AND (contact, namespace) NOT IN (SELECT value ->> 0, value ->> 1 FROM json_each($2))",
        };
        let delete = if kept.is_empty() {
            statement(ALL).bind_keys(keys)
        } else {
            let kept = kept
                .iter()
                .map(|row| [row.contact.as_str().into(), row.namespace.as_str().into()]);
            statement(OTHERS).bind_keys(keys).bind_rows(kept)
        };
        delete.execute(self).await.map(drop)
    }

    /// The next numbers that have a row in `scope`, or in a namespace that its name starts with.
    pub(crate) async fn known_contacts(
        &mut self,
        scope: &Scope,
        after: &str,
        limit: i64,
    ) -> Result<Vec<String>> {
        const SQL: Sql = Sql::both(
            "SELECT DISTINCT contact FROM sent_webhook_consent
             WHERE contact > $4
               AND ($1 IS NULL OR namespace = substr($1, 1, length(namespace)) OR (namespace >= $2 AND namespace < $3))
             ORDER BY contact LIMIT $5",
        );
        let read = statement(SQL)
            .bind_text_scope(scope)
            .bind(after)
            .bind(limit);
        read.fetch(self, |row| row.get("contact")).await
    }

    pub(crate) async fn replace_links(
        &mut self,
        number_keys: &[KeyBytes],
        links: &[Link],
    ) -> Result<()> {
        const DELETE: Sql = Sql {
            postgres: "DELETE FROM sent_webhook_ledger_links WHERE number_key = ANY ($1)",
            sqlite: "DELETE FROM sent_webhook_ledger_links WHERE number_key IN (SELECT unhex(value) FROM json_each($1))",
        };
        const INSERT: Sql = Sql {
            postgres: "INSERT INTO sent_webhook_ledger_links SELECT * FROM unnest($1, $2) ON CONFLICT DO NOTHING",
            sqlite: "
                INSERT INTO sent_webhook_ledger_links
                SELECT unhex(value ->> 0), unhex(value ->> 1) FROM json_each($1) WHERE true ON CONFLICT DO NOTHING",
        };
        statement(DELETE)
            .bind_keys(number_keys)
            .execute(self)
            .await?;
        let rows = links
            .iter()
            .map(|link| [(&link.source_key).into(), (&link.number_key).into()]);
        statement(INSERT)
            .bind_rows(rows)
            .execute(self)
            .await
            .map(drop)
    }

    /// Every fact of these keys, and whether lookups read it.
    pub(crate) async fn history(&mut self, keys: &[KeyBytes]) -> Result<Vec<(Fact, bool)>> {
        const SQL: Sql = Sql {
            postgres: "
                SELECT *, (
                    SELECT true FROM sent_webhook_ledger_latest
                    WHERE (key, event_key, received_at) = (fact.key, fact.event_key, fact.received_at)
                ) IS TRUE AS is_latest
                FROM sent_webhook_ledger AS fact WHERE key = ANY ($1)",
            sqlite: "
                SELECT *, EXISTS (
                    SELECT 1 FROM sent_webhook_ledger_latest
                    WHERE (key, event_key, received_at) = (fact.key, fact.event_key, fact.received_at)
                ) AS is_latest
                FROM sent_webhook_ledger AS fact WHERE key IN (SELECT unhex(value) FROM json_each($1))",
        };
        let read = statement(SQL).bind_keys(keys);
        read.fetch(self, |row| Ok((Fact::read(row)?, row.get("is_latest")?)))
            .await
    }

    pub(crate) async fn mark_latest(&mut self, facts: &[Fact]) -> Result<()> {
        const SQL: Sql = Sql {
            postgres: "INSERT INTO sent_webhook_ledger_latest SELECT * FROM unnest($1, $2, $3) ON CONFLICT DO NOTHING",
            sqlite: "
                INSERT INTO sent_webhook_ledger_latest
                SELECT unhex(value ->> 0), unhex(value ->> 1), value ->> 2 FROM json_each($1) WHERE true
                ON CONFLICT DO NOTHING",
        };
        let ids = facts.iter().map(Fact::id_columns);
        statement(SQL).bind_rows(ids).execute(self).await.map(drop)
    }

    pub(crate) async fn unmark_latest(&mut self, facts: &[Fact]) -> Result<()> {
        const SQL: Sql = Sql {
            // `IS TRUE` keeps the planner from making a join of it, which could read the whole table.
            postgres: "
                DELETE FROM sent_webhook_ledger_latest
                WHERE key = ANY ($1) AND ((key, event_key, received_at) IN (SELECT * FROM unnest($1, $2, $3))) IS TRUE",
            sqlite: "
                DELETE FROM sent_webhook_ledger_latest WHERE (key, event_key, received_at) IN (
                    SELECT unhex(value ->> 0), unhex(value ->> 1), value ->> 2 FROM json_each($1)
                )",
        };
        let ids = facts.iter().map(Fact::id_columns);
        statement(SQL).bind_rows(ids).execute(self).await.map(drop)
    }
}
