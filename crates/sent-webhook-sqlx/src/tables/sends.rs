//! The outbox's rows. Whoever needs a send and its job locks the send first.

use std::cmp::Reverse;

use jiff::Timestamp;
use sent_webhook::{dedupe::Key, ledger::PhoneNumber};

use crate::{
    database::{Db, Dialect, Row, Rows, sql},
    error::Result,
    model::{JobId, SendRow, SendState, StoredSend, cell, json},
    scope::Scope,
};

const READ: &str = "outbox_namespace, outbox_job, outbox_record";

fn send_row(row: &dyn Row) -> Result<SendRow> {
    Ok(SendRow {
        namespace: row.utf8("outbox_namespace")?.unwrap_or_default(),
        job: row.get("outbox_job")?,
        record: json::read(row.bytes("outbox_record")?.unwrap_or_default())?,
    })
}

fn rows<'a>(sends: &[&'a SendRow], shown: &'a [StoredSend]) -> Rows<'a> {
    let sends = || sends.iter().copied();
    let shown = || shown.iter();
    let leaves_at = |send: &SendRow| {
        let is_waiting = matches!(send.record.state(), SendState::Queued | SendState::Sending);
        is_waiting.then(|| send.record.leaves_at().as_millisecond())
    };
    Rows::default()
        .column("namespace", shown().map(|send| cell::text(&send.namespace)))
        .column("reference", shown().map(|send| send.reference.as_str()))
        .column("contact", shown().map(|send| send.to.as_str()))
        .column("state", shown().map(|send| send.state.as_str()))
        .column(
            "channel",
            shown().map(|send| Some(send.channel.as_ref()?.as_str())),
        )
        .column(
            "message_id",
            shown().map(|send| send.message_id.as_deref().map(cell::message_id)),
        )
        .column("verdict", shown().map(|send| Some(send.verdict?.as_str())))
        .column(
            "reason",
            shown().map(|send| Some(send.reason.as_ref()?.as_str())),
        )
        .column(
            "reason_code",
            shown().map(|send| send.reason.as_ref()?.code().map(cell::text)),
        )
        .column("is_reply", shown().map(|send| send.is_reply))
        .column("created_at", shown().map(|send| send.created_at))
        .column("due_at", shown().map(|send| send.due_at))
        .column("expires_at", shown().map(|send| send.expires_at))
        .column("sent_at", shown().map(|send| send.sent_at))
        .column("ended_at", shown().map(|send| send.ended_at))
        .column("outbox_key", sends().map(SendRow::key))
        .column("outbox_job", sends().map(|send| send.job))
        .column(
            "outbox_namespace",
            sends().map(|send| send.namespace.as_bytes()),
        )
        .column("outbox_queue", sends().map(|send| send.record.queue()))
        .column("outbox_due_at", sends().map(leaves_at))
        .column(
            "outbox_record",
            sends().map(|send| json::write(&send.record)),
        )
}

/// Returns the jobs of those that it wrote. The order keeps two of these from deadlocking.
async fn write(db: &mut Db<'_>, sends: &[&SendRow], may_replace: &str) -> Result<Vec<Key>> {
    let shown: Vec<_> = sends.iter().map(|send| send.to_stored()).collect();
    let new = rows(sends, &shown);
    let columns = new.names(&["outbox_key"], "");
    let excluded = new.names(&["outbox_key"], "excluded.");
    sql(format!(
        "INSERT INTO sent_webhook_sends AS known (outbox_key, {columns})
         SELECT outbox_key, {columns} FROM :new WHERE true ORDER BY outbox_key
         ON CONFLICT (outbox_key) DO UPDATE SET ({columns}) = ({excluded}) WHERE {may_replace} RETURNING outbox_job"
    ))
    .table("new", new)
    .fetch(db, |row| row.get("outbox_job"))
    .await
}

/// Stores those whose references are free, and returns their jobs. No reference may appear twice.
pub(crate) async fn insert(db: &mut Db<'_>, sends: &[&SendRow]) -> Result<Vec<Key>> {
    write(db, sends, "known.state = 'withdrawn'").await
}

/// This transaction must have locked them.
pub(crate) async fn update(db: &mut Db<'_>, sends: &[&SendRow]) -> Result<()> {
    write(db, sends, "true").await.map(drop)
}

/// Call it before a transaction of the user's reads anything. SQLite does not let a transaction that has
/// read wait for another writer.
pub(crate) async fn begin_writing(db: &mut Db<'_>) -> Result<()> {
    if db.dialect() == Dialect::Postgres {
        return Ok(());
    }
    sql("UPDATE sent_webhook_sends SET reason = NULL WHERE false")
        .run(db)
        .await
}

pub(crate) async fn read(db: &mut Db<'_>, keys: &[Key]) -> Result<Vec<SendRow>> {
    sql(format!(
        "SELECT {READ} FROM sent_webhook_sends WHERE outbox_key = ANY (:keys)"
    ))
    .list("keys", keys)
    .fetch(db, send_row)
    .await
}

