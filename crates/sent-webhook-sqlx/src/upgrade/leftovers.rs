//! The small tables of format 1, and dropping them all.

use std::time::Duration;

use crate::{
    database::{Database, Db, Dialect, Operation, sql},
    error::{Error, Result},
    model::{Clock, Outage, Setting, Settings},
    scope::Scope,
    tables::settings,
    time::millis,
};

/// The first release pruned with no record, by default after this long.
const ASSUMED_RETENTION: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// The inbox is last, since it shows that some may be left.
const TABLES: [&str; 17] = [
    "order",
    "order_contacts",
    "order_backlog",
    "ledger_backlog",
    "ledger_backlog_2",
    "ledger_changes",
    "ledger_links",
    "ledger_latest",
    "ledger_due",
    "ledger_clock",
    "ledger_upgrade",
    "ledger_settings_1",
    "ledger_1",
    "erased_opt_outs",
    "prunes",
    "extensions",
    "inbox_1",
];

/// Doing it again changes nothing.
pub(super) async fn convert_settings(db: &mut Db<'_>, settings: &Settings) -> Result<()> {
    let now = settings::now(db).await?;
    let mut converted = Vec::new();
    if db.has_table("sent_webhook_prunes").await? {
        let prunes = sql("SELECT scope, until FROM sent_webhook_prunes").fetch(db, |row| {
            Ok(Setting::PrunedUntil {
                scope: Scope::from_stored(&row.get::<Vec<u8>>("scope")?),
                until: row.get("until")?,
            })
        });
        converted = prunes.await?;
    }
    if converted.is_empty() && settings::prunes(db).await?.is_empty() {
        converted.push(Setting::PrunedUntil {
            scope: Scope::EVERYTHING,
            until: now - millis(ASSUMED_RETENTION),
        });
    }
    if db.has_table("sent_webhook_ledger_1").await? && settings.messages_pruned_until.is_none() {
        converted.push(Setting::MessagesPrunedUntil(
            now - millis(settings.retention()),
        ));
    }
    if db.has_table("sent_webhook_ledger_clock").await? {
        let clocks = sql(
            "SELECT kept_at, outage_from, outage_until FROM sent_webhook_ledger_clock",
        )
        .fetch(db, |row| {
            Ok(Setting::Clock(Clock {
                kept_at: row.get("kept_at")?,
                outage: Outage {
                    from: row.get("outage_from")?,
                    until: row.get("outage_until")?,
                },
            }))
        });
        converted.extend(clocks.await?);
    }
    for setting in &converted {
        settings::write(db, setting).await?;
    }
    Ok(())
}

/// The upgrade is complete without this, so it only logs what it cannot do.
pub(super) async fn drop_tables(database: &Database) {
    let mut left = Vec::new();
    let mut cause = None;
    for table in TABLES {
        let table = format!("sent_webhook_{table}");
        let dropped = database.run(Operation::TRANSACTION, |db| {
            Box::pin(drop_table(db, &table))
        });
        if let Err(error) = dropped.await {
            cause = Some(error);
            left.push(format!("DROP TABLE {table};"));
        }
    }
    if let Some(error) = cause {
        let sql = left.join(" ");
        tracing::warn!(%error, sql, "the upgrade is complete, but could not drop some old tables: their owner can run this SQL");
    }
}

async fn drop_table(db: &mut Db<'_>, table: &str) -> Result<()> {
    if !db.has_table(table).await? {
        return Ok(());
    }
    // SQLite would drop it all the same, and then refuse every `ALTER TABLE` for the sake of the broken view.
    if db.dialect() == Dialect::Sqlite {
        let views = sql("SELECT name FROM sqlite_schema WHERE type = 'view' AND sql || ' ' GLOB '*' || :table || '[^a-z0-9_]*'")
            .bind("table", table);
        if let Some(view) = views
            .fetch(db, |row| row.get::<String>("name"))
            .await?
            .pop()
        {
            return Err(Error::database(format!(
                "the view {view:?} depends on {table}"
            )));
        }
    }
    db.run_script(&format!("DROP TABLE {table}")).await
}
