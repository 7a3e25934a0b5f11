//! The changes of consent. Anyone may add one, and only the holder of the sweeper's lock changes or deletes any.

use sent_webhook::dedupe::Key;

use crate::{
    database::{Db, Row, Rows, sql},
    error::Result,
    model::Change,
    scope::Scope,
};

const COLUMNS: &str =
    "received_at, key, event_key, contact_key, contact, standing, namespace, change";

pub(super) fn rows<'a>(changes: impl Iterator<Item = &'a Change> + Clone) -> Rows<'a> {
    let changes = || changes.clone();
    Rows::default()
        .column("received_at", changes().map(|change| change.received_at))
        .column("key", changes().map(|change| change.key))
        .column("event_key", changes().map(|change| &change.event_key[..]))
        .column("contact_key", changes().map(|change| change.contact_key))
        .column("contact", changes().map(|change| change.contact.as_deref()))
        .column("standing", changes().map(|change| change.standing.as_str()))
        .column(
            "namespace",
            changes().map(|change| change.namespace.as_bytes()),
        )
        .column("change", changes().map(|change| &change.json[..]))
}

fn change(row: &dyn Row) -> Result<Change> {
    Ok(Change {
        key: row.get("key")?,
        event_key: row.get("event_key")?,
        received_at: row.get("received_at")?,
        contact_key: row.get("contact_key")?,
        contact: row.get("contact")?,
        standing: row.get("standing")?,
        namespace: row.namespace()?,
        json: row.get("change")?,
    })
}

/// Leaves alone those that are there.
pub(crate) async fn insert(db: &mut Db<'_>, changes: &[Change]) -> Result<()> {
    sql(format!(
        "INSERT INTO sent_webhook_consent_events ({COLUMNS}) SELECT {COLUMNS} FROM :new WHERE true
         ON CONFLICT DO NOTHING"
    ))
    .table("new", rows(changes.iter()))
    .run(db)
    .await
}

/// Replaces those that are there. None may appear twice.
pub(crate) async fn save(db: &mut Db<'_>, changes: &[Change]) -> Result<()> {
    sql(format!(
        "INSERT INTO sent_webhook_consent_events ({COLUMNS}) SELECT {COLUMNS} FROM :new WHERE true
         ON CONFLICT (key, event_key, received_at) DO UPDATE SET contact_key = excluded.contact_key,
             contact = excluded.contact, standing = excluded.standing, change = excluded.change"
    ))
    .table("new", rows(changes.iter()))
    .run(db)
    .await
}

const IS_LISTED: &str = "key = ANY (:keys)
    AND ((key, event_key, received_at) IN (SELECT key, event_key, received_at FROM :listed)) IS TRUE";

/// The stored rows that have the same ids as these.
pub(crate) async fn versions_of(db: &mut Db<'_>, changes: &[Change]) -> Result<Vec<Change>> {
    sql(format!(
        "SELECT {COLUMNS} FROM sent_webhook_consent_events WHERE {IS_LISTED}"
    ))
    .list("keys", changes.iter().map(|change| change.key))
    .table("listed", rows(changes.iter()))
    .fetch(db, change)
    .await
}

/// What these had replaced can count again, so the other changes under their keys become new.
pub(crate) async fn delete(db: &mut Db<'_>, changes: &[Change]) -> Result<u64> {
    let keys = || changes.iter().map(|change| change.key);
    let delete = sql(format!(
        "DELETE FROM sent_webhook_consent_events WHERE {IS_LISTED}"
    ))
    .list("keys", keys())
    .table("listed", rows(changes.iter()));
    let deleted = delete.execute(db).await?;
    renew(db, &keys().collect::<Vec<_>>()).await?;
    Ok(deleted)
}

/// Has the sweeper look at every change under these keys again.
pub(crate) async fn renew(db: &mut Db<'_>, keys: &[Key]) -> Result<()> {
    sql("UPDATE sent_webhook_consent_events SET standing = 'new' WHERE key = ANY (:keys)")
        .list("keys", keys)
        .run(db)
        .await
}

