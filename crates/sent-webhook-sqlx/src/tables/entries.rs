//! Reads events with their jobs.

use crate::{
    database::{Db, Row, sql},
    error::Result,
    model::{Entry, EntryRow, JobId},
    scope::Scope,
    time::timestamp,
};

/// A scan holds no more bodies than this at a time, apart from one that is larger.
const MAX_PAGE_BYTES: u64 = 8 * 1024 * 1024;

/// In no set order.
pub(crate) async fn read(db: &mut Db<'_>, ids: &[JobId]) -> Result<Vec<Entry>> {
    const JOB: &str =
        "jobs.id, state, state_at, queue, attempts, last_error, jobs.received_at, jobs.namespace";
    const EVENT: &str = "origin, event_id, signed_id, event_key, body";
    let mut entries = sql(format!(
        "SELECT {JOB}, {EVENT} FROM sent_webhook_jobs AS jobs,
             LATERAL (SELECT {EVENT} FROM sent_webhook_events WHERE id = jobs.id OFFSET 0) AS events
         WHERE jobs.id = ANY (:ids)"
    ))
    .on_sqlite(format!(
        "SELECT {JOB}, {EVENT} FROM sent_webhook_jobs AS jobs CROSS JOIN sent_webhook_events AS events USING (id)
         WHERE jobs.id = ANY (:ids)"
    ))
    .list("ids", ids.iter().copied())
    .fetch(db, entry)
    .await?;
    if entries.iter().any(|entry| !entry.namespace().is_empty()) {
        let receivers = super::accounts::receivers(db).await?;
        for entry in &mut entries {
            entry.find_tenant(&receivers);
        }
    }
    Ok(entries)
}

fn entry(row: &dyn Row) -> Result<Entry> {
    Ok(Entry::new(EntryRow {
        id: row.get("id")?,
        state: row.get("state")?,
        state_at: timestamp(row.get("state_at")?),
        queue: row.get("queue")?,
        attempts: row.get::<i64>("attempts")?.try_into().unwrap_or_default(),
        last_error: row.utf8("last_error")?,
        received_at: timestamp(row.get("received_at")?),
        origin: row.get("origin")?,
        namespace: row.namespace()?,
        event_id: row.get("event_id")?,
        signed_id: row.get("signed_id")?,
        event_key: row.get("event_key")?,
        body: row.get::<Vec<u8>>("body")?.into(),
    }))
}

/// Where a scan goes on from, and which way.
#[derive(Clone, Copy)]
pub(crate) enum Cursor {
    After(JobId),
    Before(JobId),
}

/// The next page of a scan, in its order. It is empty only at the end.
pub(crate) async fn page(
    db: &mut Db<'_>,
    scope: &Scope,
    cursor: Cursor,
    limit: usize,
) -> Result<Vec<Entry>> {
    let (from, range) = match cursor {
        Cursor::After(id) => (id, "id > :from ORDER BY id"),
        Cursor::Before(id) => (id, "id < :from ORDER BY id DESC"),
    };
    loop {
        let sizes = sql(format!(
            "SELECT id, bytes FROM sent_webhook_jobs WHERE in_scope() AND {range} LIMIT :limit"
        ))
        .scope(scope)
        .bind("from", from)
        .bind("limit", limit)
        .fetch(db, |row| Ok((row.get("id")?, row.get("bytes")?)));
        let ids = within_budget(sizes.await?);
        let mut entries = read(db, &ids).await?;
        entries.sort_by_key(|entry| entry.id().0.abs_diff(from.0));
        // Otherwise they were all pruned between the two statements.
        if ids.is_empty() || !entries.is_empty() {
            return Ok(entries);
        }
    }
}

/// The first of some rows, as far as their bodies fit one page.
pub(crate) fn within_budget(sizes: Vec<(JobId, u64)>) -> Vec<JobId> {
    let mut ids = Vec::new();
    let mut total = 0;
    for (id, bytes) in sizes {
        total += bytes;
        if total > MAX_PAGE_BYTES && !ids.is_empty() {
            break;
        }
        ids.push(id);
    }
    ids
}
