//! The records of erasures, and the changes that an erasure makes to the inbox.

use sent_webhook::dedupe::Key;

use super::lanes;
use crate::{
    database::{Db, Rows, sql},
    error::Result,
    model::{ERASED_BODY, JobId},
    scope::Scope,
};

/// The hash of a number, a message id or a contact id that was erased.
pub(crate) struct Erasure {
    pub(crate) key: Key,
    pub(crate) scope: Scope,
    /// The key of the person's number.
    pub(crate) person: Key,
    pub(crate) erased_at: i64,
}

/// No key may appear twice.
pub(crate) async fn record(
    db: &mut Db<'_>,
    scope: &Scope,
    person: Key,
    keys: &[Key],
    at: i64,
) -> Result<()> {
    sql(
        "INSERT INTO sent_webhook_erasures AS known (key, scope, person, erased_at)
         SELECT key, :stored_scope, :person, :at FROM :new WHERE true
         ON CONFLICT (key, scope) DO UPDATE SET erased_at = :at WHERE known.erased_at < :at",
    )
    .table("new", Rows::default().column("key", keys))
    .bind("stored_scope", scope.to_stored())
    .bind("person", person)
    .bind("at", at)
    .run(db)
    .await
}

pub(crate) async fn find(db: &mut Db<'_>, keys: &[Key]) -> Result<Vec<Erasure>> {
    sql("SELECT key, scope, person, erased_at FROM sent_webhook_erasures WHERE key = ANY (:keys)")
        .list("keys", keys)
        .fetch(db, |row| {
            Ok(Erasure {
                key: row.get("key")?,
                scope: Scope::from_stored(&row.get::<Vec<u8>>("scope")?),
                person: row.get("person")?,
                erased_at: row.get("erased_at")?,
            })
        })
        .await
}

/// Every key that was erased with one of these numbers.
pub(crate) async fn keys_of(db: &mut Db<'_>, numbers: &[Key]) -> Result<Vec<Key>> {
    sql("SELECT key FROM sent_webhook_erasures WHERE person = ANY (:numbers)")
        .list("numbers", numbers)
        .fetch(db, |row| row.get("key"))
        .await
}

/// Ends their jobs, and takes away their bodies and their lanes. It needs a transaction.
pub(crate) async fn empty_rows(db: &mut Db<'_>, ids: &[JobId]) -> Result<()> {
    let empty = sql("UPDATE sent_webhook_events SET body = :body WHERE id = ANY (:ids)")
        .bind("body", ERASED_BODY)
        .list("ids", ids.iter().copied());
    empty.run(db).await?;

    let lanes = sql("SELECT lane FROM sent_webhook_jobs WHERE id = ANY (:ids)")
        .list("ids", ids.iter().copied());
    let lanes: Vec<Key> = lanes.fetch(db, |row| row.get("lane")).await?;
    let end = sql("UPDATE sent_webhook_jobs SET state = 'done', token = NULL, last_error = NULL, burst = NULL,
             thread = NULL, state_at = CASE state WHEN 'done' THEN state_at ELSE now_ms() END,
             lane = (SELECT event_key FROM sent_webhook_events WHERE id = sent_webhook_jobs.id)
         WHERE id = ANY (:ids)")
    .list("ids", ids.iter().copied());
    end.run(db).await?;
    lanes::ring(db, &lanes).await
}

/// Replaces another contact's body, unless that has been erased too, and their error if one is given.
pub(crate) async fn rewrite_row(
    db: &mut Db<'_>,
    id: JobId,
    body: &[u8],
    error: Option<&str>,
) -> Result<()> {
    let event =
        sql("UPDATE sent_webhook_events SET body = :body WHERE id = :id AND body <> :erased")
            .bind("id", id)
            .bind("body", body)
            .bind("erased", ERASED_BODY);
    event.run(db).await?;
    sql("UPDATE sent_webhook_jobs SET last_error = coalesce(:error, last_error) WHERE id = :id AND last_error IS NOT NULL")
        .bind("id", id)
        .bind("error", error.map(str::as_bytes))
        .run(db)
        .await
}
