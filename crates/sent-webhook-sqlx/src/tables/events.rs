//! Stores events, each with its job and with what it adds to the ledger.

use std::collections::HashMap;

use sent_webhook::dedupe::{Key, Keys};

use super::{
    accounts, consent_events,
    lanes::{self, Alarm, Lane},
    messages,
};
use crate::{
    database::{Db, Dialect, Row, Rows, sql},
    error::{Error, Result},
    model::{Account, Change, JobId, JobState, NewEvent, Queue, Setting, Update},
    scope::consumer,
};

/// What an event adds to the ledger.
#[derive(Clone, Default)]
pub(crate) struct Facts {
    pub(crate) update: Option<Update>,
    pub(crate) change: Option<Change>,
    pub(crate) account: Option<Account>,
}

/// No two that are stored together may share a key. The facts get the time that their event gets.
pub(crate) struct Arrival<'a> {
    pub(crate) event: &'a NewEvent,
    /// Pending, or done for an event that is stored erased.
    pub(crate) state: JobState,
    pub(crate) facts: Facts,
}

impl<'a> Arrival<'a> {
    fn own(event: &'a NewEvent) -> Self {
        Self {
            event,
            state: JobState::Pending,
            facts: Facts::default(),
        }
    }
}

const EVENT_COLUMNS: &str = "origin, event_key, signed_key, namespace, event_id, signed_id, body";
const JOB_COLUMNS: &str = "bytes, state, lane, position, thread, namespace, consumer";

fn event_rows<'a>(arrivals: &'a [Arrival]) -> Rows<'a> {
    let events = || arrivals.iter().map(|arrival| arrival.event);
    Rows::default()
        .column("origin", events().map(|event| event.origin.as_str()))
        .column("event_key", events().map(|event| event.keys.event()))
        .column("signed_key", events().map(|event| event.keys.signed()))
        .column(
            "namespace",
            events().map(|event| event.namespace.as_bytes()),
        )
        .column("event_id", events().map(|event| event.event_id.as_deref()))
        .column("signed_id", events().map(|event| event.signed_id.as_str()))
        .column("body", events().map(|event| &event.body[..]))
}

fn job_rows<'a>(arrivals: impl Iterator<Item = &'a Arrival<'a>> + Clone) -> Rows<'a> {
    let events = || arrivals.clone().map(|arrival| arrival.event);
    Rows::default()
        .column("bytes", events().map(|event| event.body.len()))
        .column(
            "state",
            arrivals.clone().map(|arrival| arrival.state.as_str()),
        )
        .column("lane", events().map(|event| event.place.lane))
        .column("position", events().map(|event| &event.place.position[..]))
        .column("thread", events().map(|event| event.place.thread))
        .column(
            "namespace",
            events().map(|event| event.namespace.as_bytes()),
        )
        .column(
            "consumer",
            events().map(|event| consumer(&event.namespace).as_bytes()),
        )
}

fn known_rows(arrivals: &[Arrival]) -> Rows<'static> {
    accounts::rows(
        arrivals
            .iter()
            .filter_map(|arrival| arrival.facts.account.as_ref()),
        arrivals
            .iter()
            .filter_map(|arrival| arrival.event.receiver.as_ref()),
    )
}

