//! Holds both sides in a temporary SQLite database, so that memory stays the same however long the
//! log is. SQLite unlinks its file as it opens it, so a kill leaves no event on the disk.

use anyhow::{Context, Result};
use sent_webhook::{Event, internal::text_key};
use sent_webhook_sqlx::sqlx::{
    self, ConnectOptions, Executor, QueryBuilder, Row, SqliteConnection,
    sqlite::{SqliteConnectOptions, SqliteRow},
};

use super::comparison::{self, EqualRow, Expected};
use crate::json;

const BATCH_SIZE: usize = 1000;

const TABLES: &str = "
    PRAGMA journal_mode = OFF;
    PRAGMA cache_size = -28000;
    CREATE TABLE stored (job INTEGER PRIMARY KEY, value INTEGER, event_id TEXT);
    CREATE TABLE log (id TEXT UNIQUE, value INTEGER, created_at INTEGER, expected INTEGER, is_in_window INTEGER, is_text INTEGER);
    -- How many more rows the log has than the inbox, of each value. Only a value that is ahead can
    -- be missing, so only its body is kept.
    CREATE TABLE balance (value INTEGER PRIMARY KEY, surplus INTEGER);
    CREATE TABLE bodies (value INTEGER PRIMARY KEY, body TEXT);
    CREATE TABLE chosen (id TEXT);
    CREATE TRIGGER stored_added AFTER INSERT ON stored BEGIN
        INSERT INTO balance VALUES (NEW.value, -1) ON CONFLICT DO UPDATE SET surplus = surplus - 1;
    END;
    CREATE TRIGGER log_added AFTER INSERT ON log BEGIN
        INSERT INTO balance VALUES (NEW.value, 1) ON CONFLICT DO UPDATE SET surplus = surplus + 1;
    END;
    BEGIN";

/// What two copies of an event have in common, however their JSON is written.
pub(super) fn value_of(event: &Event) -> Option<i64> {
    match text_key("", event) {
        Some(key) => key
            .as_bytes()
            .first_chunk()
            .copied()
            .map(i64::from_be_bytes),
        None => json::fingerprint(event.json().as_bytes()),
    }
}

/// A row of the inbox.
pub(super) struct Stored {
    pub(super) job: i64,
    pub(super) value: i64,
    pub(super) event_id: Option<String>,
}

/// A row of the log whose event the inbox should have.
pub(super) struct Logged {
    pub(super) id: String,
    pub(super) value: i64,
    pub(super) body: String,
    /// In microseconds.
    pub(super) created_at: i64,
    pub(super) expected: Expected,
    pub(super) is_in_window: bool,
    pub(super) is_text: bool,
}

/// The log's rows of one value.
struct Equals {
    value: i64,
    surplus: usize,
    rows: Vec<EqualRow>,
}

impl Equals {
    fn missing_ids(&self) -> impl Iterator<Item = String> {
        let missing = comparison::missing(&self.rows, self.rows.len() - self.surplus);
        missing.into_iter().map(|row| row.id.clone())
    }
}

pub(super) struct Scratch(SqliteConnection);

impl Scratch {
    pub(super) async fn new() -> Result<Self> {
        let options = SqliteConnectOptions::new()
            .filename("")
            .create_if_missing(true);
        let mut connection = options.connect().await?;
        connection.execute(TABLES).await?;
        Ok(Self(connection))
    }

    /// A row that was added before is passed over.
    pub(super) async fn add_stored(&mut self, rows: &[Stored]) -> Result<()> {
        for rows in rows.chunks(BATCH_SIZE) {
            let mut insert = QueryBuilder::new("INSERT OR IGNORE INTO stored ");
            insert.push_values(rows, |mut values, row| {
                values
                    .push_bind(row.job)
                    .push_bind(row.value)
                    .push_bind(&row.event_id);
            });
            insert.build().execute(&mut self.0).await?;
        }
        Ok(())
    }

    /// A row that was added before is passed over.
    pub(super) async fn add_logged(&mut self, rows: &[Logged]) -> Result<()> {
        for rows in rows.chunks(BATCH_SIZE) {
            let mut insert = QueryBuilder::new("INSERT INTO log ");
            insert.push_values(rows, |mut values, row| {
                values
                    .push_bind(&row.id)
                    .push_bind(row.value)
                    .push_bind(row.created_at)
                    .push_bind(row.expected as u8)
                    .push_bind(row.is_in_window)
                    .push_bind(row.is_text);
            });
            insert.push(" ON CONFLICT DO NOTHING");
            insert.build().execute(&mut self.0).await?;

            let mut keep = QueryBuilder::new("INSERT OR IGNORE INTO bodies SELECT * FROM (");
            keep.push_values(rows, |mut values, row| {
                values.push_bind(row.value).push_bind(&row.body);
            });
            keep.push(") WHERE (SELECT surplus FROM balance WHERE value = column1) > 0");
            keep.build().execute(&mut self.0).await?;
        }
        Ok(())
    }

