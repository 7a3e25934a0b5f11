//! Tables of the application's own, kept right by the core's merge rules.
//!
//! There is a branch for each database: keep the one that you use.

use jiff::Timestamp;
use sent_webhook_axum::{
    BoxError,
    ledger::{ConsentEvent, ConsentStatus, Keywords, MessageState, PhoneNumber},
};
use sent_webhook_sqlx::{
    Job, JobError, Pool,
    sqlx::{self, query, query_scalar},
};

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS message_status (message_id TEXT PRIMARY KEY, status TEXT NOT NULL, state TEXT);
    CREATE TABLE IF NOT EXISTS opt_outs
        (contact TEXT PRIMARY KEY, consent TEXT NOT NULL, order_key BIGINT NOT NULL);
    CREATE TABLE IF NOT EXISTS event_log (event_id TEXT, name TEXT NOT NULL);";

// Makes the row or reads it, and locks it against the message's other events.
const LOCK_STATE: &str = "
    INSERT INTO message_status AS known VALUES ($1, '', NULL) ON CONFLICT (message_id)
    DO UPDATE SET status = known.status RETURNING state";
const SET_STATE: &str = "UPDATE message_status SET status = $2, state = $3 WHERE message_id = $1";
const SET_CONSENT: &str = "
    INSERT INTO opt_outs AS known VALUES ($1, $2, $3) ON CONFLICT (contact)
    DO UPDATE SET consent = $2, order_key = $3 WHERE known.order_key < $3";
// This one is not safe to repeat. It relies on the job's transaction.
const LOG: &str = "INSERT INTO event_log VALUES ($1, $2)";

#[derive(Clone)]
pub struct Tables {
    pool: Pool,
}

impl Tables {
    /// A real application has migrations of its own, which the inbox leaves alone.
    pub async fn create(pool: Pool) -> Result<Self, BoxError> {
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
            transaction.commit().await?;
        }
        Ok(Self { pool })
    }

    /// Writes what the job's event says, and completes the job, in one transaction.
    pub async fn apply(&self, job: Job) -> Result<(), BoxError> {
        let event = job.event()?;
        if event.is_incomplete() {
            // It may be a STOP, so it stays in the inbox, where someone will see it.
            return Err(JobError::permanent("the event lacks a required field").into());
        }
        macro_rules! apply {
            ($transaction:expr) => {{
                let mut transaction = $transaction;
                let db = &mut *transaction;
                if let Some(mut state) = MessageState::from_event(event) {
                    state.cap_times(job.received_at());
                    let id = key(state.message_id());
                    let lock = query_scalar(LOCK_STATE).bind(&id);
                    let known: Option<String> = lock.fetch_one(&mut *db).await?;
                    // The newest event is not always the truth.
                    if let Some(known) = known {
                        state.merge(serde_json::from_str(&known)?);
                    }
                    let update = query(SET_STATE).bind(&id);
                    let update = update.bind(key(state.status().as_str()));
                    let json = serde_json::to_string(&state)?;
                    update.bind(json).execute(&mut *db).await?;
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

/// A row for the contact's id and one for the number's usual spelling, since an inbound STOP has only the number.
/// This takes all events to be of one Sent account. `ConsentState` handles several.
fn consent_rows(job: &Job) -> Result<Vec<(String, ConsentStatus, i64)>, BoxError> {
    let event = job.event()?;
    let refusal = || ConsentEvent::from_refusal(&MessageState::from_event(event)?);
    let change = ConsentEvent::from_event(event, &Keywords::default()).or_else(refusal);
    let Some(change) = change.filter(|change| change.status() != ConsentStatus::Unknown) else {
        return Ok(Vec::new());
    };
    // Within one second, an opt-out wins.
    let rank = i64::from(change.status() == ConsentStatus::OptedOut) << 16;
    let order_key = order_key(change.counts_from(job.received_at())) + rank;
    let spellings = change
        .number()
        .map(PhoneNumber::spellings)
        .unwrap_or_default();
    let contacts = change
        .contact_id()
        .into_iter()
        .chain(spellings.first().map(PhoneNumber::as_str));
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
