//! Reads, lists and counts the inbox's rows.

use bytes::Bytes;
use jiff::Timestamp;
use sent_webhook::dedupe::Key;

use super::{
    Backend, KeyBytes, Queue, Result,
    statement::{Row, Sql, statement},
};
use crate::{JobId, JobState, scope::Scope, time::timestamp};

/// A row of the inbox.
#[derive(Clone)]
pub(crate) struct EntryRow {
    pub(crate) id: JobId,
    pub(crate) state: JobState,
    pub(crate) state_at: Timestamp,
    pub(crate) queue: Queue,
    pub(crate) attempts: u32,
    pub(crate) last_error: Option<String>,
    pub(crate) received_at: Timestamp,
    pub(crate) namespace: String,
    pub(crate) event_id: Option<String>,
    pub(crate) signed_id: String,
    pub(crate) event_key: Key,
    pub(crate) body: Bytes,
}

impl EntryRow {
    fn read(row: &dyn Row) -> Result<Self> {
        Self::with_body(row, row.get("body")?)
    }

    pub(super) fn with_body(row: &dyn Row, body: Vec<u8>) -> Result<Self> {
        let (queue, last_error) = Queue::read_error(row)?;
        let event_key: Option<KeyBytes> = row.optional("event_key")?;
        Ok(Self {
            id: row.get("id")?,
            state: row.get("state")?,
            state_at: Queue::read_time(row.get("state_at")?),
            queue,
            attempts: row.get::<i64>("attempts")?.try_into().unwrap_or(u32::MAX),
            last_error,
            received_at: timestamp(row.get("received_at")?),
            namespace: row.utf8("namespace")?,
            event_id: row.optional("event_id")?,
            signed_id: row.get("signed_id")?,
            event_key: Key::from_bytes(event_key.unwrap_or_default()),
            body: body.into(),
        })
    }
}

/// One page of a listing, newest first.
#[derive(Clone, Debug)]
pub(crate) struct Page {
    pub(crate) scope: Scope,
    pub(crate) state: Option<JobState>,
    pub(crate) before: i64,
    pub(crate) limit: i64,
}

pub(crate) struct StateCount {
    pub(crate) state: JobState,
    pub(crate) rows: u64,
    /// The earliest `state_at` among them.
    pub(crate) earliest: Timestamp,
}

#[cfg(feature = "metrics")]
pub(crate) struct Depth {
    pub(crate) pending: i64,
    pub(crate) running: i64,
    pub(crate) dead: i64,
    /// How many milliseconds ago the first live job was due.
    pub(crate) due_for: Option<i64>,
}

