//! The inbox's rows that have yet to be folded into the ledger.

use super::Tables;
use crate::backend::{
    Backend, Result,
    statement::{NOTHING, Row, Sql, statement},
};

/// A row of the inbox, with what its facts are made from.
pub(crate) struct StoredEvent {
    pub(crate) event_key: Vec<u8>,
    pub(crate) received_at: i64,
    pub(crate) namespace: String,
    pub(crate) event_id: Option<String>,
    pub(crate) body: Vec<u8>,
}

impl StoredEvent {
    fn read(row: &dyn Row) -> Result<Self> {
        Ok(Self {
            event_key: row.get("event_key")?,
            received_at: row.get("received_at")?,
            namespace: row.utf8("namespace")?,
            event_id: row.optional("event_id")?,
            body: row.get("body")?,
        })
    }
}

/// A reason to fold in the whole inbox, from its newest row down. How far each has come is a row
/// of `sent_webhook_extensions`, which ends at 0.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Pass {
    /// The ledger is newer than the rows.
    First,
    /// An older build folded them in, and kept fewer facts.
    Upgrade,
    /// A keyword has changed.
    Keywords,
}

impl Pass {
    pub(crate) const ALL: [Self; 3] = [Self::First, Self::Upgrade, Self::Keywords];

    fn name(self) -> &'static str {
        match self {
            Self::First => "ledger",
            Self::Upgrade => "reports",
            Self::Keywords => "keywords",
        }
    }
}

/// The work that the ledger has left.
pub(crate) struct Arrears {
    /// The last id in either backlog.
    pub(crate) last_waiting: Option<i64>,
    /// The last note of a key that has changed.
    pub(crate) last_change: Option<i64>,
    /// How far the facts from before the `reports` migration have been read, unless they all have.
    pub(crate) upgraded_to: Option<Vec<u8>>,
    first_before: i64,
    upgrade_before: i64,
    keywords_before: i64,
}

impl Arrears {
    pub(crate) fn is_empty(&self) -> bool {
        self.last_waiting.is_none()
            && self.last_change.is_none()
            && self.upgraded_to.is_none()
            && !self.has_pass()
    }

    pub(crate) fn has_pass(&self) -> bool {
        Pass::ALL.iter().any(|&pass| self.before(pass) > 0)
    }

    /// The pass has yet to reach the rows below this id.
    pub(crate) fn before(&self, pass: Pass) -> i64 {
        match pass {
            Pass::First => self.first_before,
            Pass::Upgrade => self.upgrade_before,
            Pass::Keywords => self.keywords_before,
        }
    }
}