/// Stores the events that conflict with nothing, with ids in the order given, and returns their event
/// keys. It stores none unless the settings are still at this revision. It needs `Access::Atomic`.
pub(crate) async fn push(
    db: &mut Db<'_>,
    revision: Option<i64>,
    arrivals: &[Arrival<'_>],
) -> Result<Vec<Key>> {
    let revision = revision.map(|revision| Setting::Revision(revision).to_json());
    match db.dialect() {
        Dialect::Postgres => insert_at_once(db, revision, arrivals).await,
        Dialect::Sqlite => {
            let read = sql("SELECT value FROM sent_webhook_settings WHERE name = 'revision'");
            if read.fetch(db, |row| row.get("value")).await?.pop() != revision {
                return Ok(Vec::new());
            }
            insert(db, arrivals).await
        }
    }
}

/// Returns the id and the time of each that conflicts with nothing, by its event key.
async fn insert_events(
    db: &mut Db<'_>,
    arrivals: &[Arrival<'_>],
) -> Result<HashMap<Key, (JobId, i64)>> {
    let events = sql(format!(
        "INSERT INTO sent_webhook_events (received_at, {EVENT_COLUMNS}) SELECT now_ms(), {EVENT_COLUMNS} FROM :new WHERE true
         ON CONFLICT DO NOTHING RETURNING event_key, id, received_at"
    ))
    .table("new", event_rows(arrivals));
    let read = |row: &dyn Row| {
        Ok((
            row.get("event_key")?,
            (row.get("id")?, row.get("received_at")?),
        ))
    };
    Ok(events.fetch(db, read).await?.into_iter().collect())
}

/// The same for any revision, as part of a transaction.
pub(crate) async fn insert(db: &mut Db<'_>, arrivals: &[Arrival<'_>]) -> Result<Vec<Key>> {
    let stored = insert_events(db, arrivals).await?;
    let mut new = Vec::new();
    let mut ids = Vec::new();
    let mut times = Vec::new();
    let mut updates = Vec::new();
    let mut changes = Vec::new();
    for arrival in arrivals {
        let Some(&(id, received_at)) = stored.get(&arrival.event.keys.event()) else {
            continue;
        };
        new.push(arrival);
        ids.push(id);
        times.push(received_at);
        let facts = arrival.facts.clone();
        updates.extend(facts.update.map(|update| Update {
            received_at,
            ..update
        }));
        changes.extend(facts.change.map(|change| Change {
            received_at,
            ..change
        }));
    }

    let rows = job_rows(new.iter().copied())
        .column("id", ids.iter().copied())
        .column("at", times);
    let jobs = sql(format!(
        "INSERT INTO sent_webhook_jobs (id, received_at, state_at, queue, {JOB_COLUMNS})
         SELECT id, at, at, 0, {JOB_COLUMNS} FROM :new"
    ))
    .table("new", rows);
    jobs.run(db).await?;
    messages::insert_updates(db, &updates).await?;
    consent_events::insert(db, &changes).await?;
    accounts::insert_rows(db, known_rows(arrivals)).await?;
    lanes::wake(db, &ids).await?;
    Ok(stored.into_keys().collect())
}

/// Stores the jobs of outcomes. One counts as stored only when its key is seen in the table.
pub(crate) async fn insert_outcomes(db: &mut Db<'_>, jobs: &[NewEvent]) -> Result<()> {
    let arrivals: Vec<_> = jobs.iter().map(Arrival::own).collect();
    let stored = insert(db, &arrivals).await?;
    let keys: Vec<_> = jobs.iter().map(|job| job.keys).collect();
    if stored.len() < jobs.len() && find_copies(db, &keys).await?.contains(&None) {
        return ids_were_behind(db).await;
    }
    Ok(())
}

pub(crate) struct SendJob<'a> {
    pub(crate) event: &'a NewEvent,
    pub(crate) queue: Queue,
    pub(crate) due_at: i64,
}

