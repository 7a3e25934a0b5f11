//! When tracked messages are due, and whether anybody has kept the ledger meanwhile.

use crate::backend::{
    Backend, KeyBytes, Result,
    statement::{Sql, statement},
};

/// The row of `sent_webhook_ledger_clock`, with the present time.
pub(crate) struct Clock {
    pub(crate) now: i64,
    pub(crate) kept_at: i64,
    pub(crate) outage_from: i64,
    pub(crate) outage_until: i64,
    has_undecided: bool,
    has_changes: bool,
}

impl Clock {
    /// A key that has changed since its rows were made may be that of a message that was just tracked.
    pub(crate) fn may_have_waiting_messages(&self) -> bool {
        self.has_undecided || self.has_changes
    }
}

pub(crate) struct Due {
    pub(crate) key: KeyBytes,
    /// `None` if it waits for no verdict.
    pub(crate) at: Option<i64>,
}

impl dyn Backend + '_ {
    pub(crate) async fn clock(&mut self) -> Result<Clock> {
        // With aggregates, it gives a row even if a restore has left the table empty.
        const SQL: Sql = Sql::both(
            "SELECT now_ms() AS now, coalesce(max(kept_at), 0) AS kept_at,
                 coalesce(max(outage_from), 0) AS outage_from, coalesce(max(outage_until), 0) AS outage_until,
                 (SELECT min(due_at) FROM sent_webhook_ledger_due) IS NOT NULL AS has_undecided,
                 (SELECT max(id) FROM sent_webhook_ledger_changes) IS NOT NULL AS has_changes
             FROM sent_webhook_ledger_clock WHERE id = 1",
        );
        let read = statement(SQL).fetch_one(self, |row| {
            Ok(Clock {
                now: row.get("now")?,
                kept_at: row.get("kept_at")?,
                outage_from: row.get("outage_from")?,
                outage_until: row.get("outage_until")?,
                has_undecided: row.get("has_undecided")?,
                has_changes: row.get("has_changes")?,
            })
        });
        read.await
    }

    /// It never moves the clock back.
    pub(crate) async fn set_clock(
        &mut self,
        kept_at: i64,
        outage_from: i64,
        outage_until: i64,
    ) -> Result<()> {
        const SQL: Sql = Sql::both(
            "INSERT INTO sent_webhook_ledger_clock AS known VALUES (1, $1, $2, $3)
             ON CONFLICT (id) DO UPDATE SET kept_at = $1, outage_from = $2, outage_until = $3 WHERE known.kept_at < $1",
        );
        let set = statement(SQL).bind(kept_at).bind(outage_from);
        set.bind(outage_until).execute(self).await.map(drop)
    }

    /// The first keys that are due by `until`.
    pub(crate) async fn due_keys(&mut self, until: i64, limit: i64) -> Result<Vec<KeyBytes>> {
        const SQL: Sql = Sql::both(
            "SELECT key FROM sent_webhook_ledger_due WHERE due_at <= $1 ORDER BY due_at LIMIT $2",
        );
        let read = statement(SQL).bind(until).bind(limit);
        read.fetch(self, |row| row.get("key")).await
    }

    /// Those of the keys that wait for a verdict.
    pub(crate) async fn undecided_among(&mut self, keys: &[KeyBytes]) -> Result<Vec<KeyBytes>> {
        const SQL: Sql = Sql {
            postgres: "SELECT key FROM sent_webhook_ledger_due WHERE key = ANY ($1)",
            sqlite: "SELECT key FROM sent_webhook_ledger_due WHERE key IN (SELECT unhex(value) FROM json_each($1))",
        };
        let read = statement(SQL).bind_keys(keys);
        read.fetch(self, |row| row.get("key")).await
    }

    /// No key may appear twice.
    pub(crate) async fn save_due(&mut self, due: &[Due]) -> Result<()> {
        const DELETE: Sql = Sql {
            postgres: "DELETE FROM sent_webhook_ledger_due WHERE key = ANY ($1)",
            sqlite: "DELETE FROM sent_webhook_ledger_due WHERE key IN (SELECT unhex(value ->> 0) FROM json_each($1))",
        };
        const SET: Sql = Sql {
            postgres: "
                INSERT INTO sent_webhook_ledger_due AS known SELECT * FROM unnest($1, $2)
                ON CONFLICT (key) DO UPDATE SET due_at = excluded.due_at WHERE known.due_at <> excluded.due_at",
            sqlite: "
                INSERT INTO sent_webhook_ledger_due AS known SELECT unhex(value ->> 0), value ->> 1 FROM json_each($1) WHERE true
                ON CONFLICT (key) DO UPDATE SET due_at = excluded.due_at WHERE known.due_at <> excluded.due_at",
        };
        let ended = due.iter().filter(|due| due.at.is_none());
        let ended = ended.map(|due| [(&due.key).into()]);
        statement(DELETE).bind_rows(ended).execute(self).await?;
        let waiting = due.iter().filter(|due| due.at.is_some());
        let waiting = waiting.map(|due| [(&due.key).into(), due.at.into()]);
        statement(SET)
            .bind_rows(waiting)
            .execute(self)
            .await
            .map(drop)
    }

    /// How many keys have been due for at least this long, up to `limit`.
    #[cfg(feature = "metrics")]
    pub(crate) async fn count_overdue(&mut self, millis: i64, limit: i64) -> Result<i64> {
        const SQL: Sql = Sql::both(
            "SELECT count(*) AS count FROM (
                 SELECT 1 FROM sent_webhook_ledger_due WHERE due_at <= now_ms() - $1 ORDER BY due_at LIMIT $2
             ) AS overdue",
        );
        let count = statement(SQL).bind(millis).bind(limit);
        count.fetch_one(self, |row| row.get("count")).await
    }
}
