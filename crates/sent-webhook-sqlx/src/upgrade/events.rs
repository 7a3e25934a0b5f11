//! Splits each row of the old inbox into an event and a job, and folds the event in again, since the old
//! ledger may not have seen it.

use sent_webhook::ledger::PhoneNumber;

use super::BATCH_SIZE;
use crate::{
    database::{Db, Row, Rows, sql},
    error::Result,
    model::{Entry, EntryRow, JobId, JobState, Place, Queue, Settings},
    scope::consumer,
    sweeper::fold::{Pass, fold},
    tables::{entries::within_budget, lanes},
    time::timestamp,
};

/// What a replay's `last_error` starts with.
const REPLAY_MARK: &[u8] = &[0xff];
/// What was taken from a replay's `state_at` while it was pending.
const REPLAY_SHIFT: i64 = 10_000_000_000_000;
/// The top 16 bits of the token of a job that was claimed ahead.
const AHEAD: i64 = 0x5e47;
/// A position's length. That of a text in a burst starts with the first text's, which ends in its id.
const POSITION_BYTES: usize = 26;

const ORIGIN: &str = "CASE WHEN signed_id = 'outcome.1.job' THEN 'outcome'
    WHEN substr(signed_id, 1, 10) = 'recovered:' THEN 'log' ELSE 'delivery' END";
const BATCH: &str = "sent_webhook_inbox_1 WHERE id > :after AND id <= :last";

struct OldJob {
    row: EntryRow,
    token: Option<i64>,
    burst: Option<JobId>,
}

/// About how many events have yet to be converted.
pub(super) async fn left(db: &mut Db<'_>) -> Result<i64> {
    sql("SELECT coalesce((SELECT max(id) FROM sent_webhook_inbox_1) - (SELECT min(id) FROM sent_webhook_inbox_1) + 1, 0) AS count")
        .fetch_one(db, |row| row.get("count"))
        .await
}

/// Converts the next rows. Returns the last id and the number of rows, unless there are none.
pub(super) async fn convert(
    db: &mut Db<'_>,
    settings: &Settings,
    after: JobId,
) -> Result<Option<(JobId, usize)>> {
    let sizes = sql("SELECT id, CAST(length(body) AS bigint) AS bytes FROM sent_webhook_inbox_1 WHERE id > :after ORDER BY id LIMIT :limit")
        .bind("after", after)
        .bind("limit", BATCH_SIZE)
        .fetch(db, |row| Ok((row.get("id")?, row.get("bytes")?)));
    let Some(&last) = within_budget(sizes.await?).last() else {
        return Ok(None);
    };
    let on_batch = |text: String| sql(text).bind("after", after).bind("last", last);

    let mut position = "CAST(NULL AS bytea)";
    if db.has_table("sent_webhook_order").await? {
        position = "CASE WHEN state IN ('pending', 'running')
            THEN (SELECT position FROM sent_webhook_order WHERE id = sent_webhook_inbox_1.id) END";
    }
    let read = on_batch(format!(
        "SELECT *, {ORIGIN} AS origin, {position} AS place FROM {BATCH}"
    ));
    let jobs = read.fetch(db, old_job).await?;
    let entries: Vec<_> = jobs.iter().map(|job| Entry::new(job.row.clone())).collect();

    let copy = on_batch(format!(
        "INSERT INTO sent_webhook_events (id, received_at, origin, event_key, signed_key, namespace, event_id, signed_id, body)
         SELECT id, received_at, {ORIGIN}, event_key, signed_key, namespace, event_id, signed_id, body FROM {BATCH}"
    ));
    copy.run(db).await?;
    insert_jobs(db, &jobs, &entries).await?;
    on_batch(format!("DELETE FROM {BATCH}")).run(db).await?;
    fold(db, &entries, settings, Pass::First).await?;
    let open = entries.iter().filter(|entry| entry.due_at().is_some());
    lanes::wake(db, &open.map(Entry::id).collect::<Vec<_>>()).await?;
    Ok(Some((last, jobs.len())))
}

