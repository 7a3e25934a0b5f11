//! The sweeper's lock, and whether it has work.

use crate::{
    database::{Db, Dialect, sql},
    error::Result,
};

/// Keeps every other sweeper out until this transaction ends. On SQLite, the write lock has done that.
///
/// It holds up no push, so the transaction may think for longer between its statements than others may.
pub(crate) async fn lock(db: &mut Db<'_>) -> Result<()> {
    if db.dialect() == Dialect::Sqlite {
        return Ok(());
    }
    sql("SELECT pg_advisory_xact_lock(CAST(CAST(CAST('sent_webhook_settings' AS regclass) AS oid) AS bigint)),
             set_config('idle_in_transaction_session_timeout', '10s', true)")
    .run(db)
    .await
}

/// Call it before such a transaction takes a lock that a push may wait for.
pub(crate) async fn hurry(db: &mut Db<'_>) -> Result<()> {
    if db.dialect() == Dialect::Sqlite {
        return Ok(());
    }
    db.run_script("SET LOCAL idle_in_transaction_session_timeout = '1s'")
        .await
}

pub(crate) struct Work {
    pub(crate) now: i64,
    /// SQLite says that a file is read-only only when a write fails.
    pub(crate) may_write: bool,
    pub(crate) has_updates: bool,
    pub(crate) has_new_changes: bool,
    pub(crate) has_new_accounts: bool,
    /// When the first tracked message may be due.
    pub(crate) first_due_at: Option<i64>,
}

pub(crate) async fn work(db: &mut Db<'_>) -> Result<Work> {
    let may_write = match db.dialect() {
        Dialect::Postgres => {
            "has_table_privilege('sent_webhook_messages', 'UPDATE') AND current_setting('transaction_read_only') = 'off'"
        }
        Dialect::Sqlite => "true",
    };
    sql(format!(
        "SELECT now_ms() AS now, {may_write} AS may_write,
             (SELECT key FROM sent_webhook_message_updates ORDER BY key LIMIT 1) IS NOT NULL AS has_updates,
             EXISTS (SELECT 1 FROM sent_webhook_consent_events WHERE standing = 'new') AS has_new_changes,
             EXISTS (SELECT 1 FROM sent_webhook_accounts WHERE is_new) AS has_new_accounts,
             (SELECT min(ledger_due_at) FROM sent_webhook_messages WHERE ledger_due_at IS NOT NULL) AS first_due_at"
    ))
    .fetch_one(db, |row| {
        Ok(Work {
            now: row.get("now")?,
            may_write: row.get("may_write")?,
            has_updates: row.get("has_updates")?,
            has_new_changes: row.get("has_new_changes")?,
            has_new_accounts: row.get("has_new_accounts")?,
            first_due_at: row.get("first_due_at")?,
        })
    })
    .await
}
