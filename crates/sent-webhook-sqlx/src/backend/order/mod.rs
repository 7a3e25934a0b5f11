//! The order tables, which decide which job runs next. They never hold a job's state.
//!
//! Whatever changes them needs a transaction that began with `lock_order`. On PostgreSQL a push
//! adds to them too, if its trigger can have the same lock: see `postgres/functions_1.sql`.

mod backlog;
mod choose;
mod successors;
mod turns;

pub(crate) use self::{
    backlog::{NewJobs, Place, UnplacedJob},
    choose::{Choice, FreeContact},
    successors::Completion,
    turns::Turn,
};
use super::{
    Backend, KeyBytes, Result,
    statement::{NOTHING, Row, Sql, Value, statement},
};
use crate::scope::consumer;

/// What a row of `sent_webhook_order_contacts` is about.
#[derive(Clone)]
pub(crate) struct Contact {
    /// A hash of the namespace and the number.
    pub(crate) key: KeyBytes,
    pub(crate) namespace: String,
}

impl Contact {
    fn read(row: &dyn Row) -> Result<Self> {
        Ok(Self {
            key: row.get("contact")?,
            namespace: row.utf8("namespace")?,
        })
    }

    /// `contact`, `namespace` and `consumer`.
    fn columns(&self) -> [Value<'_>; 3] {
        [
            (&self.key).into(),
            self.namespace.as_bytes().into(),
            consumer(&self.namespace).as_bytes().into(),
        ]
    }
}

/// What has to be done before any job can be chosen.
pub(crate) struct OrderArrears {
    /// The rows with lower ids have yet to be added to the backlog. It ends at 0.
    pub(crate) backfill_before: i64,
    pub(crate) has_unplaced: bool,
}

impl dyn Backend + '_ {
    /// Keeps other ordered claims on this inbox out, until this transaction ends. Pushes then leave
    /// their rows in the backlog.
    pub(crate) async fn lock_order(&mut self) -> Result<()> {
        const SQL: Sql = Sql {
            // The numbers are "sent-ord" and "sent" in ASCII. Older releases take the first lock
            // exclusively, for every inbox in the database. A push may have the second until it has
            // committed, so that is waited for longer than usual. The other two settings end the
            // session of a process that freezes meanwhile, whether or not it has read its answer.
            postgres: "
                SELECT set_config('lock_timeout', '20ms', true),
                    set_config('idle_in_transaction_session_timeout', '2s', true),
                    set_config('tcp_user_timeout', '2s', true)
                FROM pg_advisory_xact_lock_shared(8315173732267029092),
                    pg_advisory_xact_lock(1936027252, (
                        SELECT to_regclass('sent_webhook_inbox')::oid::int FROM set_config('lock_timeout', '500ms', true)
                    ))",
            // The transaction already has the file's one lock.
            sqlite: NOTHING,
        };
        statement(SQL).execute(self).await.map(drop)
    }

    /// In the lock's own statement, this would miss what was committed before the lock was granted.
    pub(crate) async fn order_arrears(&mut self) -> Result<OrderArrears> {
        const SQL: Sql = Sql {
            // `ORDER BY` keeps the planner on the smaller index of a table that is mostly deleted rows.
            postgres: "
                SELECT (SELECT backfill_before FROM sent_webhook_extensions WHERE name = 'order') AS backfill_before,
                    (SELECT is_replay FROM sent_webhook_order_backlog ORDER BY is_replay LIMIT 1) IS NOT NULL AS has_unplaced",
            sqlite: "
                SELECT (SELECT backfill_before FROM sent_webhook_extensions WHERE name = 'order') AS backfill_before,
                    EXISTS (SELECT 1 FROM sent_webhook_order_backlog) AS has_unplaced",
        };
        let read = statement(SQL).fetch_one(self, |row| {
            Ok(OrderArrears {
                backfill_before: row.optional("backfill_before")?.unwrap_or(0),
                has_unplaced: row.get("has_unplaced")?,
            })
        });
        read.await
    }

    /// Whether the order tables know nothing of a pending job, among `limit` at each end of the queue.
    pub(crate) async fn has_unnoted_job(&mut self, limit: i64) -> Result<bool> {
        const SQL: Sql = Sql::both(
            "SELECT count(*) AS jobs FROM (
                 SELECT * FROM (
                     SELECT id FROM sent_webhook_inbox WHERE state = 'pending' AND state_at >= 0 ORDER BY state_at LIMIT $1
                 ) AS oldest
                 UNION ALL SELECT * FROM (
                     SELECT id FROM sent_webhook_inbox WHERE state = 'pending' ORDER BY state_at DESC LIMIT $1
                 ) AS newest
             ) AS pending
             WHERE (SELECT backfill_before FROM sent_webhook_extensions WHERE name = 'order') = 0
               AND coalesce(
                   (SELECT id FROM sent_webhook_order_backlog WHERE id = pending.id),
                   (SELECT job FROM sent_webhook_order_contacts
                    WHERE contact = (SELECT contact FROM sent_webhook_order WHERE id = pending.id))
               ) IS NULL",
        );
        let count = statement(SQL).bind(limit);
        Ok(count.fetch_one(self, |row| row.get::<i64>("jobs")).await? > 0)
    }
}
