//! `sent_webhook_messages`. Each `Scope` here names its namespace as that table spells it.

use jiff::Timestamp;
use sent_webhook::ledger::Verdict;

use crate::{
    backend::{
        Backend, KeyBytes, Result,
        statement::{Row, Sql, Value, statement},
    },
    scope::Scope,
};

/// The columns of `sent_webhook_messages`, which its migration describes.
pub(crate) struct MessageRow {
    pub(crate) namespace: String,
    pub(crate) message_id: String,
    pub(crate) parent_message_id: Option<String>,
    pub(crate) contact: Option<String>,
    pub(crate) status: String,
    pub(crate) stage: Stage,
    pub(crate) channel: Option<String>,
    pub(crate) reason_code: Option<String>,
    pub(crate) template_id: Option<String>,
    pub(crate) template_name: Option<String>,
    pub(crate) account_id: Option<String>,
    pub(crate) first_status_at: Timestamp,
    pub(crate) status_at: Timestamp,
    pub(crate) delivered_at: Option<Timestamp>,
    pub(crate) first_seen_at: Timestamp,
    pub(crate) updated_at: Timestamp,
    pub(crate) tracked_at: Option<Timestamp>,
    pub(crate) reference: Option<String>,
    pub(crate) verdict: Option<Verdict>,
    pub(crate) is_shared: bool,
    pub(crate) ledger_key: KeyBytes,
    pub(crate) ledger_namespace: String,
}

impl MessageRow {
    fn columns(&self) -> [Value<'_>; 22] {
        [
            self.namespace.as_str().into(),
            self.message_id.as_str().into(),
            self.parent_message_id.as_deref().into(),
            self.contact.as_deref().into(),
            self.status.as_str().into(),
            self.stage.as_str().into(),
            self.channel.as_deref().into(),
            self.reason_code.as_deref().into(),
            self.template_id.as_deref().into(),
            self.template_name.as_deref().into(),
            self.account_id.as_deref().into(),
            self.first_status_at.into(),
            self.status_at.into(),
            self.delivered_at.into(),
            self.first_seen_at.into(),
            self.updated_at.into(),
            self.is_shared.into(),
            (&self.ledger_key).into(),
            self.ledger_namespace.as_bytes().into(),
            self.tracked_at.into(),
            self.reference.as_deref().into(),
            self.verdict.map(Verdict::as_str).into(),
        ]
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stage {
    InFlight,
    /// A reroute may still deliver it.
    Failed,
    Final,
}

impl Stage {
    fn as_str(self) -> &'static str {
        match self {
            Self::InFlight => "in_flight",
            Self::Failed => "failed",
            Self::Final => "final",
        }
    }
}

/// The messages of one namespace that have the same status, channel and reason.
pub(crate) struct StatusGroup {
    pub(crate) status: String,
    pub(crate) channel: Option<String>,
    pub(crate) reason_code: Option<String>,
    pub(crate) count: i64,
}

fn ledger_key(row: &dyn Row) -> Result<KeyBytes> {
    row.get("ledger_key")
}

impl dyn Backend + '_ {
    pub(crate) async fn save_message_rows(&mut self, rows: &[MessageRow]) -> Result<()> {
        const SQL: Sql = Sql {
            postgres: "
                INSERT INTO sent_webhook_messages (
                    namespace, message_id, parent_message_id, contact, status, stage, channel, reason_code,
                    template_id, template_name, account_id, first_status_at, status_at, delivered_at,
                    first_seen_at, updated_at, is_shared, ledger_key, ledger_namespace, tracked_at, reference, verdict
                )
                SELECT unnest($1), unnest($2), unnest($3), unnest($4), unnest($5), unnest($6), unnest($7), unnest($8),
                    unnest($9), unnest($10), unnest($11),
                    to_timestamp(unnest($12)), to_timestamp(unnest($13)), to_timestamp(unnest($14)),
                    to_timestamp(unnest($15)), to_timestamp(unnest($16)), unnest($17), unnest($18), unnest($19),
                    to_timestamp(unnest($20)), unnest($21), unnest($22)
                ON CONFLICT (ledger_key, namespace) DO UPDATE SET
                    parent_message_id = excluded.parent_message_id, contact = excluded.contact,
                    status = excluded.status, stage = excluded.stage, channel = excluded.channel,
                    reason_code = excluded.reason_code, template_id = excluded.template_id,
                    template_name = excluded.template_name, account_id = excluded.account_id,
                    first_status_at = excluded.first_status_at, status_at = excluded.status_at,
                    delivered_at = excluded.delivered_at, first_seen_at = excluded.first_seen_at,
                    updated_at = excluded.updated_at, is_shared = excluded.is_shared,
                    tracked_at = excluded.tracked_at, reference = excluded.reference, verdict = excluded.verdict",
            sqlite: "
                INSERT INTO sent_webhook_messages (
                    namespace, message_id, parent_message_id, contact, status, stage, channel, reason_code,
                    template_id, template_name, account_id, first_status_at, status_at, delivered_at,
                    first_seen_at, updated_at, is_shared, ledger_key, ledger_namespace, tracked_at, reference, verdict
                )
                SELECT value ->> 0, value ->> 1, value ->> 2, value ->> 3, value ->> 4, value ->> 5, value ->> 6,
                    value ->> 7, value ->> 8, value ->> 9, value ->> 10, value ->> 11, value ->> 12, value ->> 13,
                    value ->> 14, value ->> 15, value ->> 16, unhex(value ->> 17), unhex(value ->> 18),
                    value ->> 19, value ->> 20, value ->> 21
                FROM json_each($1) WHERE true
                ON CONFLICT (ledger_key, namespace) DO UPDATE SET
                    parent_message_id = excluded.parent_message_id, contact = excluded.contact,
                    status = excluded.status, stage = excluded.stage, channel = excluded.channel,
                    reason_code = excluded.reason_code, template_id = excluded.template_id,
                    template_name = excluded.template_name, account_id = excluded.account_id,
                    first_status_at = excluded.first_status_at, status_at = excluded.status_at,
                    delivered_at = excluded.delivered_at, first_seen_at = excluded.first_seen_at,
                    updated_at = excluded.updated_at, is_shared = excluded.is_shared,
                    tracked_at = excluded.tracked_at, reference = excluded.reference, verdict = excluded.verdict",
        };
        let rows = rows.iter().map(MessageRow::columns);
        statement(SQL).bind_rows(rows).execute(self).await.map(drop)
    }