pub(crate) async fn lock(db: &mut Db<'_>, keys: &[Key]) -> Result<Vec<SendRow>> {
    sql(format!("SELECT {READ} FROM sent_webhook_sends WHERE outbox_key = ANY (:keys) ORDER BY outbox_key FOR UPDATE"))
        .list("keys", keys)
        .fetch(db, send_row)
        .await
}

/// Locks the sends that have these jobs, and gives each with the database's time.
pub(crate) async fn lock_by_jobs(db: &mut Db<'_>, jobs: &[Key]) -> Result<Vec<(SendRow, i64)>> {
    sql(format!("SELECT {READ}, now_ms() AS now FROM sent_webhook_sends WHERE outbox_job = ANY (:jobs) FOR UPDATE"))
        .list("jobs", jobs)
        .fetch(db, |row| Ok((send_row(row)?, row.get("now")?)))
        .await
}

const TO_CONTACT: &str = "FROM sent_webhook_sends /* INDEXED BY sent_webhook_sends_by_contact */ WHERE contact = ANY (:spellings)";

/// The replies to a send's contact that Sent has accepted after `since`, and those that are ahead of it.
pub(crate) async fn count_replies(
    db: &mut Db<'_>,
    send: &SendRow,
    since: Timestamp,
    now: i64,
) -> Result<u64> {
    sql(format!(
        "SELECT count(*) AS count {TO_CONTACT} AND is_reply AND outbox_namespace = :namespace AND (
             sent_at > :since OR (outbox_due_at + 0 <= :now AND (outbox_due_at, outbox_key) < (:own_time, :own_key))
         )"
    ))
    .list("spellings", send.record.to.spellings().iter().map(PhoneNumber::to_string))
    .bind("namespace", send.namespace.as_bytes())
    .bind("since", since)
    .bind("now", now)
    .bind("own_time", send.record.leaves_at().as_millisecond())
    .bind("own_key", send.key())
    .fetch_one(db, |row| row.get("count"))
    .await
}

/// In every namespace, and in no set order.
pub(crate) async fn to_contact(db: &mut Db<'_>, spellings: &[PhoneNumber]) -> Result<Vec<SendRow>> {
    sql(format!("SELECT {READ} {TO_CONTACT}"))
        .list("spellings", spellings.iter().map(PhoneNumber::as_str))
        .fetch(db, send_row)
        .await
}

/// Newest first.
pub(crate) async fn with_reference(
    db: &mut Db<'_>,
    scope: &Scope,
    reference: &str,
) -> Result<Vec<SendRow>> {
    let read = sql(format!(
        "SELECT {READ} FROM sent_webhook_sends /* INDEXED BY sent_webhook_sends_by_reference */
         WHERE reference = :reference AND in_scope()"
    ));
    let read = read
        .text_scope(&cell::scope(scope))
        .bind("reference", cell::text(reference));
    let mut sends = read.fetch(db, send_row).await?;
    sends.sort_by_key(|send| Reverse(send.record.created_at));
    Ok(sends)
}

/// Newest first.
pub(crate) async fn list(
    db: &mut Db<'_>,
    scope: &Scope,
    state: Option<SendState>,
    limit: usize,
) -> Result<Vec<SendRow>> {
    sql(format!(
        "SELECT {READ} FROM sent_webhook_sends /* INDEXED BY sent_webhook_sends_by_age */
         WHERE state = coalesce(:state, state) AND in_scope() ORDER BY created_at DESC LIMIT :limit"
    ))
    .text_scope(&cell::scope(scope))
    .bind("state", state.map(SendState::as_str))
    .bind("limit", limit)
    .fetch(db, send_row)
    .await
}

pub(crate) async fn delete(db: &mut Db<'_>, keys: &[Key]) -> Result<u64> {
    sql("DELETE FROM sent_webhook_sends WHERE outbox_key = ANY (:keys)")
        .list("keys", keys)
        .execute(db)
        .await
}

/// Deletes the sends that have these jobs.
pub(crate) async fn delete_by_job(db: &mut Db<'_>, jobs: &[JobId]) -> Result<()> {
    sql("DELETE FROM sent_webhook_sends
         WHERE outbox_job = ANY (ARRAY(SELECT event_key FROM sent_webhook_events WHERE id = ANY (:ids) AND origin = 'send'))")
    .list("ids", jobs.iter().copied())
    .run(db)
    .await
}

const ENDED: &str =
    "SELECT outbox_key FROM sent_webhook_sends /* INDEXED BY sent_webhook_sends_by_end */
    WHERE ended_at IS NOT NULL AND ended_at <= :until ORDER BY ended_at LIMIT :limit";

pub(crate) async fn has_ended(db: &mut Db<'_>, until: Timestamp) -> Result<bool> {
    let read = sql(ENDED).bind("until", until).bind("limit", 1_usize);
    Ok(!read.fetch(db, |_| Ok(())).await?.is_empty())
}

/// Deletes some of those that had ended by this time, and returns how many.
pub(crate) async fn delete_ended(db: &mut Db<'_>, until: Timestamp, limit: usize) -> Result<u64> {
    sql(format!(
        "DELETE FROM sent_webhook_sends WHERE outbox_key = ANY (ARRAY({ENDED} FOR UPDATE))"
    ))
    .bind("until", until)
    .bind("limit", limit)
    .execute(db)
    .await
}
