//! Messages, and the updates that wait to be merged into them. Anyone may add an update, and only the
//! holder of the sweeper's lock takes one or writes a message.

use sent_webhook::dedupe::Key;

use crate::{
    database::{Db, Row, Rows, sql},
    error::Result,
    model::{Record, Update, cell, json},
    scope::Scope,
    time::timestamp,
};

pub(super) fn update_rows<'a>(updates: impl Iterator<Item = &'a Update> + Clone) -> Rows<'a> {
    let updates = || updates.clone();
    Rows::default()
        .column("received_at", updates().map(|update| update.received_at))
        .column("key", updates().map(|update| update.key))
        .column(
            "namespace",
            updates().map(|update| update.namespace.as_bytes()),
        )
        .column("contact", updates().map(|update| update.contact.as_deref()))
        .column(
            "parent_message_id",
            updates().map(|update| update.parent_message_id.as_deref()),
        )
        .column(
            "reference",
            updates().map(|update| update.reference.as_deref()),
        )
        .column("report", updates().map(|update| &update.report[..]))
}

pub(crate) async fn insert_updates(db: &mut Db<'_>, updates: &[Update]) -> Result<()> {
    sql("INSERT INTO sent_webhook_message_updates (received_at, key, namespace, contact, parent_message_id, reference, report)
         SELECT * FROM :new")
    .table("new", update_rows(updates.iter()))
    .run(db)
    .await
}

/// A message's row or one of its updates.
pub(crate) struct Part {
    pub(crate) key: Key,
    pub(crate) namespace: String,
    pub(crate) record: Result<Record>,
}

fn part(row: &dyn Row) -> Result<Part> {
    let json = row.bytes("json")?.unwrap_or_default();
    let record = match row.get::<Option<i64>>("received_at")? {
        Some(at) => json::read(json).map(|report| Record::new(report, timestamp(at))),
        None => json::read(json),
    };
    Ok(Part {
        key: row.get("key")?,
        namespace: row.namespace()?,
        record,
    })
}

/// The rows of these messages in every namespace, and their updates. One statement reads both, so it
/// misses nothing that a merge moves meanwhile.
pub(crate) async fn read(db: &mut Db<'_>, keys: &[Key]) -> Result<Vec<Part>> {
    sql("SELECT ledger_key AS key, ledger_namespace AS namespace, NULL AS received_at, ledger_record AS json
         FROM sent_webhook_messages WHERE ledger_key = ANY (:keys) AND ledger_record IS NOT NULL
         UNION ALL
         SELECT key, namespace, received_at, report FROM sent_webhook_message_updates WHERE key = ANY (:keys)")
    .list("keys", keys)
    .fetch(db, part)
    .await
}

/// Deletes the updates of these messages, and returns them.
pub(crate) async fn take_updates(db: &mut Db<'_>, keys: &[Key]) -> Result<Vec<Part>> {
    sql(
        "DELETE FROM sent_webhook_message_updates WHERE key = ANY (:keys)
         RETURNING key, namespace, received_at, report AS json",
    )
    .list("keys", keys)
    .fetch(db, part)
    .await
}

pub(crate) struct MessageRow<'a> {
    pub(crate) key: Key,
    pub(crate) namespace: &'a str,
    pub(crate) record: &'a Record,
    pub(crate) is_shared: bool,
    pub(crate) due_at: Option<i64>,
}

const KEY: [&str; 2] = ["ledger_key", "namespace"];

pub(crate) async fn save(db: &mut Db<'_>, mut rows: Vec<MessageRow<'_>>) -> Result<()> {
    // Two namespaces can be one cell, and a statement cannot write a row twice.
    rows.sort_by_cached_key(|row| (row.key, cell::text(row.namespace)));
    rows.dedup_by(|a, b| a.key == b.key && cell::text(a.namespace) == cell::text(b.namespace));
    let records = || rows.iter().map(|row| row.record);
    let states = || records().map(Record::state);
    let reports: Vec<_> = states().map(|state| state.current()).collect();
    let text = |text: &Option<String>| text.as_deref().map(cell::text);
    let new = Rows::default()
        .column("ledger_key", rows.iter().map(|row| row.key))
        .column(
            "namespace",
            rows.iter().map(|row| cell::text(row.namespace)),
        )
        .column(
            "message_id",
            states().map(|state| cell::message_id(state.message_id())),
        )
        .column(
            "parent_message_id",
            states().map(|state| state.parent_message_id().map(cell::message_id)),
        )
        .column(
            "contact",
            states().map(|state| state.recipient().map(cell::contact)),
        )
        .column(
            "status",
            reports
                .iter()
                .map(|report| cell::text(&report.status.as_str().to_ascii_uppercase())),
        )
        .column("stage", records().map(|record| record.stage().as_str()))
        .column(
            "channel",
            reports
                .iter()
                .map(|report| Some(cell::text(report.channel.as_ref()?.as_str()))),
        )
        .column(
            "reason_code",
            reports.iter().map(|report| text(&report.reason_code)),
        )
        .column(
            "template_id",
            records().map(|record| text(&record.details.template_id)),
        )
        .column(
            "template_name",
            records().map(|record| text(&record.details.template_name)),
        )
        .column(
            "account_id",
            records().map(|record| text(&record.details.account_id)),
        )
        .column("first_status_at", records().map(Record::first_status_at))
        .column("status_at", records().map(Record::status_at))
        .column("delivered_at", records().map(Record::delivered_at))
        .column(
            "first_seen_at",
            records().map(|record| record.first_received),
        )
        .column("updated_at", records().map(|record| record.last_received))
        .column(
            "tracked_at",
            records().map(|record| Some(record.listed()?.at)),
        )
        .column(
            "reference",
            records().map(|record| text(&record.listed()?.reference)),
        )
        .column(
            "verdict",
            records().map(|record| Some(record.listed()?.verdict?.as_str())),
        )
        .column("is_shared", rows.iter().map(|row| row.is_shared))
        .column(
            "ledger_namespace",
            rows.iter().map(|row| row.namespace.as_bytes()),
        )
        .column("ledger_record", records().map(json::write))
        .column("ledger_due_at", rows.iter().map(|row| row.due_at));
    let columns = new.names(&KEY, "");
    let excluded = new.names(&KEY, "excluded.");
    sql(format!(
        "INSERT INTO sent_webhook_messages (ledger_key, namespace, {columns})
         SELECT ledger_key, namespace, {columns} FROM :new WHERE true
         ON CONFLICT (ledger_key, namespace) DO UPDATE SET ({columns}) = ({excluded})"
    ))
    .table("new", new)
    .run(db)
    .await
}

/// Deletes the rows of these messages in every namespace.
pub(crate) async fn delete(db: &mut Db<'_>, keys: &[Key]) -> Result<u64> {
    sql("DELETE FROM sent_webhook_messages WHERE ledger_key = ANY (:keys)")
        .list("keys", keys)
        .execute(db)
        .await
}

/// The next keys that have an update.
pub(crate) async fn updated_keys(
    db: &mut Db<'_>,
    after: Option<Key>,
    limit: usize,
) -> Result<Vec<Key>> {
    sql("SELECT DISTINCT key FROM sent_webhook_message_updates WHERE key > :after ORDER BY key LIMIT :limit")
        .bind("after", super::after(after))
        .bind("limit", limit)
        .fetch(db, |row| row.get("key"))
        .await
}

/// The next keys that have a row or an update in this scope.
pub(crate) async fn keys(
    db: &mut Db<'_>,
    scope: &Scope,
    after: Option<Key>,
    limit: usize,
) -> Result<Vec<Key>> {
    sql("SELECT key FROM (
             SELECT DISTINCT key FROM (SELECT ledger_key AS key, ledger_namespace AS namespace FROM sent_webhook_messages) AS named
             WHERE key > :after AND in_scope() ORDER BY key LIMIT :limit
         ) AS merged
         UNION
         SELECT key FROM (
             SELECT DISTINCT key FROM sent_webhook_message_updates WHERE key > :after AND in_scope() ORDER BY key LIMIT :limit
         ) AS waiting
         ORDER BY key LIMIT :limit")
    .scope(scope)
    .bind("after", super::after(after))
    .bind("limit", limit)
    .fetch(db, |row| row.get("key"))
    .await
}

/// The tracked messages that may be due by this time, the earliest first.
pub(crate) async fn due_keys(db: &mut Db<'_>, now: i64, limit: usize) -> Result<Vec<Key>> {
    sql("SELECT ledger_key FROM sent_webhook_messages
         WHERE ledger_due_at IS NOT NULL AND ledger_due_at <= :now ORDER BY ledger_due_at LIMIT :limit")
    .bind("now", now)
    .bind("limit", limit)
    .fetch(db, |row| row.get("ledger_key"))
    .await
}

/// The messages that have had no event after this time, and wait for no verdict, in any namespace.
pub(crate) async fn old_keys(db: &mut Db<'_>, until: i64, limit: usize) -> Result<Vec<Key>> {
    sql("SELECT ledger_key FROM sent_webhook_messages AS message /* INDEXED BY sent_webhook_messages_by_age */
         WHERE updated_at <= :until
           AND (SELECT 1 FROM sent_webhook_message_updates WHERE key = message.ledger_key LIMIT 1) IS NULL
           AND (SELECT 1 FROM sent_webhook_messages WHERE ledger_key = message.ledger_key
                  AND (updated_at > :until OR ledger_due_at IS NOT NULL) LIMIT 1) IS NULL
         ORDER BY updated_at LIMIT :limit")
    .bind("until", timestamp(until))
    .bind("limit", limit)
    .fetch(db, |row| row.get("ledger_key"))
    .await
}