    pub(crate) async fn delete_message_rows(&mut self, keys: &[KeyBytes]) -> Result<()> {
        const SQL: Sql = Sql {
            postgres: "DELETE FROM sent_webhook_messages WHERE ledger_key = ANY ($1)",
            sqlite: "DELETE FROM sent_webhook_messages WHERE ledger_key IN (SELECT unhex(value) FROM json_each($1))",
        };
        statement(SQL).bind_keys(keys).execute(self).await.map(drop)
    }

    /// The newest messages to one spelling of a number, each once.
    pub(crate) async fn messages_to(
        &mut self,
        scope: &Scope,
        contact: &str,
        limit: i64,
    ) -> Result<Vec<KeyBytes>> {
        // `namespace || ''` keeps the planner off the index by status.
        const SQL: Sql = Sql::both(
            "SELECT ledger_key FROM sent_webhook_messages AS message
             WHERE contact = $4 AND ($1 IS NULL OR namespace || '' = $1 OR (namespace || '' >= $2 AND namespace || '' < $3))
               AND NOT (is_shared AND EXISTS (
                   SELECT 1 FROM sent_webhook_messages
                   WHERE ledger_key = message.ledger_key AND contact || '' = $4 AND namespace < message.namespace
                     AND ($1 IS NULL OR namespace = $1 OR (namespace >= $2 AND namespace < $3))
                   LIMIT 1 OFFSET 0
               ))
             ORDER BY first_status_at DESC, first_seen_at DESC LIMIT $5",
        );
        let read = statement(SQL)
            .bind_text_scope(scope)
            .bind(contact)
            .bind(limit);
        read.fetch(self, ledger_key).await
    }

    /// The newest tracked messages to one spelling of a number.
    pub(crate) async fn tracked_to(
        &mut self,
        scope: &Scope,
        contact: &str,
        limit: i64,
    ) -> Result<Vec<KeyBytes>> {
        const SQL: Sql = Sql::both(
            "SELECT ledger_key FROM sent_webhook_messages
             WHERE contact = $4 AND tracked_at IS NOT NULL
               AND ($1 IS NULL OR namespace || '' = $1 OR (namespace || '' >= $2 AND namespace || '' < $3))
             ORDER BY tracked_at DESC LIMIT $5",
        );
        let read = statement(SQL).bind_text_scope(scope).bind(contact);
        read.bind(limit).fetch(self, ledger_key).await
    }

    pub(crate) async fn with_reference(
        &mut self,
        scope: &Scope,
        reference: &str,
    ) -> Result<Vec<KeyBytes>> {
        const SQL: Sql = Sql::both(
            "SELECT ledger_key FROM sent_webhook_messages
             WHERE reference = $4
               AND ($1 IS NULL OR namespace || '' = $1 OR (namespace || '' >= $2 AND namespace || '' < $3))",
        );
        let read = statement(SQL).bind_text_scope(scope).bind(reference);
        read.fetch(self, ledger_key).await
    }

    /// The messages, in any namespace, that name one of these as their parent.
    pub(crate) async fn resends(&mut self, parents: &[String]) -> Result<Vec<KeyBytes>> {
        const SQL: Sql = Sql {
            postgres: "SELECT ledger_key FROM sent_webhook_messages WHERE parent_message_id = ANY ($1)",
            sqlite: "
                SELECT ledger_key FROM sent_webhook_messages INDEXED BY sent_webhook_messages_by_parent
                WHERE parent_message_id IN (SELECT value ->> 0 FROM json_each($1)) AND parent_message_id IS NOT NULL",
        };
        let parents = parents.iter().map(|parent| [parent.as_str().into()]);
        statement(SQL)
            .bind_rows(parents)
            .fetch(self, ledger_key)
            .await
    }

