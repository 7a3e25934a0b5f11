//! Finds messages by the columns of the table for SQL. The lists give keys, and take in the updates
//! that wait. The counts do not.

use jiff::Timestamp;
use sent_webhook::dedupe::Key;

use crate::{
    database::{Db, Row, sql},
    error::Result,
    model::{Stage, cell},
    scope::Scope,
};

/// `|| ''` keeps the planner off the index of statuses, which starts with the namespace.
const MESSAGES: &str =
    "(SELECT namespace || '' AS namespace, ledger_key, contact, reference, first_status_at,
    first_seen_at, tracked_at FROM sent_webhook_messages) AS messages";

fn key(row: &dyn Row) -> Result<Key> {
    row.get("ledger_key")
}

#[derive(Clone, Copy)]
pub(crate) enum Listed<'a> {
    All,
    /// In exactly this namespace, if one is given.
    Tracked(Option<&'a str>),
}

/// The newest `limit` that are merged, and all that have an update in any namespace.
pub(crate) async fn to_contact(
    db: &mut Db<'_>,
    scope: &Scope,
    contact: &str,
    listed: Listed<'_>,
    limit: usize,
) -> Result<Vec<Key>> {
    let (newest, only) = match listed {
        Listed::All => ("ORDER BY first_status_at DESC, first_seen_at DESC", None),
        Listed::Tracked(only) => (
            "AND tracked_at IS NOT NULL AND namespace = coalesce(:only, namespace) ORDER BY tracked_at DESC",
            only.map(cell::text),
        ),
    };
    sql(format!(
        "SELECT * FROM (
             SELECT ledger_key FROM {MESSAGES} WHERE contact = :contact AND in_scope() {newest} LIMIT :limit
         ) AS merged
         UNION ALL SELECT key FROM sent_webhook_message_updates WHERE contact = :contact"
    ))
    .text_scope(&cell::scope(scope))
    .bind("contact", contact)
.bind("only", only)
    .bind("limit", limit)
    .fetch(db, key)
    .await
}

pub(crate) async fn with_reference(
    db: &mut Db<'_>,
    scope: &Scope,
    reference: &str,
) -> Result<Vec<Key>> {
    sql(format!(
        "SELECT ledger_key FROM {MESSAGES} WHERE reference = :reference AND in_scope()
         UNION ALL SELECT key FROM sent_webhook_message_updates WHERE reference = :reference"
    ))
    .text_scope(&cell::scope(scope))
    .bind("reference", cell::text(reference))
    .fetch(db, key)
    .await
}

/// The messages that name one of these as their parent, in any namespace.
pub(crate) async fn resends(db: &mut Db<'_>, parents: &[&str]) -> Result<Vec<Key>> {
    sql("SELECT ledger_key FROM sent_webhook_messages /* INDEXED BY sent_webhook_messages_by_parent */
         WHERE parent_message_id = ANY (:parents) AND parent_message_id IS NOT NULL
         UNION ALL
         SELECT key FROM sent_webhook_message_updates /* INDEXED BY sent_webhook_message_updates_by_parent */
         WHERE parent_message_id = ANY (:parents) AND parent_message_id IS NOT NULL")
    .list("parents", parents.iter().map(|id| cell::message_id(id)))
    .fetch(db, key)
    .await
}

/// How many messages that are in one namespace alone have been at this stage since `until`, and the oldest of them.
pub(crate) async fn unfinished(
    db: &mut Db<'_>,
    scope: &Scope,
    stage: Stage,
    until: Timestamp,
    limit: usize,
) -> Result<(u64, Vec<Key>)> {
    // A status that is dated ahead is as old as its receipt. The cast keeps the planner off the index of statuses.
    const ROWS: &str =
        "FROM sent_webhook_messages /* INDEXED BY sent_webhook_messages_unfinished */
        WHERE stage <> 'final' AND stage = :stage AND least(status_at, updated_at) <= :until
          AND CAST(is_shared AS integer) = 0 AND in_scope()";
    let statement = |text: String| {
        sql(text)
            .text_scope(&cell::scope(scope))
            .bind("stage", stage.as_str())
            .bind("until", until)
            .bind("limit", limit)
    };
    let count = statement(format!("SELECT count(*) AS count {ROWS}"));
    let count = count.fetch_one(db, |row| row.get("count")).await?;
    let oldest = statement(format!(
        "SELECT ledger_key {ROWS} ORDER BY status_at LIMIT :limit"
    ));
    Ok((count, oldest.fetch(db, key).await?))
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct StatusGroup {
    pub(crate) status: String,
    pub(crate) channel: Option<String>,
    pub(crate) reason_code: Option<String>,
}

/// Counts the messages that are in one namespace alone. A group is given once for each namespace.
pub(crate) async fn status_groups(
    db: &mut Db<'_>,
    scope: &Scope,
    since: Timestamp,
) -> Result<Vec<(StatusGroup, u64)>> {
    sql("SELECT status, channel, reason_code, count(*) AS count
         FROM sent_webhook_messages /* INDEXED BY sent_webhook_messages_by_status */
         WHERE NOT is_shared AND status_at >= :since AND in_scope() GROUP BY namespace, status, channel, reason_code")
    .text_scope(&cell::scope(scope))
    .bind("since", since)
    .fetch(db, |row| {
        let group = StatusGroup {
            status: row.get("status")?,
            channel: row.get("channel")?,
            reason_code: row.get("reason_code")?,
        };
        Ok((group, row.get("count")?))
    })
    .await
}

/// The next messages that are in several namespaces.
pub(crate) async fn shared(
    db: &mut Db<'_>,
    scope: &Scope,
    after: Option<Key>,
    limit: usize,
) -> Result<Vec<Key>> {
    sql("SELECT DISTINCT ledger_key FROM sent_webhook_messages /* INDEXED BY sent_webhook_messages_shared */
         WHERE is_shared AND ledger_key > :after AND in_scope() ORDER BY ledger_key LIMIT :limit")
    .text_scope(&cell::scope(scope))
    .bind("after", super::after(after))
    .bind("limit", limit)
    .fetch(db, key)
    .await
}