fn old_job(row: &dyn Row) -> Result<OldJob> {
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let stored_error = row.bytes("last_error")?;
    let (queue, last_error) = match stored_error.and_then(|error| error.strip_prefix(REPLAY_MARK)) {
        Some([]) => (Queue::Replays, None),
        Some(error) => (Queue::Replays, Some(text(error))),
        None => (Queue::Live, stored_error.map(text)),
    };
    let state_at: i64 = row.get("state_at")?;
    let place = row
        .bytes("place")?
        .filter(|place| place.len() > POSITION_BYTES);
    let first_text = place.and_then(|place| place[..POSITION_BYTES].last_chunk());
    Ok(OldJob {
        row: EntryRow {
            id: row.get("id")?,
            state: row.get("state")?,
            state_at: timestamp(if state_at < 0 {
                state_at + REPLAY_SHIFT
            } else {
                state_at
            }),
            queue,
            attempts: row.get::<i64>("attempts")?.try_into().unwrap_or_default(),
            last_error,
            received_at: timestamp(row.get("received_at")?),
            origin: row.get("origin")?,
            namespace: row.namespace()?,
            event_id: row.get("event_id")?,
            signed_id: row.get("signed_id")?,
            event_key: row.get("event_key")?,
            body: row.get::<Vec<u8>>("body")?.into(),
        },
        token: row.get("token")?,
        burst: first_text.map(|id| JobId(i64::from_be_bytes(*id))),
    })
}

fn place(entry: &Entry) -> Place {
    let (namespace, key, time) = (entry.namespace(), entry.event_key(), entry.received_at());
    match entry.outcome() {
        Some(outcome) => Place::at(
            namespace,
            outcome.recipient().map(PhoneNumber::as_str),
            key,
            time,
        ),
        None => Place::of(namespace, entry.event().ok(), key, time),
    }
}

async fn insert_jobs(db: &mut Db<'_>, jobs: &[OldJob], entries: &[Entry]) -> Result<()> {
    let places: Vec<_> = entries.iter().map(place).collect();
    let rows = || jobs.iter().map(|job| &job.row);
    let token = |job: &OldJob| job.token.filter(|_| job.row.state == JobState::Running);
    let new = Rows::default()
        .column("id", rows().map(|row| row.id))
        .column(
            "received_at",
            rows().map(|row| row.received_at.as_millisecond()),
        )
        .column("state_at", rows().map(|row| row.state_at.as_millisecond()))
        .column("attempts", rows().map(|row| i64::from(row.attempts)))
        .column("queue", rows().map(|row| row.queue))
        .column("bytes", rows().map(|row| row.body.len()))
        .column("token", jobs.iter().map(token))
        .column("burst", jobs.iter().map(|job| job.burst))
        .column(
            "is_ahead",
            jobs.iter()
                .map(|job| token(job).is_some_and(|token| token >> 48 == AHEAD)),
        )
        .column("state", rows().map(|row| row.state.as_str()))
        .column("lane", places.iter().map(|place| place.lane))
        .column("position", places.iter().map(|place| &place.position[..]))
        .column("thread", places.iter().map(|place| place.thread))
        .column("namespace", rows().map(|row| row.namespace.as_bytes()))
        .column(
            "consumer",
            rows().map(|row| consumer(&row.namespace).as_bytes()),
        )
        .column(
            "last_error",
            rows().map(|row| row.last_error.as_deref().map(str::as_bytes)),
        );
    sql("INSERT INTO sent_webhook_jobs (id, received_at, state_at, attempts, queue, bytes, token, burst, is_ahead, state,
             lane, position, thread, namespace, consumer, last_error)
         SELECT * FROM :new")
    .table("new", new)
    .run(db)
    .await
}