    /// How many messages have been at a stage since `until`, of those that no two namespaces share.
    pub(crate) async fn count_unfinished(
        &mut self,
        scope: &Scope,
        stage: Stage,
        until: Timestamp,
    ) -> Result<i64> {
        // `stage <> 'final'` lets the planner use the partial index, and `is_shared = …` keeps it off another.
        const SQL: Sql = Sql {
            postgres: "
                SELECT count(*) AS count FROM sent_webhook_messages
                WHERE stage <> 'final' AND stage = $4 AND least(status_at, updated_at) <= to_timestamp($5)
                  AND is_shared::integer = 0 AND ($1 IS NULL OR namespace = $1 OR (namespace >= $2 AND namespace < $3))",
            sqlite: "
                SELECT count(*) AS count FROM sent_webhook_messages INDEXED BY sent_webhook_messages_unfinished
                WHERE stage <> 'final' AND stage = $4 AND min(status_at, updated_at) <= $5
                  AND NOT is_shared AND ($1 IS NULL OR namespace = $1 OR (namespace >= $2 AND namespace < $3))",
        };
        let read = statement(SQL)
            .bind_text_scope(scope)
            .bind(stage.as_str())
            .bind(until);
        read.fetch_one(self, |row| row.get("count")).await
    }

    /// The oldest of those.
    pub(crate) async fn oldest_unfinished(
        &mut self,
        scope: &Scope,
        stage: Stage,
        until: Timestamp,
        limit: i64,
    ) -> Result<Vec<KeyBytes>> {
        const SQL: Sql = Sql {
            postgres: "
                SELECT ledger_key FROM sent_webhook_messages
                WHERE stage <> 'final' AND stage = $4 AND least(status_at, updated_at) <= to_timestamp($5)
                  AND is_shared::integer = 0 AND ($1 IS NULL OR namespace = $1 OR (namespace >= $2 AND namespace < $3))
                ORDER BY status_at LIMIT $6",
            sqlite: "
                SELECT ledger_key FROM sent_webhook_messages INDEXED BY sent_webhook_messages_unfinished
                WHERE stage <> 'final' AND stage = $4 AND min(status_at, updated_at) <= $5
                  AND NOT is_shared AND ($1 IS NULL OR namespace = $1 OR (namespace >= $2 AND namespace < $3))
                ORDER BY status_at LIMIT $6",
        };
        let read = statement(SQL).bind_text_scope(scope).bind(stage.as_str());
        read.bind(until).bind(limit).fetch(self, ledger_key).await
    }

    /// Counts the messages that no two namespaces share.
    pub(crate) async fn status_groups(
        &mut self,
        scope: &Scope,
        since: Timestamp,
    ) -> Result<Vec<StatusGroup>> {
        const SQL: Sql = Sql {
            postgres: "
                SELECT status, channel, reason_code, count(*) AS count FROM sent_webhook_messages
                WHERE NOT is_shared AND status_at >= to_timestamp($4)
                  AND ($1 IS NULL OR namespace = $1 OR (namespace >= $2 AND namespace < $3))
                GROUP BY namespace, status, channel, reason_code",
            sqlite: "
                SELECT status, channel, reason_code, count(*) AS count
                FROM sent_webhook_messages INDEXED BY sent_webhook_messages_by_status
                WHERE NOT is_shared AND status_at >= $4
                  AND ($1 IS NULL OR namespace = $1 OR (namespace >= $2 AND namespace < $3))
                GROUP BY namespace, status, channel, reason_code",
        };
        let read = statement(SQL)
            .bind_text_scope(scope)
            .bind(since)
            .fetch(self, |row| {
                Ok(StatusGroup {
                    status: row.get("status")?,
                    channel: row.optional("channel")?,
                    reason_code: row.optional("reason_code")?,
                    count: row.get("count")?,
                })
            });
        read.await
    }

    /// The next messages that several namespaces have, by key.
    pub(crate) async fn shared_messages(
        &mut self,
        scope: &Scope,
        after: &[u8],
        limit: i64,
    ) -> Result<Vec<KeyBytes>> {
        const SQL: Sql = Sql {
            postgres: "
                SELECT DISTINCT ledger_key FROM sent_webhook_messages
                WHERE is_shared AND ledger_key > $4 AND ($1 IS NULL OR namespace = $1 OR (namespace >= $2 AND namespace < $3))
                ORDER BY ledger_key LIMIT $5",
            sqlite: "
                SELECT DISTINCT ledger_key FROM sent_webhook_messages INDEXED BY sent_webhook_messages_shared
                WHERE is_shared AND ledger_key > $4 AND ($1 IS NULL OR namespace = $1 OR (namespace >= $2 AND namespace < $3))
                ORDER BY ledger_key LIMIT $5",
        };
        let read = statement(SQL)
            .bind_text_scope(scope)
            .bind(after)
            .bind(limit);
        read.fetch(self, ledger_key).await
    }
}
