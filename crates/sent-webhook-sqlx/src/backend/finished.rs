//! Finds finished rows, deletes them or makes them due again, and keeps the record of pruning.

use jiff::Timestamp;

use super::{
    Backend, Queue, Result,
    statement::{Sql, statement},
};
use crate::{JobState, scope::Scope, time::timestamp};

/// The rows that reached `state` no later than `until`.
#[derive(Clone, Copy)]
pub(crate) struct Finished {
    pub(crate) state: JobState,
    pub(crate) until: i64,
}

/// A place in the index of states.
#[derive(Clone, Copy)]
pub(crate) struct Position {
    pub(crate) state_at: i64,
    pub(crate) id: i64,
}

impl Position {
    pub(crate) const START: Self = Self {
        state_at: i64::MIN,
        id: i64::MIN,
    };
}

pub(crate) struct FinishedRow {
    pub(crate) position: Position,
    pub(crate) is_in_scope: bool,
}

/// How far a scope has been pruned.
pub(crate) struct Prune {
    pub(crate) scope: Scope,
    pub(crate) until: Timestamp,
}

impl dyn Backend + '_ {
    /// The next finished rows of every namespace, so that its time does not depend on the scope.
    pub(crate) async fn finished(
        &mut self,
        scope: &Scope,
        rows: Finished,
        after: Position,
        limit: i64,
    ) -> Result<Vec<FinishedRow>> {
        const SQL: Sql = Sql {
            postgres: "
                SELECT state_at, id, ($1 IS NULL OR namespace = $1 OR (namespace >= $2 AND namespace < $3)) AS is_in_scope
                FROM sent_webhook_inbox
                WHERE state = $4 AND state_at <= $5 AND state_at >= $6 AND (state_at > $6 OR id > $7)
                ORDER BY state_at, id LIMIT $8",
            sqlite: "
                SELECT state_at, id, ($1 IS NULL OR namespace = $1 OR (namespace >= $2 AND namespace < $3)) AS is_in_scope
                FROM sent_webhook_inbox INDEXED BY sent_webhook_inbox_by_state
                WHERE state = $4 AND state_at <= $5 AND state_at >= $6 AND (state_at > $6 OR id > $7)
                ORDER BY state_at, id LIMIT $8",
        };
        let next = statement(SQL)
            .bind_scope(scope)
            .bind(rows.state.as_str())
            .bind(rows.until)
            .bind(after.state_at)
            .bind(after.id)
            .bind(limit);
        let next = next.fetch(self, |row| {
            Ok(FinishedRow {
                position: Position {
                    state_at: row.get("state_at")?,
                    id: row.get("id")?,
                },
                is_in_scope: row.get("is_in_scope")?,
            })
        });
        next.await
    }

    /// Deletes those of `ids` that still match `rows`.
    pub(crate) async fn delete(&mut self, ids: &[i64], rows: Finished) -> Result<u64> {
        const SQL: Sql = Sql {
            // `|| ''` and `+ 0` keep the planner on the primary key.
            postgres: "
                DELETE FROM sent_webhook_inbox WHERE id = ANY (ARRAY(
                    SELECT id FROM sent_webhook_inbox WHERE id = ANY ($1) AND state || '' = $2 AND state_at + 0 <= $3
                    FOR UPDATE SKIP LOCKED
                ))",
            sqlite: "
                DELETE FROM sent_webhook_inbox NOT INDEXED
                WHERE id IN (SELECT value FROM json_each($1)) AND state = $2 AND state_at <= $3",
        };
        let delete = statement(SQL)
            .bind_ids(ids)
            .bind(rows.state.as_str())
            .bind(rows.until);
        delete.execute(self).await
    }

    /// Makes rows due with no attempts: those of `ids` that match `only`, or all of them. A row that
    /// had finished becomes a replay, and a replay stays one.
    pub(crate) async fn requeue(&mut self, ids: &[i64], only: Option<Finished>) -> Result<u64> {
        const SQL: Sql = Sql {
            postgres: "
                UPDATE sent_webhook_inbox SET state = 'pending', attempts = 0, token = NULL,
                    state_at = now_ms() + CASE WHEN state IN ('done', 'dead') OR substr(last_error, 1, 1) = $4 THEN $5 ELSE 0 END,
                    last_error = CASE WHEN state NOT IN ('done', 'dead') OR substr(last_error, 1, 1) = $4
                        THEN last_error ELSE $4 || coalesce(last_error, '') END
                WHERE id = ANY ($1) AND ($2 IS NULL OR (state = $2 AND state_at <= $3))",
            sqlite: "
                UPDATE sent_webhook_inbox NOT INDEXED SET state = 'pending', attempts = 0, token = NULL,
                    state_at = now_ms() + CASE WHEN state IN ('done', 'dead') OR substr(last_error, 1, 1) = $4 THEN $5 ELSE 0 END,
                    last_error = CASE WHEN state NOT IN ('done', 'dead') OR substr(last_error, 1, 1) = $4
                        THEN last_error ELSE CAST($4 || coalesce(last_error, '') AS BLOB) END
                WHERE id IN (SELECT value FROM json_each($1)) AND ($2 IS NULL OR (state = $2 AND state_at <= $3))",
        };
        let requeue = statement(SQL)
            .bind_ids(ids)
            .bind(only.map(|rows| rows.state.as_str()))
            .bind(only.map(|rows| rows.until))
            .bind(Queue::MARK)
            .bind(Queue::Replays.time_shift());
        requeue.execute(self).await
    }

    pub(crate) async fn record_prune(&mut self, scope: &Scope, until: i64) -> Result<()> {
        const SQL: Sql = Sql::both(
            "INSERT INTO sent_webhook_prunes AS known VALUES ($1, $2)
             ON CONFLICT (scope) DO UPDATE SET until = $2 WHERE known.until < $2",
        );
        let scope = scope.to_stored();
        statement(SQL)
            .bind(&scope[..])
            .bind(until)
            .execute(self)
            .await
            .map(drop)
    }

    pub(crate) async fn prunes(&mut self) -> Result<Vec<Prune>> {
        const SQL: Sql = Sql::both("SELECT scope, until FROM sent_webhook_prunes");
        let read = statement(SQL).fetch(self, |row| {
            Ok(Prune {
                scope: Scope::from_stored(&row.get::<Vec<u8>>("scope")?),
                until: timestamp(row.get("until")?),
            })
        });
        read.await
    }
}