/// Each has a new lane, so this waits for nobody and holds up no push. It needs a transaction.
pub(crate) async fn insert_sends(db: &mut Db<'_>, jobs: &[SendJob<'_>]) -> Result<()> {
    let arrivals: Vec<_> = jobs.iter().map(|job| Arrival::own(job.event)).collect();
    let stored = insert_events(db, &arrivals).await?;
    let mut new_lanes = Vec::new();
    let mut times = Vec::new();
    for job in jobs {
        let Some(&(id, received_at)) = stored.get(&job.event.keys.event()) else {
            return ids_were_behind(db).await;
        };
        times.push(received_at);
        new_lanes.push(Lane {
            key: job.event.place.lane,
            namespace: job.event.namespace.clone(),
            alarm: Alarm {
                queue: job.queue,
                at: job.due_at,
                job: id,
            },
        });
    }
    let alarms = || new_lanes.iter().map(|lane| lane.alarm);
    let rows = job_rows(arrivals.iter())
        .column("id", alarms().map(|alarm| alarm.job))
        .column("received_at", times)
        .column("state_at", alarms().map(|alarm| alarm.at))
        .column("queue", alarms().map(|alarm| alarm.queue));
    let columns = format!("id, received_at, state_at, queue, {JOB_COLUMNS}");
    let insert = sql(format!(
        "INSERT INTO sent_webhook_jobs ({columns}) SELECT {columns} FROM :new"
    ));
    insert.table("new", rows).run(db).await?;
    lanes::save(db, &new_lanes).await
}

async fn ids_were_behind(db: &mut Db<'_>) -> Result<()> {
    advance_ids(db).await?;
    Err(Error::database(
        "the inbox's id sequence was behind its table, as after a restore: try again",
    ))
}

/// What `insert` does, in one statement. So a push takes one round trip to PostgreSQL, and a process
/// that freezes holds no lane.
async fn insert_at_once(
    db: &mut Db<'_>,
    revision: Option<String>,
    arrivals: &[Arrival<'_>],
) -> Result<Vec<Key>> {
    let event_key = |arrival: &Arrival| arrival.event.keys.event();
    let facts = || arrivals.iter().map(|arrival| &arrival.facts);
    let with_updates = arrivals
        .iter()
        .filter(|arrival| arrival.facts.update.is_some());
    let jobs = job_rows(arrivals.iter()).column("event_key", arrivals.iter().map(event_key));
    let updates = messages::update_rows(facts().filter_map(|facts| facts.update.as_ref()))
        .column("event_key", with_updates.map(event_key));
    let with_changes = arrivals
        .iter()
        .filter(|arrival| arrival.facts.change.is_some());
    let changes = consent_events::rows(facts().filter_map(|facts| facts.change.as_ref()))
        .column("from_event", with_changes.map(event_key));

    // The condition on `synchronous_commit` makes this one commit durable on a server whose commits are not.
    let mut text = format!(
        "WITH clock AS MATERIALIZED (
             SELECT now_ms() AS now
             WHERE (SELECT value FROM sent_webhook_settings WHERE name = 'revision') IS NOT DISTINCT FROM :revision
               AND CASE current_setting('synchronous_commit')
                   WHEN 'off' THEN set_config('synchronous_commit', 'on', true) = 'on' ELSE true END
         ), stored AS (
             INSERT INTO sent_webhook_events (received_at, {EVENT_COLUMNS}) SELECT now, {EVENT_COLUMNS} FROM clock, :events
             ON CONFLICT DO NOTHING RETURNING id, received_at, event_key
         ), added AS (
             INSERT INTO sent_webhook_jobs (id, received_at, state_at, queue, {JOB_COLUMNS})
             SELECT id, received_at, received_at, 0, {JOB_COLUMNS} FROM stored JOIN :jobs USING (event_key)
             RETURNING id, state, state_at, queue, lane, namespace, consumer
         ), woken AS (
             {wake}
         ), known AS (
             INSERT INTO sent_webhook_accounts ({known}) SELECT {known} FROM clock, :accounts ON CONFLICT DO NOTHING
         )",
        wake = lanes::wake_those_of("added"), known = accounts::COLUMNS
    );
    // A part costs time even with no rows. A probe has no events, and needs every part's rights.
    if updates.len() > 0 || arrivals.is_empty() {
        text += ", updated AS (
             INSERT INTO sent_webhook_message_updates (received_at, key, namespace, contact, parent_message_id, reference, report)
             SELECT now, key, namespace, contact, parent_message_id, reference, report FROM clock, :updates
             WHERE (event_key IN (SELECT event_key FROM stored)) IS TRUE
         )";
    }
    if changes.len() > 0 || arrivals.is_empty() {
        text += ", changed AS (
             INSERT INTO sent_webhook_consent_events (received_at, key, event_key, contact_key, contact, standing, namespace, change)
             SELECT now, key, event_key, contact_key, contact, standing, namespace, change FROM clock, :changes
             WHERE (from_event IN (SELECT event_key FROM stored)) IS TRUE ON CONFLICT DO NOTHING
         )";
    }
    sql(text + " SELECT event_key FROM stored")
        .bind("revision", revision)
        .table("events", event_rows(arrivals))
        .table("jobs", jobs)
        .table("updates", updates)
        .table("changes", changes)
        .table("accounts", known_rows(arrivals))
        .even_if_empty()
        .fetch(db, |row| row.get("event_key"))
        .await
}

