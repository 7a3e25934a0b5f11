//! The first step on SQLite, whose scripts have no conditions. `postgres_*.sql` do the same.

use crate::{
    database::{Db, sql},
    error::Result,
};

/// `schema` creates the tables that are missing. It needs a transaction.
pub(crate) async fn begin_on_sqlite(db: &mut Db<'_>, schema: &str) -> Result<()> {
    let triggers = sql("SELECT name FROM sqlite_schema WHERE type = 'trigger' AND (name GLOB 'sent_webhook_ledger_*'
         OR name GLOB 'sent_webhook_order_*' OR name GLOB 'sent_webhook_reports_*') AND name NOT GLOB '*[^a-z_]*'");
    for name in triggers.fetch(db, |row| row.get::<String>("name")).await? {
        db.run_script(&format!("DROP TRIGGER {name}")).await?;
    }
    // From here on, a process of an earlier release can store nothing, and answers 503.
    db.run_script("ALTER TABLE sent_webhook_inbox RENAME TO sent_webhook_inbox_1")
        .await?;
    if db.has_table("sent_webhook_ledger_changes").await? {
        let add_columns = "
            ALTER TABLE sent_webhook_messages ADD ledger_record BLOB;
            ALTER TABLE sent_webhook_messages ADD ledger_due_at INTEGER;
            ALTER TABLE sent_webhook_consent ADD ledger_uses_accounts INTEGER NOT NULL DEFAULT 0;
            DROP INDEX IF EXISTS sent_webhook_consent_by_key";
        db.run_script(add_columns).await?;
    }
    db.run_script(schema).await?;

    // Pushes go by these from the first moment.
    let carry_over = r#"
        INSERT INTO sent_webhook_schema VALUES (2);
        INSERT INTO sqlite_sequence SELECT 'sent_webhook_events', seq FROM sqlite_sequence WHERE name = 'sent_webhook_inbox_1';
        INSERT INTO sent_webhook_settings VALUES ('upgrading', '{"upgrading":true}');
        INSERT INTO sent_webhook_settings
        SELECT 'erased', json_object('erased_at', max(erased_at)) FROM sent_webhook_erasures HAVING count(*) > 0"#;
    db.run_script(carry_over).await?;
    if db.has_table("sent_webhook_ledger").await? {
        let carry_over = r#"
            ALTER TABLE sent_webhook_ledger RENAME TO sent_webhook_ledger_1;
            ALTER TABLE sent_webhook_ledger_settings RENAME TO sent_webhook_ledger_settings_1;
            INSERT INTO sent_webhook_settings VALUES ('ledger', '{"ledger":true}');
            INSERT INTO sent_webhook_settings SELECT name, CAST(value AS TEXT) FROM sent_webhook_ledger_settings_1"#;
        db.run_script(carry_over).await?;
    }
    Ok(())
}
