//! Works out which of the log's rows the inbox lacks.
//!
//! Both sides go into a temporary SQLite database, so that memory stays the same however long the
//! log is. SQLite unlinks its file as it opens it, so a kill leaves no event on the disk.

use std::ops::Range;

use anyhow::Result;
use sent_webhook_sqlx::sqlx::{
    self, ConnectOptions, Executor, QueryBuilder, SqliteConnection, sqlite::SqliteConnectOptions,
};

const TABLES: &str = "
    PRAGMA journal_mode = OFF;
    PRAGMA cache_size = -32000;
    CREATE TABLE stored (job INTEGER PRIMARY KEY, value INTEGER, event_id TEXT);
    CREATE TABLE log (id TEXT UNIQUE, value INTEGER, created_at INTEGER, has_failed INTEGER, is_compared INTEGER);
    -- How many more rows the log has than the inbox, of each value. Only a value that is ahead
    -- needs its body kept.
    CREATE TABLE balance (value INTEGER PRIMARY KEY, surplus INTEGER);
    CREATE TABLE bodies (value INTEGER PRIMARY KEY, body TEXT);
    CREATE TRIGGER stored_added AFTER INSERT ON stored BEGIN
        INSERT INTO balance VALUES (NEW.value, -1) ON CONFLICT DO UPDATE SET surplus = surplus - 1;
    END;
    CREATE TRIGGER log_added AFTER INSERT ON log BEGIN
        INSERT INTO balance VALUES (NEW.value, 1) ON CONFLICT DO UPDATE SET surplus = surplus + 1;
    END;
    BEGIN";

/// Equal rows cannot be told apart, so the choice among them is one that every run makes alike:
/// a second run then picks the same ids, and stores nothing twice.
const MISSING: &str = "
    CREATE TABLE missing AS SELECT id, created_at, body, value FROM (
        SELECT *, row_number() OVER (PARTITION BY value ORDER BY has_failed DESC, id) AS place
        FROM log JOIN balance USING (value)
        WHERE surplus > 0 AND is_compared
            AND id NOT IN (SELECT event_id FROM stored WHERE event_id IS NOT NULL)
    ) JOIN bodies USING (value)
    WHERE place <= surplus ORDER BY created_at, id";

/// A row of the inbox. Its `value` is the [fingerprint](crate::json::fingerprint) of its body.
pub(super) struct Stored {
    pub(super) job: i64,
    pub(super) value: i64,
    pub(super) event_id: Option<String>,
}

/// A row of the log that Sent has finished with.
pub(super) struct Logged {
    pub(super) id: String,
    pub(super) value: i64,
    pub(super) body: String,
    pub(super) created_at: i64,
    pub(super) has_failed: bool,
    /// A row outside the window is never missing, but it does account for a stored row.
    pub(super) is_compared: bool,
}

/// A missing row's id, time, body and value.
pub(super) type Missing = (String, i64, String, i64);

pub(super) struct Comparison(SqliteConnection);

impl Comparison {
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
        for rows in rows.chunks(1000) {
            let mut insert = QueryBuilder::new("INSERT INTO stored ");
            insert.push_values(rows, |mut values, row| {
                values
                    .push_bind(row.job)
                    .push_bind(row.value)
                    .push_bind(&row.event_id);
            });
            insert
                .push(" ON CONFLICT DO NOTHING")
                .build()
                .execute(&mut self.0)
                .await?;
        }
        Ok(())
    }

    /// A row that was added before is passed over.
    pub(super) async fn add_logged(&mut self, rows: &[Logged]) -> Result<()> {
        for rows in rows.chunks(1000) {
            let mut insert = QueryBuilder::new("INSERT INTO log ");
            insert.push_values(rows, |mut values, row| {
                values
                    .push_bind(&row.id)
                    .push_bind(row.value)
                    .push_bind(row.created_at);
                values.push_bind(row.has_failed).push_bind(row.is_compared);
            });
            insert
                .push(" ON CONFLICT DO NOTHING")
                .build()
                .execute(&mut self.0)
                .await?;

            let mut keep = QueryBuilder::new("INSERT OR IGNORE INTO bodies SELECT * FROM (");
            keep.push_values(rows, |mut values, row| {
                values.push_bind(row.value).push_bind(&row.body);
            });
            keep.push(") WHERE (SELECT surplus FROM balance WHERE value = column1) > 0");
            keep.build().execute(&mut self.0).await?;
        }
        Ok(())
    }

    pub(super) async fn compared(&mut self) -> Result<u64> {
        let count = sqlx::query_scalar("SELECT count(*) FROM log WHERE is_compared");
        Ok(count.fetch_one(&mut self.0).await?)
    }

    /// Call it once, after both sides have been added.
    pub(super) async fn find_missing(&mut self) -> Result<()> {
        self.0.execute(MISSING).await?;
        Ok(())
    }

    /// The missing rows in this range of positions, oldest first.
    pub(super) async fn missing(&mut self, positions: Range<i64>) -> Result<Vec<Missing>> {
        let rows =
            sqlx::query_as("SELECT * FROM missing WHERE rowid > ? AND rowid <= ? ORDER BY rowid");
        Ok(rows
            .bind(positions.start)
            .bind(positions.end)
            .fetch_all(&mut self.0)
            .await?)
    }

    /// Uses up a stored row of this value that no row of the log accounts for, if there is one.
    pub(super) async fn take_unmatched(&mut self, value: i64) -> Result<bool> {
        let take =
            sqlx::query("UPDATE balance SET surplus = surplus + 1 WHERE value = ? AND surplus < 0");
        Ok(take.bind(value).execute(&mut self.0).await?.rows_affected() > 0)
    }
}