impl dyn Backend + '_ {
    pub(crate) async fn entries(&mut self, ids: &[i64]) -> Result<Vec<EntryRow>> {
        const SQL: Sql = Sql {
            postgres: "
                SELECT id, state, state_at, attempts, last_error, received_at, namespace, event_id, signed_id, event_key, body
                FROM sent_webhook_inbox WHERE id = ANY ($1)",
            sqlite: "SELECT * FROM sent_webhook_inbox WHERE id IN (SELECT value FROM json_each($1))",
        };
        statement(SQL)
            .bind_ids(ids)
            .fetch(self, EntryRow::read)
            .await
    }

    /// The next rows, by id.
    pub(crate) async fn scan(
        &mut self,
        scope: &Scope,
        after: i64,
        limit: i64,
    ) -> Result<Vec<EntryRow>> {
        const SQL: Sql = Sql::both(
            "SELECT id, state, state_at, attempts, last_error, received_at, namespace, event_id, signed_id, event_key, body
             FROM sent_webhook_inbox
             WHERE id > $4 AND ($1 IS NULL OR namespace = $1 OR (namespace >= $2 AND namespace < $3))
             ORDER BY id LIMIT $5",
        );
        let read = statement(SQL).bind_scope(scope).bind(after).bind(limit);
        read.fetch(self, EntryRow::read).await
    }

    /// The page's ids, found by walking back over at most `window` ids of any state.
    pub(crate) async fn ids_by_age(&mut self, page: &Page, window: i64) -> Result<Vec<i64>> {
        // `state || ''` keeps the planner on the primary key.
        const SQL: Sql = Sql::both(
            "SELECT id FROM sent_webhook_inbox
             WHERE id < $4 AND id > (SELECT max(id) FROM sent_webhook_inbox WHERE id < $4) - $5
               AND ($6 IS NULL OR state || '' = $6)
               AND ($1 IS NULL OR namespace = $1 OR (namespace >= $2 AND namespace < $3))
             ORDER BY id DESC LIMIT $7",
        );
        let list = statement(SQL)
            .bind_scope(&page.scope)
            .bind(page.before)
            .bind(window)
            .bind(page.state.map(JobState::as_str))
            .bind(page.limit);
        list.fetch(self, |row| row.get("id")).await
    }

    /// The page's ids, found by reading all that the state's index has.
    pub(crate) async fn ids_by_state(&mut self, page: &Page, state: JobState) -> Result<Vec<i64>> {
        // The inner order has the likeliest rows reach the sort first, and its limit keeps SQLite
        // from dropping it. `id + 0` keeps the planner off the primary key.
        const SCOPED: Sql = Sql::both(
            "SELECT id FROM (
                 SELECT id FROM sent_webhook_inbox
                 WHERE state = $4 AND id + 0 < $5 AND (namespace = $1 OR (namespace >= $2 AND namespace < $3))
                 ORDER BY state_at DESC LIMIT 9223372036854775807
             ) AS found ORDER BY id DESC LIMIT $6",
        );
        // Without the namespace, the index alone answers.
        const ALL: Sql = Sql::both(
            "SELECT id FROM (
                 SELECT id FROM sent_webhook_inbox WHERE state = $4 AND id + 0 < $5
                 ORDER BY state_at DESC LIMIT 9223372036854775807
             ) AS found ORDER BY id DESC LIMIT $6",
        );
        let sql = if page.scope.is_everything() {
            ALL
        } else {
            SCOPED
        };
        let list = statement(sql)
            .bind_scope(&page.scope)
            .bind(state.as_str())
            .bind(page.before)
            .bind(page.limit);
        list.fetch(self, |row| row.get("id")).await
    }

    pub(crate) async fn counts(&mut self, scope: &Scope) -> Result<Vec<StateCount>> {
        const SCOPED: Sql = Sql::both(
            "SELECT state, count(*) AS jobs, min(CASE WHEN state_at < 0 THEN state_at - $4 ELSE state_at END) AS earliest
             FROM sent_webhook_inbox WHERE namespace = $1 OR (namespace >= $2 AND namespace < $3) GROUP BY state",
        );
        // Without the namespace, the index alone answers.
        const ALL: Sql = Sql::both(
            "SELECT state, count(*) AS jobs, min(CASE WHEN state_at < 0 THEN state_at - $4 ELSE state_at END) AS earliest
             FROM sent_webhook_inbox GROUP BY state",
        );
        let sql = if scope.is_everything() { ALL } else { SCOPED };
        let count = statement(sql)
            .bind_scope(scope)
            .bind(Queue::Replays.time_shift());
        let count = count.fetch(self, |row| {
            Ok(StateCount {
                state: row.get("state")?,
                rows: row.get::<i64>("jobs")?.unsigned_abs(),
                earliest: timestamp(row.get("earliest")?),
            })
        });
        count.await
    }

    /// Counts no further than `limit` in each state.
    #[cfg(feature = "metrics")]
    pub(crate) async fn depth(&mut self, limit: i64) -> Result<Depth> {
        // Each `ORDER BY` keeps the planner on the index of states.
        const SQL: Sql = Sql::both(
            "SELECT
                 (SELECT count(*) FROM (
                     SELECT 1 FROM sent_webhook_inbox WHERE state = 'pending' ORDER BY state_at LIMIT $1
                 ) AS counted) AS pending,
                 (SELECT count(*) FROM (
                     SELECT 1 FROM sent_webhook_inbox WHERE state = 'running' ORDER BY state_at LIMIT $1
                 ) AS counted) AS running,
                 (SELECT count(*) FROM (
                     SELECT 1 FROM sent_webhook_inbox WHERE state = 'dead' ORDER BY state_at LIMIT $1
                 ) AS counted) AS dead,
                 now_ms() - (SELECT min(state_at) FROM sent_webhook_inbox WHERE state = 'pending' AND state_at >= 0) AS due_for",
        );
        let read = statement(SQL).bind(limit).fetch_one(self, |row| {
            Ok(Depth {
                pending: row.get("pending")?,
                running: row.get("running")?,
                dead: row.get("dead")?,
                due_for: row.optional("due_for")?,
            })
        });
        read.await
    }
}