    /// Puts the rows of each value that is ahead to the comparison. Call it once, after both sides
    /// have been added.
    pub(super) async fn find_missing(&mut self) -> Result<()> {
        const AHEAD: &str = "
            CREATE TABLE ahead AS
            SELECT *, id IN (SELECT event_id FROM stored WHERE event_id IS NOT NULL) AS is_stored_by_id
            FROM log JOIN balance USING (value) WHERE surplus > 0 ORDER BY value";
        // The log was read newest first, so this is its own order, within one second too.
        const MISSING: &str = "
            CREATE TABLE missing AS SELECT log.*, body FROM chosen JOIN log USING (id) JOIN bodies USING (value)
            ORDER BY created_at, log.rowid DESC";
        self.0.execute(AHEAD).await?;

        let mut unfinished = None::<Equals>;
        for start in (0..).step_by(BATCH_SIZE) {
            let page = self
                .page(
                    "SELECT * FROM ahead WHERE rowid > ? AND rowid <= ? ORDER BY rowid",
                    start,
                )
                .await?;
            let mut missing = Vec::new();
            for row in &page {
                let value = row.try_get("value")?;
                if let Some(equals) = unfinished.take_if(|equals| equals.value != value) {
                    missing.extend(equals.missing_ids());
                }
                let surplus = row.try_get::<u32, _>("surplus")? as usize;
                let equals = unfinished.get_or_insert(Equals {
                    value,
                    surplus,
                    rows: Vec::new(),
                });
                equals.rows.push(EqualRow {
                    id: row.try_get("id")?,
                    expected: read_expected(row)?,
                    is_in_window: row.try_get("is_in_window")?,
                    is_text: row.try_get("is_text")?,
                    is_stored_by_id: row.try_get("is_stored_by_id")?,
                });
            }
            if page.is_empty() {
                missing.extend(unfinished.iter().flat_map(Equals::missing_ids));
            }
            let choose = sqlx::query("INSERT INTO chosen SELECT value FROM json_each(?)");
            choose
                .bind(serde_json::to_string(&missing)?)
                .execute(&mut self.0)
                .await?;
            if page.is_empty() {
                break;
            }
        }
        self.0.execute(MISSING).await?;
        Ok(())
    }

    /// The next of the missing rows, oldest first, after `start` of them.
    pub(super) async fn missing(&mut self, start: usize) -> Result<Vec<Logged>> {
        let page = self
            .page(
                "SELECT * FROM missing WHERE rowid > ? AND rowid <= ? ORDER BY rowid",
                start,
            )
            .await?;
        let read = |row: &SqliteRow| {
            Ok(Logged {
                id: row.try_get("id")?,
                value: row.try_get("value")?,
                body: row.try_get("body")?,
                created_at: row.try_get("created_at")?,
                expected: read_expected(row)?,
                is_in_window: row.try_get("is_in_window")?,
                is_text: row.try_get("is_text")?,
            })
        };
        page.iter().map(read).collect()
    }

    async fn page(&mut self, sql: &'static str, start: usize) -> Result<Vec<SqliteRow>> {
        let page = sqlx::query(sql)
            .bind(start as i64)
            .bind((start + BATCH_SIZE) as i64);
        Ok(page.fetch_all(&mut self.0).await?)
    }

    /// Whether the log has delivered rows, and the inbox has the event of no row at all.
    pub(super) async fn lacks_all_delivered(&mut self) -> Result<bool> {
        let lacks = sqlx::query_scalar(
            "SELECT EXISTS (SELECT 1 FROM log WHERE expected = ?)
                AND NOT EXISTS (SELECT 1 FROM log WHERE value IN (SELECT value FROM stored))",
        );
        Ok(lacks
            .bind(Expected::Delivered as u8)
            .fetch_one(&mut self.0)
            .await?)
    }

    /// The bodies of some of the log's rows, if the inbox has the event of no row at all.
    pub(super) async fn bodies_if_all_are_missing(&mut self) -> Result<Vec<String>> {
        let bodies = sqlx::query_scalar(
            "SELECT body FROM bodies WHERE NOT EXISTS (SELECT 1 FROM log WHERE value IN (SELECT value FROM stored)) LIMIT 100",
        );
        Ok(bodies.fetch_all(&mut self.0).await?)
    }

    /// Whether the log has more rows of this value than the inbox does.
    pub(super) async fn is_logged(&mut self, value: i64) -> Result<bool> {
        let is_ahead = sqlx::query_scalar(
            "SELECT EXISTS (SELECT 1 FROM balance WHERE value = ? AND surplus > 0)",
        );
        Ok(is_ahead.bind(value).fetch_one(&mut self.0).await?)
    }

    /// Uses up a stored row of this value that no row of the log accounts for, if there is one.
    pub(super) async fn take_unmatched(&mut self, value: i64) -> Result<bool> {
        let take =
            sqlx::query("UPDATE balance SET surplus = surplus + 1 WHERE value = ? AND surplus < 0");
        Ok(take.bind(value).execute(&mut self.0).await?.rows_affected() > 0)
    }
}

fn read_expected(row: &SqliteRow) -> Result<Expected> {
    let stored: u8 = row.try_get("expected")?;
    let mut all = Expected::ALL.into_iter();
    all.find(|&expected| expected as u8 == stored)
        .context("the temporary database is damaged")
}