impl dyn Backend + '_ {
    /// Keeps every other process's upkeep out until this transaction ends.
    pub(crate) async fn lock_ledger(&mut self) -> Result<()> {
        const SQL: Sql = Sql {
            postgres: "SELECT FROM sent_webhook_extensions WHERE name = 'ledger' FOR UPDATE",
            // The write lock has done that.
            sqlite: NOTHING,
        };
        statement(SQL).execute(self).await.map(drop)
    }

    /// Only the work that `tables` show.
    pub(crate) async fn arrears(&mut self, tables: Tables) -> Result<Arrears> {
        const LEDGER: Sql = Sql::both(
            "SELECT (SELECT max(id) FROM sent_webhook_ledger_backlog) AS last_waiting,
                 (SELECT backfill_before FROM sent_webhook_extensions WHERE name = 'ledger') AS first_before,
                 (SELECT backfill_before FROM sent_webhook_extensions WHERE name = 'keywords') AS keywords_before",
        );
        const REPORTS: Sql = Sql::both(
            "SELECT (SELECT max(id) FROM sent_webhook_ledger_backlog) AS last_waiting,
                 (SELECT backfill_before FROM sent_webhook_extensions WHERE name = 'ledger') AS first_before,
                 (SELECT backfill_before FROM sent_webhook_extensions WHERE name = 'keywords') AS keywords_before,
                 (SELECT max(id) FROM sent_webhook_ledger_backlog_2) AS last_waiting_2,
                 (SELECT backfill_before FROM sent_webhook_extensions WHERE name = 'reports') AS upgrade_before,
                 (SELECT max(id) FROM sent_webhook_ledger_changes) AS last_change,
                 (SELECT after_key FROM sent_webhook_ledger_upgrade) AS upgraded_to",
        );
        let has_reports = tables == Tables::Reports;
        let sql = if has_reports { REPORTS } else { LEDGER };
        let read = statement(sql).fetch_one(self, |row| {
            let mut arrears = Arrears {
                last_waiting: row.optional("last_waiting")?,
                last_change: None,
                upgraded_to: None,
                first_before: row.get("first_before")?,
                upgrade_before: 0,
                keywords_before: row.optional("keywords_before")?.unwrap_or(0),
            };
            if has_reports {
                arrears.last_waiting = arrears.last_waiting.max(row.optional("last_waiting_2")?);
                arrears.last_change = row.optional("last_change")?;
                arrears.upgraded_to = row.optional("upgraded_to")?;
                arrears.upgrade_before = row.get("upgrade_before")?;
            }
            Ok(arrears)
        });
        read.await
    }

    /// The age in milliseconds of the first event that waits to be folded in, or to reach the tables for SQL.
    #[cfg(feature = "metrics")]
    pub(crate) async fn ledger_lag(&mut self, tables: Tables) -> Result<Option<i64>> {
        const LEDGER: Sql = Sql::both(
            "SELECT now_ms() - min(received_at) AS lag FROM sent_webhook_inbox WHERE id IN (
                 (SELECT min(id) FROM sent_webhook_ledger_backlog),
                 (SELECT max(id) FROM sent_webhook_inbox
                  WHERE id < (SELECT backfill_before FROM sent_webhook_extensions WHERE name = 'ledger'))
             )",
        );
        // A note has no time, but its key's latest fact is no older. An account's facts have none.
        const REPORTS: Sql = Sql::both(
            "SELECT now_ms() - min(received_at) AS lag FROM (
                 SELECT received_at FROM sent_webhook_inbox WHERE id = (SELECT min(id) FROM sent_webhook_ledger_backlog_2)
                 UNION ALL SELECT max(received_at) FROM sent_webhook_ledger WHERE key = (
                     SELECT key FROM sent_webhook_ledger_changes WHERE kind <> 'account' AND NOT is_removal ORDER BY id LIMIT 1
                 )
             ) AS waiting",
        );
        let mut lag = None;
        for (sql, needed) in [(LEDGER, Tables::Ledger), (REPORTS, Tables::Reports)] {
            if tables >= needed {
                lag = lag.max(
                    statement(sql)
                        .fetch_one(self, |row| row.optional("lag"))
                        .await?,
                );
            }
        }
        Ok(lag)
    }

    /// The first ids in the backlogs of `tables`, in order.
    pub(crate) async fn backlog(&mut self, tables: Tables, limit: i64) -> Result<Vec<i64>> {
        const LEDGER: Sql =
            Sql::both("SELECT id FROM sent_webhook_ledger_backlog ORDER BY id LIMIT $1");
        const REPORTS: Sql = Sql::both(
            "SELECT id FROM (SELECT id FROM sent_webhook_ledger_backlog ORDER BY id LIMIT $1) AS first
             UNION SELECT id FROM (SELECT id FROM sent_webhook_ledger_backlog_2 ORDER BY id LIMIT $1) AS second
             ORDER BY id LIMIT $1",
        );
        let sql = if tables == Tables::Reports {
            REPORTS
        } else {
            LEDGER
        };
        let read = statement(sql).bind(limit);
        read.fetch(self, |row| row.get("id")).await
    }

    pub(crate) async fn remove_from_backlog(&mut self, tables: Tables, ids: &[i64]) -> Result<()> {
        const FIRST: Sql = Sql {
            postgres: "DELETE FROM sent_webhook_ledger_backlog WHERE id = ANY ($1)",
            sqlite: "DELETE FROM sent_webhook_ledger_backlog WHERE id IN (SELECT value FROM json_each($1))",
        };
        const SECOND: Sql = Sql {
            postgres: "DELETE FROM sent_webhook_ledger_backlog_2 WHERE id = ANY ($1)",
            sqlite: "DELETE FROM sent_webhook_ledger_backlog_2 WHERE id IN (SELECT value FROM json_each($1))",
        };
        statement(FIRST).bind_ids(ids).execute(self).await?;
        if tables == Tables::Reports {
            statement(SECOND).bind_ids(ids).execute(self).await?;
        }
        Ok(())
    }

    pub(crate) async fn stored_events(&mut self, ids: &[i64]) -> Result<Vec<StoredEvent>> {
        const SQL: Sql = Sql {
            postgres: "
                SELECT event_key, received_at, namespace, event_id, body FROM sent_webhook_inbox
                WHERE id = ANY ($1)",
            sqlite: "
                SELECT event_key, received_at, namespace, event_id, body FROM sent_webhook_inbox
                WHERE id IN (SELECT value FROM json_each($1))",
        };
        let read = statement(SQL).bind_ids(ids);
        read.fetch(self, StoredEvent::read).await
    }

    /// The inbox's next ids below `before`, from the highest down.
    pub(crate) async fn ids_before(&mut self, before: i64, limit: i64) -> Result<Vec<i64>> {
        const SQL: Sql =
            Sql::both("SELECT id FROM sent_webhook_inbox WHERE id < $1 ORDER BY id DESC LIMIT $2");
        let read = statement(SQL).bind(before).bind(limit);
        read.fetch(self, |row| row.get("id")).await
    }

    /// The newest rows and the oldest pending ones, `limit` of each, but for those in a backlog.
    pub(crate) async fn folded_sample(&mut self, limit: i64) -> Result<Vec<i64>> {
        const SQL: Sql = Sql::both(
            "SELECT id FROM (
                 SELECT * FROM (SELECT id FROM sent_webhook_inbox ORDER BY id DESC LIMIT $1) AS newest
                 UNION SELECT * FROM (
                     SELECT id FROM sent_webhook_inbox WHERE state = 'pending' AND state_at >= 0 ORDER BY state_at LIMIT $1
                 ) AS oldest
             ) AS sample
             WHERE (SELECT id FROM sent_webhook_ledger_backlog WHERE id = sample.id) IS NULL
               AND (SELECT id FROM sent_webhook_ledger_backlog_2 WHERE id = sample.id) IS NULL",
        );
        statement(SQL)
            .bind(limit)
            .fetch(self, |row| row.get("id"))
            .await
    }

    pub(crate) async fn move_pass(&mut self, pass: Pass, before: i64) -> Result<()> {
        const SQL: Sql =
            Sql::both("UPDATE sent_webhook_extensions SET backfill_before = $2 WHERE name = $1");
        let update = statement(SQL).bind(pass.name()).bind(before);
        update.execute(self).await.map(drop)
    }

    pub(crate) async fn restart_pass(&mut self, pass: Pass) -> Result<()> {
        const SQL: Sql = Sql::both(
            "INSERT INTO sent_webhook_extensions SELECT $1, 1, coalesce(max(id) + 1, 0) FROM sent_webhook_inbox WHERE true
             ON CONFLICT (name) DO UPDATE SET backfill_before = excluded.backfill_before",
        );
        statement(SQL)
            .bind(pass.name())
            .execute(self)
            .await
            .map(drop)
    }
}