/// The same for the numbers whose consent a new account could change.
pub(crate) async fn renew_those_that_use_accounts(db: &mut Db<'_>) -> Result<()> {
    sql("UPDATE sent_webhook_consent_events SET standing = 'new' WHERE standing <> 'replaced'
           AND key = ANY (ARRAY(SELECT ledger_key FROM sent_webhook_consent WHERE ledger_uses_accounts))")
    .run(db)
    .await
}

/// The changes under these keys that are not replaced, and those under the contact ids that they name.
pub(crate) async fn standing(db: &mut Db<'_>, keys: &[Key]) -> Result<Vec<Change>> {
    sql(format!(
        "WITH own AS MATERIALIZED (
             SELECT {COLUMNS} FROM sent_webhook_consent_events /* INDEXED BY sent_webhook_consent_events_standing */
             WHERE key = ANY (:keys) AND standing <> 'replaced'
         )
         SELECT * FROM own
         UNION ALL
         SELECT {COLUMNS} FROM sent_webhook_consent_events /* INDEXED BY sent_webhook_consent_events_standing */
         WHERE key = ANY (ARRAY(SELECT contact_key FROM own EXCEPT SELECT key FROM own)) AND standing <> 'replaced'"
    ))
    .list("keys", keys)
    .fetch(db, change)
    .await
}

/// Every change that is under one of these keys, or names a contact id that has one.
pub(crate) async fn history(db: &mut Db<'_>, scope: &Scope, keys: &[Key]) -> Result<Vec<Change>> {
    sql(format!(
        "SELECT {COLUMNS} FROM sent_webhook_consent_events WHERE key = ANY (:keys) AND in_scope()
         UNION
         SELECT {COLUMNS} FROM sent_webhook_consent_events
         WHERE contact_key = ANY (:keys) AND contact_key IS NOT NULL AND in_scope()"
    ))
    .list("keys", keys)
    .scope(scope)
    .fetch(db, change)
    .await
}

/// The numbers that events have given these contact ids.
pub(crate) async fn numbers_of_contacts(db: &mut Db<'_>, keys: &[Key]) -> Result<Vec<String>> {
    sql("SELECT contact FROM sent_webhook_consent_events
         WHERE contact_key = ANY (:keys) AND contact_key IS NOT NULL AND contact || '' <> ''")
    .list("keys", keys)
    .fetch(db, |row| row.get("contact"))
    .await
}

/// The next keys that have a new change.
pub(crate) async fn new_keys(
    db: &mut Db<'_>,
    after: Option<Key>,
    limit: usize,
) -> Result<Vec<Key>> {
    sql("SELECT DISTINCT key FROM sent_webhook_consent_events /* INDEXED BY sent_webhook_consent_events_new */
         WHERE standing = 'new' AND key > :after ORDER BY key LIMIT :limit")
    .bind("after", super::after(after))
    .bind("limit", limit)
    .fetch(db, |row| row.get("key"))
    .await
}

/// The next keys that have a change in this scope.
pub(crate) async fn keys(
    db: &mut Db<'_>,
    scope: &Scope,
    after: Option<Key>,
    limit: usize,
) -> Result<Vec<Key>> {
    sql("SELECT DISTINCT key FROM sent_webhook_consent_events
         WHERE key > :after AND in_scope() ORDER BY key LIMIT :limit")
    .scope(scope)
    .bind("after", super::after(after))
    .bind("limit", limit)
    .fetch(db, |row| row.get("key"))
    .await
}

/// The next keys that have a change which is kept under hashes alone, and is not replaced.
pub(crate) async fn hashed_keys(
    db: &mut Db<'_>,
    after: Option<Key>,
    limit: usize,
) -> Result<Vec<Key>> {
    sql("SELECT DISTINCT key FROM sent_webhook_consent_events /* INDEXED BY sent_webhook_consent_events_standing */
         WHERE standing <> 'replaced' AND key > :after AND contact IS NULL ORDER BY key LIMIT :limit")
    .bind("after", super::after(after))
    .bind("limit", limit)
    .fetch(db, |row| row.get("key"))
    .await
}

/// The next numbers, in any namespace, by their usual spellings.
pub(crate) async fn numbers(db: &mut Db<'_>, after: &str, limit: usize) -> Result<Vec<String>> {
    sql("SELECT DISTINCT contact FROM sent_webhook_consent_events
         WHERE contact > :after ORDER BY contact LIMIT :limit")
    .bind("after", after)
    .bind("limit", limit)
    .fetch(db, |row| row.get("contact"))
    .await
}