/// For each pair, the age in milliseconds of a stored event that has one of its keys.
pub(crate) async fn find_copies(db: &mut Db<'_>, keys: &[Keys]) -> Result<Vec<Option<i64>>> {
    find_copies_in(db, "sent_webhook_events", keys).await
}

pub(crate) async fn find_copies_in(
    db: &mut Db<'_>,
    table: &'static str,
    keys: &[Keys],
) -> Result<Vec<Option<i64>>> {
    let rows = Rows::default()
        .column("number", 0..keys.len())
        .column("event_key", keys.iter().map(Keys::event))
        .column("signed_key", keys.iter().map(Keys::signed));
    sql(format!(
        "SELECT now_ms() - coalesce(
             (SELECT received_at FROM {table} WHERE event_key = new.event_key),
             (SELECT received_at FROM {table} WHERE signed_key = new.signed_key)
         ) AS age FROM :new ORDER BY number"
    ))
    .table("new", rows)
    .fetch(db, |row| row.get("age"))
    .await
}

pub(crate) async fn ids_with_keys(db: &mut Db<'_>, event_keys: &[Key]) -> Result<Vec<JobId>> {
    sql("SELECT id FROM sent_webhook_events WHERE event_key = ANY (:keys)")
        .list("keys", event_keys)
        .fetch(db, |row| row.get("id"))
        .await
}

pub(crate) async fn last_id(db: &mut Db<'_>) -> Result<JobId> {
    let read = sql("SELECT coalesce(max(id), 0) AS id FROM sent_webhook_events");
    read.fetch_one(db, |row| row.get("id")).await
}

/// Moves the source of new ids past the stored ones, if a restore has left it behind. SQLite never
/// hands out an id at or below the highest in the table.
pub(crate) async fn advance_ids(db: &mut Db<'_>) -> Result<()> {
    if db.dialect() == Dialect::Sqlite {
        return Ok(());
    }
    let advance = sql("SELECT setval(sequence, highest)
         FROM pg_get_serial_sequence('sent_webhook_events', 'id') AS sequence,
             (SELECT max(id) AS highest FROM sent_webhook_events) AS events
         WHERE highest > coalesce(pg_sequence_last_value(CAST(sequence AS regclass)), 0)");
    advance.run(db).await.map_err(|error| {
        error.context(
            "the id sequence may be behind the table, as after a restore. As the table's \
             owner, run `SELECT setval(pg_get_serial_sequence('sent_webhook_events', 'id'), \
             max(id)) FROM sent_webhook_events`. This role could not",
        )
    })
}

/// Takes the locks and needs the rights that a push does, and stores nothing.
pub(crate) async fn probe(db: &mut Db<'_>) -> Result<()> {
    match db.dialect() {
        Dialect::Postgres => insert_at_once(db, None, &[]).await.map(drop),
        Dialect::Sqlite => {
            sql("INSERT INTO sent_webhook_events (origin) SELECT '' WHERE false")
                .run(db)
                .await
        }
    }
}
