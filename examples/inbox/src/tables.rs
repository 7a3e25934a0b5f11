//! Tables of the application's own, kept right by the core's merge rules.
//!
//! There is a branch for each database: keep the one that you use.

use jiff::Timestamp;
use sent_webhook_axum::{
    BoxError,
    ledger::{ConsentEvent, ConsentStatus, Keywords, MessageState},
};
use sent_webhook_sqlx::{
    Job, Pool,
    sqlx::{self, query, query_as, query_scalar},
};

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS message_status
        (message_id TEXT PRIMARY KEY, status TEXT NOT NULL, order_key BIGINT NOT NULL);
    CREATE TABLE IF NOT EXISTS message_states (message_id TEXT PRIMARY KEY, state TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS opt_outs
        (contact TEXT PRIMARY KEY, consent TEXT NOT NULL, order_key BIGINT NOT NULL);
    CREATE TABLE IF NOT EXISTS event_log (event_id TEXT, name TEXT NOT NULL);";

// Makes the row or reads it, and locks it against the message's other events.
const LOCK_STATUS: &str = "
    INSERT INTO message_status AS known VALUES ($1, '', 0) ON CONFLICT (message_id)
    DO UPDATE SET status = known.status RETURNING status, order_key";
const GET_STATE: &str = "SELECT state FROM message_states WHERE message_id = $1";
const SET_STATE: &str = "
    INSERT INTO message_states VALUES ($1, $2) ON CONFLICT (message_id) DO UPDATE SET state = $2";
const SET_STATUS: &str =
    "UPDATE message_status SET status = $2, order_key = $3 WHERE message_id = $1";
const SET_CONSENT: &str = "
    INSERT INTO opt_outs AS known VALUES ($1, $2, $3) ON CONFLICT (contact)
    DO UPDATE SET consent = $2, order_key = $3 WHERE known.order_key < $3";
// This one is not safe to repeat. It relies on the job's transaction.
const LOG: &str = "INSERT INTO event_log VALUES ($1, $2)";

#[derive(Clone)]
pub struct Tables {
    pool: Pool,
    /// Without `message_states`, a reroute within one second can read as a failure.
    has_states: bool,
}

impl Tables {
    /// A real application has migrations of its own, which the inbox leaves alone.
    pub async fn create(pool: Pool) -> Result<Self, BoxError> {
        let mut has_states = true;
        if let Pool::Sqlite(pool) = &pool {
            sqlx::raw_sql(TABLES).execute(pool).await?;
        } else if let Pool::Postgres(pool) = &pool {
            let begin = "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(1)";
            let mut transaction = pool.begin_with(begin).await?;
            // `IF NOT EXISTS` needs the right to create even when there is nothing to create.
            let needed = "SELECT to_regclass('event_log') IS NULL OR has_schema_privilege(current_schema(), 'CREATE')";
            if query_scalar(needed).fetch_one(&mut *transaction).await? {
                sqlx::raw_sql(TABLES).execute(&mut *transaction).await?;
            }
            let usable = "SELECT coalesce(has_table_privilege(to_regclass('message_states'), 'INSERT'), false)";
            has_states = query_scalar(usable).fetch_one(&mut *transaction).await?;
            transaction.commit().await?;
        }
        Ok(Self { pool, has_states })
    }

    /// Writes what the job's event says, and completes the job, in one transaction.
    pub async fn apply(&self, job: Job) -> Result<(), BoxError> {
        let event = job.event()?;
        macro_rules! apply {
            ($transaction:expr) => {{
                let mut transaction = $transaction;
                let db = &mut *transaction;
                if let Some(state) = MessageState::from_event(event) {
                    let id = key(state.message_id());
                    let row = query_as(LOCK_STATUS).bind(&id).fetch_one(&mut *db).await?;
                    let mut known = None;
                    if self.has_states {
                        known = query_scalar(GET_STATE)
                            .bind(&id)
                            .fetch_optional(&mut *db)
                            .await?;
                    }
                    let state = merge(state, known, row)?;
                    if self.has_states {
                        let json = serde_json::to_string(&state)?;
                        query(SET_STATE)
                            .bind(&id)
                            .bind(json)
                            .execute(&mut *db)
                            .await?;
                    }
                    let update = query(SET_STATUS)
                        .bind(&id)
                        .bind(key(state.status().as_str()));
                    update
                        .bind(order_key(state.current().at))
                        .execute(&mut *db)
                        .await?;
                }
                for (contact, status, order_key) in consent_rows(&job)? {
                    let update = query(SET_CONSENT).bind(contact).bind(status.as_str());
                    update.bind(order_key).execute(&mut *db).await?;
                }
                query(LOG)
                    .bind(job.event_id())
                    .bind(key(event.name()))
                    .execute(db)
                    .await?;
                crate::handled(&job);
                Ok(job.commit(transaction).await?)
            }};
        }
        match &self.pool {
            Pool::Sqlite(pool) => apply!(pool.begin_with("BEGIN IMMEDIATE").await?),
            Pool::Postgres(pool) => apply!(
                pool.begin_with("BEGIN ISOLATION LEVEL READ COMMITTED")
                    .await?
            ),
            _ => Err("this example knows only SQLite and PostgreSQL".into()),
        }
    }
}

/// Merges an event's state with the stored one. The newest event is not always the truth.
fn merge(
    mut state: MessageState,
    known: Option<String>,
    (status, order_key): (String, i64),
) -> Result<MessageState, BoxError> {
    let known: Option<MessageState> = known.as_deref().map(serde_json::from_str).transpose()?;
    // A program that keeps no states has written this status.
    if !status.is_empty()
        && known
            .as_ref()
            .is_none_or(|known| key(known.status().as_str()) != status)
    {
        let at = Timestamp::from_second(order_key >> 20).ok();
        state.merge(MessageState::new(
            state.message_id(),
            status.as_str().into(),
            at,
        ));
    }
    known.into_iter().for_each(|known| state.merge(known));
    Ok(state)
}

/// A row for the contact's id and one for the number, since an inbound STOP has only the number.
/// This takes all events to be of one Sent account. `ConsentState` handles several.
fn consent_rows(job: &Job) -> Result<Vec<(String, ConsentStatus, i64)>, BoxError> {
    let change = ConsentEvent::from_event(job.event()?, &Keywords::default());
    let Some(change) = change.filter(|change| change.status() != ConsentStatus::Unknown) else {
        return Ok(Vec::new());
    };
    // Within one second, an opt-out wins.
    let rank = i64::from(change.status() == ConsentStatus::OptedOut) << 16;
    let order_key = order_key(change.counts_from(job.received_at())) + rank;
    let contacts = change
        .contact_id()
        .into_iter()
        .chain(change.number().map(|number| number.as_str()));
    let rows = Vec::from_iter(contacts.map(|contact| (key(contact), change.status(), order_key)));
    // An error leaves the job in the inbox, where someone will see it.
    Ok(Some(rows)
        .filter(|rows| !rows.is_empty())
        .ok_or("no contact named")?)
}

/// Whole seconds, on the scale of the events' own `order_key()`.
fn order_key(time: Option<Timestamp>) -> i64 {
    time.map_or(0, |time| time.as_second().max(0) << 20)
}

/// PostgreSQL's text cannot hold a NUL, nor its index a long value. JSON can hold both.
fn key(value: &str) -> String {
    value
        .chars()
        .take(500)
        .collect::<String>()
        .replace('\0', "\u{fffd}")
}
