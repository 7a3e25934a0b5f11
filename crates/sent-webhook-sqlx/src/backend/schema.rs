//! Creates the tables, and reads which of them exist.

use super::{
    Backend, Extension, Result,
    statement::{NOTHING, Sql, statement},
};

impl dyn Backend + '_ {
    /// The database's clock, in Unix milliseconds.
    pub(crate) async fn now(&mut self) -> Result<i64> {
        const SQL: Sql = Sql::both("SELECT now_ms() AS now");
        statement(SQL).fetch_one(self, |row| row.get("now")).await
    }

    async fn has_table(&mut self, name: &str) -> Result<bool> {
        const SQL: Sql = Sql {
            postgres: "SELECT to_regclass($1) IS NOT NULL AS is_there",
            sqlite: "SELECT EXISTS (SELECT 1 FROM sqlite_schema WHERE name = $1) AS is_there",
        };
        statement(SQL)
            .bind(name)
            .fetch_one(self, |row| row.get("is_there"))
            .await
    }

    /// The stored format's version, or 0 if there are no tables.
    pub(crate) async fn format_version(&mut self) -> Result<i64> {
        const SQL: Sql =
            Sql::both("SELECT coalesce(max(version), 0) AS version FROM sent_webhook_schema");
        if !self.has_table("sent_webhook_schema").await? {
            return Ok(0);
        }
        statement(SQL)
            .fetch_one(self, |row| row.get("version"))
            .await
    }

    /// An extension's version, or `None` if it is not installed.
    pub(crate) async fn extension_version(&mut self, extension: Extension) -> Result<Option<i64>> {
        const SQL: Sql = Sql::both("SELECT version FROM sent_webhook_extensions WHERE name = $1");
        if !self.has_table("sent_webhook_extensions").await? {
            return Ok(None);
        }
        let read = statement(SQL).bind(extension.name());
        Ok(read.fetch(self, |row| row.get("version")).await?.pop())
    }

    /// Creates format 1 unless another process just has, and returns the version. It needs a transaction.
    pub(crate) async fn create_tables(&mut self) -> Result<i64> {
        self.lock_schema().await?;
        let versions =
            "CREATE TABLE IF NOT EXISTS sent_webhook_schema (version BIGINT PRIMARY KEY)";
        self.run_script(versions).await?;
        if self.format_version().await? == 0 {
            let script = self.dialect().format_1();
            self.run_script(script).await?;
        }
        self.format_version().await
    }

    /// Keeps out any other process that is changing the schema, until this transaction ends.
    async fn lock_schema(&mut self) -> Result<()> {
        const SQL: Sql = Sql {
            // The number is "sent-web" in ASCII.
            postgres: "SELECT pg_advisory_xact_lock(8315173732267550050)",
            sqlite: NOTHING,
        };
        self.run_own_script(SQL).await
    }

    /// Starts a transaction's changes to a schema that has an inbox.
    pub(crate) async fn begin_schema_change(&mut self) -> Result<()> {
        // This lock takes in the catalogue's changes from while we waited, which the other does not.
        // Without the setting, each `IF EXISTS` that finds nothing would reach the user's log.
        const SQL: Sql = Sql {
            postgres: "LOCK sent_webhook_schema IN ACCESS SHARE MODE; SET LOCAL client_min_messages = warning",
            sqlite: NOTHING,
        };
        self.lock_schema().await?;
        self.run_own_script(SQL).await
    }

    /// Has this transaction create things in the inbox's schema, whichever comes first on the search path.
    pub(crate) async fn stay_beside_the_inbox(&mut self) -> Result<()> {
        const SQL: Sql = Sql {
            postgres: "
                SELECT set_config('search_path', relnamespace::regnamespace::text, true)
                FROM pg_class WHERE oid = to_regclass('sent_webhook_inbox')",
            sqlite: NOTHING,
        };
        self.run_own_script(SQL).await
    }

    pub(crate) async fn install(&mut self, extension: Extension) -> Result<()> {
        self.outwait_autovacuum(extension).await?;
        let script = self.dialect().script(extension);
        self.run_script(script).await
    }

    /// Creating a trigger has to wait for autovacuum, which gives way only after `deadlock_timeout`.
    /// So this first takes autovacuum's own lock, which holds up no push and can be waited for longer.
    pub(super) async fn outwait_autovacuum(&mut self, extension: Extension) -> Result<()> {
        let postgres = match extension {
            Extension::Prunes | Extension::Erasures => NOTHING,
            Extension::Ledger | Extension::Order => {
                "SET LOCAL lock_timeout = '3s';
                 LOCK sent_webhook_inbox IN SHARE UPDATE EXCLUSIVE MODE;
                 SET LOCAL lock_timeout = '20ms'"
            }
            Extension::Reports => {
                "SET LOCAL lock_timeout = '3s';
                 LOCK sent_webhook_inbox, sent_webhook_ledger IN SHARE UPDATE EXCLUSIVE MODE;
                 SET LOCAL lock_timeout = '20ms'"
            }
        };
        let sqlite = NOTHING;
        self.run_own_script(Sql { postgres, sqlite }).await
    }
}
